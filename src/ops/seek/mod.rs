//! Moves positions: in the ledger if there is one, and else in the group.

pub(crate) mod connect;

use std::collections::BTreeMap;

use serde::Serialize;

use super::AdminContext;
use super::context::TopicBounds;
use super::lead_in::write_timestamp_before;
use crate::base::{Error, Result};
use crate::engine::OffsetMetadata;
use crate::engine::resume::{JobLog, StoredOffsets, ledger_is_behind};
use crate::lake::ledger::{AdoptEntry, Ledger, LedgerEntry, LedgerState, SeekEntry};
use crate::spi::source::{LogPoint, OPEN_END, TopicIdentity};
use crate::tracking::Position;

#[derive(Clone, Default)]
pub(crate) enum SeekTarget {
    /// For a seek that only empties the state.
    #[default]
    Stay,
    Point(LogPoint),
    Offset(i64),
    /// Where another consumer group has come to.
    Group(String),
    /// Where Kafka Connect's files under this URL end.
    Connect(String),
}

#[derive(Clone, Default)]
pub(crate) struct SeekRequest {
    /// All, where there is none.
    pub topics: Vec<String>,
    pub partitions: Vec<i32>,
    pub target: SeekTarget,
    pub empties_state: bool,
    pub reason: String,
    /// Without it, nothing changes.
    pub executes: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct SeekReport {
    pub moves: Vec<OffsetMove>,
    pub executed: bool,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct OffsetMove {
    pub topic: String,
    pub partition: i32,
    /// None where it has no position in this topic.
    pub from: Option<i64>,
    pub to: i64,
    pub empties_state: bool,
}

/// One topic's part of a seek.
struct TopicSeek {
    topic: String,
    log: TopicBounds,
    identity: TopicIdentity,
    ledger: Option<Ledger>,
    /// Positions that were committed before the topology had this ledger.
    unadopted: BTreeMap<i32, Position>,
    before: BTreeMap<i32, Position>,
    offsets: BTreeMap<i32, i64>,
}

pub(crate) async fn seek(admin: &AdminContext, request: &SeekRequest) -> Result<SeekReport> {
    let topics = admin.topics(&request.topics).await?;
    let mut report = SeekReport::default();
    let mut changes = Vec::new();
    if topics.len() > 1
        && (matches!(request.target, SeekTarget::Offset(_)) || !request.partitions.is_empty())
    {
        return Err(Error::settings("the topology reads several topics; name one with --topic"));
    }
    for topic in topics {
        let change = plan(admin, topic, request, &mut report).await?;
        for repartition in admin
            .topology
            .repartitions
            .iter()
            .filter(|repartition| admin.topology.sends_to(&change.topic, repartition))
        {
            let name = &admin.topology.nodes[repartition.sender].name;
            report.notes.push(format!("what has crossed `{name}` and is read again will cross again, even if it was not committed. Stop the workers in good order first"));
        }
        let has_state = admin.topology.has_state(admin.spout(&change.topic)?);
        report.moves.extend(change.offsets.iter().map(|(&partition, &to)| {
            let from = change.before.get(&partition).map(|before| before.offset);
            let empties_state =
                has_state && from.is_some_and(|from| request.empties_state || to < from);
            OffsetMove { topic: change.topic.clone(), partition, from, to, empties_state }
        }));
        changes.push(change);
    }
    for change in changes.into_iter().filter(|_| request.executes) {
        execute(admin, change, request).await?;
    }
    Ok(SeekReport { executed: request.executes, ..report })
}

async fn plan(
    admin: &AdminContext,
    topic: String,
    request: &SeekRequest,
    report: &mut SeekReport,
) -> Result<TopicSeek> {
    let log = admin.bounds(&topic).await?;
    let stored = admin.stored_offsets(&topic, log.partitions()).await?;
    let ledger = admin.ledger(&topic).await?;
    // The positions under this name may be another job's.
    let job_log = JobLog::read(&**admin.source(&topic)?).await?;
    if job_log.has_other_job(&admin.topology) {
        job_log.check(&admin.topology, &admin.options)?;
    }
    let ledger_state = ledger.as_ref().map(Ledger::standing);
    // The offsets of a deleted topic mean nothing, whatever has become of its ledger.
    let stored = match stored.identity() {
        Some(known) if ledger_state.is_some() && !known.matches(&log.id) => {
            StoredOffsets::default()
        }
        _ => stored,
    };
    if let Some(lost) = ledger_state
        .and_then(|ledger_state| stored.first_missing_from(ledger_state, admin.home(), false))
    {
        return Err(ledger_is_behind(&topic, lost, admin.home()));
    }
    let unadopted =
        ledger_state.map(|ledger_state| stored.ahead_of(ledger_state)).unwrap_or_default();
    let (known, mut before) = match ledger_state {
        Some(ledger_state) => {
            let mut positions = ledger_state.positions.clone();
            positions.extend(unadopted.clone());
            (ledger_state.identity().or(stored.identity()), positions)
        }
        None => (stored.identity(), stored.positions()),
    };
    let known_id = known.as_ref().map(|known| known.id.clone());
    let identity =
        known.filter(|known| known.id == log.id).unwrap_or_else(|| TopicIdentity::new(&log.id));
    if ledger.is_none()
        && let members @ 1.. = admin.source(&topic)?.members(None).await?
    {
        let busy = format!(
            "the group has {members} members. Without a file sink, a seek needs all workers to be stopped"
        );
        if request.executes {
            return Err(Error::fatal(busy));
        }
        report.notes.push(busy);
    }
    if ledger.is_none() && admin.is_custom_spout(&topic) {
        report.notes.push(format!(
            "a worker that is running cannot be seen, and would undo the seek of `{topic}`"
        ));
    }
    let is_new = known_id.as_ref().map_or(ledger.is_some(), |known| *known != log.id);
    if is_new {
        before.clear();
        report.notes.extend(
            known_id.map(|_| format!("`{topic}` was recreated; from now on the new one is read")),
        );
    }
    if is_new && (!request.partitions.is_empty() || matches!(request.target, SeekTarget::Stay)) {
        return Err(Error::settings(format!(
            "`{topic}` has no positions yet, so all its partitions need one. Give --to, and leave out --partition"
        )));
    }
    let mut offsets = targets(admin, &topic, &log, &before, request, report).await?;
    request.partitions.iter().try_for_each(|&partition| log.bounds(&topic, partition).map(drop))?;
    offsets.retain(|partition, _| {
        request.partitions.is_empty() || request.partitions.contains(partition)
    });
    for (&partition, &offset) in
        offsets.iter().filter(|_| !matches!(request.target, SeekTarget::Stay))
    {
        if before.get(&partition).is_some_and(|before| offset < before.offset) {
            admin.require_rereadable(&topic)?;
        }
        let (earliest, latest) = log.bounds(&topic, partition)?;
        if !(earliest..=latest).contains(&offset) {
            return Err(Error::fatal(format!(
                "{topic}:{partition} cannot go to offset {offset}, since it holds {earliest} up to {latest}. Choose other partitions with --partition, or move to `earliest` or `latest`"
            )));
        }
    }
    Ok(TopicSeek { topic, log, identity, ledger, unadopted, before, offsets })
}

async fn targets(
    admin: &AdminContext,
    topic: &str,
    log: &TopicBounds,
    before: &BTreeMap<i32, Position>,
    request: &SeekRequest,
    report: &mut SeekReport,
) -> Result<BTreeMap<i32, i64>> {
    let source = admin.source(topic)?;
    let partitions = log.partitions();
    let (mut found, whose): (BTreeMap<i32, i64>, _) = match &request.target {
        SeekTarget::Stay => {
            return Ok(before.iter().map(|(&partition, at)| (partition, at.offset)).collect());
        }
        SeekTarget::Offset(offset) => {
            return Ok((0..partitions).map(|partition| (partition, *offset)).collect());
        }
        SeekTarget::Point(point)
            if *point != LogPoint::Earliest && log.latest.contains(&OPEN_END) =>
        {
            return Err(Error::settings(format!(
                "the spout `{topic}` knows neither its end nor times; give an offset"
            )));
        }
        SeekTarget::Point(point) => {
            return Ok((0..).zip(source.offsets(topic, partitions, *point).await?).collect());
        }
        SeekTarget::Group(group) => {
            if let members @ 1.. = source.members(Some(group)).await? {
                return Err(Error::fatal(format!(
                    "the group `{group}` has {members} members, and would read on. Stop them first"
                )));
            }
            let stored = (0..).zip(source.committed_by(group, topic, partitions).await?);
            (
                stored
                    .filter_map(|(partition, stored)| Some((partition, stored?.offset)))
                    .collect(),
                format!("the group `{group}`"),
            )
        }
        SeekTarget::Connect(url) => (connect::positions(admin, url, topic).await?, url.clone()),
    };
    if found.is_empty() {
        return Err(Error::fatal(format!(
            "{whose} has nothing of `{topic}`. Check the name, or leave that topic out with --topic"
        )));
    }
    for (partition, &earliest) in (0..).zip(&log.earliest) {
        found.entry(partition).or_insert_with(|| {
            report.notes.push(format!(
                "{whose} has nothing of {topic}:{partition}, so it is read from its start"
            ));
            earliest
        });
    }
    Ok(found)
}

/// For the partitions whose checkpoint is emptied, the write timestamp to go on from. Rows that are
/// written again must replace those from before, and later rows those in turn.
async fn write_timestamps(
    admin: &AdminContext,
    change: &TopicSeek,
    request: &SeekRequest,
) -> Result<BTreeMap<i32, i64>> {
    let TopicSeek { topic, log, before, offsets, .. } = change;
    let mut found = BTreeMap::new();
    if admin.topology.timestamped_sinks().next().is_none() || admin.is_custom_spout(topic) {
        return Ok(found);
    }
    let mut shift = None;
    for (&partition, &offset) in offsets {
        let Some(old) = before.get(&partition) else { continue };
        if offset < old.offset {
            let shift = match shift {
                Some(shift) => shift,
                None => *shift.insert(
                    JobLog::number_rewrite(&**admin.source(topic)?, &admin.scheduler.unique_id())
                        .await?,
                ),
            };
            found.insert(
                partition,
                write_timestamp_before(admin, topic, log, partition, offset).await? + shift,
            );
        } else if request.empties_state {
            found.insert(partition, old.checkpoint.write_timestamp);
        }
    }
    Ok(found)
}

async fn execute(admin: &AdminContext, change: TopicSeek, request: &SeekRequest) -> Result<()> {
    let write_timestamps = write_timestamps(admin, &change, request).await?;
    let TopicSeek { topic, log, identity, ledger, unadopted, before, offsets } = change;
    if let Some(mut ledger) = ledger {
        // A worker would otherwise adopt them after the seek, and so undo it.
        if !unadopted.is_empty() {
            let reason = request.reason.clone();
            ledger
                .append(&LedgerEntry::Adopt(AdoptEntry {
                    topic_id: log.id.clone(),
                    positions: unadopted,
                    reason,
                }))
                .await?;
        }
        let entry = |ledger_state: &LedgerState| {
            let mut offsets = offsets.clone();
            // A worker may have committed since the plan, and a seek forward must not become one back.
            for (partition, offset) in &mut offsets {
                let (Some(then), Some(now)) =
                    (before.get(partition), ledger_state.positions.get(partition))
                else {
                    continue;
                };
                match request.target {
                    SeekTarget::Stay => *offset = now.offset,
                    _ if !(then.offset..now.offset).contains(offset) => {}
                    SeekTarget::Point(LogPoint::Latest) => *offset = now.offset,
                    _ => {
                        return Err(Error::fatal(format!(
                            "a worker has just passed offset {offset} of {topic}:{partition}; look at the preview again"
                        )));
                    }
                }
            }
            let topic_id = log.id.clone();
            let reason = request.reason.clone();
            Ok(LedgerEntry::Seek(SeekEntry {
                topic_id,
                offsets,
                empties_state: request.empties_state,
                reason,
                write_timestamps: write_timestamps.clone(),
            }))
        };
        return ledger.append_with(entry).await.map(drop);
    }
    let mut mark = OffsetMetadata::new(&admin.topology.name, &identity, log.partitions(), None);
    mark.is_released = true;
    let stored = offsets.iter().map(|(&partition, &offset)| {
        let old = before.get(&partition).copied().unwrap_or_default();
        let mut position = old.after_seek(offset, !request.empties_state);
        if let Some(&write_timestamp) = write_timestamps.get(&partition) {
            position.checkpoint.write_timestamp = write_timestamp;
        }
        Ok((partition, mark.at(position)?))
    });
    let stored: BTreeMap<_, _> = stored.collect::<Result<_>>()?;
    let source = admin.source(&topic)?;
    source.reset(&topic, stored.clone()).await?;
    source.back_up(&topic, stored).await
}
