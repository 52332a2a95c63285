//! Derives the Avro schema of the records that `transcode` writes for a plan. The two must agree,
//! because those records are not validated again.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::plan::{FieldPlan, Label, MessageId, MessagePlan, ValueKind};
use crate::records::avro::{ConnectTime, Field, Id, Schema, Type};

/// Returns the schema of the first of `messages`. The types in `with_unknown` get a last field for
/// their unknown fields.
pub(super) fn avro_schema(
    messages: &[MessagePlan],
    with_unknown: &BTreeSet<MessageId>,
) -> Arc<Schema> {
    // Each record has the index of its message, so that a field can refer to one that comes later.
    let mut types = Types(vec![Type::Null; messages.len()]);
    for (id, message) in messages.iter().enumerate() {
        let mut fields = Vec::from_iter(message.fields.iter().map(|field| types.field(field)));
        if with_unknown.contains(&id) {
            let bytes = types.add(Type::Bytes);
            let kind = types.nullable(bytes);
            fields.push(Field {
                name: message.unknown_name.clone(),
                kind,
                default: Some(Value::Null),
            });
        }
        types.0[id] = Type::Record { name: message.name.clone(), fields };
    }
    Schema::new(types.0, 0).into()
}

/// The types of the schema so far.
struct Types(Vec<Type>);

impl Types {
    fn add(&mut self, kind: Type) -> Id {
        self.0.push(kind);
        self.0.len() - 1
    }

    fn nullable(&mut self, id: Id) -> Id {
        let null = self.add(Type::Null);
        self.add(Type::Union(vec![null, id]))
    }

    fn field(&mut self, field: &FieldPlan) -> Field {
        let mut value = self.value(field);
        if field.has_nullable_values() {
            value = self.nullable(value);
        }
        let (kind, default) = match field.label {
            Label::Implicit | Label::Required => (value, None),
            Label::Optional | Label::Defaulted(_) => (value, Some(Value::Null)),
            Label::Repeated => (self.add(Type::Array(value)), Some(Value::Array(Vec::new()))),
            Label::Map { .. } => (self.add(Type::Map(value)), Some(serde_json::json!({}))),
        };
        Field { name: field.name.clone(), kind, default }
    }

    /// Returns the type of a single value of the field.
    fn value(&mut self, field: &FieldPlan) -> Id {
        let kind = match field.kind {
            ValueKind::Message(id) | ValueKind::Group(id) => return id,
            ValueKind::Scalar(scalar) => scalar.avro_type(),
            ValueKind::Enum(_) => Type::String,
            ValueKind::WellKnown(known) => known.avro_type(),
        };
        let connect_name = field.connect_name.as_ref().filter(|_| kind.logical().is_none());
        let time = connect_name.and_then(|name| ConnectTime::find(name, &kind));
        self.add(time.map_or(kind, Type::Connect))
    }
}
