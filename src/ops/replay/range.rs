//! A replay by offsets or by time, with its files in another URL.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::original_run::OriginalRun;
use super::range_checks::{check_sinks, refuse_live, refuse_overlap, refuse_unknown_verdicts};
use super::rewrite::{note_later_writes, timestamped_sinks};
use super::route::trimmed;
use super::run::ReplayRun;
use super::source::RecordSupply;
use super::{Reopen, ReplayPlan, ReplayReport};
use crate::base::{Error, Result};
use crate::engine::resume::JobLog;
use crate::lake::ledger::{CommitEntry, History, LedgerEntry};
use crate::ops::context::TopicBounds;
use crate::ops::lead_in::lead_in;
use crate::ops::{AdminContext, TimeRange};
use crate::spi::source::LogPoint;
use crate::stores::Store;
use crate::topology::{NodeKind, Topology};
use crate::tracking::{NodeId, Offsets};

#[derive(Clone, Default)]
pub(crate) struct RangeRequest {
    /// By topic and partition. If there is none, `period` says which.
    pub offsets: BTreeMap<String, BTreeMap<i32, Offsets>>,
    pub period: TimeRange,
    pub topics: Vec<String>,
    /// Needed only if a file sink is among `sinks`.
    pub into: Option<String>,
    pub sinks: Vec<String>,
    pub overwrites: bool,
    /// Whether dedup judges anew, and not as the ledger says.
    pub dedups_anew: bool,
}

impl RangeRequest {
    pub(super) fn writes_to(&self, sink: &str) -> bool {
        self.sinks.is_empty() || self.sinks.iter().any(|chosen| chosen == sink)
    }

    pub(super) fn writes_files(&self, topology: &Topology) -> bool {
        topology.file_sinks().any(|(sink, _)| self.writes_to(&topology.nodes[sink].name))
    }

    /// The name of a sink behind a dedup that the replay writes to, leaving out file sinks.
    pub(super) fn row_sink_after_dedup<'a>(&self, topology: &'a Topology) -> Option<&'a str> {
        let mut sinks = topology.nodes.iter().enumerate().filter(|(_, node)| {
            matches!(node.kind, NodeKind::Sink(_)) && self.writes_to(&node.name)
        });
        sinks
            .find(|&(sink, _)| topology.upstream(sink).any(|node| node.is_dedup()))
            .map(|(_, node)| &*node.name)
    }

    /// The URL of the replay's ledger.
    pub(super) fn home<'a>(&'a self, admin: &'a AdminContext) -> &'a str {
        self.into.as_deref().unwrap_or(admin.home())
    }
}

pub(crate) async fn replay_range(
    reopen: impl Reopen,
    range: &RangeRequest,
) -> Result<ReplayReport> {
    let admin = reopen()?;
    let mut report = ReplayReport::default();
    check_sinks(&admin.topology, range, &mut report)?;
    let named = if range.offsets.is_empty() {
        range.topics.clone()
    } else {
        range.offsets.keys().cloned().collect()
    };
    for topic in admin.topics(&named).await? {
        if let Some(repartition) = admin.topology.repartition_through(&topic) {
            return Err(Error::settings(format!(
                "`{topic}` cannot be replayed: {}",
                trimmed(&admin.topology, repartition)
            )));
        }
        admin.require_rereadable(&topic)?;
        // Its own, since a spout that is open here could not be read there.
        let mut admin = reopen()?;
        let mut log = admin.bounds(&topic).await?;
        if admin.is_custom_spout(&topic) {
            // It does not know its end, but has at least what is committed.
            let positions = admin.stored_offsets(&topic, log.partitions()).await?.positions();
            log.latest = (0..log.partitions())
                .map(|p| positions.get(&p).map_or(0, |at| at.offset))
                .collect();
        }
        if let Some(into) = &range.into {
            refuse_live(&admin, &topic, into).await?;
        }
        let (name, plan) = find_plan(&admin, &topic, &log, range, &mut report).await?;
        if plan.offsets.is_empty() {
            report.notes.push(format!("`{topic}` has no records in that period"));
            continue;
        }
        let original = read_original_run(&admin, &topic, &log, &plan, range, &mut report).await?;
        let rewrite = note_later_writes(&reopen, &topic, &log, &plan, range).await?;
        range.into.iter().for_each(|into| divert(&mut admin.topology, into));
        let home = range.home(&admin).to_owned();
        let supply = RecordSupply::Log(log.earliest);
        let job =
            ReplayRun { topic, name, home, plan, supply, original, bypasses_dedup: false, rewrite };
        report.jobs.push(job.run(admin).await?);
    }
    Ok(report)
}

/// The same request has the same job, which is how it is resumed.
async fn find_plan(
    admin: &AdminContext,
    topic: &str,
    log: &TopicBounds,
    range: &RangeRequest,
    report: &mut ReplayReport,
) -> Result<(String, ReplayPlan)> {
    let mut sinks = range.sinks.clone();
    sinks.sort();
    let asked = range.offsets.get(topic).cloned().unwrap_or_default();
    let mut name =
        job_name((&log.id, &asked, range.period, &sinks, range.overwrites, range.dedups_anew))?;
    let store = (admin.open)(range.home(admin))?;
    let settings = &admin.options.writer_info.settings;
    let writes_files = range.writes_files(&admin.topology);
    if !writes_files {
        name = unfinished_run(admin, &store, topic, &format!("{name}-{settings}")).await?;
    }
    let layout = admin.layout(topic).replay(&name);
    if let Some(plan) = ReplayPlan::read(&*store, &layout).await? {
        if plan.settings.as_ref().is_some_and(|then| then != settings) {
            return Err(Error::fatal(format!(
                "{} has this replay of `{topic}` already, made with other settings. Give --into another URL",
                range.home(admin)
            )));
        }
        report.notes.push(format!(
            "this replay of `{topic}` was begun before; what is done is not done again"
        ));
        return Ok((name, plan));
    }
    for (&partition, offsets) in &asked {
        let (earliest, latest) = log.bounds(topic, partition)?;
        let wanted = offsets.bounds();
        if wanted.start < earliest || wanted.end > latest {
            let outside = offsets.without(&(earliest..latest).into());
            let held = Offsets::from(earliest..latest);
            let held = if held.is_empty() { "none".to_owned() } else { held.to_string() };
            let why = if wanted.start < earliest {
                "retention has removed them"
            } else {
                "they are past its end"
            };
            return Err(Error::fatal(format!(
                "{topic}:{partition} lacks offsets {outside}: {why}. It has {held}"
            )));
        }
    }
    let offsets = if asked.is_empty() {
        offsets_in(admin, topic, log, range.period, report).await?
    } else {
        asked
    };
    let overwrites_at = range.overwrites.then(|| admin.scheduler.wall_ms() * 1000);
    let mut plan = ReplayPlan {
        settings: Some(settings.clone()),
        topic_id: log.id.clone(),
        offsets,
        period: range.period,
        sinks,
        overwrites_at,
        ..ReplayPlan::default()
    };
    if !plan.offsets.is_empty() {
        refuse_unknown_verdicts(admin, log, &plan, range)?;
        refuse_overlap(admin, &*store, topic, &plan, range).await?;
        if !range.overwrites && !timestamped_sinks(&admin.topology, &plan.sinks).is_empty() {
            let id = admin.scheduler.unique_id();
            plan.shift = Some(JobLog::number_rewrite(&**admin.source(topic)?, &id).await?);
        }
        plan.store(&*store, &layout, &admin.scheduler).await?;
    }
    Ok((name, plan))
}

/// The name of the first run of a request that has not come to its end. Without files, a request may
/// be repeated, as after a change to a bolt.
async fn unfinished_run(
    admin: &AdminContext,
    store: &Arc<dyn Store>,
    topic: &str,
    request: &str,
) -> Result<String> {
    let mut number = 0;
    loop {
        number += 1;
        let name = format!("{request}-{number}");
        let layout = admin.layout(topic).replay(&name);
        let Some(plan) = ReplayPlan::read(&**store, &layout).await? else { return Ok(name) };
        let mut history = History::new(store.clone(), layout);
        while history.next().await?.is_some() {}
        if !plan.is_done(history.standing()) {
            return Ok(name);
        }
    }
}

/// Kafka finds the first record at or after a time. Late ones lie beyond it, so all is read that
/// the ledger does not rule out.
async fn offsets_in(
    admin: &AdminContext,
    topic: &str,
    log: &TopicBounds,
    period: TimeRange,
    report: &mut ReplayReport,
) -> Result<BTreeMap<i32, Offsets>> {
    if admin.is_custom_spout(topic) {
        return Err(Error::settings(format!(
            "the spout `{topic}` cannot be searched by time; give --offsets"
        )));
    }
    let at =
        |point| admin.source(topic).map(|source| source.offsets(topic, log.partitions(), point));
    let starts = at(period.since.map_or(LogPoint::Earliest, LogPoint::Time))?.await?;
    let mut ends =
        at(period.until.map_or(LogPoint::Latest, |until| LogPoint::Time(until + 1)))?.await?;
    let mut history = admin.history(topic)?;
    let mut is_cut = false;
    while let Some(history) = &mut history
        && let Some(page) = history.next().await?
    {
        let LedgerEntry::Commit(commit) = &page.entry else { continue };
        let spans = commit.partitions.iter().filter(|(_, span)| {
            page.topic_id == log.id && span.times.is_some_and(|times| period.overlaps(times))
        });
        for (&partition, span) in spans {
            let (earliest, latest) = log.bounds(topic, partition)?;
            ends[partition as usize] = ends[partition as usize].max(span.to.min(latest));
            is_cut |= span.from < earliest;
        }
    }
    report.notes.extend(
        is_cut.then(|| {
            format!("retention has removed records of `{topic}` that may be in that period")
        }),
    );
    let ledger_state = history
        .as_ref()
        .map(History::standing)
        .filter(|own| own.topic_id.as_ref() == Some(&log.id));
    let wanted = (0..).zip(starts.into_iter().zip(ends)).map(|(partition, (start, end))| {
        let known = ledger_state
            .and_then(|own| own.positions.get(&partition))
            .map_or(start, |at| at.offset.max(start));
        (partition, Offsets::from_iter([start..end, known..log.latest[partition as usize]]))
    });
    Ok(wanted.filter(|(_, offsets)| !offsets.is_empty()).collect())
}

pub(super) async fn read_original_run(
    admin: &AdminContext,
    topic: &str,
    log: &TopicBounds,
    plan: &ReplayPlan,
    range: &RangeRequest,
    report: &mut ReplayReport,
) -> Result<OriginalRun> {
    let mut original = OriginalRun::default();
    let mut history = admin.history(topic)?;
    // A copy that was dropped would overwrite the row that was kept, so rows keep the first verdicts.
    let writes_rows = range.row_sink_after_dedup(&admin.topology).is_some();
    let trusts = |commit: &CommitEntry| {
        !range.dedups_anew
            && (writes_rows || commit.by.settings == admin.options.writer_info.settings)
    };
    while let Some(history) = &mut history
        && let Some(page) = history.next().await?
    {
        original.learn(&admin.topology, plan, &page, trusts);
    }
    for &partition in plan.offsets.keys().filter(|_| !admin.is_custom_spout(topic)) {
        let first = plan.bounds(partition).start;
        if !original.has_commit_of((partition, first)) {
            original
                .lead_ins
                .insert(partition, lead_in(admin, topic, log, partition, first).await?);
        }
    }
    let mut dedups = admin.topology.nodes.iter().enumerate().filter(|(_, node)| node.is_dedup());
    if let Some((_, dedup)) = dedups.find(|&(dedup, _)| !original.has_verdicts(dedup)) {
        report.notes.push(format!(
            "`{}` starts empty, so it lets through what repeats a record before the range",
            dedup.name
        ));
    }
    let mut expiries = admin.topology.nodes.iter().enumerate().filter(|(_, node)| node.expires);
    if let Some((_, expiry)) = expiries.find(|&(expiry, _)| !original.has_verdicts(expiry)) {
        report
            .notes
            .push(format!("no ledger tells what `{}` dropped, so it drops nothing", expiry.name));
    }
    Ok(original)
}

/// Sinks with different URLs get a folder each, since their paths may be the same.
pub(super) fn diverted(topology: &Topology, sink: NodeId, into: &str) -> String {
    let has_several = topology.file_urls().len() > 1;
    if has_several { format!("{into}/{}", topology.nodes[sink].name) } else { into.to_owned() }
}

fn divert(topology: &mut Topology, into: &str) {
    for (sink, url) in Vec::from_iter(
        topology.file_sinks().map(|(sink, _)| (sink, diverted(topology, sink, into))),
    ) {
        if let Some(spec) = topology.nodes[sink].file_spec_mut() {
            spec.url = url;
        }
    }
}

/// The same request must find its job again, also in a later release.
fn job_name(
    request: (&str, &BTreeMap<i32, Offsets>, TimeRange, &[String], bool, bool),
) -> Result<String> {
    Ok(format!("range-{:016x}", xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&request)?)))
}

#[test]
fn the_name_of_a_job_stays_the_same() {
    let offsets = [(0, Offsets::from(3..9))].into();
    let period = TimeRange { since: Some(1), until: None };
    assert_eq!(
        job_name(("id", &offsets, period, &["files".into()], true, false)).unwrap(),
        "range-9095cd7a952ebc49"
    );
}
