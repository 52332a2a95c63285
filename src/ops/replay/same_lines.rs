//! Checks that a rebuilt file has the same lines as the lost one, of which only the ledger's
//! checksum is left. `lost_file` accepts a replacement only if this check passes. For Parquet and
//! Avro, the offsets and the sum of the rows' hashes are compared, and the file is not read.
//!
//! For JSON lines, the order matters to the checksum, and partitions may interleave differently in
//! the new file. So each new line is added to the CRC-32 of the run of offsets that held it in the
//! lost file. Combined in the lost file's order, those checksums must equal the lost file's.

use std::collections::{BTreeMap, VecDeque};

use crc32fast::Hasher;

use crate::base::Result;
use crate::lake::encoders::contents;
use crate::lake::encoders::jsonl::Compression;
use crate::lake::ledger::FileRecord;
use crate::stores::Store;

/// Whether the staged file `new` has the same lines as the `lost` file had.
pub(super) async fn has_same_lines(
    store: &dyn Store,
    new: &FileRecord,
    lost: &FileRecord,
) -> Result<bool> {
    let has_same_records = new.lines() == lost.lines() && new.offsets() == lost.offsets();
    // Parquet and Avro files have a sum of row hashes, which does not depend on the order.
    if new.rows_sum.is_some() {
        return Ok(has_same_records && new.rows_sum == lost.rows_sum);
    }

    // For each partition, the lost file's runs that still lack lines: the run's index, and how many
    // it lacks.
    let mut unfilled: BTreeMap<i32, VecDeque<(usize, u64)>> = BTreeMap::new();
    for (index, run) in lost.runs.iter().enumerate() {
        unfilled.entry(run.partition).or_default().push_back((index, run.lines()));
    }
    let mut run_checksums = vec![Hasher::new(); lost.runs.len()];

    // The partition of each line of the new file.
    let mut partitions_by_run = Vec::new();
    for run in &new.runs {
        partitions_by_run.push(std::iter::repeat_n(run.partition, run.lines() as usize));
    }
    let mut line_partitions = partitions_by_run.into_iter().flatten().peekable();

    let add_to_checksums = |text: &[u8]| {
        // `text` may begin or end in the middle of a line.
        for piece in text.split_inclusive(|&byte| byte == b'\n') {
            let Some(partition) = line_partitions.peek() else { return };
            let Some(runs) = unfilled.get_mut(partition) else { return };
            let Some((index, lines_left)) = runs.front_mut() else { return };
            run_checksums[*index].update(piece);
            if piece.ends_with(b"\n") {
                *lines_left = lines_left.saturating_sub(1);
                runs.pop_front_if(|(_, lines_left)| *lines_left == 0);
                line_partitions.next();
            }
        }
    };
    let compression = Compression::of_file(&new.name);
    let stored_crc32 =
        contents::read_through(store, &new.staged, compression, add_to_checksums).await?;
    let is_intact = stored_crc32.is_ok_and(|crc32| crc32 == new.crc32);

    let mut in_lost_order = Hasher::new();
    for checksum in &run_checksums {
        in_lost_order.combine(checksum);
    }
    let lost_crc32 = lost.plain_crc32.unwrap_or(lost.crc32);
    Ok(is_intact && has_same_records && in_lost_order.finalize() == lost_crc32)
}
