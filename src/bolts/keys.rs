//! Declares the settings keys, not the keys of records, of the built-in bolts of a TOML topology.
//! `Shape` reads `[shape]` itself. `setup::toml_topology` reads the other sections and builds their
//! bolts.
//!
//! `setup::keys` lists these declarations, from which the settings reference and its JSON Schema
//! are generated. A key that is not declared here is refused.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, SectionSpec, key};

pub(crate) const EXPIRE_SECTION: SectionSpec = SectionSpec::once(
    "expire",
    "Drops [old records](../guide/computing.md#flow-control).",
    &[EXPIRE],
);

pub(crate) const FILTER_SECTION: SectionSpec = SectionSpec::repeated(
    "filter",
    "Keeps or drops records by [a condition](../guide/shaping.md).",
    &[FILTER, STEP_NAME, EVERY_MATCH],
);

pub(crate) const DEDUP_SECTION: SectionSpec = SectionSpec::repeated(
    "dedup",
    "Drops [duplicates](../guide/toml.md#dedup).",
    &[DEDUP, STEP_NAME, FIRST_MATCH],
);

pub(crate) const SHAPE_SECTION: SectionSpec = SectionSpec::repeated(
    "shape",
    "[Keeps, masks, drops, renames, moves and adds fields](../guide/shaping.md).",
    &[SHAPE, STEP_NAME, EVERY_MATCH],
);

const STEP_NAME: Keys = &[key(
    "name",
    Text,
    "The name of the step. Required if the section is repeated. Reports show it after the name of \
     the section, as in `dedup-orders`.",
)];

const EVERY_MATCH: Keys = &[key(
    "topics",
    Text,
    "A regular expression that selects the topics to which this section applies. A topic takes \
     [every such section](../guide/topics.md) that matches it, in order. By default a section \
     matches all topics.",
)];

const FIRST_MATCH: Keys = &[key(
    "topics",
    Text,
    "A regular expression that selects the topics to which this section applies. A topic takes \
     only [the first such section](../guide/topics.md) that matches it. By default a section \
     matches all topics.",
)];

const EXPIRE: Keys = &[key(
    "after",
    Duration,
    "The maximum age of a record. A record whose Kafka timestamp is older is dropped.",
)];

const FILTER: Keys = &[
    key(
        "keep",
        Text,
        "An [expression](../guide/shaping.md#expressions) that is true for the records to keep. \
         All other records are dropped. Set either `keep` or `drop`.",
    ),
    key(
        "drop",
        Text,
        "An [expression](../guide/shaping.md#expressions) that is true for the records to drop. \
         All other records are kept. Set either `keep` or `drop`.",
    ),
];

const DEDUP: Keys = &[
    key(
        "key",
        List,
        "The field paths that together identify a record. A record in which one of these fields \
         is absent or null becomes a dead letter. If this is not set, a [change \
         stream](../guide/change-streams.md#resent-changes) has only its resent events dropped.",
    )
    .with_default("id"),
    key(
        "window",
        Duration,
        "Two records with the same key are [duplicates](../guide/toml.md#dedup) if their \
         timestamps are less than this duration apart.",
    )
    .with_default("1h"),
    key(
        "scope",
        Choice(&["auto", "partition", "global"]),
        "Where duplicates are looked for. `partition` looks in the message's partition, and \
         `global` in all partitions of all topics. `auto` looks in the partition if the message \
         has a Kafka key, and otherwise across its topic.",
    )
    .with_default("auto"),
    key(
        "max_keys",
        Number,
        "The approximate maximum number of keys to remember for each partition. The oldest keys \
         are evicted first, so their duplicates are not dropped; the metric `evicted_keys` \
         counts those keys. By default there is no limit.",
    ),
    key(
        "partitions",
        Number,
        "The number of partitions of the topic `NAME.by-key.repartition`. It is used only after \
         an [upgrade](../../CHANGELOG.md) of a topology with `scope = \"global\"`, while that \
         topic exists.",
    )
    .with_default("12"),
];

const SHAPE: Keys = &[
    key(
        "keep",
        List,
        "The only field paths to keep in each record. All other fields count as dropped, except \
         those that `add` creates.",
    ),
    key(
        "mask",
        List,
        "The field paths whose values are replaced with the string `\"***\"`, including fields \
         that `add` or `rename` creates. A null stays null.",
    ),
    key("drop", List, "The field paths to remove from each record."),
    key(
        "rename",
        Table,
        "The new name for each field path. A renamed field stays in the same object. If that \
         object already has a field with the new name, the record becomes a dead letter.",
    ),
    key(
        "lift",
        Text,
        "The field path of an object whose fields move to the top level of the record. If a name \
         is already taken there, the record becomes a dead letter.",
    ),
    key(
        "flatten",
        Flag,
        "Whether the fields of all nested objects move to the top level, so that `user.id` becomes \
         `user_id`. Arrays stay as they are.",
    )
    .with_default("false"),
    key("separator", Text, "The text that joins the names of a flattened field.").with_default("_"),
    key(
        "add",
        Table,
        "The top-level fields to add, each with the \
         [expression](../guide/shaping.md#expressions) that computes its value. A constant \
         string needs its own quotes: `\"'web'\"`.",
    ),
];
