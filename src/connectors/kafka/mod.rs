//! The Kafka spout and the Kafka sink, and the internal topics of a topology that reads Kafka.
//!
//! **Guarantee.** The spout commits an offset only when that message and all earlier messages of
//! its partition are done, so a crash loses nothing. The sink writes at least once, in the order of
//! each source partition.
//!
//! Each spout reads with two consumers. The first is the member of the consumer group, and fetches
//! nothing. The second is assigned partitions manually, once their start offsets are known. So
//! back-pressure cannot cost the membership, and a rebalance never stops the partitions that stay.
//!
//! - Entry points: `spout`, `bolt` (the sink), `produce` (the command), `settings` and `keys`.
//! - Reading: `source` implements the engine's `Source`, with `group` for membership, `fetch` and
//!   `fetch_size` for messages, and `balance` for assigning partitions by load. `first_messages`
//!   reads the timestamps for the lag of partitions that no worker is reading.
//! - Internal topics: `changelog`, `offsets_topic`, `dead_letters` and `repartition`. The first two
//!   read and write through `log_client`.
//! - Clients: `cluster` creates them, `topics` administers topics, `ordered_producer` replaces a
//!   failed producer, `auth_failure` recognises refused credentials, and `native` wraps C calls.

mod auth_failure;
mod balance;
mod bolt;
mod changelog;
mod cluster;
mod dead_letters;
mod fetch;
mod fetch_size;
mod first_messages;
mod group;
pub(crate) mod keys;
mod log_client;
mod native;
mod offsets_topic;
mod ordered_producer;
mod produce;
mod repartition;
mod settings;
mod source;
mod spout;
mod topics;

pub use bolt::KafkaBolt;
pub(crate) use settings::topic_name;
pub use spout::KafkaSpout;
