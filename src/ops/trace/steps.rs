//! Puts the events of a trace into words, which the command and the page both show as they are.

use super::report::{
    FileLines, RecordOutcome, RemovalNote, Trace, TraceEvent, TraceStep, WrittenBy,
};
use crate::base::listed;
use crate::ops::roles::DropReason;

/// Returns a step for each time that the record or one of its tuples was handled.
pub(super) fn steps(trace: &Trace) -> Vec<TraceStep> {
    let mut steps = Vec::new();
    add_hop(trace, &mut steps);
    if let [only] = &mut steps[..] {
        only.text = None;
    }
    steps
}

fn add_hop(trace: &Trace, steps: &mut Vec<TraceStep>) {
    let step = |record: &str, text, details| TraceStep {
        record: record.to_owned(),
        text: Some(text),
        details,
    };
    if let Some(sender) = &trace.sent_by {
        steps.push(step(sender, format!("was repartitioned to {}", trace.record), Vec::new()));
    }
    for event in &trace.events {
        let qualifier = match &event.replay {
            _ if event.earlier_topic => " in an earlier topic of that name",
            Some(_) => " in a replay of its dead letter",
            None => "",
        };
        let text = describe_outcome(trace, event) + qualifier;
        steps.push(step(&trace.record, text, details(event)));
    }
    for onward in &trace.onward {
        match &onward.trace {
            Some(trace) => add_hop(trace, steps),
            None => {
                let text = describe_not_found(&onward.repartition, onward.is_on_the_way);
                steps.push(step(&trace.record, text, Vec::new()));
            }
        }
    }
}

/// Returns what an event says about the record, as the rest of a sentence that names the record.
pub(super) fn describe_outcome(trace: &Trace, event: &TraceEvent) -> String {
    let reason = event.reason.as_deref().unwrap_or_default();
    let is_in_sink = !event.files.is_empty() || event.stored.len() > event.sent.len();
    match event.outcome {
        RecordOutcome::Rejected
            if event.rejected.iter().all(|reject| reject.elements.is_some()) =>
        {
            "had elements rejected".to_owned()
        }
        RecordOutcome::Rejected => "was rejected".to_owned(),
        RecordOutcome::Delivered if is_in_sink => "was written".to_owned(),
        RecordOutcome::Delivered => "was sent on".to_owned(),
        RecordOutcome::Dropped => "was dropped".to_owned(),
        RecordOutcome::NoMessage if event.replay.is_some() => "was left out".to_owned(),
        RecordOutcome::NoMessage => {
            "held no record: it was compacted away or aborted, or marks a transaction".to_owned()
        }
        RecordOutcome::Gap => format!("is in a recorded gap ({reason})"),
        RecordOutcome::Skipped if event.is_adopted => {
            format!("was committed without this ledger, so no more is known ({reason})")
        }
        RecordOutcome::Skipped => format!("was skipped ({reason})"),
        RecordOutcome::Unaccounted => {
            "was committed, but the ledger does not say what became of it".to_owned()
        }
        RecordOutcome::Dismissed => format!("had its dead letter dismissed {reason}"),
        RecordOutcome::Committed => {
            "is committed. Without a file sink there is no ledger, so no more is known".to_owned()
        }
        RecordOutcome::BeforeStart => "is before the offset at which the topology began".to_owned(),
        RecordOutcome::Uncommitted => match trace.position {
            Some(position) => format!("is not committed yet; the committed offset is {position}"),
            None => "is not committed yet, nor is anything of its partition".to_owned(),
        },
        RecordOutcome::Unwritten => {
            let end = trace.end.unwrap_or_default();
            format!("does not exist yet; the partition ends before {end}")
        }
    }
}

/// Returns what is known of a record that was sent through a repartition, but not found behind it.
pub(super) fn describe_not_found(repartition: &str, is_on_the_way: bool) -> String {
    match is_on_the_way {
        true => format!("is not committed downstream of `{repartition}` yet"),
        false => format!("was sent through `{repartition}`, and what became of it is not known"),
    }
}

/// Lists the files, sinks and components where the record ended, and its ledger entry.
fn details(event: &TraceEvent) -> Vec<String> {
    let mut lines = Vec::from_iter(event.files.iter().map(describe_file));
    for name in &event.stored {
        lines.push(match event.sent.contains_key(name) {
            true => format!("`{name}` sent it on"),
            false if event.is_tombstone() => format!("`{name}` took the tombstone"),
            false => format!("`{name}` stored it"),
        });
    }
    lines.extend(describe_drops(event));
    for reject in &event.rejected {
        let error = reject.error.as_deref().unwrap_or("its dead letter is gone");
        let name = &reject.component;
        lines.push(match &reject.elements {
            // The error of a dead letter begins with its elements.
            Some(_) if reject.error.is_some() => format!("`{name}` rejected {error}"),
            Some(elements) => format!("`{name}` rejected {elements}: {error}"),
            None => format!("`{name}` rejected it: {error}"),
        });
    }
    if let Some((entry, written)) = event.entry.zip(event.at.as_ref()) {
        let ledger = event.replay.as_deref().unwrap_or("the ledger");
        let by = event.written_by.as_ref().map(|by| format!(", by {}", describe_writer(by)));
        lines.push(format!("entry {entry} of {ledger}, at {written}{}", by.unwrap_or_default()));
    }
    lines
}

fn describe_file(file: &FileLines) -> String {
    let state = match (&file.removed, &file.rebuilt_by) {
        (Some(RemovalNote { kind, user, reason, at }), _) => {
            format!(", which {user} marked as {kind} at {at}: {reason}")
        }
        _ if file.is_missing => ", which is MISSING".to_owned(),
        _ if file.is_staged => ", which is still staged".to_owned(),
        (_, Some(by)) => format!(", rebuilt by {}", describe_writer(by)),
        _ => String::new(),
    };
    format!("`{}` has it in {} of {}{state}", file.sink, file.line_numbers(), file.file)
}

fn describe_drops(event: &TraceEvent) -> Vec<String> {
    let mut lines = Vec::new();
    let mut for_other_topics = Vec::new();
    for drop in &event.drops {
        let name = &drop.component;
        let part = drop.part().unwrap_or_else(|| "it".to_owned());
        lines.push(match &drop.reason {
            DropReason::OtherTopic { sink } => {
                for_other_topics.push(sink);
                continue;
            }
            DropReason::Tombstone => {
                format!("`{name}` read a tombstone, which has no value to store")
            }
            DropReason::Condition { sink } if drop.has_passed_others => {
                format!("the `when` of `{sink}` is false for {part}")
            }
            DropReason::Condition { sink } => format!("the `when` of `{sink}` is false"),
            DropReason::Duplicate => format!("`{name}` dropped {part} as a duplicate"),
            DropReason::Resent => format!("`{name}` dropped it, because it was sent twice"),
            DropReason::Aggregated => format!("`{name}` took it, and emitted nothing for it alone"),
            _ if event.dropped.contains(name) => format!("`{name}` dropped {part}"),
            _ => format!("`{name}` did not take it"),
        });
    }
    if !for_other_topics.is_empty() {
        lines.push(format!("its topic is not for {}", listed(for_other_topics)));
    }
    lines
}

fn describe_writer(WrittenBy { rainband, version, settings }: &WrittenBy) -> String {
    let version = version.map_or(String::new(), |version| format!("version {version} on "));
    format!("{version}rainband {rainband} with settings {settings}")
}
