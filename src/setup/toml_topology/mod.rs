//! The topologies that TOML files describe.

pub(crate) mod ingest;
mod known_paths;
pub(crate) mod listen;
pub(crate) mod retired;

pub use ingest::ingest;
pub(crate) use listen::listen;
