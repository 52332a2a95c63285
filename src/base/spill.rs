//! A temporary file for data that local mode cannot hold in memory: its input, its dead letters and
//! the rows of its fake Cassandra. The file is deleted when the `Spill` is dropped. The state of
//! bolts does not use it.
//!
//! A caller writes its items in runs, each about [`RUN_BYTES`] large. It can then read the runs
//! back in sequence, or merge sorted runs as an external merge sort does. The caller must sort each
//! run itself.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};

/// About how many bytes a caller should collect in memory before it writes a run.
pub(crate) const RUN_BYTES: usize = 8 << 20;

/// Runs of items in one temporary file. Each item is stored as its length and its postcard
/// encoding.
pub(crate) struct Spill<T> {
    /// The file is created when the first run is written.
    file: Option<File>,
    /// The byte range of each run in the file.
    runs: Vec<Range<u64>>,
    item: PhantomData<fn(T) -> T>,
}

impl<T> Default for Spill<T> {
    fn default() -> Self {
        Self { file: None, runs: Vec::new(), item: PhantomData }
    }
}

fn temp_file_error(error: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    Error::fatal(format!(
        "a temporary file in {}: {error}. Set TMPDIR to a disk with room",
        folder.display()
    ))
}

impl<T: Serialize + DeserializeOwned> Spill<T> {
    /// Appends the items as a new run, and returns the run's index.
    pub fn push_run(&mut self, items: impl IntoIterator<Item = T>) -> Result<usize> {
        let mut bytes = Vec::new();
        for item in items {
            let start = bytes.len();
            bytes.extend(0u64.to_ne_bytes());
            bytes = postcard::to_extend(&item, bytes).map_err(temp_file_error)?;
            let length = (bytes.len() - start - size_of::<u64>()) as u64;
            bytes[start..][..size_of::<u64>()].copy_from_slice(&length.to_ne_bytes());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(temp_file_error)?),
        };
        let start = self.runs.last().map_or(0, |run| run.end);
        file.write_all_at(&bytes, start).map_err(temp_file_error)?;
        self.runs.push(start..start + bytes.len() as u64);
        Ok(self.runs.len() - 1)
    }

    /// Reads the items of one run.
    pub fn run(&self, index: usize) -> impl Iterator<Item = Result<T>> {
        let mut bytes =
            self.file.as_ref().map(|file| BufReader::new(RunBytes(file, self.runs[index].clone())));
        std::iter::from_fn(move || read_item(bytes.as_mut()?).map_err(temp_file_error).transpose())
    }

    /// Reads the items of all runs, one run after another.
    pub fn items(&self) -> impl Iterator<Item = Result<T>> {
        (0..self.runs.len()).flat_map(|index| self.run(index))
    }

    /// Calls `visit` for the items of all runs and of `last`, in the order of their keys.
    ///
    /// Each run, and `last`, must already be sorted by key. Among equal keys, the item of the
    /// earlier run comes first, and that of `last` comes last.
    pub fn merge<K: Ord>(
        &self,
        last: impl Iterator<Item = T>,
        key_of: impl Fn(&T) -> K,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut runs: Vec<Box<dyn Iterator<Item = Result<T>>>> = Vec::new();
        for index in 0..self.runs.len() {
            runs.push(Box::new(self.run(index)));
        }
        runs.push(Box::new(last.map(Ok)));

        // `heads` has the next item of each run, and the heap finds the run whose key is lowest.
        let mut heads = Vec::new();
        let mut lowest = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            let head = run.next().transpose()?;
            if let Some(item) = &head {
                lowest.push(Reverse((key_of(item), index)));
            }
            heads.push(head);
        }

        while let Some(Reverse((_, index))) = lowest.pop() {
            let next = runs[index].next().transpose()?;
            if let Some(item) = &next {
                lowest.push(Reverse((key_of(item), index)));
            }
            if let Some(item) = std::mem::replace(&mut heads[index], next) {
                visit(item)?;
            }
        }
        Ok(())
    }
}

fn read_item<T: DeserializeOwned>(bytes: &mut impl BufRead) -> io::Result<Option<T>> {
    if bytes.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; size_of::<u64>()];
    bytes.read_exact(&mut length)?;
    let mut item = vec![0; u64::from_ne_bytes(length) as usize];
    bytes.read_exact(&mut item)?;
    postcard::from_bytes(&item).map(Some).map_err(io::Error::other)
}

/// The unread byte range of one run. Reads do not move the file's cursor, so that all runs can be
/// open at once.
struct RunBytes<'a>(&'a File, Range<u64>);

impl Read for RunBytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, rest) = self;
        let wanted = buffer.len().min((rest.end - rest.start) as usize);
        let count = file.read_at(&mut buffer[..wanted], rest.start)?;
        rest.start += count as u64;
        Ok(count)
    }
}

#[test]
fn runs_merge_in_the_order_of_their_keys_and_then_of_the_runs() {
    let mut spill = Spill::default();
    for run in [vec![(1, 'a'), (4, 'a')], vec![], vec![(1, 'b'), (2, 'b')]] {
        spill.push_run(run).unwrap();
    }
    let mut merged = Vec::new();
    let keep = |item| {
        merged.push(item);
        Ok(())
    };
    spill.merge([(1, 'c'), (3, 'c')].into_iter(), |item| item.0, keep).unwrap();
    assert_eq!(merged, [(1, 'a'), (1, 'b'), (1, 'c'), (2, 'b'), (3, 'c'), (4, 'a')]);
}
