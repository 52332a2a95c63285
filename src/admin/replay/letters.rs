//! A replay of dead letters into the sinks that they missed. The records come from the letters
//! themselves, so retention does not matter. They go in rounds that fit in memory.

use std::collections::{BTreeMap, BTreeSet};

use super::job::{Job, stop_ticks};
use super::past::Past;
use super::route::{depends_on_others, replaces_newer_rows};
use super::source::Supply;
use super::{Plan, Reopen, Replayed};
use crate::admin::letters::{self, Letter, Rejects, Round, Standing};
use crate::admin::{Period, Site};
use crate::component::message::RawMessage;
use crate::component::rerun::Place;
use crate::component::{Error, Result};
use crate::topology::Topology;

/// What a letter costs in memory, besides its message.
const OVERHEAD: usize = 512;

#[derive(Clone, Default)]
pub(crate) struct Letters {
    pub topics: Vec<String>,
    /// Only the records that this one has rejected.
    pub component: Option<String>,
    pub period: Period,
    pub overwrites: bool,
}

pub(crate) async fn replay_letters(reopen: impl Reopen, request: &Letters) -> Result<Replayed> {
    let (site, mut replayed) = (reopen()?, Replayed::default());
    site.check_component(request.component.as_deref())?;
    for topic in site.topics_and_repartitions(&request.topics).await? {
        let mut rejects = Rejects::read(&site, &topic).await?;
        if let Some((round, true)) = &rejects.last {
            // It may have been cut off between its last commit and the publishing.
            let mut ledger = site.ledger_at(round.layout.clone()).await?;
            ledger.clean_up().await?;
            ledger.clean_up_elsewhere().await?;
        } else if let Some((round, _)) = rejects.last.take() {
            replayed.notes.push(format!(
                "the last replay of the dead letters of `{topic}` was cut off, and is now finished"
            ));
            let letters = letters_of(&site, &topic, &round.plan).await?;
            let plan = round.plan.clone();
            run(&reopen, &topic, round, letters, &mut replayed).await?;
            rejects = Rejects::read(&site, &topic).await?;
            // They have had their turn.
            rejects.close(&plan);
        }
        if rejects.may_have_open() {
            let refused = BTreeMap::new();
            Rounds {
                site: &site,
                topic: &topic,
                request,
                rejects,
                refused,
                next: Default::default(),
            }
            .run_all(&reopen, &mut replayed)
            .await?;
        }
    }
    let partitions = replayed.jobs.iter().flat_map(|job| job.partitions.values());
    let (through, again) = partitions.fold((0, 0), |(through, again), p| {
        (through + p.delivered + p.dropped, again + p.rejected)
    });
    if again > 0 {
        replayed.notes.push(format!("{through} came through, and {again} were rejected again and stay open; see `dead-letters`"));
    }
    Ok(replayed)
}

async fn letters_of(site: &Site, topic: &str, plan: &Plan) -> Result<BTreeMap<Place, Letter>> {
    let (mut letters, mut found) =
        (letters::Letters::open(site, site.spout(topic)?).await?, BTreeMap::new());
    while let Some(mut letter) = letters.next().await? {
        if (&*letter.topic, &letter.topic_id) == (topic, &plan.topic_id)
            && !letter.is_tick
            && plan.has(letter.place)
            && letter.fetch_message(site).await?
        {
            found.insert(letter.place, letter);
        }
    }
    match plan.offsets.values().map(|offsets| offsets.count()).sum::<u64>() - found.len() as u64 {
        0 => Ok(found),
        gone => Err(Error::fatal(format!(
            "{gone} letters of a replay that was cut off are gone from `{}`. Restore them",
            letters.name
        ))),
    }
}

async fn run(
    reopen: &impl Reopen,
    topic: &str,
    round: Round,
    letters: BTreeMap<Place, Letter>,
    replayed: &mut Replayed,
) -> Result<()> {
    let mut site = reopen()?;
    if let Some(why) =
        round.plan.rejects.iter().find_map(|(_, component, _)| obstacle(&site.topology, component))
    {
        return Err(Error::fatal(format!(
            "a replay that was cut off cannot be finished: {why}. Run it with the topology that began it"
        )));
    }
    stop_ticks(&mut site.topology);
    let (Round { name, plan, .. }, supply) = (round, Supply::Letters(letters));
    let job = Job {
        topic: topic.to_owned(),
        name,
        home: site.home().to_owned(),
        plan,
        supply,
        past: Past::default(),
        bypasses_dedup: false,
        rewrite: None,
    };
    replayed.jobs.push(job.run(site).await?);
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

struct Rounds<'a> {
    site: &'a Site,
    topic: &'a str,
    request: &'a Letters,
    rejects: Rejects,
    /// By reason.
    refused: BTreeMap<String, BTreeSet<Place>>,
    next: Gathered,
}

#[derive(Default)]
struct Gathered {
    /// Each with all the components that have rejected it.
    letters: BTreeMap<Place, (Letter, BTreeSet<String>)>,
    bytes: usize,
}

impl Rounds<'_> {
    async fn run_all(mut self, reopen: &impl Reopen, replayed: &mut Replayed) -> Result<()> {
        let (site, topic) = (self.site, self.topic);
        let mut letters = letters::Letters::open(site, site.spout(topic)?).await?;
        while let Some(letter) = letters.next().await? {
            let first = self.next.letters.first_key_value().map(|(_, (first, _))| &first.topic_id);
            let is_other = letter.topic == topic && first.is_some_and(|id| *id != letter.topic_id);
            if is_other || self.next.bytes > site.options.memory_quarter() {
                self.run_next(reopen, replayed).await?;
            }
            self.gather(letter).await?;
        }
        self.run_next(reopen, replayed).await?;
        for (why, places) in &self.refused {
            replayed.refuse(format!("{} dead letters of `{topic}`", places.len()), why);
        }
        let is_all = self.request.component.is_none()
            && self.request.period.is_all()
            && self.refused.is_empty();
        if let gone @ 1.. = self.rejects.count_open()
            && is_all
        {
            let why = format!("their letters are gone from `{}`", letters.name);
            replayed.refuse(format!("{gone} rejects of `{topic}`"), why);
        }
        Ok(())
    }

    async fn gather(&mut self, mut letter: Letter) -> Result<()> {
        let (Letters { component, period, .. }, time) =
            (self.request, letter.write_timestamp / 1000);
        let is_wanted = letter.topic == self.topic
            && period.meets((time, time))
            && component.as_ref().is_none_or(|name| *name == letter.component);
        if !is_wanted || letter.is_tick || self.rejects.standing(&letter) != Standing::Open {
            return Ok(());
        }
        let components = self.rejects.open_components(&letter);
        let is_queue = self.site.need_positions(self.topic).err().map(|error| {
            format!("{error}. Send it their values again, from the envelopes in `worker.storage`")
        });
        let topology = &self.site.topology;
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
        if refusal.is_none() && !letter.fetch_message(self.site).await? {
            refusal =
                Some("their letters only point to records that the topic no longer has".to_owned());
        }
        match refusal {
            Some(why) => drop(self.refused.entry(why).or_default().insert(letter.place)),
            None => {
                self.next.bytes += (&letter).size() + letter.error.len() + OVERHEAD;
                self.next
                    .letters
                    .entry(letter.place)
                    .or_insert((letter, BTreeSet::new()))
                    .1
                    .extend(components);
            }
        }
        Ok(())
    }

    async fn run_next(&mut self, reopen: &impl Reopen, replayed: &mut Replayed) -> Result<()> {
        let (site, mut letters) = (self.site, BTreeMap::new());
        let mut plan = Plan {
            id: site.scheduler.unique_id(),
            overwrites_at: self.request.overwrites.then(|| site.scheduler.wall_ms() * 1000),
            ..Plan::default()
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
        let names = |node| site.topology.upstream(node).map(|node| node.name.to_string()).collect();
        plan.upstream = site
            .topology
            .nodes
            .iter()
            .enumerate()
            .map(|(id, node)| (node.name.to_string(), names(id)))
            .collect();
        self.rejects.close(&plan);
        self.rejects.rounds += 1;
        let round = Round::new(site, self.topic, self.rejects.rounds, plan);
        round.plan.store(&*(site.open)(site.home())?, &round.layout, &site.scheduler).await?;
        run(reopen, self.topic, round, letters, replayed).await
    }
}
