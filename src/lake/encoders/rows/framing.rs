//! The frame in which a row travels from the sink's record encoder to a file encoder.
//!
//! A frame is the fingerprint of the row's schema (8 bytes), the length of the row (4 bytes), and the
//! row in Avro's binary encoding. Both numbers are little-endian. Only Parquet and Avro sinks use
//! frames, and a frame never appears in an output file. A row whose columns are inferred is JSON text,
//! and has [`JSON_ROW`] in place of a fingerprint.

use crate::records::avro::{AvroResult, SchemaMismatch};

/// The bytes of the fingerprint and the length.
pub(crate) const HEADER_SIZE: usize = 12;
/// The fingerprint in the frame of a row of JSON text. The ledger's checksums of rows include it.
pub(crate) const JSON_ROW: u64 = 0;
/// Well below 2 GiB, because Arrow's offsets have 32 bits and a value may grow when it becomes text.
const MAX_ROW_SIZE: usize = 256 << 20;

/// Appends an empty header, and returns where the frame starts.
pub(crate) fn begin_row(out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(&[0; HEADER_SIZE]);
    out.len() - HEADER_SIZE
}

/// Fills in the header of a complete frame. Fails if the row is too large.
pub(crate) fn end_row(frame: &mut [u8], fingerprint: u64) -> AvroResult<()> {
    let length = frame.len() - HEADER_SIZE;
    frame[..8].copy_from_slice(&fingerprint.to_le_bytes());
    frame[8..HEADER_SIZE].copy_from_slice(&(length as u32).to_le_bytes());
    if length > MAX_ROW_SIZE { Err(SchemaMismatch::new("is over 256 MiB")) } else { Ok(()) }
}

/// Returns the fingerprint and the row of each of a series of frames.
pub(super) fn split_rows(mut frames: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let (fingerprint, rest) = frames.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (row, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        frames = rest;
        Some((u64::from_le_bytes(*fingerprint), row))
    })
}
