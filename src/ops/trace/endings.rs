//! Works out where a record stands in one topic, from the events of its trace.
//!
//! Later events change what earlier ones say: a replay or a dismissal closes a reject, and a commit
//! after a seek decides again. The verdict and the fates of the components both start from here.

use super::report::{ComponentFate, FileLines, RecordOutcome, Trace, TraceEvent, TracedDrop};
use crate::ops::roles::DropReason;

/// A component at which the record, or one of its tuples, has ended.
pub(super) struct Ending {
    pub component: String,
    pub fate: ComponentFate,
    /// A few words for the component's node in the graph.
    pub text: String,
    /// Whether the record came through the bolts before the component. A tombstone skips them.
    pub has_path: bool,
    pub drop_reason: Option<DropReason>,
}

impl Ending {
    fn new(component: &str, fate: ComponentFate, text: impl Into<String>) -> Self {
        let component = component.to_owned();
        Self { component, fate, text: text.into(), has_path: true, drop_reason: None }
    }
}

impl Trace {
    /// Returns the endings that hold after all events.
    pub(super) fn endings(&self) -> Vec<Ending> {
        use ComponentFate::*;
        let mut endings = Vec::<Ending>::new();
        for event in self.current_events() {
            let is_closed = |ending: &Ending| {
                ending.fate == Rejected && event.closes.contains(&ending.component)
            };
            let mut added = endings_of(event);
            if event.outcome == RecordOutcome::Dismissed {
                for ending in endings.iter_mut().filter(|ending| is_closed(ending)) {
                    *ending = Ending::new(&ending.component, Dismissed, "rejected, and dismissed");
                }
            } else if event.replay.is_some() {
                // A replay opens a reject only in place of one that it closes.
                if !endings.iter().any(is_closed) {
                    added.retain(|ending| ending.fate != Rejected);
                }
                endings.retain(|ending| !is_closed(ending));
            } else if event.written_by.is_some() {
                // Of two commits of an offset, the later counts, but what was written stays.
                endings.retain(|ending| !matches!(ending.fate, NotTaken | Dropped | Rejected));
            }
            endings.extend(added);
        }
        endings
    }

    /// Returns the latest event of the live topology, if it is one that names no component, such as
    /// a gap or the lack of a commit.
    pub(super) fn status(&self) -> Option<&TraceEvent> {
        use RecordOutcome::*;
        let is_live = |event: &&TraceEvent| event.replay.is_none() && event.outcome != Dismissed;
        let live = Vec::from_iter(self.current_events().filter(is_live));
        let was_committed = live.iter().any(|event| event.written_by.is_some());
        live.last().copied().filter(|latest| match latest.outcome {
            Rejected | Delivered | Dropped => false,
            // Skipping a record after a seek back does not undo its first commit.
            Gap | Skipped => !was_committed,
            _ => true,
        })
    }
}

fn endings_of(event: &TraceEvent) -> Vec<Ending> {
    let is_tombstone = event.is_tombstone();
    let mut endings = Vec::from_iter(event.files.iter().map(ending_in_file));
    for component in &event.stored {
        let ending = if event.sent.contains_key(component) {
            Ending::new(component, ComponentFate::Passed, "sent on")
        } else if is_tombstone {
            Ending::new(component, ComponentFate::Stored, "took the tombstone")
        } else {
            Ending::new(component, ComponentFate::Stored, "stored")
        };
        endings.push(ending);
    }
    for reject in &event.rejected {
        let text = match &reject.error {
            Some(error) => format!("rejected: {error}"),
            None => "rejected".to_owned(),
        };
        endings.push(Ending::new(&reject.component, ComponentFate::Rejected, text));
    }
    for drop in &event.drops {
        endings.extend(endings_of_drop(drop, event.dropped.contains(&drop.component)));
    }
    if is_tombstone {
        endings.iter_mut().for_each(|ending| ending.has_path = false);
    }
    endings
}

fn ending_in_file(file: &FileLines) -> Ending {
    let lines = file.line_numbers();
    let (fate, text) = match &file.removed {
        Some(removal) => (ComponentFate::Removed, format!("its file was {}", removal.kind)),
        None if file.is_missing => (ComponentFate::Missing, "its file is missing".to_owned()),
        None if file.is_staged => (ComponentFate::Staged, format!("{lines} of a staged file")),
        None => (ComponentFate::Stored, format!("{lines} of its file")),
    };
    Ending::new(&file.sink, fate, text)
}

/// `is_drop` is whether reports call the drop one; see [`DropReason::is_drop`].
fn endings_of_drop(TracedDrop { component, reason }: &TracedDrop, is_drop: bool) -> Vec<Ending> {
    let (text, sink) = match reason {
        DropReason::Tombstone => ("read a tombstone", None),
        DropReason::OtherTopic { sink } => (OTHER_TOPIC, Some(sink)),
        DropReason::Condition { sink } => ("`when` is false", Some(sink)),
        DropReason::Duplicate => ("dropped as a duplicate", None),
        DropReason::Resent => ("dropped as sent twice", None),
        DropReason::Aggregated => ("no output of its own", None),
        DropReason::NoOutput | DropReason::UnknownComponent => ("dropped", None),
    };
    let fate = match reason {
        _ if is_drop => ComponentFate::Dropped,
        DropReason::Tombstone => ComponentFate::Passed,
        _ => ComponentFate::NotTaken,
    };
    let own = Ending { drop_reason: Some(reason.clone()), ..Ending::new(component, fate, text) };
    let behind_condition = sink
        .filter(|&sink| sink != component)
        .map(|sink| Ending { has_path: false, ..Ending::new(sink, ComponentFate::NotTaken, text) });
    [own].into_iter().chain(behind_condition).collect()
}

/// The text of a sink whose `topics` does not match.
pub(super) const OTHER_TOPIC: &str = "does not take this topic";
