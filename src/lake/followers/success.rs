//! Finds out how far in time each partition is complete, and marks the folders that all have passed.
//! Only the ledger counts, so that any worker can mark, and none claims more than is published.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::base::Result;
use crate::base::scheduler::Outage;
use crate::base::scheduler::rule::SafetyRule;
use crate::engine::coordinator::WorkerResources;
use crate::lake::ledger::{FolderState, Ledger, LedgerState, PartitionSpan, TimeFolder};
use crate::lake::spec::{Completeness, FileSpec};
use crate::lake::writer::pending_commit::PartitionAdvance;
use crate::topology::SpoutId;
use crate::tracking::NodeId;

const MARK: &str = "_SUCCESS";
/// The shortest and the longest pause before a folder that has lost a file is checked again.
const RECHECK: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(300)];

pub(crate) struct SuccessMarker {
    commons: Arc<WorkerResources>,
    spout: SpoutId,
    topic: Arc<str>,
    /// By partition, a time and where the partition then ended, until a commit gets that far.
    goals: BTreeMap<i32, (i64, i64)>,
    /// The folders that have lost a file: when that was first found, and when to check again.
    damaged: BTreeMap<TimeFolder, (Duration, Duration)>,
    outage: Outage,
}

impl SuccessMarker {
    pub fn new(commons: &Arc<WorkerResources>, spout: SpoutId, topic: &Arc<str>) -> Option<Self> {
        let outage = Outage::new(format!("marking the complete folders of `{topic}`"));
        let commons = commons.clone();
        let topic = topic.clone();
        let marker = Self {
            commons,
            spout,
            topic,
            goals: BTreeMap::new(),
            damaged: BTreeMap::new(),
            outage,
        };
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

    /// The present, by the worker's clock or the broker's, whichever is slower.
    fn now_ms(&self) -> i64 {
        let engine = &self.commons.engine;
        let by_server = engine.connections[self.spout].source.server_time_ms();
        engine.scheduler.wall_ms().min(by_server.unwrap_or(i64::MAX))
    }

    /// A time, and offsets that include all that each partition had by then.
    async fn ends(&self) -> (i64, Vec<i64>) {
        let engine = &self.commons.engine;
        let now = self.now_ms();
        let source = &engine.connections[self.spout].source;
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
    pub async fn reached_with(
        &mut self,
        spans: &BTreeMap<i32, PartitionAdvance>,
    ) -> BTreeMap<i32, i64> {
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
        standing: &LedgerState,
        held: impl Iterator<Item = &i32>,
    ) -> BTreeMap<i32, PartitionSpan> {
        let now = self.now_ms();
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
            let offset = position.offset;
            let checkpoint = position.checkpoint;
            let reached_ms = Some(now);
            let span = PartitionSpan {
                from: offset,
                to: offset,
                checkpoint,
                reached_ms,
                ..PartitionSpan::default()
            };
            (offset >= *ends.get(partition as usize)? || !SafetyRule::CaughtUp.holds())
                .then_some((partition, span))
        };
        behind.into_iter().filter_map(span).collect()
    }

    /// Gives the folders that need no more attention. After a failure it is tried again later.
    pub async fn mark(&mut self, ledger: &mut Ledger) -> Vec<TimeFolder> {
        let standing = ledger.standing();
        let first = standing.unmarked.first().map(|folder| folder.due_ms);
        if first.is_none() || first > standing.reached_by(standing.positions.keys().copied()) {
            return Vec::new();
        }
        let marked = self.try_to_mark(ledger).await;
        self.noting(marked)
    }

    async fn try_to_mark(&mut self, ledger: &mut Ledger) -> Result<Vec<TimeFolder>> {
        let commons = self.commons.clone();
        let Some(stores) = &commons.stores else { return Ok(Vec::new()) };
        let unmarked = ledger.standing().unmarked.clone();
        let own = self.published(self.spout, &self.topic, ledger).await?;
        let now = commons.engine.scheduler.now();
        self.damaged.retain(|folder, _| unmarked.contains(folder));
        let is_due = |folder: &TimeFolder| {
            Some(folder.due_ms) <= own
                && self.damaged.get(folder).is_none_or(|&(_, next)| next <= now)
        };
        let url_of =
            |folder: &TimeFolder| folder.url.clone().unwrap_or_else(|| stores.home.clone());
        // The folders of a URL that the settings no longer have are left as they are.
        let (due, mut done): (Vec<_>, Vec<_>) = unmarked
            .into_iter()
            .filter(is_due)
            .partition(|folder| stores.urls.contains(&url_of(folder)));
        for url in &stores.urls {
            let mut folders =
                Vec::from_iter(due.iter().filter(|folder| url_of(folder) == *url).cloned());
            let mut others = Vec::new();
            if folders.iter().any(|folder| folder.is_shared) {
                let limit = self.published_by_others(url, &mut others).await?;
                folders.retain(|folder| !folder.is_shared || Some(folder.due_ms) <= limit);
            }
            let mut states = ledger.folder_states(&folders).await?;
            for other in &others {
                let more = other.folder_states(&folders).await?;
                states = states.into_iter().zip(more).map(|(own, other)| own.max(other)).collect();
            }
            for (folder, state) in folders.into_iter().zip(states) {
                match state {
                    FolderState::Whole => {
                        (stores.open)(url)?
                            .create(&format!("{}/{MARK}", folder.path), Bytes::new())
                            .await?;
                        tracing::info!("{url}/{} is complete", folder.path);
                        done.push(folder);
                    }
                    FolderState::Expired => done.push(folder),
                    FolderState::Lost(file) => self.put_off(folder, &format!("{url}/{file}"), now),
                }
            }
        }
        Ok(done)
    }

    /// Checks of a folder that has lost a file get rarer, since each reads the ledger.
    fn put_off(&mut self, folder: TimeFolder, lost_file: &str, now: Duration) {
        let (since, next) = self.damaged.entry(folder).or_insert_with(|| {
            tracing::error!(
                "{lost_file} is missing, so its folder gets no {MARK}. Run `replay --missing`, or \
                 `mark-removed` if it was removed on purpose"
            );
            (now, now)
        });
        *next = now + (now - *since).clamp(RECHECK[0], RECHECK[1]);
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
        let info =
            info.filter(|info| standing.identity().is_some_and(|known| known.matches(&info.id)));
        let reached = info.and_then(|info| standing.reached_by(0..info.partitions));
        // Another worker may have died between its commit and its renames.
        if reached.is_some() && SafetyRule::PublishFirst.holds() {
            ledger.clean_up().await?;
        }
        Ok(reached)
    }

    /// How far the other topics have published that can write into the shared folders of a URL. Their ledgers
    /// are added to `ledgers`.
    async fn published_by_others(
        &self,
        url: &str,
        ledgers: &mut Vec<Ledger>,
    ) -> Result<Option<i64>> {
        let engine = &self.commons.engine;
        let mut least = Some(i64::MAX);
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
                    let scheduler = engine.scheduler.clone();
                    let segment = engine.options.tuning.ledger_segment;
                    let mut ledger =
                        Ledger::open(scheduler, stores.clone(), engine.layout(topic), segment)
                            .await?;
                    least = least.min(self.published(spout, topic, &mut ledger).await?);
                    ledgers.push(ledger);
                }
            }
        }
        Ok(least)
    }
}
