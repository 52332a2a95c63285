//! Converts a JSON record to an Avro row with a table's inferred columns. Each value goes into the first
//! column of its field that holds it exactly. A member for which no column can be made goes into the
//! column `_extra` of its object.

use std::collections::BTreeMap;

use super::columns::{ColumnType, FieldColumns, Group, InferredColumns};
use super::shape::{elements_at, members_at};
use super::{MAX_NAME_LENGTH, max_fields};
use crate::lake::encoders::rows::columns::CellCounter;
use crate::records::avro::{write_bytes, write_long};
use crate::records::json::{JsonField, JsonMember, write_name};

/// The encoded indexes of the two branches of a column's union.
const NULL: u8 = 0;
const NOT_NULL: u8 = 2;

impl InferredColumns {
    /// Appends the row of a record that these columns have grown for, or that [`fits`](Self::fits).
    pub(super) fn write(&self, record: JsonField<'_>, out: &mut Vec<u8>) -> Option<()> {
        RowWriter::new(record, false, out).write_group(&self.0, record, 0).ok()
    }

    /// Whether a record needs no new column. `scratch` is left with an incomplete row.
    pub(super) fn fits(&self, record: JsonField<'_>, scratch: &mut Vec<u8>) -> bool {
        let mut writer = RowWriter::new(record, true, scratch);
        writer.write_group(&self.0, record, 0).is_ok() && !writer.needs_column
    }
}

/// Why a value was not written.
#[derive(PartialEq)]
enum WriteFailure {
    /// The column does not hold the value, but another column of the field may.
    Type,
    /// The value would fill too many cells.
    Cells,
}

/// The state of writing one record.
struct RowWriter<'a> {
    out: &'a mut Vec<u8>,
    /// Whether the row is written only to find out if it needs a new column.
    is_trial: bool,
    needs_column: bool,
    /// How many more cells the items of arrays and maps may fill. An item as short as `{}` fills one
    /// cell in each column of its group.
    cells_left: usize,
}

impl<'a> RowWriter<'a> {
    fn new(record: JsonField<'_>, is_trial: bool, out: &'a mut Vec<u8>) -> Self {
        let cells_left = CellCounter::MAX_PER_BATCH.max(2 * record.0.len());
        Self { out, is_trial, needs_column: false, cells_left }
    }

    fn write_value(
        &mut self,
        kind: &ColumnType,
        json: JsonField<'_>,
        depth: usize,
    ) -> Result<(), WriteFailure> {
        if json.is_null() {
            self.out.push(NULL);
            return Ok(());
        }
        self.out.push(NOT_NULL);
        match kind {
            ColumnType::Scalar(scalar) => {
                return scalar.write(json, self.out).ok_or(WriteFailure::Type);
            }
            ColumnType::Struct(group) => return self.write_group(group, json, depth),
            ColumnType::Array(of) => {
                let elements = elements_at(json, depth).ok_or(WriteFailure::Type)?;
                self.begin_items(of, elements.iter().copied())?;
                for element in elements {
                    self.write_value(of, element, depth + 1)?;
                }
            }
            ColumnType::Map(of) => {
                // Many readers refuse a map with a repeated key, so only the last member is written.
                let entries =
                    BTreeMap::from_iter(members_at(json, depth).ok_or(WriteFailure::Type)?);
                self.begin_items(of, entries.values().copied())?;
                for (key, value) in entries {
                    write_bytes(key.as_bytes(), self.out);
                    self.write_value(of, value, depth + 1)?;
                }
            }
        }
        // A count of zero ends the array or the map.
        self.out.push(0);
        Ok(())
    }

    /// Counts the cells that the items fill, and writes their number.
    fn begin_items<'j>(
        &mut self,
        of: &ColumnType,
        items: impl ExactSizeIterator<Item = JsonField<'j>>,
    ) -> Result<(), WriteFailure> {
        if items.len() > 0 {
            write_long(items.len() as i64, self.out);
        }
        if !matches!(of, ColumnType::Scalar(_)) {
            let sparse = items.filter(|item| item.0.starts_with(['n', '[', '{'])).count();
            let cells = sparse.saturating_mul(of.width());
            self.cells_left = self.cells_left.checked_sub(cells).ok_or(WriteFailure::Cells)?;
        }
        Ok(())
    }

    fn write_group(
        &mut self,
        group: &Group,
        json: JsonField<'_>,
        depth: usize,
    ) -> Result<(), WriteFailure> {
        let members = members_at(json, depth).ok_or(WriteFailure::Type)?;
        let is_oversized = members.len() > max_fields(depth);
        let (matched, mut without_column) = match_members(group, members);
        let mut extra = Vec::new();
        for (field, member) in group.fields.iter().zip(matched) {
            let value = member.as_ref().map_or(JsonField("null"), |(_, value)| *value);
            let start = self.out.len();
            let Err(failure) = self.write_field(field, value, depth + 1) else { continue };
            self.out.truncate(start);
            self.out.resize(start + field.columns.len(), NULL);
            match failure {
                WriteFailure::Type => without_column.extend(member),
                WriteFailure::Cells if depth == 0 && group.has_extra => extra.extend(member),
                WriteFailure::Cells => return Err(failure),
            }
        }

        without_column.retain(|(_, value)| !is_blank(*value, depth + 1));
        for (name, _) in &without_column {
            let can_get_column = !group.is_full && !is_oversized && name.len() <= MAX_NAME_LENGTH;
            self.needs_column |= can_get_column || !group.has_extra;
            if !group.has_extra && !self.is_trial {
                return Err(WriteFailure::Type);
            }
        }
        extra.append(&mut without_column);
        if group.has_extra {
            self.write_extra(&extra);
        }
        Ok(())
    }

    /// Writes `value` into the first of the field's columns that holds it, and null into the others.
    fn write_field(
        &mut self,
        field: &FieldColumns,
        value: JsonField<'_>,
        depth: usize,
    ) -> Result<(), WriteFailure> {
        let needed_column = self.needs_column;
        let cells_left = self.cells_left;
        let mut outcome = Err(WriteFailure::Type);
        for column in &field.columns {
            if outcome == Err(WriteFailure::Type) {
                let start = self.out.len();
                outcome = self.write_value(&column.kind, value, depth);
                if outcome.is_ok() {
                    continue;
                }
                self.out.truncate(start);
                self.needs_column = needed_column;
                self.cells_left = cells_left;
            }
            self.out.push(NULL);
        }
        outcome
    }

    fn write_extra(&mut self, members: &[JsonMember<'_>]) {
        if members.is_empty() {
            self.out.push(NULL);
            return;
        }
        let mut object = vec![b'{'];
        for (name, value) in members {
            write_name(name, &mut object);
            object.extend_from_slice(value.0.as_bytes());
        }
        object.push(b'}');
        self.out.push(NOT_NULL);
        write_bytes(&object, self.out);
    }
}

/// Returns the member for each field of the group, and the members that have no field. Of a repeated
/// name, the last member counts.
fn match_members<'j>(
    group: &Group,
    members: Vec<JsonMember<'j>>,
) -> (Vec<Option<JsonMember<'j>>>, Vec<JsonMember<'j>>) {
    let mut matched = vec![None; group.fields.len()];
    let mut others = BTreeMap::new();
    // Members mostly come in the order of the fields.
    let mut expected = 0;
    for (name, value) in members {
        match group.find(&name, expected) {
            Some(index) => {
                matched[index] = Some((name, value));
                expected = index + 1;
            }
            None => {
                others.insert(name, value);
            }
        }
    }
    let mut without_column = Vec::new();
    for member in others {
        match group.find_in_any_case(&member.0).filter(|&index| matched[index].is_none()) {
            Some(index) => matched[index] = Some(member),
            None => without_column.push(member),
        }
    }
    (matched, without_column)
}

/// Whether a value is null, or an array or an object with nothing but such values in it.
fn is_blank(json: JsonField<'_>, depth: usize) -> bool {
    if let Some(elements) = elements_at(json, depth) {
        elements.into_iter().all(|element| is_blank(element, depth + 1))
    } else if let Some(members) = members_at(json, depth) {
        BTreeMap::from_iter(members).into_values().all(|value| is_blank(value, depth + 1))
    } else {
        json.is_null()
    }
}
