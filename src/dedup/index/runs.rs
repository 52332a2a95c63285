//! All runs (immutable files of sorted keys) of one [key log](crate::dedup), in a folder of the
//! state directory.
//!
//! The replica adds a run at each flush, searches the runs when it judges claims, and removes runs
//! that have expired. A **manifest** file lists the runs, so that a restarted worker can reuse them
//! and read only the rest of the log.
//!
//! The replica is the worker's copy of the key log. The folder is only a cache: if loading or
//! searching it fails, the key log's task discards it and reads the log again.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::filter::FilterProbe;
use super::merge::{MergedRun, merge};
use super::run::{Run, RunInfo, RunWriter, add_checksum, verify_checksum};
use super::sorted::SortedKeys;
use super::{KeyOrigin, LogExtent};
use crate::base::scheduler::Scheduler;
use crate::dedup::key::DedupKey;
use crate::state::directory::CacheFolder;
use crate::state::local::LocalState;
use crate::state::memory::PoolShare;

/// The manifest's file name, which includes its version. The folder is only a cache, so a manifest
/// of another version is deleted with its runs.
const MANIFEST: &str = "manifest-1";
/// The number of runs of one level that are merged into one run.
const FAN_IN: usize = 8;
/// The maximum number of keys in a merge. A merge temporarily doubles the disk space and the filter
/// memory of its runs.
const MAX_MERGE_KEYS: usize = 32 << 20;
/// With more runs than this, fast look-ups matter more than prompt expiry, so runs are merged
/// however far apart they arrived.
const MANY_RUNS: usize = 32;

/// The content of the manifest file.
#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    runs: Vec<RunInfo>,
    checkpoint: Vec<u8>,
}

/// The runs of one key log.
pub(in crate::dedup) struct Runs {
    local: Arc<LocalState>,
    scheduler: Scheduler,
    /// The name of the cache in the state directory.
    name: String,
    /// `None` until there is something to write.
    folder: Option<Arc<CacheFolder>>,
    /// Oldest first.
    runs: Vec<Run>,
    /// The replica's encoded state at the last flush, which says how much of the log the runs
    /// cover.
    checkpoint: Vec<u8>,
    memory: PoolShare,
}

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

    /// Loads the runs that an earlier worker left on disk, and returns the checkpoint that was
    /// stored with them.
    pub fn load(&mut self) -> io::Result<Option<&[u8]>> {
        if !self.local.directory.has(&self.name) {
            return Ok(None);
        }
        let folder = self.folder()?;
        let manifest = match fs::read(folder.path.join(MANIFEST)) {
            Ok(bytes) => {
                postcard::from_bytes(verify_checksum(&bytes)?).map_err(io::Error::other)?
            }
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

    /// Forgets all runs, and deletes their files if possible.
    pub fn discard(&mut self) {
        self.runs.clear();
        self.checkpoint.clear();
        self.memory.set(0);
        if let Some(folder) = self.folder.take() {
            _ = folder.clear(|_| false);
        }
    }

    /// Returns the folder, and locks one on the first call.
    fn folder(&mut self) -> io::Result<Arc<CacheFolder>> {
        if let Some(folder) = &self.folder {
            return Ok(folder.clone());
        }
        let folder = Arc::new(self.local.directory.take(&self.name)?);
        self.folder = Some(folder.clone());
        Ok(folder)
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

    /// Returns the extent and the number of keys of each run, oldest first.
    pub fn extents(&self) -> impl Iterator<Item = (LogExtent, usize)> {
        self.runs.iter().map(|run| (run.info.extent, run.info.keys))
    }

    /// Calls `found` with the index of each of `keys` that repeats a stored key. Only stored keys
    /// whose origin passes `accepts` count.
    ///
    /// All keys are checked against one filter before the next, which lets the processor overlap
    /// the cache misses.
    pub fn find(
        &self,
        keys: impl Iterator<Item = DedupKey>,
        window_ms: i64,
        accepts: impl Fn(usize, KeyOrigin) -> bool,
        mut found: impl FnMut(usize),
    ) -> io::Result<()> {
        let Some(folder) = self.folder.as_ref().filter(|_| !self.runs.is_empty()) else {
            return Ok(());
        };
        let keys = Vec::from_iter(keys);
        let probes = Vec::from_iter(keys.iter().map(|key| FilterProbe::of(key.hash)));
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
            // The file is opened for each search, because thousands of partitions could not all
            // keep their files open.
            let file = File::open(folder.path.join(&run.info.file_name))?;
            for index in candidates {
                if run.has(&file, keys[index], window_ms, |origin| accepts(index, origin))? {
                    found(index);
                }
            }
        }
        Ok(())
    }

    /// Writes `sorted` as a new run, and stores `checkpoint` with it. After an error, nothing has
    /// changed.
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

    /// Deletes the runs that `is_gone` selects. `is_gone` is called with each run's extent and
    /// number of keys, oldest first.
    pub fn remove(&mut self, mut is_gone: impl FnMut(LogExtent, usize) -> bool) {
        let gone = self.runs.extract_if(.., |run| is_gone(run.info.extent, run.info.keys));
        let gone = Vec::from_iter(gone.map(|run| run.info.file_name));
        if !gone.is_empty() {
            self.finish_change(&gone);
        }
    }

    /// Deletes the files named in `gone`, and rewrites the manifest.
    ///
    /// Deleting comes first, because it makes room on a full disk. A failure to write the manifest
    /// is harmless: the old manifest either describes a valid earlier state, or names a missing run
    /// and is discarded when it is loaded.
    fn finish_change(&mut self, gone: &[String]) {
        self.fit_filters();
        let Some(folder) = &self.folder else { return };
        for name in gone {
            _ = fs::remove_file(folder.path.join(name));
        }
        let runs = self.runs.iter().map(|run| run.info.clone()).collect();
        let write = || {
            let manifest = Manifest { runs, checkpoint: self.checkpoint.clone() };
            let mut bytes = postcard::to_stdvec(&manifest).map_err(io::Error::other)?;
            add_checksum(&mut bytes, 0);
            let temporary = folder.path.join("manifest.new");
            fs::write(&temporary, bytes)?;
            fs::rename(temporary, folder.path.join(MANIFEST))
        };
        if let Err(error) = write() {
            tracing::debug!("the manifest in {} was not written: {error}", folder.path.display());
        }
    }

    /// Halves the filters with the most bits per key, until all filters fit in their share of
    /// memory.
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

    /// Returns a merge for the caller to spawn, if one is due. Look-ups continue while it runs.
    ///
    /// A run expires with its latest key, so runs that arrived more than half a window apart are
    /// normally not merged.
    pub fn plan_merge(
        &self,
        window_ms: i64,
        max_run_keys: usize,
    ) -> Option<impl Future<Output = io::Result<MergedRun>> + Send + use<>> {
        let is_due = |runs: &&[Run]| {
            let arrival = |index: usize| runs[index].info.extent.arrival.partition_ms;
            let is_short = arrival(FAN_IN - 1).saturating_sub(arrival(0)) <= window_ms / 2;
            let keys: usize = runs.iter().map(|run| run.info.keys).sum();
            runs.iter().all(|run| run.info.level == runs[0].info.level)
                && keys <= max_run_keys.min(MAX_MERGE_KEYS)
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

    /// Replaces the inputs of a finished merge with its new run.
    pub fn finish_merge(&mut self, MergedRun { run, inputs }: MergedRun) {
        let is_input = |run: &Run| inputs.contains(&run.info.file_name);
        match self.runs.windows(inputs.len()).position(|runs| runs.iter().all(is_input)) {
            Some(first) => {
                self.runs.splice(first..first + inputs.len(), [run]);
                self.finish_change(&inputs);
            }
            // An input expired during the merge, so the new run is deleted.
            None => self.finish_change(&[run.info.file_name]),
        }
    }
}
