//! `ui`, `top` and `tap`, which all go by a [`Relay`].

mod screen;
mod tap;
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

pub(super) const DEFAULT_ADDRESS: &str = "127.0.0.1:9180";

#[derive(Subcommand)]
pub(super) enum WatchCommand {
    /// Serve a page that shows all submitted topologies, live
    #[command(
        after_help = "With a token in RAINBAND_TOKEN, it shows that to workers, and asks browsers for it."
    )]
    Ui {
        /// Where it listens
        #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, value_parser = units::listen_address)]
        http: SocketAddr,
        #[command(flatten)]
        location: PlatformArgs,
        /// Report as one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Show live figures in the terminal
    Top(top::TopArgs),
    /// Print samples of a running stream as JSON lines
    Tap(tap::TapArgs),
}

/// Where the workers are.
#[derive(Args)]
pub(super) struct WorkerLocationArgs {
    #[command(flatten)]
    location: PlatformArgs,
    /// Ask the one worker with this `worker.http`, which need not be submitted
    #[arg(long, value_name = "ADDRESS", value_parser = worker_address, conflicts_with_all = ["to", "namespace", "context"])]
    at: Option<String>,
}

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
