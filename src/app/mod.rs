//! The `topology` program. This is the top layer: nothing else in the crate depends on it.
//!
//! - `cli`: the commands, their flags and their output.
//! - `ui`: the HTTP server, with the web page, its JSON API, health checks and metrics.
//! - `deploy`: submitted topologies, on this host or on Kubernetes.

pub(crate) mod cli;
mod deploy;
mod ui;
