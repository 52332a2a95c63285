//! The public [`Condition`] bolt, which filters records by an expression. It implements `[filter]`,
//! a sink's `when`, and the filter of a tap. A record on which the expression fails, or is not true
//! or false, is rejected and not dropped, even by a negated condition. A tap calls `passes`
//! directly, and only skips such a record.

use std::sync::Arc;

use cel::Value;
use regex::Regex;
use serde::Serialize;

use super::expression::Expression;
use super::functions::kind;
use crate::api::{Bolt, Emitter};
use crate::base::{Error, Result};
use crate::config::{Section, units};
use crate::records::change::{CHANGE_FIELDS, OPERATION_FIELD, Operation};
use crate::records::fields::{FieldRead, FieldRules};
use crate::records::json::names::is_same_name;
use crate::records::parsed_of;
use crate::tuple::{Record, Tuple};

/// A bolt that passes the records for which an expression in [CEL](https://cel.dev) is true, and
/// drops the others. A record on which the expression fails is rejected.
#[derive(Clone)]
#[must_use]
pub struct Condition {
    pub(super) expression: Expression,
    /// The result for which a record passes. It is false after `negated`, as for `filter.drop`.
    passes_if: bool,
    /// The `topics` setting of the sink that this condition guards. Records of other topics pass
    /// unevaluated, and the sink drops them.
    topics: Option<Regex>,
}

impl Condition {
    /// Reads a condition from the setting `key`, such as `keep = "record.country == 'DE'"`. Returns
    /// `None` if the setting is absent.
    pub fn read(settings: &Section, key: &str) -> Result<Option<Self>> {
        let compile = |text| Expression::compile(settings.setting_name(key), text, &settings.rules);
        let expression =
            settings.text(key)?.map(compile).transpose().map_err(|why| settings.error(key, why))?;
        Ok(expression.map(|expression| Self::of(expression.watched())))
    }

    /// Compiles a condition that is not in the settings, such as the filter of a tap. Errors refer
    /// to it by `name`.
    pub(crate) fn compile(name: &str, text: &str, rules: &Arc<FieldRules>) -> Result<Self, String> {
        Expression::compile(name.to_owned(), text, rules).map(Self::of)
    }

    fn of(expression: Expression) -> Self {
        Self { expression, passes_if: true, topics: None }
    }

    /// Returns the fields that the expression uses.
    pub(crate) fn reads(&self) -> impl Iterator<Item = FieldRead> {
        self.expression.reads()
    }

    /// Reads a sink's `when`. It is evaluated only for the sink's own topics, since the records of
    /// other topics may lack its fields and must not become dead letters for that.
    pub(crate) fn of_sink(settings: &Section) -> Result<Option<Self>> {
        let Some(when) = Self::read(settings, "when")? else { return Ok(None) };
        Ok(Some(Self { topics: settings.parse("topics", units::pattern)?, ..when }))
    }

    pub(crate) fn passes<T: Serialize + Record>(&self, tuple: Tuple<'_, T>) -> Result<bool> {
        self.expression.evaluate(tuple, |value| match value {
            Value::Bool(holds) => Ok(holds == self.passes_if),
            other => Err(format!("the result is {}, not true or false", kind(&other))),
        })
    }

    /// Whether a record is a truncate that the expression cannot judge, and which applies to the rows
    /// that have passed.
    ///
    /// Fails if the expression would lose changes. A delete may have only its key, and an update can
    /// take a row out of the filter, so a table would keep rows that should be gone. An expression
    /// that reads the operation has its own rule for those.
    fn must_pass<T: Record>(&self, record: &T) -> Result<bool> {
        let Some(change) = parsed_of(record).and_then(|record| record.change.as_ref()) else {
            return Ok(false);
        };
        let read = Vec::from_iter(self.reads().map(|read| read.path.into_iter().next()));
        if read.iter().flatten().any(|name| name == OPERATION_FIELD) {
            return Ok(false);
        }
        let is_column = |name: &&Option<String>| {
            name.as_ref().is_none_or(|name| !CHANGE_FIELDS.contains(&name.as_str()))
        };
        let mut columns = read.iter().filter(is_column);
        if change.operation == Operation::Truncate {
            return Ok(columns.next().is_some());
        }
        let is_key = |name: &String| change.key.iter().any(|key| is_same_name(key, name));
        let Some(other) = columns.find(|name| !name.as_ref().is_some_and(is_key)) else {
            return Ok(false);
        };
        Err(Error::fatal(format!(
            "`{}` reads `{}` of a change stream, which is not a column of its key, so deletes and \
             updates out of the filter would be lost. Filter by the key, or in the source database. \
             For a log in files, say what happens to deletes, as in `record._op in ['d', 't'] || ...`",
            self.expression.name,
            other.as_deref().unwrap_or("record"),
        )))
    }

    /// Returns the opposite condition, which passes the records for which the expression is false.
    pub fn negated(self) -> Self {
        Self { passes_if: !self.passes_if, ..self }
    }
}

impl<T: Serialize + Clone + Record> Bolt<T> for Condition {
    type Out = T;

    fn process(&mut self, input: Tuple<'_, T>, out: &mut Emitter<T>) -> Result<()> {
        let is_exempt = self.topics.as_ref().is_some_and(|topics| !topics.is_match(input.topic()));
        if is_exempt || self.must_pass(input.record())? || self.passes(input)? {
            out.emit(input.record().clone());
        }
        Ok(())
    }
}
