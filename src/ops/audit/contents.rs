//! Reading a published file through, in bounded memory.

use std::io::{self, Write};

use crate::base::Result;
use crate::lake::encoders::format::Compression;
use crate::lake::encoders::rows::{BlockCounter, count_parquet_rows};
use crate::stores::Store;

const PART: usize = 4 << 20;

/// The CRC-32 of a file of any format, and how many records it holds.
pub(super) async fn count(
    store: &dyn Store,
    path: &str,
    size: u64,
) -> Result<io::Result<(u32, u64)>> {
    let mut lines = 0;
    let mut blocks = path.ends_with(".avro").then(BlockCounter::default);
    let visit = |piece: &[u8]| match &mut blocks {
        Some(blocks) => blocks.feed(piece),
        None => lines += memchr::memchr_iter(b'\n', piece).count() as u64,
    };
    let crc32 = read_through(store, path, Compression::of_file(path), visit).await?;
    let records = match blocks {
        Some(blocks) => blocks.finish(),
        None if path.ends_with(".parquet") => count_parquet_rows(store, path, size).await?,
        None => Ok(lines),
    };
    Ok(crc32.and_then(|crc32| Ok((crc32, records?))))
}

/// Gives the file's text to `visit`, piece by piece, and then the CRC-32 of its stored bytes.
/// The inner error is for a file that is gone, or cannot be unpacked.
pub(in crate::ops) async fn read_through(
    store: &dyn Store,
    path: &str,
    compression: Compression,
    visit: impl FnMut(&[u8]) + Send,
) -> Result<io::Result<u32>> {
    let mut text: Box<dyn Write + Send + '_> = match compression {
        Compression::None => Box::new(Visitor(visit)),
        Compression::Gzip => Box::new(flate2::write::MultiGzDecoder::new(Visitor(visit))),
        Compression::Zstd => Box::new(zstd::stream::write::Decoder::new(Visitor(visit))?),
    };
    let mut checksum = crc32fast::Hasher::new();
    let mut start = 0;
    loop {
        let Some(part) = store.read_part(path, start, PART).await? else {
            return Ok(Err(io::ErrorKind::NotFound.into()));
        };
        checksum.update(&part);
        start += part.len() as u64;
        match text.write_all(&part) {
            Ok(()) if part.len() == PART => {}
            written => {
                return Ok(written.and_then(|()| text.flush()).map(|()| checksum.finalize()));
            }
        }
    }
}

struct Visitor<F>(F);

impl<F: FnMut(&[u8])> Write for Visitor<F> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        (self.0)(text);
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
