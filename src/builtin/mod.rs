//! The topologies that TOML files describe. They are wired with the public API alone.

mod ingest;
mod listen;
pub(crate) mod retired;

pub use ingest::ingest;
pub(crate) use listen::listen;
