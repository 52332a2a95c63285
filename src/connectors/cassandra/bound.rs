//! A row's values as the protocol has them: each is a length and that many bytes. Rows wait in this
//! form, side by side in one buffer, because scattered cells would have left the cache by their turn.

use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;

/// The length of a null. The only other below 0 is that of an unset value.
const NULL: i32 = -1;

#[derive(Clone, Copy)]
pub(super) struct Bound<'a>(pub &'a [u8]);

impl<'a> Bound<'a> {
    /// The bytes of the first `count` values.
    pub fn first(self, count: usize) -> &'a [u8] {
        let mut rest = self;
        for _ in 0..count {
            rest.take_value();
        }
        &self.0[..self.0.len() - rest.0.len()]
    }

    /// The values at these indexes, in that order.
    pub fn pick(self, indexes: &[usize]) -> Vec<u8> {
        let value = |&index: &usize| &self.first(index + 1)[self.first(index).len()..];
        indexes.iter().flat_map(value).copied().collect()
    }

    fn take_value(&mut self) -> Option<(i32, &'a [u8])> {
        let length = i32::from_be_bytes(*self.0.split_off(..size_of::<i32>())?.first_chunk()?);
        Some((length, self.0.split_off(..length.max(0) as usize)?))
    }
}

impl SerializeRow for Bound<'_> {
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
