use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::api::replay_hooks::PartitionOffset;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result};
use crate::lake::ledger::{Envelope, LedgerLayout, LedgerState};
use crate::ops::TimeRange;
use crate::ops::dead_letters::{Dismissal, RejectSet};
use crate::stores::Store;
use crate::tracking::Offsets;

/// What a job runs. It is stored beside the job's ledger and never changes, so a job that is
/// resumed has the same records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::ops) struct ReplayPlan {
    /// Tells it from a job of the same name that has its ledger on another machine.
    #[serde(default)]
    pub id: String,
    pub topic_id: String,
    /// By partition.
    pub offsets: BTreeMap<i32, Offsets>,
    /// Of those, only the records with a timestamp in this.
    pub period: TimeRange,
    /// The sinks that it writes to. All, if there is none.
    pub sinks: Vec<String>,
    /// For dead letters: who has rejected them, and by component, itself and all that feeds it.
    pub rejects: RejectSet,
    pub upstream: BTreeMap<String, BTreeSet<String>>,
    /// With `--overwrite`, when it was planned, in microseconds since the epoch.
    pub overwrites_at: Option<i64>,
    /// For a range, the microseconds by which its rows are newer than those that they replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shift: Option<i64>,
    /// For a range, the fingerprint of the settings that it was begun with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
    /// Set for a round of dead letters that closes its `rejects` and runs nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissal: Option<Dismissal>,
    /// Whether its messages come from a person's file. They are not stored, since they may have masked values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_corrected: bool,
}

impl ReplayPlan {
    fn path(layout: &LedgerLayout) -> String {
        format!("{}/plan.json", layout.ledger())
    }

    pub async fn read(store: &dyn Store, layout: &LedgerLayout) -> Result<Option<Self>> {
        let path = Self::path(layout);
        let plan = store.read(&path).await?.map(|bytes| Envelope::decode(0, &bytes)).transpose();
        let plan = plan.map_err(|why| why.explain(&path, "Restore it"))?;
        Ok(plan.map(|envelope| envelope.body))
    }

    pub async fn store(
        &self,
        store: &dyn Store,
        layout: &LedgerLayout,
        scheduler: &Scheduler,
    ) -> Result<()> {
        // An older program would replay such a round from its letters.
        let version = if self.dismissal.is_some() || self.is_corrected { 2 } else { 1 };
        let bytes = Envelope::new(0, scheduler.unique_id(), scheduler.wall_ms(), self)
            .with_version(version)
            .encode()?;
        match store.create(&Self::path(layout), bytes).await? {
            true => Ok(()),
            false => Err(Error::fatal(
                "another run of this replay has just begun. Let it end, then try again",
            )),
        }
    }

    pub fn has(&self, (partition, offset): PartitionOffset) -> bool {
        self.offsets.get(&partition).is_some_and(|offsets| offsets.contains(offset))
    }

    /// Whether it has a record with this timestamp, in milliseconds since the epoch.
    pub fn has_record(&self, place: PartitionOffset, time_ms: i64) -> bool {
        self.has(place) && self.period.overlaps((time_ms, time_ms))
    }

    pub fn feeds(&self, from: &str, to: &str) -> bool {
        self.upstream.get(to).is_some_and(|upstream| upstream.contains(from))
    }

    pub(super) fn bounds(&self, partition: i32) -> std::ops::Range<i64> {
        self.offsets.get(&partition).map_or(0..0, Offsets::bounds)
    }

    /// Whether a ledger has come to its end.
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
    crate::lake::ledger::envelope::check_fixture::<ReplayPlan>("replay-plan-2.json");
    crate::lake::ledger::envelope::check_fixture::<ReplayPlan>("replay-plan-1.json");
}
