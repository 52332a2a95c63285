//! End-to-end tests, which run the built programs as a user would, against real Kafka, HDFS and
//! Cassandra. `scripts/test` starts those servers; without them most tests fail.
//!
//! `support` has the harness: start with its `Job`. Each other module covers one feature.

mod archive;
mod audit;
mod balance;
mod cassandra;
mod cassandra_rows;
mod change_events;
mod completeness;
mod connect_envelope;
mod csv;
mod dedup;
mod examples;
mod files;
mod folder_access;
mod health;
mod host;
mod hung_servers;
mod kafka;
mod kafka_and_rest_sinks;
mod kills;
mod large_state;
mod listeners;
mod local;
mod message_keys;
mod monitoring;
mod new_crate;
mod packed_values;
mod personal_data;
mod poison;
mod protobuf;
mod removals;
mod repartition;
mod replay;
mod reshaping;
mod resuming;
mod rust_topologies;
mod samples;
mod security;
mod seek;
mod settings;
mod shaping;
mod split;
mod stopped_partitions;
mod stored_formats;
mod support;
mod surface;
mod tables;
mod topic_steps;
mod trace;
mod upgrade;
mod values;
mod verdicts;
mod with_servers_down;
