//! The traits that connectors implement for the engine. Users' own components implement the simpler
//! traits of [`api`](crate::api) instead.
//!
//! - `source`: a partitioned log with a consumer group, such as Kafka.
//! - `feed`: how a source hands the messages of one partition to the engine.
//! - `changelog`: the logs in which the engine keeps state and dedup's keys.
//! - `repartition`: the topic that carries tuples between workers.
//! - `two_phase`: a sink that commits its output together with the offsets, such as the file sink.
//! - `any_sink`: an ordinary sink with its record type erased.
//! - `dead_letter`: what a source's dead-letter sink is given, and the headers that it stores.

mod any_sink;
pub(crate) mod changelog;
mod dead_letter;
pub(crate) mod feed;
pub(crate) mod repartition;
pub(crate) mod source;
pub(crate) mod two_phase;

pub(crate) use any_sink::{AnySink, erase_sink};
pub(crate) use dead_letter::Rejection;
