//! What workers tell one another through the topic of slots. Each is a line of JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::versioned::Unreadable;
use crate::base::{Error, Result, versioned};
use crate::spi::source::Assignment;

const VERSION: u32 = 1;
/// The partitions of that topic which hold them.
pub(super) const PLANS: i32 = 0;
pub(super) const REPORTS: i32 = 1;

/// The newest in its partition holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Plan {
    pub number: u64,
    pub reason: String,
    /// By topic and partition.
    pub slots: BTreeMap<String, Vec<i32>>,
    pub isolated: Assignment,
    /// Nobody reads these until their last holder has committed, or has had its time for that.
    pub moving: Assignment,
}

impl Plan {
    pub fn share_of(&self, slots: &BTreeSet<i32>) -> Assignment {
        let own = |(topic, all): (&String, &Vec<i32>)| {
            let held = (0..)
                .zip(all)
                .filter(|(p, slot)| slots.contains(slot) && !holds(&self.moving, topic, *p));
            Some((topic.clone(), BTreeSet::from_iter(held.map(|(partition, _)| partition))))
                .filter(|(_, own)| !own.is_empty())
        };
        self.slots.iter().filter_map(own).collect()
    }
}

pub(super) fn holds(set: &Assignment, topic: &str, partition: i32) -> bool {
    set.get(topic).is_some_and(|partitions| partitions.contains(&partition))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Report {
    pub worker: String,
    pub slots: BTreeSet<i32>,
    /// It has let go of all that this plan takes from it.
    pub follows: u64,
    /// By its own clock, which only has to run evenly.
    pub at_ms: u64,
    pub partitions: BTreeMap<String, BTreeMap<i32, Reading>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reading {
    pub position: i64,
    pub end: i64,
    /// The mean of the messages since the last report, if there were any.
    pub size: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    body: T,
}

pub(super) fn encode(body: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Envelope { version: VERSION, body }).map_err(Error::fatal)
}

/// `None` for what another program has written there.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
    match versioned::decode::<Envelope<T>>(bytes, "version", VERSION) {
        Err(Unreadable::Newer(version)) => Err(versioned::newer("the topic of slots", version)),
        other => Ok(other.ok().map(|envelope| envelope.body)),
    }
}

#[test]
fn plans_and_reports_of_format_1_open_whole() {
    versioned::check_fixture("balance-plan-1.json", "version", |line| {
        encode(&decode::<Plan>(line)?)
    });
    versioned::check_fixture("balance-report-1.json", "version", |line| {
        encode(&decode::<Report>(line)?)
    });
    let plan: Plan = decode(&versioned::fixture("balance-plan-1.json")).unwrap().unwrap();
    assert_eq!(plan.share_of(&[1].into()), [("in".to_owned(), [1].into())].into());
}
