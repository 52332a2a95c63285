//! Finds the replays that would repair dead letters or missing files, for the web UI and `audit` to
//! offer. This module makes the checks of the replays themselves, so an offered replay is not
//! refused, and it reports why the rest cannot be repaired. Nothing here writes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::ReplayRefusal;
use super::dead_letters::corrections_needed;
use super::missing::preview_missing;
use super::rounds::{find_refusal, refusal_without_source};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Result, counted};
use crate::ops::AdminContext;
use crate::ops::audit::{AuditReport, FaultKind};
use crate::ops::dead_letters::{
    DeadLetterListing, ListingRequest, ParsedDeadLetter, RejectStatus, TopicRejects, list_and_visit,
};

/// A replay of some of the missing files names at most this many.
const MAX_NAMED_FILES: usize = 20;

/// What can be repaired, and what cannot.
#[derive(Default, Serialize)]
pub(crate) struct Repair {
    /// The flags of each `replay` command to offer.
    pub replays: Vec<Vec<String>>,
    /// What a replay would refuse, with each reason once.
    pub refused: Vec<ReplayRefusal>,
}

/// A listing of dead letters, with the replays that would close them.
#[derive(Serialize)]
pub(crate) struct RepairableListing {
    #[serde(flatten)]
    pub listing: DeadLetterListing,
    repair: Repair,
}

/// Returns the replay that would rebuild missing files, if `audit` has found any.
pub(crate) async fn repair_of_missing(admin: &AdminContext, audit: &AuditReport) -> Option<Repair> {
    audit.faults.iter().find(|fault| fault.kind == FaultKind::Missing)?;
    // The preview fails if a ledger is damaged, and so would the replay. The audit's faults say why.
    let preview = preview_missing(admin).await.ok()?;
    let mut repair = Repair::default();
    if !preview.would_rebuild.is_empty() {
        let mut flags = vec!["--missing".to_owned(), "--execute".to_owned()];
        if !preview.refused.is_empty() {
            let named = preview.would_rebuild.iter().take(MAX_NAMED_FILES);
            flags.extend(named.map(|missing| format!("--file={}", missing.file)));
        }
        repair.replays.push(flags);
    }
    let mut files_by_reason = BTreeMap::<String, Vec<String>>::new();
    for ReplayRefusal { what, reason } in preview.refused {
        files_by_reason.entry(reason).or_default().push(what);
    }
    for (reason, files) in files_by_reason {
        let what = match &files[..] {
            [only] => only.clone(),
            _ => counted(files.len(), "file"),
        };
        repair.refused.push(ReplayRefusal { what, reason });
    }
    Some(repair)
}

/// Lists dead letters, and finds the replays that would close the open ones. The request must
/// select all dead letters, as the replays do.
pub(crate) async fn list_with_repair(
    admin: &AdminContext,
    request: &ListingRequest,
) -> Result<RepairableListing> {
    let mut checks = DeadLetterChecks::default();
    let check = |dead_letter: &ParsedDeadLetter, rejects: &TopicRejects| {
        checks.add(admin, dead_letter, rejects)
    };
    let listing = list_and_visit(admin, request, check).await?;
    checks.check_sources(admin).await?;
    Ok(RepairableListing { listing, repair: checks.into_repair() })
}

/// What a replay would do with the open dead letters seen so far.
#[derive(Default)]
struct DeadLetterChecks {
    /// The components that have open rejects of records.
    components: BTreeSet<String>,
    /// The part of `components` whose replay would refuse a record.
    refused_components: BTreeSet<String>,
    /// The topic, partition and offset of the records that cannot be replayed, by reason.
    refused: BTreeMap<String, BTreeSet<(String, PartitionOffset)>>,
    /// By topic, the dead letters that can be replayed only if the topic still has their records.
    source_needs: BTreeMap<String, Vec<SourceNeed>>,
    /// Whether every replay would fail, because an interrupted one needs its file of corrections.
    is_blocked: bool,
}

/// A dead letter that needs its record from the source topic.
struct SourceNeed {
    component: String,
    topic_id: String,
    partition_offset: PartitionOffset,
    /// The refusal if the record is gone.
    reason: &'static str,
}

impl DeadLetterChecks {
    fn add(
        &mut self,
        admin: &AdminContext,
        dead_letter: &ParsedDeadLetter,
        rejects: &TopicRejects,
    ) {
        if rejects.status(dead_letter) != RejectStatus::Open {
            return;
        }
        let ParsedDeadLetter { topic, component, partition_offset, .. } = dead_letter;
        if dead_letter.is_tick {
            // A replay passes over ticks without failing, so their component can still be offered.
            let why = "ticks cannot be replayed; close them with `dead-letters --dismiss`";
            return self.refuse(why.to_owned(), topic, *partition_offset);
        }
        self.components.insert(component.clone());
        if matches!(&rejects.last, Some((round, false)) if round.plan.is_corrected) {
            self.is_blocked = true;
            return self.refuse(corrections_needed(topic), topic, *partition_offset);
        }
        let rejecters = rejects.open_components(dead_letter);
        if let Some(why) = find_refusal(admin, dead_letter, &rejecters, false) {
            self.refused_components.insert(component.clone());
            self.refuse(why, topic, *partition_offset);
        } else if dead_letter.needs_source(&admin.topology.rules) {
            self.source_needs.entry(topic.clone()).or_default().push(SourceNeed {
                component: component.clone(),
                topic_id: dead_letter.topic_id.clone(),
                partition_offset: *partition_offset,
                reason: refusal_without_source(dead_letter),
            });
        }
    }

    fn refuse(&mut self, reason: String, topic: &str, partition_offset: PartitionOffset) {
        self.refused.entry(reason).or_default().insert((topic.to_owned(), partition_offset));
    }

    /// Refuses the dead letters that need records which their topics have lost.
    async fn check_sources(&mut self, admin: &AdminContext) -> Result<()> {
        for (topic, needs) in std::mem::take(&mut self.source_needs) {
            // The listing must not fail because its topic was deleted.
            let exists =
                admin.is_custom_spout(&topic) || admin.peek_bounds(&topic).await?.is_some();
            let bounds = if exists { Some(admin.bounds(&topic).await?) } else { None };
            for SourceNeed { component, topic_id, partition_offset, reason } in needs {
                if !bounds
                    .as_ref()
                    .is_some_and(|bounds| bounds.has_record(&topic_id, partition_offset))
                {
                    self.refused_components.insert(component);
                    self.refuse(reason.to_owned(), &topic, partition_offset);
                }
            }
        }
        Ok(())
    }

    /// Offers one replay of all dead letters, or else one for each component that has no refusal.
    fn into_repair(self) -> Repair {
        let all = "--dead-letters".to_owned();
        let replays = if self.is_blocked || self.components.is_empty() {
            Vec::new()
        } else if self.refused_components.is_empty() {
            vec![vec![all]]
        } else {
            let replayable = self.components.difference(&self.refused_components);
            replayable.map(|name| vec![all.clone(), format!("--component={name}")]).collect()
        };
        let refusal = |(reason, records): (String, BTreeSet<_>)| ReplayRefusal {
            what: counted(records.len(), "dead letter"),
            reason,
        };
        Repair { replays, refused: self.refused.into_iter().map(refusal).collect() }
    }
}
