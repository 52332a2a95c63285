//! The plan of a replay: which records it runs, into which sinks. The plan of a range or of a round of
//! dead letters is stored as `plan.json` beside the replay's ledger and never changes, so a resumed
//! replay runs the same records. The plan for a missing file is kept only in memory. The field names
//! are part of the stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::api::replay_hooks::PartitionOffset;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result};
use crate::lake::ledger::{LedgerEnvelope, LedgerLayout, LedgerState, PartitionSpan};
use crate::ops::TimeRange;
use crate::ops::dead_letters::{Dismissal, MessageRejects, RejectSet, RejectedPart};
use crate::stores::Store;
use crate::tracking::{Elements, ElementsByOffset, Offsets};

/// What one replay runs. A dismissal of dead letters is stored as a plan too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ops) struct ReplayPlan {
    /// Distinguishes the replay from another of the same name whose ledger is on another machine.
    #[serde(default)]
    pub id: String,
    pub topic_id: String,
    /// The offsets to replay in each partition.
    pub offsets: BTreeMap<i32, Offsets>,
    /// Limits `offsets` to the records with a timestamp in this range.
    pub period: TimeRange,
    /// The sinks to write to. Empty means all.
    pub sinks: Vec<String>,
    /// For a round of dead letters, the rejects that it takes.
    pub rejects: RejectSet,
    /// For those of `rejects` that concern only elements of their message, the elements, by
    /// partition and component.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub elements: BTreeMap<i32, BTreeMap<String, ElementsByOffset>>,
    /// For a round of dead letters, the topology's graph when the round was planned: each
    /// component, with its own name and the names of all components upstream of it.
    pub upstream: BTreeMap<String, BTreeSet<String>>,
    /// With `--overwrite`, the time of planning, in microseconds since the epoch.
    pub overwrites_at: Option<i64>,
    /// For a range replay, the number of microseconds by which its rows are newer than the rows
    /// that they replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shift: Option<i64>,
    /// For a range replay, the fingerprint of the settings that the replay began with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
    /// Set for a round of dead letters that closes its `rejects` and runs nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissal: Option<Dismissal>,
    /// Whether the messages come from a user's file of corrections. The messages are not stored,
    /// since they may have masked values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_corrected: bool,
}

impl ReplayPlan {
    fn path(layout: &LedgerLayout) -> String {
        format!("{}/plan.json", layout.ledger())
    }

    /// Reads the plan of the replay at `layout`, if there is one.
    pub async fn read(store: &dyn Store, layout: &LedgerLayout) -> Result<Option<Self>> {
        let path = Self::path(layout);
        let plan =
            store.read(&path).await?.map(|bytes| LedgerEnvelope::decode(0, &bytes)).transpose();
        let plan = plan.map_err(|why| why.explain(&path, "Restore it"))?;
        Ok(plan.map(|envelope| envelope.body))
    }

    /// Stores the plan. Fails if a plan is already there, so only one of two racing commands goes
    /// on.
    pub async fn store(
        &self,
        store: &dyn Store,
        layout: &LedgerLayout,
        scheduler: &Scheduler,
    ) -> Result<()> {
        let bytes = LedgerEnvelope::new(0, scheduler.unique_id(), scheduler.wall_ms(), self)
            .with_version(self.format_version())
            .encode()?;
        match store.create(&Self::path(layout), bytes).await? {
            true => Ok(()),
            false => Err(Error::fatal(
                "another run of this replay has just begun. Let it end, then try again",
            )),
        }
    }

    /// Returns the oldest format version that can hold the plan. An older program would replay all
    /// elements, or replay a dismissed or corrected round from its dead letters.
    fn format_version(&self) -> u32 {
        if !self.elements.is_empty() {
            4
        } else if self.dismissal.is_some() || self.is_corrected {
            2
        } else {
            1
        }
    }

    /// Adds a reject of a message whose offset is not below any that was added before.
    pub(super) fn push_reject(
        &mut self,
        rejecter: &str,
        (partition, offset): PartitionOffset,
        part: RejectedPart,
    ) {
        self.rejects.of(partition, rejecter).push(offset);
        if let RejectedPart::Elements(elements) = part {
            let by_rejecter = self.elements.entry(partition).or_default();
            by_rejecter.entry(rejecter.to_owned()).or_default().insert(offset, elements);
        }
    }

    /// Returns the planned rejects of a message: each component, with its elements unless it has
    /// rejected the whole message.
    pub fn rejects_of(
        &self,
        record: PartitionOffset,
    ) -> impl Iterator<Item = (&str, Option<&Elements>)> {
        let (partition, offset) = record;
        let elements = move |name: &str| self.elements.get(&partition)?.get(name)?.get(&offset);
        self.rejects.components(record).map(move |name| (name, elements(name)))
    }

    /// Returns what is open of a message's planned rejects after the replay's commit `span`.
    ///
    /// What the replay rejects further downstream is open there. What it rejects at the same
    /// component or upstream stays open where it was, since the branches in between already have it.
    pub fn left_open(&self, record: PartitionOffset, span: &PartitionSpan) -> MessageRejects {
        let (_, offset) = record;
        let mut open = MessageRejects::new();
        for (new_rejecter, rejected) in RejectedPart::all_in(span, offset) {
            for (old_rejecter, planned) in self.rejects_of(record) {
                let Some(part) = RejectedPart::new(planned).shared_with(&rejected) else {
                    continue;
                };
                if self.feeds(&new_rejecter, old_rejecter) {
                    part.add_to(&mut open, old_rejecter);
                } else if self.feeds(old_rejecter, &new_rejecter) {
                    part.add_to(&mut open, &new_rejecter);
                }
            }
        }
        open
    }

    /// Whether the plan includes an offset.
    pub fn has(&self, (partition, offset): PartitionOffset) -> bool {
        self.offsets.get(&partition).is_some_and(|offsets| offsets.contains(offset))
    }

    /// Whether the plan includes a record whose timestamp is `time_ms`.
    pub fn has_record(&self, partition_offset: PartitionOffset, time_ms: i64) -> bool {
        self.has(partition_offset) && self.period.overlaps((time_ms, time_ms))
    }

    /// Whether component `from` is `to`, or was upstream of it when the plan was made.
    pub fn feeds(&self, from: &str, to: &str) -> bool {
        self.upstream.get(to).is_some_and(|upstream| upstream.contains(from))
    }

    /// Returns the smallest range that has all planned offsets of a partition.
    pub(super) fn bounds(&self, partition: i32) -> std::ops::Range<i64> {
        self.offsets.get(&partition).map_or(0..0, Offsets::bounds)
    }

    /// Whether the replay's ledger has committed all planned offsets.
    pub fn is_done(&self, ledger_state: &LedgerState) -> bool {
        self.offsets.iter().all(|(partition, offsets)| {
            ledger_state
                .positions
                .get(partition)
                .is_some_and(|at| at.offset >= offsets.bounds().end)
        })
    }
}

#[test]
fn plans_of_each_format_open_whole() {
    crate::lake::ledger::envelope::check_fixture::<ReplayPlan>("replay-plan-4.json");
    crate::lake::ledger::envelope::check_fixture::<ReplayPlan>("replay-plan-2.json");
    crate::lake::ledger::envelope::check_fixture::<ReplayPlan>("replay-plan-1.json");
}
