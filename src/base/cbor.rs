//! Decodes CBOR, the encoding of stateful bolts' state and of repartitioned records.
//!
//! This wraps `ciborium`, whose own reader fails on some strings that are longer than 4 KiB.

use serde::de::DeserializeOwned;

/// Decodes consecutive values from a byte slice.
pub(crate) struct CborReader<'a> {
    /// The bytes that have not been read yet.
    pub rest: &'a [u8],
    /// A string that a type deserializes as `&str` must fit into this buffer, so it is as large as
    /// the input.
    scratch: Vec<u8>,
}

impl<'a> CborReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, scratch: vec![0; bytes.len()] }
    }

    pub fn read<T: DeserializeOwned>(&mut self) -> Result<T, ciborium::de::Error<std::io::Error>> {
        ciborium::de::from_reader_with_buffer(&mut self.rest, &mut self.scratch)
    }
}
