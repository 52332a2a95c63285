//! Checks that a table's key identifies the same rows as the key of a change's message. With a further
//! column, an update of that column would leave the old row behind, and a delete would miss its row.
//! With a column less, several source rows would share one row. Each failure here is fatal.

use super::{ChangeRules, ColumnSource};
use crate::base::{Error, ErrorKind, Result};
use crate::records::avro::BytesAs;
use crate::records::change::{Change, KeyField};
use crate::records::json::names::is_same_name;
use crate::records::json::{FieldPath, JsonField, JsonValue, MASK, PathTarget};
use crate::tuple::Tuple;

const WRITE_INSTEAD: &str = "To write each change as a plain row, set `on_change = \"write\"`";

impl ColumnSource<'_> {
    fn target(&self) -> Option<&PathTarget> {
        self.path.map(FieldPath::target)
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
        match self.field() {
            Some(field) => change.is_key(field),
            None => matches!(
                self.target(),
                Some(PathTarget::Topic | PathTarget::Key | PathTarget::KeyField(_))
            ),
        }
    }

    /// Whether the column has the value of one field of the source's key.
    fn holds(&self, field: &KeyField, change: &Change) -> bool {
        match self.target() {
            Some(PathTarget::Key) => true,
            Some(PathTarget::KeyField(names)) => is_same_name(&names[0], &field.name),
            _ => self.is_among(field.in_record.as_slice(), change),
        }
    }
}

impl ChangeRules {
    pub(super) fn check_key<'a, T>(
        &self,
        change: &Change,
        tuple: Tuple<'_, T>,
        key: impl Iterator<Item = ColumnSource<'a>> + Clone,
    ) -> Result<()> {
        let is_held = |field: &KeyField| key.clone().any(|column| column.holds(field, change));
        let mut others = key.clone().filter(|column| !column.follows_from_key(change));
        let fits = match (others.next(), others.next()) {
            // The input of local mode often has only values.
            _ if tuple.message().key().is_none() => !self.has_servers(),
            (None, _) if change.key.is_empty() => {
                key.clone().any(|column| column.target() == Some(&PathTarget::Key))
            }
            (None, _) => change.key.iter().all(is_held),
            // `key_value` compares this column with the key.
            (Some(only), None) => change.bare_key.is_some() && only.field().is_some(),
            (Some(_), Some(_)) => false,
        };
        if fits {
            return Ok(());
        }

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
        let topic = tuple.topic();
        if let Some(KeyField { name, .. }) =
            change.key.iter().find(|field| field.in_record.is_none() && !is_held(field))
        {
            return Err(Error::fatal(format!(
                "the key of `{topic}` has the field `{name}`, which is not a column of the row, or \
                 which `[shape]` drops, or replaces with more than a copy or a hash. So changes could go to the \
                 wrong row. Fill a key column of the table from `$key.{name}` in `columns`. {WRITE_INSTEAD}"
            )));
        }
        let source_key = match (&change.key[..], tuple.message().key()) {
            (_, None) => "no key".to_owned(),
            ([], _) if change.bare_key.is_some() => "a single value as their key".to_owned(),
            ([], _) => return Err(self.unreadable_key_error(tuple)),
            (fields, _) => {
                let names = fields.iter().map(|own| own.in_record.as_deref().unwrap_or(&own.name));
                format!("the key ({})", Vec::from_iter(names).join(", "))
            }
        };
        Err(Error::fatal(format!(
            "the changes of `{topic}` have {source_key}, but their table has the key ({}), so updates \
             and deletes could miss their rows. Give the table the source's key, or name the table's \
             key in Debezium's `message.key.columns`. {WRITE_INSTEAD}",
            Vec::from_iter(key.map(|column| column.describe())).join(", "),
        )))
    }

    fn unreadable_key_error<T>(&self, tuple: Tuple<'_, T>) -> Error {
        let why = match self.rules.key_json(tuple, BytesAs::Base64) {
            Err(error) if error.kind() != ErrorKind::Reject => return error,
            Err(error) => error.to_string(),
            Ok(_) => "the key has no fields".to_owned(),
        };
        Error::fatal(format!(
            "the key of the changes of `{}` cannot be compared with their table's key, since {why}. \
             {WRITE_INSTEAD}",
            tuple.topic()
        ))
    }

    /// Checks the value that was `found` for a key column, and returns the value to use.
    pub(super) fn key_value<'a, T>(
        &self,
        change: &'a Change,
        tuple: Tuple<'_, T>,
        column: ColumnSource<'_>,
        found: Option<JsonValue<'a>>,
    ) -> Result<Option<JsonValue<'a>>> {
        const MASK_AS_BYTES: &str = "0x2a2a2a";
        let name = column.name;
        let text = found.as_ref().and_then(JsonValue::text);
        if matches!(text.as_deref(), Some(MASK | MASK_AS_BYTES)) && self.rules.hides_anything() {
            return Err(Error::fatal(format!(
                "`[shape]` masks the key column `{name}`, so all changes would go to one row. Do not \
                 mask the key of a change stream"
            )));
        }
        // A key that is a single value does not name its column, so only the values can be compared.
        match change.bare_key.as_deref().map(JsonField).filter(|_| column.field().is_some()) {
            Some(key) if tuple.message().is_tombstone() => Ok(Some(JsonValue::Json(key))),
            Some(key) if text.is_some() && text != key.text() => Err(Error::fatal(format!(
                "the changes of `{}` have a single value as their key, and it differs from their \
                 table's key column `{name}`, so updates and deletes could miss their rows. Let the \
                 connector write its whole key, as JSON or Avro. {WRITE_INSTEAD}",
                tuple.topic()
            ))),
            _ => Ok(found),
        }
    }
}
