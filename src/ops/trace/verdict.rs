//! Decides the verdict of a trace: one statement of what became of the record, on all its branches
//! and on both sides of every repartition. The worst finding leads.

use std::collections::{BTreeMap, BTreeSet};

use super::endings::Ending;
use super::report::{ComponentFate, RecordFate, RecordOutcome, Trace, TraceVerdict};
use super::steps::{describe_not_found, describe_outcome};
use crate::base::listed;
use crate::engine::observe::status::Health;
use crate::ops::roles::DropReason;

/// All that was found with one fate.
#[derive(Default)]
struct Finding {
    components: BTreeSet<String>,
    /// What to say, if naming the components is not enough.
    text: Option<String>,
    /// For the components that have rejected only elements, those elements in words.
    elements: BTreeMap<String, String>,
}

type Findings = BTreeMap<RecordFate, Finding>;

pub(super) fn verdict(trace: &Trace) -> TraceVerdict {
    use RecordFate::*;
    let mut findings = Findings::new();
    add_hop(trace, None, &mut findings);
    let Some((fate, worst)) = findings.pop_first() else {
        let text = "was not meant for any sink".to_owned();
        return TraceVerdict { fate: Dropped, health: Health::Plain, text };
    };

    // A drop on one branch is not worth a mention beside what happened on another.
    findings.retain(|&other, _| other <= Delivered);
    let others = findings.into_iter().map(|(fate, finding)| describe(fate, finding));
    let mut text = Vec::from_iter([describe(fate, worst)].into_iter().chain(others)).join("; it ");
    let mut events = trace.hops().into_iter().flat_map(Trace::current_events);
    if matches!(fate, Delivered | Dropped) && events.any(|event| event.replay.is_some()) {
        text += ", after a replay of its dead letter";
    }
    let health = match fate {
        Missing | Unaccounted | Rejected | Gap => Health::Bad,
        Uncommitted | Skipped | Unknown | Staged => Health::Slow,
        Delivered => Health::Good,
        Dismissed | Removed | Committed | BeforeStart | Dropped | NoMessage | Unwritten => {
            Health::Plain
        }
    };
    TraceVerdict { fate, health, text }
}

/// Adds what happened in one topic and downstream of it. `behind` is the topic's repartition.
fn add_hop(trace: &Trace, behind: Option<&str>, findings: &mut Findings) {
    trace.endings().iter().for_each(|ending| add_ending(ending, findings));

    let unaccounted =
        trace.current_events().find(|event| event.outcome == RecordOutcome::Unaccounted);
    if let Some(status) = unaccounted.or(trace.status()) {
        let fate = match status.outcome {
            RecordOutcome::Unaccounted => RecordFate::Unaccounted,
            RecordOutcome::Uncommitted => RecordFate::Uncommitted,
            RecordOutcome::Gap => RecordFate::Gap,
            RecordOutcome::Skipped if !status.is_adopted => RecordFate::Skipped,
            RecordOutcome::BeforeStart => RecordFate::BeforeStart,
            RecordOutcome::NoMessage => RecordFate::NoMessage,
            RecordOutcome::Unwritten => RecordFate::Unwritten,
            _ => RecordFate::Committed,
        };
        let text = match behind {
            Some(name) if fate == RecordFate::Uncommitted => describe_not_found(name, true),
            Some(name) => {
                format!("was sent through `{name}`, and there {}", describe_outcome(trace, status))
            }
            None => describe_outcome(trace, status),
        };
        findings.entry(fate).or_default().text.get_or_insert(text);
    }

    for onward in &trace.onward {
        if let Some(trace) = &onward.trace {
            add_hop(trace, Some(&onward.repartition), findings);
            continue;
        }
        let fate = if onward.is_on_the_way { RecordFate::Uncommitted } else { RecordFate::Unknown };
        let text = describe_not_found(&onward.repartition, onward.is_on_the_way);
        findings.entry(fate).or_default().text.get_or_insert(text);
    }
}

fn add_ending(ending: &Ending, findings: &mut Findings) {
    let fate = match ending.fate {
        ComponentFate::Missing => RecordFate::Missing,
        ComponentFate::Rejected => RecordFate::Rejected,
        ComponentFate::Dismissed => RecordFate::Dismissed,
        ComponentFate::Staged => RecordFate::Staged,
        ComponentFate::Stored => RecordFate::Delivered,
        ComponentFate::Removed => RecordFate::Removed,
        ComponentFate::Dropped => RecordFate::Dropped,
        ComponentFate::Passed
        | ComponentFate::Unknown
        | ComponentFate::NotTaken
        | ComponentFate::NotReached => return,
    };
    let name = &ending.component;
    let finding = findings.entry(fate).or_default();
    finding.components.insert(name.clone());
    finding.elements.extend(ending.elements.as_ref().map(|some| (name.clone(), some.to_string())));
    let Some(reason) = &ending.drop_reason else { return };
    finding.text = match reason {
        _ if finding.components.len() > 1 => None,
        DropReason::Tombstone => {
            Some("is a tombstone, and no sink is known to have taken it".to_owned())
        }
        DropReason::Duplicate => Some(format!("was dropped by `{name}` as a duplicate")),
        DropReason::Aggregated => {
            Some(format!("has no output of its own, but may be part of another from `{name}`"))
        }
        _ => None,
    };
}

fn describe(fate: RecordFate, Finding { components, text, elements }: Finding) -> String {
    let names = listed(&components);
    let reject = |name: &String| match elements.get(name) {
        Some(elements) => format!("had {elements} rejected by `{name}`"),
        None => format!("was rejected by `{name}`"),
    };
    let rejected = match elements.is_empty() {
        true => format!("was rejected by {names}"),
        false => Vec::from_iter(components.iter().map(reject)).join(", and "),
    };
    text.unwrap_or_else(|| match fate {
        RecordFate::Missing => format!("is in a file of {names} that is missing"),
        RecordFate::Rejected => rejected,
        RecordFate::Dismissed => format!("{rejected}, and then dismissed"),
        RecordFate::Staged => format!("is in a file of {names} that is not published yet"),
        RecordFate::Removed => format!("was in a file of {names} that was removed on purpose"),
        RecordFate::Delivered => format!("was delivered to {names}"),
        _ => format!("was dropped by {names}"),
    })
}
