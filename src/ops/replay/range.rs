//! A replay of a range of offsets or of time. Its files go to another URL, given with `--into`, since
//! the live files already have these records. Other sinks write to their live destinations. For each
//! topic, this module checks the request, gets the plan from `range_plan`, reads how the records first
//! ran, and starts the worker.

use std::collections::BTreeMap;

use super::obstacles::repartition_refusal;
use super::original_run::OriginalRun;
use super::range_checks::{check_sinks, refuse_live};
use super::range_plan::find_or_make_plan;
use super::rewrite::note_later_writes;
use super::run::ReplayRun;
use super::source::RecordSupply;
use super::{Reopen, ReplayPlan, ReplayReport};
use crate::base::{Error, Result};
use crate::lake::ledger::CommitEntry;
use crate::ops::context::TopicBounds;
use crate::ops::lead_in::lead_in;
use crate::ops::{AdminContext, TimeRange};
use crate::topology::{NodeKind, Topology};
use crate::tracking::{NodeId, Offsets};

/// The arguments of a replay by offsets or by time.
#[derive(Clone, Default)]
pub(crate) struct RangeRequest {
    /// The offsets to replay, by topic and partition. If empty, `period` and `topics` select the
    /// records.
    pub offsets: BTreeMap<String, BTreeMap<i32, Offsets>>,
    pub period: TimeRange,
    pub topics: Vec<String>,
    /// The URL for the replay's files. Required if the replay writes to a file sink.
    pub into: Option<String>,
    /// The sinks to write to. Empty means all.
    pub sinks: Vec<String>,
    /// Whether `--overwrite` allows replayed rows to replace newer ones.
    pub overwrites: bool,
    /// Whether dedup decides again, and ignores the decisions in the ledger.
    pub dedups_anew: bool,
}

impl RangeRequest {
    pub(super) fn writes_to(&self, sink: &str) -> bool {
        self.sinks.is_empty() || self.sinks.iter().any(|chosen| chosen == sink)
    }

    pub(super) fn writes_files(&self, topology: &Topology) -> bool {
        topology.file_sinks().any(|(sink, _)| self.writes_to(&topology.nodes[sink].name))
    }

    /// Returns the name of a selected sink that is downstream of a dedup for `topic`, and is not a file
    /// sink.
    pub(super) fn row_sink_after_dedup<'a>(
        &self,
        topology: &'a Topology,
        topic: &str,
    ) -> Option<&'a str> {
        let mut sinks = topology.nodes.iter().enumerate().filter(|(_, node)| {
            matches!(node.kind, NodeKind::Sink(_))
                && self.writes_to(&node.name)
                && node.takes_topic(topic)
        });
        sinks
            .find(|&(sink, _)| {
                topology.upstream(sink).any(|node| node.is_dedup() && !node.is_skipped_by(topic))
            })
            .map(|(_, node)| &*node.name)
    }

    /// The URL of the replay's ledger.
    pub(super) fn home<'a>(&'a self, admin: &'a AdminContext) -> &'a str {
        self.into.as_deref().unwrap_or(admin.home())
    }
}

/// Replays the requested records, one topic after another.
pub(crate) async fn replay_range(
    reopen: impl Reopen,
    range: &RangeRequest,
) -> Result<ReplayReport> {
    let admin = reopen()?;
    let mut report = ReplayReport::default();
    check_sinks(&admin.topology, range, &mut report)?;
    let named = if range.offsets.is_empty() {
        range.topics.clone()
    } else {
        range.offsets.keys().cloned().collect()
    };
    for topic in admin.topics(&named).await? {
        if let Some(repartition) = admin.topology.repartition_through(&topic) {
            return Err(Error::settings(format!(
                "`{topic}` cannot be replayed: {}",
                repartition_refusal(&admin.topology, repartition)
            )));
        }
        admin.require_rereadable(&topic)?;
        // Each topic gets a fresh context, which the worker then takes over. A custom spout that is
        // open in one context cannot be read from another.
        let mut admin = reopen()?;
        let mut bounds = admin.bounds(&topic).await?;
        if admin.is_custom_spout(&topic) {
            // A custom spout does not know its end, but it has at least the committed offsets.
            let positions = admin.stored_offsets(&topic, bounds.partitions()).await?.positions();
            bounds.latest = (0..bounds.partitions())
                .map(|p| positions.get(&p).map_or(0, |at| at.offset))
                .collect();
        }
        if let Some(into) = &range.into {
            refuse_live(&admin, &topic, into).await?;
        }
        let (name, plan) = find_or_make_plan(&admin, &topic, &bounds, range, &mut report).await?;
        if plan.offsets.is_empty() {
            report.notes.push(format!("`{topic}` has no records in that period"));
            continue;
        }
        let original =
            read_original_run(&admin, &topic, &bounds, &plan, range, &mut report).await?;
        let rewrite = note_later_writes(&reopen, &topic, &bounds, &plan, range).await?;
        if let Some(into) = &range.into {
            divert(&mut admin.topology, into);
        }
        let home = range.home(&admin).to_owned();
        let supply = RecordSupply::Log(bounds.earliest);
        let job =
            ReplayRun { topic, name, home, plan, supply, original, is_repair: false, rewrite };
        report.jobs.push(job.run(admin).await?);
    }
    Ok(report)
}

/// Reads from the live ledger how the plan's records first ran, and notes what it does not tell.
pub(super) async fn read_original_run(
    admin: &AdminContext,
    topic: &str,
    bounds: &TopicBounds,
    plan: &ReplayPlan,
    range: &RangeRequest,
    report: &mut ReplayReport,
) -> Result<OriginalRun> {
    let mut original = OriginalRun::default();
    let mut history = admin.history(topic)?;
    // A duplicate that dedup dropped would overwrite the row that was kept. So a replay into rows
    // uses the first decisions even if the settings have changed.
    let writes_rows = range.row_sink_after_dedup(&admin.topology, topic).is_some();
    let trusts = |commit: &CommitEntry| {
        !range.dedups_anew
            && (writes_rows || commit.by.settings == admin.options.writer_info.settings)
    };
    while let Some(history) = &mut history
        && let Some(history_entry) = history.next().await?
    {
        original.learn(&admin.topology, plan, &history_entry, trusts);
    }
    for &partition in plan.offsets.keys().filter(|_| !admin.is_custom_spout(topic)) {
        let first = plan.bounds(partition).start;
        if !original.has_commit_of((partition, first)) {
            original
                .lead_ins
                .insert(partition, lead_in(admin, topic, bounds, partition, first).await?);
        }
    }
    let mut dedups = admin
        .topology
        .nodes
        .iter()
        .enumerate()
        .filter(|(_, node)| node.is_dedup() && !node.is_skipped_by(topic));
    if let Some((_, dedup)) = dedups.find(|&(dedup, _)| !original.has_decisions(dedup)) {
        report.notes.push(format!(
            "`{}` starts empty, so it does not drop duplicates of records from before the range",
            dedup.name
        ));
    }
    let mut expiries = admin.topology.nodes.iter().enumerate().filter(|(_, node)| node.expires);
    if let Some((_, expiry)) = expiries.find(|&(expiry, _)| !original.has_decisions(expiry)) {
        report
            .notes
            .push(format!("no ledger records what `{}` dropped, so it drops nothing", expiry.name));
    }
    Ok(original)
}

/// Returns the URL to which a file sink writes in a replay with `--into`. If the sinks have
/// different URLs, each gets a subfolder, since their paths might collide.
pub(super) fn diverted(topology: &Topology, sink: NodeId, into: &str) -> String {
    let has_several = topology.file_urls().len() > 1;
    if has_several { format!("{into}/{}", topology.nodes[sink].name) } else { into.to_owned() }
}

/// Points all file sinks at the URL of `--into`.
fn divert(topology: &mut Topology, into: &str) {
    let urls = Vec::from_iter(
        topology.file_sinks().map(|(sink, _)| (sink, diverted(topology, sink, into))),
    );
    for (sink, url) in urls {
        if let Some(spec) = topology.nodes[sink].file_spec_mut() {
            spec.url = url;
        }
    }
}
