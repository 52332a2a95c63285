//! The migration of a dedup with global scope from format 1, in which its records went through the
//! repartition `by-key`.
//!
//! While that topic exists, the topology keeps the repartition and sends nothing to it. So the
//! records that wait there still reach the sinks, its keys are imported, and `audit`, `trace` and
//! `replay --dead-letters` can follow what went through it.

use crate::api::Output;
use crate::base::Result;
use crate::repartition::Repartition;
use crate::spi::repartition::REPARTITION_SUFFIX;
use crate::spi::source::Source;
use crate::topology::{DedupScope, Stream, Topology};
use crate::tuple::{Message, Record};

const NAME: &str = "by-key";

/// The messages that are left in the repartition's topic.
pub(super) fn attach<'a, T: Record>(
    parsed: Stream<'a, T>,
    repartition: Repartition<T>,
) -> Stream<'a, Message> {
    let left = parsed.output(Output::<T>::new("retired")).repartition_messages(NAME, repartition);
    left.builder.retire_last_repartition();
    left
}

/// Whether format 1 would have given this topology the repartition.
pub(crate) fn may_exist(topology: &Topology) -> bool {
    let is_global = topology.dedups().any(|(_, spec)| spec.scope == DedupScope::Global);
    is_global && topology.find(NAME).is_none() && !topology.spouts[0].1.connector.is_user_code()
}

/// Asks the brokers of the topology's first spout. A topic that it may not see was never its own.
pub(crate) async fn exists(topology: &Topology, source: &dyn Source) -> Result<bool> {
    match source.describe(&format!("{}.{NAME}{}", topology.name, REPARTITION_SUFFIX)).await {
        Err(error) if error.is_unavailable() => Err(error),
        found => Ok(matches!(found, Ok(Some(_)))),
    }
}
