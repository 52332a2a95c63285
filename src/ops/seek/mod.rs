//! The `seek` command, which moves committed offsets: in the ledger if the topology has one, and
//! otherwise in the consumer group. Only a topology with a file sink has a ledger. The command line
//! and `adopt` call `seek`. All topics are planned before any is changed, but they are then changed
//! one by one, not atomically.
//!
//! - `plan` resolves the target to offsets, and checks them. A preview ends there.
//! - `execute` stores the new offsets.
//! - `connect` reads offsets from the file names of Kafka Connect.

pub(crate) mod connect;
mod execute;
mod plan;

use std::collections::BTreeMap;

use serde::Serialize;

use self::execute::execute;
use self::plan::plan;
use super::AdminContext;
use super::context::TopicBounds;
use crate::base::{Error, Result};
use crate::lake::ledger::Ledger;
use crate::spi::source::{LogPoint, TopicIdentity};
use crate::tracking::Position;

/// Where a seek moves the committed offsets to.
#[derive(Clone, Default)]
pub(crate) enum SeekTarget {
    /// The offsets stay where they are, for a seek that only empties the state.
    #[default]
    Stay,
    /// The start, the end, or a time.
    Point(LogPoint),
    Offset(i64),
    /// The committed offsets of another consumer group.
    Group(String),
    /// The end of Kafka Connect's files under this URL.
    Connect(String),
}

/// The arguments of `seek`.
#[derive(Clone, Default)]
pub(crate) struct SeekRequest {
    /// The topics to move. Empty means all.
    pub topics: Vec<String>,
    /// The partitions to move. Empty means all.
    pub partitions: Vec<i32>,
    pub target: SeekTarget,
    /// Whether to empty the state even on a seek forward. A seek back always empties it.
    pub empties_state: bool,
    pub reason: String,
    /// Whether `--execute` was given. Otherwise the command only reports what it would do.
    pub executes: bool,
}

/// What a seek did, or would do.
#[derive(Debug, Default, Serialize)]
pub(crate) struct SeekReport {
    pub moves: Vec<OffsetMove>,
    pub executed: bool,
    pub notes: Vec<String>,
}

/// The change to one partition's committed offset.
#[derive(Debug, Serialize)]
pub(crate) struct OffsetMove {
    pub topic: String,
    pub partition: i32,
    /// The committed offset before the move, if the partition has one.
    pub from: Option<i64>,
    pub to: i64,
    pub empties_state: bool,
}

/// The planned seek of one topic.
struct TopicSeek {
    topic: String,
    bounds: TopicBounds,
    identity: TopicIdentity,
    ledger: Option<Ledger>,
    /// The consumer group's offsets that are ahead of the ledger, because they were committed while
    /// the topology had no ledger. `execute` adopts them, which means that it copies them into the
    /// ledger, before it appends the seek.
    unadopted: BTreeMap<i32, Position>,
    /// The committed offset and checkpoint of each partition when the seek was planned.
    before: BTreeMap<i32, Position>,
    /// The target offset of each partition that moves.
    offsets: BTreeMap<i32, i64>,
}

/// Plans the seek of every topic first, so that an invalid request changes nothing, and then
/// executes the plans.
pub(crate) async fn seek(admin: &AdminContext, request: &SeekRequest) -> Result<SeekReport> {
    let topics = admin.topics(&request.topics).await?;
    let mut report = SeekReport::default();
    let mut topic_seeks = Vec::new();
    if topics.len() > 1
        && (matches!(request.target, SeekTarget::Offset(_)) || !request.partitions.is_empty())
    {
        return Err(Error::settings("the topology reads several topics; name one with --topic"));
    }
    for topic in topics {
        let topic_seek = plan(admin, topic, request, &mut report).await?;
        for repartition in admin
            .topology
            .repartitions
            .iter()
            .filter(|repartition| admin.topology.sends_to(&topic_seek.topic, repartition))
        {
            let name = &admin.topology.nodes[repartition.sender].name;
            report.notes.push(format!("records that are read again will be sent through `{name}` again, even if they were not committed. Stop the workers gracefully first"));
        }
        let has_state =
            admin.topology.has_state_of_topic(admin.spout(&topic_seek.topic)?, &topic_seek.topic);
        report.moves.extend(topic_seek.offsets.iter().map(|(&partition, &to)| {
            let from = topic_seek.before.get(&partition).map(|before| before.offset);
            let empties_state =
                has_state && from.is_some_and(|from| request.empties_state || to < from);
            OffsetMove { topic: topic_seek.topic.clone(), partition, from, to, empties_state }
        }));
        topic_seeks.push(topic_seek);
    }
    if request.executes {
        for topic_seek in topic_seeks {
            execute(admin, topic_seek, request).await?;
        }
    }
    Ok(SeekReport { executed: request.executes, ..report })
}
