//! Moves positions: in the ledger if there is one, and else in the group.

pub(crate) mod connect;

use std::collections::BTreeMap;

use serde::Serialize;

use super::AdminContext;
use super::context::Log;
use super::lead_in::write_timestamp_before;
use crate::base::{Error, Result};
use crate::engine::OffsetMetadata;
use crate::engine::resume::{JobLog, StoredOffsets, ledger_is_behind};
use crate::lake::ledger::{AdoptEntry, Ledger, LedgerEntry, LedgerState, SeekEntry};
use crate::spi::source::{LogPoint, OPEN_END, TopicIdentity};
use crate::tracking::Position;

#[derive(Clone, Default)]
pub(crate) enum Target {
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
pub(crate) struct Request {
    /// All, where there is none.
    pub topics: Vec<String>,
    pub partitions: Vec<i32>,
    pub target: Target,
    pub empties_state: bool,
    pub reason: String,
    /// Without it, nothing changes.
    pub executes: bool,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Sought {
    pub moves: Vec<Move>,
    pub executed: bool,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Move {
    pub topic: String,
    pub partition: i32,
    /// None where it has no position in this topic.
    pub from: Option<i64>,
    pub to: i64,
    pub empties_state: bool,
}

/// One topic's part of a seek.
struct Change {
    topic: String,
    log: Log,
    identity: TopicIdentity,
    ledger: Option<Ledger>,
    /// Positions that were committed before the topology had this ledger.
    unadopted: BTreeMap<i32, Position>,
    before: BTreeMap<i32, Position>,
    offsets: BTreeMap<i32, i64>,
}

pub(crate) async fn seek(site: &AdminContext, request: &Request) -> Result<Sought> {
    let topics = site.topics(&request.topics).await?;
    let mut sought = Sought::default();
    let mut changes = Vec::new();
    if topics.len() > 1
        && (matches!(request.target, Target::Offset(_)) || !request.partitions.is_empty())
    {
        return Err(Error::settings("the topology reads several topics; name one with --topic"));
    }
    for topic in topics {
        let change = plan(site, topic, request, &mut sought).await?;
        for repartition in site
            .topology
            .repartitions
            .iter()
            .filter(|repartition| site.topology.sends_to(&change.topic, repartition))
        {
            let name = &site.topology.nodes[repartition.sender].name;
            sought.notes.push(format!("what has crossed `{name}` and is read again will cross again, even if it was not committed. Stop the workers in good order first"));
        }
        let has_state = site.topology.has_state(site.spout(&change.topic)?);
        sought.moves.extend(change.offsets.iter().map(|(&partition, &to)| {
            let from = change.before.get(&partition).map(|before| before.offset);
            let empties_state =
                has_state && from.is_some_and(|from| request.empties_state || to < from);
            Move { topic: change.topic.clone(), partition, from, to, empties_state }
        }));
        changes.push(change);
    }
    for change in changes.into_iter().filter(|_| request.executes) {
        carry_out(site, change, request).await?;
    }
    Ok(Sought { executed: request.executes, ..sought })
}

async fn plan(
    site: &AdminContext,
    topic: String,
    request: &Request,
    sought: &mut Sought,
) -> Result<Change> {
    let log = site.log(&topic).await?;
    let stored = site.stored_offsets(&topic, log.partitions()).await?;
    let ledger = site.ledger(&topic).await?;
    // The positions under this name may be another job's.
    let job_log = JobLog::read(&**site.source(&topic)?).await?;
    if job_log.has_other_job(&site.topology) {
        job_log.check(&site.topology, &site.options)?;
    }
    let standing = ledger.as_ref().map(Ledger::standing);
    // The offsets of a deleted topic mean nothing, whatever has become of its ledger.
    let stored = match stored.identity() {
        Some(known) if standing.is_some() && !known.matches(&log.id) => StoredOffsets::default(),
        _ => stored,
    };
    if let Some(lost) =
        standing.and_then(|standing| stored.first_missing_from(standing, site.home(), false))
    {
        return Err(ledger_is_behind(&topic, lost, site.home()));
    }
    let unadopted = standing.map(|standing| stored.ahead_of(standing)).unwrap_or_default();
    let (known, mut before) = match standing {
        Some(standing) => {
            let mut positions = standing.positions.clone();
            positions.extend(unadopted.clone());
            (standing.identity().or(stored.identity()), positions)
        }
        None => (stored.identity(), stored.positions()),
    };
    let known_id = known.as_ref().map(|known| known.id.clone());
    let identity =
        known.filter(|known| known.id == log.id).unwrap_or_else(|| TopicIdentity::new(&log.id));
    if ledger.is_none()
        && let members @ 1.. = site.source(&topic)?.members(None).await?
    {
        let busy = format!(
            "the group has {members} members. Without a file sink, a seek needs all workers to be stopped"
        );
        if request.executes {
            return Err(Error::fatal(busy));
        }
        sought.notes.push(busy);
    }
    if ledger.is_none() && site.is_own(&topic) {
        sought.notes.push(format!(
            "a worker that is running cannot be seen, and would undo the seek of `{topic}`"
        ));
    }
    let is_new = known_id.as_ref().map_or(ledger.is_some(), |known| *known != log.id);
    if is_new {
        before.clear();
        sought.notes.extend(
            known_id.map(|_| format!("`{topic}` was recreated; from now on the new one is read")),
        );
    }
    if is_new && (!request.partitions.is_empty() || matches!(request.target, Target::Stay)) {
        return Err(Error::settings(format!(
            "`{topic}` has no positions yet, so all its partitions need one. Give --to, and leave out --partition"
        )));
    }
    let mut offsets = targets(site, &topic, &log, &before, request, sought).await?;
    request.partitions.iter().try_for_each(|&partition| log.bounds(&topic, partition).map(drop))?;
    offsets.retain(|partition, _| {
        request.partitions.is_empty() || request.partitions.contains(partition)
    });
    for (&partition, &offset) in offsets.iter().filter(|_| !matches!(request.target, Target::Stay))
    {
        if before.get(&partition).is_some_and(|before| offset < before.offset) {
            site.need_past(&topic)?;
        }
        let (earliest, latest) = log.bounds(&topic, partition)?;
        if !(earliest..=latest).contains(&offset) {
            return Err(Error::fatal(format!(
                "{topic}:{partition} cannot go to offset {offset}, since it holds {earliest} up to {latest}. Choose other partitions with --partition, or move to `earliest` or `latest`"
            )));
        }
    }
    Ok(Change { topic, log, identity, ledger, unadopted, before, offsets })
}

async fn targets(
    site: &AdminContext,
    topic: &str,
    log: &Log,
    before: &BTreeMap<i32, Position>,
    request: &Request,
    sought: &mut Sought,
) -> Result<BTreeMap<i32, i64>> {
    let source = site.source(topic)?;
    let partitions = log.partitions();
    let (mut found, whose): (BTreeMap<i32, i64>, _) = match &request.target {
        Target::Stay => {
            return Ok(before.iter().map(|(&partition, at)| (partition, at.offset)).collect());
        }
        Target::Offset(offset) => {
            return Ok((0..partitions).map(|partition| (partition, *offset)).collect());
        }
        Target::Point(point) if *point != LogPoint::Earliest && log.latest.contains(&OPEN_END) => {
            return Err(Error::settings(format!(
                "the spout `{topic}` knows neither its end nor times; give an offset"
            )));
        }
        Target::Point(point) => {
            return Ok((0..).zip(source.offsets(topic, partitions, *point).await?).collect());
        }
        Target::Group(group) => {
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
        Target::Connect(url) => (connect::positions(site, url, topic).await?, url.clone()),
    };
    if found.is_empty() {
        return Err(Error::fatal(format!(
            "{whose} has nothing of `{topic}`. Check the name, or leave that topic out with --topic"
        )));
    }
    for (partition, &earliest) in (0..).zip(&log.earliest) {
        found.entry(partition).or_insert_with(|| {
            sought.notes.push(format!(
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
    site: &AdminContext,
    change: &Change,
    request: &Request,
) -> Result<BTreeMap<i32, i64>> {
    let Change { topic, log, before, offsets, .. } = change;
    let mut found = BTreeMap::new();
    if site.topology.timestamped_sinks().next().is_none() || site.is_own(topic) {
        return Ok(found);
    }
    let mut shift = None;
    for (&partition, &offset) in offsets {
        let Some(old) = before.get(&partition) else { continue };
        if offset < old.offset {
            let shift = match shift {
                Some(shift) => shift,
                None => *shift.insert(
                    JobLog::number_rewrite(&**site.source(topic)?, &site.scheduler.unique_id())
                        .await?,
                ),
            };
            found.insert(
                partition,
                write_timestamp_before(site, topic, log, partition, offset).await? + shift,
            );
        } else if request.empties_state {
            found.insert(partition, old.checkpoint.write_timestamp);
        }
    }
    Ok(found)
}

async fn carry_out(site: &AdminContext, change: Change, request: &Request) -> Result<()> {
    let write_timestamps = write_timestamps(site, &change, request).await?;
    let Change { topic, log, identity, ledger, unadopted, before, offsets } = change;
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
        let entry = |standing: &LedgerState| {
            let mut offsets = offsets.clone();
            // A worker may have committed since the plan, and a seek forward must not become one back.
            for (partition, offset) in &mut offsets {
                let (Some(then), Some(now)) =
                    (before.get(partition), standing.positions.get(partition))
                else {
                    continue;
                };
                match request.target {
                    Target::Stay => *offset = now.offset,
                    _ if !(then.offset..now.offset).contains(offset) => {}
                    Target::Point(LogPoint::Latest) => *offset = now.offset,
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
    let mut mark = OffsetMetadata::new(&site.topology.name, &identity, log.partitions(), None);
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
    let source = site.source(&topic)?;
    source.reset(&topic, stored.clone()).await?;
    source.back_up(&topic, stored).await
}
