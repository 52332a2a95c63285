//! Adds to a table the columns that a sample needs, and chooses their names and types. Afterwards the
//! `writer` can write every record of the sample: a value has a column that holds it, or its group has
//! the column `_extra`.

use super::columns::{
    Column, ColumnType, EXTRA, FieldColumns, Group, InferredColumns, MAX_COLUMNS,
};
use super::max_fields;
use super::sample::{Family, Sample, SeenMember, SeenObjects, SeenValues};
use super::scalars::{Kind, Kinds, Scalar};
use crate::lake::encoders::rows::names::ColumnNames;
use crate::records::json::names::is_same_name;

/// Nested objects stop growing at this many columns in the table, which leaves the rest of
/// [`MAX_COLUMNS`] to top-level fields.
const MAX_COLUMNS_FOR_NESTED: usize = 2000;
/// After this many columns, a field gets one of JSON text, which holds all its other values.
const MAX_TYPES_OF_FIELD: usize = 6;
/// The most characters of a field's name that its column's name has.
const MAX_COLUMN_NAME: usize = 100;

impl InferredColumns {
    /// Adds the columns that `sample` needs. `existing` has the columns that the table's files have so
    /// far, also from other schemas. No top-level column gets a `reserved` name.
    pub fn grow(&mut self, sample: &Sample, existing: &ColumnNames, reserved: &[String]) {
        let mut growth =
            Growth { existing, reserved, is_typed: sample.is_typed, width: self.0.width() };
        if let Some(seen) = &sample.root.object {
            growth.grow_group(&mut self.0, seen, "", 0);
        }
        // A file needs at least one column.
        self.0.has_extra |= self.0.fields.is_empty() || self.may_overflow(sample.sparse_values);
    }
}

/// The state of growing one table.
struct Growth<'a> {
    existing: &'a ColumnNames,
    reserved: &'a [String],
    is_typed: bool,
    /// The number of columns in the table, at every depth.
    width: usize,
}

/// The values of one family, or of one kind that is in no family, in a field.
#[derive(Clone, Copy)]
enum ValueFamily<'a> {
    Scalars(Kinds),
    /// Arrays, with what was seen in their elements.
    Arrays(&'a SeenValues),
    Objects(&'a SeenObjects),
}

/// The field for which a type is chosen.
#[derive(Clone, Copy)]
struct FieldContext<'a> {
    field: &'a str,
    /// The type of the values in the table's column of this name, if another schema has made one.
    existing: Option<Scalar>,
    depth: usize,
}

impl FieldContext<'_> {
    fn inside(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

impl Growth<'_> {
    /// `parent` is empty, or the group's path in lower case and a dot.
    fn grow_group(&mut self, group: &mut Group, seen: &SeenObjects, parent: &str, depth: usize) {
        group.has_extra |= seen.unlisted.as_ref().is_some_and(|values| !values.is_blank());
        // Names with a case variant come first, since their fields decide where the other
        // spellings of their name go.
        let (with_variants, others): (Vec<_>, Vec<_>) =
            seen.members.iter().partition(|member| member.has_case_variant);
        for member in with_variants.into_iter().chain(others) {
            if !member.values.is_blank() {
                self.grow_field(group, seen, member, parent, depth);
            }
        }
    }

    fn grow_field(
        &mut self,
        group: &mut Group,
        siblings: &SeenObjects,
        member: &SeenMember,
        parent: &str,
        depth: usize,
    ) {
        let SeenMember { name, values, has_case_variant } = member;
        let mut index = group
            .find(name, 0)
            .or_else(|| group.find_in_any_case(name).filter(|_| !has_case_variant));
        let path = format!("{parent}{}", proper_name(name).to_lowercase());
        let existing = self.existing.value_type(&path);
        let existing = Scalar::ALL.into_iter().find(|scalar| Some(scalar.name()) == existing);
        let context = FieldContext { field: name, existing, depth: depth + 1 };

        let mut declared = declared_type(values, existing).filter(|_| index.is_none());
        let mut families = families_of(values);
        loop {
            let columns = index.map_or(&mut [][..], |index| &mut group.fields[index].columns);
            // The families that the field's columns hold may still need new columns inside those.
            families
                .retain_mut(|family| !self.place_family(family, columns, parent, context.depth));
            let kind = match (declared.take(), families.first()) {
                (Some(declared), _) => ColumnType::Scalar(declared),
                (None, None) => return,
                _ if columns.len() >= MAX_TYPES_OF_FIELD => ColumnType::Scalar(Scalar::Json),
                (None, Some(&family)) => {
                    self.type_for_family(family, values.declared, columns, context)
                }
            };

            let max_width = if depth == 0 { MAX_COLUMNS } else { MAX_COLUMNS_FOR_NESTED };
            group.is_full |= self.width >= max_width
                || (index.is_none() && group.fields.len() >= max_fields(depth));
            if group.is_full {
                group.has_extra = true;
                return;
            }
            let column = Column { name: self.free_name(group, siblings, name, &kind, depth), kind };
            self.width += column.kind.width();
            let index = *index.get_or_insert_with(|| {
                group.fields.push(FieldColumns { field: name.clone(), columns: Vec::new() });
                group.fields.len() - 1
            });
            group.fields[index].columns.push(column);
        }
    }

    /// Returns whether `columns` hold all of `family`, and grows the column that does. Of scalars, the kinds
    /// that some column holds are removed from `family`.
    fn place_family(
        &mut self,
        family: &mut ValueFamily<'_>,
        columns: &mut [Column],
        parent: &str,
        depth: usize,
    ) -> bool {
        if let ValueFamily::Scalars(kinds) = family {
            for column in columns {
                if let ColumnType::Scalar(scalar) = column.kind {
                    *kinds = kinds.without(scalar.kinds());
                }
            }
            return kinds.is_empty();
        }
        let Some(column) = columns.iter_mut().find(|column| holds(&column.kind, *family, depth))
        else {
            return false;
        };
        let path = format!("{parent}{}.", column.name.to_lowercase());
        self.grow_inside(&mut column.kind, *family, &path, depth);
        true
    }

    /// Grows the group that a type has inside it, if any. The type must hold `family`.
    fn grow_inside(
        &mut self,
        kind: &mut ColumnType,
        family: ValueFamily<'_>,
        path: &str,
        depth: usize,
    ) {
        let map_values;
        let (of, inner) = match (kind, family) {
            (ColumnType::Struct(group), ValueFamily::Objects(seen)) => {
                return self.grow_group(group, seen, path, depth);
            }
            (ColumnType::Array(of), ValueFamily::Arrays(items)) => (of, items),
            (ColumnType::Map(of), ValueFamily::Objects(seen)) => {
                map_values = seen.all_values(depth);
                (of, &map_values)
            }
            _ => return,
        };
        for family in families_of(inner) {
            self.grow_inside(of, family, path, depth + 1);
        }
    }

    /// Chooses the type of a field's next column, which holds `family` or, for scalars, some of it.
    fn type_for_family(
        &self,
        family: ValueFamily<'_>,
        declared: Option<Scalar>,
        columns: &[Column],
        context: FieldContext<'_>,
    ) -> ColumnType {
        let has_map = columns.iter().any(|column| matches!(column.kind, ColumnType::Map(_)));
        match family {
            ValueFamily::Scalars(kinds) => {
                ColumnType::Scalar(match self.scalar_for(kinds, declared, context) {
                    // No one type holds both `1e-30` and a large integer, so they get two columns.
                    Scalar::Json if kinds.contains(Kind::Float) => Scalar::Double,
                    scalar => scalar,
                })
            }
            ValueFamily::Arrays(items) => {
                ColumnType::Array(self.item_type(items, context.inside()).into())
            }
            ValueFamily::Objects(seen) if has_map || seen.is_map() => {
                let values = seen.all_values(context.depth);
                ColumnType::Map(self.item_type(&values, context.inside()).into())
            }
            ValueFamily::Objects(_) => ColumnType::Struct(Group::default()),
        }
    }

    /// Chooses the one type that holds all elements of some arrays, or all values of some maps.
    fn item_type(&self, items: &SeenValues, context: FieldContext<'_>) -> ColumnType {
        let family = match (&items.items, &items.object) {
            (None, None) => {
                return ColumnType::Scalar(self.scalar_for(items.kinds, items.declared, context));
            }
            (Some(inner), None) if items.kinds.is_empty() => ValueFamily::Arrays(inner),
            (None, Some(seen)) if items.kinds.is_empty() => ValueFamily::Objects(seen),
            _ => return ColumnType::Scalar(Scalar::Json),
        };
        match families_of(items).is_empty() {
            true => ColumnType::Scalar(Scalar::Json),
            false => self.type_for_family(family, None, &[], context),
        }
    }

    /// Chooses a type that holds all of `kinds`.
    fn scalar_for(
        &self,
        kinds: Kinds,
        declared: Option<Scalar>,
        context: FieldContext<'_>,
    ) -> Scalar {
        let is_integer = is_id(context.field) || (self.is_typed && !kinds.contains(Kind::Round));
        let is_text =
            context.field == "_topic" || (!self.is_typed && kinds == Kinds::of(&[Kind::NotFinite]));
        let preferred = [
            context.existing,
            declared,
            is_integer.then_some(Scalar::Bigint),
            is_text.then_some(Scalar::String),
        ];
        let mut candidates = preferred.into_iter().flatten().chain(Scalar::ALL);
        candidates.find(|scalar| scalar.holds(kinds)).unwrap_or(Scalar::Json)
    }

    /// Returns the name for a new column of `field`: the field's own if that is free, and otherwise one
    /// with the type in it.
    fn free_name(
        &self,
        group: &Group,
        siblings: &SeenObjects,
        field: &str,
        kind: &ColumnType,
        depth: usize,
    ) -> String {
        let is_free = |name: &String| {
            let reserved = self.reserved.iter().filter(|_| depth == 0).map(String::as_str);
            let mut taken =
                group.columns().map(|column| &*column.name).chain(reserved).chain([EXTRA]);
            let belongs_to_sibling = name != field && siblings.has_member(name);
            !belongs_to_sibling && !taken.any(|other| is_same_name(other, name))
        };
        let plain = proper_name(field);
        let typed = format!("{plain}_{}", kind.name());
        let numbered = (2..).map(|number| format!("{typed}_{number}"));
        [plain, typed.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default()
    }
}

/// Splits the values of a field into the families that need a column, in the order of their columns.
fn families_of(values: &SeenValues) -> Vec<ValueFamily<'_>> {
    let scalars = |family: Kinds| {
        let kinds = values.kinds.intersection(family);
        (!kinds.is_empty()).then_some(ValueFamily::Scalars(kinds))
    };
    let family = |family: Family| match family {
        Family::Array => {
            values.items.as_deref().filter(|items| !items.is_blank()).map(ValueFamily::Arrays)
        }
        Family::Object => {
            values.object.as_deref().filter(|seen| !seen.is_blank()).map(ValueFamily::Objects)
        }
        _ => scalars(family.kinds()),
    };
    let others = Family::ALL.into_iter().filter(|family| Some(*family) != values.first);
    let families = values.first.into_iter().chain(others).filter_map(family);
    // These come last, because a column for another family may hold them too.
    let rest = [Kind::NotFinite, Kind::Opaque].map(|kind| scalars(Kinds::of(&[kind])));
    families.chain(rest.into_iter().flatten()).collect()
}

/// Returns the type of a field's first column, if a schema declares one.
fn declared_type(values: &SeenValues, existing: Option<Scalar>) -> Option<Scalar> {
    match values.declared? {
        // A timestamp column would stay almost empty.
        Scalar::Timestamp | Scalar::LocalTimestamp
            if values.kinds.contains(Kind::NanoTimestamp) =>
        {
            Some(Scalar::String)
        }
        declared => existing.filter(|existing| existing.holds(declared.kinds())).or(Some(declared)),
    }
}

/// Whether a column of this type, at `depth`, holds `family` once the groups inside it have grown.
fn holds(kind: &ColumnType, family: ValueFamily<'_>, depth: usize) -> bool {
    let holds_all = |of: &ColumnType, items: &SeenValues| {
        let scalars = (!items.kinds.is_empty()).then_some(ValueFamily::Scalars(items.kinds));
        let arrays = items.items.as_deref().map(ValueFamily::Arrays);
        let objects = items.object.as_deref().map(ValueFamily::Objects);
        [scalars, arrays, objects].into_iter().flatten().all(|family| holds(of, family, depth + 1))
    };
    match (kind, family) {
        (ColumnType::Scalar(Scalar::Json), _)
        | (ColumnType::Struct(_), ValueFamily::Objects(_)) => true,
        (ColumnType::Scalar(scalar), ValueFamily::Scalars(kinds)) => scalar.holds(kinds),
        (ColumnType::Array(of), ValueFamily::Arrays(items)) => holds_all(of, items),
        (ColumnType::Map(of), ValueFamily::Objects(seen)) => holds_all(of, &seen.all_values(depth)),
        _ => false,
    }
}

/// Whether a field's name says that it holds ids or the sink's provenance, which never have fractions.
fn is_id(field: &str) -> bool {
    let field = field.strip_suffix(['s', 'S']).unwrap_or(field);
    let last_word = field.rsplit(|letter: char| !letter.is_alphanumeric()).next().unwrap_or(field);
    let before_camel_case = field.strip_suffix("Id").or(field.strip_suffix("ID"));
    last_word.eq_ignore_ascii_case("id")
        || before_camel_case.is_some_and(|before| before.ends_with(char::is_lowercase))
        || matches!(field, "_partition" | "_offset" | "_element")
}

/// Turns a field's name into one that Avro, Hive and Spark accept.
fn proper_name(field: &str) -> String {
    // A few letters change their length with their case, and readers would disagree on their case variants.
    let is_proper = |letter: char| {
        letter.is_ascii_alphanumeric()
            || (letter.is_alphabetic() && letter.to_lowercase().len() == 1)
    };
    let letters = field.chars().take(MAX_COLUMN_NAME);
    let name =
        String::from_iter(letters.map(|letter| if is_proper(letter) { letter } else { '_' }));
    match name.starts_with(|first: char| !first.is_ascii_digit()) {
        true => name,
        false => format!("_{name}"),
    }
}
