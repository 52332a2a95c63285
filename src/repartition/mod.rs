//! Moves tuples between workers through a Kafka topic.

pub(crate) mod bolts;
pub(crate) mod sequences;
pub(crate) mod stamp;
