//! Finds the type at a field path in a schema, by the rule in `json::names` that finds a field in a
//! record. In a schema, the path may also omit an array's index. It serves to check the paths
//! in the settings against a schema, and to learn the unit of a time field.

use super::schema::{Id, Schema, Type};
use crate::records::json::names;
use crate::records::json::names::Case;
use crate::records::json::time::{DeclaredUnits, TimeFormat};

/// How deep the paths of a schema are listed. A limit is needed, since a record may contain itself.
const MAX_DEPTH: usize = 6;
const MAX_PATHS: usize = 10_000;

impl Schema {
    /// Returns the type of the field at `path`. The path may leave out an array's index, and any
    /// name matches in a map.
    pub fn find(&self, path: &[String]) -> Option<Id> {
        Case::ALL.into_iter().find_map(|case| self.find_below(self.root, path, case))
    }

    fn find_below(&self, id: Id, path: &[String], case: Case) -> Option<Id> {
        let Some((first, rest)) = path.split_first() else { return Some(id) };
        match &self[id] {
            Type::Union(branches) => {
                branches.iter().find_map(|&branch| self.find_below(branch, path, case))
            }
            Type::Array(of) if names::is_index(first) => self.find_below(*of, rest, case),
            Type::Array(of) => self.find_below(*of, path, case),
            Type::Json => Some(id),
            // The whole rest of the path may be one dotted key.
            Type::Map(of) => self.find_below(*of, rest, case).or(Some(*of)),
            Type::Record { fields, .. } => {
                let fields = fields.iter().map(|field| (&*field.name, field.kind));
                names::search(fields, path, case, |kind, rest| self.find_below(kind, rest, case))
            }
            _ => None,
        }
    }

    /// Returns the types of the values that a field can hold, looking through unions and arrays.
    pub fn value_types(&self, id: Id) -> Vec<&Type> {
        match &self[id] {
            Type::Union(branches) => {
                branches.iter().flat_map(|&branch| self.value_types(branch)).collect()
            }
            Type::Array(of) => self.value_types(*of),
            kind => vec![kind],
        }
    }

    /// Returns the dotted paths of the schema's fields, up to `MAX_DEPTH` levels and `MAX_PATHS`
    /// paths.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        self.list_paths(self.root, "", MAX_DEPTH, &mut paths);
        paths
    }

    /// Returns the dotted path of each date and time, with the unit that it is counted in.
    pub fn time_units(&self) -> Vec<(String, TimeFormat)> {
        let with_unit = |path: String| {
            let unit = self.unit_of(&Vec::from_iter(path.split('.').map(str::to_owned)))?;
            Some((path, unit))
        };
        self.paths().into_iter().filter_map(with_unit).collect()
    }

    fn list_paths(&self, id: Id, prefix: &str, depth: usize, paths: &mut Vec<String>) {
        for kind in self.value_types(id) {
            let Type::Record { fields, .. } = kind else { continue };
            for field in fields {
                if depth == 0 || paths.len() >= MAX_PATHS {
                    return;
                }
                paths.push(format!("{prefix}{}", field.name));
                self.list_paths(field.kind, &format!("{prefix}{}.", field.name), depth - 1, paths);
            }
        }
    }
}

impl DeclaredUnits for Schema {
    fn unit_of(&self, path: &[String]) -> Option<TimeFormat> {
        self.value_types(self.find(path)?).into_iter().find_map(Type::time_unit)
    }

    fn is_duration(&self, path: &[String]) -> bool {
        let types = self.find(path).map(|id| self.value_types(id)).unwrap_or_default();
        types.iter().any(|kind| matches!(kind, Type::Connect(time) if time.is_duration()))
    }

    fn is_decimal(&self, path: &[String]) -> bool {
        let types = self.find(path).map(|id| self.value_types(id)).unwrap_or_default();
        types.iter().any(|kind| matches!(kind, Type::Decimal { .. } | Type::BigDecimal))
    }
}

impl Type {
    /// Returns the unit of a date, time or timestamp, or `None` for any other type.
    pub fn time_unit(&self) -> Option<TimeFormat> {
        match *self {
            Self::Date => Some(TimeFormat::DAYS),
            Self::Time(unit) => Some(TimeFormat::Count { nanos: unit.nanos(), is_local: true }),
            Self::Timestamp { unit, is_local } => {
                Some(TimeFormat::Count { nanos: unit.nanos(), is_local })
            }
            Self::Connect(time) => time.logical.time_unit(),
            _ => None,
        }
    }
}
