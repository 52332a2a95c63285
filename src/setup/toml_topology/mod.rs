//! The two built-in topologies, which a TOML file describes with no Rust code.
//!
//! - [`mod@ingest`] reads Kafka, processes the records and writes them to sinks. It gets its parser
//!   from `formats`, its other bolts from [`steps`], and its sinks from [`sinks`].
//!   [`scopes`] says which topics each step takes, [`shapes`] reconciles several shapes, and
//!   [`field_check`] refuses paths that no record can have.
//! - [`mod@listen`] writes to Kafka what listeners receive.
//! - [`retired`] migrates a global dedup that an earlier stored format ran through a repartition.
//!
//! Both topologies find their connectors in `connectors::catalog`.

mod field_check;
mod ingest;
mod listen;
pub(crate) mod retired;
mod scopes;
mod shapes;
mod sinks;
mod steps;

pub use ingest::ingest;
pub(crate) use listen::listen;

use crate::base::Result;
use crate::config::Config;
use crate::topology::{Builder, Topology};

/// Starts a topology with the file's `name`, which a TOML topology must have.
fn named_builder(config: &Config) -> Result<Builder> {
    let root = config.root();
    let name = root.text("name")?.ok_or_else(|| root.missing("name", "\"clicks\""))?;
    Ok(Topology::builder(name))
}
