//! Fuzz targets for the CQL parser and for the conversion of values. `testing::fuzz` runs them, in
//! test builds only. A target panics if a property is broken, and otherwise returns whether its input
//! was accepted.

use std::path::Path;
use std::sync::LazyLock;

use super::convert::convert;
use super::cql::{CqlSchema, table_name};
use super::render::render;
use super::table::Table;
use crate::base::Result;
use crate::records::json::{JsonField, JsonValue};
use crate::testing::fuzz::FuzzTarget;

pub(crate) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget { name: "cql", check: cql, samples: &[SCHEMA.as_bytes()] },
    FuzzTarget {
        name: "cell",
        check: cell,
        samples: &[
            b"-12.50e1",
            b"0e3",
            br#""2031-03-09T12:00:00.123Z""#,
            br#""12:30:01.5""#,
            br#""1mo2d3h""#,
            br#""0x00ff""#,
            br#""::1""#,
            br#""f81d4fae-7dec-11d0-a765-00a0c91e6bf6""#,
            br#"{"x":1,"Y":[1.5,2]}"#,
            br#"[1,"a"]"#,
        ],
    },
];

const SCHEMA: &str = r#"USE k; -- a; comment
CREATE TYPE IF NOT EXISTS point (x int, "Y" frozen<list<float>>);
CREATE TABLE k.t (a text, b bigint, c ascii, d blob, e boolean, f date, g decimal, h double, i duration, j float,
  k inet, l int, m smallint, n time, o timestamp, p timeuuid, q tinyint, r uuid, s varint STATIC, t frozen<point>,
  u map<text, int>, v set<text>, w tuple<int, text>, x vector<float, 2>, PRIMARY KEY ((a, b), c)) WITH comment = 'it''s;';"#;

fn table(text: &str) -> Result<Table> {
    CqlSchema::parse(Path::new("fuzz.cql"), text.to_owned())?.table(&table_name("k.t").unwrap())
}

/// Checks that a parsed table has a primary key, and that an error names its location.
fn cql(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    table_name(&text).into_iter().for_each(|name| assert!(table_name(&name.quoted()) == Ok(name)));
    let table =
        table(&text).inspect_err(|error| assert!(error.to_string().starts_with("fuzz.cql:")));
    table.inspect(|table| assert!(!table.key().is_empty())).is_ok()
}

/// Checks for each column type that a converted value is unchanged by rendering and converting it
/// again.
fn cell(input: &[u8]) -> bool {
    static TABLE: LazyLock<Table> = LazyLock::new(|| table(SCHEMA).unwrap());
    let times = crate::records::json::time::Times::default();
    let value = JsonField::parse(input).map_or(JsonValue::Bytes(input), JsonValue::Json);
    let fitting = TABLE.columns.iter().filter_map(|column| {
        Some((column, render(&convert(&value, &column.kind, times.reader()).ok()?)))
    });
    // A large exponent renders as more digits than `convert` accepts.
    let checked = fitting.filter(|(_, text)| text.len() < 4000).map(|(column, text)| {
        let again = convert(
            &JsonValue::Json(JsonField::parse(text.as_bytes()).unwrap()),
            &column.kind,
            times.reader(),
        );
        assert_eq!(again.map(|cell| render(&cell)), Ok(text), "{}", column.name);
    });
    checked.count() > 0
}
