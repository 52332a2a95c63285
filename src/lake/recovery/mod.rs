//! Checks of the ledger before a topic is resumed.

pub(crate) mod ledger_check;
mod other_ledgers;
