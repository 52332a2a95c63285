//! The settings keys (not message keys) of `[kafka]`, which `KafkaSpout` reads, and of `[kafka_out]`,
//! which `KafkaBolt` reads. The connector catalog lists both sections. This file only declares and
//! describes the keys: `settings` and `bolt` parse the values.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, SINK, SectionSpec, key};

pub(crate) const SPOUT_SECTION: SectionSpec = SectionSpec::once(
    "kafka",
    "Names the Kafka cluster and the [topics to read](../guide/toml.md#reading-kafka).",
    &[KAFKA],
);

pub(crate) const SINK_SECTION: SectionSpec = SectionSpec::sink(
    "kafka_out",
    "Writes records to [a Kafka topic](../guide/connectors.md#kafka).",
    &[DESTINATION, KAFKA_OUT, SINK],
);

const KAFKA: Keys = &[
    key("brokers", List, "The bootstrap brokers, each as `host:port`.")
        .with_default("localhost:9092"),
    key("topics", List, "The topics to read. They must exist."),
    key(
        "pattern",
        Text,
        "A regular expression that selects the topics to read, instead of `topics`. It must \
         match the whole name, and new topics are looked for every 5 s. It never selects `__*`, \
         `*.changelog`, `*.repartition`, `*.slots`, `*.dead-letters` or the dead-letter topic.",
    ),
    key("group", Text, "The consumer group. The default is the topology's `name`."),
    key(
        "start",
        Scalar,
        "Where to start reading: `earliest`, `latest`, a time, or `require` (the consumer group \
         must have a committed offset). It applies only the first time that a topic is read, \
         and only to partitions with no committed offset. Partitions that are added later are \
         read from their beginning.",
    )
    .with_default("earliest"),
    key(
        "on_gap",
        Choice(&["stop", "record"]),
        "What happens if retention has deleted messages that were not read yet: `stop` stops \
         with an error, and `record` records the gap in the ledger and continues.",
    )
    .with_default("stop"),
    key(
        "balance",
        Choice(&["count", "load"]),
        "How partitions are assigned to workers: `count` balances the number of partitions, and \
         `load` balances [their bytes and their \
         lag](../operations/scaling.md#balancing-by-load).",
    )
    .with_default("count"),
    key(
        "slots",
        Number,
        "With `balance = \"load\"`, the maximum number of workers. You can increase it later.",
    )
    .with_default("64"),
    key(
        "isolate_after",
        Duration,
        "With `balance = \"load\"`, the lag at which a partition gets a worker to itself.",
    )
    .with_default("1m"),
    key(
        "properties",
        Table,
        "librdkafka properties, such as `{ \"session.timeout.ms\" = \"10000\" }`, including \
         those for [TLS and authentication](../operations/security.md#kafka). Properties that a \
         guarantee depends on are refused.",
    ),
];

/// The keys that say where in Kafka records are written. `[[listen]]` has them too.
pub(crate) const DESTINATION: Keys = &[
    key("topic", Text, "The Kafka topic to write to."),
    key(
        "partitions",
        Number,
        "The number of partitions with which `topic` is created if it does not exist. Without \
         this key, a missing topic is an error.",
    ),
    key(
        "key",
        Text,
        "The field path whose value becomes the Kafka key. The default is the key of the source \
         message. Keys are assigned to partitions as Kafka's Java client assigns them.",
    ),
];

const KAFKA_OUT: Keys = &[
    key(
        "brokers",
        List,
        "The bootstrap brokers of the cluster to write to. The default is `kafka.brokers`.",
    ),
    key(
        "properties",
        Table,
        "librdkafka properties for the producer. They are added to `kafka.properties`, unless \
         this section has its own `brokers`.",
    ),
    key(
        "on_tombstone",
        Choice(&["skip", "pass"]),
        "What a tombstone (a message with no value) does: `skip` ignores it, and `pass` writes \
         it to the topic.",
    )
    .with_default("skip"),
];
