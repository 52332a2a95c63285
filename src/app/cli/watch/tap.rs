use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::{Value, json};

use super::WorkerLocationArgs;
use crate::app::cli::report;
use crate::app::ui::{ApiBackend, ApiQuery, QueryKind};
use crate::base::Result;
use crate::config::units;
use crate::records::json::JsonField;

/// Each worker is asked for its samples of so long.
const ROUND: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(
    after_help = "If the topology has a `worker.token`, put it in the variable RAINBAND_TOKEN."
)]
pub(super) struct TapArgs {
    /// The name of the topology, or its TOML file
    #[arg(value_parser = crate::app::cli::deploy::arguments::name)]
    name: String,
    /// Shows what it emits, or for a sink, what comes to it
    component: String,
    /// An extra output of that bolt, in place of its main one
    #[arg(long, value_name = "NAME")]
    output: Option<String>,
    /// Only records for which this is true, such as "record.country == 'DE'"
    #[arg(long, value_name = "CEL")]
    filter: Option<String>,
    /// Stop after so many [default: at Ctrl-C]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Stop after so long
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    time: Option<Duration>,
    /// The most samples in a second, from each worker
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rate: u16,
    /// Its lines are JSON anyway
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    workers: WorkerLocationArgs,
}

impl TapArgs {
    pub fn run(&self) -> Result<()> {
        let parameters = [
            ("component", Some(self.component.clone())),
            ("output", self.output.clone()),
            ("filter", self.filter.clone()),
            ("limit", Some(self.limit.unwrap_or(usize::MAX).min(self.rate.into()).to_string())),
            ("wait_ms", Some(ROUND.as_millis().to_string())),
        ];
        let parameters =
            parameters.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let query = ApiQuery { kind: QueryKind::Tap, parameters: parameters.collect() };
        let relay = self.workers.relay()?;
        let began = Instant::now();
        let mut left = self.limit.unwrap_or(usize::MAX);
        let mut has_answer = false;
        let mut told = Vec::new();
        while left > 0 && self.time.is_none_or(|time| began.elapsed() < time) {
            let asked = Instant::now();
            let answer = match relay.answer(&self.name, &query) {
                // It outlasts a restart of the workers.
                Err(error) if has_answer && error.is_temporary() => {
                    json!({ "workers": [{ "error": error.error }] })
                }
                answer => answer.map_err(crate::app::ui::ApiError::into_error)?,
            };
            let parts = answer["workers"].as_array().map_or(&[][..], |parts| parts);
            let gaps = Vec::from_iter(parts.iter().filter_map(gap));
            for gap in gaps.iter().filter(|gap| !told.contains(*gap)) {
                drop(writeln!(io::stderr(), "{gap}"));
            }
            has_answer = true;
            told = gaps;
            let lines = parts.iter().flat_map(|part| {
                part["items"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|sample| line(&part["id"], sample))
            });
            for line in lines.take(left) {
                if writeln!(io::stdout(), "{line}").is_err() {
                    return Ok(());
                }
                left -= 1;
            }
            std::thread::sleep(if left > 0 {
                ROUND.saturating_sub(asked.elapsed())
            } else {
                Duration::ZERO
            });
        }
        Ok(())
    }
}

fn gap(part: &Value) -> Option<String> {
    let worker = part["id"].as_str().map_or(String::new(), |id| format!(" from worker {id}"));
    Some(report::plain(&format!("no samples{worker}: {}", part["error"].as_str()?)))
}

/// JSON allows some control characters in strings, which would steer a terminal.
fn line(worker: &Value, sample: &Value) -> String {
    let record = sample["record"].as_str().and_then(|text| JsonField::parse(text.as_bytes()));
    let fields = ["topic", "partition", "offset", "key", "note"]
        .into_iter()
        .filter(|name| !sample[name].is_null());
    let fields = String::from_iter(fields.map(|name| format!("\"{name}\":{},", sample[name])));
    let line = format!(
        "{{\"worker\":{worker},{fields}\"record\":{}}}",
        record.map_or("null", |json| json.0)
    );
    let safe = |c: char| match c {
        '\n' | '\r' | '\t' => String::new(),
        c if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
            format!("\\u{:04x}", u32::from(c))
        }
        c => c.into(),
    };
    line.chars().map(safe).collect()
}
