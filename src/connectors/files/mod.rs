//! The file sink: JSON lines, Parquet or Avro in folders, on HDFS, S3 or a local disk.

mod bolt;
mod disk;
mod encoder;
mod folders;
#[cfg(test)]
pub(crate) mod fuzz;
#[cfg(feature = "hdfs")]
mod hdfs;
mod location;
mod periods;
mod rows;
#[cfg(feature = "s3")]
mod s3;
mod table;

pub use bolt::FileBolt;
pub(crate) use bolt::read_access;
pub(crate) use disk::Disk;
pub(crate) use location::{Location, disk_url, open, opener, parse_url, read_url};
pub(crate) use rows::{BlockCounter, count_parquet_rows};
pub(crate) use table::{Dialect, Table};

/// A hidden name beside `path`, never used before, under which to write it.
fn draft_of(path: &str) -> String {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    format!("{folder}.{name}.{}", uuid::Uuid::new_v4().simple())
}
