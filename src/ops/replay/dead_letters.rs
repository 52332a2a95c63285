//! A replay of dead letters into the sinks that they missed. The records come from the letters
//! themselves, so retention does not matter. They go in rounds that fit in memory.

use std::collections::{BTreeMap, BTreeSet};

use super::original_run::OriginalRun;
use super::route::{depends_on_others, replaces_newer_rows};
use super::run::{ReplayRun, stop_ticks};
use super::source::RecordSupply;
use super::{Correction, Corrections, Reopen, ReplayPlan, ReplayReport};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Error, Result};
use crate::ops::dead_letters::{
    DeadLetterFilter, DeadLetterReader, DeadLetterRound, ParsedDeadLetter, RejectStatus,
    TopicRejects,
};
use crate::ops::{AdminContext, dead_letters};
use crate::topology::Topology;
use crate::tuple::message::RawMessage;

/// What a letter costs in memory, besides its message.
const OVERHEAD: usize = 512;
const WHEN_GONE: &str =
    "Replay their offsets if the topic has them, or close them with `dead-letters --dismiss`";
const ONLY_POINTERS: &str = "their letters only point to records that the topic no longer has";
const VALUES_LACKING: &str = "their letters lack values that were masked or dropped then and are needed now, \
    and the topic no longer has their records. Fill those in with `dead-letters --export` and --from";

#[derive(Clone, Default)]
pub(crate) struct DeadLetterReplayRequest {
    pub selection: DeadLetterFilter,
    /// If it is set, only these records are replayed.
    pub corrections: Option<Corrections>,
    pub overwrites: bool,
}

pub(crate) async fn replay_dead_letters(
    reopen: impl Reopen,
    request: &DeadLetterReplayRequest,
) -> Result<ReplayReport> {
    let admin = reopen()?;
    let mut report = ReplayReport::default();
    admin.check_component(request.selection.component.as_deref())?;
    let mut unmatched =
        BTreeSet::from_iter(request.corrections.iter().flat_map(Corrections::keys).cloned());
    for topic in admin.topics_and_repartitions(&request.selection.topics).await? {
        let mut rejects = TopicRejects::read(&admin, &topic).await?;
        if let Some((round, true)) = &rejects.last {
            // It may have been cut off between its last commit and the publishing.
            let mut ledger = admin.ledger_at(round.layout.clone()).await?;
            ledger.clean_up().await?;
            ledger.clean_up_elsewhere().await?;
        } else if let Some((round, _)) = rejects.last.take() {
            report.notes.push(format!(
                "the last replay of the dead letters of `{topic}` was cut off, and is now finished"
            ));
            let letters = dead_letters_of(&admin, &topic, &round.plan, request).await?;
            let plan = round.plan.clone();
            run(&reopen, &topic, round, letters, &mut report).await?;
            rejects = TopicRejects::read(&admin, &topic).await?;
            // They have had their turn.
            rejects.close(&plan);
        }
        unmatched.retain(|(own, place)| *own != topic || !rejects.has_closed(*place));
        if rejects.may_have_open() {
            let refused = BTreeMap::new();
            RoundRunner {
                admin: &admin,
                topic: &topic,
                request,
                rejects,
                refused,
                unmatched: &mut unmatched,
                next: Default::default(),
            }
            .run_all(&reopen, &mut report)
            .await?;
        }
    }
    if let Some((topic, (partition, offset))) = unmatched.first() {
        let why = format!(
            "they are for no open dead letter of this selection, such as {topic}:{partition}:{offset}"
        );
        report.refuse(format!("{} lines of the file", unmatched.len()), why);
    }
    match dead_letters::purge(&admin).await {
        Ok(purged) => report.purged = Some(purged).filter(|&purged| purged > 0),
        // The records are through, and the report must still say so.
        Err(error) => report.refuse("the masked values in closed letters".to_owned(), error),
    }
    let partitions = report.jobs.iter().flat_map(|job| job.partitions.values());
    let (through, again) = partitions.fold((0, 0), |(through, again), p| {
        (through + p.delivered + p.dropped, again + p.rejected)
    });
    if again > 0 {
        report.notes.push(format!("{through} came through, and {again} were rejected again and stay open; see `dead-letters`"));
    }
    Ok(report)
}

/// The letters of a round that was cut off. Rejects whose letters are gone stay open.
async fn dead_letters_of(
    admin: &AdminContext,
    topic: &str,
    plan: &ReplayPlan,
    request: &DeadLetterReplayRequest,
) -> Result<BTreeMap<PartitionOffset, ParsedDeadLetter>> {
    let mut letters = DeadLetterReader::open(admin, admin.spout(topic)?).await?;
    let mut found = BTreeMap::new();
    while let Some(mut letter) = letters.next().await? {
        if letter.topic != topic
            || letter.topic_id != plan.topic_id
            || letter.is_tick
            || !plan.has(letter.place)
        {
            continue;
        }
        if plan.is_corrected {
            let lacking = || {
                Error::settings(format!(
                    "a replay of corrected letters of `{topic}` was cut off; run it again with --from and the same file"
                ))
            };
            request.correction(&letter).ok_or_else(lacking)?.apply(&mut letter);
        }
        if letter.ensure_replayable(admin).await? {
            found.insert(letter.place, letter);
        }
    }
    Ok(found)
}

impl DeadLetterReplayRequest {
    fn correction(&self, letter: &ParsedDeadLetter) -> Option<&Correction> {
        self.corrections.as_ref()?.get(&(letter.topic.clone(), letter.place))
    }
}

async fn run(
    reopen: &impl Reopen,
    topic: &str,
    round: DeadLetterRound,
    letters: BTreeMap<PartitionOffset, ParsedDeadLetter>,
    report: &mut ReplayReport,
) -> Result<()> {
    let mut admin = reopen()?;
    if let Some(why) =
        round.plan.rejects.iter().find_map(|(_, component, _)| obstacle(&admin.topology, component))
    {
        return Err(Error::fatal(format!(
            "a replay that was cut off cannot be finished: {why}. Run it with the topology that began it"
        )));
    }
    stop_ticks(&mut admin.topology);
    let DeadLetterRound { name, plan, .. } = round;
    let supply = RecordSupply::Letters(letters);
    let job = ReplayRun {
        topic: topic.to_owned(),
        name,
        home: admin.home().to_owned(),
        plan,
        supply,
        original: OriginalRun::default(),
        bypasses_dedup: false,
        rewrite: None,
    };
    report.jobs.push(job.run(admin).await?);
    Ok(())
}

/// Why what a component has rejected cannot be run again.
fn obstacle(topology: &Topology, component: &str) -> Option<String> {
    let Some(rejecter) = topology.find(component) else {
        return Some(format!(
            "there is no `{component}` now, so which sinks they missed is not known"
        ));
    };
    let is_on_way = |&(node, _): &(usize, _)| {
        topology.is_downstream(node, rejecter) || topology.is_downstream(rejecter, node)
    };
    depends_on_others(topology.nodes.iter().enumerate().filter(is_on_way).map(|(_, node)| node))
}

struct RoundRunner<'a> {
    admin: &'a AdminContext,
    topic: &'a str,
    request: &'a DeadLetterReplayRequest,
    rejects: TopicRejects,
    /// By reason.
    refused: BTreeMap<String, BTreeSet<PartitionOffset>>,
    /// The corrections for which no open letter has come yet.
    unmatched: &'a mut BTreeSet<(String, PartitionOffset)>,
    next: PendingRound,
}

#[derive(Default)]
struct PendingRound {
    /// Each with all the components that have rejected it.
    letters: BTreeMap<PartitionOffset, (ParsedDeadLetter, BTreeSet<String>)>,
    bytes: usize,
}

impl RoundRunner<'_> {
    async fn run_all(mut self, reopen: &impl Reopen, report: &mut ReplayReport) -> Result<()> {
        let admin = self.admin;
        let topic = self.topic;
        let mut letters = DeadLetterReader::open(admin, admin.spout(topic)?).await?;
        while let Some(letter) = letters.next().await? {
            let first = self.next.letters.first_key_value().map(|(_, (first, _))| &first.topic_id);
            let is_other = letter.topic == topic && first.is_some_and(|id| *id != letter.topic_id);
            if is_other || self.next.bytes > admin.options.memory_quarter() {
                self.run_next(reopen, report).await?;
            }
            self.gather(letter).await?;
        }
        self.run_next(reopen, report).await?;
        for (why, places) in &self.refused {
            report.refuse(format!("{} dead letters of `{topic}`", places.len()), why);
        }
        let is_all = self.request.selection.is_all()
            && self.request.corrections.is_none()
            && self.refused.is_empty();
        if let gone @ 1.. = self.rejects.count_open()
            && is_all
        {
            let name = &letters.name;
            report.notes.push(format!(
                "the letters of {gone} rejects of `{topic}` are gone from `{name}`. {WHEN_GONE}"
            ));
        }
        Ok(())
    }

    async fn gather(&mut self, mut letter: ParsedDeadLetter) -> Result<()> {
        let is_wanted = letter.topic == self.topic && self.request.selection.matches(&letter);
        if !is_wanted || letter.is_tick || self.rejects.status(&letter) != RejectStatus::Open {
            return Ok(());
        }
        if self.request.corrections.is_some() {
            let Some(correction) = self.request.correction(&letter) else { return Ok(()) };
            correction.apply(&mut letter);
            self.unmatched.remove(&(letter.topic.clone(), letter.place));
        }
        let components = self.rejects.open_components(&letter);
        let is_queue = self.admin.require_offsets(self.topic).err().map(|error| {
            format!("{error}. Send it their values again, from the envelopes in `worker.storage`")
        });
        let topology = &self.admin.topology;
        let mut refusal =
            is_queue.or_else(|| components.iter().find_map(|name| obstacle(topology, name)));
        if !self.request.overwrites {
            let rejecters = components.iter().filter_map(|name| topology.find(name));
            let mut behind = rejecters.flat_map(|rejecter| {
                (0..topology.nodes.len())
                    .filter(move |&node| topology.is_downstream(node, rejecter))
            });
            let has_key = letter.message.key.is_some() || letter.omitted_bytes.is_some();
            refusal = refusal.or_else(|| {
                behind.find_map(|node| replaces_newer_rows(&topology.nodes[node], has_key))
            });
        }
        if refusal.is_none() && !letter.ensure_replayable(self.admin).await? {
            let why = if letter.omitted_bytes.is_some() { ONLY_POINTERS } else { VALUES_LACKING };
            refusal = Some(why.to_owned());
        }
        match refusal {
            Some(why) => drop(self.refused.entry(why).or_default().insert(letter.place)),
            None => {
                self.next.bytes += (&letter).size() + letter.error.len() + OVERHEAD;
                // The newest letter counts, since it has the last correction.
                let mut all = self
                    .next
                    .letters
                    .remove(&letter.place)
                    .map(|(_, known)| known)
                    .unwrap_or_default();
                all.extend(components);
                self.next.letters.insert(letter.place, (letter, all));
            }
        }
        Ok(())
    }

    async fn run_next(&mut self, reopen: &impl Reopen, report: &mut ReplayReport) -> Result<()> {
        let admin = self.admin;
        let mut letters = BTreeMap::new();
        let mut plan = ReplayPlan {
            id: admin.scheduler.unique_id(),
            is_corrected: self.request.corrections.is_some(),
            overwrites_at: self.request.overwrites.then(|| admin.scheduler.wall_ms() * 1000),
            ..ReplayPlan::default()
        };
        for (place @ (partition, offset), (letter, components)) in
            std::mem::take(&mut self.next).letters
        {
            plan.topic_id.clone_from(&letter.topic_id);
            plan.offsets.entry(partition).or_default().push(offset);
            components
                .iter()
                .for_each(|component| plan.rejects.of(partition, component).push(offset));
            letters.insert(place, letter);
        }
        if letters.is_empty() {
            return Ok(());
        }
        let names =
            |node| admin.topology.upstream(node).map(|node| node.name.to_string()).collect();
        plan.upstream = admin
            .topology
            .nodes
            .iter()
            .enumerate()
            .map(|(id, node)| (node.name.to_string(), names(id)))
            .collect();
        self.rejects.close(&plan);
        self.rejects.rounds += 1;
        let round = DeadLetterRound::new(admin, self.topic, self.rejects.rounds, plan);
        round.plan.store(&*(admin.open)(admin.home())?, &round.layout, &admin.scheduler).await?;
        run(reopen, self.topic, round, letters, report).await
    }
}
