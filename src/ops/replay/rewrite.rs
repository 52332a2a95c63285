//! Prepares a range replay into a sink in which the highest write timestamp wins, such as
//! Cassandra. `range` calls this before it runs the replay. With `--overwrite` the plan has no
//! shift, and nothing happens here.
//!
//! The replayed rows get timestamps that are a few microseconds higher than they first had (the
//! plan's `shift`), so that they replace the old rows. They must not replace what the records just
//! after the range wrote. So those records are run first, only to note which cells (columns of a
//! row) they set. [`Rewrite`] has the details.

use std::sync::Arc;

use super::range::{RangeRequest, read_original_run};
use super::run::ReplayRun;
use super::source::RecordSupply;
use super::{Reopen, ReplayPlan, ReplayReport};

use crate::api::replay_hooks::Rewrite;
use crate::base::Result;
use crate::ops::TimeRange;
use crate::ops::context::TopicBounds;
use crate::topology::Topology;
use crate::tracking::Offsets;

/// An allowance for offsets after a range that hold no record, such as transaction markers.
const SPARE_OFFSETS: i64 = 16;

/// Returns the names of the `chosen` sinks in which the highest write timestamp wins. An empty
/// `chosen` means all sinks.
pub(super) fn timestamped_sinks(topology: &Topology, chosen: &[String]) -> Vec<String> {
    let names = topology.timestamped_sinks().map(|node| node.name.to_string());
    names.filter(|name| chosen.is_empty() || chosen.contains(name)).collect()
}

/// Runs the records that closely follow those of `plan`, to learn which cells they wrote. Returns
/// `None` if the plan does not shift timestamps.
pub(super) async fn note_later_writes(
    reopen: &impl Reopen,
    topic: &str,
    bounds: &TopicBounds,
    plan: &ReplayPlan,
    range: &RangeRequest,
) -> Result<Option<Rewrite>> {
    let Some(shift) = plan.shift else { return Ok(None) };
    let rewrite = Rewrite { shift, is_dry_run: false, later_writes: Arc::default() };
    let admin = reopen()?;
    let mut later = ReplayPlan {
        period: TimeRange::default(),
        sinks: timestamped_sinks(&admin.topology, &plan.sinks),
        ..plan.clone()
    };
    for (&partition, offsets) in &mut later.offsets {
        let (_, latest) = bounds.of_partition(topic, partition)?;
        // Each record raises the write timestamp by at least a microsecond, and a transaction
        // marker may follow each. So twice the shift in offsets covers all records within the
        // shift.
        let extended = Offsets::from_iter(
            offsets
                .ranges()
                .map(|range| range.start..latest.min(range.end + 2 * shift + SPARE_OFFSETS)),
        );
        *offsets = if plan.period.is_all() { extended.without(offsets) } else { extended };
    }
    later.offsets.retain(|_, offsets| !offsets.is_empty());
    if later.offsets.is_empty() {
        return Ok(Some(rewrite));
    }
    // The ledger of this run is temporary, so a resumed replay notes the later writes again.
    let scratch = tempfile::tempdir()?;
    let later_writes = rewrite.later_writes.clone();
    // Called for its side effect: it opens a custom spout in this fresh context.
    admin.bounds(topic).await?;
    let job = ReplayRun {
        topic: topic.to_owned(),
        name: "later-writes".to_owned(),
        home: format!("file://{}", scratch.path().display()),
        original: read_original_run(
            &admin,
            topic,
            bounds,
            &later,
            range,
            &mut ReplayReport::default(),
        )
        .await?,
        plan: later,
        supply: RecordSupply::LogAfter(bounds.earliest.clone(), Box::new(plan.clone())),
        is_repair: false,
        rewrite: Some(Rewrite { shift, is_dry_run: true, later_writes }),
    };
    job.run(admin).await?;
    Ok(Some(rewrite))
}
