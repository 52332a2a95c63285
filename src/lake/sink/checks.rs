//! What `validate` says about the file sink, and how it checks the sink's store.

use crate::base::Result;
use crate::lake::ledger::LedgerLayout;
use crate::stores::Store;

/// The guarantee that `validate` prints for a file sink.
pub(crate) const GUARANTEE: &str = "exactly once, in offset order within a partition";

/// Checks that the ledgers' folder can be listed, and that the store has the operations that
/// exactly-once files depend on.
pub(crate) async fn check_store(store: &dyn Store) -> Result<()> {
    store.list(LedgerLayout::LEDGERS).await?;
    store.check().await
}
