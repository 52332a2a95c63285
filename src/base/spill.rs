//! Keeps on the disk what local mode cannot hold in memory: runs of items in one temporary file.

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

/// About how many bytes its users hold in memory before they spill a run.
pub(crate) const RUN_BYTES: usize = 8 << 20;

pub(crate) struct Spill<T> {
    /// The file is created when the first run is written.
    file: Option<File>,
    runs: Vec<Range<u64>>,
    item: PhantomData<fn(T) -> T>,
}

impl<T> Default for Spill<T> {
    fn default() -> Self {
        Self { file: None, runs: Vec::new(), item: PhantomData }
    }
}

fn explain(error: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    Error::fatal(format!(
        "a temporary file in {}: {error}. Set TMPDIR to a disk with room",
        folder.display()
    ))
}

impl<T: Serialize + DeserializeOwned> Spill<T> {
    /// Gives the index of the run.
    pub fn push_run(&mut self, items: impl IntoIterator<Item = T>) -> Result<usize> {
        let mut bytes = Vec::new();
        for item in items {
            let start = bytes.len();
            bytes.extend(0u64.to_ne_bytes());
            bytes = postcard::to_extend(&item, bytes).map_err(explain)?;
            let length = (bytes.len() - start - size_of::<u64>()) as u64;
            bytes[start..][..size_of::<u64>()].copy_from_slice(&length.to_ne_bytes());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(explain)?),
        };
        let start = self.runs.last().map_or(0, |run| run.end);
        file.write_all_at(&bytes, start).map_err(explain)?;
        self.runs.push(start..start + bytes.len() as u64);
        Ok(self.runs.len() - 1)
    }

    pub fn run(&self, index: usize) -> impl Iterator<Item = Result<T>> {
        let mut bytes =
            self.file.as_ref().map(|file| BufReader::new(RunBytes(file, self.runs[index].clone())));
        std::iter::from_fn(move || read_item(bytes.as_mut()?).map_err(explain).transpose())
    }

    /// All runs, one after another.
    pub fn items(&self) -> impl Iterator<Item = Result<T>> {
        (0..self.runs.len()).flat_map(|index| self.run(index))
    }

    /// Visits the items of all runs and of `last` in the order of their keys, in which each of those
    /// must be. Of equal keys, that of the earlier run comes first.
    pub fn merge<K: Ord>(
        &self,
        last: impl Iterator<Item = T>,
        key_of: impl Fn(&T) -> K,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let spilled = (0..self.runs.len())
            .map(|index| Box::new(self.run(index)) as Box<dyn Iterator<Item = _>>);
        let mut runs = Vec::from_iter(spilled.chain([Box::new(last.map(Ok)) as _]));
        let mut heads =
            runs.iter_mut().map(|run| run.next().transpose()).collect::<Result<Vec<_>>>()?;
        let ranked = |index: usize, head: &Option<T>| {
            head.as_ref().map(|item| Reverse((key_of(item), index)))
        };
        let mut order = BinaryHeap::from_iter(
            heads.iter().enumerate().filter_map(|(index, head)| ranked(index, head)),
        );
        while let Some(Reverse((_, index))) = order.pop() {
            let next = runs[index].next().transpose()?;
            order.extend(ranked(index, &next));
            std::mem::replace(&mut heads[index], next).map_or(Ok(()), &mut visit)?;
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

/// Reads by position, so that all runs can be open at once.
struct RunBytes<'a>(&'a File, Range<u64>);

impl Read for RunBytes<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let Self(file, rest) = self;
        let wanted = room.len().min((rest.end - rest.start) as usize);
        let count = file.read_at(&mut room[..wanted], rest.start)?;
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
