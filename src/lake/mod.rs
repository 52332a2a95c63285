//! The file sink.

pub(crate) mod encoders;
pub(crate) mod followers;
pub(crate) mod ledger;
pub(crate) mod node;
pub(crate) mod recovery;
pub(crate) mod sink;
pub(crate) mod spec;
pub(crate) mod table;
pub(crate) mod writer;
