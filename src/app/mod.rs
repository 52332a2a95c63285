//! The `topology` program, and the same command line for a user's program that calls
//! `rainband::main`. This is the top layer: only the crate's root and the fuzz targets import it.
//!
//! - `cli`: the commands, their flags and their output.
//! - `ui`: the HTTP server, with the web page, its JSON API, health checks and metrics.
//! - `deploy`: submitted topologies, on this host or on Kubernetes.

pub(crate) mod cli;
mod deploy;
mod ui;
