//! The file sink: JSON lines, Parquet or Avro in folders, on HDFS, S3 or a local disk.

mod bolt;
pub(crate) mod encoder;
pub(crate) mod folders;
#[cfg(test)]
pub(crate) mod fuzz;
mod periods;

pub use bolt::FileBolt;
pub(crate) use bolt::read_access;
