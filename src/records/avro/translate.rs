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

/// How one value is rewritten. A `usize` is the index of another step.
enum TranslationStep {
    /// Copies the bytes of a value of this type.
    Copy(Id),
    FloatToDouble,
    /// Renumbers an enum. The list has the new index of each old symbol.
    Symbols(Vec<i64>),
    Array(usize),
    Map(usize),
    /// Reads a union's index, and runs the step for that branch.
    FromUnion(Vec<usize>),
    /// Writes this index of a union's branch, and runs the step for the value.
    IntoUnion(i64, usize),
    /// Writes each field of the new record. The second part is the types of the old fields, and is
    /// present only if their order changes, so that they must be split up first.
    Record(Vec<FieldSource>, Option<Vec<Id>>),
}

/// Where a field of the new record comes from.
enum FieldSource {
    /// The old record's field at `index`, rewritten by `step`.
    Field { index: usize, step: usize },
    /// These bytes, since the old record lacks the field.
    Filler(Vec<u8>),
}

/// Returns the index of the branch in `other` that corresponds to `branch` of `own`. If both have
/// only one branch besides null, those correspond. Otherwise branches correspond by [`Type::key`].
pub(super) fn counterpart(own: (&Schema, Id), branch: Id, other: (&Schema, Id)) -> Option<usize> {
    let values = |(schema, id): (&Schema, Id)| {
        let branches = schema.branches(&id).iter().enumerate();
        Vec::from_iter(branches.filter(|(_, b)| schema[**b] != Type::Null).map(|(index, _)| index))
    };
    let kind = &own.0[branch];
    let branches = other.0.branches(&other.1);
    let same = branches.iter().position(|&id| other.0[id].key() == kind.key());
    match (&values(own)[..], &values(other)[..]) {
        ([_], &[only]) if *kind != Type::Null => Some(only),
        _ => same,
    }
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

    fn run(&self, step: usize, reader: &mut AvroReader<'_>, out: &mut Vec<u8>) -> AvroResult<()> {
        match &self.steps[step] {
            TranslationStep::Copy(id) => out.extend_from_slice(reader.skip(&self.from, *id)?),
            TranslationStep::FloatToDouble => {
                out.extend(f64::from(f32::from_le_bytes(reader.array()?)).to_le_bytes())
            }
            TranslationStep::Symbols(indexes) => write_long(*reader.choice(indexes)?.1, out),
            TranslationStep::FromUnion(steps) => self.run(*reader.choice(steps)?.1, reader, out)?,
            TranslationStep::IntoUnion(index, step) => {
                write_long(*index, out);
                self.run(*step, reader, out)?;
            }
            kind @ (TranslationStep::Array(step) | TranslationStep::Map(step)) => loop {
                let count = reader.block()?;
                write_long(count as i64, out);
                if count == 0 {
                    break;
                }
                for _ in 0..count {
                    if matches!(kind, TranslationStep::Map(_)) {
                        write_bytes(reader.bytes()?, out);
                    }
                    self.run(*step, reader, out)?;
                }
            },
            TranslationStep::Record(parts, shuffled) => {
                let fields = shuffled.iter().flatten().map(|&id| reader.skip(&self.from, id));
                let fields = fields.collect::<AvroResult<Vec<_>>>()?;
                for part in parts {
                    match part {
                        FieldSource::Filler(bytes) => out.extend_from_slice(bytes),
                        FieldSource::Field { index, step } => match fields.get(*index) {
                            Some(bytes) => self.run(*step, &mut AvroReader(bytes), out)?,
                            None => self.run(*step, reader, out)?,
                        },
                    }
                }
            }
        }
        Ok(())
    }
}

/// The state of planning a [`Translation`].
struct Planner<'a> {
    from: &'a Schema,
    to: &'a Schema,
    absent: Absent,
    steps: Vec<TranslationStep>,
    /// The step for each pair of types that has been visited, which ends the recursion for
    /// recursive types.
    done: BTreeMap<(Id, Id), usize>,
}

impl Planner<'_> {
    /// Plans the step from one type to another, and returns its index.
    fn plan(&mut self, from: Id, to: Id) -> Option<usize> {
        if let Some(&index) = self.done.get(&(from, to)) {
            return Some(index);
        }
        let index = self.push(TranslationStep::Copy(from));
        self.done.insert((from, to), index);
        self.steps[index] = match (&self.from[from], &self.to[to]) {
            (Type::Union(branches), _) => {
                let mut plan = |&branch| self.branch(from, branch, to).map(|step| self.push(step));
                TranslationStep::FromUnion(branches.iter().map(&mut plan).collect::<Option<_>>()?)
            }
            (_, Type::Union(_)) => self.branch(from, from, to)?,
            (Type::Array(a), Type::Array(b)) => TranslationStep::Array(self.plan(*a, *b)?),
            (Type::Map(a), Type::Map(b)) => TranslationStep::Map(self.plan(*a, *b)?),
            (Type::Record { name, fields: a }, Type::Record { name: same, fields: b })
                if name == same =>
            {
                self.record(a, b)?
            }
            (Type::Record { .. } | Type::Array(_) | Type::Map(_), _) => return None,
            (narrow, wide) if wider(wide, narrow)? != *wide => return None,
            (Type::Float, Type::Double) => TranslationStep::FloatToDouble,
            (Type::Enum { symbols, .. }, Type::Enum { symbols: all, .. }) => {
                let index = |symbol| all.iter().position(|same| same == symbol).map(|at| at as i64);
                TranslationStep::Symbols(symbols.iter().map(index).collect::<Option<_>>()?)
            }
            _ => TranslationStep::Copy(from),
        };
        Some(index)
    }

    fn push(&mut self, step: TranslationStep) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn branch(&mut self, from: Id, branch: Id, to: Id) -> Option<TranslationStep> {
        let Type::Union(branches) = &self.to[to] else { return None };
        let index = counterpart((self.from, from), branch, (self.to, to))?;
        Some(TranslationStep::IntoUnion(index as i64, self.plan(branch, branches[index])?))
    }

    fn record(&mut self, from: &[Field], to: &[Field]) -> Option<TranslationStep> {
        let mut parts = Vec::new();
        let mut order = Vec::new();
        for field in to {
            parts.push(match from.iter().position(|own| own.name == field.name) {
                Some(index) => {
                    order.push(index);
                    FieldSource::Field { index, step: self.plan(from[index].kind, field.kind)? }
                }
                None => FieldSource::Filler(self.absent.filler(self.to, field)?),
            });
        }
        let shuffled = (!order.is_sorted()).then(|| from.iter().map(|field| field.kind).collect());
        // Every old field must have a place in the new record.
        (order.len() == from.len()).then_some(TranslationStep::Record(parts, shuffled))
    }
}
