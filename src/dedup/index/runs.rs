//! The runs of one key log in their folder: look-ups, merges, and the manifest that lists them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::filter::Probe;
use super::run::{Run, RunInfo, RunReader, RunWriter, add_checksum, checked};
use super::sorted::SortedKeys;
use super::{Extent, Origin};
use crate::base::scheduler::{Scheduler, yield_now};
use crate::dedup::key::Key;
use crate::state::directory::Folder;
use crate::state::local::LocalState;
use crate::state::memory::Share;

/// The folder is only a cache, so a manifest of any other version is discarded with its runs.
const MANIFEST: &str = "manifest-1";
/// So many runs of one level are merged into one.
const FAN_IN: usize = 8;
/// A merge needs as much disk and filter again as its runs have, so it stops at this many keys.
const LARGEST_MERGE: usize = 32 << 20;
/// Beyond this many runs, the cost of look-ups counts for more than prompt expiry.
const MANY_RUNS: usize = 32;
const KEYS_BETWEEN_YIELDS: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    runs: Vec<RunInfo>,
    checkpoint: Vec<u8>,
}

pub(in crate::dedup) struct Runs {
    local: Arc<LocalState>,
    scheduler: Scheduler,
    name: String,
    /// `None` until there is something to write.
    folder: Option<Arc<Folder>>,
    /// Oldest first.
    runs: Vec<Run>,
    /// The replica's own account of how far the runs cover the log.
    checkpoint: Vec<u8>,
    memory: Share,
}

/// A new run, and the names of those that it replaces.
pub(in crate::dedup) struct Merged(Run, Vec<String>);

impl Runs {
    pub fn empty(local: &Arc<LocalState>, scheduler: &Scheduler, name: &str) -> Self {
        Self {
            local: local.clone(),
            scheduler: scheduler.clone(),
            name: name.to_owned(),
            folder: None,
            runs: Vec::new(),
            checkpoint: Vec::new(),
            memory: local.filters.share(),
        }
    }

    /// Takes up what an earlier worker has left, and gives the checkpoint that goes with it.
    pub fn load(&mut self) -> io::Result<Option<&[u8]>> {
        if !self.local.directory.has(&self.name) {
            return Ok(None);
        }
        let folder = self.folder()?;
        let manifest = match fs::read(folder.path.join(MANIFEST)) {
            Ok(bytes) => postcard::from_bytes(checked(&bytes)?).map_err(io::Error::other)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Manifest::default(),
            Err(error) => return Err(error),
        };
        let is_listed = |name: &str| manifest.runs.iter().any(|run| run.file_name == name);
        folder.clear(|name| name == MANIFEST || is_listed(name))?;
        for info in manifest.runs {
            self.runs.push(Run::load(&folder.path, info)?);
            self.fit_filters();
        }
        self.checkpoint = manifest.checkpoint;
        Ok(Some(&self.checkpoint[..]).filter(|checkpoint| !checkpoint.is_empty()))
    }

    /// Forgets all runs, and deletes what it can of them.
    pub fn discard(&mut self) {
        self.runs.clear();
        self.checkpoint.clear();
        self.memory.set(0);
        self.folder.take().iter().for_each(|folder| drop(folder.clear(|_| false)));
    }

    fn folder(&mut self) -> io::Result<Arc<Folder>> {
        if let Some(folder) = &self.folder {
            return Ok(folder.clone());
        }
        Ok(self.folder.insert(Arc::new(self.local.directory.take(&self.name)?)).clone())
    }

    /// Whether someone has deleted the folder while it was in use.
    pub fn is_lost(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| !folder.path.exists())
    }

    fn new_file_name(&self) -> String {
        format!("{}.run", self.scheduler.unique_id())
    }

    pub fn keys(&self) -> usize {
        self.runs.iter().map(|run| run.info.keys).sum()
    }

    /// The extent and the number of keys of each run, oldest first.
    pub fn extents(&self) -> impl Iterator<Item = (Extent, usize)> {
        self.runs.iter().map(|run| (run.info.extent, run.info.keys))
    }

    /// Calls `found` with the index of each key that repeats a stored one whose origin `accepts`
    /// agrees to. One pass over each filter lets the processor overlap the cache misses.
    pub fn find(
        &self,
        keys: impl Iterator<Item = Key>,
        window_ms: i64,
        accepts: impl Fn(usize, Origin) -> bool,
        mut found: impl FnMut(usize),
    ) -> io::Result<()> {
        let Some(folder) = self.folder.as_ref().filter(|_| !self.runs.is_empty()) else {
            return Ok(());
        };
        let keys = Vec::from_iter(keys);
        let probes = Vec::from_iter(keys.iter().map(|key| Probe::of(key.hash)));
        for run in &self.runs {
            let (lowest, highest) = run.info.times_ms;
            let times = lowest.saturating_sub(window_ms)..=highest.saturating_add(window_ms);
            if !keys.iter().any(|key| times.contains(&key.time_ms)) {
                continue;
            }
            let mut candidates = run.filter.candidates(&probes);
            candidates.retain(|&index| times.contains(&keys[index].time_ms));
            if candidates.is_empty() {
                continue;
            }
            // Thousands of partitions could not each keep their files open.
            let file = File::open(folder.path.join(&run.info.file_name))?;
            for index in candidates {
                if run.has(&file, keys[index], window_ms, |origin| accepts(index, origin))? {
                    found(index);
                }
            }
        }
        Ok(())
    }

    /// Adds a run of sorted keys. After an error nothing has changed.
    pub fn add(&mut self, sorted: &SortedKeys<'_>, checkpoint: Vec<u8>) -> io::Result<()> {
        let SortedKeys { extent, times_ms, .. } = *sorted;
        let file_name = self.new_file_name();
        let keys = sorted.iter();
        let info = RunInfo { file_name, keys: keys.len(), extent, times_ms, level: 0 };
        let mut writer = RunWriter::create(&self.folder()?.path, info)?;
        for key in keys {
            writer.push(&key)?;
        }
        self.runs.push(writer.finish()?);
        self.checkpoint = checkpoint;
        self.finish_change(&[]);
        Ok(())
    }

    /// Deletes the runs that `is_gone` picks by their extent and number of keys, oldest first.
    pub fn remove(&mut self, mut is_gone: impl FnMut(Extent, usize) -> bool) {
        let gone = self.runs.extract_if(.., |run| is_gone(run.info.extent, run.info.keys));
        let gone = Vec::from_iter(gone.map(|run| run.info.file_name));
        if !gone.is_empty() {
            self.finish_change(&gone);
        }
    }

    /// Deleting comes first, since it makes room on a full disk. If the manifest cannot be written,
    /// the old one still describes an earlier state, or names a missing run and so is discarded.
    fn finish_change(&mut self, gone: &[String]) {
        self.fit_filters();
        let Some(folder) = &self.folder else { return };
        gone.iter().for_each(|name| drop(fs::remove_file(folder.path.join(name))));
        let runs = self.runs.iter().map(|run| run.info.clone()).collect();
        let write = || {
            let manifest = Manifest { runs, checkpoint: self.checkpoint.clone() };
            let mut bytes = postcard::to_stdvec(&manifest).map_err(io::Error::other)?;
            add_checksum(&mut bytes, 0);
            let aside = folder.path.join("manifest.new");
            fs::write(&aside, bytes)?;
            fs::rename(aside, folder.path.join(MANIFEST))
        };
        if let Err(error) = write() {
            tracing::debug!("the manifest in {} was not written: {error}", folder.path.display());
        }
    }

    /// Halves the filters with the most bits for each key, until all fit in their share of memory.
    fn fit_filters(&mut self) {
        loop {
            self.memory.set(self.runs.iter().map(Run::memory).sum());
            let runs = self.runs.iter_mut().filter(|run| run.filter.can_be_halved());
            match runs.max_by_key(|run| (run.filter.bytes() << 10) / run.info.keys) {
                Some(run) if self.memory.must_shrink() => run.filter.halve(),
                _ => return,
            }
        }
    }

    /// A merge that is due, to run as a task of its own. Look-ups go on meanwhile.
    ///
    /// A run expires with its last key, so runs that arrived over half a window apart stay apart.
    pub fn plan_merge(
        &self,
        window_ms: i64,
        most_keys: usize,
    ) -> Option<impl Future<Output = io::Result<Merged>> + Send + use<>> {
        let is_due = |runs: &&[Run]| {
            let arrival = |index: usize| runs[index].info.extent.arrival.partition_ms;
            let is_short = arrival(FAN_IN - 1).saturating_sub(arrival(0)) <= window_ms / 2;
            let keys: usize = runs.iter().map(|run| run.info.keys).sum();
            runs.iter().all(|run| run.info.level == runs[0].info.level)
                && keys <= most_keys.min(LARGEST_MERGE)
                && (is_short || self.runs.len() > MANY_RUNS)
        };
        let inputs = self.runs.windows(FAN_IN).find(is_due)?.iter().map(|run| run.info.clone());
        Some(merge(
            self.local.clone(),
            self.folder.clone()?,
            inputs.collect(),
            self.new_file_name(),
        ))
    }

    pub fn finish_merge(&mut self, Merged(run, inputs): Merged) {
        let is_input = |run: &Run| inputs.contains(&run.info.file_name);
        match self.runs.windows(inputs.len()).position(|runs| runs.iter().all(is_input)) {
            Some(first) => {
                self.runs.splice(first..first + inputs.len(), [run]);
                self.finish_change(&inputs);
            }
            // An input has expired meanwhile.
            None => self.finish_change(&[run.info.file_name]),
        }
    }
}

async fn merge(
    local: Arc<LocalState>,
    folder: Arc<Folder>,
    inputs: Vec<RunInfo>,
    file_name: String,
) -> io::Result<Merged> {
    let _turn = local.merges.lock().await;
    let mut info = RunInfo { file_name, keys: 0, level: inputs[0].level + 1, ..inputs[0].clone() };
    let mut readers = Vec::new();
    let mut heads = BinaryHeap::new();
    for input in &inputs {
        info.keys += input.keys;
        info.extent = info.extent.join(input.extent);
        info.times_ms.0 = info.times_ms.0.min(input.times_ms.0);
        info.times_ms.1 = info.times_ms.1.max(input.times_ms.1);
        let mut reader = RunReader::open(&folder.path, input.clone())?;
        if let Some(first) = reader.next()? {
            heads.push(Reverse((first.sort_key(), readers.len())));
            readers.push((first, reader));
        }
    }
    let mut writer = RunWriter::create(&folder.path, info)?;
    while !heads.is_empty() {
        for _ in 0..KEYS_BETWEEN_YIELDS {
            let Some(mut lowest) = heads.peek_mut() else { break };
            let (key, reader) = &mut readers[lowest.0.1];
            writer.push(key)?;
            match reader.next()? {
                Some(next) => (*key, lowest.0.0) = (next, next.sort_key()),
                None => drop(PeekMut::pop(lowest)),
            }
        }
        yield_now().await;
    }
    Ok(Merged(writer.finish()?, inputs.into_iter().map(|input| input.file_name).collect()))
}
