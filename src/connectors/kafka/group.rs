//! The worker's place in the consumer group.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::cluster::is_denial;
use super::refusal;
use crate::base::scheduler::Outage;
use crate::base::{Error, Result};
use crate::spi::source::{Assignment, GroupEvent, GroupListener};

/// How long a revoke waits for the worker's commit.
const REVOKE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(500);

pub(super) struct Member {
    listener: Mutex<Option<GroupListener>>,
    held: Mutex<Assignment>,
    /// What `held` was before the revoke that is going on, if one is.
    leaving: Mutex<Option<Assignment>>,
    revoke_limit: Duration,
    /// The last thing that the client said about a connection, and when.
    complaint: Mutex<Option<(Instant, String)>>,
    /// Why a broker has refused a credential since the last answer, and what to check.
    refusal: Mutex<Option<String>>,
    has_answered: AtomicBool,
    outage: Outage,
}

impl Member {
    pub fn new(config: &ClientConfig) -> Self {
        let poll_limit = config.get("max.poll.interval.ms").and_then(|ms| ms.parse().ok());
        let poll_limit = poll_limit.map_or(Duration::MAX, Duration::from_millis);
        Self {
            listener: Mutex::default(),
            held: Mutex::default(),
            leaving: Mutex::default(),
            revoke_limit: REVOKE.min(poll_limit / 5 * 4),
            complaint: Mutex::default(),
            refusal: Mutex::default(),
            has_answered: AtomicBool::new(false),
            outage: Outage::new("the spout"),
        }
    }

    pub fn listen(&self, listener: Option<GroupListener>) {
        *self.listener.lock() = listener;
    }

    fn recent_complaint(&self) -> Option<String> {
        let complaint = self.complaint.lock().clone();
        let recent = complaint.filter(|(at, _)| at.elapsed() < Duration::from_secs(45));
        self.refusal.lock().clone().or(recent.map(|(_, text)| text))
    }

    pub fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
        *self.refusal.lock() = None;
    }

    /// Adds what is known of the connections to a failure. A credential that has worked may work
    /// again, as when a broker has not loaded its users yet.
    pub fn blame(&self, failure: &str) -> Error {
        let refusal = self.refusal.lock().clone();
        let is_first = !self.has_answered.load(Relaxed);
        match (refusal, self.recent_complaint()) {
            (Some(refusal), _) if is_first => Error::fatal(format!("{failure}: {refusal}")),
            (_, Some(complaint)) => Error::unavailable(format!("{failure} ({complaint})")),
            // A listener of another protocol only hangs up.
            _ if is_first => Error::unavailable(format!(
                "{failure}. If the broker is running, check `security.protocol`"
            )),
            _ => Error::unavailable(failure),
        }
    }

    /// The broker takes a member's commit for any partition, even one that has moved on.
    pub fn may_commit(&self, topic: &str, partition: i32) -> bool {
        let has = |all: &Assignment| all.get(topic).is_some_and(|all| all.contains(&partition));
        let is_held = has(&self.held.lock());
        is_held || self.leaving.lock().as_ref().is_some_and(has)
    }

    /// Says that the brokers answer.
    pub fn end_outage(&self) {
        self.outage.end();
    }

    fn tell(&self, event: GroupEvent) {
        let listener = self.listener.lock().clone();
        listener.inspect(|listener| listener(event));
    }

    fn assign(
        &self,
        consumer: &BaseConsumer<Self>,
        list: &mut TopicPartitionList,
    ) -> KafkaResult<()> {
        // This consumer only holds the partitions. It must not fetch them.
        list.set_all_offsets(Offset::End)?;
        match consumer.rebalance_protocol() {
            RebalanceProtocol::Cooperative => consumer.incremental_assign(list)?,
            _ => consumer.assign(list)?,
        }
        drop(consumer.pause(list));
        let mut held = self.held.lock();
        for element in list.elements() {
            held.entry(element.topic().to_owned()).or_default().insert(element.partition());
        }
        self.outage.end();
        self.tell(GroupEvent::Assigned(held.clone(), Arc::new(())));
        Ok(())
    }

    fn revoke(&self, consumer: &BaseConsumer<Self>, list: &TopicPartitionList) -> KafkaResult<()> {
        let is_cooperative =
            matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative);
        let is_lost = consumer.assignment_lost();
        let mut held = self.held.lock().clone();
        *self.leaving.lock() = (!is_lost).then(|| held.clone());
        for element in list.elements() {
            held.get_mut(element.topic()).map(|partitions| partitions.remove(&element.partition()));
        }
        held.retain(|_, partitions| is_cooperative && !partitions.is_empty());
        self.held.lock().clone_from(&held);
        if is_lost {
            tracing::warn!("the group has taken partitions away without waiting for this worker");
            self.tell(GroupEvent::Lost(held));
        } else {
            let (release, released) = crossbeam_channel::bounded::<()>(0);
            self.tell(GroupEvent::Assigned(held, Arc::new(release)));
            // It ends when the worker drops the sender.
            let _ = released.recv_timeout(self.revoke_limit);
            *self.leaving.lock() = None;
        }
        if is_cooperative { consumer.incremental_unassign(list) } else { consumer.unassign() }
    }
}

impl ClientContext for Member {
    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(fix) = refusal::fix(error.rdkafka_error_code(), reason) {
            *self.refusal.lock() = Some(format!("{reason}. {fix}"));
        }
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => {
                if self.listener.lock().is_some() {
                    let cause = self.recent_complaint().unwrap_or_else(|| reason.to_owned());
                    self.outage
                        .note(&Error::unavailable(format!("no Kafka broker answers: {cause}")));
                }
            }
            Some(code) if is_denial(code) || is_misfit(code) => {
                self.tell(GroupEvent::Failed(Error::fatal(format!(
                    "Kafka refuses this worker: {reason}"
                ))));
                *self.complaint.lock() = Some((Instant::now(), reason.to_owned()));
            }
            _ => *self.complaint.lock() = Some((Instant::now(), reason.to_owned())),
        }
    }
}

/// Errors with which the group will never let this worker in.
fn is_misfit(code: Code) -> bool {
    matches!(
        code,
        Code::Fatal
            | Code::InconsistentGroupProtocol
            | Code::InvalidSessionTimeout
            | Code::InvalidGroupId
    )
}

impl ConsumerContext for Member {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let result = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => self.assign(consumer, list),
            _ => self.revoke(consumer, list),
        };
        if let Err(error) = result {
            self.tell(GroupEvent::Failed(Error::fatal(format!("a rebalance failed: {error}"))));
        }
    }
}

/// Serves rebalances and errors on a thread of its own, for as long as the consumer is in use.
pub(super) fn keep_polling(consumer: Weak<BaseConsumer<Member>>) -> Result<()> {
    let poll = move || {
        while let Some(consumer) = consumer.upgrade() {
            drop(consumer.poll(POLL));
        }
    };
    std::thread::Builder::new().name("kafka-group".to_owned()).spawn(poll).map_err(Error::fatal)?;
    Ok(())
}
