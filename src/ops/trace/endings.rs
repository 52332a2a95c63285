//! Works out where a record stands in one topic, from the events of its trace.
//!
//! Later events change what earlier ones say: a replay or a dismissal closes a reject, and a commit
//! after a seek decides again. The verdict and the fates of the components both start from here.

use super::report::{ComponentFate, FileLines, RecordOutcome, Trace, TraceEvent, TracedDrop};
use crate::ops::roles::DropReason;
use crate::tracking::Elements;

/// A component at which the record, or one of its tuples, has ended.
pub(super) struct Ending {
    pub component: String,
    pub fate: ComponentFate,
    /// A few words for the component's node in the graph.
    pub text: String,
    /// Whether the record came through the bolts before the component. A tombstone skips them.
    pub has_path: bool,
    pub drop_reason: Option<DropReason>,
    /// For a reject, the elements that are missing, unless the whole message is.
    pub elements: Option<Elements>,
}

impl Ending {
    fn new(component: &str, fate: ComponentFate, text: impl Into<String>) -> Self {
        let component = component.to_owned();
        Self {
            component,
            fate,
            text: text.into(),
            has_path: true,
            drop_reason: None,
            elements: None,
        }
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
                    ending.fate = Dismissed;
                    ending.text = "rejected, and dismissed".to_owned();
                }
            } else if event.replay.is_some() {
                endings.retain(|ending| !is_closed(ending));
                added.retain(|new| new.fate != Rejected || is_newly_open(new, event, &mut endings));
                narrow_rejects(event, endings.iter_mut().chain(&mut added));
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

/// Whether a replay's reject is open, and takes the place of any reject of the same component in
/// `earlier`. A whole message that is rejected again keeps its first reject.
fn is_newly_open(reject: &Ending, replay: &TraceEvent, earlier: &mut Vec<Ending>) -> bool {
    let is_same =
        |ending: &Ending| ending.fate == reject.fate && ending.component == reject.component;
    if !replay.left_open.contains_key(&reject.component) {
        return false;
    }
    if reject.elements.is_some() {
        earlier.retain(|ending| !is_same(ending));
    }
    !earlier.iter().any(is_same)
}

/// Narrows rejects to the elements that a replay has left open.
fn narrow_rejects<'a>(replay: &TraceEvent, endings: impl Iterator<Item = &'a mut Ending>) {
    for ending in endings.filter(|ending| ending.fate == ComponentFate::Rejected) {
        if let Some(part) = replay.left_open.get(&ending.component) {
            ending.elements = part.elements().cloned();
        }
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
        let ending = Ending::new(&reject.component, ComponentFate::Rejected, text);
        endings.push(Ending { elements: reject.elements.clone(), ..ending });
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
fn endings_of_drop(drop: &TracedDrop, is_drop: bool) -> Vec<Ending> {
    let TracedDrop { component, reason, .. } = drop;
    if let Some(part) = drop.part().filter(|_| drop.has_passed_others) {
        return vec![Ending::new(component, ComponentFate::Passed, format!("dropped {part}"))];
    }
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
