//! The plan for reading one message type: for each field, its type and what its absence means. It is
//! made once from the descriptors, so that `transcode` and `redact` need no reflection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, Value};

use super::avro_schema::avro_schema;
use super::params::Params;
use super::scalar::{Scalar, write_decimal};
use super::well_known::WellKnown;
use super::wire::WireValue;
use crate::records::avro::{Schema, write_bytes, write_long};

/// The most message types that one type may use, directly or not.
const MAX_MESSAGES: usize = 2000;
/// The longest chain of types that use one another, since schemas are walked recursively.
const MAX_TYPE_DEPTH: usize = 100;

/// The index of a message type in [`Plan::messages`].
pub(super) type MessageId = usize;

/// The settings that affect how messages are read.
#[derive(Default)]
pub(super) struct ReadOptions {
    pub on_unknown_field: OnUnknownField,
    /// The full names of the well-known types that are read as ordinary messages.
    pub plain_messages: Vec<String>,
}

/// What happens to a field whose number the schema lacks.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum OnUnknownField {
    #[default]
    Keep,
    Reject,
    Drop,
}

/// How messages of one type become Avro records.
pub(super) struct Plan {
    /// The type itself, followed by all types that it uses.
    pub messages: Vec<MessagePlan>,
    pub options: Arc<ReadOptions>,
    /// The schema of a record without unknown fields.
    pub schema: Arc<Schema>,
    /// The schemas of records with unknown fields, by the types that have such fields.
    pub wider_schemas: Mutex<BTreeMap<BTreeSet<MessageId>, Arc<Schema>>>,
    /// Whether the log already says that times lose their nanoseconds.
    pub has_reported_truncation: AtomicBool,
}

/// One message type, which becomes an Avro record.
pub(super) struct MessagePlan {
    pub name: String,
    /// The fields, in the order of their numbers. That is the order in which encoders write them, and
    /// it does not change when a registry prints a schema in another order.
    pub fields: Vec<FieldPlan>,
    /// The name of the Avro field that keeps unknown fields.
    pub unknown_name: String,
}

pub(super) struct FieldPlan {
    pub name: String,
    pub number: u32,
    /// The type of the field, of its items, or of its map's values.
    pub kind: ValueKind,
    pub label: Label,
    /// The index of the field's oneof in its message.
    pub oneof: Option<usize>,
    /// The field's type in Kafka Connect, such as `io.debezium.time.MicroTimestamp`.
    pub connect_name: Option<String>,
}

/// How many values a field has.
pub(super) enum Label {
    /// One. An absent field is zero or empty, as in proto3.
    Implicit,
    /// One. An absent field is an error.
    Required,
    /// One or null.
    Optional,
    /// Like `Optional`, but an absent field has this declared default, which is encoded as Avro.
    Defaulted(Vec<u8>),
    Repeated,
    Map {
        key: Scalar,
    },
}

/// The type of a single value.
pub(super) enum ValueKind {
    Scalar(Scalar),
    Enum(EnumPlan),
    Message(MessageId),
    Group(MessageId),
    WellKnown(WellKnown),
}

/// An enum becomes a string, and not an Avro enum, so that it can hold a number that has no name.
pub(super) struct EnumPlan {
    pub names: BTreeMap<i64, String>,
    /// The number of the first declared value.
    pub default: i32,
}

impl Plan {
    /// `params` has the parameters of fields, by their full names.
    pub fn new(
        message: &MessageDescriptor,
        params: &BTreeMap<String, Params>,
        options: Arc<ReadOptions>,
    ) -> Result<Self, String> {
        let mut planner =
            Planner { params, options: &options, messages: Vec::new(), ids: BTreeMap::new() };
        planner.message(message, 0)?;
        let messages = planner.messages;
        Ok(Self {
            schema: avro_schema(&messages, &BTreeSet::new()),
            messages,
            options,
            wider_schemas: Mutex::default(),
            has_reported_truncation: false.into(),
        })
    }

    /// Returns schemas that together have each field that a record can have.
    pub fn schemas(&self) -> Vec<Arc<Schema>> {
        let widest = avro_schema(&self.messages, &(0..self.messages.len()).collect());
        vec![self.schema.clone(), widest]
    }

    /// Returns the full name of the message type.
    pub fn name(&self) -> &str {
        &self.messages[0].name
    }
}

impl MessagePlan {
    /// Returns the index of the field with this number.
    #[inline]
    pub fn index_of(&self, number: u32) -> Option<usize> {
        // Most messages number their fields from 1, without gaps.
        let guess = number as usize - 1;
        match self.fields.get(guess) {
            Some(field) if field.number == number => Some(guess),
            _ => self.fields.binary_search_by_key(&number, |field| field.number).ok(),
        }
    }
}

impl ValueKind {
    /// Returns the value that an absent field of this type has in proto3.
    #[inline]
    pub fn zero(&self) -> WireValue<'static> {
        match self {
            Self::Scalar(scalar) => scalar.zero(),
            Self::Enum(plan) => WireValue::Varint(i64::from(plan.default) as u64),
            Self::Message(_) | Self::WellKnown(_) => WireValue::Bytes(&[]),
            Self::Group(_) => WireValue::Group(&[]),
        }
    }
}

impl FieldPlan {
    /// Whether the Avro type of each single value is a union with null.
    #[inline]
    pub fn has_nullable_values(&self) -> bool {
        matches!(self.label, Label::Optional | Label::Defaulted(_))
            || matches!(self.kind, ValueKind::WellKnown(known) if known.can_be_null())
    }
}

/// The state of making a plan.
struct Planner<'a> {
    params: &'a BTreeMap<String, Params>,
    options: &'a ReadOptions,
    messages: Vec<MessagePlan>,
    ids: BTreeMap<String, MessageId>,
}

impl Planner<'_> {
    fn message(&mut self, message: &MessageDescriptor, depth: usize) -> Result<MessageId, String> {
        let name = message.full_name().to_owned();
        if let Some(&id) = self.ids.get(&name) {
            return Ok(id);
        }
        let id = self.messages.len();
        if id >= MAX_MESSAGES || depth >= MAX_TYPE_DEPTH {
            return Err(format!(
                "a message may use {MAX_MESSAGES} message types, nested {MAX_TYPE_DEPTH} deep, and \
                 `{name}` is beyond that"
            ));
        }

        let mut unknown_name = "_unknown".to_owned();
        while message.get_field_by_name(&unknown_name).is_some() {
            unknown_name.push('_');
        }
        // The type gets its id before its fields are planned, since they may refer to it.
        self.ids.insert(name.clone(), id);
        self.messages.push(MessagePlan { name, fields: Vec::new(), unknown_name });
        let fields = message.fields().map(|field| self.field(&field, depth));
        self.messages[id].fields = fields.collect::<Result<_, _>>()?;
        Ok(id)
    }

    fn field(&mut self, field: &FieldDescriptor, depth: usize) -> Result<FieldPlan, String> {
        let (label, value) = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let key = entry.get_field(1).and_then(|key| scalar_of(&key.kind()));
                let invalid = || format!("`{}` is not a valid map", field.full_name());
                let (key, value) = key.zip(entry.get_field(2)).ok_or_else(invalid)?;
                (Label::Map { key }, value)
            }
            _ => (label_of(field), field.clone()),
        };
        let params = self.params.get(value.full_name());
        // The oneof that the compiler makes for an `optional` field has no other member.
        let oneof = field.containing_oneof().filter(|oneof| oneof.fields().len() > 1);
        Ok(FieldPlan {
            name: field.name().to_owned(),
            number: field.number(),
            kind: self.value_kind(&value, params, depth)?,
            label,
            oneof: oneof.map(|_| field.field_descriptor_proto().oneof_index() as usize),
            connect_name: params.and_then(|params| params.get("connect.name")).cloned(),
        })
    }

    fn value_kind(
        &mut self,
        field: &FieldDescriptor,
        params: Option<&Params>,
        depth: usize,
    ) -> Result<ValueKind, String> {
        Ok(match field.kind() {
            Kind::Message(group) if field.is_group() => {
                ValueKind::Group(self.message(&group, depth + 1)?)
            }
            Kind::Message(message) => {
                let name = message.full_name();
                let is_plain = self.options.plain_messages.iter().any(|plain| plain == name);
                match WellKnown::find(name, params) {
                    Some(known) if !is_plain => ValueKind::WellKnown(known),
                    _ => ValueKind::Message(self.message(&message, depth + 1)?),
                }
            }
            Kind::Enum(enumeration) => {
                let values = &enumeration.enum_descriptor_proto().value;
                // Of several names for one number, the first counts.
                let names =
                    values.iter().rev().map(|value| (value.number().into(), value.name().into()));
                let default = values.first().map_or(0, |value| value.number());
                ValueKind::Enum(EnumPlan { names: names.collect(), default })
            }
            other => ValueKind::Scalar(scalar_of(&other).ok_or("a field has an unknown type")?),
        })
    }
}

fn label_of(field: &FieldDescriptor) -> Label {
    if field.is_list() {
        Label::Repeated
    } else if field.is_required() {
        Label::Required
    } else if field.supports_presence() {
        declared_default(field).map_or(Label::Optional, Label::Defaulted)
    } else {
        Label::Implicit
    }
}

/// Returns the `[default = ...]` of a proto2 field as Avro. The members of a oneof get none, because
/// null tells which of them are not set.
fn declared_default(field: &FieldDescriptor) -> Option<Vec<u8>> {
    let text = field.field_descriptor_proto().default_value.as_ref();
    let text = text.filter(|_| field.containing_oneof().is_none())?;
    let mut out = Vec::new();
    match field.default_value() {
        Value::Bool(value) => out.push(value.into()),
        Value::I32(value) => write_long(value.into(), &mut out),
        Value::U32(value) => write_long(value.into(), &mut out),
        Value::I64(value) => write_long(value, &mut out),
        Value::U64(value) => write_decimal(value.into(), &mut out),
        Value::F32(value) => out.extend(value.to_le_bytes()),
        Value::F64(value) => out.extend(value.to_le_bytes()),
        Value::String(value) => write_bytes(value.as_bytes(), &mut out),
        Value::Bytes(value) => write_bytes(&value, &mut out),
        Value::EnumNumber(_) => write_bytes(text.as_bytes(), &mut out),
        Value::Message(_) | Value::List(_) | Value::Map(_) => return None,
    }
    Some(out)
}

fn scalar_of(kind: &Kind) -> Option<Scalar> {
    Some(match kind {
        Kind::Double => Scalar::Double,
        Kind::Float => Scalar::Float,
        Kind::Int32 => Scalar::Int32,
        Kind::Int64 => Scalar::Int64,
        Kind::Uint32 => Scalar::Uint32,
        Kind::Uint64 => Scalar::Uint64,
        Kind::Sint32 => Scalar::Sint32,
        Kind::Sint64 => Scalar::Sint64,
        Kind::Fixed32 => Scalar::Fixed32,
        Kind::Fixed64 => Scalar::Fixed64,
        Kind::Sfixed32 => Scalar::Sfixed32,
        Kind::Sfixed64 => Scalar::Sfixed64,
        Kind::Bool => Scalar::Bool,
        Kind::String => Scalar::String,
        Kind::Bytes => Scalar::Bytes,
        Kind::Message(_) | Kind::Enum(_) => return None,
    })
}
