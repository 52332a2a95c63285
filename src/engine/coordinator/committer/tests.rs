//! Tests of the order of a roll's steps, with a fake sink and a fake source that record their calls.

use async_trait::async_trait;
use parking_lot::Mutex;

use super::*;
use crate::base::Error;
use crate::base::scheduler::seeded;
use crate::engine::coordinator::fake_group::{FakeGroup, TOPIC_ID};
use crate::engine::coordinator::pending_commit::PendingLimits;
use crate::engine::coordinator::roll_timer::RollTimer;
use crate::engine::partition::SettledRecords;
use crate::spi::two_phase::{
    CommitReceipt, CommitTimer, Committable, PartitionAdvance, PublishedOutput, SelectPositions,
    SinkTransaction,
};
use crate::tracking::{NodeId, OffsetAccount};
use crate::tuple::batch::Batch;

const TOPIC: &str = "roll-test";

/// Plays the sink, its transaction and the observer, and lists their calls in order.
#[derive(Clone, Default)]
struct Recorder {
    calls: Arc<Mutex<Vec<&'static str>>>,
    /// The call that fails, if any.
    failing_call: Option<&'static str>,

    log_positions: BTreeMap<i32, Position>,
}

impl Recorder {
    fn record(&self, call: &'static str) -> Result<()> {
        self.calls.lock().push(call);
        if self.failing_call == Some(call) {
            return Err(Error::unavailable(format!("`{call}` was refused")));
        }
        Ok(())
    }
}

#[async_trait]
impl SinkCommitter for Recorder {
    async fn pre_commit(&mut self, _: &Committable) -> Result<()> {
        self.record("pre-commit")
    }

    async fn commit(
        &mut self,
        _: &Committable,
        _: &BTreeMap<i32, PartitionAdvance>,
    ) -> Result<CommitReceipt> {
        self.record("commit")?;
        Ok(CommitReceipt { late_records: 0 })
    }

    async fn publish(&self, _: &Committable) -> Result<Vec<PublishedOutput>> {
        self.record("publish")?;
        Ok(Vec::new())
    }

    async fn maintain(&mut self, _: &BTreeSet<i32>) -> Result<()> {
        self.record("maintain")
    }

    async fn trim(&mut self) {
        self.record("trim").unwrap();
    }

    async fn claim(
        &mut self,
        _: TopicIdentity,
        _: &BTreeSet<i32>,
        starts: BTreeMap<i32, Position>,
    ) -> Result<SinkClaim> {
        self.log_positions = starts;
        Ok(SinkClaim { writer_id: "writer".into(), transaction: Box::new(self.clone()) })
    }

    async fn recover(&mut self) -> Result<()> {
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<()> {
        Ok(())
    }

    fn url(&self) -> &str {
        "fake://"
    }

    fn state(&self) -> &dyn CommitLogState {
        self
    }

    fn maintenance_interval(&self) -> Option<Duration> {
        None
    }

    async fn check_first_read(&self, _: &TopicIdentity) -> Result<()> {
        unreachable!()
    }

    async fn adopt(&mut self, _: &str, _: &SelectPositions<'_>) -> Result<()> {
        unreachable!()
    }

    async fn record_gap(&mut self, _: i32, _: Range<i64>) -> Result<()> {
        unreachable!()
    }

    async fn clean_up(&mut self) {
        unreachable!()
    }
}

impl CommitLogState for Recorder {
    fn topic(&self) -> Option<TopicIdentity> {
        Some(TopicIdentity::new(TOPIC_ID))
    }

    fn positions(&self) -> &BTreeMap<i32, Position> {
        &self.log_positions
    }

    fn explain_missing_offset(&self, _: &str) -> String {
        unreachable!()
    }
}

#[async_trait]
impl SinkTransaction for Recorder {
    async fn close(self: Box<Self>) -> Result<Committable> {
        self.record("close")?;
        Ok(Box::new(()))
    }

    fn announce(&mut self, _: i32, _: &[(NodeId, Batch)]) {}

    fn is_full(&self) -> bool {
        false
    }

    fn memory(&self) -> usize {
        0
    }

    async fn stage(&mut self, _: NodeId, _: &Batch, _: &mut dyn CommitTimer) -> Result<()> {
        unreachable!()
    }

    async fn spill(&mut self) -> Result<()> {
        unreachable!()
    }

    fn begin_next(&self) -> Box<dyn SinkTransaction> {
        unreachable!()
    }
}

impl CommitObserver for Recorder {
    fn observe(&self, _: CommitEvent<'_>) {}
}

/// Claims partition 0, and returns the committer, a pending commit of the offsets 0 to 4, and the
/// consumer group.
async fn claim_and_settle(
    scheduler: Scheduler,
    recorder: &Recorder,
) -> (Committer, PendingCommit, Arc<FakeGroup>) {
    let group = Arc::new(FakeGroup { calls: recorder.calls.clone(), ..FakeGroup::default() });
    let roll_scheduler = RollScheduler::new(Arc::default());
    let mut committer = Committer {
        sink: Some(Box::new(recorder.clone())),
        trimmer: Trimmer::new(TOPIC.into(), None, Default::default()),
        observer: Box::new(recorder.clone()),
        group: GroupCommitter::new(0, TOPIC.into(), group.clone()),
        seeks: SeekDetector::default(),
        log_outage: Outage::new("the log"),
        topic: TOPIC.into(),
        source: group.clone(),
        scheduler: scheduler.clone(),
        roll_scheduler: roll_scheduler.clone(),
        is_replay: false,
        allows_new_url: false,
    };
    let metadata = OffsetMetadata::new("t", &TopicIdentity::new(TOPIC_ID), 1, Some("fake://"));
    let starts = [(0, Position::at(0))].into();
    let claimed = committer.claim(metadata, &[0].into(), starts).await.unwrap();

    let timer = RollTimer::new(scheduler, roll_scheduler.clone(), Duration::MAX);
    let limits = PendingLimits {
        offsets_age: Duration::from_secs(1),
        memory_budget: 1 << 20,
        memory_used: Arc::default(),
        roll_scheduler,
    };
    let mut pending = PendingCommit::new(limits, timer);
    pending.begin_transaction(claimed.sink.unwrap(), false);
    let settled = SettledRecords {
        task_id: 0,
        partition: 0,
        position: Position::at(5),
        account: OffsetAccount::default(),
        encoded: Vec::new(),
        waiting_trees: Vec::new(),
    };
    pending.add(0, settled, |_| ()).await.unwrap();
    (committer, pending, group)
}

#[test]
fn a_roll_commits_to_the_sink_and_publishes_before_it_commits_to_the_consumer_group() {
    seeded::run(0, async |scheduler| {
        let recorder = Recorder::default();
        let (mut committer, pending, group) = claim_and_settle(scheduler, &recorder).await;
        committer.roll(Some(pending)).await.unwrap();

        let expected =
            ["close", "pre-commit", "commit", "publish", "consumer group", "maintain", "trim"];
        assert_eq!(*recorder.calls.lock(), expected);
        let offsets = group.offsets.lock();
        let offsets = offsets.iter().map(|(&partition, committed)| (partition, committed.offset));
        assert_eq!(BTreeMap::from_iter(offsets), BTreeMap::from([(0, 5)]));
    });
}

#[test]
fn a_refused_commit_publishes_nothing_and_commits_no_offset_to_the_consumer_group() {
    seeded::run(0, async |scheduler| {
        let recorder = Recorder { failing_call: Some("commit"), ..Recorder::default() };
        let (mut committer, pending, group) = claim_and_settle(scheduler, &recorder).await;
        assert!(committer.roll(Some(pending)).await.unwrap_err().is_unavailable());
        // No offset is left in the queue for a later commit to the consumer group either.
        committer.commit_to_group().await.unwrap();

        assert_eq!(*recorder.calls.lock(), ["close", "pre-commit", "commit"]);
        assert!(group.offsets.lock().is_empty());
    });
}
