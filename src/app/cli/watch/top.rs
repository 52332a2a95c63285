//! `topology top`: the output of `status`, or of `list` for several topologies, on a full screen
//! that refreshes whenever no key has been pressed for a second. With `--once` or `--json`, or
//! without a terminal, it prints once instead.
//!
//! An error in the first fetch fails the command. A later error is shown on the screen, and `top`
//! keeps trying.

use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use serde_json::json;

use super::WorkerLocationArgs;
use super::screen::{KeyPress, Screen};
use crate::app::cli::overview::{list_table, text};
use crate::app::cli::report;
use crate::app::deploy::{Overview, in_parallel};
use crate::app::ui::{ApiBackend, ApiError, DeadLetterCount, Relay};
use crate::base::Result;
use crate::engine::observe::status::ComponentStatus;

/// The arguments of `topology top`.
#[derive(Args)]
pub(in crate::app::cli) struct TopArgs {
    /// The name of the topology [default: the only topology, or a list of all]
    #[arg(value_parser = crate::app::cli::deploy::arguments::name)]
    name: Option<String>,
    /// How to sort the components
    #[arg(long, value_enum, default_value_t = SortOrder::Graph)]
    sort: SortOrder,
    /// Print once and exit, which is the default when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Print once, as one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    workers: WorkerLocationArgs,
}

/// The values of `--sort`.
#[derive(Clone, Copy, Debug, ValueEnum)]
enum SortOrder {
    Graph,
    Rate,
    Busy,
    Latency,
    Failures,
}

impl SortOrder {
    fn next(self) -> Self {
        let all = Self::value_variants();
        all[(self as usize + 1) % all.len()]
    }

    /// Components are sorted by this value, highest first. The sort is stable, so equal values keep
    /// the graph's order.
    fn sort_key(self, component: &ComponentStatus) -> f64 {
        match self {
            Self::Graph => 0.0,
            Self::Rate => component.received_per_second,
            Self::Busy => component.busy_ratio,
            Self::Latency => component.latency_seconds.unwrap_or(0.0),
            Self::Failures => component.failures as f64,
        }
    }
}

impl TopArgs {
    pub fn run(&self) -> Result<()> {
        let relay = self.workers.relay()?;
        let mut order = self.sort;
        if self.json {
            let all = self.fetch_overviews(&relay).map_err(ApiError::into_error)?;
            report::print(json!({ "topologies": all }).to_string());
            return Ok(());
        }
        let first = self.fetch_view(&relay).map_err(ApiError::into_error)?;
        if self.once || !io::stdout().is_terminal() {
            report::print(first.draw(order));
            return Ok(());
        }
        let mut view: Result<View, ApiError> = Ok(first);
        let mut screen = Screen::open()?;
        let mut scrolled = 0usize;
        loop {
            let body = match &view {
                Ok(view) => view.draw(order),
                Err(error) => report::plain(&format!("Disconnected: {}", error.message)),
            };
            let keys = format!("q quit   s sort by: {order:?}   j k scroll").to_lowercase();
            scrolled = screen.draw(&body, scrolled, &keys);
            match screen.key() {
                Some(KeyPress::Quit) => return Ok(()),
                Some(KeyPress::Other(b's')) => order = order.next(),
                Some(KeyPress::Down) => scrolled += 1,
                Some(KeyPress::Up) => scrolled = scrolled.saturating_sub(1),
                Some(KeyPress::Other(_)) => {}
                None => view = self.fetch_view(&relay),
            }
        }
    }

    fn fetch_overviews(&self, relay: &Relay) -> Result<Vec<Overview>, ApiError> {
        let names = self.name.clone().map_or_else(|| relay.names(), |name| Ok(vec![name]))?;
        in_parallel(&names, |name| relay.overview(name)).into_iter().collect()
    }

    fn fetch_view(&self, relay: &Relay) -> Result<View, ApiError> {
        let all = self.fetch_overviews(relay)?;
        Ok(match &all[..] {
            [only] => View::Status(Box::new(only.clone()), relay.dead_letter_count(&only.name)),
            _ => View::List(all),
        })
    }
}

/// What `top` shows: the full status of a single topology, or a list of several.
enum View {
    Status(Box<Overview>, DeadLetterCount),
    List(Vec<Overview>),
}

impl View {
    fn draw(&self, order: SortOrder) -> String {
        match self {
            Self::Status(overview, dead_letters) => {
                let mut sorted = overview.clone();
                sorted.components.sort_by(|a, b| order.sort_key(b).total_cmp(&order.sort_key(a)));
                text::describe(&sorted, dead_letters)
            }
            Self::List(all) => list_table(all),
        }
    }
}
