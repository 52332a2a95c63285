//! Sorts JSON scalars into kinds, says which column types hold each kind exactly, and encodes a scalar
//! for such a column. Shapes and samples note only the kind of a value, so every value of a kind must
//! fit the same types.

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Serialize};

use crate::records::avro::{Type, Unit, write_bytes, write_json_form, write_long};
use crate::records::json::{JsonField, number};

/// The digits of a decimal column before its point, which are enough for any integer of 64 bits.
const DECIMAL_WHOLE_DIGITS: i64 = 20;
const DECIMAL_SCALE: i64 = 18;
/// A double holds every integer up to this one.
const MAX_SAFE_INTEGER: u64 = 1 << 53;
/// A double gives back any number that has at most this many significant digits.
const DOUBLE_DIGITS: usize = 15;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// A kind of JSON value that has no columns inside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Boolean,
    /// An integer that a double holds too.
    Integer,
    /// An integer that is written with a point or an exponent, such as `7.0`.
    Round,
    /// An integer of 64 bits beyond 2^53.
    LargeInteger,
    /// A number that both a double and a decimal hold.
    Fraction,
    /// A number that only a double holds, such as `1e-30`.
    Float,
    /// A number that only a decimal holds, such as `12345678901234567.89`.
    Precise,
    Date,
    Timestamp,
    LocalTimestamp,
    /// A time with nanoseconds, which Spark cannot read as a timestamp.
    NanoTimestamp,
    Text,
    /// One of the strings `"NaN"`, `"Infinity"` and `"-Infinity"`.
    NotFinite,
    /// A value that only its JSON text holds: a number with too many digits, a string with an unpaired
    /// surrogate escape, or an array or an object that lies too deep.
    Opaque,
}

/// A set of [`Kind`]s, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Kinds(u16);

impl Kinds {
    pub const NUMBERS: Self = Self::of(&[
        Kind::Integer,
        Kind::Round,
        Kind::LargeInteger,
        Kind::Fraction,
        Kind::Float,
        Kind::Precise,
    ]);
    pub const STRINGS: Self = Self::of(&[
        Kind::Date,
        Kind::Timestamp,
        Kind::LocalTimestamp,
        Kind::NanoTimestamp,
        Kind::Text,
    ]);

    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u16 | Self::of(rest).0),
        }
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn contains(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u16 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// The type of a column that has no columns inside it. The names are stored under `_columns`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scalar {
    Boolean,
    Double,
    Bigint,
    Decimal,
    Date,
    Timestamp,
    LocalTimestamp,
    String,
    /// A string column that holds the JSON text of any value.
    Json,
}

impl Scalar {
    /// All types, in the order in which they are tried for a new column. `Double` precedes `Bigint`,
    /// because a column cannot change its type, and a field that has had `1` may next have `1.5`.
    pub const ALL: [Self; 9] = [
        Self::Boolean,
        Self::Double,
        Self::Bigint,
        Self::Decimal,
        Self::Date,
        Self::Timestamp,
        Self::LocalTimestamp,
        Self::String,
        Self::Json,
    ];

    /// Returns the kinds that a column of this type holds exactly.
    pub fn kinds(self) -> Kinds {
        use Kind::*;
        match self {
            Self::Boolean => const { Kinds::of(&[Boolean]) },
            Self::Double => const { Kinds::of(&[Integer, Round, Fraction, Float, NotFinite]) },
            Self::Bigint => const { Kinds::of(&[Integer, Round, LargeInteger]) },
            Self::Decimal => {
                const { Kinds::of(&[Integer, Round, LargeInteger, Fraction, Precise]) }
            }
            Self::Date => const { Kinds::of(&[Date]) },
            Self::Timestamp => const { Kinds::of(&[Timestamp]) },
            Self::LocalTimestamp => const { Kinds::of(&[LocalTimestamp]) },
            Self::String => const { Kinds::STRINGS.union(Kinds::of(&[NotFinite])) },
            Self::Json => Kinds(u16::MAX),
        }
    }

    pub fn holds(self, kinds: Kinds) -> bool {
        kinds.without(self.kinds()).is_empty()
    }

    /// The type's name in the name of a field's further column, such as `amount_string`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Double => "double",
            Self::Bigint => "bigint",
            Self::Decimal => "decimal",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::LocalTimestamp => "local_timestamp",
            Self::String => "string",
            Self::Json => "json",
        }
    }

    pub fn avro_type(self) -> Type {
        match self {
            Self::Boolean => Type::Boolean,
            Self::Double => Type::Double,
            Self::Bigint => Type::Long,
            Self::Decimal => Type::Decimal {
                precision: (DECIMAL_WHOLE_DIGITS + DECIMAL_SCALE) as u32,
                scale: DECIMAL_SCALE as u32,
                fixed: None,
            },
            Self::Date => Type::Date,
            Self::Timestamp => Type::Timestamp { unit: Unit::Micros, is_local: false },
            Self::LocalTimestamp => Type::Timestamp { unit: Unit::Micros, is_local: true },
            Self::String | Self::Json => Type::String,
        }
    }

    /// Returns the column type for a type in a record's declared schema, or `None` for null and for
    /// types that contain others.
    pub fn for_declared(kind: &Type) -> Option<Self> {
        Some(match kind {
            Type::Null | Type::Array(_) | Type::Map(_) | Type::Union(_) | Type::Record { .. } => {
                return None;
            }
            Type::Boolean => Self::Boolean,
            Type::Int | Type::Long => Self::Bigint,
            Type::Connect(time) => return Self::for_declared(&time.logical),
            Type::Float | Type::Double => Self::Double,
            Type::Decimal { .. } | Type::BigDecimal => Self::Decimal,
            Type::Date => Self::Date,
            Type::Timestamp { unit: Unit::Nanos, .. } => Self::String,
            Type::Timestamp { is_local: false, .. } => Self::Timestamp,
            Type::Timestamp { is_local: true, .. } => Self::LocalTimestamp,
            _ => Self::String,
        })
    }

    /// Appends a value that is not null, in Avro's encoding. Returns `None` unless this type holds it.
    pub fn write(self, json: JsonField<'_>, out: &mut Vec<u8>) -> Option<()> {
        let is_held = || self.kinds().contains(Kind::of(json)).then_some(());
        match self {
            Self::Json => write_bytes(json.0.as_bytes(), out),
            Self::String => write_bytes(json.is_string().then(|| json.text())??.as_bytes(), out),
            Self::Boolean => out.push(json.0.parse::<bool>().ok()?.into()),
            Self::Double => {
                is_held()?;
                out.extend(json.text()?.parse::<f64>().ok()?.to_le_bytes());
            }
            Self::Bigint => {
                is_held()?;
                write_long(number::integer(json.0)?, out);
            }
            Self::Decimal => {
                is_held()?;
                write_json_form(&self.avro_type(), json.0, out)?;
            }
            Self::Date | Self::Timestamp | Self::LocalTimestamp => {
                let (kind, count) = read_time(&json.text()?)?;
                self.kinds().contains(kind).then(|| write_long(count, out))?;
            }
        }
        Some(())
    }
}

impl Kind {
    /// Returns the kind of a value that is not null. An array or an object is `Opaque`.
    pub fn of(json: JsonField<'_>) -> Self {
        match json.0.as_bytes().first() {
            Some(b't' | b'f') => Self::Boolean,
            Some(b'"') => match json.text().as_deref() {
                None => Self::Opaque,
                Some("NaN" | "Infinity" | "-Infinity") => Self::NotFinite,
                Some(text) => read_time(text).map_or(Self::Text, |(kind, _)| kind),
            },
            Some(b'-' | b'0'..=b'9') => match json.0.parse::<i64>() {
                Ok(integer) if integer.unsigned_abs() <= MAX_SAFE_INTEGER => Self::Integer,
                Ok(_) => Self::LargeInteger,
                Err(_) => kind_of_fraction(json.0).unwrap_or(Self::Opaque),
            },
            _ => Self::Opaque,
        }
    }
}

/// Returns the kind of a number that is not a plain integer of 64 bits, or `None` if no numeric type
/// holds it.
fn kind_of_fraction(text: &str) -> Option<Kind> {
    let digits = Digits::of(text)?;
    if digits.count == 0 {
        return Some(Kind::Round);
    }
    let whole_digits = digits.last_power + digits.count as i64;
    if digits.last_power >= 0 && whole_digits <= DOUBLE_DIGITS as i64 {
        return Some(Kind::Round);
    }
    let fits_decimal = digits.last_power >= -DECIMAL_SCALE && whole_digits <= DECIMAL_WHOLE_DIGITS;
    // A double holds a number if it prints as the same digits again.
    let prints_the_same = || {
        let printed = format!("{:e}", text.parse::<f64>().ok()?);
        Some(Digits::of(&printed)?.significant().eq(digits.significant()))
    };
    let is_short = digits.count <= DOUBLE_DIGITS && whole_digits.abs() < 300;
    let fits_double = is_short || prints_the_same() == Some(true);
    match (fits_double, fits_decimal) {
        (true, true) => Some(Kind::Fraction),
        (true, false) => Some(Kind::Float),
        (false, true) => Some(Kind::Precise),
        (false, false) => None,
    }
}

/// The significant digits of a number.
struct Digits<'a> {
    /// The text from the first digit that is not zero to the last. It may include the point.
    text: &'a str,
    count: usize,
    /// The power of ten that the last significant digit stands for.
    last_power: i64,
}

impl<'a> Digits<'a> {
    /// Returns `None` for a number whose length or exponent is beyond any numeric column.
    fn of(number: &'a str) -> Option<Self> {
        const LIMIT: u16 = 400;
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let exponent: i16 = exponent.parse().ok()?;
        if number.len() > LIMIT.into() || exponent.unsigned_abs() > LIMIT {
            return None;
        }
        let count_digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
        let scale = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let trimmed = mantissa.trim_end_matches(['0', '.']);
        let trailing_zeros = count_digits(&mantissa[trimmed.len()..]);
        let text = trimmed.trim_start_matches(['-', '0', '.']);
        let last_power = i64::from(exponent) - scale as i64 + trailing_zeros as i64;
        Some(Self { text, count: count_digits(text), last_power })
    }

    fn significant(&self) -> impl Iterator<Item = u8> {
        self.text.bytes().filter(u8::is_ascii_digit)
    }
}

/// Reads a date such as `2031-03-09`, or a time such as `2031-03-09T23:59:59.5+01:00`. Returns its kind,
/// and its days or microseconds since 1970.
fn read_time(text: &str) -> Option<(Kind, i64)> {
    const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let [_, _, _, _, b'-', _, _, b'-', _, _, clock @ ..] = text.as_bytes() else { return None };
    match clock {
        // The parser would turn a leap second into the second before it.
        [_, _, _, _, _, _, b':', b'6', ..] => return None,
        [] | [_, _, _, b':', ..] => {}
        _ => return None,
    }
    // A timestamp would lose a zone's name, and many readers have no year 0.
    if text.ends_with(']') || text.starts_with("0000") {
        return None;
    }
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let micros = i64::try_from(civil.duration_since(EPOCH).as_micros()).ok()?;
    Some(match (pieces.time(), pieces.to_numeric_offset()) {
        (None, _) => (Kind::Date, micros / MICROS_PER_DAY),
        (Some(time), _) if time.nanosecond() != 0 => (Kind::NanoTimestamp, micros),
        (_, None) => (Kind::LocalTimestamp, micros),
        (_, Some(offset)) => (Kind::Timestamp, micros - i64::from(offset.seconds()) * 1_000_000),
    })
}
