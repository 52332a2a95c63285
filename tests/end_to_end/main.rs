//! The programs as users run them. Tests that need a server fail without it: `scripts/test`
//! starts the servers first.

mod audit;
mod balance;
mod cassandra;
mod completeness;
mod crates;
mod dedup;
mod files;
mod formats;
mod host;
mod kafka;
mod kills;
mod large_state;
mod listeners;
mod local;
mod operations;
mod poison;
mod removals;
mod repartition;
mod replay;
mod resuming;
mod rows;
mod rust;
mod security;
mod seek;
mod settings;
mod shaping;
mod shipped;
mod support;
mod surface;
mod topics;
mod upgrade;
mod watching;
mod writers;
mod yanked_servers;
