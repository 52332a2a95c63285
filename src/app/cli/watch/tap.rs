//! `topology tap`: prints sample records from a running topology as JSON lines.
//!
//! Once a second it asks every worker for samples through a `Relay`. The workers' side is in
//! `ui::samples`. The first request finds recent records, and each later one goes on at the
//! workers' cursors. The output is only a sample: records beyond `--rate` are not shown.

use std::collections::BTreeMap;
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

/// How long each worker collects samples for one request.
const ROUND: Duration = Duration::from_secs(1);

/// The arguments of `topology tap`.
#[derive(Args)]
#[command(
    after_help = "If the topology sets `worker.token`, put that token in the environment variable RAINBAND_TOKEN."
)]
pub(in crate::app::cli) struct TapArgs {
    /// The name of the topology, or its TOML file
    #[arg(value_parser = crate::app::cli::deploy::arguments::name)]
    name: String,
    /// The component whose output to sample; for a sink, its input is sampled
    component: String,
    /// Sample this named output of the bolt instead of its main output
    #[arg(long, value_name = "NAME")]
    output: Option<String>,
    /// Print only records that match this CEL expression, such as "record.country == 'DE'"
    #[arg(long, value_name = "CEL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Print only records that arrive after the command has started, and no recent ones
    #[arg(long)]
    only_new: bool,
    /// Stop after this many records [default: run until Ctrl-C]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Stop after this much time
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    time: Option<Duration>,
    /// The maximum number of samples per second from each worker
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rate: u16,
    /// Has no effect, since the output is always JSON
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    workers: WorkerLocationArgs,
}

impl TapArgs {
    /// Builds the query of one round. `cursors` has the latest cursor of each worker, by its id.
    fn query(&self, cursors: &BTreeMap<String, String>) -> ApiQuery {
        let after = Vec::from_iter(cursors.values().map(String::as_str)).join(",");
        let limit = self.limit.unwrap_or(usize::MAX).min(self.rate.into());
        let parameters = [
            ("component", Some(self.component.clone())),
            ("output", self.output.clone()),
            ("filter", self.filter.clone()),
            ("recent", (!self.only_new).then(|| "yes".to_owned())),
            ("after", Some(after)),
            ("limit", Some(limit.to_string())),
            ("wait_ms", Some(ROUND.as_millis().to_string())),
        ];
        let given =
            parameters.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        ApiQuery {
            kind: QueryKind::Tap,
            parameters: given.collect(),
            cancellation: Default::default(),
        }
    }

    pub fn run(&self) -> Result<()> {
        let mut relay = self.workers.relay()?;
        super::token_prompt::ask_if_needed(&mut relay, &self.name)?;
        let began = Instant::now();
        let mut remaining = self.limit.unwrap_or(usize::MAX);
        let mut cursors = BTreeMap::new();
        let mut has_answer = false;
        let mut reported_errors = Vec::new();
        while remaining > 0 && self.time.is_none_or(|time| began.elapsed() < time) {
            let round_began = Instant::now();
            let answer = match relay.answer(&self.name, &self.query(&cursors)) {
                // Keep going while the workers restart.
                Err(error) if has_answer && error.is_temporary() => {
                    json!({ "workers": [{ "error": error.message }] })
                }
                answer => answer.map_err(crate::app::ui::ApiError::into_error)?,
            };
            let parts = answer["workers"].as_array().map_or(&[][..], |parts| parts);

            // A worker's error is printed once, and not again while it lasts.
            let errors = Vec::from_iter(parts.iter().filter_map(worker_error));
            for error in errors.iter().filter(|error| !reported_errors.contains(*error)) {
                _ = writeln!(io::stderr(), "{error}");
            }
            has_answer = true;
            reported_errors = errors;

            for part in parts {
                if let Some(cursor) = part["cursor"].as_str() {
                    cursors.insert(part["id"].to_string(), cursor.to_owned());
                }
            }
            for line in latest_lines(parts, remaining) {
                if writeln!(io::stdout(), "{line}").is_err() {
                    return Ok(());
                }
                remaining -= 1;
            }
            if remaining > 0 {
                std::thread::sleep(ROUND.saturating_sub(round_began.elapsed()));
            }
        }
        Ok(())
    }
}

/// Formats the latest `limit` samples of all workers, oldest first.
fn latest_lines(parts: &[Value], limit: usize) -> Vec<String> {
    let mut samples = Vec::new();
    for part in parts {
        let items = part["items"].as_array().into_iter().flatten();
        samples.extend(items.map(|sample| (&part["id"], sample)));
    }
    samples.sort_by_key(|(_, sample)| sample["seen_ms"].as_i64());
    let older = samples.len().saturating_sub(limit);
    samples[older..].iter().map(|(worker, sample)| line(worker, sample)).collect()
}

/// Returns a message if one worker's part of the response is an error.
fn worker_error(part: &Value) -> Option<String> {
    let worker = part["id"].as_str().map_or(String::new(), |id| format!(" from worker {id}"));
    Some(report::plain(&format!("no samples{worker}: {}", part["error"].as_str()?)))
}

/// Formats a sample as one line of JSON. Control characters and bidirectional overrides, some of
/// which JSON allows in strings, are escaped so that they cannot affect the terminal.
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
    let escape = |c: char| match c {
        '\n' | '\r' | '\t' => String::new(),
        c if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
            format!("\\u{:04x}", u32::from(c))
        }
        c => c.into(),
    };
    line.chars().map(escape).collect()
}
