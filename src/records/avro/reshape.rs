//! Keeps only named fields of Avro records, lifts a nested record to the top, or flattens all nested
//! records, for the `Shape` bolt. A [`Reshaping`] is planned once for each schema, and then rewrites the
//! bytes of each record. Every value keeps its type, but a field of an optional record becomes optional.
//! The rules for names are those of `json::keep` and `json::moves`.

use std::sync::Arc;

use super::binary::{AvroReader, write_bytes, write_long};
use super::mismatch::{AvroResult, SchemaMismatch};
use super::record::Avro;
use super::schema::{Field, Id, Schema, Type, add, add_nullable};
use crate::records::json::moves::{FlatParent, MovedNames, next_on_path};
use crate::records::json::{JsonField, KeptPaths};

/// The most fields that flattening visits. A schema that reuses its types can expand exponentially.
const MAX_FLAT_FIELDS: usize = 10_000;

/// The plan for rewriting the records of one schema.
pub(crate) struct Reshaping {
    /// The schema of the rewritten records.
    pub schema: Arc<Schema>,
    /// The indexes of the given paths that the schema has.
    pub matched: Vec<usize>,
    /// Each step reads the whole record, and writes some of the new record's fields.
    passes: Vec<Step>,
}

/// How one value is rewritten.
enum Step {
    Copy(Id),
    Skip(Id),
    /// Copies a value into a union that has null first, and then the value's other types.
    CopyAsNullable(Id),
    /// Runs a step for each field of a record.
    Fields(Vec<Step>),
    /// Runs a step for each item of an array.
    Items(Box<Step>),
    /// Copies those entries of a map whose keys are kept.
    Entries {
        of: Id,
        paths: Vec<Vec<String>>,
    },
    /// Keeps these paths of a value of [`Type::Json`].
    Json(Vec<Vec<String>>),
    /// Reads the index of a union's branch, writes the bytes for that branch, and runs its step.
    Branches(Vec<(Vec<u8>, Step)>),
}

impl Reshaping {
    /// Plans to keep only the fields at `paths`.
    pub fn keep(schema: &Schema, paths: &KeptPaths<'_>) -> Self {
        let mut planner = Planner::new(schema);
        let (fields, step) = planner.keep_fields(schema.fields(), paths);
        planner.finish(fields, vec![step])
    }

    /// Plans to replace the record at `path` by its fields, which go to the end of the top level. The
    /// error is a sentence for a dead letter.
    pub fn lift(schema: &Schema, path: &[String]) -> Result<Self, String> {
        let mut planner = Planner::new(schema);
        let dotted = path.join(".");
        let Some(lifted) = planner.lift_from(schema.root, path, &dotted, false)? else {
            return Ok(planner.finish(schema.fields().to_vec(), vec![Step::Copy(schema.root)]));
        };
        let mut names = MovedNames::default();
        lifted.remaining.iter().try_for_each(|field| names.add(&field.name, ""))?;
        lifted.fields.iter().try_for_each(|field| names.add(&field.name, &dotted))?;
        planner.matched.push(0);
        let fields = [lifted.remaining, lifted.fields].concat();
        Ok(planner.finish(fields, vec![lifted.remove, lifted.extract]))
    }

    /// Plans to replace each nested record by its fields. Arrays, maps, unions of several types, empty
    /// records and records within themselves stay as they are.
    pub fn flatten(schema: &Schema, separator: &str) -> Result<Self, String> {
        let mut flattener = Flattener {
            planner: Planner::new(schema),
            separator,
            names: MovedNames::default(),
            fields: Vec::new(),
            ancestors: vec![schema.root],
        };
        let step = flattener.flatten(schema.fields(), &FlatParent::default(), false)?;
        Ok(flattener.planner.finish(flattener.fields, vec![step]))
    }

    /// Rewrites a record of the schema for which this was planned.
    pub fn apply(&self, record: &Avro) -> AvroResult<Avro> {
        let mut out = Vec::with_capacity(record.bytes.len());
        for pass in &self.passes {
            pass.run(&record.schema, &mut AvroReader(&record.bytes), &mut out)?;
        }
        Ok(Avro { schema: self.schema.clone(), bytes: out.into() })
    }
}

impl Step {
    fn run(
        &self,
        schema: &Schema,
        reader: &mut AvroReader<'_>,
        out: &mut Vec<u8>,
    ) -> AvroResult<()> {
        match self {
            Self::Copy(id) => out.extend_from_slice(reader.skip(schema, *id)?),
            Self::Skip(id) => reader.skip(schema, *id).map(drop)?,
            Self::CopyAsNullable(id) => {
                let branches = schema.branches(id);
                let is_union = matches!(schema[*id], Type::Union(_));
                let index = if is_union { reader.choice(branches)?.0 } else { 0 };
                let is_value = |branch: &&Id| schema[**branch] != Type::Null;
                let position = branches[..=index].iter().filter(is_value).count();
                write_long(if is_value(&&branches[index]) { position as i64 } else { 0 }, out);
                out.extend_from_slice(reader.skip(schema, branches[index])?);
            }
            Self::Fields(steps) => {
                steps.iter().try_for_each(|step| step.run(schema, reader, out))?
            }
            Self::Items(step) => {
                reader.items(|reader, _| {
                    // Each item is written as a block of its own, so the count need not be known.
                    write_long(1, out);
                    step.run(schema, reader, out)
                })?;
                out.push(0);
            }
            Self::Entries { of, paths } => {
                let paths = KeptPaths::new(paths.iter().map(Vec::as_slice));
                reader.items(|reader, _| {
                    let key = reader.text()?;
                    let value = reader.skip(schema, *of)?;
                    let inner = paths.enter(key);
                    if inner.is_whole() {
                        write_long(1, out);
                        write_bytes(key.as_bytes(), out);
                        out.extend_from_slice(value);
                    } else if !inner.is_empty() && has_names(schema, *of) {
                        let why = "is an entry of a map, which can only be kept whole";
                        return Err(SchemaMismatch::new(why).within(key));
                    }
                    Ok(())
                })?;
                out.push(0);
            }
            Self::Json(paths) => {
                let mut matched = vec![false; paths.len()];
                let mut kept = Vec::new();
                KeptPaths::new(paths.iter().map(Vec::as_slice))
                    .apply(JsonField(reader.text()?.trim()), &mut matched, &mut kept)
                    .map_err(SchemaMismatch::new)?;
                write_bytes(&kept, out);
            }
            Self::Branches(branches) => {
                let (_, (bytes, step)) = reader.choice(branches)?;
                out.extend_from_slice(bytes);
                step.run(schema, reader, out)?;
            }
        }
        Ok(())
    }
}

fn has_names(schema: &Schema, id: Id) -> bool {
    schema
        .value_types(id)
        .iter()
        .any(|kind| matches!(kind, Type::Record { .. } | Type::Map(_) | Type::Json))
}

/// Builds the types of the new schema. Changed types are added as copies, since other fields may share
/// the originals.
struct Planner<'a> {
    schema: &'a Schema,
    types: Vec<Type>,
    matched: Vec<usize>,
}

/// The two halves of lifting a record out of another that contains it.
struct Lifted {
    /// The fields that the outer record still has, and the step that writes them.
    remaining: Vec<Field>,
    remove: Step,
    /// The lifted fields, and the step that writes them.
    fields: Vec<Field>,
    extract: Step,
}

/// A type that is a record, or a union of one record and null.
struct RecordType<'a> {
    /// The type itself.
    id: Id,
    record: Id,
    fields: &'a [Field],
    is_nullable: bool,
}

impl<'a> RecordType<'a> {
    fn of(schema: &'a Schema, id: Id) -> Option<Self> {
        let mut values = schema.branches(&id).iter().filter(|&&id| schema[id] != Type::Null);
        let record = *values.next().filter(|_| values.next().is_none())?;
        let Type::Record { fields, .. } = &schema[record] else { return None };
        Some(Self { id, record, fields, is_nullable: schema.is_nullable(id) })
    }

    /// Returns the step that runs `step` on the record. It writes `for_branch` of the index of a union's
    /// branch first, and whether that is the record.
    fn step(
        &self,
        schema: &Schema,
        step: Step,
        for_branch: impl Fn(usize, bool) -> Vec<u8>,
    ) -> Step {
        let Type::Union(branches) = &schema[self.id] else { return step };
        let mut step = Some(step);
        let branch = |(index, &id): (usize, &Id)| {
            let is_record = id == self.record;
            (for_branch(index, is_record), step.take_if(|_| is_record).unwrap_or(Step::Skip(id)))
        };
        Step::Branches(branches.iter().enumerate().map(branch).collect())
    }

    /// Returns the step that writes `count` fields with `step`, or null for each if the record is null.
    fn inline(&self, schema: &Schema, step: Step, count: usize) -> Step {
        self.step(schema, step, |_, is_record| vec![0; if is_record { 0 } else { count }])
    }
}

fn encoded_index(index: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_long(index as i64, &mut bytes);
    bytes
}

impl<'a> Planner<'a> {
    fn new(schema: &'a Schema) -> Self {
        Self { schema, types: schema.types.clone(), matched: Vec::new() }
    }

    fn finish(mut self, fields: Vec<Field>, passes: Vec<Step>) -> Reshaping {
        let root = self.add_record(self.schema.root, fields);
        Reshaping { schema: Schema::new(self.types, root).into(), matched: self.matched, passes }
    }

    /// Adds a record that has the name of the record `like`.
    fn add_record(&mut self, like: Id, fields: Vec<Field>) -> Id {
        add(&mut self.types, Type::Record { name: self.schema[like].key().to_owned(), fields })
    }

    /// Returns `field` with another type, for which its default may not be valid.
    fn retyped(field: &Field, kind: Id) -> Field {
        let default = field.default.clone().filter(serde_json::Value::is_null);
        Field { name: field.name.clone(), kind, default }
    }

    /// Returns a field as it is at the top level, and the step that writes it.
    fn moved(&mut self, field: &Field, name: String, is_optional: bool) -> (Field, Step) {
        if !is_optional {
            return (Field { name, ..field.clone() }, Step::Copy(field.kind));
        }
        let kind = add_nullable(&mut self.types, field.kind);
        let default = Some(serde_json::Value::Null);
        (Field { name, kind, default }, Step::CopyAsNullable(field.kind))
    }

    fn keep_fields(&mut self, fields: &[Field], paths: &KeptPaths<'_>) -> (Vec<Field>, Step) {
        let mut kept = Vec::new();
        let mut steps = Vec::new();
        for field in fields {
            let Some((kind, step)) = self.keep(field.kind, &paths.enter(&field.name)) else {
                steps.push(Step::Skip(field.kind));
                continue;
            };
            kept.push(if kind == field.kind { field.clone() } else { Self::retyped(field, kind) });
            steps.push(step);
        }
        (kept, Step::Fields(steps))
    }

    /// Returns the type of what is kept of the type `id`, or `None` if nothing is.
    fn keep(&mut self, id: Id, paths: &KeptPaths<'_>) -> Option<(Id, Step)> {
        if paths.is_empty() {
            return None;
        }
        if paths.is_whole() {
            self.matched.extend(paths.indexes());
            return Some((id, Step::Copy(id)));
        }
        let schema = self.schema;
        match &schema[id] {
            Type::Record { fields, .. } => {
                let (kept, step) = self.keep_fields(fields, paths);
                (!kept.is_empty()).then(|| (self.add_record(id, kept), step))
            }
            Type::Array(of) => self.keep(*of, paths).map(|(items, step)| {
                (add(&mut self.types, Type::Array(items)), Step::Items(step.into()))
            }),
            Type::Map(of) => {
                self.matched.extend(paths.indexes());
                Some((id, Step::Entries { of: *of, paths: paths.to_vec() }))
            }
            Type::Json => {
                self.matched.extend(paths.indexes());
                Some((id, Step::Json(paths.to_vec())))
            }
            Type::Union(branches) => {
                // A branch of which nothing is kept becomes null.
                let mut kept = vec![add(&mut self.types, Type::Null)];
                let mut steps = Vec::new();
                for &branch in branches {
                    steps.push(match self.keep(branch, paths) {
                        None => (encoded_index(0), Step::Skip(branch)),
                        Some((kind, step)) => {
                            kept.push(kind);
                            (encoded_index(kept.len() - 1), step)
                        }
                    });
                }
                let has_value = kept.len() > 1;
                has_value.then(|| (add(&mut self.types, Type::Union(kept)), Step::Branches(steps)))
            }
            _ => None,
        }
    }

    /// Plans to lift the record at `path` out of the record type `outer`. Returns `None` if there is no
    /// such field. `is_optional` is whether `outer`, or a record around it, may be null.
    fn lift_from(
        &mut self,
        outer: Id,
        path: &[String],
        whole_path: &str,
        is_optional: bool,
    ) -> Result<Option<Lifted>, String> {
        let schema = self.schema;
        let Type::Record { fields: siblings, .. } = &schema[outer] else { return Ok(None) };
        let names = Vec::from_iter(siblings.iter().map(|field| &*field.name));
        let Some((chosen, rest)) = next_on_path(&names, path) else { return Ok(None) };
        let field = &siblings[chosen];
        let Some(inner) = RecordType::of(schema, field.kind) else {
            return Err(format!(
                "the field `{whole_path}` cannot be lifted, since `{}` is not a record",
                field.name
            ));
        };
        let is_optional = is_optional || inner.is_nullable;

        let mut remaining = siblings.clone();
        let mut remove = Step::Skip(field.kind);
        let (fields, extract) = if rest.is_empty() {
            remaining.remove(chosen);
            let moved = |field: &Field| self.moved(field, field.name.clone(), is_optional);
            let (fields, steps): (Vec<_>, _) = inner.fields.iter().map(moved).unzip();
            (fields, Step::Fields(steps))
        } else {
            let Some(lifted) = self.lift_from(inner.record, rest, whole_path, is_optional)? else {
                return Ok(None);
            };
            if lifted.remaining.is_empty() {
                remaining.remove(chosen);
            } else {
                let kind = self.with_fields(&inner, lifted.remaining);
                remaining[chosen] = Self::retyped(field, kind);
                remove = inner.step(schema, lifted.remove, |index, _| encoded_index(index));
            }
            (lifted.fields, lifted.extract)
        };

        let among_siblings = |step: Step, for_sibling: fn(Id) -> Step| {
            let mut steps = Vec::from_iter(siblings.iter().map(|field| for_sibling(field.kind)));
            steps[chosen] = step;
            Step::Fields(steps)
        };
        let extract = among_siblings(inner.inline(schema, extract, fields.len()), Step::Skip);
        Ok(Some(Lifted { remaining, remove: among_siblings(remove, Step::Copy), fields, extract }))
    }

    /// Adds a type like `old`, whose record has these fields.
    fn with_fields(&mut self, old: &RecordType<'_>, fields: Vec<Field>) -> Id {
        let record = self.add_record(old.record, fields);
        let Type::Union(branches) = &self.schema[old.id] else { return record };
        let branches = branches.iter().map(|&id| if id == old.record { record } else { id });
        add(&mut self.types, Type::Union(branches.collect()))
    }
}

/// The state of planning to flatten one schema.
struct Flattener<'a> {
    planner: Planner<'a>,
    separator: &'a str,
    names: MovedNames,
    /// The top-level fields so far.
    fields: Vec<Field>,
    /// The records that contain the current field.
    ancestors: Vec<Id>,
}

impl Flattener<'_> {
    fn flatten(
        &mut self,
        fields: &[Field],
        parent: &FlatParent,
        is_optional: bool,
    ) -> Result<Step, String> {
        let schema = self.planner.schema;
        let mut steps = Vec::new();
        for field in fields {
            if self.fields.len() >= MAX_FLAT_FIELDS {
                return Err(format!(
                    "the record would have over {MAX_FLAT_FIELDS} fields if flattened"
                ));
            }
            let inner = RecordType::of(schema, field.kind).filter(|inner| {
                !inner.fields.is_empty() && !self.ancestors.contains(&inner.record)
            });
            let Some(inner) = inner else {
                let name = parent.name_of(&field.name)?;
                self.names.add(&name, &parent.path)?;
                let (moved, step) = self.planner.moved(field, name, is_optional);
                self.fields.push(moved);
                steps.push(step);
                continue;
            };
            let count_before = self.fields.len();
            let parent = parent.enter(&field.name, self.separator)?;
            self.ancestors.push(inner.record);
            let step = self.flatten(inner.fields, &parent, is_optional || inner.is_nullable)?;
            self.ancestors.pop();
            steps.push(inner.inline(schema, step, self.fields.len() - count_before));
        }
        Ok(Step::Fields(steps))
    }
}

#[test]
fn a_record_of_any_schema_fits_its_new_schema_and_moves_as_its_json_does() {
    use super::tests::{random_value, random_versions};
    use crate::records::json::moves;

    // A null record becomes a null for each field in Avro, but not in JSON.
    let values = |json: &[u8]| {
        let members = JsonField::parse(json).unwrap().members().unwrap();
        let present = members.iter().filter(|(_, value)| !value.is_null());
        Vec::from_iter(present.map(|(name, value)| format!("{name}={}", value.0)))
    };
    let mut lifts = 0;
    for seed in crate::base::scheduler::seeded::seeds(300) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let schema = random_versions(rng).remove(0);
        let mut bytes = Vec::new();
        random_value(&schema, schema.root, rng, 0, &mut bytes);
        let record = Avro { schema: schema.clone(), bytes: bytes.into() };
        let reshape = |plan: &Reshaping| {
            let reshaped = plan.apply(&record).ok()?;
            reshaped.schema.check(&reshaped.bytes).unwrap();
            Schema::parse(&reshaped.schema.text).unwrap();
            Some(serde_json::to_vec(&reshaped).unwrap())
        };
        let json = serde_json::to_string(&record).unwrap();
        let split = |path: &String| Vec::from_iter(path.split('.').map(str::to_owned));
        let paths = Vec::from_iter(schema.paths().iter().map(split));

        let some = paths.iter().filter(|_| rng.bool()).map(Vec::as_slice);
        reshape(&Reshaping::keep(&schema, &KeptPaths::new(some)));
        let flat = reshape(&Reshaping::flatten(&schema, "_").unwrap()).unwrap();
        let [mut expected, mut found] = [Vec::new(), Vec::new()];
        moves::flatten(JsonField(&json), "_", &mut expected).unwrap();
        moves::flatten(JsonField::parse(&flat).unwrap(), "_", &mut found).unwrap();
        assert_eq!(values(&found), values(&expected), "seed {seed}");

        for path in paths.iter().take(20) {
            let Ok(plan) = Reshaping::lift(&schema, path) else { continue };
            let mut expected = Vec::new();
            moves::lift(JsonField(&json), path, &mut expected).unwrap();
            assert_eq!(values(&reshape(&plan).unwrap()), values(&expected), "seed {seed}");
            lifts += 1;
        }
    }
    assert!(lifts > 0);
}
