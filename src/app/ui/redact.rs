//! Cuts off the error messages in a status at the point where they may begin to quote a record.
//! `api` and `worker_routes` do this for callers that may not see records, as `access.rs` decides.
//! In a list of files, it replaces the folder names that come from records.
//!
//! `base::record_quotes` defines the phrases that mark that point. A message with none of those
//! phrases is left whole, and so is any field that is not named here.

use serde_json::Value;

use crate::app::deploy::Overview;
use crate::base::record_quotes::find_quote;
use crate::engine::Status;

pub(super) fn hide_in_overview(overview: &mut Overview) {
    overview.last_error.iter_mut().for_each(|error| hide(&mut error.message));
    overview.bottlenecks.iter_mut().for_each(|bottleneck| hide(&mut bottleneck.reason));
    for worker in &mut overview.workers {
        worker.status.iter_mut().for_each(hide_in_status);
        worker
            .state
            .error
            .iter_mut()
            .chain(&mut worker.unready)
            .chain(&mut worker.not_running)
            .for_each(hide);
    }
    for row in &mut overview.partitions {
        row.status.stopped.iter_mut().chain(&mut row.why).for_each(hide);
    }
}

pub(super) fn hide_in_status(status: &mut Status) {
    status.last_error.iter_mut().for_each(|error| hide(&mut error.message));
    status.bottlenecks.iter_mut().for_each(|bottleneck| hide(&mut bottleneck.reason));
    let stops = status.partitions.iter_mut().flat_map(|partition| &mut partition.stopped);
    stops.chain(&mut status.unready).for_each(hide);
}

/// Gives each file in the response to a `files` query its public name, and marks the files whose
/// name that changes. A file without a public name gets none.
pub(super) fn hide_in_files(response: &mut Value) {
    let workers = response["workers"].as_array_mut().into_iter().flatten();
    for file in workers.filter_map(|worker| worker["items"].as_array_mut()).flatten() {
        let public_name = Value::from(file["public_file"].as_str().unwrap_or("***"));
        if file["file"] != public_name {
            file["file"] = public_name;
            file["redacted"] = true.into();
        }
    }
}

/// Replaces the part of `text` that may quote a record.
pub(super) fn hide(text: &mut String) {
    if let Some(start) = find_quote(text) {
        text.replace_range(
            start..,
            " (the rest may quote a record; see the log, or use the token)",
        );
    }
}
