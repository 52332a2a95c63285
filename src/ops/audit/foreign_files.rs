//! Whose the files are that an audit did not expect.

use std::collections::BTreeMap;

use crate::base::Result;
use crate::lake::ledger::{History, LedgerEntry, LedgerLayout, unless_fatal};
use crate::ops::AdminContext;
use crate::ops::dead_letters::DeadLetterRound;
use crate::stores::Store;

/// Takes out the files that any ledger under these URLs names by now: a worker has published
/// them since, they are another topology's or a replay's, or they replace removed files.
pub(super) async fn remove_known_files<T>(
    admin: &AdminContext,
    unexpected: &mut BTreeMap<(String, String), T>,
) -> Result<()> {
    for url in admin.topology.file_urls() {
        if unexpected.is_empty() {
            break;
        }
        let store = (admin.open)(&url)?;
        let mut layouts = Vec::new();
        for topology in store.list(LedgerLayout::LEDGERS).await? {
            for topic in
                list_if_allowed(&*store, &format!("{}/{topology}", LedgerLayout::LEDGERS)).await?
            {
                let live = LedgerLayout::new(&topology, &topic);
                let mut replays = list_if_allowed(&*store, &live.replays()).await?;
                // A range of this topology's own has no business among its live files.
                replays.retain(|job| {
                    topology != admin.topology.name || job.starts_with(DeadLetterRound::PREFIX)
                });
                layouts.extend(replays.iter().map(|job| live.replay(job)).chain([live.clone()]));
            }
        }
        for layout in layouts {
            let mut history = History::new(store.clone(), layout);
            while !unexpected.is_empty()
                && let Some(page) = unless_fatal(history.next().await)?
            {
                if let LedgerEntry::Removal(removal) = &page.entry {
                    removal
                        .replacements
                        .iter()
                        .for_each(|file| drop(unexpected.remove(&file.under(&url))));
                }
                for file in page.entry.files() {
                    unexpected
                        .remove(&(file.url.clone().unwrap_or(url.clone()), file.name.clone()));
                }
            }
        }
    }
    Ok(())
}

async fn list_if_allowed(store: &dyn Store, folder: &str) -> Result<Vec<String>> {
    unless_fatal(store.list(folder).await)
}
