//! The file sink: it writes records exactly once into files on a disk, HDFS or an object store.
//!
//! The engine knows this layer only through the traits in [`spi::two_phase`](crate::spi::two_phase).
//! Files are staged under hidden names, committed by one entry in the ledger, and then published.
//!
//! - [`sink`]: the public `FileBolt`, which reads the settings and encodes each record.
//! - [`spec`] and [`node`]: a sink's settings, and the sink as a node of a topology.
//! - [`file_sinks`]: the file sinks of one topology, and the topics that each takes.
//! - [`writer`]: stages files and commits them. Start here to follow a record.
//! - [`field_folders`]: keeps the values in folder names out of the public status.
//! - [`encoders`]: the file formats.
//! - [`ledger`]: the commit log, which is kept beside the files.
//! - [`followers`]: work that follows from the ledger, such as writing `_SUCCESS`.
//! - [`recovery`]: the check, before a topic's first read, that no other topology has written it to the
//!   same folders.
//! - [`table`]: the schema and the SQL that the `schema` command proposes.

pub(crate) mod encoders;
pub(crate) mod field_folders;
pub(crate) mod file_sinks;
mod followers;
pub(crate) mod ledger;
pub(crate) mod node;
pub(crate) mod recovery;
pub(crate) mod sink;
pub(crate) mod spec;
pub(crate) mod table;
pub(crate) mod writer;

pub(crate) use writer::LakeConnector;
