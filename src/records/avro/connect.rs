//! The dates and times that Kafka Connect and Debezium declare with the property `connect.name` and
//! no logical type. The schema parser turns them into [`Type::Connect`], so that Parquet files can
//! store them as times, and so that their unit is known when a field is read as a time. In a
//! record's JSON they stay numbers.

use super::schema::{Schema, Type, Unit};

/// A `connect.name` that declares a date or a time.
#[derive(Debug, PartialEq)]
pub(crate) struct ConnectTime {
    pub name: &'static str,
    /// The logical type that means the same.
    pub logical: Type,
}

const fn declared(name: &'static str, logical: Type) -> ConnectTime {
    ConnectTime { name, logical }
}

/// Returns a timestamp type without a time zone, since Debezium's timestamps come from such
/// columns.
const fn local(unit: Unit) -> Type {
    Type::Timestamp { unit, is_local: true }
}

static ALL: [ConnectTime; 11] = [
    // Avro's own `duration` counts milliseconds, and cannot be negative.
    declared("io.debezium.time.MicroDuration", Type::Long),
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
    /// Returns the time called `name`, if it is known and is stored as `base`.
    pub fn find(name: &str, base: &Type) -> Option<&'static Self> {
        ALL.iter().find(|time| time.name == name && time.logical.base() == base.base())
    }

    /// Returns the logical type that means the same, or the time itself if Avro has no such type.
    pub fn as_logical(&'static self) -> Type {
        match &self.logical {
            Type::Time(Unit::Nanos) | Type::Long => Type::Connect(self),
            logical => logical.clone(),
        }
    }

    /// Whether this is a length of time in microseconds, which is a plain number except in a column
    /// for durations.
    pub fn is_duration(&self) -> bool {
        self.logical == Type::Long
    }

    /// Returns the primitive type that the time is stored as.
    pub fn base(&self) -> Type {
        if self.logical.base() == "int" { Type::Int } else { Type::Long }
    }
}

impl Schema {
    /// Returns a copy of the schema in which each Connect time is a plain `int` or `long`, or
    /// `None` if there is no Connect time. The copy keeps the schema's JSON text.
    pub fn without_connect_times(&self) -> Option<Self> {
        let plain = self.with_types(|kind| match kind {
            Type::Connect(time) => Some(time.base()),
            _ => None,
        })?;
        Some(Self { text: self.text.clone(), ..plain })
    }
}
