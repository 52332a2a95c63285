//! `adopt`: tells a topology that what is stored under its name is its own, although it now writes
//! elsewhere. Also the check by which `validate` finds that a worker would ask for that.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::seek::{OffsetMove, SeekTarget};
use super::{AdminContext, seek};
use crate::base::{Error, Result};
use crate::engine::resume::{JobLog, recreated};
use crate::lake::ledger::{AdoptEntry, Ledger, LedgerEntry, LedgerState};
use crate::lake::recovery::ledger_check::LedgerCheck;
use crate::spi::source::LogPoint;

const TOPICS_AT_ONCE: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct AdoptRequest {
    /// Whether to read every topic again from its start, with empty state.
    pub starts_again: bool,
    pub reason: String,
    /// Without it, nothing changes.
    pub executes: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct AdoptReport {
    /// Whether a worker would have refused to start.
    pub was_needed: bool,
    pub moves: Vec<OffsetMove>,
    pub executed: bool,
}

/// Fails with the error that a worker would stop with because of what is stored.
pub(crate) async fn check_resumable(admin: &AdminContext) -> Result<()> {
    for spout in admin.topology.resuming_spouts() {
        JobLog::read(&*admin.connections[spout].source)
            .await?
            .check(&admin.topology, &admin.options)?;
    }
    let topics = admin.topics(&[]).await?;
    let checks = stream::iter(&topics).map(|topic| check_topic(admin, topic));
    checks.buffered(TOPICS_AT_ONCE).try_collect().await
}

async fn check_topic(admin: &AdminContext, topic: &str) -> Result<()> {
    let Some(log) = admin.peek_bounds(topic).await? else { return Ok(()) };
    let stored = admin.stored_offsets(topic, log.partitions()).await?;
    let ledger = admin.ledger(topic).await?;
    let ledger_state = ledger.as_ref().map(Ledger::standing);
    let identity = stored.identify(ledger_state, &log.id).ok_or_else(|| recreated(topic))?;
    let Some(ledger_state) = ledger_state else { return Ok(()) };
    let check = LedgerCheck {
        topology: &admin.topology,
        open: &admin.open,
        ledger_url: admin.home(),
        allows_new_url: admin.options.allows_orphans,
    };
    check.run(topic, &identity, &stored, ledger_state).await
}

pub(crate) async fn adopt(admin: &AdminContext, request: &AdoptRequest) -> Result<AdoptReport> {
    let mut report = AdoptReport { executed: request.executes, ..AdoptReport::default() };
    let mut refusing_sources = Vec::new();
    for spout in admin.topology.resuming_spouts() {
        let source = &*admin.connections[spout].source;
        let log = JobLog::read(source).await?;
        if log.has_other_job(&admin.topology)
            && let members @ 1.. = source.members(None).await?
        {
            return Err(Error::fatal(format!(
                "the group has {members} members, which write elsewhere and would keep a part of the records. Stop them first"
            )));
        }
        refusing_sources.extend(log.objection(&admin.topology).map(|_| source));
    }
    report.was_needed = !refusing_sources.is_empty();
    let topics = admin.topics_and_repartitions(&[]).await?;
    let is_read_again =
        |topic: &str| request.starts_again && admin.topology.repartition_through(topic).is_none();
    topics
        .iter()
        .filter(|topic| is_read_again(topic))
        .try_for_each(|topic| admin.require_rereadable(topic))?;
    for topic in topics.iter().filter(|topic| is_read_again(topic)) {
        refuse_duplicate_files(admin, topic, !refusing_sources.is_empty()).await?;
    }
    let mut to_seek = Vec::new();
    for topic in &topics {
        let was_behind =
            adopt_topic(admin, topic, is_read_again(topic), request, &mut report.moves).await?;
        report.was_needed |= was_behind;
        // A topic whose ledger is in order has its files, unless the whole job is a new one.
        if is_read_again(topic) && (was_behind || !refusing_sources.is_empty()) {
            to_seek.push(topic.clone());
        }
    }
    for moved in report.moves.iter_mut().filter(|moved| !to_seek.contains(&moved.topic)) {
        moved.to = moved.from.unwrap_or(moved.to);
        moved.empties_state = false;
    }
    if !request.executes {
        return Ok(report);
    }
    for source in refusing_sources {
        JobLog::adopt(source, &admin.topology).await?;
    }
    if !to_seek.is_empty() {
        let target = SeekTarget::Point(LogPoint::Earliest);
        let reason = request.reason.clone();
        let again = seek::SeekRequest {
            topics: to_seek,
            target,
            reason,
            executes: true,
            ..Default::default()
        };
        seek::seek(admin, &again).await?;
    }
    Ok(report)
}

/// Fails if the topic would be read again into a folder that has files of it.
async fn refuse_duplicate_files(
    admin: &AdminContext,
    topic: &str,
    is_job_refused: bool,
) -> Result<()> {
    let (Some(mut history), Some(log)) = (admin.history(topic)?, admin.peek_bounds(topic).await?)
    else {
        return Ok(());
    };
    let mut has_files = false;
    while let Some(page) = history.next().await? {
        has_files |= page.topic_id == log.id && !page.entry.files().is_empty();
    }
    let stored = admin.stored_offsets(topic, log.partitions()).await?;
    let is_behind = stored.first_missing_from(history.standing(), admin.home(), false).is_some();
    if has_files && (is_job_refused || is_behind) {
        return Err(Error::fatal(format!(
            "{} has files of `{topic}`, which would then be there twice. Empty that folder first, or go \
             on with `adopt --execute`, and get the earlier records with `replay --into`",
            admin.home()
        )));
    }
    Ok(())
}

/// Brings a topic's ledger up to its stored offsets. Says whether it was behind them.
async fn adopt_topic(
    admin: &AdminContext,
    topic: &str,
    starts_again: bool,
    request: &AdoptRequest,
    moves: &mut Vec<OffsetMove>,
) -> Result<bool> {
    if !admin.is_custom_spout(topic) && admin.peek_bounds(topic).await?.is_none() {
        return Ok(false);
    }
    let log = admin.open_bounds(topic).await?;
    let stored = admin.stored_offsets(topic, log.partitions()).await?;
    let mut ledger = admin.ledger(topic).await?;
    // A recreated topic has no positions to go on from, and needs a seek.
    let Some(identity) = stored.identify(ledger.as_ref().map(Ledger::standing), &log.id) else {
        return Ok(starts_again);
    };
    let empties_state = starts_again && admin.topology.has_state(admin.spout(topic)?);
    for (partition, position) in stored.positions() {
        let to = if starts_again { log.earliest[partition as usize] } else { position.offset };
        moves.push(OffsetMove {
            topic: topic.to_owned(),
            partition,
            from: Some(position.offset),
            to,
            empties_state,
        });
    }
    let is_behind = |ledger: &&mut Ledger| {
        stored.first_missing_from(ledger.standing(), admin.home(), false).is_some()
    };
    let Some(ledger) = ledger.as_mut().filter(is_behind) else { return Ok(false) };
    let entry = |ledger_state: &LedgerState| {
        let mut positions = stored.ahead_of(ledger_state);
        // In the same entry, so that no worker can begin at the stored offsets in between.
        for (&partition, position) in positions.iter_mut().filter(|_| starts_again) {
            *position = position.after_seek(log.earliest[partition as usize], false);
        }
        Ok(LedgerEntry::Adopt(AdoptEntry {
            topic_id: identity.id.clone(),
            positions,
            reason: request.reason.clone(),
        }))
    };
    if request.executes {
        ledger.append_with(entry).await?;
    }
    Ok(true)
}
