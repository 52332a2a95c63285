//! Cuts off the error messages in a status at the point where they may begin to quote a record.
//! This is done for callers that `access` does not admit.
//!
//! Errors reach this module as text, so it recognizes them by their wording. `RECORD_PREFIX` must
//! change whenever those messages do.

use std::sync::LazyLock;

use regex::Regex;

use crate::app::deploy::Overview;
use crate::engine::Status;

pub(super) fn hide_in_overview(overview: &mut Overview) {
    overview.last_error.iter_mut().for_each(|error| hide(&mut error.message));
    overview.bottlenecks.iter_mut().for_each(|bottleneck| hide(&mut bottleneck.reason));
    for worker in &mut overview.workers {
        worker.status.iter_mut().for_each(hide_in_status);
        worker.state.error.iter_mut().chain(&mut worker.unready).for_each(hide);
    }
}

pub(super) fn hide_in_status(status: &mut Status) {
    status.last_error.iter_mut().for_each(|error| hide(&mut error.message));
    status.bottlenecks.iter_mut().for_each(|bottleneck| hide(&mut bottleneck.reason));
    let stops = status.partitions.iter_mut().flat_map(|partition| &mut partition.stopped);
    stops.chain(&mut status.unready).for_each(hide);
}

/// Replaces the part of `text` that may quote a record.
pub(super) fn hide(text: &mut String) {
    // Matches the text just before three things: a component's error for a record, the reject that
    // stopped a partition, and the body of a web service's response.
    static RECORD_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"` failed on \S+:\d+:\d+:|, by `[^`]*`:| answers \d{3}").expect("it is valid")
    });
    if let Some(prefix) = RECORD_PREFIX.find(text) {
        *text = format!(
            "{} (the rest may quote a record; see the log, or use the token)",
            &text[..prefix.end()]
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_may_quote_a_record_is_hidden() {
        for (text, is_kept) in [
            ("it is in a crash loop: `parse` failed on t:0:5: hush", false),
            ("The last is offset 7, by `parse`: hush. Fix the cause", false),
            ("`rest` is waiting: http://a: it answers 503 Service Unavailable \"hush\"", false),
            ("the topic `t` is waiting: hdfs://hush: no answer in 30s", true),
        ] {
            let mut shown = text.to_owned();
            super::hide(&mut shown);
            assert_eq!(shown.contains("hush"), is_kept, "{shown}");
        }
    }
}
