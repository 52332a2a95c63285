//! Builds the record of a change event that has a schema. That is an event in Avro, in Protobuf or in
//! Connect's envelope, since the decoders of all three give Avro.
//!
//! An [`EventLayout`] is derived once for each schema. Its records have one schema for all operations,
//! in which every column may be null, because a delete may have only its key and a truncate has no row.

use std::sync::Arc;

use super::event::{self, Event, MessageFacts};
use super::{decimals, placeholder};
use crate::base::{Error, Result};
use crate::records::Parsed;
use crate::records::avro::{
    Avro, AvroReader, AvroResult, BytesAs, Field, Id, Schema, SchemaMismatch, ToJson, Type, Unit,
    add, add_nullable, write_bytes, write_json_form, write_long,
};
use crate::records::change::{
    OPERATION_FIELD, Operation, POSITION_FIELD, TIME_FIELD, UNCHANGED_FIELD,
};
use crate::records::json::JsonField;

/// How many layouts a task keeps. A topic has one for each version of each table that is routed to it.
const MAX_LAYOUTS: usize = 256;

/// The layouts of the schemas that a task has met, newest last. `None` is a schema of messages that are
/// not about rows.
#[derive(Default)]
pub(super) struct EventLayouts(Vec<(Arc<Schema>, Option<EventLayout>)>);

impl EventLayouts {
    /// Returns the layout of a schema, or `None` if its messages are not about rows.
    pub fn of(&mut self, schema: &Arc<Schema>) -> Result<Option<&EventLayout>> {
        let index = match self.0.iter().rposition(|(known, _)| Arc::ptr_eq(known, schema)) {
            Some(index) => index,
            None => {
                let names = Vec::from_iter(schema.fields().iter().map(|field| &*field.name));
                let layout = (!event::is_not_about_a_row(&names)).then(|| EventLayout::new(schema));
                let layout = layout.transpose()?;
                if self.0.len() == MAX_LAYOUTS {
                    self.0.remove(0);
                }
                self.0.push((schema.clone(), layout));
                self.0.len() - 1
            }
        };
        Ok(self.0[index].1.as_ref())
    }
}

/// How the events of one schema become records.
pub(super) struct EventLayout {
    /// The schema of the records.
    record: Arc<Schema>,
    columns: Vec<Column>,
    /// Whether some column has a decimal that [`decimals`] must rewrite.
    has_decimal_records: bool,
}

/// A column of the source table.
struct Column {
    /// The column in the event's schema.
    field: Field,
    /// The types that it may have other than null. The record's union has them after its null.
    branches: Vec<Id>,
    /// Its encoded default.
    default: Option<Vec<u8>>,
}

/// The value of a column in one event, unless it is null.
#[derive(Clone, Copy)]
struct Cell<'a> {
    /// The index in [`Column::branches`].
    branch: usize,
    encoded: &'a [u8],
    is_default: bool,
}

/// The encoded members of an event. Each is `None` if it is null.
#[derive(Default)]
struct Members<'a> {
    op: &'a str,
    before: Option<&'a [u8]>,
    after: Option<&'a [u8]>,
    source_json: Option<String>,
}

/// Returns the record type of the image `name`. Fails if the schema is not that of a row's changes.
fn image_type(schema: &Schema, name: &str) -> Result<Id> {
    let field = schema.fields().iter().find(|field| field.name == name);
    let field = field.ok_or_else(event::not_an_event)?;
    let mut branches = schema.branches(&field.kind).iter().filter(|&&id| schema[id] != Type::Null);
    match (branches.next().map(|&id| (id, &schema[id])), branches.next()) {
        (Some((id, Type::Record { .. })), None) => Ok(id),
        (Some((_, Type::String)), None) => Err(event::document_error()),
        _ => Err(event::not_an_event()),
    }
}

impl EventLayout {
    pub fn new(schema: &Schema) -> Result<Self> {
        let row = image_type(schema, "after")?;
        let Type::Record { name, fields } = &schema[row] else { return Err(event::not_an_event()) };
        let before = image_type(schema, "before")?;
        if before != row
            && schema.rooted_at(before).fingerprint != schema.rooted_at(row).fingerprint
        {
            return Err(Error::reject("the event's `before` and `after` have different types"));
        }

        let is_decimal_record = |id: &Id| decimals::is_record(schema, *id);
        let mut types = Vec::from_iter(schema.type_ids().map(|id| match &schema[id] {
            Type::Connect(time) => time.as_logical(),
            _ if is_decimal_record(&id) => Type::BigDecimal,
            other => other.clone(),
        }));
        let mut columns = Vec::new();
        let mut record_fields = Vec::new();
        for field in fields {
            event::check_column_name(&field.name)?;
            record_fields.push(nullable_field(&mut types, &field.name, field.kind));
            let branches = schema.branches(&field.kind).iter().copied();
            columns.push(Column {
                field: field.clone(),
                branches: branches.filter(|&id| schema[id] != Type::Null).collect(),
                default: schema.default_of(field),
            });
        }
        record_fields.extend(change_fields(&mut types));
        let root = add(&mut types, Type::Record { name: name.clone(), fields: record_fields });
        Ok(Self {
            record: Arc::new(Schema::new(types, root)),
            columns,
            has_decimal_records: schema.type_ids().any(|id| is_decimal_record(&id)),
        })
    }

    pub fn record_schema(&self) -> Arc<Schema> {
        self.record.clone()
    }

    /// Returns the record of an event of this layout's schema.
    pub fn row_of(
        &self,
        avro: &Avro,
        message: &MessageFacts<'_>,
        has_time_types: bool,
    ) -> Result<Parsed> {
        let members = read_members(avro).map_err(SchemaMismatch::reject)?;
        let event = Event::new(members.op, members.source_json.as_deref().map(JsonField))?;
        let names = self.columns.iter().map(|column| &*column.field.name);
        let has_key = || names.clone().any(|name| message.key_value(name).is_some());
        let image = match event.operation {
            Operation::Truncate => None,
            Operation::Delete if members.before.is_some() || has_key() => members.before,
            Operation::Delete => return Err(event.missing_row_error()),
            _ => Some(members.after.ok_or_else(|| event.missing_row_error())?),
        };

        let mut out = Vec::with_capacity(image.map_or(0, <[u8]>::len) + self.columns.len() + 64);
        let written = self.write_row(&avro.schema, image, &event, message, &mut out);
        let unchanged = written.map_err(SchemaMismatch::reject)?;
        write_change_fields(&event, &unchanged, &mut out);
        if self.has_decimal_records {
            self.record.check(&out).map_err(SchemaMismatch::reject)?;
        }
        let change = event.change(message, &out, names, unchanged, !has_time_types);
        let record = Avro { schema: self.record.clone(), bytes: out.into() };
        Ok(Parsed { change: Some(change), ..record.into() })
    }

    /// Appends the columns of an image, and returns the names of those that are unchanged.
    fn write_row(
        &self,
        schema: &Schema,
        image: Option<&[u8]>,
        event: &Event<'_>,
        message: &MessageFacts<'_>,
        out: &mut Vec<u8>,
    ) -> AvroResult<Vec<String>> {
        let is_delete = event.operation == Operation::Delete;
        let mut cells = match image {
            Some(image) => self.read_cells(schema, image)?,
            None => vec![None; self.columns.len()],
        };
        if event.may_have_fillers() {
            self.remove_fillers(schema, &mut cells, message)?;
        }
        let mut unchanged = Vec::new();
        for (column, cell) in self.columns.iter().zip(cells) {
            let name = &column.field.name;
            let Some(Cell { branch, encoded, .. }) = cell else {
                match message.key_value(name).filter(|value| is_delete && !value.is_null()) {
                    Some(value) => self.write_key_value(column, value, out)?,
                    None => out.push(0),
                }
                continue;
            };
            let id = column.branches[branch];
            if placeholder::is_in_avro(schema, id, encoded)? {
                unchanged.extend((!is_delete).then(|| name.clone()));
                out.push(0);
                continue;
            }
            write_long(branch as i64 + 1, out);
            match self.has_decimal_records {
                true => decimals::copy_avro(schema, id, &mut AvroReader(encoded), out)?,
                false => out.extend(encoded),
            }
        }
        Ok(unchanged)
    }

    fn read_cells<'a>(
        &self,
        schema: &Schema,
        image: &'a [u8],
    ) -> AvroResult<Vec<Option<Cell<'a>>>> {
        let mut reader = AvroReader(image);
        let read_cell = |column: &Column| {
            let whole = reader.skip(schema, column.field.kind)?;
            let (id, encoded) = without_union(schema, column.field.kind, whole)?;
            let branch = column.branches.iter().position(|&own| own == id);
            let is_default = column.default.as_deref() == Some(whole);
            Ok(branch.map(|branch| Cell { branch, encoded, is_default }))
        };
        self.columns.iter().map(read_cell).collect()
    }

    /// Makes the columns outside the key null, unless one of them shows that the whole row was sent.
    fn remove_fillers(
        &self,
        schema: &Schema,
        cells: &mut [Option<Cell<'_>>],
        message: &MessageFacts<'_>,
    ) -> AvroResult<()> {
        let is_key = |column: &Column| message.key_value(&column.field.name).is_some();
        if !self.columns.iter().any(is_key) {
            return Ok(());
        }
        for (column, cell) in self.columns.iter().zip(&*cells) {
            if let Some(cell) = cell.filter(|cell| !cell.is_default && !is_key(column))
                && !placeholder::is_filler(schema, column.branches[cell.branch], cell.encoded)?
            {
                return Ok(());
            }
        }
        let others = self.columns.iter().zip(cells).filter(|(column, _)| !is_key(column));
        others.for_each(|(_, cell)| *cell = None);
        Ok(())
    }

    /// Appends a column of a delete from the message's key, where `before` lacks it.
    fn write_key_value(
        &self,
        column: &Column,
        value: JsonField<'_>,
        out: &mut Vec<u8>,
    ) -> AvroResult<()> {
        write_long(1, out);
        let kind = column.branches.first().map(|&id| &self.record[id]);
        kind.and_then(|kind| write_json_form(kind, value.0, out)).ok_or_else(|| {
            SchemaMismatch::new("has another type in the key than in the row")
                .within(&column.field.name)
        })
    }
}

/// Returns the type that an encoded value of the type `id` has, and its bytes after any union's index.
fn without_union<'a>(schema: &Schema, id: Id, encoded: &'a [u8]) -> AvroResult<(Id, &'a [u8])> {
    let Type::Union(branches) = &schema[id] else { return Ok((id, encoded)) };
    let mut reader = AvroReader(encoded);
    let (_, &branch) = reader.choice(branches)?;
    Ok((branch, reader.0))
}

fn read_members(avro: &Avro) -> AvroResult<Members<'_>> {
    let schema = &*avro.schema;
    let mut reader = AvroReader(&avro.bytes);
    let mut members = Members::default();
    for field in schema.fields() {
        let (id, encoded) = without_union(schema, field.kind, reader.skip(schema, field.kind)?)?;
        match (&*field.name, &schema[id]) {
            ("op", Type::String) => members.op = AvroReader(encoded).text()?,
            ("before", Type::Record { .. }) => members.before = Some(encoded),
            ("after", Type::Record { .. }) => members.after = Some(encoded),
            ("source", Type::Record { .. }) => {
                let mut json = Vec::with_capacity(512);
                let mut writer = ToJson { schema, bytes_as: BytesAs::Base64, out: &mut json };
                writer.write(id, &mut AvroReader(encoded))?;
                members.source_json = String::from_utf8(json).ok();
            }
            _ => {}
        }
    }
    Ok(members)
}

fn nullable_field(types: &mut Vec<Type>, name: &str, kind: Id) -> Field {
    let kind = add_nullable(types, kind);
    Field { name: name.to_owned(), kind, default: Some(serde_json::Value::Null) }
}

/// Returns the fields that [`write_change_fields`] writes.
fn change_fields(types: &mut Vec<Type>) -> [Field; 4] {
    let text = add(types, Type::String);
    let time = add(types, Type::Timestamp { unit: Unit::Millis, is_local: false });
    let names = add(types, Type::Array(text));
    [
        Field { name: OPERATION_FIELD.to_owned(), kind: text, default: None },
        nullable_field(types, POSITION_FIELD, text),
        nullable_field(types, TIME_FIELD, time),
        nullable_field(types, UNCHANGED_FIELD, names),
    ]
}

fn write_change_fields(event: &Event<'_>, unchanged: &[String], out: &mut Vec<u8>) {
    write_bytes(event.operation.letter().as_bytes(), out);

    write_long(event.position.is_some().into(), out);
    if let Some(position) = &event.position {
        write_bytes(position.as_bytes(), out);
    }

    let time = event.time_ms();
    write_long(time.is_some().into(), out);
    if let Some(time) = time {
        write_long(time, out);
    }

    write_long((!unchanged.is_empty()).into(), out);
    if !unchanged.is_empty() {
        write_long(unchanged.len() as i64, out);
        unchanged.iter().for_each(|name| write_bytes(name.as_bytes(), out));
        out.push(0);
    }
}
