//! Moves tuples between workers through a Kafka topic.

mod builder;
mod encoder;
mod origins;
pub(crate) mod receipts;
pub(crate) mod sender;
pub(crate) mod sequences;
pub(crate) mod stamp;

pub(crate) use builder::DEFAULT_PARTITIONS;
pub use builder::Repartition;
