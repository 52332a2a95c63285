//! Reads what `ciborium` has written.

use serde::de::DeserializeOwned;

/// Takes values from the front of its bytes.
pub(crate) struct CborReader<'a> {
    pub rest: &'a [u8],
    /// A text that a type reads as `&str` must fit in here, and `ciborium`'s own has 4 KiB.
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
