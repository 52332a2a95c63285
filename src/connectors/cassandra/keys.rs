//! The keys of `[cassandra]`. This file is compiled even without the cargo feature `cassandra`, so
//! that the JSON Schema and the reference are the same in every build.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, SINK, SectionSpec, key};
use crate::connectors::change_keys::CHANGES;
use crate::net::keys::CREDENTIALS;

pub(crate) const SECTION: SectionSpec = SectionSpec::sink(
    "cassandra",
    "Writes each record as a [row in Cassandra](../guide/toml.md#cassandra).",
    &[CASSANDRA, CHANGES, CREDENTIALS, SINK],
);

const CASSANDRA: Keys = &[
    key("hosts", List, "The Cassandra nodes to contact first, each as `host:port`.")
        .with_default("localhost:9042"),
    key(
        "table",
        Text,
        "The table to write to, as `keyspace.table`. With `{topic}` or `{topic:last}` in it, \
         [each topic has its own table](connectors.md#a-table-for-each-topic).",
    ),
    key(
        "schema",
        Text,
        "The path of a CQL file that is run if the table does not exist. It may contain only \
         `CREATE` and `USE` statements. Local mode checks rows against it. If `table` has \
         `{topic}` or `{topic:last}`, the file may have them too.",
    ),
    key(
        "columns",
        Table,
        "The field path that fills each column, such as `{ user_id = \"user.id\" }`. Every \
         other column is filled from the field with the same name, ignoring case.",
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
        "The consistency level of writes.",
    )
    .with_default("local_quorum"),
    key(
        "timestamp",
        Text,
        "The source of each row's write timestamp. `kafka` is the message's timestamp, \
         increased where needed so that a later offset wins. `now` is the time of the write. \
         `field:PATH` is a time field of the record.",
    )
    .with_default("kafka"),
    key(
        "on_null",
        Choice(&["delete", "skip"]),
        "What a null field does to its cell: `delete` deletes the cell, and `skip` leaves it \
         unchanged. An absent field always leaves the cell unchanged. A null in a change stream \
         always deletes it.",
    )
    .with_default("delete"),
    key(
        "on_tombstone",
        Choice(&["skip", "delete"]),
        "What a tombstone (a message with no value) does: `skip` ignores it, and `delete` \
         deletes the row. For `delete`, the message key must be a JSON object with the fields \
         of the primary key, or the value of a one-column primary key.",
    )
    .with_default("skip"),
    key(
        "counters",
        Choice(&["refuse", "at-least-once"]),
        "Whether the sink accepts a counter table. With `at-least-once` it does, and a crash or \
         a retry may increment a counter twice.",
    )
    .with_default("refuse"),
    key("ttl", Duration, "The time to live of the written rows."),
    key("local_dc", Text, "The data centre whose nodes the client prefers."),
];
