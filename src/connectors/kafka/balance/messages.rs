//! The messages of the slot topic, each a line of JSON: the leader's [`SlotPlan`] and each worker's
//! [`LoadReport`]. Workers of different versions exchange them, so the field names must not change.
//!
//! A slot is a partition of that topic, which the consumer group assigns to a worker. The worker that
//! has slot 0 is the leader. The parent module sends and reads the messages.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::versioned::Unreadable;
use crate::base::{Error, Result, versioned};
use crate::spi::source::Assignment;

const VERSION: u32 = 1;
/// The partition of the slot topic that holds the plans.
pub(super) const PLANS: i32 = 0;
/// The partition of the slot topic that holds the reports.
pub(super) const REPORTS: i32 = 1;

/// An assignment of source partitions to slots. The newest plan in the topic is in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SlotPlan {
    pub number: u64,
    /// Why the plan was made, for logs and the status page.
    pub reason: String,
    /// For each topic, the slot of each partition, indexed by partition.
    pub slots: BTreeMap<String, Vec<i32>>,
    /// Lagging partitions that have a worker to themselves.
    pub isolated: Assignment,
    /// Partitions that are changing workers. No worker reads them until the previous owner has
    /// committed, or its time for that has run out. The next plan then clears this set.
    pub moving: Assignment,
}

impl SlotPlan {
    /// Returns the partitions that a worker with these slots should read.
    pub fn partitions_of(&self, slots: &BTreeSet<i32>) -> Assignment {
        let mut assignment = Assignment::new();
        for (topic, slot_by_partition) in &self.slots {
            for (partition, slot) in (0..).zip(slot_by_partition) {
                if slots.contains(slot) && !holds(&self.moving, topic, partition) {
                    assignment.entry(topic.clone()).or_default().insert(partition);
                }
            }
        }
        assignment
    }
}

/// Whether `set` contains the partition.
pub(super) fn holds(set: &Assignment, topic: &str, partition: i32) -> bool {
    set.get(topic).is_some_and(|partitions| partitions.contains(&partition))
}

/// A worker's slots, and the progress of the partitions that it reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LoadReport {
    pub worker: String,
    pub slots: BTreeSet<i32>,
    /// The number of the plan that the worker has applied, including all its revokes, or 0.
    pub follows: u64,
    /// The time by the worker's own clock. Only differences between its reports matter.
    pub at_ms: u64,
    pub partitions: BTreeMap<String, BTreeMap<i32, ReportedProgress>>,
}

/// How far a worker has processed a partition (`position`), and the partition's end offset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ReportedProgress {
    pub position: i64,
    pub end: i64,
    /// The mean size in bytes of the messages since the last report, if there were any.
    pub size: Option<u64>,
}

/// A plan or a report, with the version of its format.
#[derive(Serialize, Deserialize)]
struct VersionedBody<T> {
    version: u32,
    body: T,
}

pub(super) fn encode(body: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&VersionedBody { version: VERSION, body }).map_err(Error::fatal)
}

/// Decodes a plan or a report. Returns `None` for a message that is neither, and fails for a message
/// with a newer version.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
    match versioned::decode::<VersionedBody<T>>(bytes, "version", VERSION) {
        Err(Unreadable::Newer(version)) => Err(versioned::newer("the topic of slots", version)),
        other => Ok(other.ok().map(|envelope| envelope.body)),
    }
}

#[test]
fn plans_and_reports_of_format_1_open_whole() {
    versioned::check_fixture("balance-plan-1.json", "version", |line| {
        encode(&decode::<SlotPlan>(line)?)
    });
    versioned::check_fixture("balance-report-1.json", "version", |line| {
        encode(&decode::<LoadReport>(line)?)
    });
    let plan: SlotPlan = decode(&versioned::fixture("balance-plan-1.json")).unwrap().unwrap();
    assert_eq!(plan.partitions_of(&[1].into()), [("in".to_owned(), [1].into())].into());
}
