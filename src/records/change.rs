//! What a change event says about its row, beyond the row's fields.
//!
//! A change stream's parser attaches a [`Change`] to each [`Parsed`](super::Parsed) record, and the
//! sinks that write tables act on it. It is not a field of the record, so `[shape]` cannot turn a
//! delete into a write, and a field of an ordinary record cannot delete a row.

/// One change to a row of a source table.
#[derive(Debug)]
pub(crate) struct Change {
    pub operation: Operation,
    /// The columns that the source left out because they did not change.
    pub unchanged: Vec<String>,
}

/// The kind of a [`Change`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Snapshot,
    Insert,
    Update,
    Delete,
    Truncate,
}
