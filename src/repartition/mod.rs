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
//! - `encoder` and `sender`: encode tuples, and stamp and send them once their trees are sealed.
//!   [`crate::tracking`] explains trees, *sealed* and *settled*.
//! - `stamp`: the stamp and its format.
//! - `origins`: restores a received message's original topic, partition and offset.
//! - `filter` and `sequences`: the duplicate filter and its state.
//! - `receipts`: records for each commit what was sent and what has arrived.
//! - `topics`: relates repartitions to topic names.
//! - `topic_admin`: creates and trims the topic.
//! - `ends`: finds the end of the topic for `--until-end`.
//!
//! # Where the engine calls this module
//!
//! | Caller in `engine` | Calls |
//! |---|---|
//! | `worker` | [`create_topic`], [`leave_ends_open`] |
//! | `worker::until_end` | [`awaits_final_ends`], [`final_ends`] |
//! | `partition::task`, `partition::checkpointer` | [`RepartitionSender`], [`send_all`], [`account_sent`], [`account_arrivals`] |
//! | `partition::dispatcher` | [`extract_other_topics`] |
//! | `coordinator`, for each feed | `Topology::origin_decoder` |
//! | `coordinator::trimmer` | [`RepartitionTrimmer`] |
//!
//! # Where the engine only asks whether a topic is a repartition's
//!
//! - `observe`, `partition::task` and `coordinator::claim` do not count its records as input again.
//!   `observe` also shows the edge from the sender to the spout.
//! - `coordinator::survey` and `coordinator::start_partition` expect the topic to be trimmed, and
//!   its timestamps to be out of order.
//! - `key_logs::progress` expires dedup's keys by the time of the senders, not of the topic.
//! - `partition::dispatcher` applies no size limit to its messages, and `partition::failures` cannot
//!   mask their values.
//! - `worker::event_loop` ends the worker when all input partitions have stopped.
//!
//! # What earlier layers define, because they cannot import this module
//!
//! - `topology::repartitions`: the two ends in the graph, and the wiring checks that cross them.
//! - `spi::repartition`: the trait for the topic, and the form of the topic's name.
//! - `spi::feed::OriginDecoder` and `tuple::batch::UpstreamOrigins`: messages in their original form.
//! - `tracking::arrivals`: the stored list of what has arrived, which is part of each commit.

mod builder;
mod encoder;
mod ends;
mod filter;
mod origins;
mod receipts;
mod sender;
pub(crate) mod sequences;
pub(crate) mod stamp;
mod topic_admin;
mod topics;

pub(crate) use builder::DEFAULT_PARTITIONS;
pub use builder::Repartition;
pub(crate) use ends::{awaits_final_ends, final_ends, leave_ends_open};
pub(crate) use origins::extract_other_topics;
pub(crate) use receipts::{account_arrivals, account_sent};
pub(crate) use sender::{RepartitionSender, RepartitionWrite, send_all};
pub(crate) use topic_admin::{RepartitionTrimmer, create_topic};
