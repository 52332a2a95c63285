//! The file sink: lines of JSON in folders, on HDFS, S3 or a local disk.

mod bolt;
mod disk;
mod folders;
#[cfg(test)]
pub(crate) mod fuzz;
mod hdfs;
mod location;
mod s3;

pub use bolt::FileBolt;
pub(crate) use disk::Disk;
pub(crate) use location::{disk_url, opener, parse_url, read_url};

/// A hidden name beside `path`, never used before, under which to write it.
fn draft_of(path: &str) -> String {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    format!("{folder}.{name}.{}", uuid::Uuid::new_v4().simple())
}
