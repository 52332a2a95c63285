//! How much of a message a reject concerns: all of it, or only some of its elements.
//!
//! A [`RejectSet`](super::RejectSet) says which messages each component has rejected. Where a message
//! was split into elements, `rejects` and the plans of replays use [`RejectedPart`] to work out which
//! of those are still missing.

use std::collections::BTreeMap;

use crate::api::replay_hooks::ElementNumber;
use crate::lake::ledger::PartitionSpan;
use crate::tracking::Elements;

/// The rejects of one message, by the name of the component.
pub(in crate::ops) type MessageRejects = BTreeMap<String, RejectedPart>;

/// What a component has rejected of one message.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::ops) enum RejectedPart {
    Whole,
    Elements(Elements),
}

impl RejectedPart {
    /// `None` means the whole message, as it does wherever rejected elements are stored.
    pub fn new(elements: Option<&Elements>) -> Self {
        elements.cloned().map_or(Self::Whole, Self::Elements)
    }

    /// Returns the rejects that a commit lists for the message at `offset`.
    pub fn all_in(span: &PartitionSpan, offset: i64) -> MessageRejects {
        let rejecters = span.rejected.iter().filter(|(_, offsets)| offsets.contains(offset));
        let part = |name: &str| {
            Self::new(span.rejected_elements.get(name).and_then(|all| all.get(&offset)))
        };
        rejecters.map(|(name, _)| (name.clone(), part(name))).collect()
    }

    pub fn elements(&self) -> Option<&Elements> {
        match self {
            Self::Whole => None,
            Self::Elements(elements) => Some(elements),
        }
    }

    /// Whether a tuple belongs to this part. A tuple that stands for the whole message always does.
    pub fn includes(elements: Option<&Elements>, element: ElementNumber) -> bool {
        elements.zip(element).is_none_or(|(elements, number)| elements.contains(number))
    }

    /// Returns what both parts have in common, if anything.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Whole, part) | (part, Self::Whole) => Some(part.clone()),
            (Self::Elements(own), Self::Elements(others)) => {
                let numbers = own.numbers.shared_with(&others.numbers);
                (!numbers.is_empty()).then_some(Self::Elements(Elements { of: own.of, numbers }))
            }
        }
    }

    /// Adds a part that was rejected later. If the message was split differently then, only the later
    /// part counts.
    pub fn add(&mut self, later: Self) {
        match (&mut *self, later) {
            (Self::Whole, _) => {}
            (Self::Elements(own), Self::Elements(more)) if own.of == more.of => {
                own.numbers.add(&more.numbers);
            }
            (_, later) => *self = later,
        }
    }

    /// Adds this part to what `component` has rejected in `rejects`.
    pub fn add_to(self, rejects: &mut MessageRejects, component: &str) {
        match rejects.get_mut(component) {
            Some(known) => known.add(self),
            None => {
                rejects.insert(component.to_owned(), self);
            }
        }
    }
}
