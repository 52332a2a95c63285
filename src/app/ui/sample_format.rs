//! Turns one tuple into a JSON sample for `samples`, without the values that `[shape]` masks or
//! drops. A filter sees only what the sample may show.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::base::Result;
use crate::bolts::Condition;
use crate::engine::observe::tap::RecentBatch;
use crate::records::fields::FieldRules;
use crate::records::json::JsonField;
use crate::topology::{TapSerializers, Topology};
use crate::tracking::NodeId;
use crate::tuple::batch::Item;
use crate::tuple::{Message, Tuple};

const MAX_RECORD_BYTES: usize = 64 << 10;

/// What a topology's samples may show, and how.
pub(super) struct SampleFormat {
    /// Converts typed records to JSON.
    tap_serializers: TapSerializers,
    /// The rules that mask or drop fields.
    rules: Arc<FieldRules>,
    /// Each node together with all nodes upstream of it, indexed by `NodeId`.
    upstream: Vec<BTreeSet<usize>>,
}

/// One sampled record.
#[derive(Serialize)]
pub(super) struct TapSample {
    topic: String,
    partition: i32,
    offset: i64,
    key: Option<String>,
    /// When the record passed through the stream, in milliseconds since the epoch.
    seen_ms: i64,
    /// The record's JSON, as a string so that JavaScript does not round its numbers.
    record: String,
    /// Why `record` is not the whole record, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl TapSample {
    pub fn record_bytes(&self) -> usize {
        self.record.len()
    }
}

impl SampleFormat {
    pub fn of(topology: &Topology) -> Self {
        Self {
            tap_serializers: topology.tap_serializers.clone(),
            rules: topology.rules.clone(),
            upstream: topology.nodes.iter().map(|node| node.upstream.clone()).collect(),
        }
    }

    /// Compiles a filter. The error is a phrase to put after "the filter".
    pub fn compile_filter(&self, text: &str) -> Result<Condition, String> {
        Condition::compile("filter", text, &self.rules)
    }

    /// Converts one tuple of a stream of `node`. Returns `None` if the filter excludes the tuple.
    pub fn to_sample(
        &self,
        node: NodeId,
        recent: &RecentBatch,
        item: Item,
        filter: Option<&Condition>,
    ) -> Result<Option<TapSample>> {
        let batch = &recent.batch;
        let tuple = Tuple::new(&(), &batch.block, item.root);
        let payload = self.rules.shown_payload(tuple.topic(), &tuple.message().to_owned());
        let message = || as_json(payload.value.as_deref().unwrap_or_default());
        let fall_back_to_message =
            |why: &str| (message(), Some(format!("this is the source message, since {why}")));
        let (mut record, mut note) = match self.tap_serializers.show(batch, item) {
            Some(Ok(record)) if self.rules.is_downstream_of_shape(&self.upstream[node]) => {
                (record, None)
            }
            Some(Ok(record)) => (self.rules.shown_record(tuple.topic(), &record), None),
            Some(Err(error)) => fall_back_to_message(&error.to_string()),
            None if batch.records.is::<Vec<Message>>() => (message(), None),
            None => fall_back_to_message("the stream is not `.tappable()`"),
        };
        if let Some(filter) = filter {
            let raw = RawValue::from_string(record.clone())?;
            if !filter.passes(Tuple::new(&raw, &batch.block, item.root))? {
                return Ok(None);
            }
        }
        if record.len() > MAX_RECORD_BYTES {
            note =
                Some(format!("this is the start of the record's {} bytes, as text", record.len()));
            record =
                serde_json::Value::from(&record[..record.floor_char_boundary(MAX_RECORD_BYTES)])
                    .to_string();
        }
        Ok(Some(TapSample {
            topic: tuple.topic().to_owned(),
            partition: tuple.partition(),
            offset: tuple.message().offset(),
            key: payload.key,
            seen_ms: recent.seen_ms,
            record,
            note,
        }))
    }
}

/// Returns `value` if it is valid JSON, and otherwise `value` as a JSON string.
fn as_json(value: &str) -> String {
    JsonField::parse(value.as_bytes())
        .map_or_else(|| serde_json::Value::from(value).to_string(), |json| json.0.to_owned())
}
