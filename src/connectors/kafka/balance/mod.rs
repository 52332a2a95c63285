//! `balance = "load"`. Workers join the group on a topic of slots, so Kafka still does failover.
//! Each reports its loads, and the holder of slot 0 publishes a plan of partitions to slots. Nothing
//! here has to be right for the output to be: the ledger fences any overlap.

mod leader;
mod messages;
mod planner;
mod share;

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

use self::leader::Leader;
use self::messages::{PLANS, Plan, REPORTS, Reading, Report, decode, encode};
use self::share::Metered;
pub(super) use self::share::Share;
use super::cluster::{Cluster, DEADLINE, Detached};
use super::topics::BROKER_TIME;
use crate::base::scheduler::Outage;
use crate::base::{Error, Result, panic_error};
use crate::spi::source::{GroupEvent, GroupListener};

const TICK: Duration = Duration::from_millis(250);
const REPORT_EVERY: Duration = Duration::from_secs(2);
const LIST_EVERY: Duration = Duration::from_secs(5);
/// The last messages among the plans may be another program's.
const LOOK_BACK: i64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Balance {
    /// The most workers.
    pub slots: i32,
    pub isolate_after: Duration,
}

/// Runs until it is aborted, or has told of a failure.
pub(super) async fn serve(
    cluster: Arc<Cluster>,
    balance: Balance,
    share: Arc<Share>,
    events: GroupListener,
) {
    share.listen(events.clone());
    let ended = AssertUnwindSafe(keep_balance(cluster, balance, share)).catch_unwind().await;
    events(GroupEvent::Failed(
        ended.unwrap_or_else(|panic| Error::fatal(format!("balancing {}", panic_error(panic)))),
    ));
}

async fn keep_balance(cluster: Arc<Cluster>, balance: Balance, share: Arc<Share>) -> Error {
    let outage = Outage::new("balancing by load");
    let mut balancer = None;
    loop {
        let result = match &mut balancer {
            None => Balancer::join(&cluster, balance, &share).await.map(|new| balancer = Some(new)),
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

/// It is limited by size and not by age, so the newest plan outlasts any stop.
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

struct Balancer {
    cluster: Arc<Cluster>,
    balance: Balance,
    share: Arc<Share>,
    topic: String,
    reader: Detached<BaseConsumer>,
    producer: Detached<FutureProducer>,
    began: Instant,
    /// The last that was sent, without its partitions.
    report: Report,
    /// Whether the newest plan has been read, or it is known that there is none.
    has_read_plans: bool,
    /// Until then, the last plan that was read.
    newest: Option<Plan>,
    /// Retention has passed its reader.
    is_lost: bool,
    lead: Option<Lead>,
}

struct Lead {
    leader: Leader,
    topics: BTreeMap<String, i32>,
    listed: Option<Instant>,
    decided: Instant,
    /// It decides nothing more until it has read its last plan back from this offset.
    awaited: Option<i64>,
}

impl Balancer {
    async fn join(cluster: &Arc<Cluster>, balance: Balance, share: &Arc<Share>) -> Result<Self> {
        let topic = create_topic(cluster, balance.slots).await?;
        let config = [("fetch.wait.max.ms", "250".to_owned())];
        let balancer = Self {
            reader: Detached::new(cluster.consumer(&config)?),
            producer: cluster
                .producer(&[("compression.type", "zstd"), ("message.timeout.ms", "10000")])?,
            report: Report { worker: uuid::Uuid::new_v4().to_string(), ..Report::default() },
            cluster: cluster.clone(),
            share: share.clone(),
            began: Instant::now(),
            has_read_plans: false,
            newest: None,
            is_lost: false,
            lead: None,
            balance,
            topic,
        };
        balancer.watch(PLANS, true).await?;
        let share = share.clone();
        cluster.member.context().listen(Some(Arc::new(move |event| share.hear(event))));
        cluster
            .member
            .subscribe(&[&balancer.topic])
            .map_err(|error| cluster.explain("joining the group", &error))?;
        Ok(balancer)
    }

    /// Begins to read a partition at its newest messages, or stops.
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
                let (low, high) = reader.fetch_watermarks(&topic, partition, DEADLINE)?;
                list.set_all_offsets(Offset::Offset(
                    low.max(high - if partition == PLANS { LOOK_BACK } else { 1 }),
                ))?;
                reader.incremental_assign(&list)?;
            }
            Ok(())
        };
        self.cluster.blocking(&format!("reading `{}`", self.topic), 2 * DEADLINE, change).await
    }

    async fn step(&mut self) -> Result<()> {
        self.read().await?;
        let slots = self.share.slots();
        let follows = self.share.followed();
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
                .send(REPORTS, &Report { partitions: self.measure().await, ..self.report.clone() })
                .await;
        }
        self.lead().await.and(reported.map(drop))
    }

    async fn take_lead(&self) -> Result<Lead> {
        self.watch(REPORTS, true).await?;
        let leader =
            Leader::new(self.balance.slots, self.balance.isolate_after, self.began.elapsed());
        Ok(Lead {
            leader,
            topics: BTreeMap::new(),
            listed: None,
            decided: self.began,
            awaited: None,
        })
    }

    async fn read(&mut self) -> Result<()> {
        while let Some(polled) = self.reader.poll(Duration::ZERO) {
            match polled {
                Ok(message) if message.partition() == PLANS => {
                    self.newest =
                        decode(message.payload().unwrap_or_default())?.or(self.newest.take());
                    self.lead.iter_mut().for_each(|lead| {
                        _ = lead.awaited.take_if(|offset| *offset <= message.offset())
                    });
                }
                // A worker whose reports cannot be read keeps what it has.
                Ok(message) => {
                    if let (Some(lead), Ok(Some(report))) =
                        (&mut self.lead, decode(message.payload().unwrap_or_default()))
                    {
                        lead.leader.hear(report, self.began.elapsed());
                    }
                }
                Err(KafkaError::PartitionEOF(partition)) => {
                    self.has_read_plans |= partition == PLANS
                }
                Err(error) => {
                    self.is_lost |=
                        error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset)
                }
            }
        }
        if let Some(plan) = self.newest.take_if(|_| self.has_read_plans) {
            self.share.follow(plan);
        }
        if self.is_lost {
            self.lead = None;
            self.has_read_plans = false;
            self.watch(PLANS, true).await?;
            self.is_lost = false;
        }
        Ok(())
    }

    /// It leaves out what it cannot find: without a report, the leader would wait for this worker's slots.
    async fn measure(&self) -> Readings {
        let meters = self.share.read_meters();
        let measure = move |member: &BaseConsumer<_>| {
            let mut all = Readings::new();
            // One topic that is denied or has no leader fails the whole request.
            if find_ends(member, &meters, &mut all).is_err() {
                let began = Instant::now();
                for topic in meters
                    .chunk_by(|a, b| a.0 == b.0)
                    .take_while(|_| began.elapsed() < 2 * REPORT_EVERY)
                {
                    drop(find_ends(member, topic, &mut all));
                }
            }
            if all.is_empty() { Err(KafkaError::Canceled) } else { Ok(all) }
        };
        self.cluster.ask("finding the ends of the partitions", measure).await.unwrap_or_default()
    }

    async fn lead(&mut self) -> Result<()> {
        let plan = self.share.plan();
        let pause = if plan.as_ref().is_some_and(|plan| plan.moving.is_empty()) {
            REPORT_EVERY
        } else {
            TICK
        };
        let is_ready = |lead: &&mut Lead| {
            self.has_read_plans && lead.awaited.is_none() && lead.decided.elapsed() >= pause
        };
        let Some(lead) = self.lead.as_mut().filter(is_ready) else { return Ok(()) };
        if lead.listed.is_none_or(|listed| listed.elapsed() >= LIST_EVERY) {
            // A newer worker may have added some.
            self.cluster
                .describe(&self.topic)
                .await?
                .inspect(|info| lead.leader.slots = info.partitions.max(1));
            lead.topics = self.cluster.partition_counts().await?;
            lead.listed = Some(Instant::now());
        }
        lead.decided = Instant::now();
        if let Some(next) = lead.leader.decide(plan.as_deref(), &lead.topics, self.began.elapsed())
        {
            let offset = self.send(PLANS, &next).await?;
            self.lead.iter_mut().for_each(|lead| lead.awaited = Some(offset));
        }
        Ok(())
    }

    async fn send(&self, partition: i32, message: &impl Serialize) -> Result<i64> {
        let payload = encode(message)?;
        let record = FutureRecord::<(), _>::to(&self.topic).partition(partition).payload(&payload);
        let sent = self.producer.send(record, DEADLINE).await.map(|delivery| delivery.offset);
        sent.map_err(|(error, _)| {
            self.cluster.explain(&format!("writing to `{}`", self.topic), &error)
        })
    }
}

type Readings = BTreeMap<String, BTreeMap<i32, Reading>>;

fn find_ends(
    member: &BaseConsumer<impl ConsumerContext>,
    meters: &[Metered],
    all: &mut Readings,
) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    meters.iter().try_for_each(|(topic, partition, ..)| {
        list.add_partition_offset(topic, *partition, Offset::End)
    })?;
    let ends =
        if meters.is_empty() { list } else { member.offsets_for_times(list, REPORT_EVERY)? };
    for (found, &(ref topic, partition, position, size)) in ends.elements().iter().zip(meters) {
        if let Offset::Offset(end) = found.offset() {
            all.entry(topic.to_string())
                .or_default()
                .insert(partition, Reading { position, end, size });
        }
    }
    Ok(())
}
