//! Declares the settings of `[parse]` that the CSV format reads.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, key};

pub(super) const CSV: Keys = &[
    key(
        "columns",
        List,
        "For [CSV](../guide/formats.md#csv), the names of the columns, in the order of a row's \
         fields. Required for CSV.",
    ),
    key(
        "types",
        Table,
        "For CSV, the type of each column that is not text: `boolean`, `int`, `long`, `double`, \
         `decimal(PRECISION,SCALE)`, `date`, `time`, `timestamp` or `uuid`. An empty field of such \
         a column is null.",
    ),
    key(
        "delimiter",
        Text,
        "For CSV, the character between fields, or `tab`. By default it is a comma, unless a \
         message's header line has semicolons, tabs or bars.",
    ),
    key(
        "header",
        Choice(&["auto", "true", "false"]),
        "For CSV, whether messages have a header line. `auto` takes a row that names the columns \
         for a header line. `true` requires one in each message. `false` reads every row as data.",
    )
    .with_default("auto"),
    key(
        "decimal_mark",
        Choice(&[".", ","]),
        "For CSV, the character before the fraction of a number. The other one may then group \
         thousands. By default it is a point, and an ambiguous number such as `1,234` is refused.",
    ),
];
