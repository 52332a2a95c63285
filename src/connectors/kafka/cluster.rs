//! The connection of one Kafka spout, sink or command to a cluster, so a worker may have several.
//! [`Cluster`] owns the group's consumer and the admin client, and creates all other clients from the
//! same settings. It also runs blocking calls under a timeout, and classifies their errors as fatal
//! or as an outage. `topics` adds the admin requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::time::Instant;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::{FromClientConfig, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::FutureProducer;
use tokio::sync::Semaphore;

use super::group::GroupMember;
use super::native;
use super::settings::Settings;
use crate::base::server_watch::{ClientId, RequestEnd, ServerWatch};
use crate::base::{Error, Result};
use crate::spi::source::{SourceRequirements, TopicInfo};

/// The time limit of one request to a broker.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on concurrent blocking calls. Each takes a thread, and every topic may make a call at
/// the same time.
const BLOCKING_CALLS: usize = 8;
/// How many of those calls may read or commit the offsets of the consumer group.
const COORDINATOR_CALLS: usize = 6;

/// A client that is dropped on a separate thread, since its drop can wait for a broker for ever.
pub(super) struct Detached<T: Send + Sync + 'static>(Option<Arc<T>>);

impl<T: Send + Sync> Detached<T> {
    pub fn new(client: T) -> Self {
        Self(Some(Arc::new(client)))
    }
}

impl<T: Send + Sync> std::ops::Deref for Detached<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl<T: Send + Sync> Drop for Detached<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        drop(std::thread::Builder::new().spawn(|| drop(client)));
    }
}

/// The settings and clients that all Kafka code of a spout or sink shares.
pub(super) struct Cluster {
    pub settings: Settings,
    /// What the topology asks of its source, such as the names of its internal topics.
    pub needs: SourceRequirements,
    /// The consumer that joins the group when `KafkaSource::join` is called. It also serves requests
    /// about topics and offsets, which is its only use in a sink.
    pub member: Detached<BaseConsumer<GroupMember>>,
    pub admin: Detached<AdminClient<DefaultClientContext>>,
    /// Enforces [`BLOCKING_CALLS`].
    blocking_calls: Semaphore,
    /// Leaves some of [`BLOCKING_CALLS`] free while other calls wait for a rebalance.
    coordinator_calls: Semaphore,
    pub broker_clock: Arc<BrokerClock>,
    /// Follows the blocking calls, and the appends to internal topics.
    pub watch: ServerWatch,
}

/// An estimate of the broker's clock: the last `LogAppendTime` that this worker saw, plus the time
/// since. Record timestamps are compared with this clock, so that workers whose own clocks differ
/// reach the same result.
#[derive(Default)]
pub(super) struct BrokerClock(Mutex<Option<(i64, Instant)>>);

impl BrokerClock {
    pub fn set(&self, time_ms: i64) {
        *self.0.lock() = Some((time_ms, Instant::now()));
    }

    pub fn now_ms(&self) -> Option<i64> {
        self.0
            .lock()
            .map(|(time_ms, received_at)| time_ms + received_at.elapsed().as_millis() as i64)
    }
}

impl Cluster {
    /// Creates the clients of a spout or a command.
    pub fn new(settings: Settings, needs: SourceRequirements) -> Result<Arc<Self>> {
        let client_id = settings.spout_client();
        Self::with_client_id(settings, needs, client_id)
    }

    /// The worker's status attributes the cluster's outages to `client_id`.
    pub fn with_client_id(
        settings: Settings,
        needs: SourceRequirements,
        client_id: ClientId,
    ) -> Result<Arc<Self>> {
        let watch = ServerWatch::new(client_id.clone(), &settings.brokers);
        let mut defaults = vec![("topic.metadata.refresh.interval.ms", "30000".to_owned())];
        if settings.properties.get("group.protocol").is_none_or(|protocol| protocol == "classic") {
            defaults.push(("partition.assignment.strategy", "cooperative-sticky".to_owned()));
            // A worker learns of a rebalance from a heartbeat's response, and partitions that move
            // are not read until then.
            defaults.push(("heartbeat.interval.ms", "500".to_owned()));
        }
        let config = consumer_config(&settings, &needs, &defaults);
        let member = config
            .create_with_context(GroupMember::new(&config, client_id))
            .map_err(creation_error)?;
        let member = Detached::new(member);
        let admin = client(&config_with(&settings, &[]))?;
        super::group::keep_polling(Arc::downgrade(&member))?;
        let blocking_calls = Semaphore::new(BLOCKING_CALLS);
        Ok(Arc::new(Self {
            settings,
            needs,
            member,
            admin,
            blocking_calls,
            coordinator_calls: Semaphore::new(COORDINATOR_CALLS),
            broker_clock: Arc::default(),
            watch,
        }))
    }

    pub fn consumer(&self, defaults: &[(&str, String)]) -> Result<BaseConsumer> {
        create_consumer(&self.reader_config(defaults))
    }

    /// Returns the configuration for a consumer that is assigned partitions manually.
    pub fn reader_config(&self, defaults: &[(&str, String)]) -> ClientConfig {
        let mut config = consumer_config(&self.settings, &self.needs, defaults);
        config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
        config.remove("group.instance.id");
        config
    }

    /// Creates a consumer that reads the offsets of another consumer group without joining it.
    pub fn foreign_group_reader(&self, group: &str) -> Result<Detached<BaseConsumer>> {
        let mut config = consumer_config(&self.settings, &self.needs, &[]);
        client(config.remove("group.instance.id").set("group.id", group))
    }

    /// Creates a consumer that sees the true end of a partition. For a `read_committed` consumer, a
    /// partition ends where its oldest open transaction begins.
    pub fn uncommitted_reader(&self) -> Result<Detached<BaseConsumer>> {
        let mut config = consumer_config(&self.settings, &self.needs, &[]);
        client(config.remove("group.instance.id").set("isolation.level", "read_uncommitted"))
    }

    pub fn producer(&self, defaults: &[(&str, &str)]) -> Result<Detached<FutureProducer>> {
        client(&self.producer_config(defaults))
    }

    /// Creates an idempotent producer, whose retries keep the order. Its queue needs no limit,
    /// since the tuples that it gets already count against a memory budget.
    pub fn ordered_producer(&self, defaults: &[(&str, &str)]) -> Result<Detached<FutureProducer>> {
        let mut config = self.producer_config(&[&[("compression.type", "lz4")], defaults].concat());
        config
            .set("queue.buffering.max.messages", "0")
            .set("queue.buffering.max.kbytes", "2097151");
        client(config.set("enable.idempotence", "true"))
    }

    fn producer_config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut all = vec![("message.timeout.ms", "30000".to_owned())];
        all.extend(defaults.iter().map(|&(key, value)| (key, value.to_owned())));
        let mut config = config_with(&self.settings, &all);
        // The topic's own limit decides what is too large.
        config.set("acks", "all").set("message.max.bytes", "1000000000");
        config
    }

    /// Runs a blocking call of the group's consumer.
    pub async fn ask<T: Send + 'static>(
        &self,
        what: &str,
        call: impl FnOnce(&BaseConsumer<GroupMember>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let member = Arc::clone(&self.member);
        self.blocking(what, REQUEST_TIMEOUT * 3 / 2, move || call(&member)).await
    }

    /// Like [`ask`](Self::ask), for a call that a rebalance may delay until a session has expired.
    pub async fn ask_coordinator<T: Send + 'static>(
        &self,
        what: &str,
        call: impl FnOnce(&BaseConsumer<GroupMember>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.coordinator_calls.acquire().await?;
        self.ask(what, call).await
    }

    /// Runs a blocking call on tokio's thread pool. `what` describes the call in error messages.
    pub async fn blocking<T: Send + 'static>(
        &self,
        what: &str,
        timeout: Duration,
        call: impl FnOnce() -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.blocking_calls.acquire().await?;
        // The calls to a broker that refuses the credentials time out too, but their errors say more.
        let is_refused = self.member.context().is_refused();
        let mut pending =
            if is_refused { ServerWatch::default().begin() } else { self.watch.begin() };
        // The request lasts as long as its thread, even if the caller stops waiting.
        let call = move || {
            let result = call();
            pending.ends_as(if result.is_ok() { RequestEnd::Answered } else { RequestEnd::Failed });
            result
        };
        let result = match tokio::time::timeout(timeout, tokio::task::spawn_blocking(call)).await {
            Ok(joined) => joined.map_err(Error::fatal)?,
            Err(_) => Err(KafkaError::Global(Code::OperationTimedOut)),
        };
        let answer = result.inspect(|_| self.member.context().note_answer());
        answer.map_err(|error| self.explain(what, &error))
    }

    /// Converts a Kafka error in the operation `what`. A missing permission is fatal, and so are
    /// refused credentials if no request has succeeded yet. Any other error is an outage, and the
    /// caller retries.
    pub fn explain(&self, what: &str, error: &KafkaError) -> Error {
        let code = match error {
            KafkaError::AdminOp(code) => Some(*code),
            _ => error.rdkafka_error_code(),
        };
        let cause = code.map_or_else(|| error.to_string(), |code| code.to_string());
        let message = format!("{what} at {} failed: {cause}", self.settings.brokers);
        if code.is_some_and(is_denial) {
            return Error::fatal(format!("{message}. Check this client's credentials and rights"));
        }
        self.member.context().explain_failure(&message)
    }

    pub fn explain_write(&self, topic: &str, error: &KafkaError) -> Error {
        let explained = self.explain(&format!("writing to `{topic}`"), error);
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge) => {
                explained.with_message(format!("{explained}. Raise that topic's max.message.bytes"))
            }
            _ => explained,
        }
    }

    pub async fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        let name = topic.to_owned();
        let describe = move |member: &BaseConsumer<GroupMember>| {
            native::describe(member, &name, REQUEST_TIMEOUT)
        };
        self.ask(&format!("describing the Kafka topic `{topic}`"), describe).await
    }

    /// Returns the number of partitions of each existing topic that the spout reads.
    pub async fn partition_counts(&self) -> Result<BTreeMap<String, i32>> {
        let list = |member: &BaseConsumer<GroupMember>| {
            let metadata = member.fetch_metadata(None, REQUEST_TIMEOUT)?;
            Ok(metadata
                .topics()
                .iter()
                .map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32))
                .collect())
        };
        let mut topics: BTreeMap<String, i32> = self.ask("listing Kafka's topics", list).await?;
        topics.retain(|t, _| self.settings.reads(t) && *t != self.needs.dead_letter_topic);
        Ok(topics)
    }

    /// Returns the topics that match the pattern, or else the listed topics, which must all exist.
    pub async fn topics_to_read(&self) -> Result<Vec<String>> {
        if self.settings.pattern.is_some() {
            return Ok(self.partition_counts().await?.into_keys().collect());
        }
        for topic in &self.settings.topics {
            if self.describe(topic).await?.is_none() {
                return Err(Error::fatal(format!(
                    "the topic `{topic}` does not exist at {}. Create it, or let `topology \
                     produce` do so",
                    self.settings.brokers
                )));
            }
        }
        Ok(self.settings.topics.clone())
    }
}

pub(super) fn is_denial(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
    )
}

/// Returns the base configuration of a client. The user's properties override `defaults`.
fn config_with(settings: &Settings, defaults: &[(&str, String)]) -> ClientConfig {
    // If librdkafka initialised OpenSSL 3, OpenSSL would free itself at exit while other threads
    // still use it.
    openssl::init();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &settings.brokers).set("client.id", "rainband");
    config.set("reconnect.backoff.max.ms", "2000").set("allow.auto.create.topics", "false");
    // The bundled OpenSSL does not know where this system keeps its CA certificates.
    config.set("ssl.ca.location", "probe");
    config.extend(defaults.iter().map(|(key, value)| ((*key).to_owned(), value.clone())));
    config.extend(settings.properties.clone());
    // Failures come back as errors. The client's own log would repeat them many times a second.
    let is_debugged = settings.properties.contains_key("debug");
    config.set_log_level(if is_debugged { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg });
    config
}

fn consumer_config(
    settings: &Settings,
    needs: &SourceRequirements,
    defaults: &[(&str, String)],
) -> ClientConfig {
    let mut config = config_with(settings, defaults);
    config.set("group.id", settings.group.as_ref().unwrap_or(&needs.topology));
    config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    config
}

pub(super) fn create_consumer(config: &ClientConfig) -> Result<BaseConsumer> {
    config.create().map_err(creation_error)
}

fn client<T: FromClientConfig + Send + Sync>(config: &ClientConfig) -> Result<Detached<T>> {
    config.create().map(Detached::new).map_err(creation_error)
}

/// Converts an error from creating a client into a settings error.
fn creation_error(error: KafkaError) -> Error {
    match error {
        // The error's own text would show the value, which may be a secret.
        KafkaError::ClientConfig(_, _, key, _) => {
            Error::settings(format!("librdkafka refuses `{key}` in `kafka.properties`"))
        }
        // librdkafka has no code for a client that cannot be created, only text.
        KafkaError::ClientCreation(why)
            if why.contains("No provider for SASL mechanism GSSAPI") =>
        {
            Error::settings(
                "this program has no Kerberos for Kafka. Set another `sasl.mechanism` in \
             `kafka.properties`, or build it with the cargo feature `gssapi`",
            )
        }
        error => Error::settings(format!("librdkafka refuses `kafka.properties`: {error}")),
    }
}
