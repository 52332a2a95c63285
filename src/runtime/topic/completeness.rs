//! Finds out how far in time each partition is complete, and marks the folders that all have passed.
//! Only the ledger counts, so that any worker can mark, and none claims more than is published.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Commons;
use super::cut::Progress;
use crate::component::Result;
use crate::component::files::{Completeness, FileSpec};
use crate::ledger::{Ledger, Span, Standing, TimeFolder};
use crate::scheduler::Outage;
use crate::scheduler::rule::Rule;
use crate::topology::SpoutId;
use crate::tracking::NodeId;

const MARK: &str = "_SUCCESS";

pub(super) struct Marker {
    commons: Arc<Commons>,
    spout: SpoutId,
    topic: Arc<str>,
    /// By partition, a time and where the partition then ended, until a commit gets that far.
    goals: BTreeMap<i32, (i64, i64)>,
    outage: Outage,
}

impl Marker {
    pub fn new(commons: &Arc<Commons>, spout: SpoutId, topic: &Arc<str>) -> Option<Self> {
        let outage = Outage::new(format!("marking the complete folders of `{topic}`"));
        let (commons, topic) = (commons.clone(), topic.clone());
        let marker = Self { commons, spout, topic, goals: BTreeMap::new(), outage };
        let is_needed = marker.sinks(spout, &marker.topic).next().is_some();
        is_needed.then_some(marker)
    }

    /// Those that take a topic and mark their folders.
    fn sinks(
        &self,
        spout: SpoutId,
        topic: &str,
    ) -> impl Iterator<Item = (NodeId, &FileSpec, &Completeness)> {
        let topology = &self.commons.engine.topology;
        topology.file_sinks().filter_map(move |(id, spec)| {
            let takes = topology.is_downstream(id, topology.spouts[spout].0)
                && topology.nodes[id].takes_topic(topic);
            Some((id, spec, spec.completeness.as_ref().filter(|_| takes)?))
        })
    }

    /// How often an idle topic is looked at.
    pub fn pause(&self) -> Duration {
        let ages = self.sinks(self.spout, &self.topic).map(|(_, spec, _)| spec.roll_age);
        ages.min().unwrap_or(Duration::MAX).max(Duration::from_secs(1))
    }

    /// A time, and offsets that include all that each partition had by then.
    async fn ends(&self) -> (i64, Vec<i64>) {
        let engine = &self.commons.engine;
        let (now, source) = (engine.scheduler.wall_ms(), &engine.connections[self.spout].source);
        let ask = async {
            let Some(info) = source.describe(&self.topic).await? else { return Ok(Vec::new()) };
            source.written_ends(&self.topic, info.partitions).await
        };
        (now, self.noting(ask.await))
    }

    fn noting<T: Default>(&self, result: Result<T>) -> T {
        result
            .inspect(|_| self.outage.end())
            .inspect_err(|error| self.outage.note(error))
            .unwrap_or_default()
    }

    /// By partition, the time that it has reached once these spans are published.
    pub async fn reached_with(&mut self, spans: &BTreeMap<i32, Progress>) -> BTreeMap<i32, i64> {
        let (now, ends) = self.ends().await;
        let mut reached = BTreeMap::new();
        for (&partition, span) in spans {
            let end = ends.get(partition as usize).copied().unwrap_or(i64::MAX);
            let goal = self.goals.remove(&partition);
            let met = goal.filter(|&(_, end)| span.to.offset >= end).map(|(time, _)| time);
            let next = goal.filter(|_| met.is_none()).unwrap_or((now, end));
            self.goals.extend((next.1 != i64::MAX).then_some((partition, next)));
            // The earliest, since one record with a wrong time must not speak for a whole backlog.
            let earliest =
                self.sinks(self.spout, &self.topic).map(|(id, ..)| span.earliest_ms.get(&id));
            let by_records = earliest
                .min()
                .flatten()
                .map(|&time| time.min(span.to.checkpoint.write_timestamp / 1000).min(now));
            let time = if span.to.offset >= end { Some(now) } else { met.max(by_records) };
            reached.extend(time.map(|time| (partition, time)));
        }
        reached
    }

    /// Empty spans for those of `held` that are at their end, where that completes a period.
    pub async fn caught_up(
        &self,
        standing: &Standing,
        held: impl Iterator<Item = &i32>,
    ) -> BTreeMap<i32, Span> {
        let now = self.commons.engine.scheduler.wall_ms();
        let completes = |partition: &&i32| {
            let Some(&reached) = standing.reached_ms.get(partition) else { return true };
            // Where folders are shared, other topics wait for this one at periods of their own.
            let own = Vec::from_iter(self.sinks(self.spout, &self.topic).map(|(id, ..)| id));
            let sinks = self.commons.engine.topology.file_sinks();
            let mut rules = sinks.filter_map(|(id, spec)| {
                spec.completeness.as_ref().filter(|rule| rule.is_shared || own.contains(&id))
            });
            rules.any(|rule| {
                (rule.end_of)(reached.saturating_sub(rule.grace_ms))
                    <= now.saturating_sub(rule.grace_ms)
            })
        };
        let behind = Vec::from_iter(held.filter(completes).copied());
        if behind.is_empty() {
            return BTreeMap::new();
        }
        let (now, ends) = self.ends().await;
        let span = |partition: i32| {
            let position = standing.positions.get(&partition)?;
            let (offset, checkpoint, reached_ms) =
                (position.offset, position.checkpoint, Some(now));
            let span = Span { from: offset, to: offset, checkpoint, reached_ms, ..Span::default() };
            (offset >= *ends.get(partition as usize)? || !Rule::CaughtUp.holds())
                .then_some((partition, span))
        };
        behind.into_iter().filter_map(span).collect()
    }

    /// Gives the folders that need no more attention. After a failure it is tried again later.
    pub async fn mark(&self, ledger: &mut Ledger) -> Vec<TimeFolder> {
        let standing = ledger.standing();
        let first = standing.unmarked.first().map(|folder| folder.due_ms);
        if first.is_none() || first > standing.reached_by(standing.positions.keys().copied()) {
            return Vec::new();
        }
        self.noting(self.try_to_mark(ledger).await)
    }

    async fn try_to_mark(&self, ledger: &mut Ledger) -> Result<Vec<TimeFolder>> {
        let Some(stores) = &self.commons.stores else { return Ok(Vec::new()) };
        let unmarked = ledger.standing().unmarked.clone();
        let own = self.published(self.spout, &self.topic, ledger).await?;
        let (mut limits, mut marked) = (BTreeMap::new(), Vec::new());
        for folder in unmarked.into_iter().take_while(|folder| Some(folder.due_ms) <= own) {
            let url = folder.url.as_ref().unwrap_or(&stores.home);
            let limit = match limits.get(url) {
                _ if !folder.is_shared => own,
                Some(&limit) => limit,
                None => *limits.entry(url.clone()).or_insert(self.published_by_others(url).await?),
            };
            if Some(folder.due_ms) > limit {
                continue;
            }
            // The folders of a URL that the settings no longer have are left as they are.
            if stores.urls.contains(url) {
                (stores.open)(url)?
                    .create(&format!("{}/{MARK}", folder.path), Bytes::new())
                    .await?;
                tracing::info!("{url}/{} is complete", folder.path);
            }
            marked.push(folder);
        }
        Ok(marked)
    }

    /// The time up to which all of a topic's records can be seen.
    async fn published(
        &self,
        spout: SpoutId,
        topic: &str,
        ledger: &mut Ledger,
    ) -> Result<Option<i64>> {
        // The ledger knows of a new partition only from the next claim.
        let info = self.commons.engine.connections[spout].source.describe(topic).await?;
        let standing = ledger.standing();
        let info = info.filter(|info| standing.topic_id.as_ref() == Some(&info.id));
        let reached = info.and_then(|info| standing.reached_by(0..info.partitions));
        // Another worker may have died between its commit and its renames.
        if reached.is_some() && Rule::PublishFirst.holds() {
            ledger.clean_up().await?;
        }
        Ok(reached)
    }

    /// The same for the other topics that can write into the shared folders of a URL.
    async fn published_by_others(&self, url: &str) -> Result<Option<i64>> {
        let (engine, mut least) = (&self.commons.engine, Some(i64::MAX));
        let Some(stores) = &self.commons.stores else { return Ok(None) };
        for (spout, (_, spec)) in engine.topology.spouts.iter().enumerate() {
            let topics = match spec.connector.topics() {
                [] => engine.connections[spout].source.topics().await?,
                listed => listed.to_vec(),
            };
            for topic in topics.iter().filter(|topic| ***topic != *self.topic) {
                let shares = |(_, sink, rule): (_, &FileSpec, &Completeness)| {
                    rule.is_shared && sink.url == url
                };
                if least.is_some() && self.sinks(spout, topic).any(shares) {
                    let (scheduler, segment) =
                        (engine.scheduler.clone(), engine.options.tuning.ledger_segment);
                    let mut ledger =
                        Ledger::open(scheduler, stores.clone(), engine.layout(topic), segment)
                            .await?;
                    least = least.min(self.published(spout, topic, &mut ledger).await?);
                }
            }
        }
        Ok(least)
    }
}
