//! Finds the state that a partition resumes with.
//!
//! A committed checkpoint names a **chain**: the messages of the partition's changelog from a
//! snapshot up to the last change. The coordinator looks for that chain here before it loads a
//! partition.
//!
//! If the chain is broken, a topic with a two-phase sink's commit log fails, since another offset
//! would repeat or lose output. Any other topic resumes from another offset whose state the changelog
//! still has, and fails only if there is none.

use super::offset_was_moved;
use super::start_offsets::TopicOffsets;
use crate::base::Result;
use crate::engine::Engine;
use crate::spi::changelog::ChangelogId;
use crate::state::changelog::{PartitionChangelog, WholeChain};
use crate::topology::SpoutId;
use crate::tracking::Position;

/// Finds the changelog chain of a committed position. If the chain is broken and the topic has no
/// commit log, returns another position to resume from, whose chain is whole.
pub(super) async fn find_state(
    engine: &Engine,
    spout: SpoutId,
    log: &PartitionChangelog,
    mut position: Position,
    earliest: i64,
) -> Result<(Position, WholeChain)> {
    let topic = &log.topic;
    let partition = log.partition;
    if !engine.topology.has_state_of_topic(spout, topic) {
        position.checkpoint.changelog = None;
    } else if position.checkpoint.changelog.is_none() && position.checkpoint.keys.is_none() {
        tracing::info!("{topic}:{partition}: there is no checkpoint, so the state starts empty");
    }
    if position.offset >= earliest
        && let Some(chain) = log.find(position).await?
    {
        return Ok((position, chain));
    }

    // Another worker may have committed and trimmed since the checkpoint was read.
    let check_is_latest = |latest: Option<Position>| match latest {
        Some(latest) if latest.checkpoint != position.checkpoint => {
            Err(offset_was_moved(partition))
        }
        _ => Ok(()),
    };
    if let Some(sink) = engine.two_phase_sink_of(spout) {
        // Resuming from any other offset would repeat or lose the sink's output.
        let commit_log = sink.read_log(topic).await?;
        check_is_latest(commit_log.positions().get(&partition).copied())?;
    } else {
        let offsets = TopicOffsets::read(engine, spout, topic).await?;
        check_is_latest(offsets.stored.position(partition))?;
        let earliest = offsets.earliest[partition as usize];
        if let Some((mut fallback, chain)) = log.find_first(earliest).await? {
            fallback.checkpoint.seeks = position.checkpoint.seeks;
            let offset = fallback.offset;
            tracing::warn!(
                "{topic}:{partition}: the changelog lacks the state of the checkpoint; resuming from {offset}"
            );
            return Ok((fallback, chain));
        }
    }
    let changelog = ChangelogId::State { topic: topic.clone() };
    Err(log.lost_messages_error(&changelog.topic_name(&engine.topology.name)))
}
