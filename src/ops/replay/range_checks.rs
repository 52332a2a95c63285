//! The safety checks of a range replay, which runs a range of offsets or of time through the
//! topology again. Each refuses a request that would duplicate records in files, or replace rows
//! with older or different ones. `range` always calls `check_sinks`, and with `--into` also
//! `refuse_live`, which refuses the URL of the live files. `range_plan` calls the other two before
//! it stores a new plan, so a resumed replay skips those.

use std::collections::BTreeSet;

use super::obstacles::{depends_on_others, repartition_refusal, replaces_newer_rows};
use super::range::{RangeRequest, diverted};
use super::route::find_sink;
use super::{ReplayPlan, ReplayReport};
use crate::base::{Error, Result};
use crate::ops::AdminContext;
use crate::ops::context::TopicBounds;
use crate::stores::Store;
use crate::topology::{NodeKind, Topology};
use crate::tracking::Offsets;

/// Checks that each selected sink can take a replay. A file sink whose lines may differ from the
/// first run gets only a note, since its files go to another URL.
pub(super) fn check_sinks(
    topology: &Topology,
    range: &RangeRequest,
    report: &mut ReplayReport,
) -> Result<()> {
    range.sinks.iter().try_for_each(|name| find_sink(topology, name).map(drop))?;
    if range.into.is_none() && range.writes_files(topology) {
        return Err(Error::settings(
            "the live files have these records already. Give --into a URL for the replay's files, or name other sinks with --sink",
        ));
    }
    for (id, sink) in topology
        .nodes
        .iter()
        .enumerate()
        .filter(|(_, node)| node.is_sink() && range.writes_to(&node.name))
    {
        if let Some(repartition) = topology.repartitions_before(id).next() {
            let fix = match repartition.is_retired {
                true => "Replay without it, with --set dedup.scope=auto",
                false => "Name other sinks with --sink",
            };
            let why = repartition_refusal(topology, repartition);
            return Err(Error::fatal(format!(
                "a range cannot be replayed into `{}`: {why}. {fix}",
                sink.name
            )));
        }
        // `true` is `may_have_key`: the records are not read yet, so any of them may have a key.
        if let Some(why) = replaces_newer_rows(sink, true).filter(|_| !range.overwrites) {
            return Err(Error::fatal(format!("{why}, or name other sinks with --sink")));
        }
        let Some(why) = depends_on_others(topology.upstream(id)) else { continue };
        let name = &sink.name;
        if !matches!(sink.kind, NodeKind::TwoPhaseSink(_)) {
            return Err(Error::fatal(format!(
                "`{name}` would get other records than the first time: {why}. Name the other sinks with --sink"
            )));
        }
        report.notes.push(format!("the lines of `{name}` may differ from the first ones: {why}"));
    }
    Ok(())
}

/// Refuses a replay into a sink that follows a dedup and is not a file sink, if it is unknown which
/// records that dedup dropped in the first run. `--dedup-anew` overrides this. Without a ledger,
/// dedup repeats its decisions only if it sees all records again.
pub(super) fn refuse_unknown_decisions(
    admin: &AdminContext,
    topic: &str,
    bounds: &TopicBounds,
    plan: &ReplayPlan,
    range: &RangeRequest,
) -> Result<()> {
    let is_from_start = |(partition, (&earliest, &latest)): (i32, (&i64, &i64))| {
        earliest == latest
            || plan
                .offsets
                .get(&partition)
                .is_some_and(|offsets| offsets.ranges().map(|range| range.start).eq([earliest]))
    };
    let sees_all = plan.period.since.is_none()
        && (0..).zip(bounds.earliest.iter().zip(&bounds.latest)).all(is_from_start);
    let knows_decisions = admin.topology.ledger_url().is_some() || sees_all || range.dedups_anew;
    match range.row_sink_after_dedup(&admin.topology, topic).filter(|_| !knows_decisions) {
        Some(sink) => Err(Error::fatal(format!(
            "no ledger records which of these records dedup dropped, so copies of earlier ones would go to \
             `{sink}`. Replay every partition from its start, or accept that with --dedup-anew"
        ))),
        None => Ok(()),
    }
}

/// Refuses a plan that overlaps an earlier replay into the same URL and the same file sink, whose
/// files would then hold some records twice.
pub(super) async fn refuse_overlap(
    admin: &AdminContext,
    store: &dyn Store,
    topic: &str,
    plan: &ReplayPlan,
    range: &RangeRequest,
) -> Result<()> {
    let topology = &admin.topology;
    let live = admin.layout(topic);
    let writes = |plan: &ReplayPlan, sink: &str| {
        plan.sinks.is_empty() || plan.sinks.iter().any(|chosen| chosen == sink)
    };
    for job in store.list(&live.replays()).await? {
        let Some(other) = ReplayPlan::read(store, &live.replay(&job)).await? else { continue };
        let other_since = other.period.since.unwrap_or(i64::MIN);
        let other_until = other.period.until.unwrap_or(i64::MAX);
        let mut file_sinks = topology.file_sinks().map(|(sink, _)| &topology.nodes[sink].name);
        let may_overlap = other.topic_id == plan.topic_id
            && plan.period.overlaps((other_since, other_until))
            && file_sinks.any(|sink| writes(plan, sink) && writes(&other, sink));
        if !may_overlap {
            continue;
        }
        for (partition, offsets) in &plan.offsets {
            let both =
                offsets.shared_with(other.offsets.get(partition).unwrap_or(&Offsets::default()));
            if !both.is_empty() {
                return Err(Error::fatal(format!(
                    "an earlier replay has put {} of {topic}:{partition} into {}. Give --into another URL",
                    both.in_words(),
                    range.home(admin)
                )));
            }
        }
    }
    Ok(())
}

/// Refuses an `--into` that is where the live topology writes. One folder may have several URLs, so
/// this also looks there for the files that a live worker leaves.
pub(super) async fn refuse_live(admin: &AdminContext, topic: &str, into: &str) -> Result<()> {
    let topology = &admin.topology;
    let live = admin.layout(topic);
    let urls = topology.file_sinks().map(|(sink, _)| diverted(topology, sink, into));
    for url in BTreeSet::from_iter(urls.chain([into.to_owned()])) {
        if topology.file_urls().contains(&url) || live.is_in_use(&*(admin.open)(&url)?).await? {
            return Err(Error::settings(format!(
                "{url} is where the topology writes, and would have these records twice. Give --into another URL, or use --missing or --dead-letters"
            )));
        }
    }
    Ok(())
}
