//! The keys about change streams that `[cassandra]` and `[sql]` share. `changes` reads them.

use crate::config::keys::ValueKind::Choice;
use crate::config::keys::{Keys, key};

pub(crate) const CHANGES: Keys = &[
    key(
        "on_change",
        Choice(&["apply", "write"]),
        "What a record of a [change stream](../guide/change-streams.md#tables) does. With `apply`, \
         the table holds the source table's current rows, and a delete removes its row. With \
         `write`, each change is written like any other record, as for a table of history.",
    )
    .with_default("apply"),
    key(
        "on_truncate",
        Choice(&["stop", "apply", "skip"]),
        "What a change stream's [truncate](../guide/change-streams.md#truncates) does: `stop` \
         stops the worker, `apply` removes all rows of the table, and `skip` keeps them. `apply` \
         needs a topic with one partition, which is the table's only topic.",
    )
    .with_default("stop"),
];
