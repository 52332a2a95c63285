//! What every topology has, whatever its components.

use super::Kind::*;
use super::{Keys, key};

pub(crate) const DEAD_LETTERS: Keys = &[
    key(
        "originals",
        Flag,
        "Keeps whole messages in the letters, with their \
         [masked and dropped values](../guide/shaping.md#personal-data)",
    )
    .or("false"),
    key("topic", Text, "By default `NAME.dead-letters`"),
    key(
        "max_share",
        Scalar,
        "Such as `\"5%\"`. A partition stops, before it commits them, when more of its records \
         are rejected",
    ),
    key(
        "burst",
        Number,
        "How many rejects beyond that share it bears. Good records work them off, and a restart \
         does not",
    )
    .or("100"),
];

pub(crate) const LOCAL: Keys = &[
    key("input", List, "A file with one message on each line, or several"),
    key("envelope", Flag, "Whether its lines are [envelopes](../operations/running.md#input)")
        .or("false"),
];

pub(crate) const WORKER: Keys = &[
    key(
        "memory",
        Size,
        "A quarter each for prefetch, tuples in flight, files' buffers and uploads",
    )
    .or("256MiB"),
    key(
        "state_memory",
        Size,
        "For dedup's keys and the state of bolts, windows and totals. [The rest is on \
         disk](../operations/sizing.md#state)",
    )
    .or("256MiB"),
    key(
        "state_dir",
        Text,
        "The folder for that, on a local disk. It is a cache, and may be lost. By default \
         `$RAINBAND_STATE_DIR`, or else `~/.cache/rainband`. `submit` provides one",
    ),
    key(
        "message_timeout",
        Duration,
        "How long a manual bolt, an async bolt or a sink of your own may keep a tuple, and any \
         call may [block](../guarantees.md#poison). Queueing and outages do not count",
    )
    .or("30s"),
    key("max_message_size", Size, "A larger message is a dead letter").or("64MiB"),
    key(
        "max_retries",
        Number,
        "Before a record is a dead letter. The wait doubles from 100 ms up to 5 s",
    )
    .or("10"),
    key(
        "max_rate",
        Number,
        "The most messages that each worker reads in a second, from all its spouts",
    ),
    key(
        "priority",
        List,
        "Regular expressions for topics, [the most urgent \
         first](../guide/computing.md#flow-control)",
    ),
    key(
        "http",
        Scalar,
        "Where to serve [the page](../operations/watching.md), health and \
         [metrics](metrics.md), such as `127.0.0.1:9100`. A port alone is on loopback",
    ),
    key(
        "token",
        Text,
        "What [payloads](../operations/watching.md#who-sees-payloads) are served with there",
    ),
    key("log", Choice(&["text", "json"]), "The form of its lines").or("text"),
    key("log_size", Size, "When the log of a topology that is submitted on a host is rotated")
        .or("10MiB"),
    key(
        "storage",
        Text,
        "Where listeners and [spouts of your \
         own](../guide/rust.md#spouts-and-sinks-of-your-own) keep positions, state and dead \
         letters, and a topology without files the record of its replays of dead letters: a URL \
         as for `files`",
    )
    .or("file://./storage"),
];
