//! The topologies that TOML files describe.

mod ingest;
mod known_paths;
mod listen;
pub(crate) mod retired;

pub use ingest::ingest;
pub(crate) use listen::listen;
