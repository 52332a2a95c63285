//! Rewrites the records of one schema in a wider schema, usually the result of `merge`, without
//! losing a field or a value. The file encoders use it to put several versions in one file. The
//! steps are planned once for a pair of schemas, and then run for each record.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::binary::{AvroReader, write_bytes, write_long};
use super::merge::wider;
use super::mismatch::AvroResult;
use super::schema::{Field, Id, Schema, Type};

/// What a record gets in a field that its own version of the schema lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Absent {
    /// Null, as a Parquet reader returns for a column that a file lacks.
    Null,
    /// The field's default, as an Avro reader returns. Null if there is no default.
    Default,
}

impl Absent {
    /// Returns the encoded value for an absent field, or `None` if the field allows none.
    pub(super) fn filler(self, schema: &Schema, field: &Field) -> Option<Vec<u8>> {
        let default = if self == Self::Default { schema.default_of(field) } else { None };
        default.or_else(|| schema.null_of(field))
    }
}

/// The plan for rewriting the records of `from` in another schema.
pub(crate) struct Translation {
    pub from: Arc<Schema>,
    /// The first step is for the root. Empty if the schemas are the same.
    steps: Vec<TranslationStep>,
}

/// The index of a step in [`Translation::steps`].
type StepIndex = usize;

/// How one value is rewritten.
enum TranslationStep {
    /// Copies the bytes of a value of this type.
    Copy(Id),
    FloatToDouble,
    /// Renumbers an enum. The list has the new index of each old symbol.
    Symbols(Vec<i64>),
    /// Runs a step for each item of an array, or for each value of a map.
    Items {
        step: StepIndex,
        has_keys: bool,
    },
    /// Reads a union's index, and runs the step for that branch.
    FromUnion(Vec<StepIndex>),
    /// Writes the index of a union's branch, and runs the step for the value.
    IntoUnion {
        branch: i64,
        step: StepIndex,
    },
    /// Writes each field of a new record, in which the old fields keep their order.
    Record(Vec<FieldSource>),
    /// Writes each field of a new record, in which the old fields have another order. The old
    /// record is first split into its fields, which have the types `old_types`.
    ReorderedRecord {
        sources: Vec<FieldSource>,
        old_types: Vec<Id>,
    },
}

/// Where a field of the new record comes from.
enum FieldSource {
    /// The old record's field at `index`, rewritten by `step`.
    Field { index: usize, step: StepIndex },
    /// These bytes, since the old record lacks the field.
    Filler(Vec<u8>),
}

/// Returns the index of the branch of the type `to` that corresponds to `branch` of the type
/// `from`. A type that is not a union counts as its own only branch.
///
/// If both types have only one branch besides null, those correspond, so that a nullable `int` can
/// become a nullable `long`. Otherwise branches correspond by [`Type::key`].
pub(super) fn counterpart(
    from_schema: &Schema,
    from: Id,
    branch: Id,
    to_schema: &Schema,
    to: Id,
) -> Option<usize> {
    let kind = &from_schema[branch];
    if *kind != Type::Null
        && only_non_null_branch(from_schema, from).is_some()
        && let Some(index) = only_non_null_branch(to_schema, to)
    {
        return Some(index);
    }
    to_schema.branches(&to).iter().position(|&other| to_schema[other].key() == kind.key())
}

/// Returns the index of the branch that is not null, if the type has exactly one such branch.
fn only_non_null_branch(schema: &Schema, id: Id) -> Option<usize> {
    let branches = schema.branches(&id);
    let mut non_null = (0..branches.len()).filter(|&index| schema[branches[index]] != Type::Null);
    let first = non_null.next()?;
    non_null.next().is_none().then_some(first)
}

impl Translation {
    /// Plans a translation. Returns `None` if some record of `from` would not fit `to`.
    pub fn new(from: &Arc<Schema>, to: &Schema, absent: Absent) -> Option<Self> {
        let mut planner = Planner { from, to, absent, steps: Vec::new(), done: BTreeMap::new() };
        if from.fingerprint != to.fingerprint {
            planner.plan(from.root, to.root)?;
        }
        Some(Self { from: from.clone(), steps: planner.steps })
    }

    /// Returns a record's bytes in the new schema. The result borrows from `scratch` unless the
    /// schemas are the same.
    #[inline]
    pub fn apply<'a>(&self, record: &'a [u8], scratch: &'a mut Vec<u8>) -> AvroResult<&'a [u8]> {
        if self.steps.is_empty() {
            return Ok(record);
        }
        scratch.clear();
        self.run(0, &mut AvroReader(record), scratch)?;
        Ok(scratch)
    }

    /// Reads one value from `reader`, and appends it to `out` as `step` rewrites it.
    fn run(
        &self,
        step: StepIndex,
        reader: &mut AvroReader<'_>,
        out: &mut Vec<u8>,
    ) -> AvroResult<()> {
        match &self.steps[step] {
            TranslationStep::Copy(id) => out.extend_from_slice(reader.skip(&self.from, *id)?),
            TranslationStep::FloatToDouble => {
                let float = f32::from_le_bytes(reader.array()?);
                out.extend(f64::from(float).to_le_bytes());
            }
            TranslationStep::Symbols(new_indexes) => {
                let (_, &new_index) = reader.choice(new_indexes)?;
                write_long(new_index, out);
            }
            TranslationStep::FromUnion(steps) => {
                let (_, &step) = reader.choice(steps)?;
                self.run(step, reader, out)?;
            }
            TranslationStep::IntoUnion { branch, step } => {
                write_long(*branch, out);
                self.run(*step, reader, out)?;
            }
            TranslationStep::Items { step, has_keys } => loop {
                // Items come in blocks, and an empty block marks the end.
                let count = reader.block()?;
                write_long(count as i64, out);
                if count == 0 {
                    break;
                }
                for _ in 0..count {
                    if *has_keys {
                        write_bytes(reader.bytes()?, out);
                    }
                    self.run(*step, reader, out)?;
                }
            },
            TranslationStep::Record(sources) => {
                for source in sources {
                    match source {
                        FieldSource::Filler(bytes) => out.extend_from_slice(bytes),
                        FieldSource::Field { step, .. } => self.run(*step, reader, out)?,
                    }
                }
            }
            TranslationStep::ReorderedRecord { sources, old_types } => {
                let mut old_fields = Vec::with_capacity(old_types.len());
                for &id in old_types {
                    old_fields.push(reader.skip(&self.from, id)?);
                }
                for source in sources {
                    match source {
                        FieldSource::Filler(bytes) => out.extend_from_slice(bytes),
                        FieldSource::Field { index, step } => {
                            self.run(*step, &mut AvroReader(old_fields[*index]), out)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// The state of planning a [`Translation`]. Each method returns `None` if some value of the old
/// type would not fit the new type.
struct Planner<'a> {
    from: &'a Schema,
    to: &'a Schema,
    absent: Absent,
    steps: Vec<TranslationStep>,
    /// The step for each pair of types that has been visited, which ends the recursion for
    /// recursive types.
    done: BTreeMap<(Id, Id), StepIndex>,
}

impl Planner<'_> {
    /// Plans the step from one type to another, and returns its index.
    fn plan(&mut self, from: Id, to: Id) -> Option<StepIndex> {
        if let Some(&index) = self.done.get(&(from, to)) {
            return Some(index);
        }

        // A placeholder reserves the index, since a record may contain itself.
        let index = self.push(TranslationStep::Copy(from));
        self.done.insert((from, to), index);
        self.steps[index] = match (&self.from[from], &self.to[to]) {
            (Type::Union(branches), _) => {
                let mut steps = Vec::new();
                for &branch in branches {
                    let step = self.plan_branch(from, branch, to)?;
                    steps.push(self.push(step));
                }
                TranslationStep::FromUnion(steps)
            }
            (_, Type::Union(_)) => self.plan_branch(from, from, to)?,
            (Type::Array(old_items), Type::Array(new_items)) => {
                TranslationStep::Items { step: self.plan(*old_items, *new_items)?, has_keys: false }
            }
            (Type::Map(old_values), Type::Map(new_values)) => TranslationStep::Items {
                step: self.plan(*old_values, *new_values)?,
                has_keys: true,
            },
            (
                Type::Record { name: old_name, fields: old_fields },
                Type::Record { name: new_name, fields: new_fields },
            ) if old_name == new_name => self.plan_record(old_fields, new_fields)?,
            (Type::Record { .. } | Type::Array(_) | Type::Map(_), _) => return None,
            (old, new) => plan_scalar(from, old, new)?,
        };
        Some(index)
    }

    fn push(&mut self, step: TranslationStep) -> StepIndex {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Plans how one `branch` of the type `from` is written into the union `to`.
    fn plan_branch(&mut self, from: Id, branch: Id, to: Id) -> Option<TranslationStep> {
        let Type::Union(new_branches) = &self.to[to] else { return None };
        let index = counterpart(self.from, from, branch, self.to, to)?;
        let step = self.plan(branch, new_branches[index])?;
        Some(TranslationStep::IntoUnion { branch: index as i64, step })
    }

    /// Matches the fields of two records by name.
    fn plan_record(
        &mut self,
        old_fields: &[Field],
        new_fields: &[Field],
    ) -> Option<TranslationStep> {
        let mut sources = Vec::new();
        // The indexes of the old fields, in the order of the new record.
        let mut old_indexes = Vec::new();
        for field in new_fields {
            match old_fields.iter().position(|old| old.name == field.name) {
                Some(index) => {
                    let step = self.plan(old_fields[index].kind, field.kind)?;
                    sources.push(FieldSource::Field { index, step });
                    old_indexes.push(index);
                }
                None => sources.push(FieldSource::Filler(self.absent.filler(self.to, field)?)),
            }
        }

        // An old field that the new record lacks would be lost.
        if old_indexes.len() != old_fields.len() {
            return None;
        }
        if old_indexes.is_sorted() {
            return Some(TranslationStep::Record(sources));
        }
        let old_types = old_fields.iter().map(|field| field.kind).collect();
        Some(TranslationStep::ReorderedRecord { sources, old_types })
    }
}

/// Plans the step from the scalar type `old`, whose id is `old_id`, to the type `new`. Returns
/// `None` unless `new` holds all values of `old`.
fn plan_scalar(old_id: Id, old: &Type, new: &Type) -> Option<TranslationStep> {
    if wider(new, old)? != *new {
        return None;
    }
    Some(match (old, new) {
        (Type::Float, Type::Double) => TranslationStep::FloatToDouble,
        (Type::Enum { symbols: old_symbols, .. }, Type::Enum { symbols: new_symbols, .. }) => {
            let mut new_indexes = Vec::new();
            for symbol in old_symbols {
                let index = new_symbols.iter().position(|new| new == symbol)?;
                new_indexes.push(index as i64);
            }
            TranslationStep::Symbols(new_indexes)
        }
        // The other widenings, such as from `int` to `long`, keep the encoding.
        _ => TranslationStep::Copy(old_id),
    })
}
