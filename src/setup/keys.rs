//! The keys that every topology has, whatever its components, and the list of all built-in
//! sections. The JSON Schema and the settings reference are generated from [`sections`].
//!
//! These declarations only describe the keys. `Setup` and `config::field_rules` read them and apply
//! their defaults, and `toml_topology` has its own list of the keys allowed outside a section.

use crate::bolts::keys::{DEDUP_SECTION, EXPIRE_SECTION, FILTER_SECTION, SHAPE_SECTION};
use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, SectionSpec, TIMES_SECTION, key};
use crate::connectors::catalog;
use crate::formats;

/// Returns all built-in sections, in the order of the settings reference.
pub(crate) fn sections() -> Vec<SectionSpec> {
    let mut sections = vec![
        catalog::SOURCE.section,
        EXPIRE_SECTION,
        formats::keys::parse_section(),
        TIMES_SECTION,
        FILTER_SECTION,
        DEDUP_SECTION,
        SHAPE_SECTION,
    ];
    sections.extend(catalog::sections_after_steps());
    sections.extend([DEAD_LETTERS_SECTION, LOCAL_SECTION, WORKER_SECTION]);
    sections
}

pub(super) const DEAD_LETTERS_SECTION: SectionSpec = SectionSpec::once(
    "dead_letters",
    "Says where [rejected records](../guide/toml.md#dead-letters) are written, and how many are \
     tolerated.",
    &[DEAD_LETTERS],
);

pub(super) const LOCAL_SECTION: SectionSpec = SectionSpec::once(
    "local",
    "Names the sample input for the commands `local`, `produce` and `schema`.",
    &[LOCAL],
);

pub(super) const WORKER_SECTION: SectionSpec = SectionSpec::once(
    "worker",
    "Sets each worker's memory, time limits, logging and monitoring address.",
    &[WORKER],
);

/// The keys outside any section.
pub(crate) const TOP_LEVEL: Keys = &[
    key(
        "name",
        Text,
        "The name of the topology, made of letters, digits, `-` and `_`. It is the default \
         consumer group, and part of the names of the ledger and the internal topics, so each \
         job needs a different name.",
    ),
    key(
        "renamed_from",
        Text,
        "The original `name` of a job that was [renamed](../operations/resuming.md#a-new-name). \
         The consumer group, the ledger and the internal topics keep using the original name.",
    ),
];

const DEAD_LETTERS: Keys = &[
    key(
        "originals",
        Flag,
        "Whether a dead letter contains the whole original message, including its [masked and \
         dropped values](../guide/shaping.md#personal-data).",
    )
    .with_default("false"),
    key(
        "topic",
        Text,
        "The Kafka topic for dead letters. The default is `NAME.dead-letters`, where `NAME` is \
         the topology's name.",
    ),
    key(
        "max_share",
        Scalar,
        "The largest share of a partition's records that may be rejected, such as `\"5%\"`. If \
         more are rejected, the partition stops before it commits their offsets. By default \
         there is no limit.",
    ),
    key(
        "burst",
        Number,
        "How many rejected records a partition may have in excess of `max_share` before it \
         stops. The excess shrinks as good records are processed. A restart does not reset it.",
    )
    .with_default("100"),
];

const LOCAL: Keys = &[
    key(
        "input",
        List,
        "The path of a sample file with one message on each line, or a list of such paths.",
    ),
    key(
        "envelope",
        Flag,
        "Whether each line of `input` is an [envelope](../operations/running.md#input): a JSON \
         object with the message's value and metadata such as its key and topic.",
    )
    .with_default("false"),
];

const WORKER: Keys = &[
    key(
        "memory",
        Size,
        "The memory that each worker uses for records. Kafka prefetch, tuples in flight, file \
         buffers and uploads get a quarter each.",
    )
    .with_default("256MiB"),
    key(
        "state_memory",
        Size,
        "The memory that each worker uses for dedup keys and for the state of bolts, windows \
         and totals. State that does not fit is [kept on disk](../operations/sizing.md#state), \
         in `state_dir`.",
    )
    .with_default("256MiB"),
    key(
        "state_dir",
        Text,
        "The folder on a local disk for state that does not fit in `state_memory`. It is a \
         cache, so losing it loses no data. The default is `$RAINBAND_STATE_DIR`, or else \
         `~/.cache/rainband`. `submit` provides a folder.",
    ),
    key(
        "message_timeout",
        Duration,
        "How long a manual bolt, an async bolt or a custom sink may keep a tuple, and how long \
         any call may [block](../guarantees.md#poison). Time in queues and during outages does \
         not count.",
    )
    .with_default("30s"),
    key(
        "max_message_size",
        Size,
        "The maximum size of a message. A larger message becomes a dead letter.",
    )
    .with_default("64MiB"),
    key(
        "max_retries",
        Number,
        "How many times a failed record is retried before it becomes a dead letter. The wait \
         between retries starts at 100 ms and doubles up to 5 s.",
    )
    .with_default("10"),
    key(
        "max_rate",
        Number,
        "The maximum number of messages per second that each worker reads, from all its spouts \
         together. By default there is no limit.",
    ),
    key(
        "priority",
        List,
        "Regular expressions that rank topics, [with the highest priority \
         first](../guide/computing.md#flow-control).",
    ),
    key(
        "http",
        Scalar,
        "The address on which the worker serves [the web UI](../operations/watching.md), health \
         checks and [metrics](metrics.md), such as `127.0.0.1:9100`. A port alone means \
         loopback.",
    ),
    key(
        "token",
        Text,
        "The token that a client needs to [see the contents of \
         records](../operations/watching.md#who-sees-payloads) at the `http` address.",
    ),
    key("log", Choice(&["text", "json"]), "The format of log lines.").with_default("text"),
    key(
        "log_size",
        Size,
        "The size at which the log file is rotated, for a topology that is submitted on a host.",
    )
    .with_default("10MiB"),
    key(
        "storage",
        Text,
        "The URL under which listeners and [custom \
         spouts](../guide/rust.md#spouts-and-sinks-of-your-own) store their offsets, state and \
         dead letters. A topology with no file sink also records its replays of dead letters \
         there. It takes the same URLs as `files.url`.",
    )
    .with_default("file://./storage"),
];
