//! The `adopt` command. A worker refuses to start if the offsets stored under its topology's name
//! were committed for other destinations, or are ahead of its ledger. `adopt` accepts those
//! offsets: it updates the job log, which records the destinations that the offsets belong to, and
//! appends an adopt entry to each ledger that is behind.
//!
//! With `--start-again`, it also moves the affected topics back to their earliest offsets. Without
//! `--execute`, it changes nothing. A worker appends an adopt entry itself, without this command, after
//! an update has added or moved the file sink.

use serde::Serialize;

use super::seek::{OffsetMove, SeekTarget};
use super::{AdminContext, seek};
use crate::base::{Error, Result, counted};
use crate::engine::resume::JobLog;
use crate::lake::ledger::{AdoptEntry, Ledger, LedgerEntry, LedgerState};
use crate::spi::source::{LogPoint, Source};

/// The arguments of `adopt`.
#[derive(Clone, Default)]
pub(crate) struct AdoptRequest {
    /// Whether to read every topic again from its start, with empty state.
    pub starts_again: bool,
    pub reason: String,
    /// Whether `--execute` was given. Otherwise the command only reports what it would do.
    pub executes: bool,
}

/// What `adopt` did, or would do.
#[derive(Debug, Default, Serialize)]
pub(crate) struct AdoptReport {
    /// Whether a worker would have refused to start.
    pub was_needed: bool,
    /// The offset from which each partition will be read.
    pub moves: Vec<OffsetMove>,
    pub executed: bool,
}

/// Makes the stored offsets usable by this topology, and optionally seeks back to the start.
pub(crate) async fn adopt(admin: &AdminContext, request: &AdoptRequest) -> Result<AdoptReport> {
    let refusing_sources = find_refusing_sources(admin).await?;
    let is_job_refused = !refusing_sources.is_empty();
    let mut report =
        AdoptReport { was_needed: is_job_refused, moves: Vec::new(), executed: request.executes };

    let topics = admin.topics_and_repartitions(&[]).await?;
    let is_read_again =
        |topic: &str| request.starts_again && admin.topology.repartition_through(topic).is_none();
    for topic in topics.iter().filter(|topic| is_read_again(topic)) {
        admin.require_rereadable(topic)?;
    }
    for topic in topics.iter().filter(|topic| is_read_again(topic)) {
        refuse_duplicate_files(admin, topic, is_job_refused).await?;
    }

    let mut to_seek = Vec::new();
    for topic in &topics {
        let was_behind =
            adopt_topic(admin, topic, is_read_again(topic), request, &mut report.moves).await?;
        report.was_needed |= was_behind;
        // A topic whose ledger is up to date already has its files, unless the whole job is new.
        if is_read_again(topic) && (was_behind || is_job_refused) {
            to_seek.push(topic.clone());
        }
    }
    for unmoved in report.moves.iter_mut().filter(|moved| !to_seek.contains(&moved.topic)) {
        unmoved.to = unmoved.from.unwrap_or(unmoved.to);
        unmoved.empties_state = false;
    }
    if !request.executes {
        return Ok(report);
    }

    for source in refusing_sources {
        JobLog::adopt(source, &admin.topology).await?;
    }
    if !to_seek.is_empty() {
        let to_start = seek::SeekRequest {
            topics: to_seek,
            target: SeekTarget::Point(LogPoint::Earliest),
            reason: request.reason.clone(),
            executes: true,
            ..Default::default()
        };
        seek::seek(admin, &to_start).await?;
    }
    Ok(report)
}

/// Returns the sources whose job log would refuse this topology. Fails if the workers of another
/// job are still running under the same name.
async fn find_refusing_sources(admin: &AdminContext) -> Result<Vec<&dyn Source>> {
    let mut refusing = Vec::new();
    for spout in admin.topology.resuming_spouts() {
        let source = &*admin.connections[spout].source;
        let job_log = JobLog::read(source).await?;
        if job_log.has_other_job(&admin.topology) {
            let members = source.members(None).await?;
            if members > 0 {
                return Err(Error::fatal(format!(
                    "the consumer group has {}, which would take some of the records and write them elsewhere. Stop all workers first",
                    counted(members, "member")
                )));
            }
        }
        if job_log.objection(&admin.topology).is_some() {
            refusing.push(source);
        }
    }
    Ok(refusing)
}

/// Fails if the topic would be read again into a folder that already has its files.
async fn refuse_duplicate_files(
    admin: &AdminContext,
    topic: &str,
    is_job_refused: bool,
) -> Result<()> {
    let (Some(mut history), Some(bounds)) =
        (admin.history(topic)?, admin.peek_bounds(topic).await?)
    else {
        return Ok(());
    };
    let mut has_files = false;
    while let Some(history_entry) = history.next().await? {
        has_files |= history_entry.topic_id == bounds.id && !history_entry.entry.files().is_empty();
    }
    let stored = admin.stored_offsets(topic, bounds.partitions()).await?;
    // `false` is `allows_new_url`: an offset that was committed with a ledger at another URL counts
    // too.
    let is_behind = stored.first_missing_from(history.state(), admin.home(), false).is_some();
    if has_files && (is_job_refused || is_behind) {
        return Err(Error::fatal(format!(
            "{} already has files of `{topic}`, so --start-again would write their records twice. \
             Empty that folder first. Or resume with `adopt --execute`, and get the earlier \
             records with `replay --into`",
            admin.home()
        )));
    }
    Ok(())
}

/// Brings a topic's ledger up to its stored offsets, and adds its partitions to `moves`. Returns
/// whether the ledger was behind those offsets.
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
    let bounds = admin.open_bounds(topic).await?;
    let stored = admin.stored_offsets(topic, bounds.partitions()).await?;
    let mut ledger = admin.ledger(topic).await?;
    // The stored offsets of a recreated topic are meaningless, so only a seek can help.
    let Some(identity) = stored.identify(ledger.as_ref().map(Ledger::state), &bounds.id) else {
        return Ok(starts_again);
    };
    let empties_state =
        starts_again && admin.topology.has_state_of_topic(admin.spout(topic)?, topic);
    for (partition, position) in stored.positions() {
        let to = if starts_again { bounds.earliest[partition as usize] } else { position.offset };
        moves.push(OffsetMove {
            topic: topic.to_owned(),
            partition,
            from: Some(position.offset),
            to,
            empties_state,
        });
    }
    // `false` is `allows_new_url`: an offset that was committed with a ledger at another URL counts
    // too.
    let is_behind = |ledger: &&mut Ledger| {
        stored.first_missing_from(ledger.state(), admin.home(), false).is_some()
    };
    let Some(ledger) = ledger.as_mut().filter(is_behind) else { return Ok(false) };
    let entry = |ledger_state: &LedgerState| {
        let mut positions = stored.ahead_of(ledger_state);
        // The move back to the start is part of the adopt entry. With two entries, a worker could
        // begin at the stored offsets between them.
        for (&partition, position) in positions.iter_mut().filter(|_| starts_again) {
            // `false`: the partition's state is not kept.
            *position = position.after_seek(bounds.earliest[partition as usize], false);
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
