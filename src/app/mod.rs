//! The `topology` program: its commands, its web page and its deployments.

pub(crate) mod cli;
mod deploy;
mod ui;
