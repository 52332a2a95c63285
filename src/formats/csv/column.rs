//! The columns of CSV rows: the types that `parse.types` can name, and the conversion of a field's
//! text to Avro. An error never quotes the field, since its value may be masked.

use serde_json::{Value, json};

use super::numbers::NumberStyle;
use crate::records::avro::{
    Type, accepted_forms, write_bytes, write_json_form, write_long, write_time_as_read,
};
use crate::records::json::MASK;
use crate::records::json::time::TimeReader;

/// The most digits of a decimal, which is the limit of Hive, Spark and Trino.
const MAX_PRECISION: u32 = 38;

/// The branches of the union that each column is.
const NULL_BRANCH: i64 = 0;
const VALUE_BRANCH: i64 = 1;

/// A column of the rows.
pub(super) struct Column {
    pub name: String,
    pub kind: Type,
}

/// Returns the Avro type for a value of `parse.types`.
pub(super) fn avro_type(name: &str) -> Result<Value, String> {
    let name = name.to_lowercase().replace(' ', "");
    let logical = |base: &str, logical: &str| json!({"type": base, "logicalType": logical});
    Ok(match &*name {
        "string" | "boolean" | "int" | "long" | "double" => json!(name),
        "date" => logical("int", "date"),
        "time" => logical("long", "time-micros"),
        "timestamp" => logical("long", "timestamp-micros"),
        "uuid" => logical("string", "uuid"),
        _ if let Some(arguments) = name.strip_prefix("decimal") => {
            let (precision, scale) = precision_and_scale(arguments).ok_or_else(|| {
                format!(
                    "write the number of digits (at most {MAX_PRECISION}) and how many of them \
                     follow the point, as in \"decimal(10,2)\""
                )
            })?;
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        _ => {
            return Err("write one of: string, boolean, int, long, double, decimal(10,2), date, \
                        time, timestamp, uuid"
                .to_owned());
        }
    })
}

fn precision_and_scale(arguments: &str) -> Option<(u32, u32)> {
    let (precision, scale) = arguments.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
    ((1..=MAX_PRECISION).contains(&precision) && scale <= precision).then_some((precision, scale))
}

impl Column {
    /// Appends a field as Avro. `field` is `None` if the row lacks the column. The error is a phrase
    /// to put after the column's name.
    pub fn write(
        &self,
        field: Option<&[u8]>,
        numbers: NumberStyle,
        times: TimeReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let text = field.map(str::from_utf8).transpose();
        let text = text.map_err(|_| "is not UTF-8; save the text as UTF-8")?;
        let Some(text) = text.filter(|text| !self.is_null(text)) else {
            write_long(NULL_BRANCH, out);
            return Ok(());
        };
        write_long(VALUE_BRANCH, out);
        let mismatch = || format!("is not {}", accepted_forms(&self.kind));
        match self.kind {
            Type::String => write_bytes(text.as_bytes(), out),
            Type::Boolean => out.push(boolean(text.trim()).ok_or_else(mismatch)?.into()),
            Type::Uuid(_) => {
                let uuid = uuid::Uuid::try_parse(text.trim()).map_err(|_| mismatch())?;
                write_bytes(uuid.to_string().as_bytes(), out);
            }
            Type::Date | Type::Time(_) | Type::Timestamp { .. } => {
                if may_count_days(text.trim()) && times.times.format_of(&self.name).is_none() {
                    return Err(format!(
                        "is a small number, which spreadsheets write for the days since 1900; save \
                         it as text, or give `{}` a format in `times.formats`",
                        self.name
                    ));
                }
                // `parse.types` declares no unit, so a number is read by its magnitude alone.
                write_time_as_read(&self.kind, text, times.at(&self.name), out)?;
            }
            Type::Double if let Some(number) = non_finite(text.trim()) => {
                out.extend(number.to_le_bytes());
            }
            _ => {
                let plain = self.plain_number(text.trim(), numbers)?;
                write_json_form(&self.kind, &plain, out).ok_or_else(mismatch)?;
            }
        }
        Ok(())
    }

    /// Whether a field stands for null. Text is never null, since `NULL` may be a name.
    pub fn is_null(&self, text: &str) -> bool {
        let text = text.trim();
        self.kind != Type::String
            && (text.is_empty() || text == r"\N" || text.eq_ignore_ascii_case("null"))
    }

    fn plain_number(&self, text: &str, mut style: NumberStyle) -> Result<String, &'static str> {
        // A whole number such as `1.000` more likely means a thousand than one.
        style.suggests_comma |= matches!(self.kind, Type::Int | Type::Long);
        let plain = style.plain(text)?;
        // Spreadsheets save a long number as `1.23457E+15`. Its last digits would become zeros.
        let lacks_digits = plain.split_once(['e', 'E']).is_some_and(|(digits, power)| {
            let (_, fraction) = digits.split_once('.').unwrap_or_default();
            power.parse().is_ok_and(|power: usize| power > fraction.len())
        });
        match lacks_digits && self.kind != Type::Double {
            true => Err("has an exponent, so a spreadsheet may have cut its digits"),
            false => Ok(plain),
        }
    }

    /// Returns what a dead letter has in place of a masked value. It is valid for the column's
    /// type, so that the row can be replayed.
    pub fn placeholder(&self) -> &'static str {
        match self.kind {
            Type::String => MASK,
            Type::Uuid(_) => "00000000-0000-0000-0000-000000000000",
            Type::Date => "1970-01-01",
            Type::Time(_) => "00:00:00",
            Type::Timestamp { .. } => "1970-01-01T00:00:00Z",
            _ => "0",
        }
    }
}

/// Whether `text` is a number below a million, as a spreadsheet's `45428.5` for a noon in 2024 is.
fn may_count_days(text: &str) -> bool {
    text.parse().is_ok_and(|number: f64| number.abs() < 1e6)
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// Reads `NaN`, `inf` or `Infinity`, with any sign and in any letter case.
fn non_finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|_| text.ends_with(char::is_alphabetic))
}
