//! A row's values in the wire format of Cassandra's protocol: each is a 32-bit length and that many
//! bytes. `batches` keeps waiting rows in this form in one buffer, because separately allocated
//! cells would have left the CPU cache by the time they are sent.
//!
//! `Statements::bind` writes these bytes, and `server` hands them to the driver. They are not checked
//! against the statement's types again, so they fit only the statement that they were bound for.

use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;

/// The length that marks a null. The only other negative length marks an unset value, which leaves
/// the stored cell unchanged.
const NULL: i32 = -1;

/// The serialized values of one row, ready to be bound to a statement.
#[derive(Clone, Copy)]
pub(super) struct BoundValues<'a>(pub &'a [u8]);

impl<'a> BoundValues<'a> {
    /// Returns the bytes of the first `count` values.
    pub fn first(self, count: usize) -> &'a [u8] {
        let mut rest = self;
        for _ in 0..count {
            rest.take_value();
        }
        &self.0[..self.0.len() - rest.0.len()]
    }

    /// Returns the values at `indexes`, in that order.
    pub fn pick(self, indexes: &[usize]) -> Vec<u8> {
        let value = |&index: &usize| &self.first(index + 1)[self.first(index).len()..];
        indexes.iter().flat_map(value).copied().collect()
    }

    fn take_value(&mut self) -> Option<(i32, &'a [u8])> {
        let length = i32::from_be_bytes(*self.0.split_off(..size_of::<i32>())?.first_chunk()?);
        Some((length, self.0.split_off(..length.max(0) as usize)?))
    }
}

impl SerializeRow for BoundValues<'_> {
    fn serialize(
        &self,
        _: &RowSerializationContext<'_>,
        writer: &mut RowWriter,
    ) -> Result<(), SerializationError> {
        let mut rest = *self;
        while let Some((length, bytes)) = rest.take_value() {
            let cell = writer.make_cell_writer();
            match length {
                0.. => cell.set_value(bytes).map_err(SerializationError::new)?,
                NULL => cell.set_null(),
                _ => cell.set_unset(),
            };
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
