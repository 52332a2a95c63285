//! What a change stream's record does to a table. The Cassandra and SQL sinks share these rules, so
//! that both end with the source table's current rows, or say why they cannot.
//!
//! A sink asks [`ChangeRules::change_of`] whether a record is a change. It then checks the table's key
//! with [`ChangeRules::check_key`], and passes each column's value through [`column_value`].
//!
//! A change that can never be applied is rejected. A table or a setting that would make every change
//! of a topic go wrong is a fatal error.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::api::{Context, TopicTables};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::change::{Change, Operation};
use crate::records::fields::FieldRules;
use crate::records::json::names::is_same_name;
use crate::records::json::{FieldPath, JsonField, JsonValue, MASK, PathTarget};
use crate::records::{json_of, parsed_of};
use crate::tuple::{Record, Tuple};

/// The `on_truncate` setting.
#[derive(Clone, Copy, PartialEq)]
enum OnTruncate {
    Stop,
    Apply,
    Skip,
}

/// One sink's settings for changes, and how its worker runs.
#[derive(Clone)]
pub(super) struct ChangeRules {
    applies_changes: bool,
    on_truncate: OnTruncate,
    has_servers: bool,
    is_replay: bool,
    rules: Arc<FieldRules>,
}

/// A column of the table, and the path from the `columns` setting that fills it, if any.
#[derive(Clone, Copy)]
pub(super) struct ColumnSource<'a> {
    pub name: &'a str,
    pub path: Option<&'a FieldPath>,
}

/// The groups of column types for which a change's value needs care.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnClass {
    Number,
    Bytes,
    /// A type that is filled from a JSON document.
    Document,
    Other,
}

impl ColumnSource<'_> {
    /// Whether the column is filled from one of these top-level fields, or from a part of it.
    pub fn is_among(&self, fields: &[String]) -> bool {
        let own = self.path.map_or(Some(self.name), FieldPath::member);
        own.is_some_and(|own| fields.iter().any(|field| is_same_name(field, own)))
    }

    /// Returns the column's name for an error, with the path that fills it.
    fn describe(&self) -> String {
        match self.path {
            Some(path) => format!("{} from `{path}`", self.name),
            None => self.name.to_owned(),
        }
    }

    /// Whether the column has the same value in all changes of one source row.
    fn follows_from_key(&self, change: &Change) -> bool {
        match self.path.map(FieldPath::target) {
            None | Some(PathTarget::Field(_)) => self.is_among(&change.key),
            Some(target) => {
                matches!(target, PathTarget::Topic | PathTarget::Key | PathTarget::KeyField(_))
            }
        }
    }

    /// Whether the column has the value of one field of the source's key.
    fn holds_key_field(&self, field: &String) -> bool {
        match self.path.map(FieldPath::target) {
            Some(PathTarget::Key) => true,
            Some(PathTarget::KeyField(names)) => is_same_name(&names[0], field),
            _ => self.is_among(std::slice::from_ref(field)),
        }
    }
}

impl ChangeRules {
    pub fn from_section(section: &Section) -> Result<Self> {
        let on_change = [("apply", true), ("write", false)];
        let on_truncate =
            [("stop", OnTruncate::Stop), ("apply", OnTruncate::Apply), ("skip", OnTruncate::Skip)];
        Ok(Self {
            applies_changes: section.choice("on_change", &on_change)?.unwrap_or(true),
            on_truncate: section.choice("on_truncate", &on_truncate)?.unwrap_or(OnTruncate::Stop),
            has_servers: true,
            is_replay: false,
            rules: section.rules.clone(),
        })
    }

    /// Returns the rules for the run that `context` belongs to.
    pub fn in_context(&self, context: &Context) -> Self {
        Self {
            has_servers: context.has_servers(),
            is_replay: context.replay_hooks.is_some(),
            ..self.clone()
        }
    }

    /// Whether the sink may get changes to apply, from any topic.
    pub fn gets_changes(&self) -> bool {
        self.applies_changes && self.rules.has_change_streams()
    }

    /// Whether a topic is a change stream that the sink applies.
    pub fn applies_to(&self, topic: &str) -> bool {
        self.applies_changes && self.rules.is_change_stream(topic)
    }

    /// Whether the sink may empty a table, for which it needs each partition in order.
    pub fn may_truncate(&self) -> bool {
        self.applies_changes && self.on_truncate == OnTruncate::Apply
    }

    /// Returns the change that a record stands for, or `None` if it is an ordinary row.
    #[inline]
    pub fn change_of<'a, T: Record>(&self, tuple: Tuple<'a, T>) -> Option<&'a Change> {
        parsed_of(tuple.record())?.change.as_deref().filter(|_| self.applies_changes)
    }

    #[inline]
    pub fn is_truncate<T: Record>(&self, tuple: Tuple<'_, T>) -> bool {
        self.change_of(tuple).is_some_and(|change| change.operation == Operation::Truncate)
    }

    /// Returns whether a truncate in `topic` empties its table, or is skipped. Fails if it may do
    /// neither.
    pub fn empties_table(&self, topic: &str, tables: &TopicTables) -> Result<bool> {
        const COPY_AGAIN: &str = "set `on_truncate = \"skip\"` until the workers have passed the \
             truncate, then empty the table, and have Debezium snapshot the source table again";
        let why = match self.on_truncate {
            OnTruncate::Skip => return Ok(false),
            _ if self.is_replay => {
                return Err(Error::reject(
                    "a replay does not apply a truncate, which would remove newer rows",
                ));
            }
            OnTruncate::Apply if tables.has_one_source_partition(topic) => return Ok(true),
            OnTruncate::Apply => {
                "Several partitions write to its table, so the rows from before the truncate cannot \
                 be told from later ones. To go on,"
            }
            OnTruncate::Stop => {
                "If the topic has one partition, set `on_truncate = \"apply\"` to empty its table \
                 too. Otherwise"
            }
        };
        Err(Error::fatal(format!(
            "the source table of `{topic}` was truncated. {why} {COPY_AGAIN}"
        )))
    }

    /// Checks that the table's key identifies the same rows as the source's. With a further column,
    /// an update of that column would leave the old row behind, and a delete would miss its row. With
    /// a column less, several source rows would share one row.
    pub fn check_key<'a, T>(
        &self,
        change: &Change,
        tuple: Tuple<'_, T>,
        key: impl Iterator<Item = ColumnSource<'a>> + Clone,
    ) -> Result<()> {
        let has_field = |field| key.clone().any(|column| column.holds_key_field(field));
        let source_key = if change.key.is_empty() {
            // A key that names no columns still keeps a row's changes in one partition. The input of
            // local mode often has only values.
            if tuple.message().key().is_some() || !self.has_servers {
                return Ok(());
            }
            "no key".to_owned()
        } else if change.key.iter().all(has_field)
            && key.clone().all(|column| column.follows_from_key(change))
        {
            return Ok(());
        } else {
            format!("the key ({})", change.key.join(", "))
        };
        let reads_an_image = |column: &ColumnSource<'_>| {
            let names = column.path.map(FieldPath::names).unwrap_or_default();
            matches!(names, [first, _, ..] if ["after", "before", "payload"].contains(&&**first))
        };
        if let Some(column) = key.clone().find(reads_an_image) {
            return Err(Error::fatal(format!(
                "`columns` fills {}, but the record of a change is the row itself. Name the row's \
                 columns without `after.`, `before.` or `payload.`",
                column.describe()
            )));
        }
        Err(Error::fatal(format!(
            "the changes of `{}` have {source_key}, but their table has the key ({}), so updates and \
             deletes could miss their rows. Give the table the source's key, or name the table's key \
             in Debezium's `message.key.columns`. To write each change as a plain row, set \
             `on_change = \"write\"`",
            tuple.topic(),
            Vec::from_iter(key.map(|column| column.describe())).join(", "),
        )))
    }
}

/// Fails if the value for a key column is masked, since all rows would then be written to one.
pub(super) fn check_unmasked(
    column: &str,
    value: Option<&JsonValue<'_>>,
    rules: &FieldRules,
) -> Result<()> {
    const MASK_AS_BYTES: &str = "0x2a2a2a";
    let text = value.and_then(JsonValue::text);
    if text.is_some_and(|text| text == MASK || text == MASK_AS_BYTES) && rules.hides_anything() {
        return Err(Error::fatal(format!(
            "`[shape]` masks the key column `{column}`, so all changes would go to one row. Do not \
             mask the key of a change stream"
        )));
    }
    Ok(())
}

/// Returns the value that a change writes to a column, given what was `found` in its record. `None`
/// leaves the column as it is. The result may borrow from `scratch`.
pub(super) fn column_value<'a, T: Record>(
    change: &Change,
    tuple: Tuple<'_, T>,
    column: ColumnSource<'_>,
    class: ColumnClass,
    found: Option<JsonValue<'a>>,
    scratch: &'a mut Vec<u8>,
) -> Result<Option<JsonValue<'a>>> {
    let name = column.name;
    if column.is_among(&change.unchanged) {
        return match change.operation {
            Operation::Insert | Operation::Snapshot => Err(Error::reject(format!(
                "the row's primary key has changed, and PostgreSQL has left out the large value of \
                 `{name}`. Set REPLICA IDENTITY FULL on the source table, and update or snapshot \
                 the row again"
            ))),
            _ => Ok(None),
        };
    }
    let text = match found {
        Some(JsonValue::Json(field)) if field.is_string() && class != ColumnClass::Other => {
            field.text()
        }
        None if column.is_among(&change.nulled) => {
            return Ok(Some(JsonValue::Json(JsonField("null"))));
        }
        // A change has the whole row, so a path that finds nothing leads into a null.
        None if column.path.is_some_and(|path| path.member().is_some()) => {
            return Ok(Some(JsonValue::Json(JsonField("null"))));
        }
        _ => None,
    };
    let Some(text) = text else { return Ok(found) };
    // Debezium sends a JSON column as a string that holds the document.
    if class == ColumnClass::Document {
        *scratch = text.into_owned().into_bytes();
        return Ok(Some(JsonValue::Bytes(scratch)));
    }
    // In JSON without a schema, bytes and decimals are both Base64, and nothing tells a decimal's scale.
    let has_no_schema = change.is_untyped && json_of(tuple.record()).is_some();
    let decoded = has_no_schema.then(|| BASE64_STANDARD.decode(&*text).ok()).flatten();
    match decoded {
        None => Ok(found),
        Some(bytes) if class == ColumnClass::Bytes => {
            *scratch = bytes;
            Ok(Some(JsonValue::Binary(scratch)))
        }
        Some(_) => Err(Error::reject(format!(
            "`{name}` may be a decimal in Base64, which cannot be read without its schema. Set \
             `value.converter.schemas.enable=true` for the connector"
        ))),
    }
}
