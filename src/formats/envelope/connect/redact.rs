//! Removes masked and dropped values from the payload of Connect's envelope, for dead letters and
//! `$value`. Each becomes a blank of its own type, so that the payload still fits its schema and can be
//! replayed. Whatever the schema does not describe is redacted as plain JSON.

use super::Wrapped;
use super::cache::SchemaCache;
use super::schema::{ConnectType, Kind};
use crate::records::avro::Type;
use crate::records::json::{JsonField, MASK, Redacted, RedactionPaths, Treatment, write_name};

/// Returns an envelope without its hidden values, or unchanged if it has none.
pub(super) fn envelope(
    bytes: &[u8],
    cache: &SchemaCache,
    paths: &RedactionPaths<'_>,
) -> Option<Vec<u8>> {
    let Wrapped { schema, payload } = Wrapped::find(bytes)?;
    let translated = cache.get(schema.0).ok();
    let is_wrapped =
        translated.as_ref().map_or(!payload.0.starts_with('{'), |own| own.is_wrapped());
    let paths = if is_wrapped { &paths.enter("value") } else { paths };

    let mut out = format!("{{\"schema\":{},\"payload\":", schema.0).into_bytes();
    let mut redactor = Redactor { out: &mut out, has_removed: false };
    redactor.write(translated.as_ref().map(|own| &own.root), payload, paths)?;
    if !redactor.has_removed {
        return Some(bytes.to_vec());
    }
    out.push(b'}');
    Some(out)
}

/// Copies a payload to `out`, and blanks the values that are masked or dropped.
struct Redactor<'a> {
    out: &'a mut Vec<u8>,
    has_removed: bool,
}

impl Redactor<'_> {
    fn write(
        &mut self,
        kind: Option<&ConnectType>,
        json: JsonField<'_>,
        paths: &RedactionPaths<'_>,
    ) -> Option<()> {
        let treatment = paths.treatment();
        if json.is_null() || matches!(treatment, Treatment::Show | Treatment::Keep) {
            self.out.extend(json.0.as_bytes());
            return Some(());
        }
        let descends = matches!(treatment, Treatment::Descend);
        match kind.map(|kind| &kind.kind) {
            Some(Kind::Struct(fields)) if let Some(members) = json.members() => {
                self.out.push(b'{');
                for (name, value) in members {
                    let field = fields.iter().find(|field| field.name == name);
                    self.write_member(field.map(|field| &field.kind), &name, value, paths)?;
                }
                self.out.push(b'}');
            }
            Some(Kind::Map(of)) if descends && let Some(entries) = json.members() => {
                self.out.push(b'{');
                for (key, value) in entries {
                    match paths.enter(&key).treatment() {
                        Treatment::Drop => self.has_removed = true,
                        _ => self.write_member(Some(of), &key, value, paths)?,
                    }
                }
                self.out.push(b'}');
            }
            Some(Kind::Array(of)) if descends && let Some(items) = json.elements() => {
                self.write_array(items, |own, _, item| own.write(Some(of), item, paths))?;
            }
            Some(Kind::Pairs(types)) if descends && let Some(entries) = json.elements() => {
                let write_part = |own: &mut Self, index: usize, part: JsonField<'_>| {
                    let name = if index == 0 { "key" } else { "value" };
                    own.write(types.get(index), part, &paths.enter(name))
                };
                self.write_array(entries, |own, _, pair| {
                    own.write_array(pair.elements()?, write_part)
                })?;
            }
            Some(Kind::Scalar(Type::String)) if descends => self.write_untyped(json, paths)?,
            Some(kind) if paths.removes_scalar() => {
                self.has_removed = true;
                self.out.extend(blank(kind).as_bytes());
            }
            _ => self.write_untyped(json, paths)?,
        }
        Some(())
    }

    fn write_untyped(&mut self, json: JsonField<'_>, paths: &RedactionPaths<'_>) -> Option<()> {
        let redacted = Redacted::new(json, paths)?;
        self.has_removed |= !redacted.removed.is_empty();
        self.out.extend(redacted.json);
        Some(())
    }

    /// Appends a member of the object that `paths` refers to.
    fn write_member(
        &mut self,
        kind: Option<&ConnectType>,
        name: &str,
        value: JsonField<'_>,
        paths: &RedactionPaths<'_>,
    ) -> Option<()> {
        write_name(name, self.out);
        self.write(kind, value, &paths.enter(name))
    }

    fn write_array<'j>(
        &mut self,
        items: Vec<JsonField<'j>>,
        write_item: impl Fn(&mut Self, usize, JsonField<'j>) -> Option<()>,
    ) -> Option<()> {
        self.out.push(b'[');
        for (index, item) in items.into_iter().enumerate() {
            self.out.extend((index > 0).then_some(b','));
            write_item(self, index, item)?;
        }
        self.out.push(b']');
        Some(())
    }
}

/// Returns the JSON of a valid value that carries no information.
fn blank(kind: &Kind) -> String {
    match kind {
        Kind::Scalar(Type::String) => format!("\"{MASK}\""),
        Kind::Scalar(Type::Uuid(_)) => format!("\"{}\"", uuid::Uuid::nil()),
        Kind::Scalar(Type::Boolean) => "false".into(),
        Kind::Scalar(Type::Bytes) => "\"\"".into(),
        Kind::Scalar(_) | Kind::UnboundedDecimal { .. } => "0".into(),
        Kind::VariableDecimal => r#"{"scale":0,"value":"AA=="}"#.into(),
        Kind::ZonedTimestamp => "\"1970-01-01T00:00:00Z\"".into(),
        Kind::Array(_) | Kind::Pairs(_) => "[]".into(),
        Kind::Map(_) | Kind::Struct(_) => "{}".into(),
    }
}
