//! `adopt`: tells a topology that what is stored under its name is its own, although it now writes
//! elsewhere. Also the check by which `validate` finds that a worker would ask for that.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::seek::{Move, Target};
use super::{AdminContext, seek};
use crate::base::{Error, Result};
use crate::engine::resume::{JobLog, recreated};
use crate::lake::ledger::{AdoptEntry, Ledger, LedgerEntry, LedgerState};
use crate::lake::recovery::ledger_check::LedgerCheck;
use crate::spi::source::LogPoint;

const TOPICS_AT_ONCE: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct Request {
    /// Whether to read every topic again from its start, with empty state.
    pub starts_again: bool,
    pub reason: String,
    /// Without it, nothing changes.
    pub executes: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Adopted {
    /// Whether a worker would have refused to start.
    pub was_needed: bool,
    pub moves: Vec<Move>,
    pub executed: bool,
}

/// Fails with the error that a worker would stop with because of what is stored.
pub(crate) async fn check_resumable(site: &AdminContext) -> Result<()> {
    for spout in site.topology.resuming_spouts() {
        JobLog::read(&*site.connections[spout].source)
            .await?
            .check(&site.topology, &site.options)?;
    }
    let topics = site.topics(&[]).await?;
    let checks = stream::iter(&topics).map(|topic| check_topic(site, topic));
    checks.buffered(TOPICS_AT_ONCE).try_collect().await
}

async fn check_topic(site: &AdminContext, topic: &str) -> Result<()> {
    let Some(log) = site.peek(topic).await? else { return Ok(()) };
    let stored = site.stored_offsets(topic, log.partitions()).await?;
    let ledger = site.ledger(topic).await?;
    let standing = ledger.as_ref().map(Ledger::standing);
    let identity = stored.identify(standing, &log.id).ok_or_else(|| recreated(topic))?;
    let Some(standing) = standing else { return Ok(()) };
    let check = LedgerCheck {
        topology: &site.topology,
        open: &site.open,
        ledger_url: site.home(),
        allows_new_url: site.options.allows_orphans,
    };
    check.run(topic, &identity, &stored, standing).await
}

pub(crate) async fn adopt(site: &AdminContext, request: &Request) -> Result<Adopted> {
    let mut adopted = Adopted { executed: request.executes, ..Adopted::default() };
    let mut refusing_sources = Vec::new();
    for spout in site.topology.resuming_spouts() {
        let source = &*site.connections[spout].source;
        let log = JobLog::read(source).await?;
        if log.has_other_job(&site.topology)
            && let members @ 1.. = source.members(None).await?
        {
            return Err(Error::fatal(format!(
                "the group has {members} members, which write elsewhere and would keep a part of the records. Stop them first"
            )));
        }
        refusing_sources.extend(log.objection(&site.topology).map(|_| source));
    }
    adopted.was_needed = !refusing_sources.is_empty();
    let topics = site.topics_and_repartitions(&[]).await?;
    let is_read_again =
        |topic: &str| request.starts_again && site.topology.repartition_through(topic).is_none();
    topics
        .iter()
        .filter(|topic| is_read_again(topic))
        .try_for_each(|topic| site.need_past(topic))?;
    for topic in topics.iter().filter(|topic| is_read_again(topic)) {
        refuse_to_file_twice(site, topic, !refusing_sources.is_empty()).await?;
    }
    let mut to_seek = Vec::new();
    for topic in &topics {
        let was_behind =
            adopt_topic(site, topic, is_read_again(topic), request, &mut adopted.moves).await?;
        adopted.was_needed |= was_behind;
        // A topic whose ledger is in order has its files, unless the whole job is a new one.
        if is_read_again(topic) && (was_behind || !refusing_sources.is_empty()) {
            to_seek.push(topic.clone());
        }
    }
    for moved in adopted.moves.iter_mut().filter(|moved| !to_seek.contains(&moved.topic)) {
        moved.to = moved.from.unwrap_or(moved.to);
        moved.empties_state = false;
    }
    if !request.executes {
        return Ok(adopted);
    }
    for source in refusing_sources {
        JobLog::adopt(source, &site.topology).await?;
    }
    if !to_seek.is_empty() {
        let target = Target::Point(LogPoint::Earliest);
        let reason = request.reason.clone();
        let again =
            seek::Request { topics: to_seek, target, reason, executes: true, ..Default::default() };
        seek::seek(site, &again).await?;
    }
    Ok(adopted)
}

/// Fails if the topic would be read again into a folder that has files of it.
async fn refuse_to_file_twice(
    site: &AdminContext,
    topic: &str,
    is_job_refused: bool,
) -> Result<()> {
    let (Some(mut history), Some(log)) = (site.history(topic)?, site.peek(topic).await?) else {
        return Ok(());
    };
    let mut has_files = false;
    while let Some(page) = history.next().await? {
        has_files |= page.topic_id == log.id && !page.entry.files().is_empty();
    }
    let stored = site.stored_offsets(topic, log.partitions()).await?;
    let is_behind = stored.first_missing_from(history.standing(), site.home(), false).is_some();
    if has_files && (is_job_refused || is_behind) {
        return Err(Error::fatal(format!(
            "{} has files of `{topic}`, which would then be there twice. Empty that folder first, or go \
             on with `adopt --execute`, and get the earlier records with `replay --into`",
            site.home()
        )));
    }
    Ok(())
}

/// Brings a topic's ledger up to its stored offsets. Says whether it was behind them.
async fn adopt_topic(
    site: &AdminContext,
    topic: &str,
    starts_again: bool,
    request: &Request,
    moves: &mut Vec<Move>,
) -> Result<bool> {
    if !site.is_own(topic) && site.peek(topic).await?.is_none() {
        return Ok(false);
    }
    let log = site.open_log(topic).await?;
    let stored = site.stored_offsets(topic, log.partitions()).await?;
    let mut ledger = site.ledger(topic).await?;
    // A recreated topic has no positions to go on from, and needs a seek.
    let Some(identity) = stored.identify(ledger.as_ref().map(Ledger::standing), &log.id) else {
        return Ok(starts_again);
    };
    let empties_state = starts_again && site.topology.has_state(site.spout(topic)?);
    for (partition, position) in stored.positions() {
        let to = if starts_again { log.earliest[partition as usize] } else { position.offset };
        moves.push(Move {
            topic: topic.to_owned(),
            partition,
            from: Some(position.offset),
            to,
            empties_state,
        });
    }
    let is_behind = |ledger: &&mut Ledger| {
        stored.first_missing_from(ledger.standing(), site.home(), false).is_some()
    };
    let Some(ledger) = ledger.as_mut().filter(is_behind) else { return Ok(false) };
    let entry = |standing: &LedgerState| {
        let mut positions = stored.ahead_of(standing);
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
