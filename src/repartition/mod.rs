//! Repartitioning: brings records with the same key together across workers, through a Kafka topic.
//!
//! A repartition called `NAME` adds these nodes to the graph:
//!
//! ```text
//! NAME  ->  topic  ->  NAME-in  ->  NAME-repeats      ->  NAME-out
//! sender               spout        duplicate filter      decoder
//! ```
//!
//! The sending side commits without waiting for the receiving side, so it may send a tuple again
//! after a crash. Each message therefore carries a stamp with a producer id and a sequence, much as
//! with Kafka's idempotent producer. The filter keeps the last sequence of each producer as state,
//! and drops what it has seen. The engine's partition task does the sending.
//!
//! - `builder`: the public [`Repartition`], and the methods that add the nodes.
//! - `encoder`: the sender's operator, which encodes tuples.
//! - `stamp`: the stamp and its format.
//! - `origins`: restores a received message's original topic, partition and offset.
//! - `filter` and `sequences`: the duplicate filter and its state.
//! - `topics`: relates repartitions to topic names.

mod builder;
mod encoder;
mod filter;
mod origins;
pub(crate) mod receipts;
pub(crate) mod sender;
pub(crate) mod sequences;
pub(crate) mod stamp;
mod topics;

pub(crate) use builder::DEFAULT_PARTITIONS;
pub use builder::Repartition;
