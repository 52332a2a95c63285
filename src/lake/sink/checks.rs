//! The check that `validate` runs on the store of a file sink.

use crate::base::Result;
use crate::lake::ledger::LedgerLayout;
use crate::stores::Store;

/// Checks that the ledgers' folder can be listed, and that the store has the operations that
/// exactly-once files depend on.
pub(crate) async fn check_store(store: &dyn Store) -> Result<()> {
    store.list(LedgerLayout::LEDGERS).await?;
    store.check().await
}
