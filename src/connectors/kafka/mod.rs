//! The Kafka spout, with its changelog and dead letters, and the Kafka sink.
//!
//! One consumer holds the place in the group and fetches nothing; another is assigned partitions
//! by hand, once their positions are known. So back-pressure can never cost the membership, and a
//! rebalance never stops the reading of partitions that stay.

mod balance;
mod bolt;
mod changelog;
mod cluster;
mod dead_letters;
mod fetch;
mod fetch_size;
mod group;
pub(crate) mod keys;
mod log_client;
mod native;
mod offsets_topic;
mod ordered;
mod produce;
mod refusal;
mod repartition;
mod settings;
mod source;
mod spout;
mod topics;

pub use bolt::KafkaBolt;
pub(crate) use settings::topic_name;
pub use spout::KafkaSpout;
