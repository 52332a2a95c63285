//! Notices a component that rejects most of a topic's records. Such a topology has no lag, since a
//! dead letter completes a record, but it is not doing its job.
//!
//! The topic coordinators pass each account of settled records to [`RecentRejects`], and
//! `LiveStatus` reports the findings as bottlenecks. Only settled records count, so retries and a
//! slow sink cannot skew the share.

use std::collections::{BTreeMap, VecDeque};

use super::status::{Bottleneck, BottleneckKind};
use crate::base::listed;
use crate::topology::{NodeKind, Topology};
use crate::tracking::{NodeId, OffsetAccount};

/// The share of rejects is taken over this period before the latest record.
const WINDOW_MS: i64 = 10_000;
/// On a quiet topic the period is extended until it has this many records. A component is also
/// reported only after this many rejects.
const MIN_RECORDS: u64 = 5;
/// A component is not reported once it has had no record for this long.
const EXPIRY_MS: i64 = 300_000;

/// The latest outcomes at each component, by topic.
#[derive(Default)]
pub(crate) struct RecentRejects(BTreeMap<String, BTreeMap<NodeId, OutcomeWindow>>);

/// The outcomes of one topic's records at one component, a second at a time, oldest first.
#[derive(Default)]
struct OutcomeWindow(VecDeque<Outcomes>);

#[derive(Clone, Copy)]
struct Outcomes {
    time_ms: i64,
    rejected: u64,
    accepted: u64,
}

impl OutcomeWindow {
    fn add(&mut self, new: Outcomes) {
        match self.0.back_mut() {
            Some(last) if new.time_ms - last.time_ms < 1000 => {
                last.rejected += new.rejected;
                last.accepted += new.accepted;
            }
            _ => self.0.push_back(new),
        }
        while new.time_ms - self.0[0].time_ms > WINDOW_MS {
            let later_records: u64 = self.0.iter().skip(1).map(|o| o.rejected + o.accepted).sum();
            if later_records < MIN_RECORDS {
                break;
            }
            self.0.pop_front();
        }
    }

    /// Returns the kind of bottleneck, if more than half of the records are rejected.
    fn finding(&self, now_ms: i64) -> Option<BottleneckKind> {
        let is_recent = now_ms - self.0.back()?.time_ms < EXPIRY_MS;
        let rejected: u64 = self.0.iter().map(|outcomes| outcomes.rejected).sum();
        let accepted: u64 = self.0.iter().map(|outcomes| outcomes.accepted).sum();
        let kind =
            if accepted == 0 { BottleneckKind::RejectsAll } else { BottleneckKind::RejectsMost };
        (is_recent && rejected >= MIN_RECORDS && rejected > accepted).then_some(kind)
    }
}

impl RecentRejects {
    /// Adds what became of some settled records of `topic`.
    pub fn add(&mut self, topology: &Topology, topic: &str, account: &OffsetAccount, now_ms: i64) {
        let windows = self.0.entry(topic.to_owned()).or_default();
        let rejected_at = |node| {
            // A message counts as rejected only if most of its elements are.
            let by_offset = account.rejected_elements.get(&node).into_iter().flatten();
            let mostly_accepted = by_offset.filter(|(_, elements)| elements.share() <= 0.5).count();
            account.rejected.get(&node).map_or(0, |offsets| offsets.count())
                - mostly_accepted as u64
        };
        let dropped_at = |node| account.dropped.get(&node).map_or(0, |offsets| offsets.count());

        for (id, node) in topology.nodes.iter().enumerate() {
            let rejected = rejected_at(id);
            let accepted = if node.is_sink() || matches!(node.kind, NodeKind::Repartition(_)) {
                account.written.get(&id).copied().unwrap_or(0)
            } else {
                // An account does not list what a bolt has passed on. That is whatever has not
                // ended at the bolt, or on the only way to it.
                let way =
                    std::iter::successors(Some(id), |&at| match topology.nodes[at].inputs[..] {
                        [(from, _)] => Some(from),
                        _ => None,
                    });
                let ended_earlier: u64 =
                    way.skip(1).map(|at| rejected_at(at) + dropped_at(at)).sum();
                account.read.saturating_sub(ended_earlier + rejected)
            };
            if rejected + accepted > 0 {
                windows.entry(id).or_default().add(Outcomes {
                    time_ms: now_ms,
                    rejected,
                    accepted,
                });
            }
        }
    }

    pub fn forget(&mut self, topic: &str) {
        self.0.remove(topic);
    }

    /// Describes each component that rejects most records of a topic. `name_of` names a node.
    pub fn bottlenecks<'a>(
        &self,
        name_of: impl Fn(NodeId) -> &'a str,
        now_ms: i64,
    ) -> Vec<Bottleneck> {
        let mut topics_by_finding: BTreeMap<(NodeId, BottleneckKind), Vec<&str>> = BTreeMap::new();
        for (topic, windows) in &self.0 {
            for (&node, window) in windows {
                if let Some(kind) = window.finding(now_ms) {
                    topics_by_finding.entry((node, kind)).or_default().push(topic);
                }
            }
        }
        let describe = |((node, kind), topics): ((NodeId, BottleneckKind), Vec<&str>)| {
            let name = name_of(node);
            let part =
                if kind == BottleneckKind::RejectsAll { "every record" } else { "most records" };
            let reason = format!("`{name}` rejects {part} of {}", listed(topics));
            Bottleneck::broken(kind, reason).at(name)
        };
        topics_by_finding.into_iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the finding after the given seconds, rejects and accepted records.
    fn finding(outcomes: &[(i64, u64, u64)], now: i64) -> Option<BottleneckKind> {
        let mut window = OutcomeWindow::default();
        for &(second, rejected, accepted) in outcomes {
            window.add(Outcomes { time_ms: second * 1000, rejected, accepted });
        }
        window.finding(now * 1000)
    }

    #[test]
    fn a_few_rejects_or_a_minority_are_not_reported() {
        assert_eq!(finding(&[(0, 4, 0)], 0), None);
        assert_eq!(finding(&[(0, 0, 1000), (1, 50, 0)], 60), None);
    }

    #[test]
    fn a_majority_is_reported_also_on_a_quiet_topic_until_records_pass_again() {
        assert_eq!(finding(&[(0, 90, 10)], 0), Some(BottleneckKind::RejectsMost));
        let mut outcomes = vec![(0, 0, 1000)];
        outcomes.extend((1..=5).map(|minute| (minute * 60, 1, 0)));
        assert_eq!(finding(&outcomes, 350), Some(BottleneckKind::RejectsAll));
        assert_eq!(finding(&outcomes, 600), None);
        outcomes.push((320, 0, 5));
        assert_eq!(finding(&outcomes, 320), None);
    }
}
