use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use serde_json::json;

use super::overview::{list_table, text};
use super::report;
use super::screen::{Key, Screen};
use super::watch::Reach;
use crate::app::deploy::{Overview, at_once};
use crate::app::ui::{Fleet, Refusal, Relay};
use crate::base::Result;
use crate::engine::observe::status::ComponentStatus;

#[derive(Args)]
pub(super) struct Top {
    /// The name of the topology [default: the only one, or a list of all]
    #[arg(value_parser = super::operations::name)]
    name: Option<String>,
    /// The order of the components
    #[arg(long, value_enum, default_value_t = Order::Graph)]
    sort: Order,
    /// Print once and end, as it does when its output is no terminal
    #[arg(long)]
    once: bool,
    /// Print once, as one line of JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Order {
    Graph,
    Rate,
    Busy,
    Latency,
    Failures,
}

impl Order {
    fn next(self) -> Self {
        let all = Self::value_variants();
        all[(self as usize + 1) % all.len()]
    }

    fn measure(self, component: &ComponentStatus) -> f64 {
        match self {
            Self::Graph => 0.0,
            Self::Rate => component.received_per_second,
            Self::Busy => component.busy_ratio,
            Self::Latency => component.latency_seconds.unwrap_or(0.0),
            Self::Failures => component.failures as f64,
        }
    }
}

impl Top {
    pub fn perform(&self) -> Result<()> {
        let relay = self.reach.relay()?;
        let mut order = self.sort;
        let mut all = self.look(&relay);
        let first = all.clone().map_err(Refusal::into_error)?;
        if self.once || self.json || !io::stdout().is_terminal() {
            report::print(if self.json {
                json!({ "topologies": first }).to_string()
            } else {
                draw(first, order)
            });
            return Ok(());
        }
        let mut screen = Screen::open()?;
        let mut scrolled = 0usize;
        loop {
            let body = match &all {
                Ok(all) => draw(all.clone(), order),
                Err(refusal) => report::plain(&format!("Disconnected: {}", refusal.error)),
            };
            let keys = format!("q quit   s sort by: {order:?}   j k scroll").to_lowercase();
            scrolled = screen.draw(&body, scrolled, &keys);
            match screen.key() {
                Some(Key::Quit) => return Ok(()),
                Some(Key::Other(b's')) => order = order.next(),
                Some(Key::Down) => scrolled += 1,
                Some(Key::Up) => scrolled = scrolled.saturating_sub(1),
                Some(Key::Other(_)) => {}
                None => all = self.look(&relay),
            }
        }
    }

    fn look(&self, relay: &Relay) -> Result<Vec<Overview>, Refusal> {
        let names = self.name.clone().map_or_else(|| relay.names(), |name| Ok(vec![name]))?;
        at_once(&names, |name| relay.overview(name)).into_iter().collect()
    }
}

fn draw(mut all: Vec<Overview>, order: Order) -> String {
    let [only] = &mut all[..] else { return list_table(&all) };
    only.components.sort_by(|a, b| order.measure(b).total_cmp(&order.measure(a)));
    text::describe(only)
}
