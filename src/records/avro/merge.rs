//! Merges two versions of a schema into one that can hold the records of both, so that they can
//! share a file or a table. `lake::encoders::rows::file_schema` and `lake::table` call this. The
//! result is only a proposal: a [`Translation`](super::Translation) decides whether a version
//! really fits it.

use std::collections::BTreeMap;

use super::schema::{Field, Id, Schema, Type, add, add_nullable};
use super::translate::{Absent, counterpart};

impl Schema {
    /// Returns the merged schema, or `None` if a field has changed to a type that is not simply
    /// wider, if a record has another name, or if two field names differ only in letter case.
    /// `absent` says what fills a field that only one version has.
    pub fn merge(&self, other: &Self, absent: Absent) -> Option<Self> {
        let mut merger =
            Merger { sides: [self, other], absent, types: Vec::new(), done: BTreeMap::new() };
        let left_root = SideType { side: 0, id: self.root };
        let right_root = SideType { side: 1, id: other.root };
        let root = merger.merge(left_root, right_root)?;
        let mut merged = Self::new(merger.types, root);

        // If the result equals either version, keep that version's text, which has its
        // documentation.
        let same = [self, other].into_iter().find(|side| side.fingerprint == merged.fingerprint);
        if let Some(same) = same {
            merged.text.clone_from(&same.text);
        }
        Some(merged)
    }
}

/// A type in one of the two schemas.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SideType {
    /// The schema's index in [`Merger::sides`].
    side: usize,
    id: Id,
}

impl SideType {
    /// Returns another type of the same schema, such as the type of a field of this record.
    fn with_id(self, id: Id) -> Self {
        Self { side: self.side, id }
    }
}

/// The state of merging two schemas, which are called sides.
struct Merger<'a> {
    sides: [&'a Schema; 2],
    absent: Absent,
    /// The types of the merged schema.
    types: Vec<Type>,
    /// The merged type for each pair of types, other than unions, that has been visited.
    done: BTreeMap<(SideType, SideType), Id>,
}

impl<'a> Merger<'a> {
    fn schema_of(&self, kind: SideType) -> &'a Schema {
        self.sides[kind.side]
    }

    /// Returns the merged type of a pair. Merging a type with itself copies it.
    fn merge(&mut self, left: SideType, right: SideType) -> Option<Id> {
        if let Some(&id) = self.done.get(&(left, right)) {
            return Some(id);
        }
        let left_type = &self.schema_of(left)[left.id];
        let right_type = &self.schema_of(right)[right.id];
        if matches!(left_type, Type::Union(_)) || matches!(right_type, Type::Union(_)) {
            let branches = self.merge_branches(left, right)?;
            return Some(add(&mut self.types, Type::Union(branches)));
        }

        // The id is reserved before the parts are merged, since a record may contain itself.
        let id = add(&mut self.types, left_type.clone());
        self.done.insert((left, right), id);
        self.types[id] = match (left_type, right_type) {
            (Type::Array(left_items), Type::Array(right_items)) => {
                Type::Array(self.merge(left.with_id(*left_items), right.with_id(*right_items))?)
            }
            (Type::Map(left_values), Type::Map(right_values)) => {
                Type::Map(self.merge(left.with_id(*left_values), right.with_id(*right_values))?)
            }
            (
                Type::Record { name, fields: left_fields },
                Type::Record { name: right_name, fields: right_fields },
            ) if name == right_name => {
                let fields = self.merge_fields(left, left_fields, right, right_fields)?;
                Type::Record { name: name.clone(), fields }
            }
            (Type::Record { .. } | Type::Array(_) | Type::Map(_), _) => return None,
            _ => wider(left_type, right_type)?,
        };
        Some(id)
    }

    /// Returns the number of a type's branches without null, and then with null. A type that is not
    /// a union counts as one branch.
    fn branch_counts(&self, kind: SideType) -> (usize, usize) {
        let schema = self.schema_of(kind);
        let all = schema.branches(&kind.id).len();
        let nulls = usize::from(schema.is_nullable(kind.id));
        (all - nulls, all)
    }

    /// Merges a pair in which at least one type is a union. The type with more branches must have a
    /// counterpart for each branch of the other type, except null.
    fn merge_branches(&mut self, left: SideType, right: SideType) -> Option<Vec<Id>> {
        let is_right_wider = self.branch_counts(right) > self.branch_counts(left);
        let wide = if is_right_wider { right } else { left };
        let narrow = if is_right_wider { left } else { right };
        let wide_schema = self.schema_of(wide);
        let narrow_schema = self.schema_of(narrow);

        let mut merged = Vec::new();
        // The narrow type's branches, keyed by the index of their counterpart in the wide type.
        let mut partners = BTreeMap::new();
        for &branch in narrow_schema.branches(&narrow.id) {
            if let Some(index) = counterpart(narrow_schema, narrow.id, branch, wide_schema, wide.id)
            {
                partners.insert(index, narrow.with_id(branch));
            } else if narrow_schema[branch] == Type::Null {
                merged.push(add(&mut self.types, Type::Null));
            } else {
                return None;
            }
        }

        for (index, &branch) in wide_schema.branches(&wide.id).iter().enumerate() {
            let branch = wide.with_id(branch);
            // A branch without a partner is copied.
            let partner = partners.get(&index).copied().unwrap_or(branch);
            // The left schema's type comes first, as in every other pair.
            merged.push(self.merge(branch.min(partner), branch.max(partner))?);
        }
        Some(merged)
    }

    /// Merges the fields of the records `left` and `right`, in the order of the record that has
    /// more.
    fn merge_fields(
        &mut self,
        left: SideType,
        left_fields: &[Field],
        right: SideType,
        right_fields: &[Field],
    ) -> Option<Vec<Field>> {
        let is_right_longer = right_fields.len() > left_fields.len();
        let longer = if is_right_longer { right_fields } else { left_fields };
        let shorter = if is_right_longer { left_fields } else { right_fields };

        let mut all_fields = Vec::from_iter(longer);
        for field in shorter {
            if named(longer, &field.name).is_some() {
                continue;
            }
            // Spark and Hive would see two names that differ only in case as a duplicate column.
            if longer.iter().any(|other| other.name.eq_ignore_ascii_case(&field.name)) {
                return None;
            }
            all_fields.push(field);
        }

        let mut merged = Vec::new();
        for field in all_fields {
            let in_left = named(left_fields, &field.name);
            let in_right = named(right_fields, &field.name);
            merged.push(match (in_left, in_right) {
                (Some(in_left), Some(in_right)) => Field {
                    name: field.name.clone(),
                    kind: self.merge(left.with_id(in_left.kind), right.with_id(in_right.kind))?,
                    default: in_right.default.as_ref().or(in_left.default.as_ref()).cloned(),
                },
                (Some(_), None) => self.optional_field(left, field)?,
                (None, _) => self.optional_field(right, field)?,
            });
        }
        Some(merged)
    }

    /// Copies a field that only `record` has. The copy becomes nullable if nothing else can fill it
    /// in the records of the other side.
    fn optional_field(&mut self, record: SideType, field: &Field) -> Option<Field> {
        let field_type = record.with_id(field.kind);
        let mut copy = Field { kind: self.merge(field_type, field_type)?, ..field.clone() };
        if self.absent.filler(self.schema_of(record), field).is_none() {
            copy.kind = add_nullable(&mut self.types, copy.kind);
            copy.default = Some(serde_json::Value::Null);
        }
        Some(copy)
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
            Type::Decimal { precision, scale, fixed },
            Type::Decimal { precision: other_precision, scale: other_scale, fixed: other_fixed },
        ) if scale == other_scale && fixed == other_fixed => Type::Decimal {
            precision: *precision.max(other_precision),
            scale: *scale,
            fixed: fixed.clone(),
        },
        (Type::Enum { name, symbols }, Type::Enum { name: other_name, symbols: other_symbols })
            if name == other_name =>
        {
            let new = other_symbols.iter().filter(|symbol| !symbols.contains(symbol));
            Type::Enum { name: name.clone(), symbols: symbols.iter().chain(new).cloned().collect() }
        }
        _ => return None,
    })
}
