//! Turns the request for a range replay into a stored plan, or finds the plan that an earlier run
//! of the same request stored. `range` calls this for each topic. A plan fixes the offsets to
//! replay, so a resumed run reads the same records even if the topic has grown.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::range_checks::{refuse_overlap, refuse_unknown_decisions};
use super::rewrite::timestamped_sinks;
use super::{RangeRequest, ReplayPlan, ReplayReport};
use crate::base::{Error, Result};
use crate::engine::resume::JobLog;
use crate::lake::ledger::{History, LedgerEntry};
use crate::ops::context::TopicBounds;
use crate::ops::{AdminContext, TimeRange};
use crate::spi::source::LogPoint;
use crate::stores::Store;
use crate::tracking::Offsets;

/// Returns the name and the plan of the replay. The name is a hash of the request, so repeating a
/// command finds the stored plan and resumes it. A finished replay that writes no files gets a new
/// plan instead. A plan without offsets is returned but not stored.
pub(super) async fn find_or_make_plan(
    admin: &AdminContext,
    topic: &str,
    bounds: &TopicBounds,
    range: &RangeRequest,
    report: &mut ReplayReport,
) -> Result<(String, ReplayPlan)> {
    let mut sinks = range.sinks.clone();
    sinks.sort();
    let asked = range.offsets.get(topic).cloned().unwrap_or_default();
    let mut name =
        job_name((&bounds.id, &asked, range.period, &sinks, range.overwrites, range.dedups_anew))?;
    let store = (admin.open)(range.home(admin))?;
    let settings = &admin.options.writer_info.settings;
    let writes_files = range.writes_files(&admin.topology);
    if !writes_files {
        name = unfinished_run(admin, &store, topic, &format!("{name}-{settings}")).await?;
    }
    let layout = admin.layout(topic).replay(&name);
    if let Some(plan) = ReplayPlan::read(&*store, &layout).await? {
        if plan.settings.as_ref().is_some_and(|original| original != settings) {
            return Err(Error::fatal(format!(
                "{} has this replay of `{topic}` already, made with other settings. Give --into another URL",
                range.home(admin)
            )));
        }
        report.notes.push(format!(
            "this replay of `{topic}` was begun before; it resumes where it stopped"
        ));
        return Ok((name, plan));
    }
    check_offsets_exist(topic, bounds, &asked)?;

    let offsets = if asked.is_empty() {
        offsets_in(admin, topic, bounds, range.period, report).await?
    } else {
        asked
    };
    let overwrites_at = range.overwrites.then(|| admin.scheduler.wall_ms() * 1000);
    let mut plan = ReplayPlan {
        settings: Some(settings.clone()),
        topic_id: bounds.id.clone(),
        offsets,
        period: range.period,
        sinks,
        overwrites_at,
        ..ReplayPlan::default()
    };
    if !plan.offsets.is_empty() {
        refuse_unknown_decisions(admin, topic, bounds, &plan, range)?;
        refuse_overlap(admin, &*store, topic, &plan, range).await?;
        if !range.overwrites && !timestamped_sinks(&admin.topology, &plan.sinks).is_empty() {
            let id = admin.scheduler.unique_id();
            plan.shift = Some(JobLog::number_rewrite(&**admin.source(topic)?, &id).await?);
        }
        plan.store(&*store, &layout, &admin.scheduler).await?;
    }
    Ok((name, plan))
}

/// Fails unless the topic holds all offsets that were asked for.
fn check_offsets_exist(
    topic: &str,
    bounds: &TopicBounds,
    asked: &BTreeMap<i32, Offsets>,
) -> Result<()> {
    for (&partition, offsets) in asked {
        let (earliest, latest) = bounds.of_partition(topic, partition)?;
        let wanted = offsets.bounds();
        let why = if wanted.start < earliest {
            "retention has removed those offsets"
        } else if wanted.end > latest {
            "those offsets are past the end of the partition"
        } else {
            continue;
        };
        let held = Offsets::from(earliest..latest);
        let outside = offsets.without(&held);
        let held = if held.is_empty() { "no messages".to_owned() } else { held.in_words() };
        return Err(Error::fatal(format!(
            "{topic}:{partition} lacks {}: {why}. The partition has {held}",
            outside.in_words()
        )));
    }
    Ok(())
}

/// Returns the name of the first numbered run of `request` that has not finished. A replay that
/// writes no files may be repeated, for example after a fix to a bolt, and each repetition gets the
/// next number.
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
        if !plan.is_done(history.state()) {
            return Ok(name);
        }
    }
}

/// Returns the offsets that may hold records of `period`.
///
/// Kafka finds the first record at or after a time, but late records may come after the end of the
/// period. So the result also has the commits that the ledger shows to have records of the period,
/// and all uncommitted offsets.
async fn offsets_in(
    admin: &AdminContext,
    topic: &str,
    bounds: &TopicBounds,
    period: TimeRange,
    report: &mut ReplayReport,
) -> Result<BTreeMap<i32, Offsets>> {
    if admin.is_custom_spout(topic) {
        return Err(Error::settings(format!(
            "the spout `{topic}` cannot be searched by time; give --offsets"
        )));
    }
    let source = admin.source(topic)?;
    let start_point = period.since.map_or(LogPoint::Earliest, LogPoint::Time);
    let end_point = period.until.map_or(LogPoint::Latest, |until| LogPoint::Time(until + 1));
    let starts = source.offsets(topic, bounds.partitions(), start_point).await?;
    let mut ends = source.offsets(topic, bounds.partitions(), end_point).await?;

    let mut history = admin.history(topic)?;
    let mut has_lost_records = false;
    while let Some(history) = &mut history
        && let Some(history_entry) = history.next().await?
    {
        let LedgerEntry::Commit(commit) = &history_entry.entry else { continue };
        let spans = commit.partitions.iter().filter(|(_, span)| {
            history_entry.topic_id == bounds.id
                && span.times.is_some_and(|times| period.overlaps(times))
        });
        for (&partition, span) in spans {
            let (earliest, latest) = bounds.of_partition(topic, partition)?;
            ends[partition as usize] = ends[partition as usize].max(span.to.min(latest));
            has_lost_records |= span.from < earliest;
        }
    }
    if has_lost_records {
        report
            .notes
            .push(format!("retention has removed records of `{topic}` that may be in that period"));
    }

    let ledger_state = history
        .as_ref()
        .map(History::state)
        .filter(|state| state.topic_id.as_ref() == Some(&bounds.id));
    let wanted = (0..).zip(starts.into_iter().zip(ends)).map(|(partition, (start, end))| {
        let uncommitted_from = ledger_state
            .and_then(|state| state.positions.get(&partition))
            .map_or(start, |at| at.offset.max(start));
        (
            partition,
            Offsets::from_iter([start..end, uncommitted_from..bounds.latest[partition as usize]]),
        )
    });
    Ok(wanted.filter(|(_, offsets)| !offsets.is_empty()).collect())
}

/// Hashes a request: its topic id, offsets, time range, sinks, `--overwrite` and `--dedup-anew`.
/// The hash must never change, so that a later release can resume the replay.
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
