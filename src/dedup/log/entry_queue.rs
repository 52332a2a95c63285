//! Queues the entries that wait to be appended to a key log, and groups them into messages.
//!
//! The key log's task has one append in flight, and entries collect here in the meantime. Sizes are
//! measured as **weight**, where one claim weighs 1. Claims keep their order, and so do the other
//! entries, but those others overtake the claims.
//!
//! A key log is the Kafka partition where workers claim their records' keys: see [`crate::dedup`].

use std::collections::VecDeque;

use crate::dedup::entry::{KeyLogEntry, Resolution};

/// An entry's own fields take about as much room as this many claims.
const ENTRY_WEIGHT: usize = 3;

/// The entries that wait to be appended.
#[derive(Default)]
pub(super) struct EntryQueue {
    /// All entries except claims. They are appended first, because other sessions may be waiting
    /// for them.
    urgent: VecDeque<KeyLogEntry>,
    claims: VecDeque<KeyLogEntry>,
}

/// The entries of one message.
#[derive(Default)]
pub(super) struct MessageEntries {
    pub entries: Vec<KeyLogEntry>,
    /// The token of a session with a root whose claims did not all fit.
    pub has_split_root: Option<u64>,
}

impl EntryQueue {
    pub fn is_empty(&self) -> bool {
        self.urgent.is_empty() && self.claims.is_empty()
    }

    /// Queues an entry. Merges it into the previous entry if both have the same kind and session,
    /// and their combined weight is within `limit`.
    pub fn push(&mut self, mut entry: KeyLogEntry, limit: usize) {
        let queue = match entry {
            KeyLogEntry::Claims { .. } => &mut self.claims,
            _ => &mut self.urgent,
        };
        let last = queue.back_mut().filter(|last| weight(last) + weight(&entry) <= limit);
        match (last, &mut entry) {
            (
                Some(KeyLogEntry::Claims { session, arrival_ms, claims, .. }),
                KeyLogEntry::Claims { session: same, arrival_ms: later_ms, claims: later, .. },
            ) if session.token == same.token => {
                *arrival_ms = (*arrival_ms).max(*later_ms);
                claims.append(later);
            }
            (
                Some(KeyLogEntry::Resolved { token, resolution }),
                KeyLogEntry::Resolved {
                    token: same,
                    resolution: Resolution { end, not_kept, markers },
                },
            ) if token == same => {
                resolution.end = *end;
                resolution.not_kept.append(not_kept);
                resolution.markers.append(markers);
            }
            _ => queue.push_back(entry),
        }
    }

    pub fn drop_claims_of(&mut self, token: u64) {
        self.claims.retain(|entry| match entry {
            KeyLogEntry::Claims { session, .. } => session.token != token,
            _ => true,
        });
    }

    /// Takes the entries for one message, with a total weight of about `limit` at most.
    pub fn take_message(&mut self, limit: usize) -> MessageEntries {
        let mut message = MessageEntries::default();
        let mut total = 0;
        for queue in [&mut self.urgent, &mut self.claims] {
            while let Some(entry) = queue.pop_front_if(|entry| total + weight(entry) <= limit) {
                total += weight(&entry);
                message.entries.push(entry);
            }
        }
        if message.entries.is_empty() {
            match self.urgent.pop_front() {
                Some(entry) => message.entries.push(entry),
                None => self.split_claims(limit, &mut message),
            }
        }
        message
    }

    /// Takes the first claims of an entry that is too large for one message. The split falls
    /// between roots if possible: a root waits for all of its verdicts, so another session's claims
    /// must not come between the root's claims.
    fn split_claims(&mut self, limit: usize, message: &mut MessageEntries) {
        let Some(KeyLogEntry::Claims { session, first, arrival_ms, claims }) =
            self.claims.front_mut()
        else {
            return;
        };
        let mut count = limit.min(claims.len());
        if let Some(next) = claims.get(count) {
            match claims[..count].partition_point(|claim| claim.root < next.root) {
                0 => message.has_split_root = Some(session.token),
                whole_roots => count = whole_roots,
            }
        }
        let front = claims.drain(..count).collect();
        let session = *session;
        let arrival_ms = *arrival_ms;
        message.entries.push(KeyLogEntry::Claims {
            session,
            first: *first,
            arrival_ms,
            claims: front,
        });
        *first += count as u64;
        if claims.is_empty() {
            self.claims.pop_front();
        }
    }
}

fn weight(entry: &KeyLogEntry) -> usize {
    ENTRY_WEIGHT
        + match entry {
            KeyLogEntry::Claims { claims, .. } => claims.len(),
            KeyLogEntry::Resolved { resolution, .. } => {
                resolution.not_kept.len() + resolution.markers.len()
            }
            _ => 0,
        }
}
