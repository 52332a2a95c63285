//! `balance = "load"`: assigns partitions to workers by their bytes per second.
//!
//! Workers join the consumer group on a separate topic, whose partitions are called slots. So Kafka
//! still detects failed workers, and moves their slots. Each worker reports its load to that topic.
//! The worker that has slot 0 is the leader, and publishes a plan that maps each source partition
//! to a slot. A worker reads the partitions that the newest plan puts into its slots.
//!
//! A mistake here cannot corrupt a file sink: if two workers read one partition, the sink's ledger
//! (its log of commits) accepts the commits of only one. Other sinks may then get a record twice.
//!
//! - This file does the I/O. `KafkaSource::join` spawns [`serve`].
//! - `messages` defines the plans and reports.
//! - `assignment` turns slots and a plan into this worker's partitions.
//! - `leader` decides when a new plan is due, and `planner` computes it.

mod assignment;
mod leader;
mod messages;
mod planner;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::Serialize;

use self::assignment::MeterReading;
pub(super) use self::assignment::SlotAssignment;
use self::leader::Leader;
use self::messages::{LoadReport, PLANS, REPORTS, ReportedProgress, SlotPlan, decode, encode};
use super::cluster::{Cluster, Detached, REQUEST_TIMEOUT};
use super::topics::BROKER_TIME;
use crate::base::scheduler::Outage;
use crate::base::{Error, Result, panic_error};
use crate::spi::source::{GroupEvent, GroupListener};

/// The interval between steps of the balancer.
const TICK: Duration = Duration::from_millis(250);
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// The interval at which the leader lists the source topics.
const LIST_EVERY: Duration = Duration::from_secs(5);
/// How many messages are read back to find the newest plan. The last messages of that partition may
/// come from another program.
const LOOK_BACK: i64 = 16;

/// The settings of `balance = "load"`.
#[derive(Clone, Copy)]
pub(super) struct Balance {
    /// The number of slots, which limits the number of workers.
    pub slots: i32,
    /// The lag at which a partition gets a worker to itself.
    pub isolate_after: Duration,
}

/// Balances until the task is aborted, or until a failure, which is sent to `events`.
pub(super) async fn serve(
    cluster: Arc<Cluster>,
    balance: Balance,
    slot_assignment: Arc<SlotAssignment>,
    events: GroupListener,
) {
    slot_assignment.listen(events.clone());
    let ended =
        AssertUnwindSafe(keep_balance(cluster, balance, slot_assignment)).catch_unwind().await;
    events(GroupEvent::Failed(
        ended.unwrap_or_else(|panic| Error::fatal(format!("balancing {}", panic_error(panic)))),
    ));
}

/// Steps the balancer, retrying after outages. Returns only with an error that is not an outage.
async fn keep_balance(
    cluster: Arc<Cluster>,
    balance: Balance,
    slot_assignment: Arc<SlotAssignment>,
) -> Error {
    let outage = Outage::new("balancing by load");
    let mut balancer = None;
    loop {
        let result = match &mut balancer {
            None => Balancer::join(&cluster, balance, &slot_assignment)
                .await
                .map(|new| balancer = Some(new)),
            Some(balancer) => balancer.step().await,
        };
        match result {
            Ok(()) => outage.end(),
            Err(error) if error.is_unavailable() => {
                outage.note(&error);
                // The topic may have been deleted.
                drop(create_topic(&cluster, balance.slots).await);
            }
            Err(error) => return error,
        }
        tokio::time::sleep(TICK).await;
    }
}

/// Creates or grows the slot topic, and returns its name. Retention is by size and not by age, so
/// the newest plan survives a stop of any length.
async fn create_topic(cluster: &Cluster, slots: i32) -> Result<String> {
    let topic = cluster.needs.slot_topic(cluster.settings.group.as_deref());
    let config = [
        BROKER_TIME,
        ("cleanup.policy", "delete"),
        ("retention.ms", "-1"),
        ("retention.bytes", "67108864"),
        ("segment.bytes", "16777216"),
    ];
    cluster.create(&topic, slots, &config).await?;
    cluster.grow(&topic, slots).await.map(|()| topic)
}

/// One worker's part in balancing: it reads plans, sends reports, and may lead.
struct Balancer {
    cluster: Arc<Cluster>,
    balance: Balance,
    slot_assignment: Arc<SlotAssignment>,
    topic: String,
    reader: Detached<BaseConsumer>,
    producer: Detached<FutureProducer>,
    began: Instant,
    /// The last report that was sent, without its partitions.
    report: LoadReport,
    /// Whether the newest plan has been read, or it is known that there is none.
    has_read_plans: bool,
    /// The last plan that was read. It is not applied until `has_read_plans` is set.
    newest: Option<SlotPlan>,
    /// Set when retention has deleted the offset that `reader` was about to read.
    is_out_of_range: bool,
    /// Set while this worker has slot 0.
    lead: Option<Leadership>,
}

/// The state that only the leader has.
struct Leadership {
    leader: Leader,
    /// The partition count of each source topic, as of `listed_at`.
    topics: BTreeMap<String, i32>,
    listed_at: Option<Instant>,
    decided_at: Instant,
    /// The offset of the last plan that this leader sent. No further plan is made until that plan
    /// has been read back.
    awaited_offset: Option<i64>,
}

impl Balancer {
    async fn join(
        cluster: &Arc<Cluster>,
        balance: Balance,
        slot_assignment: &Arc<SlotAssignment>,
    ) -> Result<Self> {
        let topic = create_topic(cluster, balance.slots).await?;
        let config = [("fetch.wait.max.ms", "250".to_owned())];
        let balancer = Self {
            reader: Detached::new(cluster.consumer(&config)?),
            producer: cluster
                .producer(&[("compression.type", "zstd"), ("message.timeout.ms", "10000")])?,
            report: LoadReport {
                worker: uuid::Uuid::new_v4().to_string(),
                ..LoadReport::default()
            },
            cluster: cluster.clone(),
            slot_assignment: slot_assignment.clone(),
            began: Instant::now(),
            has_read_plans: false,
            newest: None,
            is_out_of_range: false,
            lead: None,
            balance,
            topic,
        };
        balancer.watch(PLANS, true).await?;
        let slot_assignment = slot_assignment.clone();
        cluster.member.context().listen(Some(Arc::new(move |event| slot_assignment.handle(event))));
        cluster
            .member
            .subscribe(&[&balancer.topic])
            .map_err(|error| cluster.explain("joining the group", &error))?;
        Ok(balancer)
    }

    /// Starts reading a partition of the slot topic near its end, or stops if `is_wanted` is false.
    async fn watch(&self, partition: i32, is_wanted: bool) -> Result<()> {
        let reader = Arc::clone(&self.reader);
        let topic = self.topic.clone();
        let change = move || -> KafkaResult<()> {
            let mut list = TopicPartitionList::new();
            list.add_partition(&topic, partition);
            if reader.assignment()?.find_partition(&topic, partition).is_some() {
                reader.incremental_unassign(&list)?;
            }
            if is_wanted {
                let (low, high) = reader.fetch_watermarks(&topic, partition, REQUEST_TIMEOUT)?;
                let look_back = if partition == PLANS { LOOK_BACK } else { 1 };
                list.set_all_offsets(Offset::Offset(low.max(high - look_back)))?;
                reader.incremental_assign(&list)?;
            }
            Ok(())
        };
        self.cluster
            .blocking(&format!("reading `{}`", self.topic), 2 * REQUEST_TIMEOUT, change)
            .await
    }

    /// Reads new messages, takes or gives up the lead, reports if that is due, and plans if
    /// leading.
    async fn step(&mut self) -> Result<()> {
        self.read().await?;
        let slots = self.slot_assignment.slots();
        let follows = self.slot_assignment.followed();
        let now = self.began.elapsed();
        if slots.contains(&0) != self.lead.is_some() {
            self.lead = if slots.contains(&0) {
                Some(self.take_lead().await?)
            } else {
                self.watch(REPORTS, false).await.map(|()| None)?
            };
        }
        let is_due = now >= Duration::from_millis(self.report.at_ms) + REPORT_EVERY;
        let mut reported = Ok(0);
        if is_due || (&slots, follows) != (&self.report.slots, self.report.follows) {
            self.report.slots = slots;
            self.report.follows = follows;
            self.report.at_ms = now.as_millis() as u64;
            reported = self
                .send(
                    REPORTS,
                    &LoadReport { partitions: self.measure().await, ..self.report.clone() },
                )
                .await;
        }
        self.lead().await.and(reported.map(drop))
    }

    async fn take_lead(&self) -> Result<Leadership> {
        self.watch(REPORTS, true).await?;
        let leader =
            Leader::new(self.balance.slots, self.balance.isolate_after, self.began.elapsed());
        Ok(Leadership {
            leader,
            topics: BTreeMap::new(),
            listed_at: None,
            decided_at: self.began,
            awaited_offset: None,
        })
    }

    /// Consumes the plans and reports that have arrived, and applies the newest plan.
    async fn read(&mut self) -> Result<()> {
        while let Some(polled) = self.reader.poll(Duration::ZERO) {
            match polled {
                Ok(message) if message.partition() == PLANS => {
                    self.newest =
                        decode(message.payload().unwrap_or_default())?.or(self.newest.take());
                    if let Some(lead) = &mut self.lead {
                        lead.awaited_offset.take_if(|offset| *offset <= message.offset());
                    }
                }
                // An unreadable report is ignored, so its worker keeps its partitions.
                Ok(message) => {
                    if let (Some(lead), Ok(Some(report))) =
                        (&mut self.lead, decode(message.payload().unwrap_or_default()))
                    {
                        lead.leader.handle(report, self.began.elapsed());
                    }
                }
                Err(KafkaError::PartitionEOF(partition)) => {
                    self.has_read_plans |= partition == PLANS
                }
                Err(error) => {
                    self.is_out_of_range |=
                        error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset)
                }
            }
        }
        if let Some(plan) = self.newest.take_if(|_| self.has_read_plans) {
            self.slot_assignment.follow(plan);
        }
        if self.is_out_of_range {
            self.lead = None;
            self.has_read_plans = false;
            self.watch(PLANS, true).await?;
            self.is_out_of_range = false;
        }
        Ok(())
    }

    /// Returns the progress of this worker's partitions, omitting any whose end offset is
    /// unavailable. The report must be sent regardless, since the leader waits until every slot is
    /// reported.
    async fn measure(&self) -> ProgressByTopic {
        let meters = self.slot_assignment.read_meters();
        let measure = move |member: &BaseConsumer<_>| {
            let mut all = ProgressByTopic::new();
            // One topic that is denied or has no leader fails the whole request.
            if find_ends(member, &meters, &mut all).is_err() {
                let began = Instant::now();
                for topic in meters
                    .chunk_by(|a, b| a.topic == b.topic)
                    .take_while(|_| began.elapsed() < 2 * REPORT_EVERY)
                {
                    drop(find_ends(member, topic, &mut all));
                }
            }
            if all.is_empty() { Err(KafkaError::Canceled) } else { Ok(all) }
        };
        self.cluster.ask("finding the ends of the partitions", measure).await.unwrap_or_default()
    }

    /// If this worker is the leader and a decision is due, publishes the next plan, if any.
    async fn lead(&mut self) -> Result<()> {
        let plan = self.slot_assignment.plan();
        let pause = if plan.as_ref().is_some_and(|plan| plan.moving.is_empty()) {
            REPORT_EVERY
        } else {
            TICK
        };
        let is_ready = |lead: &&mut Leadership| {
            self.has_read_plans
                && lead.awaited_offset.is_none()
                && lead.decided_at.elapsed() >= pause
        };
        let Some(lead) = self.lead.as_mut().filter(is_ready) else { return Ok(()) };
        if lead.listed_at.is_none_or(|listed_at| listed_at.elapsed() >= LIST_EVERY) {
            // A worker with newer settings may have added slots.
            if let Some(info) = self.cluster.describe(&self.topic).await? {
                lead.leader.slots = info.partitions.max(1);
            }
            lead.topics = self.cluster.partition_counts().await?;
            lead.listed_at = Some(Instant::now());
        }
        lead.decided_at = Instant::now();
        if let Some(next) = lead.leader.decide(plan.as_deref(), &lead.topics, self.began.elapsed())
        {
            let offset = self.send(PLANS, &next).await?;
            if let Some(lead) = &mut self.lead {
                lead.awaited_offset = Some(offset);
            }
        }
        Ok(())
    }

    async fn send(&self, partition: i32, message: &impl Serialize) -> Result<i64> {
        let payload = encode(message)?;
        let record = FutureRecord::<(), _>::to(&self.topic).partition(partition).payload(&payload);
        let sent =
            self.producer.send(record, REQUEST_TIMEOUT).await.map(|delivery| delivery.offset);
        sent.map_err(|(error, _)| {
            self.cluster.explain(&format!("writing to `{}`", self.topic), &error)
        })
    }
}

type ProgressByTopic = BTreeMap<String, BTreeMap<i32, ReportedProgress>>;

/// Looks up the end offset of each metered partition, and adds its progress to `all`.
fn find_ends(
    member: &BaseConsumer<impl ConsumerContext>,
    meters: &[MeterReading],
    all: &mut ProgressByTopic,
) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for meter in meters {
        list.add_partition_offset(&meter.topic, meter.partition, Offset::End)?;
    }
    let ends =
        if meters.is_empty() { list } else { member.offsets_for_times(list, REPORT_EVERY)? };
    for (found, meter) in ends.elements().iter().zip(meters) {
        if let Offset::Offset(end) = found.offset() {
            let progress =
                ReportedProgress { position: meter.settled_offset, end, size: meter.mean_size };
            all.entry(meter.topic.to_string()).or_default().insert(meter.partition, progress);
        }
    }
    Ok(())
}
