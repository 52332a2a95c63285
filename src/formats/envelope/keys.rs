//! The keys of `[parse]` that select an envelope.

use crate::config::keys::ValueKind::Choice;
use crate::config::keys::{KeySpec, key};

pub(in crate::formats) const ENVELOPE: KeySpec = key(
    "envelope",
    Choice(&["auto", "none", "connect", "debezium"]),
    "What is wrapped around each record and key. `connect` is the `schema` and `payload` of [Kafka \
     Connect's JsonConverter](../guide/formats.md#kafka-connects-envelope). `debezium` is a [change \
     event](../guide/change-streams.md) in JSON, Avro or Protobuf. `auto` expects no envelope, and \
     rejects JSON in Connect's envelope. `none` takes every message as it is.",
)
.with_default("auto");
