//! Finds a topology of another name that has filed a topic in the same folders. That is what a job
//! meets after it was renamed, and it would write every record there again.

use crate::base::{Error, Result};
use crate::lake::ledger::{FileRecord, History, LedgerLayout, unless_fatal};
use crate::spi::source::TopicIdentity;
use crate::stores::OpenStore;
use crate::topology::Topology;

/// For a topic that the topology has never read.
pub(crate) async fn check_not_written_by_another(
    topology: &Topology,
    open: &OpenStore,
    topic: &str,
    identity: &TopicIdentity,
) -> Result<()> {
    for url in topology.file_urls() {
        let store = open(&url)?;
        let shares_folder = |file: &&FileRecord| {
            topology.file_sinks().any(|(id, spec)| {
                spec.url == *file.url.as_ref().unwrap_or(&url)
                    && topology.nodes[id].takes_topic(topic)
                    && spec.may_share_folder(topic, file.folder())
            })
        };
        let names = unless_fatal(store.list(LedgerLayout::LEDGERS).await)?;
        for other in names.iter().filter(|name| **name != topology.name) {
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
                        file.url.as_ref().unwrap_or(&url),
                        file.folder(),
                    )));
                }
            }
        }
    }
    Ok(())
}
