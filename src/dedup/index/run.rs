//! The file format of a run: an immutable file of dedup's keys, sorted by the first 64 bits of the
//! hash and then by time. `Runs` writes and searches these files, and `merge` combines them.
//!
//! A file has pages of keys, and then a footer with the Bloom filter and the first key of each
//! page. Each page, and the footer, ends in a CRC-32. Files are not synced, because data that a
//! power cut has damaged fails its checksum, and is then read from the key log again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Buf;
use serde::{Deserialize, Serialize};

use super::filter::{BloomFilter, FilterProbe};
use super::{KeyOrigin, LogExtent, StoredKey};
use crate::dedup::key::{DedupKey, KeyHash};

const KEY_BYTES: usize = 28;
const KEYS_PER_PAGE: usize = 128;
const CRC_BYTES: usize = 4;
const PAGE_BYTES: usize = KEYS_PER_PAGE * KEY_BYTES + CRC_BYTES;
/// How many pages are written at once, and read at once by a merge.
const PAGES_AT_ONCE: usize = 64;

/// The order of keys in a run: by the prefix of the hash, and then by time.
pub(super) type SortKey = (u64, i64);

impl StoredKey {
    #[inline]
    pub(super) fn sort_key(&self) -> SortKey {
        (self.key.hash.prefix(), self.key.time_ms)
    }

    #[inline]
    fn encode(&self) -> [u8; KEY_BYTES] {
        let mut bytes = [0; KEY_BYTES];
        bytes[..12].copy_from_slice(&self.key.hash.0);
        bytes[12..20].copy_from_slice(&self.key.time_ms.to_le_bytes());
        bytes[20..].copy_from_slice(&self.origin.0.to_le_bytes());
        bytes
    }

    #[inline]
    fn decode(bytes: &[u8; KEY_BYTES]) -> Self {
        let mut hash = KeyHash([0; 12]);
        hash.0.copy_from_slice(&bytes[..12]);
        let mut rest = &bytes[12..];
        Self {
            key: DedupKey { hash, time_ms: rest.get_i64_le() },
            origin: KeyOrigin(rest.get_u64_le()),
        }
    }
}

/// The manifest's description of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RunInfo {
    pub file_name: String,
    pub keys: usize,
    pub extent: LogExtent,
    /// The lowest and the highest timestamp.
    pub times_ms: (i64, i64),
    /// How many merges the run's keys have been through.
    pub level: u32,
}

impl RunInfo {
    fn pages(&self) -> usize {
        self.keys.div_ceil(KEYS_PER_PAGE)
    }

    /// Returns the size of the run's filter before any halving.
    ///
    /// A false positive costs one read, whatever the run's size. Unmerged runs are numerous but
    /// hold few of the keys, so they get 18 bits per key (under 0.1% false positives). Merged runs
    /// get 11 bits (under 1%).
    fn filter_bytes(&self) -> usize {
        BloomFilter::bytes_for(self.keys * if self.level == 0 { 18 } else { 11 })
    }

    /// Returns the file offset of a page. For any page past the last, returns the offset of the
    /// footer.
    fn start_of(&self, page: usize) -> usize {
        (page * PAGE_BYTES).min(self.keys * KEY_BYTES + self.pages() * CRC_BYTES)
    }

    fn read_pages(&self, file: &File, first: usize, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.start_of(first + count) - self.start_of(first)];
        file.read_exact_at(&mut bytes, self.start_of(first) as u64)?;
        Ok(bytes)
    }
}

/// The part of a run that is kept in memory.
pub(super) struct Run {
    pub info: RunInfo,
    pub filter: BloomFilter,
    /// The first key of each page.
    page_starts: Vec<SortKey>,
}

impl Run {
    /// Reads the footer of a run's file.
    pub fn load(folder: &Path, info: RunInfo) -> io::Result<Self> {
        let filter_bytes = info.filter_bytes();
        let mut bytes = vec![0; filter_bytes + info.pages() * size_of::<SortKey>() + CRC_BYTES];
        let file = File::open(folder.join(&info.file_name))?;
        file.read_exact_at(&mut bytes, info.start_of(info.pages()) as u64)?;
        let (filter, mut starts) = verify_checksum(&bytes)?.split_at(filter_bytes);
        let page_starts = (0..info.pages()).map(|_| (starts.get_u64_le(), starts.get_i64_le()));
        Ok(Self { filter: BloomFilter::decode(filter), page_starts: page_starts.collect(), info })
    }

    /// Returns the bytes of memory that the run uses.
    pub fn memory(&self) -> usize {
        self.filter.bytes() + self.page_starts.len() * size_of::<SortKey>()
    }

    /// Whether `key` repeats a key of this run whose origin passes `accepts`.
    pub fn has(
        &self,
        file: &File,
        key: DedupKey,
        window_ms: i64,
        accepts: impl Fn(KeyOrigin) -> bool,
    ) -> io::Result<bool> {
        let lowest = (key.hash.prefix(), key.time_ms.saturating_sub(window_ms));
        let highest = (key.hash.prefix(), key.time_ms.saturating_add(window_ms));
        let first = self.page_starts.partition_point(|&start| start < lowest).saturating_sub(1);
        let pages =
            (first..self.info.pages()).take_while(|&page| self.page_starts[page] <= highest);
        for page in pages {
            let bytes = self.info.read_pages(file, page, 1)?;
            let keys = verify_checksum(&bytes)?.as_chunks().0;
            let start =
                keys.partition_point(|stored| StoredKey::decode(stored).sort_key() < lowest);
            let near = keys[start..].iter().map(StoredKey::decode);
            let mut near = near.take_while(|stored| stored.sort_key() <= highest);
            if near.any(|stored| key.is_repeat_of(stored.key, window_ms) && accepts(stored.origin))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Verifies the CRC-32 at the end of `bytes`, and returns the content before it.
pub(super) fn verify_checksum(bytes: &[u8]) -> io::Result<&[u8]> {
    match bytes.split_last_chunk() {
        Some((content, crc)) if crc32fast::hash(content).to_le_bytes() == *crc => Ok(content),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a checksum is wrong")),
    }
}

/// Appends the CRC-32 of `bytes[start..]`.
pub(super) fn add_checksum(bytes: &mut Vec<u8>, start: usize) {
    let crc = crc32fast::hash(&bytes[start..]);
    bytes.extend(crc.to_le_bytes());
}

/// Reads a run from its first key to its last.
pub(super) struct RunReader {
    info: RunInfo,
    file: File,
    next_page: usize,
    keys: std::vec::IntoIter<StoredKey>,
}

impl RunReader {
    pub fn open(folder: &Path, info: RunInfo) -> io::Result<Self> {
        let file = File::open(folder.join(&info.file_name))?;
        Ok(Self { info, file, next_page: 0, keys: Default::default() })
    }

    #[inline]
    pub fn next(&mut self) -> io::Result<Option<StoredKey>> {
        if self.keys.len() == 0 && self.next_page < self.info.pages() {
            let mut keys = Vec::with_capacity(PAGES_AT_ONCE * KEYS_PER_PAGE);
            let pages = self.info.read_pages(&self.file, self.next_page, PAGES_AT_ONCE)?;
            for page in pages.chunks(PAGE_BYTES) {
                keys.extend(verify_checksum(page)?.as_chunks().0.iter().map(StoredKey::decode));
            }
            self.next_page += PAGES_AT_ONCE;
            self.keys = keys.into_iter();
        }
        Ok(self.keys.next())
    }
}

/// Writes a run's file, and builds its filter and page index.
pub(super) struct RunWriter {
    run: Run,
    file: File,
    unfinished: UnfinishedFile,
    buffer: Vec<u8>,
    /// Where the current page begins in `buffer`.
    page_start: usize,
}

/// Deletes a partly written file when dropped, because that file may be what filled the disk.
struct UnfinishedFile(Option<PathBuf>);

impl Drop for UnfinishedFile {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            _ = fs::remove_file(path);
        }
    }
}

impl RunWriter {
    /// Creates a run's file. The caller must push exactly `info.keys` keys, in order.
    pub fn create(folder: &Path, info: RunInfo) -> io::Result<Self> {
        let path = folder.join(&info.file_name);
        let page_starts = Vec::with_capacity(info.pages());
        Ok(Self {
            file: File::create(&path)?,
            unfinished: UnfinishedFile(Some(path)),
            run: Run { filter: BloomFilter::new(info.filter_bytes()), page_starts, info },
            buffer: Vec::with_capacity(PAGES_AT_ONCE * PAGE_BYTES),
            page_start: 0,
        })
    }

    #[inline]
    pub fn push(&mut self, stored: &StoredKey) -> io::Result<()> {
        if self.buffer.len() == self.page_start {
            self.run.page_starts.push(stored.sort_key());
        }
        self.run.filter.insert(&FilterProbe::of(stored.key.hash));
        self.buffer.extend_from_slice(&stored.encode());
        if self.buffer.len() - self.page_start == PAGE_BYTES - CRC_BYTES {
            add_checksum(&mut self.buffer, self.page_start);
            if self.buffer.len() == PAGES_AT_ONCE * PAGE_BYTES {
                self.file.write_all(&self.buffer)?;
                self.buffer.clear();
            }
            self.page_start = self.buffer.len();
        }
        Ok(())
    }

    /// Writes the last page and the footer.
    pub fn finish(mut self) -> io::Result<Run> {
        if self.buffer.len() > self.page_start {
            add_checksum(&mut self.buffer, self.page_start);
        }
        let start = self.buffer.len();
        self.run.filter.encode(&mut self.buffer);
        for (prefix, time) in &self.run.page_starts {
            self.buffer.extend([prefix.to_le_bytes(), time.to_le_bytes()].as_flattened());
        }
        add_checksum(&mut self.buffer, start);
        self.file.write_all(&self.buffer)?;
        self.unfinished.0 = None;
        Ok(self.run)
    }
}
