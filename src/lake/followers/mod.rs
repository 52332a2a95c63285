//! Followers of the ledger.

pub(crate) mod success;
