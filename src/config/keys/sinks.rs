//! The sinks, and what they share.

use super::Kind::*;
use super::{Keys, key};

pub(crate) const SINK: Keys = &[
    key("name", Text, "Needed where the section is repeated; by default the section's"),
    key("topics", Text, "A regular expression for the topics that it takes; by default all"),
];

pub(crate) const WHEN: Keys = &[key(
    "when",
    Text,
    "In a TOML topology, an [expression](../guide/shaping.md#expressions) for the records \
         that it takes",
)];

pub(crate) const LOGIN: Keys = &[
    key("username", Text, "The user to log in as. `[sql]` needs one"),
    key("password", Text, "Best written as `${VARIABLE}` or `${file:PATH}`"),
    key(
        "tls",
        Tls,
        "`true`, or a [table](settings.md#tls). A database gets no TLS without it; an `https://` URL does",
    ),
];

pub(crate) const TOKEN: Keys =
    &[key("token", Text, "Instead of a password: sent as a bearer token")];

pub(crate) const TLS: Keys = &[
    key("ca", Text, "A file of the authorities to trust, in place of the system's"),
    key("certificate", Text, "A file, for servers that ask for a client's certificate"),
    key("key", Text, "The file of its private key"),
    key("key_password", Text, "Unlocks that"),
    key(
        "check_address",
        Flag,
        "Whether a certificate must name its server, which for Cassandra is each node's IP \
         address. With `false`, any certificate of a trusted authority will do",
    )
    .or("true"),
];

/// How to get at a URL of HDFS or S3.
pub(crate) const STORE: Keys = &[
    key(
        "properties",
        Table,
        "Hadoop's settings, or [those of S3](../guide/toml.md#s3). `HADOOP_CONF_DIR` and \
         `HADOOP_USER_NAME` are honoured",
    ),
    key("principal", Text, "For HDFS with [Kerberos](../operations/security.md#hdfs)"),
    key("keytab", Text, "The file of its keys"),
];

pub(crate) const FILES: Keys = &[
    key(
        "url",
        Text,
        "`hdfs://host:8020/path`, `hdfs://nameservice/path`, `s3://bucket/path`, `file:///path` \
         or `file://./path`. All workers must see the same files there",
    ),
    key("path", Text, "The folder below it; also with `{field:PATH}`")
        .or("{topic}/dt={time:%Y-%m-%d}"),
    key("time_field", Text, "The field path of the time in `path`; by default the Kafka timestamp"),
    key("timezone", Text, "For the names of folders; by default `times.zone`"),
    key(
        "format",
        Choice(&["jsonl", "parquet", "avro"]),
        "A line of `jsonl` is the original text without its line breaks. See also [Avro and \
         Parquet](../guide/formats.md)",
    )
    .or("jsonl"),
    key(
        "schema",
        Text,
        "An `.avsc` file, for [Parquet or Avro from \
         JSON](../guide/formats.md#files-from-json-and-typed-records)",
    ),
    key(
        "types",
        Choice(&["portable", "declared"]),
        "The [column types](../guide/formats.md#parquet-columns) of Parquet. By default `portable`, but `declared` where the folder had files before this setting existed",
    ),
    key(
        "on_unknown_field",
        Choice(&["keep", "reject", "drop"]),
        "What becomes of a field that the `schema` lacks",
    )
    .or("keep"),
    key(
        "compression",
        Choice(&["none", "gzip", "zstd", "snappy"]),
        "By default `none` for `jsonl`. Only Parquet and Avro have `snappy`, which is their \
         default",
    ),
    key(
        "roll_size",
        Size,
        "On disk. A file may run over by half, rather than leave a tiny one beside it",
    )
    .or("128MiB"),
    key(
        "roll_age",
        Duration,
        "The most. With several topics, a roll may [come \
         earlier](../operations/scaling.md#many-topics)",
    )
    .or("5m"),
    key(
        "success_after",
        Duration,
        "A grace period, after which [time folders are \
         marked](../guide/toml.md#complete-folders) with `_SUCCESS`; by default none is",
    ),
    key(
        "provenance",
        Flag,
        "Adds `_topic`, `_partition` and `_offset`. A record that has one already is a dead \
         letter",
    )
    .or("false"),
    key(
        "ledger",
        Flag,
        "With several URLs, `true` on the sink that keeps the ledger. It must not move later",
    ),
];

pub(crate) const CASSANDRA: Keys = &[
    key("hosts", List, "Hosts and ports").or("localhost:9042"),
    key("table", Text, "`keyspace.table`"),
    key(
        "schema",
        Text,
        "A CQL file, run if the table is absent. Local mode checks rows against it. It may hold \
         only `CREATE` and `USE`",
    ),
    key(
        "columns",
        Table,
        "Field paths by column, such as `{ user_id = \"user.id\" }`. Other columns take the \
         field of their name, in any case",
    ),
    key(
        "consistency",
        Choice(&[
            "any",
            "one",
            "two",
            "three",
            "quorum",
            "all",
            "local_one",
            "local_quorum",
            "each_quorum",
        ]),
        "Of writes",
    )
    .or("local_quorum"),
    key(
        "timestamp",
        Text,
        "The write timestamp. `kafka` is the message's, raised to keep offsets in order. Also \
         `now`, or `field:PATH`, read like a time field",
    )
    .or("kafka"),
    key(
        "on_null",
        Choice(&["delete", "skip"]),
        "`skip` leaves the cell alone, as an absent field always does",
    )
    .or("delete"),
    key(
        "on_tombstone",
        Choice(&["skip", "delete"]),
        "`delete` removes the row. The message's key is a JSON object with the primary key's \
         fields, or the value of its one column",
    )
    .or("skip"),
    key(
        "counters",
        Choice(&["refuse", "at-least-once"]),
        "`at-least-once` accepts a table of counters, to which a crash or a retry adds again",
    )
    .or("refuse"),
    key("ttl", Duration, "How long rows live"),
    key("local_dc", Text, "The data centre to prefer"),
];

/// Where in Kafka records go.
pub(crate) const TARGET: Keys = &[
    key("topic", Text, "Where records go"),
    key("partitions", Number, "Creates a missing topic. Without it, that is an error"),
    key(
        "key",
        Text,
        "A field path; by default the message's key. Keys go where Kafka's Java client would \
         put them",
    ),
];

pub(crate) const KAFKA_OUT: Keys = &[
    key("brokers", List, "By default those of `[kafka]`"),
    key(
        "properties",
        Table,
        "For librdkafka. Unless it has `brokers` of its own, they add to those of `[kafka]`",
    ),
    key("on_tombstone", Choice(&["skip", "pass"]), "`pass` sends tombstones on").or("skip"),
];

pub(crate) const REST: Keys = &[
    key("url", Text, "Redirects are not followed"),
    key("method", Choice(&["post", "put", "patch"]), "Of requests").or("post"),
    key(
        "batch",
        Number,
        "The most records in a request, whose body is then an array. A batch ends at 1 MiB, and \
         waits for nothing",
    ),
    key("format", Choice(&["json", "jsonl"]), "`jsonl` sends lines").or("json"),
    key(
        "key",
        Text,
        "A field path that `Idempotency-Key` is made from; by default the record and its offset",
    ),
    key("headers", Table, "Sent with each request"),
    key(
        "statuses",
        Table,
        "Other kinds for some answers, such as `{ 409 = \"ok\", 500 = \"unavailable\" }`",
    ),
    key("concurrency", Number, "Requests at once").or("8"),
    key(
        "order",
        Choice(&["key", "any"]),
        "`key` sends a message only when the earlier ones with its Kafka key are done. `any` is faster \
         where few keys have many messages",
    )
    .or("key"),
    key("timeout", Duration, "Of a request").or("30s"),
];

pub(crate) const SQL: Keys = &[
    key("url", Text, "`postgres://host:5432/database` or `mysql://host:3306/database`"),
    key(
        "table",
        Text,
        "`TABLE` or `SCHEMA.TABLE`, as the server's catalogue spells it. It must exist",
    ),
    key(
        "columns",
        Table,
        "Field paths by column. Other columns take the field of their name, in any case",
    ),
    key(
        "key",
        List,
        "The columns of a unique index; by default the primary key. MySQL updates the row that \
         clashes in any unique index",
    ),
    key(
        "version_column",
        Text,
        "A row is never replaced by one with a lower value there. A `bigint` that the \
         record lacks gets the write timestamp. With it, replays need no `--overwrite`",
    ),
    key("batch", Number, "The most rows in a statement").or("500"),
];

pub(crate) const LIVE: Keys = &[
    key("http", Scalar, "Where it listens. A port alone is on loopback").or("127.0.0.1:8090"),
    key(
        "key",
        Text,
        "A field path. It keeps the newest record of each, and otherwise only the newest",
    ),
    key("page", Text, "An HTML file to serve at `/`"),
    key("max_keys", Number, "The keys that changed longest ago go first").or("10000"),
    key("max_clients", Number, "At once").or("500"),
    key("name", Text, "Needed where the section is repeated; by default the section's"),
];
