//! Migrates a dedup with global scope from the first release, which sent its records through the
//! repartition `by-key`.
//!
//! While that repartition's topic exists, the topology keeps the repartition but sends nothing to it.
//! The records that remain in the topic then still reach the sinks, the dedup keys are imported, and
//! `audit`, `trace` and `replay --dead-letters` can follow the records that went through the topic.
//!
//! The command line calls [`may_exist`] and [`exists`], and sets `Config::has_retired_repartition`. The
//! ingest topology then calls [`attach`].

use crate::api::Output;
use crate::base::Result;
use crate::repartition::Repartition;
use crate::spi::repartition::REPARTITION_SUFFIX;
use crate::spi::source::Source;
use crate::topology::{DedupScope, Stream, Topology};
use crate::tuple::{Message, Record};

/// The name of the repartition.
const NAME: &str = "by-key";

/// Adds the repartition on an output that nothing is emitted to. Returns the stream of the messages
/// that remain in its topic.
pub(super) fn attach<'a, T: Record>(
    parsed: Stream<'a, T>,
    repartition: Repartition<T>,
) -> Stream<'a, Message> {
    let remaining =
        parsed.output(Output::<T>::new("retired")).repartition_messages(NAME, repartition);
    remaining.builder.retire_last_repartition();
    remaining
}

/// Whether this topology would have had the repartition in the first release.
pub(crate) fn may_exist(topology: &Topology) -> bool {
    let is_global = topology.dedups().any(|(_, spec)| spec.scope == DedupScope::Global);
    is_global && topology.find(NAME).is_none() && !topology.spouts[0].1.connector.is_user_code()
}

/// Asks `source`, the topology's first spout, whether the repartition's topic exists. An error
/// other than an outage counts as no: a topic that the topology may not describe was never its own.
pub(crate) async fn exists(topology: &Topology, source: &dyn Source) -> Result<bool> {
    match source.describe(&format!("{}.{NAME}{}", topology.name, REPARTITION_SUFFIX)).await {
        Err(error) if error.is_unavailable() => Err(error),
        found => Ok(matches!(found, Ok(Some(_)))),
    }
}
