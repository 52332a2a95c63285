//! One schema for the records of two versions. It is a proposal: a
//! [`Translation`](super::Translation) has the last word on whether a version fits it.

use std::collections::BTreeMap;

use super::schema::{Field, Id, Schema, Type, add, add_nullable};
use super::translate::{Absent, counterpart};

impl Schema {
    /// `None` if a field has changed its type, other than to a wider one.
    pub fn merge(&self, other: &Self, absent: Absent) -> Option<Self> {
        let mut merger =
            Merger { sides: [self, other], absent, types: Vec::new(), done: BTreeMap::new() };
        let root = merger.merge([(0, self.root), (1, other.root)])?;
        let merged = Self::new(merger.types, root);
        // A version's own text has its documentation too.
        let same = [self, other].into_iter().find(|side| side.fingerprint == merged.fingerprint);
        Some(Self { text: same.map_or(merged.text, |side| side.text.clone()), ..merged })
    }
}

/// A side, and one of its types. Merged with itself, it is copied.
type SideType = (usize, Id);

struct Merger<'a> {
    sides: [&'a Schema; 2],
    absent: Absent,
    types: Vec<Type>,
    done: BTreeMap<[SideType; 2], Id>,
}

impl Merger<'_> {
    fn merge(&mut self, pair: [SideType; 2]) -> Option<Id> {
        if let Some(&id) = self.done.get(&pair) {
            return Some(id);
        }
        let [(left, one), (right, other)] = pair.map(|(side, id)| (side, &self.sides[side][id]));
        if [one, other].iter().any(|kind| matches!(kind, Type::Union(_))) {
            let branches = self.branches(pair)?;
            return Some(add(&mut self.types, Type::Union(branches)));
        }
        // A record may hold itself, and is known by its name meanwhile.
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

    /// One side must have a counterpart for each branch of the other, null aside.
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

    /// In the order of the side that has more.
    fn fields(&mut self, [(left, a), (right, b)]: [(usize, &[Field]); 2]) -> Option<Vec<Field>> {
        let (first, second) = if b.len() > a.len() { (b, a) } else { (a, b) };
        let others = second.iter().filter(|field| named(first, &field.name).is_none());
        // To Spark and Hive they would be one column twice.
        if others
            .clone()
            .any(|new| first.iter().any(|old| old.name.eq_ignore_ascii_case(&new.name)))
        {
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

    /// The type and the default of a field that only one side has.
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

/// The type that holds all values of two that hold no others.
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
