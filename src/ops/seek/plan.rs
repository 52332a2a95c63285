//! Plans the seek of one topic: reads its committed offsets, resolves the target to an offset for
//! each partition, and refuses a seek that cannot work. `seek` calls this for a preview too, so
//! nothing is written here. `execute` stores the result.
//!
//! The *stored* offsets are those in the consumer group, or their backup. A topology with a file
//! sink also has offsets in its ledger, and normally resumes from those.

use std::collections::BTreeMap;

use super::{SeekReport, SeekRequest, SeekTarget, TopicSeek, connect};
use crate::base::{Error, Result, counted};
use crate::engine::resume::{JobLog, StoredOffsets};
use crate::lake::ledger::Ledger;
use crate::ops::AdminContext;
use crate::ops::context::TopicBounds;
use crate::spi::source::{LogPoint, OPEN_END, TopicIdentity};
use crate::tracking::Position;

/// Works out a topic's current and target offsets, and checks that the seek is possible.
pub(super) async fn plan(
    admin: &AdminContext,
    topic: String,
    request: &SeekRequest,
    report: &mut SeekReport,
) -> Result<TopicSeek> {
    let bounds = admin.bounds(&topic).await?;
    let stored = admin.stored_offsets(&topic, bounds.partitions()).await?;
    let ledger = admin.ledger(&topic).await?;
    // The offsets under this topology's name may belong to another job.
    let job_log = JobLog::read(&**admin.source(&topic)?).await?;
    if job_log.has_other_job(&admin.topology) {
        job_log.check(&admin.topology, &admin.options)?;
    }
    let ledger_state = ledger.as_ref().map(Ledger::state);
    // If the topic was deleted and created again, the stored offsets belong to the old topic. They
    // are discarded here, so that the check below cannot refuse the seek because the ledger lacks
    // them.
    let stored = match stored.identity() {
        Some(known) if ledger_state.is_some() && !known.matches(&bounds.id) => {
            StoredOffsets::default()
        }
        _ => stored,
    };
    if let Some(ledger_state) = ledger_state {
        // Fails if a stored offset is ahead of the ledger although it was committed with a ledger.
        // `false` is `allows_new_url`: an offset that was committed with a ledger at another URL
        // fails too.
        stored.check_known_to(ledger_state, &topic, admin.home(), false)?;
    }

    // The current offsets are the ledger's, except where the stored offsets are ahead of it. After
    // the check above, such offsets were committed while the topology had no ledger. They are
    // `unadopted` until `execute` copies them into the ledger with an adopt entry.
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
    let identity = known
        .filter(|known| known.id == bounds.id)
        .unwrap_or_else(|| TopicIdentity::new(&bounds.id));
    if ledger.is_none() {
        check_no_worker_runs(admin, &topic, request, report).await?;
    }

    // The topic is new to this job if it was recreated, or if its ledger has never seen it.
    let is_new = known_id.as_ref().map_or(ledger.is_some(), |known| *known != bounds.id);
    if is_new {
        before.clear();
        report.notes.extend(
            known_id.map(|_| format!("`{topic}` was recreated; from now on the new one is read")),
        );
    }
    if is_new && (!request.partitions.is_empty() || matches!(request.target, SeekTarget::Stay)) {
        return Err(Error::settings(format!(
            "`{topic}` has no committed offsets yet, so all its partitions need one. Give --to, and leave out --partition"
        )));
    }

    let mut offsets = targets(admin, &topic, &bounds, &before, request, report).await?;
    for &partition in &request.partitions {
        bounds.of_partition(&topic, partition)?;
    }
    if !request.partitions.is_empty() {
        offsets.retain(|partition, _| request.partitions.contains(partition));
    }
    if !matches!(request.target, SeekTarget::Stay) {
        check_targets(admin, &topic, &bounds, &before, &offsets)?;
    }
    Ok(TopicSeek { topic, bounds, identity, ledger, unadopted, before, offsets })
}

/// Without a ledger nothing fences a running worker, whose next commit would undo the seek. Fails
/// if the consumer group has members, or in a preview only adds a note.
async fn check_no_worker_runs(
    admin: &AdminContext,
    topic: &str,
    request: &SeekRequest,
    report: &mut SeekReport,
) -> Result<()> {
    // `None` means the topology's own consumer group.
    let members = admin.source(topic)?.members(None).await?;
    if members > 0 {
        let busy = format!(
            "the consumer group has {}. Without a file sink, a seek needs all workers to be stopped",
            counted(members, "member")
        );
        if request.executes {
            return Err(Error::fatal(busy));
        }
        report.notes.push(busy);
    }
    if admin.is_custom_spout(topic) {
        report.notes.push(format!(
            "this command cannot detect a running worker, which would undo the seek of `{topic}`. Stop the worker first"
        ));
    }
    Ok(())
}

/// Fails unless the source can read each partition from its target offset.
fn check_targets(
    admin: &AdminContext,
    topic: &str,
    bounds: &TopicBounds,
    before: &BTreeMap<i32, Position>,
    offsets: &BTreeMap<i32, i64>,
) -> Result<()> {
    for (&partition, &offset) in offsets {
        if before.get(&partition).is_some_and(|before| offset < before.offset) {
            admin.require_rereadable(topic)?;
        }
        let (earliest, latest) = bounds.of_partition(topic, partition)?;
        if !(earliest..=latest).contains(&offset) {
            return Err(Error::fatal(format!(
                "{topic}:{partition} cannot go to offset {offset}, since it holds {earliest} up to {latest}. Choose other partitions with --partition, or move to `earliest` or `latest`"
            )));
        }
    }
    Ok(())
}

/// Resolves the request's target to an offset for each partition.
async fn targets(
    admin: &AdminContext,
    topic: &str,
    bounds: &TopicBounds,
    before: &BTreeMap<i32, Position>,
    request: &SeekRequest,
    report: &mut SeekReport,
) -> Result<BTreeMap<i32, i64>> {
    let source = admin.source(topic)?;
    let partitions = bounds.partitions();
    let (mut found, origin): (BTreeMap<i32, i64>, _) = match &request.target {
        SeekTarget::Stay => {
            return Ok(before.iter().map(|(&partition, at)| (partition, at.offset)).collect());
        }
        SeekTarget::Offset(offset) => {
            return Ok((0..partitions).map(|partition| (partition, *offset)).collect());
        }
        SeekTarget::Point(point)
            if *point != LogPoint::Earliest && bounds.latest.contains(&OPEN_END) =>
        {
            return Err(Error::settings(format!(
                "the spout `{topic}` cannot find its end or search by time; give an offset"
            )));
        }
        SeekTarget::Point(point) => {
            return Ok((0..).zip(source.offsets(topic, partitions, *point).await?).collect());
        }
        SeekTarget::Group(group) => {
            let members = source.members(Some(group)).await?;
            if members > 0 {
                return Err(Error::fatal(format!(
                    "the consumer group `{group}` has {}, which would keep reading. Stop its members first",
                    counted(members, "member")
                )));
            }
            let stored = (0..).zip(source.committed_by(group, topic, partitions).await?);
            (
                stored
                    .filter_map(|(partition, stored)| Some((partition, stored?.offset)))
                    .collect(),
                format!("the consumer group `{group}`"),
            )
        }
        SeekTarget::Connect(url) => (connect::positions(admin, url, topic).await?, url.clone()),
    };
    if found.is_empty() {
        return Err(Error::fatal(format!(
            "{origin} has no offsets for `{topic}`. Check the name, or leave that topic out with --topic"
        )));
    }
    for (partition, &earliest) in (0..).zip(&bounds.earliest) {
        found.entry(partition).or_insert_with(|| {
            report.notes.push(format!(
                "{origin} has no offset for {topic}:{partition}, so it is read from its start"
            ));
            earliest
        });
    }
    Ok(found)
}
