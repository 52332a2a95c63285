//! Checks whether a worker could resume from the stored offsets, the ledgers and the job log, which
//! records the destinations that the offsets belong to. The `validate` command calls this, so that
//! a refusal shows before a deployment. Nothing is written.
//!
//! It does not check that the topic still holds the committed offsets. A worker finds a gap or a
//! truncated partition only when it claims that partition, in `engine::coordinator::start_offsets`.

use futures::{StreamExt, TryStreamExt, stream};

use super::AdminContext;
use crate::base::Result;
use crate::engine::resume::{JobLog, recreated};
use crate::lake::file_sinks::FileSinks;
use crate::lake::ledger::Ledger;
use crate::lake::recovery::check_not_written_by_another;

/// How many topics are checked concurrently.
const TOPICS_AT_ONCE: usize = 16;

/// Fails with the worker's own error if the job log, the stored offsets and the ledgers do not belong
/// together. For a custom spout, and for a topic that does not exist, only the job log is checked.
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

/// Checks that a topic was not recreated, and that its ledger agrees with its stored offsets.
async fn check_topic(admin: &AdminContext, topic: &str) -> Result<()> {
    let Some(bounds) = admin.peek_bounds(topic).await? else { return Ok(()) };
    let stored = admin.stored_offsets(topic, bounds.partitions()).await?;
    let ledger = admin.ledger(topic).await?;
    let ledger_state = ledger.as_ref().map(Ledger::state);
    let identity = stored.identify(ledger_state, &bounds.id).ok_or_else(|| recreated(topic))?;
    let Some(ledger_state) = ledger_state else { return Ok(()) };
    stored.check_known_to(ledger_state, topic, admin.home(), admin.options.allows_orphans)?;
    if stored.is_first_read(ledger_state) {
        let file_sinks = FileSinks::of(&admin.topology);
        check_not_written_by_another(&file_sinks, &admin.open, topic, &identity).await?;
    }
    Ok(())
}
