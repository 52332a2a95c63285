//! The admin requests of [`Cluster`]: creating, growing and trimming topics, and checking their
//! settings. The Kafka connector uses them for its internal topics, for the sink's topic and for
//! `produce`.
//!
//! If creating or growing a topic is not permitted, or a setting is wrong, the error shows the
//! command that an administrator can run. Workers may race to create or grow a topic, and all of them
//! succeed.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{Cluster, REQUEST_TIMEOUT, is_denial};
use crate::base::{Error, Result};

/// Topic settings under which no message is lost to age, size or compaction.
pub(super) const KEEP_ALL: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

/// Makes the broker set each timestamp. Otherwise it would refuse messages from a worker whose
/// clock is ahead.
pub(super) const BROKER_TIME: (&str, &str) = ("message.timestamp.type", "LogAppendTime");

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT))
}

impl Cluster {
    /// Creates a topic with up to three replicas, unless it exists. Returns whether it was missing.
    pub async fn create(
        &self,
        topic: &str,
        partitions: i32,
        config: &[(&str, &str)],
    ) -> Result<bool> {
        if self.describe(topic).await?.is_some() {
            return Ok(false);
        }
        let name = topic.to_owned();
        let brokers = self.ask("counting Kafka's brokers", move |member| {
            Ok(member.fetch_metadata(Some(&name), REQUEST_TIMEOUT)?.brokers().len())
        });
        let replicas = brokers.await?.clamp(1, 3) as i32;
        let mut config = config.to_vec();
        config.push(("min.insync.replicas", if replicas == 3 { "2" } else { "1" }));
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas));
        new.config.clone_from(&config);
        let answer = self.admin.create_topics([&new], &options()).await;
        let settings: String = config.iter().map(|(k, v)| format!(" --config {k}={v}")).collect();
        let command = format!(
            "--create --topic {topic} --partitions {partitions} --replication-factor {replicas}{settings}"
        );
        self.check_admin_response(&format!("creating the topic `{topic}`"), answer, &command)?;
        self.await_partitions(topic, partitions).await.map(|()| true)
    }

    /// Adds partitions until the topic has at least `partitions`.
    pub async fn grow(&self, topic: &str, partitions: i32) -> Result<()> {
        if self.describe(topic).await?.is_some_and(|info| info.partitions >= partitions) {
            return Ok(());
        }
        let more = NewPartitions::new(topic, partitions as usize);
        let answer = self.admin.create_partitions([&more], &options()).await;
        let command = format!("--alter --topic {topic} --partitions {partitions}");
        self.check_admin_response(&format!("adding partitions to `{topic}`"), answer, &command)?;
        self.await_partitions(topic, partitions).await
    }

    /// Waits up to about 5 s for the partitions to appear. Brokers learn of a change shortly after
    /// the controller.
    async fn await_partitions(&self, topic: &str, partitions: i32) -> Result<()> {
        for _ in 0..100 {
            match self.describe(topic).await? {
                Some(info) if info.partitions >= partitions => break,
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        Ok(())
    }

    /// Converts the response to an admin request into a result. `command` holds the arguments with
    /// which `kafka-topics.sh` does the same.
    fn check_admin_response(
        &self,
        what: &str,
        answer: Result<Vec<rdkafka::admin::TopicResult>, KafkaError>,
        command: &str,
    ) -> Result<()> {
        let results = answer.map_err(|error| self.explain(what, &error))?;
        match results.into_iter().find_map(Result::err).map(|(_, code)| code) {
            // Another worker was quicker.
            None | Some(Code::TopicAlreadyExists | Code::InvalidPartitions) => Ok(()),
            Some(code) if is_denial(code) || is_refusal(code) => Err(Error::fatal(format!(
                "{what} is not permitted: {code}. Ask an administrator to run: kafka-topics.sh \
                 --bootstrap-server {} {command}",
                self.settings.brokers
            ))),
            Some(code) => Err(self.explain(what, &KafkaError::AdminOp(code))),
        }
    }

    /// Returns the topic's settings, which are empty if this client may not read them.
    pub async fn config(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let answer =
            self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options()).await;
        let what = format!("reading the settings of `{topic}`");
        let resources = answer.map_err(|error| self.explain(&what, &error))?;
        let entries = resources.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    /// Deletes the messages below the given offset of each partition.
    pub async fn trim(&self, topic: &str, before: BTreeMap<i32, i64>) -> Result<()> {
        let explain = |error| self.explain(&format!("trimming `{topic}`"), &error);
        let answer = {
            let mut list = TopicPartitionList::new();
            for (partition, offset) in before {
                list.add_partition_offset(topic, partition, Offset::Offset(offset))
                    .map_err(explain)?;
            }
            self.admin.delete_records(&list, &options())
        };
        let answer = answer.await.map_err(explain)?;
        answer.elements().iter().try_for_each(|element| element.error()).map_err(explain)
    }

    /// Fails unless the topic has the settings of [`KEEP_ALL`].
    pub async fn check_keeps_all(&self, topic: &str, content: &str) -> Result<()> {
        self.check_settings(topic, &KEEP_ALL, content).await
    }

    /// Fails if the topic's settings differ from `needed`. `content` names what could be lost, for
    /// the error message. A setting that this client may not read passes.
    pub async fn check_settings(
        &self,
        topic: &str,
        needed: &[(&str, &str)],
        content: &str,
    ) -> Result<()> {
        let config = self.config(topic).await?;
        let is_wrong = |(key, value): &&(&str, &str)| config.get(*key).is_some_and(|v| v != value);
        let wrong: Vec<_> =
            needed.iter().filter(is_wrong).map(|(k, v)| format!("{k}={v}")).collect();
        if wrong.is_empty() {
            return Ok(());
        }
        Err(Error::fatal(format!(
            "the topic `{topic}` could lose {content}. Change it with: kafka-configs.sh \
             --bootstrap-server {} --alter --topic {topic} --add-config {}",
            self.settings.brokers,
            wrong.join(",")
        )))
    }
}

fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::PolicyViolation
            | Code::InvalidConfig
            | Code::InvalidTopic
            | Code::InvalidReplicationFactor
            | Code::InvalidRequest
    )
}
