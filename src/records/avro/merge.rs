//! Merges two versions of a schema into one that can hold the records of both, so that they can
//! share a file or a table. The result is only a proposal: a [`Translation`](super::Translation)
//! decides whether a version really fits it.

use std::collections::BTreeMap;

use super::schema::{Field, Id, Schema, Type, add, add_nullable};
use super::translate::{Absent, counterpart};

impl Schema {
    /// Returns the merged schema, or `None` if a field has changed to a type that is not simply
    /// wider.
    pub fn merge(&self, other: &Self, absent: Absent) -> Option<Self> {
        let mut merger =
            Merger { sides: [self, other], absent, types: Vec::new(), done: BTreeMap::new() };
        let root = merger.merge([(0, self.root), (1, other.root)])?;
        let merged = Self::new(merger.types, root);
        // If the result equals either version, keep that version's text, which has its
        // documentation.
        let same = [self, other].into_iter().find(|side| side.fingerprint == merged.fingerprint);
        Some(Self { text: same.map_or(merged.text, |side| side.text.clone()), ..merged })
    }
}

/// A type in one of the two schemas: the index in [`Merger::sides`], and the type's id in that
/// schema.
type SideType = (usize, Id);

/// The state of merging two schemas, which are called sides.
struct Merger<'a> {
    sides: [&'a Schema; 2],
    absent: Absent,
    /// The types of the merged schema.
    types: Vec<Type>,
    /// The merged type for each pair that has been visited.
    done: BTreeMap<[SideType; 2], Id>,
}

impl Merger<'_> {
    /// Returns the merged type of a pair. Merging a type with itself copies it.
    fn merge(&mut self, pair: [SideType; 2]) -> Option<Id> {
        if let Some(&id) = self.done.get(&pair) {
            return Some(id);
        }
        let [(left, one), (right, other)] = pair.map(|(side, id)| (side, &self.sides[side][id]));
        if [one, other].iter().any(|kind| matches!(kind, Type::Union(_))) {
            let branches = self.branches(pair)?;
            return Some(add(&mut self.types, Type::Union(branches)));
        }
        // The id is reserved before the parts are merged, since a record may contain itself.
        let id = add(&mut self.types, one.clone());
        self.done.insert(pair, id);
        self.types[id] = match (one, other) {
            (Type::Array(a), Type::Array(b)) => Type::Array(self.merge([(left, *a), (right, *b)])?),
            (Type::Map(a), Type::Map(b)) => Type::Map(self.merge([(left, *a), (right, *b)])?),
            (Type::Record { name, fields: a }, Type::Record { name: same, fields: b })
                if name == same =>
            {
                Type::Record { name: name.clone(), fields: self.fields([(left, a), (right, b)])? }
            }
            (Type::Record { .. } | Type::Array(_) | Type::Map(_), _) => return None,
            _ => wider(one, other)?,
        };
        Some(id)
    }

    /// Merges a pair in which at least one type is a union. The side with more branches must have a
    /// counterpart for each branch of the other side, except null.
    fn branches(&mut self, pair: [SideType; 2]) -> Option<Vec<Id>> {
        let sides = self.sides;
        let count = |&(side, id): &SideType| {
            let branches = sides[side].branches(&id).len();
            (branches - usize::from(sides[side].is_nullable(id)), branches)
        };
        let [(many, wide), (few, narrow)] =
            if count(&pair[1]) > count(&pair[0]) { [pair[1], pair[0]] } else { pair };
        let own = sides[many].branches(&wide);
        let mut partners = BTreeMap::new();
        let mut merged = Vec::new();
        for &branch in sides[few].branches(&narrow) {
            match counterpart((sides[few], narrow), branch, (sides[many], wide)) {
                Some(index) => drop(partners.insert(index, (few, branch))),
                None if sides[few][branch] == Type::Null => {
                    merged.push(add(&mut self.types, Type::Null))
                }
                None => return None,
            }
        }
        for (index, &branch) in own.iter().enumerate() {
            let mut pair = [(many, branch), *partners.get(&index).unwrap_or(&(many, branch))];
            pair.sort();
            merged.push(self.merge(pair)?);
        }
        Some(merged)
    }

    /// Merges the fields of two records, in the order of the record that has more.
    fn fields(&mut self, [(left, a), (right, b)]: [(usize, &[Field]); 2]) -> Option<Vec<Field>> {
        let (first, second) = if b.len() > a.len() { (b, a) } else { (a, b) };
        let others = second.iter().filter(|field| named(first, &field.name).is_none());
        // Spark and Hive would see two names that differ only in case as a duplicate column.
        let differs_only_in_case =
            |new: &Field| first.iter().any(|old| old.name.eq_ignore_ascii_case(&new.name));
        if others.clone().any(differs_only_in_case) {
            return None;
        }
        let mut merged = Vec::new();
        for field in first.iter().chain(others) {
            let (kind, default) = match (named(a, &field.name), named(b, &field.name)) {
                (Some(a), Some(b)) => {
                    let default = b.default.as_ref().or(a.default.as_ref());
                    (self.merge([(left, a.kind), (right, b.kind)])?, default.cloned())
                }
                (Some(_), None) => self.optional(left, field)?,
                (None, _) => self.optional(right, field)?,
            };
            merged.push(Field { name: field.name.clone(), kind, default });
        }
        Some(merged)
    }

    /// Returns the type and the default for a field that only one side has. The type becomes
    /// nullable if nothing else can fill the field.
    fn optional(&mut self, side: usize, field: &Field) -> Option<(Id, Option<serde_json::Value>)> {
        let kind = self.merge([(side, field.kind); 2])?;
        Some(match self.absent.filler(self.sides[side], field) {
            Some(_) => (kind, field.default.clone()),
            None => (add_nullable(&mut self.types, kind), Some(serde_json::Value::Null)),
        })
    }
}

fn named<'a>(fields: &'a [Field], name: &str) -> Option<&'a Field> {
    fields.iter().find(|field| field.name == name)
}

/// Returns the scalar type that holds all values of both types, if there is any.
pub(super) fn wider(one: &Type, other: &Type) -> Option<Type> {
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Type::Int, Type::Long) | (Type::Long, Type::Int) => Type::Long,
        (Type::Float, Type::Double) | (Type::Double, Type::Float) => Type::Double,
        (
            Type::Decimal { precision: a, scale, fixed },
            Type::Decimal { precision: b, scale: same_scale, fixed: same_fixed },
        ) if (scale, fixed) == (same_scale, same_fixed) => {
            Type::Decimal { precision: *a.max(b), scale: *scale, fixed: fixed.clone() }
        }
        (Type::Enum { name, symbols }, Type::Enum { name: same, symbols: more })
            if name == same =>
        {
            let new = more.iter().filter(|symbol| !symbols.contains(symbol));
            Type::Enum { name: name.clone(), symbols: symbols.iter().chain(new).cloned().collect() }
        }
        _ => return None,
    })
}
