//! Creates the topics that a topology needs, and checks those that are there.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::cluster::{Cluster, DEADLINE, is_denial};
use crate::base::{Error, Result};

/// What keeps a topic from losing messages to age, size or compaction.
pub(super) const KEEP_ALL: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

/// The broker stamps each message, since it would refuse those of a worker whose clock is fast.
pub(super) const BROKER_TIME: (&str, &str) = ("message.timestamp.type", "LogAppendTime");

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(DEADLINE)).operation_timeout(Some(DEADLINE))
}

impl Cluster {
    /// Creates a topic with three replicas, where there are that many brokers. Says whether the
    /// topic was absent.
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
            Ok(member.fetch_metadata(Some(&name), DEADLINE)?.brokers().len())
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
        self.judge(&format!("creating the topic `{topic}`"), answer, &command)?;
        self.await_partitions(topic, partitions).await.map(|()| true)
    }

    /// Gives a topic at least this many partitions.
    pub async fn grow(&self, topic: &str, partitions: i32) -> Result<()> {
        if self.describe(topic).await?.is_some_and(|info| info.partitions >= partitions) {
            return Ok(());
        }
        let more = NewPartitions::new(topic, partitions as usize);
        let answer = self.admin.create_partitions([&more], &options()).await;
        let command = format!("--alter --topic {topic} --partitions {partitions}");
        self.judge(&format!("adding partitions to `{topic}`"), answer, &command)?;
        self.await_partitions(topic, partitions).await
    }

    /// Brokers learn of a change a moment after the controller.
    async fn await_partitions(&self, topic: &str, partitions: i32) -> Result<()> {
        for _ in 0..100 {
            match self.describe(topic).await? {
                Some(info) if info.partitions >= partitions => break,
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        Ok(())
    }

    fn judge(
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
                "{what} is not permitted: {code}. Have it done by hand: kafka-topics.sh \
                 --bootstrap-server {} {command}",
                self.settings.brokers
            ))),
            Some(code) => Err(self.explain(what, &KafkaError::AdminOp(code))),
        }
    }

    /// Empty if this client may not see them.
    pub async fn config(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let answer =
            self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options()).await;
        let what = format!("reading the settings of `{topic}`");
        let resources = answer.map_err(|error| self.explain(&what, &error))?;
        let entries = resources.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    /// Deletes what lies below these offsets.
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

    /// `content` is what it could otherwise lose.
    pub async fn check_keeps_all(&self, topic: &str, content: &str) -> Result<()> {
        self.check_settings(topic, &KEEP_ALL, content).await
    }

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
