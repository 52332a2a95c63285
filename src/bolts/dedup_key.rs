//! The key of a TOML topology's `[dedup]`. It is the section's fields, except where those would make
//! different records look like copies: in a change stream, and among the elements of one message.

use std::sync::Arc;

use crate::base::{Error, Result, TopicSet};
use crate::records::Parsed;
use crate::records::change::{Change, OPERATION_FIELD, POSITION_FIELD};
use crate::records::fields::FieldRules;
use crate::records::json::{FieldPath, PathTarget};
use crate::records::key::WriteKey;
use crate::tuple::Tuple;

/// What a `[dedup]` section compares.
#[derive(Clone)]
pub(crate) struct ParsedKey {
    pub fields: Vec<FieldPath>,
    /// The name of the setting that lists `fields`, or `None` if they are the default.
    pub setting: Option<String>,
    /// The topics of each sink that writes tables.
    pub topics_of_tables: Vec<TopicSet>,
    pub rules: Arc<FieldRules>,
}

impl ParsedKey {
    /// Fails if the fields would drop the later changes of a row in the change stream `topic`.
    pub fn check_change_stream(&self, topic: &str) -> Result<()> {
        let Some(setting) = &self.setting else { return Ok(()) };
        let tells_changes_apart =
            |field: &FieldPath| matches!(field.member(), Some(OPERATION_FIELD | POSITION_FIELD));
        if self.fields.iter().any(tells_changes_apart) && !self.is_for_table(topic) {
            return Ok(());
        }
        Err(Error::settings(format!(
            "`{setting}` would drop updates and deletes in the change stream `{topic}` as \
             duplicates. Give that topic a `[[dedup]]` with no `key`, which drops only resent changes"
        )))
    }

    fn is_for_table(&self, topic: &str) -> bool {
        self.topics_of_tables.iter().any(|topics| topics.contains(topic))
    }

    /// Returns the writer of the key. `write_fields` writes the values of the fields.
    pub(super) fn writer(self, write_fields: WriteKey<Parsed>) -> WriteKey<Parsed> {
        let is_of_message = |field: &FieldPath| {
            !matches!(field.target(), PathTarget::Field(_))
                || self.rules.is_in_parent(field.names())
        };
        let is_shared_by_elements = self.fields.iter().all(is_of_message);
        if !is_shared_by_elements && !self.rules.has_change_streams() {
            return write_fields;
        }
        Arc::new(move |tuple, out| {
            if let Some(change) = &tuple.record().change {
                self.check_change_stream(tuple.topic()).map_err(Error::fatal)?;
                if self.setting.is_none() {
                    return self.write_change(change, tuple, out);
                }
            }
            write_fields(tuple, out)?;
            // An element is then a copy only of the element at the same place in an earlier message.
            // The first element has the same key as a message with one record.
            if is_shared_by_elements
                && let Some(number) = tuple.element().filter(|number| number.get() > 1)
            {
                out.extend(format!("/{number}").bytes());
            }
            Ok(())
        })
    }

    /// Writes a key that only a resend of the change has too.
    ///
    /// No change is dropped in the topics of tables. A table ends up right if it gets all resent
    /// changes again, but not if it gets only the tombstones, or only the changes beyond the window.
    fn write_change(
        &self,
        change: &Change,
        tuple: Tuple<'_, Parsed>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let message = tuple.message();
        let written = match change.identity.filter(|_| !self.is_for_table(tuple.topic())) {
            Some(identity) => serde_json::to_writer(out, &("change", identity)),
            // No other record has this key.
            None => {
                let place = (tuple.topic(), tuple.partition(), message.offset());
                serde_json::to_writer(out, &(place, tuple.element(), message.timestamp()))
            }
        };
        written.map_err(Error::reject)
    }
}
