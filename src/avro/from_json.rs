//! From JSON to a given schema. A value that would wrap or lose a digit of a whole number or a
//! decimal is refused.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::*;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::binary::{write_bytes, write_long};
use super::check::{DEEPEST, too_deep};
use super::misfit::{Fit, Misfit};
use super::schema::{Field, Id, Schema, Type};
use crate::json::{self, Field as Json, number, time};

const PATIENCE: usize = 1 << 20;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// What becomes of a field that the schema lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnUnknown {
    Keep,
    Reject,
    Drop,
}

#[derive(Clone)]
pub(crate) struct FromJson {
    pub schema: Arc<Schema>,
    on_unknown: OnUnknown,
    /// For times that have no offset.
    zone: TimeZone,
    /// The members of a JSON object with the last record's unknown fields, by their paths.
    unknown: Vec<u8>,
}

/// Where a value is.
struct Path<'a> {
    outer: Option<&'a Path<'a>>,
    name: &'a dyn std::fmt::Display,
    depth: usize,
}

impl<'a> Path<'a> {
    fn to(&'a self, name: &'a dyn std::fmt::Display) -> Self {
        Self { outer: Some(self), name, depth: self.depth + 1 }
    }

    /// As a field path in the settings.
    fn spell(&self) -> String {
        let name = self.name.to_string().replace('\\', "\\\\").replace('.', "\\.");
        match self.outer.filter(|outer| outer.depth > 0) {
            Some(outer) => format!("{}.{name}", outer.spell()),
            None => name,
        }
    }
}

impl FromJson {
    pub fn new(schema: Arc<Schema>, on_unknown: OnUnknown, zone: TimeZone) -> Self {
        Self { schema, on_unknown, zone, unknown: Vec::new() }
    }

    pub fn keeps_unknown(&self) -> bool {
        self.on_unknown == OnUnknown::Keep
    }

    /// Appends the record. Gives the JSON of its unknown fields, if it has any that are kept.
    pub fn encode(&mut self, record: Json<'_>, out: &mut Vec<u8>) -> Fit<Option<&[u8]>> {
        self.unknown.clear();
        let (schema, zone, unknown) = (&*self.schema, &self.zone, &mut self.unknown);
        let mut encoder = Encoder {
            schema,
            on_unknown: self.on_unknown,
            zone,
            unknown,
            out,
            patience: PATIENCE + 1000 * record.0.len(),
        };
        encoder.write(schema.root, record, &Path { outer: None, name: &"", depth: 0 })?;
        self.unknown.extend((!self.unknown.is_empty()).then_some(b'}'));
        Ok(Some(&self.unknown[..]).filter(|unknown| !unknown.is_empty()))
    }
}

struct Encoder<'a> {
    schema: &'a Schema,
    on_unknown: OnUnknown,
    zone: &'a TimeZone,
    unknown: &'a mut Vec<u8>,
    out: &'a mut Vec<u8>,
    /// How many bytes may still be read in vain. Unions within unions multiply the tries.
    patience: usize,
}

impl Encoder<'_> {
    fn write(&mut self, id: Id, json: Json<'_>, path: &Path<'_>) -> Fit<()> {
        let schema = self.schema;
        let misfit = || misfit(schema, id, json);
        match &schema[id] {
            _ if path.depth > DEEPEST => return Err(too_deep()),
            Type::Union(branches) => return self.write_union(id, branches, json, path),
            Type::Record { fields, .. } => {
                return self.write_record(fields, json.members().ok_or_else(misfit)?, path);
            }
            Type::Array(of) => {
                let items = json.elements().ok_or_else(misfit)?;
                self.begin_items(items.len());
                for (index, item) in items.into_iter().enumerate() {
                    self.write(*of, item, &path.to(&index)).map_err(|why| why.within(index))?;
                }
            }
            Type::Map(of) => {
                // Of a repeated name the last counts, and many readers refuse it in a map.
                let entries =
                    std::collections::BTreeMap::from_iter(json.members().ok_or_else(misfit)?);
                self.begin_items(entries.len());
                for (key, value) in entries {
                    write_bytes(key.as_bytes(), self.out);
                    self.write(*of, value, &path.to(&key)).map_err(|why| why.within(&key))?;
                }
            }
            scalar => return write_scalar(scalar, json, self.zone, self.out).ok_or_else(misfit),
        }
        self.out.push(0);
        Ok(())
    }

    fn begin_items(&mut self, count: usize) {
        if count > 0 {
            write_long(count as i64, self.out);
        }
    }

    /// Takes the first branch that fits with no unknown field, or else the first that fits.
    fn write_union(&mut self, id: Id, branches: &[Id], json: Json<'_>, path: &Path<'_>) -> Fit<()> {
        let is_object = |id: &&Id| matches!(self.schema[**id], Type::Record { .. } | Type::Map(_));
        let is_unclear = json.0.starts_with('{') && branches.iter().filter(is_object).count() > 1;
        let (given, start) = (self.on_unknown, (self.out.len(), self.unknown.len()));
        let strictly = (is_unclear && given != OnUnknown::Reject).then_some(OnUnknown::Reject);
        let mut deepest: Option<Misfit> = None;
        for on_unknown in strictly.into_iter().chain([given]) {
            deepest = None;
            for (index, &branch) in (0..).zip(branches) {
                let has = |kind: Type| branches.iter().any(|&other| self.schema[other] == kind);
                let is_second_best = match self.schema[branch] {
                    Type::Float => has(Type::Double),
                    Type::Bytes | Type::Fixed(_) => json.is_string() && has(Type::String),
                    _ => false,
                };
                if is_second_best || json.is_null() != (self.schema[branch] == Type::Null) {
                    continue;
                }
                write_long(index, self.out);
                self.on_unknown = on_unknown;
                let written = self.write(branch, json, path);
                self.on_unknown = given;
                let Err(why) = written else { return Ok(()) };
                self.patience = self.patience.saturating_sub(json.0.len());
                if self.patience == 0 {
                    return Err(Misfit::new("could be of too many branches of its unions"));
                }
                if why.depth() > deepest.as_ref().map_or(0, Misfit::depth) {
                    deepest = Some(why);
                }
                self.out.truncate(start.0);
                self.unknown.truncate(start.1);
            }
        }
        Err(deepest.unwrap_or_else(|| misfit(self.schema, id, json)))
    }

    fn write_record(
        &mut self,
        fields: &[Field],
        members: Vec<(Cow<'_, str>, Json<'_>)>,
        path: &Path<'_>,
    ) -> Fit<()> {
        let (mut values, mut next) = (vec![None; fields.len()], 0);
        for (name, value) in members {
            // Members mostly come in the order of the fields.
            match (next..fields.len()).chain(0..next).find(|&index| fields[index].name == name) {
                Some(index) => (values[index], next) = (Some(value), index + 1),
                None => {
                    self.note_unknown(&path.to(&name), value).map_err(|why| why.within(&name))?
                }
            }
        }
        for (field, value) in fields.iter().zip(values) {
            let written = match value {
                Some(value) => self.write(field.kind, value, &path.to(&field.name)),
                None => {
                    let filler =
                        self.schema.default_of(field).or_else(|| self.schema.null_of(field));
                    filler
                        .map(|bytes| self.out.extend(bytes))
                        .ok_or_else(|| Misfit::new("is missing"))
                }
            };
            written.map_err(|why| why.within(&field.name))?;
        }
        Ok(())
    }

    fn note_unknown(&mut self, path: &Path<'_>, value: Json<'_>) -> Fit<()> {
        match self.on_unknown {
            OnUnknown::Reject => return Err(Misfit::new("is not in the schema")),
            OnUnknown::Drop => {}
            OnUnknown::Keep => {
                self.unknown.push(if self.unknown.is_empty() { b'{' } else { b',' });
                serde_json::to_writer(&mut *self.unknown, &path.spell()).map_err(Misfit::new)?;
                self.unknown.push(b':');
                self.unknown.extend(value.0.as_bytes());
            }
        }
        Ok(())
    }
}

fn misfit(schema: &Schema, id: Id, json: Json<'_>) -> Misfit {
    let forms = Vec::from_iter(schema.branches(&id).iter().map(|&branch| forms(&schema[branch])));
    Misfit::new(format!(
        "is {}, but its schema takes {}",
        json::Value::Json(json),
        forms.join(", or ")
    ))
}

fn forms(kind: &Type) -> String {
    match kind {
        Type::Null => "null".into(),
        Type::Boolean => "true or false".into(),
        Type::Int => "a whole number of 32 bits".into(),
        Type::Long => "a whole number of 64 bits".into(),
        Type::Float | Type::Double => format!("a number that fits a {}", kind.base()),
        Type::Bytes => "Base64".into(),
        Type::String => "a string".into(),
        Type::Fixed(fixed) => format!("Base64 of {} bytes", fixed.size),
        Type::Enum { symbols, .. } => format!("one of {:.200}", symbols.join(" ")),
        Type::Decimal { precision, scale, .. } => {
            format!("a number of {precision} digits, {scale} of them after the point")
        }
        Type::BigDecimal => "a number".into(),
        Type::Uuid(_) => "a UUID".into(),
        Type::Date => "a date such as 2031-03-09".into(),
        Type::Time(_) => "a time such as 23:59:59".into(),
        Type::Timestamp { unit, .. } => {
            format!("an ISO 8601 time or {}econds since 1970", unit.name())
        }
        Type::Duration(_) => "a duration such as P1M2DT3S".into(),
        Type::Array(_) => "an array".into(),
        Type::Map(_) | Type::Record { .. } | Type::Union(_) => "an object".into(),
    }
}

fn write_scalar(kind: &Type, json: Json<'_>, zone: &TimeZone, out: &mut Vec<u8>) -> Option<()> {
    let string = || json.is_string().then(|| json.text())?;
    let real = || match string() {
        Some(name) => matches!(&*name, "NaN" | "Infinity" | "-Infinity").then_some(name),
        None => Some(json.0.into()),
    };
    match kind {
        Type::Null => json.is_null().then_some(())?,
        Type::Boolean => out.push(json.0.parse::<bool>().ok()?.into()),
        Type::Float => out.extend(number::float::<f32>(&real()?)?.to_le_bytes()),
        Type::Double => out.extend(number::float::<f64>(&real()?)?.to_le_bytes()),
        Type::String => write_bytes(string()?.as_bytes(), out),
        Type::Enum { symbols, .. } => {
            let text = string()?;
            write_long(symbols.iter().position(|symbol| *symbol == text)? as i64, out)
        }
        Type::Uuid(None) => write_bytes(
            string().filter(|text| uuid::Uuid::try_parse(text).is_ok())?.as_bytes(),
            out,
        ),
        Type::Uuid(Some(_)) => out.extend(uuid::Uuid::try_parse(&string()?).ok()?.as_bytes()),
        Type::Duration(_) => {
            let (months, days, nanos) = time::duration(&string()?)?;
            for part in [months.into(), days.into(), nanos.div_euclid(1_000_000)] {
                out.extend(u32::try_from(part).ok()?.to_le_bytes());
            }
        }
        Type::Bytes | Type::Fixed(_) | Type::Decimal { .. } | Type::BigDecimal => {
            let bytes = to_bytes(kind, json)?;
            match kind.fixed() {
                Some(fixed) => out.extend((bytes.len() == fixed.size).then_some(bytes)?),
                None => write_bytes(&bytes, out),
            }
        }
        _ => {
            let count =
                string().map_or_else(|| own_count(kind, json.0), |t| count(kind, &t, zone))?;
            let fits = kind.base() == "long" || i32::try_from(count).is_ok();
            write_long(fits.then_some(count)?, out)
        }
    }
    Some(())
}

/// A number that is a time of these decades in another unit is a mistake.
fn own_count(kind: &Type, text: &str) -> Option<i64> {
    let count = number::integer(text)?;
    let Type::Timestamp { unit, .. } = kind else { return Some(count) };
    let likely = time::from_epoch(&count.to_string()).filter(|_| count != i64::MAX);
    likely
        .is_none_or(|time| time.as_nanosecond() == i128::from(count) * unit.nanos())
        .then_some(count)
}

/// A date or a time from its text, cut to its unit.
fn count(kind: &Type, text: &str, zone: &TimeZone) -> Option<i64> {
    let count = match *kind {
        Type::Date => time::nanos_as_written(text)?.div_euclid(NANOS_PER_DAY),
        Type::Time(unit) if !text.contains(['+', '-']) => {
            text.parse::<Time>().ok()?.duration_since(Time::midnight()).as_nanos() / unit.nanos()
        }
        Type::Timestamp { unit, is_local: true } => {
            time::nanos_as_written(text)?.div_euclid(unit.nanos())
        }
        Type::Timestamp { unit, .. } => time::nanos_from_text(text, zone)?.div_euclid(unit.nanos()),
        _ => return None,
    };
    count.try_into().ok()
}

fn to_bytes(kind: &Type, json: Json<'_>) -> Option<Vec<u8>> {
    let decimal = || number::decimal(&json.text()?);
    match kind {
        Type::Decimal { precision, scale, fixed } => {
            let (exact, scale) = (decimal()?, i64::from(*scale));
            let scaled = Some(exact.with_scale(scale)).filter(|scaled| *scaled == exact)?;
            let fits = scaled.digits() <= u64::from(*precision);
            let mut bytes = fits.then(|| scaled.into_bigint_and_scale().0.to_signed_bytes_be())?;
            let padding = fixed.as_ref().map_or(0, |fixed| fixed.size.saturating_sub(bytes.len()));
            let sign = if bytes[0] >= 0x80 { 0xff } else { 0 };
            bytes.splice(..0, std::iter::repeat_n(sign, padding));
            Some(bytes)
        }
        Type::BigDecimal => {
            let ((digits, scale), mut bytes) = (decimal()?.into_bigint_and_scale(), Vec::new());
            write_bytes(&digits.to_signed_bytes_be(), &mut bytes);
            write_long(scale, &mut bytes);
            Some(bytes)
        }
        _ if json.is_string() => BASE64_STANDARD.decode(&*json.text()?).ok(),
        _ => serde_json::from_str(json.0).ok(),
    }
}
