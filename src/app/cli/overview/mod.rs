//! `list`, `status` and `history`.

pub(crate) mod text;

use serde_json::json;

use self::text::whole;
use super::report::{self, or_dash, table};
use crate::app::deploy::{Overview, Platform, VersionOutcome};
use crate::app::ui::{ApiBackend, ApiError, Relay};
use crate::base::{Error, Result};

pub(super) fn status(platform: Box<dyn Platform>, name: &str, json: bool) -> Result<()> {
    let overview = Relay::submitted(platform).overview(name).map_err(ApiError::into_error)?;
    report::print(if json { serde_json::to_string(&overview)? } else { text::describe(&overview) });
    match overview.state {
        state @ ("degraded" | "down" | "failed") => {
            Err(Error::fatal(format!("`{name}` is {state}")))
        }
        _ => Ok(()),
    }
}

/// One whose records are damaged hides no other.
pub(super) fn list(platform: Box<dyn Platform>, json: bool) -> Result<()> {
    let relay = Relay::submitted(platform);
    let mut all = Vec::new();
    let mut result = Ok(());
    for name in relay.names().map_err(ApiError::into_error)? {
        match relay.overview(&name) {
            Ok(overview) => all.push(overview),
            // It has just been killed.
            Err(ApiError { status: 404, .. }) => {}
            Err(error) => result = Err(error.into_error()),
        }
    }
    report::print(if json { json!({ "topologies": all }).to_string() } else { list_table(&all) });
    result
}

pub(super) fn list_table(all: &[Overview]) -> String {
    let row = |o: &Overview| {
        [
            o.name.clone(),
            o.state.to_owned(),
            or_dash(o.version),
            format!("{}/{}", o.ready_workers, o.wanted_workers),
            or_dash(o.records_per_second.map(whole)),
            or_dash(o.lag_seconds.map(|lag| format!("{lag:.1}"))),
        ]
    };
    match all {
        [] => "No topology is submitted here".to_owned(),
        _ => table(
            ["NAME", "STATE", "VERSION", "WORKERS", "RECORDS/S", "LAG (S)"],
            all.iter().map(row),
        ),
    }
}

pub(super) fn history(platform: &dyn Platform, name: &str, json: bool) -> Result<()> {
    let goal = platform.deployment(name)?.ok_or_else(|| platform.unknown(name))?.goal;
    let history = platform.history(name)?;
    let mut entries = Vec::new();
    let mut lines = Vec::new();
    for (index, (version, outcome)) in history.iter().enumerate() {
        // A failed version never was what the next one changed.
        let before =
            history[..index].iter().rev().find(|(_, outcome)| *outcome == VersionOutcome::Ready);
        let changes = before.map(|(before, _)| version.changes_from(before)).unwrap_or_default();
        let (result, error) = match outcome {
            _ if goal.is_some_and(|goal| goal.version == version.number) => ("current", None),
            VersionOutcome::Ready => ("replaced", None),
            VersionOutcome::Unfinished => ("unfinished", None),
            VersionOutcome::Failed(error) => ("failed", Some(error)),
        };
        let back =
            version.rollback_to.map_or(String::new(), |old| format!(", as a rollback to {old}"));
        lines.push(format!(
            "{}  {result:<10}  {} by {}{back}",
            version.number, version.at, version.by
        ));
        lines.extend(changes.iter().chain(error).map(|line| format!("    {line}")));
        entries.push(json!({
            "version": version.number, "state": result, "at": version.at, "by": version.by, "program": version.program,
            "rollback_to": version.rollback_to, "changes": changes, "error": error,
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
