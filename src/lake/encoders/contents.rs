//! Reads a whole file from a store, in bounded memory. The formats use this to count a file's
//! records for an audit, and a repair uses it to check the file that it has rewritten.

use std::io::{self, Write};

use super::jsonl::Compression;
use crate::base::Result;
use crate::stores::Store;

/// How many bytes one request to the store reads.
const READ_SIZE: usize = 4 << 20;

/// Passes the file's decompressed content to `visit`, piece by piece, and returns the CRC-32 of its
/// stored bytes. The inner error means that the file is missing or cannot be decompressed.
pub(crate) async fn read_through(
    store: &dyn Store,
    path: &str,
    compression: Compression,
    visit: impl FnMut(&[u8]) + Send,
) -> Result<io::Result<u32>> {
    let mut decompressor = compression.decompressor(CallbackWriter(visit))?;
    let mut checksum = crc32fast::Hasher::new();
    let mut start = 0;
    loop {
        let Some(part) = store.read_part(path, start, READ_SIZE).await? else {
            return Ok(Err(io::ErrorKind::NotFound.into()));
        };
        checksum.update(&part);
        start += part.len() as u64;

        if let Err(error) = decompressor.write_all(&part) {
            return Ok(Err(error));
        }
        let is_last_part = part.len() != READ_SIZE;
        if is_last_part {
            return Ok(decompressor.flush().map(|()| checksum.finalize()));
        }
    }
}

/// A writer that passes everything to a function.
struct CallbackWriter<F>(F);

impl<F: FnMut(&[u8])> Write for CallbackWriter<F> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        (self.0)(text);
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
