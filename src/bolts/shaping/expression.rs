//! Compiles and evaluates an expression in CEL over the variables `record` and `message`.
//! `Condition` and the additions of `Shape` each hold an [`Expression`]. It reads the record
//! through a [`View`], so it works on records of any type.
//!
//! An expression is compiled once, when the settings or a tap's filter are read. Each evaluation
//! converts only the fields that the expression uses. An expression that fails returns a reject,
//! since a retry would fail too.

use std::sync::{Arc, LazyLock};

use cel::{IdedExpr, Value};
use regex::Regex;
use serde::Serialize;

use super::functions::{ENV, FUNCTIONS};
use super::inputs::{ExpressionInputs, FIELDS, FieldUse, KEY_BYTES, KEY_FIELDS, TIMES, field_key};
use super::integer_literals::LongIntegers;
use super::origins::Origins;
use super::timestamp::TimeContext;
use super::{error_messages, rewrite, values};
use crate::base::{Error, Result};
use crate::records::avro::BytesAs;
use crate::records::fields::{FieldRead, FieldRules};
use crate::records::json::{JsonField, RedactionPaths};
use crate::records::{View, avro_of};
use crate::tuple::{Record, Tuple};

const MAX_TEXT_BYTES: usize = 10_000;

/// A compiled expression.
#[derive(Clone)]
pub(super) struct Expression {
    /// The name of the expression's setting. Errors quote this name, since the expression's text
    /// may hold a secret.
    pub name: String,
    tree: Arc<IdedExpr>,
    inputs: ExpressionInputs,
    /// Whether the expression is known to give different results for different values of its one field.
    pub is_one_to_one: bool,
    /// The masks that apply within the objects that the expression copies.
    masked: Origins,
    /// The drops that apply within the objects that the expression copies.
    dropped: Origins,
    rules: Arc<FieldRules>,
}

/// Whether the text of an expression only copies, converts or hashes one field, perhaps with fixed text
/// around it, as `sha256('salt' + string(record.id))` does.
fn is_one_to_one(text: &str) -> bool {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        let literal = r#"('[^']*'|"[^"]*")"#;
        let before = format!(r"(sha256|string|bytes)\(|{literal}\s*\+");
        let after = format!(r"\)|\+\s*{literal}");
        let field = format!(r"record(\.\w+|\[{literal}\])");
        Regex::new(&format!(r"^(\s|{before})*{field}(\s|{after})*$")).expect("it is valid")
    });
    FORM.is_match(text)
}

impl Expression {
    /// Parses, checks and rewrites `text`. The error is a phrase to put after the setting's name.
    pub fn compile(name: String, text: &str, rules: &Arc<FieldRules>) -> Result<Self, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("is over {MAX_TEXT_BYTES} bytes"));
        }
        let integers = LongIntegers::extract(text);
        let parsed = ENV.parser().max_recursion_depth(rewrite::MAX_DEPTH).parse(&integers.text);
        let mut tree = parsed.map_err(|errors| {
            let Some((line @ 1.., column)) = errors.errors.first().map(|first| first.pos) else {
                return "is not CEL, or nests too deeply".to_owned();
            };
            let bad_line = text.lines().nth(line as usize - 1).unwrap_or_default();
            let bad_character = bad_line.chars().nth((column - 1).max(0) as usize);
            let hint = if bad_character == Some('=') { "; to compare, write `==`" } else { "" };
            format!("is not CEL: see line {line}, column {column}{hint}")
        })?;
        let inputs = rewrite::rewrite(&mut tree, integers)?;
        Ok(Self {
            name,
            tree: tree.into(),
            inputs,
            is_one_to_one: is_one_to_one(text),
            masked: Vec::new(),
            dropped: Vec::new(),
            rules: rules.clone(),
        })
    }

    /// Registers the expression's field paths, so that the worker reports each one that matches no
    /// record.
    pub fn watched(mut self) -> Self {
        for field in &mut self.inputs.fields {
            field.path = field.path.take().map(|path| self.rules.watch(&self.name, path));
        }
        self
    }

    /// Applies masks and drops to the objects that the expression copies. For example, with a mask
    /// on `user.card`, a copy of `record.user` has its `card` masked.
    pub fn hide_in_copies(&mut self, masked: Origins, dropped: Origins) {
        self.masked = masked;
        self.dropped = dropped;
    }

    /// Returns the fields that the expression uses.
    pub fn reads(&self) -> impl Iterator<Item = FieldRead> {
        self.fields()
            .iter()
            .map(|field| FieldRead { path: field.names().to_vec(), is_test: field.is_test })
    }

    /// Whether the expression may read a part of the message that differs among messages of one key.
    pub fn may_vary_within_key(&self) -> bool {
        let varies = |name: &String| matches!(&**name, "offset" | "timestamp" | "headers");
        self.inputs.message && self.inputs.selected.iter().any(varies)
    }

    /// Returns the fields whose value may become the result unchanged.
    pub fn copied(&self) -> &Origins {
        &self.inputs.copied
    }

    pub fn fields(&self) -> &[FieldUse] {
        &self.inputs.fields
    }

    /// Whether the expression is only a field, such as `record.a.b`.
    pub fn is_field(&self) -> bool {
        matches!(&self.tree.expr, cel::common::ast::Expr::Select(select) if !select.test)
            && self.fields().len() == 1
            && self.copied().len() == 1
    }

    /// Evaluates the expression for a tuple, and passes the result to `take`. If either fails, the
    /// error rejects the record and quotes the fields that were read.
    pub fn evaluate<T: Serialize + Record, R>(
        &self,
        tuple: Tuple<'_, T>,
        take: impl FnOnce(Value) -> Result<R, String>,
    ) -> Result<R> {
        let mut scratch = Vec::new();
        let found = self.find_fields(tuple, &mut scratch)?;
        let present = found.iter().enumerate().filter_map(|(index, json)| Some((index, (*json)?)));
        let to_entry = |(index, json)| {
            let key = field_key(index);
            let hidden = self.hidden_within(&self.fields()[index]);
            Some((key, values::from_json(json, &hidden)?))
        };
        let fields = present.map(to_entry).collect::<Option<Vec<_>>>();
        let fields = fields.ok_or_else(|| {
            self.reject("a value nests too deeply, or has an unpaired surrogate escape")
        })?;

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
        if self.inputs.key_fields {
            scope.add_variable_from_value(KEY_FIELDS, values::key_with_fields(tuple, &self.rules)?);
        }
        if self.inputs.times {
            let schema = avro_of(tuple.record()).map(|avro| avro.schema.clone());
            let context = TimeContext {
                rules: self.rules.clone(),
                schema,
                message_ms: tuple.message().timestamp(),
            };
            scope.add_variable_from_value(TIMES, Value::Opaque(Arc::new(context)));
        }
        let value = scope.resolve(&self.tree).map_err(|error| {
            self.reject(error_messages::explain(&error, &self.inputs, &found, &self.rules))
        })?;
        take(value).map_err(|why| {
            self.reject(error_messages::with_fields(why, &self.inputs, &found, &self.rules))
        })
    }

    /// Returns the masks and drops that lie within a field.
    fn hidden_within(&self, field: &FieldUse) -> RedactionPaths<'_> {
        let masked = self.masked.iter().map(Vec::as_slice).collect();
        let all = RedactionPaths::new(masked, self.dropped.iter().map(Vec::as_slice).collect());
        if field.path.is_none() { all } else { all.below(&field.names().join(".")) }
    }

    /// Returns the record's value for each of the expression's [`fields`](Self::fields).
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
