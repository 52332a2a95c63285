//! What a replay of a range needs so that its rows replace those that its records wrote before.

use std::sync::Arc;

use super::job::Job;
use super::range::{Range, read_past};
use super::source::Supply;
use super::{Plan, Reopen, Replayed};
use crate::admin::scan::Scan;
use crate::admin::site::Log;
use crate::admin::{Period, Site};
use crate::component::feed::Budget;
use crate::component::rerun::Rewrite;
use crate::component::source::Point;
use crate::component::{OnOldRecord, Result};
use crate::topology::{Kind, Topology};
use crate::tracking::Offsets;

/// How many messages tell the time at the start of a range, so that no single wrong one does.
const SAMPLE: i64 = 16;

/// The names of those among `chosen` in which the highest write timestamp wins. None are all.
pub(super) fn timestamped_sinks(topology: &Topology, chosen: &[String]) -> Vec<String> {
    let timestamped = topology.nodes.iter().filter(|node| {
        matches!(&node.kind, Kind::Sink(sink) if sink.options().on_old_record == OnOldRecord::KeepsHighestTimestamp)
    });
    let names = timestamped.map(|node| node.name.to_string());
    names.filter(|name| chosen.is_empty() || chosen.contains(name)).collect()
}

/// Runs the records that closely follow those of `plan`, to learn which cells they have written.
pub(super) async fn note_later_writes(
    reopen: &impl Reopen,
    topic: &str,
    log: &Log,
    plan: &Plan,
    range: &Range,
) -> Result<Option<Rewrite>> {
    let Some(shift) = plan.shift else { return Ok(None) };
    let rewrite = Rewrite { shift, only_notes: false, later_writes: Arc::default() };
    let site = reopen()?;
    let mut later = Plan {
        period: Period::default(),
        sinks: timestamped_sinks(&site.topology, &plan.sinks),
        ..plan.clone()
    };
    for (&partition, offsets) in &mut later.offsets {
        let (_, latest) = log.bounds(topic, partition)?;
        // Each record takes a microsecond, and a transaction's marker may follow it.
        let extended = Offsets::from_iter(
            offsets.ranges().map(|range| range.start..latest.min(range.end + 2 * shift + SAMPLE)),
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
    site.log(topic).await?;
    let job = Job {
        topic: topic.to_owned(),
        name: "later-writes".to_owned(),
        home: format!("file://{}", scratch.path().display()),
        past: read_past(&site, topic, log, &later, range, &mut Replayed::default()).await?,
        plan: later,
        supply: Supply::LogAfter(log.earliest.clone(), Box::new(plan.clone())),
        bypasses_dedup: false,
        rewrite: Some(Rewrite { shift, only_notes: true, later_writes }),
    };
    job.run(site).await?;
    Ok(Some(rewrite))
}

/// An offset from which the write timestamps of `first` and later records come out as they did
/// when the whole partition was read.
///
/// A record raises its successors by a microsecond each. So one that is older than `first` by more
/// microseconds than there are offsets before `first` has no part in its write timestamp.
pub(super) async fn lead_in(
    site: &Site,
    topic: &str,
    log: &Log,
    partition: i32,
    first: i64,
) -> Result<i64> {
    let (earliest, latest) = log.bounds(topic, partition)?;
    if first <= earliest {
        return Ok(earliest);
    }
    let source = &**site.source(topic)?;
    let budget = Budget::new(site.options.memory_quarter());
    let mut scan =
        Scan::new(source, &budget, (topic, partition), first..latest.min(first + SAMPLE));
    let mut times = Vec::new();
    while let Some(block) = scan.next().await? {
        times.extend(block.messages.iter().map(|message| message.timestamp()));
    }
    let Some(time_ms) = times.into_iter().min().flatten() else { return Ok(earliest) };
    let since = Point::Time((time_ms - first / 1000 - 1).max(0));
    Ok(source.offsets(topic, log.partitions(), since).await?[partition as usize].min(first))
}
