//! The worker's membership in the consumer group. [`GroupMember`] receives librdkafka's rebalance and
//! error callbacks, and passes them to the engine as [`GroupEvent`]s. It also remembers connection
//! errors, with which `Cluster` explains a failed request.
//!
//! A revoke blocks until the worker has committed, for at most 10 s. With `balance = "load"`, the
//! assigned partitions are slots, and the events go to `balance`, which translates them for the
//! engine.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::auth_failure;
use super::cluster::is_denial;
use crate::base::scheduler::Outage;
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result};
use crate::spi::source::{Assignment, GroupEvent, GroupListener};

/// How long a revoke waits for the worker's commit.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_TIMEOUT: Duration = Duration::from_millis(500);

/// The callback context of the group's consumer.
pub(super) struct GroupMember {
    listener: Mutex<Option<GroupListener>>,
    /// The partitions that the consumer group has assigned to this worker.
    held: Mutex<Assignment>,
    /// During a revoke, the assignment from before it. The worker may still commit those
    /// partitions.
    before_revoke: Mutex<Option<Assignment>>,
    /// How long a revoke may wait. It stays below `max.poll.interval.ms`, since the wait blocks
    /// polling.
    revoke_limit: Duration,
    /// The time and the text of the client's last connection error.
    connection_error: Mutex<Option<(Instant, String)>>,
    /// Why a broker refused the credentials, and what to check. Cleared when a request succeeds.
    refusal: Mutex<Option<String>>,
    /// Whether any request has succeeded yet.
    has_answered: AtomicBool,
    outage: Outage,
    client_id: ClientId,
}

impl GroupMember {
    pub fn new(config: &ClientConfig, client_id: ClientId) -> Self {
        let poll_limit = config.get("max.poll.interval.ms").and_then(|ms| ms.parse().ok());
        let poll_limit = poll_limit.map_or(Duration::MAX, Duration::from_millis);
        Self {
            listener: Mutex::default(),
            held: Mutex::default(),
            before_revoke: Mutex::default(),
            revoke_limit: REVOKE_TIMEOUT.min(poll_limit / 5 * 4),
            connection_error: Mutex::default(),
            refusal: Mutex::default(),
            has_answered: AtomicBool::new(false),
            outage: Outage::new("the spout"),
            client_id,
        }
    }

    pub fn listen(&self, listener: Option<GroupListener>) {
        *self.listener.lock() = listener;
    }

    fn recent_connection_error(&self) -> Option<String> {
        let connection_error = self.connection_error.lock().clone();
        let recent = connection_error.filter(|(at, _)| at.elapsed() < Duration::from_secs(45));
        self.refusal.lock().clone().or(recent.map(|(_, text)| text))
    }

    /// Whether a broker has refused the credentials since the last successful request.
    pub fn is_refused(&self) -> bool {
        self.refusal.lock().is_some()
    }

    pub fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
        *self.refusal.lock() = None;
    }

    /// Builds the error for a failed request, adding any recent connection error.
    ///
    /// Refused credentials are fatal only if no request has succeeded yet. Credentials that have
    /// worked may work again, for example once a restarted broker has loaded its users.
    pub fn explain_failure(&self, failure: &str) -> Error {
        let refusal = self.refusal.lock().clone();
        let is_first = !self.has_answered.load(Relaxed);
        let error = match (refusal, self.recent_connection_error()) {
            (Some(refusal), _) if is_first => Error::fatal(format!("{failure}: {refusal}")),
            (_, Some(connection_error)) => {
                Error::unavailable(format!("{failure} ({connection_error})"))
            }
            // A broker that expects another protocol just closes the connection.
            _ if is_first => Error::unavailable(format!(
                "{failure}. If the broker is running, check `security.protocol`"
            )),
            _ => Error::unavailable(failure),
        };
        error.of_client(&self.client_id)
    }

    /// Whether this worker owns the partition, or is still handing it over. The broker does not
    /// check: it accepts a member's commit even for a partition that has moved to another member.
    pub fn may_commit(&self, topic: &str, partition: i32) -> bool {
        let has = |all: &Assignment| all.get(topic).is_some_and(|all| all.contains(&partition));
        let is_held = has(&self.held.lock());
        is_held || self.before_revoke.lock().as_ref().is_some_and(has)
    }

    /// Records that the brokers are answering again.
    pub fn end_outage(&self) {
        self.outage.end();
    }

    fn send(&self, event: GroupEvent) {
        let listener = self.listener.lock().clone();
        if let Some(listener) = listener {
            listener(event);
        }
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
        self.send(GroupEvent::Assigned(held.clone(), Arc::new(())));
        Ok(())
    }

    fn revoke(&self, consumer: &BaseConsumer<Self>, list: &TopicPartitionList) -> KafkaResult<()> {
        let is_cooperative =
            matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative);
        let is_lost = consumer.assignment_lost();
        let mut held = self.held.lock().clone();
        *self.before_revoke.lock() = (!is_lost).then(|| held.clone());
        for element in list.elements() {
            if let Some(partitions) = held.get_mut(element.topic()) {
                partitions.remove(&element.partition());
            }
        }
        held.retain(|_, partitions| is_cooperative && !partitions.is_empty());
        self.held.lock().clone_from(&held);
        if is_lost {
            tracing::warn!(
                "the consumer group has reassigned partitions without waiting for this worker"
            );
            self.send(GroupEvent::Lost(held));
        } else {
            let (release, released) = crossbeam_channel::bounded::<()>(0);
            self.send(GroupEvent::Assigned(held, Arc::new(release)));
            // The wait ends when the worker has committed and drops the sender.
            let _ = released.recv_timeout(self.revoke_limit);
            *self.before_revoke.lock() = None;
        }
        if is_cooperative { consumer.incremental_unassign(list) } else { consumer.unassign() }
    }
}

impl ClientContext for GroupMember {
    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(fix) = auth_failure::fix(error.rdkafka_error_code(), reason) {
            *self.refusal.lock() = Some(format!("{reason}. {fix}"));
        }
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => {
                if self.listener.lock().is_some() {
                    let cause = self.recent_connection_error().unwrap_or_else(|| reason.to_owned());
                    let error = Error::unavailable(format!("no Kafka broker answers: {cause}"));
                    self.outage.note(&error.of_client(&self.client_id));
                }
            }
            Some(code) if is_denial(code) || is_permanent_join_error(code) => {
                self.send(GroupEvent::Failed(Error::fatal(format!(
                    "Kafka refuses this worker: {reason}"
                ))));
                *self.connection_error.lock() = Some((Instant::now(), reason.to_owned()));
            }
            _ => *self.connection_error.lock() = Some((Instant::now(), reason.to_owned())),
        }
    }
}

/// Whether the error means that the consumer group will never admit this worker.
fn is_permanent_join_error(code: Code) -> bool {
    matches!(
        code,
        Code::Fatal
            | Code::InconsistentGroupProtocol
            | Code::InvalidSessionTimeout
            | Code::InvalidGroupId
    )
}

impl ConsumerContext for GroupMember {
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
            self.send(GroupEvent::Failed(Error::fatal(format!("a rebalance failed: {error}"))));
        }
    }
}

/// Polls the consumer on its own thread, which runs the callbacks, until the consumer is dropped.
pub(super) fn keep_polling(consumer: Weak<BaseConsumer<GroupMember>>) -> Result<()> {
    let poll = move || {
        while let Some(consumer) = consumer.upgrade() {
            drop(consumer.poll(POLL_TIMEOUT));
        }
    };
    std::thread::Builder::new().name("kafka-group".to_owned()).spawn(poll).map_err(Error::fatal)?;
    Ok(())
}
