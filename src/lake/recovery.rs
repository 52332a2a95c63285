//! Refuses to start a topic from nothing if another topology has written it to the same folders.
//!
//! A job that was renamed finds its own earlier ledger this way, and would otherwise write every record
//! again. Workers and `validate` run the check only for a topic that has neither a ledger nor stored
//! offsets of this topology. It searches only the ledgers under this topology's own URLs, and skips
//! what is damaged or may not be read. Despite its name, this module does not recover the files of a
//! crashed writer. That is the ledger's clean-up, in `ledger/publish.rs`.

use super::file_sinks::FileSinks;
use super::ledger::{FileRecord, History, LedgerLayout, unless_fatal};
use crate::base::{Error, Result};
use crate::spi::source::TopicIdentity;
use crate::stores::OpenStore;

/// Fails if the ledger of another topology lists files of `topic` in folders that this topology
/// would write it to. Meant for a topic that this topology has never read.
pub(crate) async fn check_not_written_by_another(
    file_sinks: &FileSinks,
    open: &OpenStore,
    topic: &str,
    identity: &TopicIdentity,
) -> Result<()> {
    for url in &file_sinks.urls {
        let store = open(url)?;
        let shares_folder = |file: &&FileRecord| {
            file_sinks.sinks.values().any(|sink| {
                sink.spec.url == *file.url.as_ref().unwrap_or(url)
                    && sink.spec.takes_topic(topic)
                    && sink.spec.may_share_folder(topic, file.folder())
            })
        };

        let topologies = unless_fatal(store.list(LedgerLayout::LEDGERS).await)?;
        for other in topologies.iter().filter(|name| **name != file_sinks.topology) {
            let mut history = History::new(store.clone(), LedgerLayout::new(other, topic));
            while let Some(page) = unless_fatal(history.next().await)? {
                let Some(file) = page.entry.files().iter().find(shares_folder) else { continue };
                if identity.matches(&page.topic_id) {
                    return Err(Error::fatal(format!(
                        "the topology `{other}` has written `{topic}` to {}/{}, and this one would \
                         write the same records there again. If `{other}` is this job's earlier name, \
                         add `renamed_from = \"{other}\"` beside `name`, which takes over its ledger, \
                         positions and state. Otherwise change `url` or `path`, or if both are meant to \
                         write there, run `seek --to earliest --execute`",
                        file.url.as_ref().unwrap_or(url),
                        file.folder(),
                    )));
                }
            }
        }
    }
    Ok(())
}
