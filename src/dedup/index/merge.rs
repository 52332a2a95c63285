//! Merges several runs (files of dedup's sorted keys) into one, so that a look-up has fewer Bloom
//! filters to check.
//!
//! `Runs::plan_merge` chooses the inputs, the key log's task spawns the merge, and
//! `Runs::finish_merge` replaces the inputs with the result. A merge drops no key and leaves its
//! inputs untouched, so a failed merge loses nothing. A worker runs one merge at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::sync::Arc;

use super::run::{Run, RunInfo, RunReader, RunWriter};
use crate::base::scheduler::yield_now;
use crate::state::directory::CacheFolder;
use crate::state::local::LocalState;

const KEYS_BETWEEN_YIELDS: usize = 16 << 10;

/// The result of a merge.
pub(in crate::dedup) struct MergedRun {
    pub(super) run: Run,
    /// The file names of the runs that `run` replaces.
    pub(super) inputs: Vec<String>,
}

/// Writes the keys of all `inputs` to a new run called `file_name`.
pub(super) async fn merge(
    local: Arc<LocalState>,
    folder: Arc<CacheFolder>,
    inputs: Vec<RunInfo>,
    file_name: String,
) -> io::Result<MergedRun> {
    let _only_merge = local.merges.lock().await;

    let mut info = RunInfo { file_name, keys: 0, level: inputs[0].level + 1, ..inputs[0].clone() };
    let mut readers = Vec::new();
    // A min-heap of each reader's next sort key, with the reader's index.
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
            let Reverse((sort_key, reader_index)) = &mut *lowest;
            let (key, reader) = &mut readers[*reader_index];
            writer.push(key)?;
            match reader.next()? {
                Some(next) => {
                    *key = next;
                    *sort_key = next.sort_key();
                }
                None => {
                    PeekMut::pop(lowest);
                }
            }
        }
        yield_now().await;
    }
    let run = writer.finish()?;
    Ok(MergedRun { run, inputs: inputs.into_iter().map(|input| input.file_name).collect() })
}
