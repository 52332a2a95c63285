//! An expression in CEL, over `record` and `message`.

use std::any::Any;
use std::sync::Arc;

use cel::{IdedExpr, Value};
use serde::Serialize;

use super::functions::{ENV, FUNCTIONS};
use super::inputs::{ExpressionInputs, FIELDS, FieldUse, KEY_BYTES, TIMES, field_key};
use super::origins::Origins;
use super::timestamp::TimeContext;
use super::{failure, rewrite, values};
use crate::base::{Error, Result};
use crate::records::View;
use crate::records::avro::{Avro, BytesAs};
use crate::records::fields::{FieldRead, FieldRules};
use crate::records::json::{JsonField, RedactionPaths};
use crate::tuple::{Record, Tuple};

const MAX_TEXT_BYTES: usize = 10_000;

#[derive(Clone)]
pub(super) struct Expression {
    /// The setting that it is, since its text may hold a secret.
    pub name: String,
    tree: Arc<IdedExpr>,
    inputs: ExpressionInputs,
    /// The masks and drops that apply to the objects that it copies.
    masked: Origins,
    dropped: Origins,
    rules: Arc<FieldRules>,
}

impl Expression {
    /// The error says what to write.
    pub fn compile(name: String, text: &str, rules: &Arc<FieldRules>) -> Result<Self, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("is over {MAX_TEXT_BYTES} bytes"));
        }
        let parsed = ENV.parser().max_recursion_depth(rewrite::MAX_DEPTH).parse(text);
        let mut tree =
            parsed.map_err(|errors| match errors.errors.first().map(|first| first.pos) {
                Some((line @ 1.., column)) => {
                    let there = text
                        .lines()
                        .nth(line as usize - 1)
                        .and_then(|line| line.chars().nth((column - 1).max(0) as usize));
                    let hint = if there == Some('=') { "; to compare, write `==`" } else { "" };
                    format!("is not CEL: see line {line}, column {column}{hint}")
                }
                _ => "is not CEL, or nests too deeply".to_owned(),
            })?;
        let inputs = rewrite::rewrite(&mut tree, text)?;
        Ok(Self {
            name,
            tree: tree.into(),
            inputs,
            masked: Vec::new(),
            dropped: Vec::new(),
            rules: rules.clone(),
        })
    }

    /// Registers the expression's field paths, so that the worker reports each one that matches no record.
    pub fn watched(mut self) -> Self {
        for field in &mut self.inputs.fields {
            field.path = field.path.take().map(|path| self.rules.watch(&self.name, path));
        }
        self
    }

    /// From now on, its copy of `user` lacks what a mask or a drop of `user.card` hides.
    pub fn hide_in_copies(&mut self, masked: Origins, dropped: Origins) {
        self.masked = masked;
        self.dropped = dropped;
    }

    pub fn reads(&self) -> impl Iterator<Item = FieldRead> {
        self.fields()
            .iter()
            .map(|field| FieldRead { path: field.names().to_vec(), is_test: field.is_test })
    }

    /// The fields whose value may be its result as it is.
    pub fn copied(&self) -> &Origins {
        &self.inputs.copied
    }

    pub fn fields(&self) -> &[FieldUse] {
        &self.inputs.fields
    }

    /// Whether it is nothing but a field, such as `record.a.b`.
    pub fn is_field(&self) -> bool {
        matches!(&self.tree.expr, cel::common::ast::Expr::Select(select) if !select.test)
            && self.fields().len() == 1
            && self.copied().len() == 1
    }

    /// Hands its value to `take`, whose error says why it cannot use that.
    pub fn evaluate<T: Serialize + Record, R>(
        &self,
        tuple: Tuple<'_, T>,
        take: impl FnOnce(Value) -> Result<R, String>,
    ) -> Result<R> {
        let mut scratch = Vec::new();
        let found = self.find_fields(tuple, &mut scratch)?;
        let present = found.iter().enumerate().filter_map(|(index, json)| Some((index, (*json)?)));
        let fields = present
            .map(|(index, json)| {
                Some((
                    field_key(index),
                    values::from_json(json, &self.hidden_within(&self.fields()[index]))?,
                ))
            })
            .collect::<Option<Vec<_>>>();
        let fields = fields
            .ok_or_else(|| self.reject("a value nests too deeply, or has half a character"))?;

        let mut scope = FUNCTIONS.new_inner_scope();
        scope.add_variable_from_value(FIELDS, values::map(fields));
        if self.inputs.message {
            scope.add_variable_from_value(
                "message",
                values::message(tuple, &self.rules, self.inputs.key)?,
            );
        }
        if self.inputs.key_bytes {
            let key = tuple.message().key().map_or(Value::Null, |key| key.to_vec().into());
            scope.add_variable_from_value(KEY_BYTES, key);
        }
        if self.inputs.times {
            let schema =
                (tuple.record() as &dyn Any).downcast_ref::<Avro>().map(|avro| avro.schema.clone());
            let context = TimeContext {
                rules: self.rules.clone(),
                schema,
                sent_ms: tuple.message().timestamp(),
            };
            scope.add_variable_from_value(TIMES, Value::Opaque(Arc::new(context)));
        }
        let value = scope.resolve(&self.tree).map_err(|error| {
            self.reject(failure::explain(&error, &self.inputs, &found, &self.rules))
        })?;
        take(value).map_err(|why| {
            self.reject(failure::with_fields(why, &self.inputs, &found, &self.rules))
        })
    }

    fn hidden_within(&self, field: &FieldUse) -> RedactionPaths<'_> {
        let masked = self.masked.iter().map(Vec::as_slice).collect();
        let all = RedactionPaths::new(masked, self.dropped.iter().map(Vec::as_slice).collect());
        if field.path.is_none() { all } else { all.below(&field.names().join(".")) }
    }

    /// The value of each of its [`fields`](Self::fields).
    fn find_fields<'a, T: Serialize + Record>(
        &self,
        tuple: Tuple<'a, T>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Vec<Option<JsonField<'a>>>> {
        if self.fields().is_empty() {
            return Ok(Vec::new());
        }
        let is_wanted = |name: &str| {
            self.fields()
                .iter()
                .any(|field| field.path.as_ref().is_none_or(|path| path.needs_member(name)))
        };
        let record = View::of_part(tuple.record(), &is_wanted, BytesAs::Base64, scratch)?;
        let find = |field: &FieldUse| {
            field.path.as_ref().map_or(Some(record.whole()), |path| path.find_field(record))
        };
        Ok(self.fields().iter().map(find).collect())
    }

    fn reject(&self, why: impl std::fmt::Display) -> Error {
        Error::reject(format!("`{}` fails: {why}", self.name))
    }
}
