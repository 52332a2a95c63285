//! Splits a topic's open dead letters into rounds that fit in memory, and runs each round as a
//! replay with its own plan and ledger. A dead letter is open until a replay or a dismissal closes
//! its reject. `replay::dead_letters` calls this for each topic.
//!
//! A round's plan is stored before the round runs, so that a later command can finish an
//! interrupted round through `run_round`.

use std::collections::{BTreeMap, BTreeSet};

use super::former_steps::{self, find_rejecter};
use super::obstacles::{depends_on_others, replaces_newer_rows};
use super::original_run::OriginalRun;
use super::run::{ReplayRun, stop_ticks};
use super::source::RecordSupply;
use super::{DeadLetterReplayRequest, Reopen, ReplayPlan, ReplayReport};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Error, Result, counted};
use crate::ops::AdminContext;
use crate::ops::dead_letters::{
    DeadLetterReader, DeadLetterRound, MessageRejects, ParsedDeadLetter, RejectStatus, TopicRejects,
};
use crate::topology::Topology;
use crate::tuple::message::RawMessage;

/// The estimated memory of a dead letter, apart from its message and its error.
const OVERHEAD: usize = 512;

const WHEN_GONE: &str = "Replay the rejected offsets if the topic still has them, or close the rejects \
    with `dead-letters --dismiss`";

const ONLY_POINTERS: &str = "the dead letters only point to records that the topic no longer has";

const VALUES_LACKING: &str = "the dead letters lack masked or dropped values that the replay needs, \
    and the topic no longer has the records. Fill in the values in a file from `dead-letters --export`, \
    and pass that file to --from";

/// Reads the dead letters of one topic, and replays the open ones in rounds.
pub(super) struct RoundRunner<'a> {
    admin: &'a AdminContext,
    topic: &'a str,
    request: &'a DeadLetterReplayRequest,
    rejects: TopicRejects,
    /// The records that cannot be replayed, by reason.
    refused: BTreeMap<String, BTreeSet<PartitionOffset>>,
    /// The corrections, which are the edited records from `--from`, that have matched no open dead
    /// letter so far.
    unmatched: &'a mut BTreeSet<(String, PartitionOffset)>,
    next: PendingRound,
}

/// The dead letters that are gathered for the next round.
#[derive(Default)]
struct PendingRound {
    /// Each record's newest dead letter, with all open rejects of the record.
    dead_letters: BTreeMap<PartitionOffset, (ParsedDeadLetter, MessageRejects)>,
    /// The estimated memory of `dead_letters`.
    bytes: usize,
}

impl<'a> RoundRunner<'a> {
    pub fn new(
        admin: &'a AdminContext,
        topic: &'a str,
        request: &'a DeadLetterReplayRequest,
        rejects: TopicRejects,
        unmatched: &'a mut BTreeSet<(String, PartitionOffset)>,
    ) -> Self {
        Self {
            admin,
            topic,
            request,
            rejects,
            refused: BTreeMap::new(),
            unmatched,
            next: PendingRound::default(),
        }
    }

    /// Replays all selected dead letters. A round ends when its memory is full, or when a dead
    /// letter has another topic id, since a plan is for one topic id.
    pub async fn run_all(mut self, reopen: &impl Reopen, report: &mut ReplayReport) -> Result<()> {
        let admin = self.admin;
        let topic = self.topic;
        let mut dead_letters = DeadLetterReader::open(admin, admin.spout(topic)?).await?;
        while let Some(dead_letter) = dead_letters.next().await? {
            let first =
                self.next.dead_letters.first_key_value().map(|(_, (first, _))| &first.topic_id);
            let has_other_id =
                dead_letter.topic == topic && first.is_some_and(|id| *id != dead_letter.topic_id);
            if has_other_id || self.next.bytes > admin.options.memory_quarter() {
                self.run_next(reopen, report).await?;
            }
            self.gather(dead_letter).await?;
        }
        self.run_next(reopen, report).await?;
        for (why, partition_offsets) in &self.refused {
            let dead_letters = counted(partition_offsets.len(), "dead letter");
            report.refuse(format!("{dead_letters} of `{topic}`"), why);
        }
        let is_all = self.request.selection.is_all()
            && self.request.corrections.is_none()
            && self.refused.is_empty();
        // Each round has closed its rejects in memory. So if nothing was left out, a reject that is
        // still open has no dead letter.
        let gone = self.rejects.count_open();
        if gone > 0 && is_all {
            let name = &dead_letters.name;
            let gone = counted(gone, "rejected record");
            report.notes.push(format!(
                "the dead letters of {gone} of `{topic}` are gone from `{name}`. {WHEN_GONE}"
            ));
        }
        Ok(())
    }

    /// Adds a dead letter to the next round if it is selected and open, or records why it cannot be
    /// replayed.
    async fn gather(&mut self, mut dead_letter: ParsedDeadLetter) -> Result<()> {
        let is_wanted =
            dead_letter.topic == self.topic && self.request.selection.matches(&dead_letter);
        if !is_wanted
            || dead_letter.is_tick
            || self.rejects.status(&dead_letter) != RejectStatus::Open
        {
            return Ok(());
        }
        if self.request.corrections.is_some() {
            let Some(correction) = self.request.correction(&dead_letter) else { return Ok(()) };
            correction.apply(&mut dead_letter);
            self.unmatched.remove(&(dead_letter.topic.clone(), dead_letter.partition_offset));
        }

        let components = self.rejects.open_components(&dead_letter);
        let mut refusal =
            find_refusal(self.admin, &dead_letter, &components, self.request.overwrites);
        if refusal.is_none() && !dead_letter.ensure_replayable(self.admin).await? {
            refusal = Some(refusal_without_source(&dead_letter).to_owned());
        }
        if let Some(why) = refusal {
            self.refused.entry(why).or_default().insert(dead_letter.partition_offset);
            return Ok(());
        }

        self.next.bytes += (&dead_letter).size() + dead_letter.error.len() + OVERHEAD;
        // A record's newest dead letter replaces older ones, since it has the latest correction.
        let older = self.next.dead_letters.remove(&dead_letter.partition_offset);
        let mut rejects = older.map(|(_, rejects)| rejects).unwrap_or_default();
        for (component, part) in self.rejects.open_rejects(&dead_letter) {
            part.add_to(&mut rejects, &component);
        }
        self.next.dead_letters.insert(dead_letter.partition_offset, (dead_letter, rejects));
        Ok(())
    }

    /// Plans, stores and runs a round of the gathered dead letters, if there are any.
    async fn run_next(&mut self, reopen: &impl Reopen, report: &mut ReplayReport) -> Result<()> {
        let admin = self.admin;
        let mut dead_letters = BTreeMap::new();
        let mut plan = ReplayPlan {
            id: admin.scheduler.unique_id(),
            is_corrected: self.request.corrections.is_some(),
            overwrites_at: self.request.overwrites.then(|| admin.scheduler.wall_ms() * 1000),
            ..ReplayPlan::default()
        };
        let pending = std::mem::take(&mut self.next);
        for (partition_offset, (dead_letter, rejects)) in pending.dead_letters {
            let (partition, offset) = partition_offset;
            plan.topic_id.clone_from(&dead_letter.topic_id);
            plan.offsets.entry(partition).or_default().push(offset);
            for (component, part) in rejects {
                plan.push_reject(&component, partition_offset, part);
            }
            dead_letters.insert(partition_offset, dead_letter);
        }
        if dead_letters.is_empty() {
            return Ok(());
        }
        for (id, node) in admin.topology.nodes.iter().enumerate() {
            let upstream = admin.topology.upstream(id).map(|node| node.name.to_string());
            plan.upstream.insert(node.name.to_string(), upstream.collect());
        }
        former_steps::add_to_plan(&admin.topology, &mut plan);

        self.rejects.close(&plan);
        self.rejects.rounds += 1;
        let round = DeadLetterRound::new(admin, self.topic, self.rejects.rounds, plan);
        round.plan.store(&*(admin.open)(admin.home())?, &round.layout, &admin.scheduler).await?;
        run_round(reopen, self.topic, round, dead_letters, report).await
    }
}

/// Runs a round whose plan is stored, with `dead_letters` as its input.
pub(super) async fn run_round(
    reopen: &impl Reopen,
    topic: &str,
    round: DeadLetterRound,
    dead_letters: BTreeMap<PartitionOffset, ParsedDeadLetter>,
    report: &mut ReplayReport,
) -> Result<()> {
    let mut admin = reopen()?;
    if let Some(why) =
        round.plan.rejects.iter().find_map(|(_, component, _)| obstacle(&admin.topology, component))
    {
        return Err(Error::fatal(format!(
            "an interrupted replay cannot be finished: {why}. Run the command again with the topology that began the replay"
        )));
    }
    stop_ticks(&mut admin.topology);
    let DeadLetterRound { name, plan, .. } = round;
    let supply = RecordSupply::DeadLetters(dead_letters);
    let job = ReplayRun {
        topic: topic.to_owned(),
        name,
        home: admin.home().to_owned(),
        plan,
        supply,
        original: OriginalRun::default(),
        is_repair: false,
        rewrite: None,
    };
    report.jobs.push(job.run(admin).await?);
    Ok(())
}

/// Returns why the topology cannot replay a record that `components` have rejected, if it cannot.
/// `overwrites` is the flag `--overwrite`.
pub(super) fn find_refusal(
    admin: &AdminContext,
    dead_letter: &ParsedDeadLetter,
    components: &[String],
    overwrites: bool,
) -> Option<String> {
    if let Err(error) = admin.require_offsets(&dead_letter.topic) {
        return Some(format!(
            "{error}. Send the rejected messages to the queue again; their dead letters are JSON files under `worker.storage`"
        ));
    }
    let topology = &admin.topology;
    if let Some(why) = components.iter().find_map(|name| obstacle(topology, name)) {
        return Some(why);
    }
    if overwrites {
        return None;
    }
    let may_have_key = dead_letter.message.key.is_some() || dead_letter.omitted_bytes.is_some();
    let rejecters = components.iter().filter_map(|name| find_rejecter(topology, name));
    let mut downstream = rejecters.flat_map(|rejecter| {
        (0..topology.nodes.len()).filter(move |&node| topology.is_downstream(node, rejecter))
    });
    downstream.find_map(|node| replaces_newer_rows(&topology.nodes[node], may_have_key))
}

/// Returns why a dead letter cannot be replayed if it needs its record, and the topic has lost that.
pub(super) fn refusal_without_source(dead_letter: &ParsedDeadLetter) -> &'static str {
    if dead_letter.omitted_bytes.is_some() { ONLY_POINTERS } else { VALUES_LACKING }
}

/// Returns why a component's rejects cannot be replayed, if they cannot.
fn obstacle(topology: &Topology, component: &str) -> Option<String> {
    let Some(rejecter) = find_rejecter(topology, component) else {
        return Some(format!(
            "the component `{component}`, which rejected the records, is no longer in the topology, so the replay cannot tell which sinks the records missed"
        ));
    };
    let is_on_way = |&(node, _): &(usize, _)| {
        topology.is_downstream(node, rejecter) || topology.is_downstream(rejecter, node)
    };
    depends_on_others(topology.nodes.iter().enumerate().filter(is_on_way).map(|(_, node)| node))
}
