//! What a replay of a range needs so that its rows replace those that its records wrote before.

use std::sync::Arc;

use super::range::{RangeRequest, read_original_run};
use super::run::ReplayRun;
use super::source::RecordSupply;
use super::{Reopen, ReplayPlan, ReplayReport};

use crate::ops::TimeRange;
use crate::ops::context::TopicBounds;

use crate::api::replay_hooks::Rewrite;

use crate::base::Result;
use crate::topology::Topology;
use crate::tracking::Offsets;

/// How many offsets after a range may hold no record, such as the markers of transactions.
const SPARE_OFFSETS: i64 = 16;

/// The names of the `chosen` sinks in which the highest write timestamp wins. An empty `chosen`
/// stands for all sinks.
pub(super) fn timestamped_sinks(topology: &Topology, chosen: &[String]) -> Vec<String> {
    let names = topology.timestamped_sinks().map(|node| node.name.to_string());
    names.filter(|name| chosen.is_empty() || chosen.contains(name)).collect()
}

/// Runs the records that closely follow those of `plan`, to learn which cells they have written.
pub(super) async fn note_later_writes(
    reopen: &impl Reopen,
    topic: &str,
    log: &TopicBounds,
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
        let (_, latest) = log.bounds(topic, partition)?;
        // Each record takes a microsecond, and a transaction's marker may follow it.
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
    // Its ledger is thrown away, so that a replay which resumes runs this again.
    let scratch = tempfile::tempdir()?;
    let later_writes = rewrite.later_writes.clone();
    admin.bounds(topic).await?;
    let job = ReplayRun {
        topic: topic.to_owned(),
        name: "later-writes".to_owned(),
        home: format!("file://{}", scratch.path().display()),
        original: read_original_run(
            &admin,
            topic,
            log,
            &later,
            range,
            &mut ReplayReport::default(),
        )
        .await?,
        plan: later,
        supply: RecordSupply::LogAfter(log.earliest.clone(), Box::new(plan.clone())),
        bypasses_dedup: false,
        rewrite: Some(Rewrite { shift, is_dry_run: true, later_writes }),
    };
    job.run(admin).await?;
    Ok(Some(rewrite))
}
