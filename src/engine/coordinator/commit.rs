//! Makes progress durable: in the ledger if there is one, and then in the group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::WorkerResources;
use super::group::GroupOffsets;
use crate::base::scheduler::Outage;
use crate::base::{Error, Result};
use crate::engine::resume::{OffsetMetadata, StoredOffsets, recreated};
use crate::engine::worker;
use crate::lake::followers::success::SuccessMarker;
use crate::lake::ledger::{
    AdoptEntry, AppendOutcome, ClaimEntry, CommitEntry, FileRecord, GapEntry, Ledger, LedgerEntry,
    LedgerState, PartitionSpan,
};
use crate::lake::recovery::ledger_check::LedgerCheck;
use crate::lake::writer::columns::TopicTables;
use crate::lake::writer::pending_commit::PendingCommit;
use crate::spi::changelog::ChangelogId;
use crate::spi::source::TopicIdentity;
use crate::topology::SpoutId;
use crate::tracking::{NodeId, Offsets, Position};

/// How soon a failed commit to the group is tried again.
const RECOMMIT: Duration = Duration::from_secs(1);
/// The time that a worker spends on telling the group that it has released partitions.
const RELEASE: Duration = Duration::from_secs(2);
/// The ledger is read at least this often between commits.
const SEEK_WATCH: Duration = Duration::from_secs(15);

/// A writer's id, and the number of its claim.
#[derive(Clone, Default)]
pub(crate) struct WriterIdentity {
    pub id: String,
    pub claim: u64,
}

pub(crate) struct Committer {
    commons: Arc<WorkerResources>,
    spout: SpoutId,
    topic: Arc<str>,
    ledger: Option<Ledger>,
    /// Set if a sink marks its time folders.
    marker: Option<SuccessMarker>,
    writer: WriterIdentity,
    /// It is set by the first claim.
    mark: Option<OffsetMetadata>,
    pub group: Arc<GroupOffsets>,
    /// Partitions whose position the group does not have yet.
    owed: BTreeSet<i32>,
    /// By partition, the count of seeks at the claim.
    seeks: BTreeMap<i32, u32>,
    /// By partition, the changelog offset below which all is trimmed.
    trimmed: BTreeMap<i32, i64>,
    group_outage: Outage,
    upkeep_outage: Outage,
}

impl Committer {
    pub async fn open(
        commons: Arc<WorkerResources>,
        spout: SpoutId,
        topic: Arc<str>,
    ) -> Result<Self> {
        let engine = &commons.engine;
        let mut ledger = None;
        if let Some(stores) =
            commons.stores.clone().filter(|_| !engine.topology.is_transient(spout))
        {
            let layout = engine.layout(&topic);
            let segment = engine.options.tuning.ledger_segment;
            ledger = Some(Ledger::open(engine.scheduler.clone(), stores, layout, segment).await?);
        }
        Ok(Self {
            ledger,
            marker: SuccessMarker::new(&commons, spout, &topic),
            writer: WriterIdentity::default(),
            mark: None,
            group: GroupOffsets::new(
                spout,
                topic.clone(),
                engine.connections[spout].source.clone(),
            ),
            owed: BTreeSet::new(),
            seeks: BTreeMap::new(),
            trimmed: BTreeMap::new(),
            group_outage: Outage::new(format!("committing `{topic}` to the group")),
            upkeep_outage: Outage::new(format!("tidying up after `{topic}`")),
            commons,
            spout,
            topic,
        })
    }

    /// `None` without a file sink.
    pub fn tables(&self) -> Option<TopicTables<'_>> {
        let open = &self.commons.stores.as_ref()?.open;
        Some(TopicTables {
            topology: &self.commons.engine.topology,
            open,
            spout: self.spout,
            topic: &self.topic,
        })
    }

    pub fn has_ledger(&self) -> bool {
        self.ledger.is_some()
    }

    pub fn writer(&self) -> WriterIdentity {
        self.writer.clone()
    }

    /// The ledger's position.
    pub fn position(&self, partition: i32) -> Option<Position> {
        self.ledger.as_ref()?.standing().positions.get(&partition).copied()
    }

    /// The URL of its ledger, if it has one.
    pub fn ledger_url(&self) -> Option<&str> {
        self.ledger.as_ref().and(self.commons.stores.as_ref()).map(|stores| &*stores.home)
    }

    /// The partitions for which the ledger has a position.
    pub fn known_partitions(&self) -> BTreeSet<i32> {
        self.ledger.iter().flat_map(|ledger| ledger.standing().positions.keys()).copied().collect()
    }

    /// Checks the ledger against the stored offsets and the id that the source reports for the
    /// topic, before any of `partitions` is claimed. A new ledger then takes over the stored offsets.
    pub async fn reconcile(
        &mut self,
        stored: &StoredOffsets,
        reported_id: &str,
        partitions: &BTreeSet<i32>,
    ) -> Result<TopicIdentity> {
        if let Some(ledger) = &mut self.ledger {
            ledger.catch_up().await?;
        }
        let identity = stored.identify(self.ledger.as_ref().map(Ledger::standing), reported_id);
        let identity = identity.ok_or_else(|| recreated(&self.topic))?;
        let engine = &self.commons.engine;
        let (Some(ledger), Some(stores), None) =
            (&self.ledger, &self.commons.stores, &engine.options.replay)
        else {
            return Ok(identity);
        };
        let check = LedgerCheck {
            topology: &engine.topology,
            open: &stores.open,
            ledger_url: &stores.home,
            allows_new_url: engine.options.allows_orphans,
        };
        check.run(&self.topic, &identity, stored, ledger.standing()).await?;
        self.adopt_stored_offsets(stored, &identity, partitions).await?;
        Ok(identity)
    }

    /// For an update that has added or moved the file sink.
    async fn adopt_stored_offsets(
        &mut self,
        stored: &StoredOffsets,
        identity: &TopicIdentity,
        partitions: &BTreeSet<i32>,
    ) -> Result<()> {
        let Some(ledger) = &mut self.ledger else { return Ok(()) };
        // Other workers may still be reading their partitions with the settings from before.
        let to_adopt = |standing: &LedgerState| {
            let mut ahead = stored.ahead_of(standing);
            ahead.retain(|p, _| partitions.contains(p) || !standing.positions.contains_key(p));
            ahead
        };
        if !to_adopt(ledger.standing()).is_empty() {
            let adopt = |standing: &LedgerState| {
                Ok(LedgerEntry::Adopt(AdoptEntry {
                    topic_id: identity.id.clone(),
                    positions: to_adopt(standing),
                    reason: "an update has added or moved the file sink".to_owned(),
                }))
            };
            ledger.append_with(adopt).await?;
        }
        Ok(())
    }

    /// Fails if the source reports another topic than the one that was claimed.
    fn check_topic_id(&mut self, reported: &str) -> Result<()> {
        let Some(mark) = &mut self.mark else { return Ok(()) };
        let mut identity = mark.identity();
        identity.adopt(reported);
        let in_ledger = self.ledger.as_ref().and_then(|ledger| ledger.standing().topic_id.as_ref());
        if !identity.matches(reported) || in_ledger.is_some_and(|id| *id != identity.id) {
            return Err(recreated(&self.topic));
        }
        mark.adopted_id = identity.adopted_id;
        Ok(())
    }

    /// Fails as an outage if the ledger was deleted. The claim that follows reports how to recover.
    async fn check_ledger_is_in_place(&self) -> Result<()> {
        let Some(ledger) = &self.ledger else { return Ok(()) };
        let scheduler = &self.commons.engine.scheduler;
        match scheduler.retry_while_unavailable("the ledger", || ledger.is_in_place()).await? {
            true => Ok(()),
            false => Err(Error::unavailable("its ledger was deleted")),
        }
    }

    /// Becomes a new writer, and gives the positions that hold.
    pub async fn claim(
        &mut self,
        mark: OffsetMetadata,
        partitions: &BTreeSet<i32>,
        starts: BTreeMap<i32, Position>,
    ) -> Result<BTreeMap<i32, Position>> {
        let TopicIdentity { id: topic_id, adopted_id } = mark.identity();
        self.mark = Some(mark);
        if !self.has_ledger() {
            return Ok(starts);
        }
        let id = self.commons.engine.scheduler.unique_id();
        let claim = ClaimEntry {
            writer: id.clone(),
            topic_id: topic_id.clone(),
            adopted_id: adopted_id.clone(),
            partitions: partitions.clone(),
            starts,
        };
        self.writer = WriterIdentity { id, claim: self.append(&LedgerEntry::Claim(claim)).await? };
        self.check_topic_id(&adopted_id.unwrap_or(topic_id))?;
        let Some(ledger) = &mut self.ledger else { return Ok(BTreeMap::new()) };
        // Taken before clean-up reads on: only what held at the claim is this writer's.
        let positions = ledger.standing().positions.clone();
        self.seeks = positions
            .iter()
            .filter(|(p, _)| partitions.contains(p))
            .map(|(&p, position)| (p, position.checkpoint.seeks))
            .collect();
        ledger.clean_up().await?;
        if let Err(error) = ledger.clean_up_elsewhere().await {
            self.upkeep_outage.note(&error);
        }
        Ok(positions)
    }

    async fn append(&mut self, entry: &LedgerEntry) -> Result<u64> {
        self.check_ledger_is_in_place().await?;
        let Some(ledger) = &mut self.ledger else { return Ok(0) };
        let appended = ledger.append(entry).await?;
        self.number_of(appended)
    }

    fn number_of(&self, appended: AppendOutcome) -> Result<u64> {
        match appended {
            AppendOutcome::At(number) => Ok(number),
            // Two runs of one replay would take its partitions from each other for ever.
            AppendOutcome::Refused(_) if self.commons.engine.options.replay.is_some() => {
                Err(Error::fatal("another run of this replay has taken over"))
            }
            AppendOutcome::Refused(why) => {
                Err(Error::unavailable(format!("the ledger refused: {why}")))
            }
        }
    }

    pub async fn record_gap(&mut self, partition: i32, from: i64, to: i64) -> Result<()> {
        let writer = self.writer.id.clone();
        let reason = "retention".to_owned();
        self.append(&LedgerEntry::Gap(GapEntry { writer, partition, from, to, reason })).await?;
        self.commons.engine.progress.miss((to - from) as u64);
        Ok(())
    }

    /// Closes the files, commits, publishes, and tells the group.
    pub async fn roll(&mut self, mut cut: Option<PendingCommit>) -> Result<()> {
        let engine = self.commons.engine.clone();
        if let Some(cut) = &mut cut {
            cut.await_leaders().await?;
        }
        let Some(mut cut) = cut.filter(|cut| cut.due().is_some()) else {
            self.tell_group().await?;
            // An outage is reported by the next commit.
            if let Some(ledger) = &mut self.ledger
                && let Err(error) = ledger.catch_up().await
                && !error.is_unavailable()
            {
                return Err(error);
            }
            self.check_seeks()?;
            return self.mark_folders().await;
        };
        let waiters = cut.take_waiters();
        let (spans, files) = cut.close().await?;
        if let Some(tables) = self.tables() {
            tables.save().await?;
        }
        engine.probe.iter().for_each(|probe| probe.see_files(&self.topic, &files));
        // Offsets that were read from a recreated topic must not pass as the old one's.
        let describe = || engine.connections[self.spout].source.describe(&self.topic);
        let described =
            engine.scheduler.retry_while_unavailable("checking the topic", describe).await?;
        if let Some(info) = described {
            self.check_topic_id(&info.id)?;
        }
        let mut reached = match &mut self.marker {
            Some(marker) => marker.reached_with(&spans).await,
            None => BTreeMap::new(),
        };
        let by_name = |offsets: &BTreeMap<NodeId, Offsets>| {
            offsets.iter().map(|(&node, set)| (engine.name(node).to_owned(), set.clone())).collect()
        };
        let partitions = spans.iter().map(|(&partition, span)| {
            let span = PartitionSpan {
                from: span.from,
                to: span.to.offset,
                checkpoint: span.to.checkpoint,
                times: span.account.times,
                reached_ms: reached.remove(&partition),
                untimed: span.account.untimed.clone(),
                retimed: span.account.retimed.clone(),
                absent: span.account.absent.clone(),
                stored: by_name(&span.account.stored),
                dropped: by_name(&span.account.dropped),
                rejected: by_name(&span.account.rejected),
                arrivals: span.account.arrivals.clone(),
            };
            (partition, span)
        });
        let partitions = partitions.collect();
        let mut sent: BTreeMap<String, BTreeMap<i32, i64>> = BTreeMap::new();
        for (&(node, partition), &end) in spans.values().flat_map(|span| &span.account.sent) {
            let known =
                sent.entry(engine.name(node).to_owned()).or_default().entry(partition).or_default();
            *known = end.max(*known);
        }
        let entry =
            self.commit(CommitEntry { partitions, files, sent, ..self.empty_commit() }).await?;
        for (&partition, span) in &spans {
            engine.progress.commit(&engine.topology, self.spout, &span.account);
            self.owe_group(partition, span.to);
        }
        if let Some(ledger) = &self.ledger {
            ledger.publish(entry.files()).await?;
            engine.progress.publish(engine.scheduler.wall_ms(), &self.topic, entry.files());
        }
        waiters.map(|waiters| waiters.send(()));
        self.tell_group().await?;
        self.check_seeks()?;
        self.mark_folders().await?;
        self.trim().await;
        Ok(())
    }

    fn empty_commit(&self) -> CommitEntry {
        let writer = self.writer.id.clone();
        let by = self.commons.engine.options.writer_info.clone();
        CommitEntry { writer, by, ..CommitEntry::default() }
    }

    /// Whether a file is late depends on all entries before its own.
    async fn commit(&mut self, commit: CommitEntry) -> Result<LedgerEntry> {
        self.check_ledger_is_in_place().await?;
        let Some(ledger) = &mut self.ledger else { return Ok(LedgerEntry::Commit(commit)) };
        let late = Mutex::new(Vec::new());
        let with_lateness = |standing: &LedgerState| {
            let mut commit = commit.clone();
            for file in &mut commit.files {
                let due = file.time_folder.as_ref().map(|folder| folder.due_ms);
                file.is_late = due.is_some() && due <= standing.passed_ms;
            }
            *late.lock() =
                Vec::from_iter(commit.files.iter().filter(|f| f.is_late).map(FileRecord::lines));
            Ok(LedgerEntry::Commit(commit))
        };
        let appended = ledger.append_with(with_lateness).await?;
        self.number_of(appended)?;
        self.commons.engine.progress.note_late(late.into_inner().iter().sum());
        Ok(LedgerEntry::Commit(commit))
    }

    /// Says in an empty commit which partitions have caught up, and marks what is complete.
    async fn mark_folders(&mut self) -> Result<()> {
        let (Some(ledger), Some(marker)) = (&self.ledger, &mut self.marker) else { return Ok(()) };
        let partitions = marker.caught_up(ledger.standing(), self.seeks.keys()).await;
        if !partitions.is_empty() {
            self.append(&LedgerEntry::Commit(CommitEntry { partitions, ..self.empty_commit() }))
                .await?;
            self.trim().await;
        }
        let (Some(ledger), Some(marker)) = (&mut self.ledger, &mut self.marker) else {
            return Ok(());
        };
        let marked = marker.mark(ledger).await;
        if !marked.is_empty() {
            self.append(&LedgerEntry::Commit(CommitEntry { marked, ..self.empty_commit() }))
                .await?;
        }
        Ok(())
    }

    async fn trim(&mut self) {
        if let Some(ledger) = &mut self.ledger
            && let Err(error) = ledger.trim().await
        {
            self.upkeep_outage.note(&error);
        }
    }

    /// No commit is refused for a seek of a partition that has nothing to commit.
    fn check_seeks(&self) -> Result<()> {
        let Some(ledger) = &self.ledger else { return Ok(()) };
        let positions = &ledger.standing().positions;
        let was_moved = |(p, seeks): &(&i32, &u32)| {
            positions.get(p).is_none_or(|now| now.checkpoint.seeks != **seeks)
        };
        match self.seeks.iter().find(was_moved) {
            Some((partition, _)) => {
                Err(Error::unavailable(format!("a seek has moved partition {partition}")))
            }
            None => Ok(()),
        }
    }

    pub fn owe_group(&mut self, partition: i32, position: Position) {
        if let Some(mark) = &self.mark {
            self.group.advance(partition, position, mark);
            self.owed.insert(partition);
        }
    }

    /// When it has to roll again, even with nothing new.
    pub fn next_round(&self) -> Option<Duration> {
        let pause = if self.owed.is_empty() {
            self.has_ledger()
                .then_some(SEEK_WATCH - self.commons.rota.stagger(&self.topic, SEEK_WATCH / 3))?
        } else {
            RECOMMIT
        };
        let pause = self.marker.as_ref().map_or(pause, |marker| pause.min(marker.pause()));
        Some(self.commons.engine.scheduler.now() + pause)
    }

    /// Tries once. What an outage keeps from the group stays owed.
    pub async fn tell_group(&mut self) -> Result<()> {
        let engine = self.commons.engine.clone();
        if self.owed.is_empty() {
            return Ok(());
        }
        let told = match self.group.commit(&self.owed).await {
            Err(error) if error.is_unavailable() => {
                self.group_outage.note(&error);
                return Ok(());
            }
            result => result?,
        };
        self.group_outage.end();
        self.owed.clear();
        for (&partition, position) in &told {
            engine.live.partition(&self.topic, partition).lock().committed = Some(position.offset);
            let first = position.checkpoint.changelog.map_or(0, |chain| chain.first);
            if engine.topology.has_changelog(self.spout)
                && first > *self.trimmed.entry(partition).or_default()
            {
                match engine.connections[self.spout]
                    .changelog
                    .trim(&ChangelogId::State { topic: self.topic.clone() }, partition, first)
                    .await
                {
                    Ok(()) => drop(self.trimmed.insert(partition, first)),
                    Err(error) => self.upkeep_outage.note(&error),
                }
            }
        }
        let offsets =
            BTreeMap::from_iter(told.into_iter().map(|(partition, told)| (partition, told.offset)));
        if let Some(repartition) = engine.connections[self.spout]
            .repartition
            .as_ref()
            .filter(|_| engine.options.replay.is_none())
            && let Err(error) = repartition.trim(offsets.clone()).await
        {
            self.upkeep_outage.note(&error);
        }
        engine
            .worker
            .send(worker::WorkerEvent::Committed { topic: self.topic.to_string(), offsets });
        Ok(())
    }

    /// Tells the next holder of these partitions that no sink has a record after their positions.
    /// If that fails, it only takes the same care as after a crash.
    pub async fn release(&self, partitions: &BTreeSet<i32>) {
        if self.owed.is_empty() {
            self.group.mark_released(partitions);
            self.commons.engine.scheduler.within(RELEASE, self.group.commit(partitions)).await;
        }
    }

    /// Forgets partitions. With the last one, it also clears away what dead writers left.
    pub async fn let_go(&mut self, partitions: &[i32], is_last: bool) {
        self.owed.retain(|partition| !partitions.contains(partition));
        self.seeks.retain(|partition, _| !partitions.contains(partition));
        self.group.let_go(partitions);
        if let Some(ledger) = self.ledger.as_mut().filter(|_| is_last)
            && let Err(error) = ledger.clean_up().await
        {
            self.upkeep_outage.note(&error);
        }
    }
}
