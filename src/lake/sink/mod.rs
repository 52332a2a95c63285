//! The front of the file sink: its settings, and the step from a record to a folder and a line.
//! `lake::writer` then gathers those lines into files, in a format from `lake::encoders`.
//!
//! - `bolt`: [`FileBolt`], the public type that reads a `[files]` section and adds the sink to a topology.
//! - `keys`, `checks`: the keys of that section, and the check that `validate` runs on the sink's
//!   store.
//! - `encoder`: encodes a record as a line of JSON or as an Avro row.
//! - `folders`: the `path` template, which chooses a record's folder.
//! - `periods`: when the period of a time folder ends, for `_SUCCESS` markers.

mod bolt;
pub(crate) mod checks;
pub(crate) mod encoder;
pub(crate) mod folders;
#[cfg(test)]
pub(crate) mod fuzz;
pub(crate) mod keys;
mod periods;

pub use bolt::FileBolt;

use crate::stores::{OpenStore, location};
use crate::topology::Topology;

/// Returns a function that opens stores with the access settings of the topology's file sinks.
pub(crate) fn store_opener(topology: &Topology) -> OpenStore {
    location::opener(topology.file_sinks().map(|(_, spec)| (spec.url.as_str(), &spec.access)))
}
