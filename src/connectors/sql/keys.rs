//! The settings keys of `[sql]`, with their descriptions. `settings` parses the values for `SqlBolt`,
//! and the connector catalog lists the section.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, SINK, SectionSpec, key};
use crate::connectors::change_keys::CHANGES;
use crate::net::keys::CREDENTIALS;

pub(crate) const SECTION: SectionSpec = SectionSpec::sink(
    "sql",
    "Writes each record as a row in [PostgreSQL or \
     MySQL](../guide/connectors.md#postgresql-and-mysql).",
    &[SQL, CHANGES, CREDENTIALS, SINK],
);

const SQL: Keys = &[
    key(
        "url",
        Text,
        "The database, as `postgres://host:5432/database` or `mysql://host:3306/database`.",
    ),
    key(
        "table",
        Text,
        "The table to write to, as `TABLE` or `SCHEMA.TABLE`, spelled as in the server's \
         catalog. The table must exist. With `{topic}` or `{topic:last}` in it, [each topic has \
         its own table](connectors.md#a-table-for-each-topic).",
    ),
    key(
        "columns",
        Table,
        "The field path that fills each column, such as `{ user_id = \"user.id\" }`. Every \
         other column is filled from the field with the same name, ignoring case.",
    ),
    key(
        "key",
        List,
        "The columns that identify a row for the upsert. They must form a unique index, and the \
         default is the primary key. MySQL updates a row that conflicts in any unique index.",
    ),
    key(
        "version_column",
        Text,
        "A column that orders the updates of a row: a row is never replaced by one with a lower \
         value in this column. If the column is a `bigint` and the record has no value for it, \
         it gets the write timestamp. With this key, a replay does not need `--overwrite`.",
    ),
    key("batch", Number, "The maximum number of rows in one statement.").with_default("500"),
];
