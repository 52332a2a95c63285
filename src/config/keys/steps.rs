//! From Kafka to the last bolt.

use super::Kind::*;
use super::{Keys, key};

pub(crate) const KAFKA: Keys = &[
    key("brokers", List, "Hosts and ports").or("localhost:9092"),
    key("topics", List, "The topics to read, which must exist"),
    key(
        "pattern",
        Text,
        "Instead of `topics`: a regular expression for whole names, matched again every 5 s. It \
         never matches `__*`, `*.changelog`, `*.repartition`, `*.slots`, `*.dead-letters` or \
         the dead letters' topic",
    ),
    key("group", Text, "The consumer group; by default the topology's `name`"),
    key(
        "start",
        Scalar,
        "`earliest`, `latest`, a time, or `require` (an offset in the group). It applies only \
         the first time that a topic is read, and only where the group has no offset. \
         Partitions added later are read from their beginning",
    )
    .or("earliest"),
    key(
        "on_gap",
        Choice(&["stop", "record"]),
        "When retention has passed the position, `record` notes the gap in the ledger and goes \
         on",
    )
    .or("stop"),
    key(
        "balance",
        Choice(&["count", "load"]),
        "`load` places partitions [by their bytes and their \
         lag](../operations/scaling.md#balancing-by-load)",
    )
    .or("count"),
    key("slots", Number, "With `load`, the most workers. It can be raised later").or("64"),
    key(
        "isolate_after",
        Duration,
        "With `load`, the lag at which a partition gets a worker to itself",
    )
    .or("1m"),
    key(
        "properties",
        Table,
        "For librdkafka, such as `{ \"session.timeout.ms\" = \"10000\" }`, and for [TLS and \
         logins](../operations/security.md#kafka). Those that a guarantee rests on are refused",
    ),
];

pub(crate) const EXPIRE: Keys =
    &[key("after", Duration, "Records whose timestamps are older are dropped")];

pub(crate) const PARSE: Keys = &[
    key("format", Choice(&["json", "text", "avro"]), "Of the messages").or("json"),
    key("key_format", Choice(&["auto", "text"]), "`text` takes every [key](../guide/values.md#keys-and-bytes) in UTF-8 for text, even one with control characters").or("auto"),
];

pub(crate) const TIMES: Keys = &[
    key(
        "zone",
        Text,
        "The zone of times without an offset, of dates, and of folders. By default the file sinks' `timezone`, and otherwise UTC",
    ),
    key(
        "formats",
        Table,
        "By field path: `seconds`, `millis`, `micros`, `nanos`, `days`, `ticks`, `filetime`, or a pattern such as `\"%d/%m/%Y %H:%M\"`",
    ),
];

pub(crate) const AVRO: Keys = &[
    key(
        "registry",
        List,
        "For [Avro](../guide/formats.md#avro-input): the URL of a Schema Registry, or several \
         to try in turn",
    ),
    key(
        "schema",
        Text,
        "For Avro: an `.avsc` file that all messages were written with. Beside a `registry`, it \
         serves only local mode and tests, which otherwise ask the registry",
    ),
    key("key_schema", Text, "The same for keys in Avro. A `registry` has their schemas too"),
    key(
        "framing",
        Choice(&["auto", "confluent", "none"]),
        "For a `schema`: with `confluent` a zero and an id come first. `auto` rejects the rare \
         message that can be read both ways",
    )
    .or("auto"),
];

pub(crate) const FILTER: Keys = &[
    key("keep", Text, "An [expression](../guide/shaping.md#expressions) for the records that pass"),
    key("drop", Text, "Instead: one for those that do not"),
];

pub(crate) const DEDUP: Keys = &[
    key("key", List, "Field paths. A record in which one is absent or null is a dead letter")
        .or("id"),
    key(
        "window",
        Duration,
        "Records with one key are [copies](../guide/toml.md#dedup) if their timestamps are less \
         than this apart",
    )
    .or("1h"),
    key(
        "scope",
        Choice(&["auto", "partition", "global"]),
        "`auto` checks a message with a Kafka key in its partition, and one without across its \
         topic. `global` checks across all topics",
    )
    .or("auto"),
    key(
        "max_keys",
        Number,
        "Keeps only about this many of the newest keys for each partition. Copies of the others \
         pass, and `evicted_keys` counts them. By default there is no limit",
    ),
    key(
        "partitions",
        Number,
        "Only for an [upgrade](../../CHANGELOG.md) with `global`: those of the topic \
         `NAME.by-key.repartition`, while it exists",
    )
    .or("12"),
];

pub(crate) const SHAPE: Keys = &[
    key(
        "mask",
        List,
        "Fields whose values become the string `\"***\"`, also if `add` or `rename` makes them. Null stays null",
    ),
    key("drop", List, "Fields to remove"),
    key(
        "rename",
        Table,
        "New names by field path. A field stays where it stands, and if its new name is taken, \
         the record is a dead letter",
    ),
    key(
        "add",
        Table,
        "[Expressions](../guide/shaping.md#expressions) by the name of a top-level field. A \
         constant text needs its own quotes: `\"'web'\"`",
    ),
];
