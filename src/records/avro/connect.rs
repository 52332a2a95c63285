//! The dates and times that Kafka Connect and Debezium declare by `connect.name`, with no logical type.

use super::schema::{Schema, Type, Unit};

#[derive(Debug, PartialEq)]
pub(crate) struct ConnectTime {
    pub name: &'static str,
    /// The logical type that means the same.
    pub logical: Type,
}

const fn declared(name: &'static str, logical: Type) -> ConnectTime {
    ConnectTime { name, logical }
}

/// Debezium's timestamps come from columns without a time zone.
const fn local(unit: Unit) -> Type {
    Type::Timestamp { unit, is_local: true }
}

static ALL: [ConnectTime; 10] = [
    declared("io.debezium.time.Date", Type::Date),
    declared("io.debezium.time.Time", Type::Time(Unit::Millis)),
    declared("io.debezium.time.MicroTime", Type::Time(Unit::Micros)),
    declared("io.debezium.time.NanoTime", Type::Time(Unit::Nanos)),
    declared("io.debezium.time.Timestamp", local(Unit::Millis)),
    declared("io.debezium.time.MicroTimestamp", local(Unit::Micros)),
    declared("io.debezium.time.NanoTimestamp", local(Unit::Nanos)),
    declared("org.apache.kafka.connect.data.Date", Type::Date),
    declared("org.apache.kafka.connect.data.Time", Type::Time(Unit::Millis)),
    declared(
        "org.apache.kafka.connect.data.Timestamp",
        Type::Timestamp { unit: Unit::Millis, is_local: false },
    ),
];

impl ConnectTime {
    /// `None` unless `name` is a time that is stored as `base`.
    pub(super) fn find(name: &str, base: &Type) -> Option<&'static Self> {
        ALL.iter().find(|time| time.name == name && time.logical.base() == base.base())
    }

    /// The type that it is stored as.
    pub fn base(&self) -> Type {
        if self.logical.base() == "int" { Type::Int } else { Type::Long }
    }
}

impl Schema {
    /// A copy of the schema in which each Connect time is a plain `int` or `long`. The copy keeps the schema's
    /// JSON text. `None` if the schema has no Connect time.
    pub fn without_connect_times(&self) -> Option<Self> {
        let plain =
            self.with_types(
                |kind| if let Type::Connect(time) = kind { Some(time.base()) } else { None },
            )?;
        Some(Self { text: self.text.clone(), ..plain })
    }
}
