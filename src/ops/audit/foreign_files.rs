//! Decides which unexpected files are really foreign, which means that no ledger lists them. Before
//! `files` reports a file that the audited ledgers did not list, this module searches the ledgers under
//! the topology's URLs for it, including those of other topologies. It skips ledgers that it cannot
//! read, and the topology's own range replays, whose files duplicate the live ones.

use std::collections::BTreeMap;

use super::files::FileLocation;
use crate::base::Result;
use crate::lake::ledger::{History, LedgerEntry, LedgerLayout, unless_fatal};
use crate::ops::AdminContext;
use crate::ops::dead_letters::DeadLetterRound;
use crate::stores::Store;

/// Removes from `unexpected` the files that some ledger lists by now. Such a file was published
/// during the audit, belongs to another topology or to a replay, or replaces a removed file.
pub(super) async fn remove_known_files<T>(
    admin: &AdminContext,
    unexpected: &mut BTreeMap<FileLocation, T>,
) -> Result<()> {
    for url in admin.topology.file_urls() {
        if unexpected.is_empty() {
            break;
        }
        let store = (admin.open)(&url)?;
        for layout in find_ledgers(&*store, &admin.topology.name).await? {
            let mut history = History::new(store.clone(), layout);
            while !unexpected.is_empty()
                && let Some(history_entry) = unless_fatal(history.next().await)?
            {
                if let LedgerEntry::Removal(removal) = &history_entry.entry {
                    for file in &removal.replacements {
                        unexpected.remove(&file.under(&url));
                    }
                }
                for file in history_entry.entry.files() {
                    let file_url = file.url.clone().unwrap_or(url.clone());
                    unexpected.remove(&(file_url, file.name.clone()));
                }
            }
        }
    }
    Ok(())
}

/// Returns the ledgers in a store whose files may lie beside the live files of `own_topology`.
async fn find_ledgers(store: &dyn Store, own_topology: &str) -> Result<Vec<LedgerLayout>> {
    let mut layouts = Vec::new();
    for topology in store.list(LedgerLayout::LEDGERS).await? {
        let folder = format!("{}/{topology}", LedgerLayout::LEDGERS);
        for topic in list_if_allowed(store, &folder).await? {
            let live = LedgerLayout::new(&topology, &topic);
            let mut replays = list_if_allowed(store, &live.replays()).await?;
            // Files from a range replay of the same topology duplicate its live files, so they
            // count as foreign.
            replays
                .retain(|job| topology != own_topology || job.starts_with(DeadLetterRound::PREFIX));
            layouts.extend(replays.iter().map(|job| live.replay(job)));
            layouts.push(live);
        }
    }
    Ok(layouts)
}

/// Lists a folder. A folder that cannot be read, such as another user's, counts as empty.
async fn list_if_allowed(store: &dyn Store, folder: &str) -> Result<Vec<String>> {
    unless_fatal(store.list(folder).await)
}
