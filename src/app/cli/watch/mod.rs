//! `ui`, `top` and `tap`: the commands that watch running workers. All three reach the workers over
//! HTTP through a [`Relay`].
//!
//! `ui` is implemented here. `top` and `tap` have a module each, and `screen` is the full-screen
//! terminal of `top`. `token_prompt` asks for the token that `tap` needs.

mod screen;
mod tap;
mod token_prompt;
mod top;

use std::net::SocketAddr;

use clap::{Args, Subcommand};
use serde_json::json;

use super::deploy::arguments::PlatformArgs;
use super::report;
use crate::app::ui;
use crate::app::ui::Relay;
use crate::base::Result;
use crate::config::units;

/// Where the web page is served unless `--http` is given.
pub(super) const DEFAULT_ADDRESS: &str = "127.0.0.1:9180";

/// The commands that watch running workers.
#[derive(Subcommand)]
pub(super) enum WatchCommand {
    /// Serve a live web page of all submitted topologies
    #[command(
        after_help = "If RAINBAND_TOKEN is set, the server authenticates to the workers with that token, and requires it from browsers."
    )]
    Ui {
        /// The address to listen on
        #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, value_parser = units::listen_address)]
        http: SocketAddr,
        #[command(flatten)]
        location: PlatformArgs,
        /// Print the result as one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Show live throughput, lag and bottlenecks in the terminal
    Top(top::TopArgs),
    /// Print sample records from a running topology as JSON lines
    Tap(tap::TapArgs),
}

/// The flags that say where the workers are: on a platform, or at one address.
#[derive(Args)]
pub(super) struct WorkerLocationArgs {
    #[command(flatten)]
    location: PlatformArgs,
    /// Connect to one worker at this `worker.http` address; the worker need not be submitted
    #[arg(long, value_name = "ADDRESS", value_parser = worker_address, conflicts_with_all = ["to", "namespace", "context"])]
    at: Option<String>,
}

/// Parses `--at` into `host:port`. A port alone means 127.0.0.1.
fn worker_address(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    let is_host = !host.contains(['/', '@', '?', '#', ' ']);
    let port = port
        .parse::<u16>()
        .ok()
        .filter(|_| is_host)
        .ok_or("write a host and a port, such as 127.0.0.1:9100")?;
    Ok(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host }))
}

impl WorkerLocationArgs {
    pub fn relay(&self) -> Result<Relay> {
        Ok(match &self.at {
            Some(address) => Relay::at(address.clone()),
            None => Relay::submitted(self.location.platform()?),
        })
    }
}

impl WatchCommand {
    pub fn is_json(&self) -> bool {
        matches!(self, Self::Ui { json: true, .. } | Self::Top(top::TopArgs { json: true, .. }))
    }

    pub fn run(&self) -> Result<()> {
        match self {
            Self::Ui { http, location, json } => {
                serve(*http, Relay::submitted(location.platform()?), *json)
            }
            Self::Top(top) => top.run(),
            Self::Tap(tap) => tap.run(),
        }
    }
}

/// `topology ui`: serves the page until a signal arrives.
fn serve(address: SocketAddr, relay: Relay, json: bool) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let mut signals = super::signals::Signals::catch()?;
        let url = format!("http://{}/", ui::serve_relay(address, relay).await?);
        report::print(if json {
            json!({ "url": url }).to_string()
        } else {
            format!("The page is at {url}")
        });
        signals.any().await;
        Ok(())
    });
    runtime.shutdown_background();
    result
}
