//! `list`, `status` and `history`: read-only reports on submitted topologies.
//!
//! `list` and `status` ask the workers through the same `Relay` as the web page. `history` reads
//! only what the platform has stored. `text` formats a status for the terminal. `cli::deploy` calls
//! all three, and `top` reuses the formatting.

pub(crate) mod text;

use serde_json::json;

use self::text::whole;
use super::report::{self, or_dash, table};
use crate::app::deploy::{Overview, Platform, VersionOutcome};
use crate::app::ui::{ApiBackend, ApiError, Relay};
use crate::base::{Error, Result};

/// Prints a topology's status. Then fails if the topology is degraded, down or failed, so that
/// scripts can test the exit status.
pub(super) fn status(platform: Box<dyn Platform>, name: &str, json: bool) -> Result<()> {
    let relay = Relay::submitted(platform);
    let overview = relay.overview(name).map_err(ApiError::into_error)?;
    report::print(if json {
        serde_json::to_string(&overview)?
    } else {
        text::describe(&overview, &relay.dead_letter_count(name))
    });
    match overview.state {
        state @ ("degraded" | "down" | "failed") => {
            Err(Error::fatal(format!("`{name}` is {state}")))
        }
        _ => Ok(()),
    }
}

/// Lists all submitted topologies. If one cannot be read, the others are still printed before the
/// error is returned.
pub(super) fn list(platform: Box<dyn Platform>, json: bool) -> Result<()> {
    let relay = Relay::submitted(platform);
    let mut all = Vec::new();
    let mut result = Ok(());
    for name in relay.names().map_err(ApiError::into_error)? {
        match relay.overview(&name) {
            Ok(overview) => all.push(overview),
            // The topology was killed after its name was listed.
            Err(ApiError { status: 404, .. }) => {}
            Err(error) => result = Err(error.into_error()),
        }
    }
    report::print(if json { json!({ "topologies": all }).to_string() } else { list_table(&all) });
    result
}

pub(super) fn list_table(all: &[Overview]) -> String {
    let row = |overview: &Overview| {
        [
            overview.name.clone(),
            overview.state.to_owned(),
            or_dash(overview.version),
            format!("{}/{}", overview.running_workers, overview.wanted_workers),
            or_dash(overview.records_per_second.map(whole)),
            or_dash(overview.lag_seconds.map(|lag| format!("{lag:.1}"))),
            overview.verdict.text.clone(),
        ]
    };
    match all {
        [] => "No topology is submitted here".to_owned(),
        _ => table(
            ["NAME", "STATE", "VERSION", "WORKERS", "RECORDS/S", "LAG (S)", "VERDICT"],
            all.iter().map(row),
        ),
    }
}

/// Prints each version, with its changes from the last version before it that was ready.
pub(super) fn history(platform: &dyn Platform, name: &str, json: bool) -> Result<()> {
    let goal = platform.deployment(name)?.ok_or_else(|| platform.unknown(name))?.goal;
    let history = platform.history(name)?;
    let mut entries = Vec::new();
    let mut lines = Vec::new();
    for (index, (version, outcome)) in history.iter().enumerate() {
        // Compare with the last ready version, because a failed version never replaced it.
        let before =
            history[..index].iter().rev().find(|(_, outcome)| *outcome == VersionOutcome::Ready);
        let changes = before.map(|(before, _)| version.changes_from(before)).unwrap_or_default();
        let (result, error) = match outcome {
            _ if goal.is_some_and(|goal| goal.version == version.number) => ("current", None),
            VersionOutcome::Ready => ("replaced", None),
            VersionOutcome::Unfinished => ("unfinished", None),
            VersionOutcome::Failed(error) => ("failed", Some(error)),
        };
        let rollback =
            version.rollback_to.map_or(String::new(), |old| format!(", as a rollback to {old}"));
        lines.push(format!(
            "{}  {result:<10}  {} by {}{rollback}",
            version.number, version.at, version.by
        ));
        lines.extend(changes.iter().chain(error).map(|line| format!("    {line}")));
        entries.push(json!({
            "version": version.number,
            "state": result,
            "at": version.at,
            "by": version.by,
            "program": version.program,
            "rollback_to": version.rollback_to,
            "changes": changes,
            "error": error,
        }));
    }
    let text = Vec::from_iter(lines.iter().map(|line| report::plain(line))).join("\n");
    report::print(if json {
        json!({ "name": name, "versions": entries }).to_string()
    } else {
        text
    });
    Ok(())
}
