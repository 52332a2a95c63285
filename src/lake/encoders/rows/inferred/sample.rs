//! Notes which names and kinds of value some records have, and which types their schemas declare.
//! A new file collects such a sample of its rows, as does `topology schema`, and `growth` then adds the
//! columns that it needs.

use std::collections::{BTreeMap, BTreeSet};

use super::columns::MAX_COLUMNS;
use super::scalars::{Kind, Kinds, Scalar};
use super::shape::{RowShape, elements_at, members_at};
use super::{MAX_DEPTH, MAX_NAME_LENGTH, max_fields};
use crate::records::avro::{Id, Schema, Type};
use crate::records::json::{JsonField, JsonMember};

/// What some whole records have shown.
#[derive(Default)]
pub(crate) struct Sample {
    pub(super) root: SeenValues,
    /// The fingerprints of the declared schemas that `root` includes.
    declared: BTreeSet<u64>,
    /// See [`RowShape::is_typed`].
    pub(super) is_typed: bool,
    /// The largest [`RowShape::sparse_values`].
    pub(super) sparse_values: usize,
}

/// What has been seen at one place in the records.
#[derive(Clone, Default)]
pub(super) struct SeenValues {
    pub kinds: Kinds,
    /// The type that a schema declares here.
    pub declared: Option<Scalar>,
    /// What was seen in the elements of arrays.
    pub items: Option<Box<SeenValues>>,
    pub object: Option<Box<SeenObjects>>,
    /// The family of the first value. Its column gets the field's own name.
    pub first: Option<Family>,
}

/// The types of JSON. Values of two families share no column, except one of JSON text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Number,
    String,
    Boolean,
    Array,
    Object,
}

/// What has been seen in the objects at one place.
#[derive(Clone, Default)]
pub(super) struct SeenObjects {
    /// In the order in which they first came.
    pub members: Vec<SeenMember>,
    /// The index in `members` of each name.
    indexes: BTreeMap<String, usize>,
    /// The values of the members that are not listed, because there are too many, their names are too
    /// long, or a schema declares a map.
    pub unlisted: Option<SeenValues>,
}

/// The members of one name, in exactly this spelling.
#[derive(Clone)]
pub(super) struct SeenMember {
    pub name: String,
    pub values: SeenValues,
    /// Whether an object had this name and also the same name in another letter case.
    pub has_case_variant: bool,
}

impl Sample {
    /// Adds a record.
    pub fn add(&mut self, record: JsonField<'_>, shape: &RowShape) {
        if let Some(schema) = &shape.declared
            && self.declared.insert(schema.fingerprint)
        {
            let mut reader = SchemaReader { schema, ancestors: Vec::new(), budget: MAX_COLUMNS };
            reader.declare(schema.root, &mut self.root, 0);
        }
        self.is_typed = shape.is_typed;
        self.sparse_values = self.sparse_values.max(shape.sparse_values);
        self.root.add(record, 0);
    }
}

impl Family {
    pub const ALL: [Self; 5] =
        [Self::Number, Self::String, Self::Boolean, Self::Array, Self::Object];

    pub fn kinds(self) -> Kinds {
        match self {
            Self::Number => Kinds::NUMBERS,
            Self::String => Kinds::STRINGS,
            Self::Boolean => Scalar::Boolean.kinds(),
            Self::Array | Self::Object => Kinds::default(),
        }
    }
}

impl SeenValues {
    fn add(&mut self, json: JsonField<'_>, depth: usize) {
        let family = if json.is_null() {
            None
        } else if let Some(elements) = elements_at(json, depth) {
            let items = self.items.get_or_insert_default();
            elements.into_iter().for_each(|element| items.add(element, depth + 1));
            Some(Family::Array)
        } else if let Some(members) = members_at(json, depth) {
            self.object.get_or_insert_default().add(&members, depth);
            Some(Family::Object)
        } else {
            let kind = Kind::of(json);
            self.kinds = self.kinds.union(Kinds::of(&[kind]));
            Family::ALL.into_iter().find(|family| family.kinds().contains(kind))
        };
        self.first = self.first.or(family);
    }

    /// Adds all that was seen at another place of the same depth.
    fn absorb(&mut self, other: &Self, depth: usize) {
        self.kinds = self.kinds.union(other.kinds);
        self.declared = self.declared.or(other.declared);
        self.first = self.first.or(other.first);
        if let Some(items) = &other.items {
            self.items.get_or_insert_default().absorb(items, depth + 1);
        }
        let Some(object) = &other.object else { return };
        let own = self.object.get_or_insert_default();
        for member in &object.members {
            own.member(&member.name, member.has_case_variant, depth)
                .absorb(&member.values, depth + 1);
        }
        if let Some(unlisted) = &object.unlisted {
            own.unlisted.get_or_insert_default().absorb(unlisted, depth + 1);
        }
    }

    /// Whether there were only nulls, and arrays and objects with nothing else in them. Such values
    /// do not tell which type a column needs.
    pub fn is_blank(&self) -> bool {
        self.kinds.is_empty()
            && self.declared.is_none()
            && self.items.as_ref().is_none_or(|items| items.is_blank())
            && self.object.as_ref().is_none_or(|object| object.is_blank())
    }
}

impl SeenObjects {
    fn add(&mut self, members: &[JsonMember<'_>], depth: usize) {
        // One such object would use up the columns that later fields need.
        if members.len() > max_fields(depth) {
            let unlisted = self.unlisted.get_or_insert_default();
            members.iter().for_each(|(_, value)| unlisted.add(*value, depth + 1));
            return;
        }
        let fold = |name: &str| String::from_iter(name.chars().flat_map(char::to_lowercase));
        // For each name in lower case, its spellings. Of a repeated name, the last member counts.
        let mut spellings = BTreeMap::<String, BTreeMap<&str, JsonField<'_>>>::new();
        for (name, value) in members {
            spellings.entry(fold(name)).or_default().insert(name, *value);
        }
        for (name, _) in members {
            let variants = &spellings[&fold(name)];
            let value = variants[&**name];
            self.member(name, variants.len() > 1, depth).add(value, depth + 1);
        }
    }

    /// Returns the place at which the values of the member `name` are noted.
    fn member(&mut self, name: &str, has_case_variant: bool, depth: usize) -> &mut SeenValues {
        let index = match self.indexes.get(name) {
            Some(&index) => index,
            None if self.members.len() >= max_fields(depth) || name.len() > MAX_NAME_LENGTH => {
                return self.unlisted.get_or_insert_default();
            }
            None => {
                let values = SeenValues::default();
                self.indexes.insert(name.to_owned(), self.members.len());
                self.members.push(SeenMember { name: name.to_owned(), values, has_case_variant });
                self.members.len() - 1
            }
        };
        let member = &mut self.members[index];
        member.has_case_variant |= has_case_variant;
        &mut member.values
    }

    pub fn has_member(&self, name: &str) -> bool {
        self.indexes.contains_key(name)
    }

    fn values(&self) -> impl Iterator<Item = &SeenValues> {
        self.members.iter().map(|member| &member.values).chain(&self.unlisted)
    }

    pub fn is_blank(&self) -> bool {
        self.values().all(SeenValues::is_blank)
    }

    /// Returns what was seen in the values of all members together.
    pub fn all_values(&self, depth: usize) -> SeenValues {
        let mut all = SeenValues::default();
        self.values().for_each(|values| all.absorb(values, depth + 1));
        all
    }

    /// Whether the names are data, such as ids or dates, and not the names of fields.
    pub fn is_map(&self) -> bool {
        const DIGITS_OF_AN_ID: usize = 5;
        let is_data = |SeenMember { name, .. }: &SeenMember| {
            name.starts_with(|first: char| first.is_ascii_digit())
                || name.bytes().filter(u8::is_ascii_digit).count() >= DIGITS_OF_AN_ID
        };
        self.unlisted.is_some() || self.members.iter().all(is_data)
    }
}

/// Notes the types of a declared schema in a sample.
struct SchemaReader<'a> {
    schema: &'a Schema,
    /// The types that contain the current one. A type within itself is left to inference.
    ancestors: Vec<Id>,
    /// How many more types may be visited. A schema that reuses its types can expand exponentially.
    budget: usize,
}

impl SchemaReader<'_> {
    fn declare(&mut self, id: Id, seen: &mut SeenValues, depth: usize) {
        let schema = self.schema;
        for &branch in schema.branches(&id).iter().filter(|&&branch| schema[branch] != Type::Null) {
            if self.budget == 0 || self.ancestors.contains(&branch) {
                continue;
            }
            self.budget -= 1;
            self.ancestors.push(branch);
            match &schema[branch] {
                Type::Array(of) if depth < MAX_DEPTH => {
                    self.declare(*of, seen.items.get_or_insert_default(), depth + 1);
                }
                Type::Map(of) if depth < MAX_DEPTH => {
                    let object = seen.object.get_or_insert_default();
                    self.declare(*of, object.unlisted.get_or_insert_default(), depth + 1);
                }
                Type::Record { fields, .. } if depth < MAX_DEPTH => {
                    let object = seen.object.get_or_insert_default();
                    for field in fields {
                        self.declare(
                            field.kind,
                            object.member(&field.name, false, depth),
                            depth + 1,
                        );
                    }
                }
                other => seen.declared = seen.declared.or(Scalar::for_declared(other)),
            }
            self.ancestors.pop();
        }
    }
}
