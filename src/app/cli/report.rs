//! Prints the results of commands: plain lines, tables, errors and the summary of a run. Write
//! errors are ignored, so a closed pipe, as in `topology list | head`, does not fail a command.
//!
//! Results go to standard output, and errors to standard error. `print` passes its text on
//! unchanged, so a caller must apply `plain` to whatever may quote a record. Tables do that
//! themselves.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::HumanCount;
use serde_json::json;

use crate::base::Error;
use crate::engine::Summary;

/// Whether a result has been printed. With `--json`, an error must not follow a result as a second
/// object, so `failure` prints the error as JSON only if nothing else was printed.
static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

pub(super) fn print(text: impl Display) {
    HAS_PRINTED.store(true, Relaxed);
    _ = writeln!(io::stdout(), "{text}");
}

/// Replaces control characters with spaces. An error may quote a record, whose escape sequences
/// must not reach the terminal.
pub(super) fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub(super) fn table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    table_of(std::iter::once(head.map(str::to_owned)).chain(rows).map(Vec::from).collect())
}

/// Aligns `rows` in columns. All rows must have the same number of cells.
pub(super) fn table_of(rows: Vec<Vec<String>>) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:<width$}  "));
        plain(String::from_iter(cells).trim_end())
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}

/// Prints the error that ended a command.
pub(super) fn failure(error: &Error, json: bool) {
    if json && !HAS_PRINTED.load(Relaxed) {
        print(json!({ "error": error.to_string() }));
    }
    if super::terminal::logs_json() {
        tracing::error!("{error}");
    } else {
        _ = writeln!(io::stderr(), "error: {error}");
    }
}

/// Prints the counts at the end of `local` or `run`. `out` is the output folder of local mode.
pub(super) fn summary(summary: &Summary, out: Option<&Path>, error: Option<&Error>, json: bool) {
    if json {
        let mut report = json!(summary);
        if let Some(out) = out {
            report["out"] = json!(out.to_string_lossy());
        }
        if let Some(error) = error {
            report["error"] = json!(error.to_string());
        }
        return print(report);
    }
    let row = |name: &str, count: u64| format!("{name:<13}{:>13}", HumanCount(count).to_string());
    let mut rows = vec![row("read", summary.read)];
    rows.extend(
        summary
            .written
            .iter()
            .map(|(sink, &count)| format!("{}  to {sink}", row("written", count))),
    );
    rows.push(row("duplicates", summary.duplicates));
    let shown_if_nonzero = [
        ("dropped", summary.dropped),
        ("tombstones", summary.tombstones),
        ("gap offsets", summary.gap_offsets),
        ("late", summary.late_records),
        ("evicted keys", summary.evicted_keys),
    ];
    rows.extend(
        shown_if_nonzero
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|&(name, count)| row(name, count)),
    );
    rows.extend([row("dead letters", summary.dead_letters), row("files", summary.files)]);
    let metric_row = |name: &str, value: String| format!("{name:<12} {value:>13}");
    rows.extend(
        summary
            .counters
            .iter()
            .map(|(name, &count)| metric_row(name, HumanCount(count).to_string())),
    );
    rows.extend(summary.gauges.iter().map(|(name, level)| metric_row(name, level.to_string())));
    rows.extend(
        summary
            .unmatched_paths
            .iter()
            .map(|path| format!("\nwarning: {}", plain(&path.to_string()))),
    );
    rows.extend(out.map(|out| format!("\nThe output is in {}", out.display())));
    print(rows.join("\n"));
}
