//! The public [`Condition`] bolt, which filters records by an expression. It implements `[filter]`,
//! a sink's `when`, and the filter of a tap. A record on which the expression fails, or is not true
//! or false, is rejected and not dropped, even by a negated condition. A tap calls `passes`
//! directly, and only skips such a record.

use std::any::Any;
use std::sync::Arc;

use cel::Value;
use regex::Regex;
use serde::Serialize;

use super::expression::Expression;
use super::functions::kind;
use crate::api::{Bolt, Emitter};
use crate::base::{Error, ErrorKind, Result};
use crate::config::{Section, units};
use crate::records::change::{
    CHANGE_FIELDS, Change, ColumnFilter, OPERATION_FIELD, Operation, POSITION_FIELD, TIME_FIELD,
};
use crate::records::fields::{FieldRead, FieldRules};
use crate::records::{Parsed, parsed_of};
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

    /// Returns a change stream's record if it passes.
    ///
    /// Fails if the expression reads a column outside the key. A delete may have only its key, and an
    /// update can take a row out of the filter, so a table would keep rows that should be gone.
    ///
    /// Two kinds of expression suit a log in files, but not a table. Their records get a
    /// [`ColumnFilter`], for which a table sink stops:
    ///
    /// - One that reads `_op` besides such a column, and so says what happens to deletes.
    /// - One that reads what differs between a delete and its tombstone, such as `_position`.
    fn filter_change(&self, input: Tuple<'_, Parsed>, change: &Change) -> Result<Option<Parsed>> {
        let read = Vec::from_iter(self.reads().map(|read| read.path.into_iter().next()));
        let read = read.iter().map(Option::as_deref);
        let reads = |field| read.clone().any(|name| name == Some(field));
        let mut columns =
            read.clone().filter(|name| name.is_none_or(|name| !CHANGE_FIELDS.contains(&name)));
        let mut record = input.record().clone();
        if change.operation == Operation::Truncate {
            // A truncate has no columns, and applies to the rows that have passed.
            let must_pass = !reads(OPERATION_FIELD) && columns.next().is_some();
            return Ok((must_pass || self.passes(input)?).then_some(record));
        }
        if let Some(other) = columns.find(|name| !name.is_some_and(|name| change.is_key(name))) {
            let setting = &self.expression.name;
            let column = other.unwrap_or("record").to_owned();
            if !reads(OPERATION_FIELD) {
                return Err(Error::fatal(format!(
                    "`{setting}` reads `{column}` of a change stream, which is not a column of its \
                     key, so deletes and updates out of the filter would be lost. Filter by the key, \
                     or in the source database. For a log in files, say what happens to deletes, as \
                     in `record._op in ['d', 't'] || ...`"
                )));
            }
            record.change = Some(self.marked(change, column));
        } else if let Some(field) =
            [POSITION_FIELD, TIME_FIELD].into_iter().find(|&field| reads(field))
        {
            record.change = Some(self.marked(change, field.to_owned()));
        } else if self.expression.may_vary_within_key() {
            record.change = Some(self.marked(change, "message".to_owned()));
        }
        // A tombstone has neither a position nor a time, and must not become a dead letter for that.
        let may_lack_fields =
            input.message().is_tombstone() && (reads(POSITION_FIELD) || reads(TIME_FIELD));
        match self.passes(input) {
            Err(error) if may_lack_fields && error.kind() == ErrorKind::Reject => Ok(Some(record)),
            passes => Ok(passes?.then_some(record)),
        }
    }

    /// Returns a change with the mark that it has passed this filter, which has read `column`.
    fn marked(&self, change: &Change, column: String) -> Arc<Change> {
        let filter = Some(ColumnFilter { setting: self.expression.name.clone(), column });
        Arc::new(Change { filter, ..change.clone() })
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
        let parsed = parsed_of(input.record()).filter(|_| !is_exempt);
        if let Some(parsed @ Parsed { change: Some(change), .. }) = parsed {
            let mut passed = self.filter_change(input.with_record(parsed), change)?;
            // `T` is `Parsed` here, which the compiler cannot know.
            let passed = &mut passed as &mut dyn Any;
            if let Some(record) = passed.downcast_mut::<Option<T>>().and_then(Option::take) {
                out.emit(record);
            }
        } else if is_exempt || self.passes(input)? {
            out.emit(input.record().clone());
        }
        Ok(())
    }
}
