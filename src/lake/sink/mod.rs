//! The file sink: JSON lines, Parquet or Avro in folders, on HDFS, S3 or a local disk.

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
