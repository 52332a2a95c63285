//! The fuzz targets for Protobuf messages and schemas. `testing::fuzz` runs them.

use std::sync::LazyLock;

use super::plan::Plan;
use super::tests::{compile, record_json};
use crate::records::json::RedactionPaths;
use crate::testing::fuzz::FuzzTarget;

pub(crate) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "protobuf",
        check: message,
        samples: &[
            b"\x0a\x02ab\x12\x04\x0a\x00\x78\x01\x1a\x02\x01\x02\x22\x05\x08\x01\x12\x01x\x2a\x04\x08\x01\x10\x02",
            b"\x32\x09\x0a\x07\x0a\x01k\x12\x02\x20\x01\x3a\x07\x08\xef\x0f\x10\x03\x18\x09",
            b"\x42\x05\x0a\x01\x07\x18\x01\x4a\x05\x0a\x031e3\x53\x08\x01\x54\x5a\x02\x08\x07\x62\x02\x10\x01",
            b"\x4a\x05\x0a\x030e3",
        ],
    },
    FuzzTarget {
        name: "protobuf-schema",
        check: schema,
        samples: &[
            SCHEMA.as_bytes(),
            b"syntax = 'proto3'; message M { repeated E m = 1; message E { option map_entry = true; bool key = 1; M value = 2; } }",
            b"CgdhLnByb3RvIg4KAU0SCQoBYRgBIAEoBQ==",
        ],
    },
];

const SCHEMA: &str = "
    import 'google/protobuf/duration.proto'; import 'google/protobuf/struct.proto';
    import 'google/protobuf/timestamp.proto'; import 'google/type/date.proto';
    import 'google/type/decimal.proto'; import 'google/type/timeofday.proto';
    import 'confluent/type/decimal.proto';
    message M {
        optional string secret = 1 [default = 'x']; repeated M more = 2; repeated sint32 numbers = 3;
        map<int32, string> names = 4;
        oneof one { google.protobuf.Timestamp at = 5; google.protobuf.Struct json = 6; }
        repeated google.type.Date days = 7;
        optional confluent.type.Decimal price = 8 [(confluent.field_meta) = { params: [{ key: 'scale', value: '2' }] }];
        optional google.type.Decimal text = 9; optional group G = 10 { required int64 n = 1; }
        optional google.type.TimeOfDay time = 11; optional google.protobuf.Duration span = 12;
    }";

/// A message is refused or gives a valid record. Its redacted form then gives one too.
fn message(input: &[u8]) -> bool {
    static PLAN: LazyLock<Plan> = LazyLock::new(|| compile(SCHEMA).unwrap().0);
    if record_json(&PLAN, input).is_err() {
        return false;
    }
    let paths = ["secret", "more", "names", "json.k", "days", "price"];
    let paths = paths.map(|path| Vec::from_iter(path.split('.').map(str::to_owned)));
    let paths = RedactionPaths::new(paths.iter().map(Vec::as_slice).collect(), Vec::new());
    if let Ok(redacted) = PLAN.redact(input, &paths) {
        record_json(&PLAN, &redacted).unwrap();
    }
    true
}

/// A schema is refused or gives a plan, with which messages are refused or give valid records.
fn schema(input: &[u8]) -> bool {
    let Ok((plan, _)) = compile(&String::from_utf8_lossy(input)) else { return false };
    for message in [&b""[..], b"\x0a\x00", b"\x08\x01"] {
        _ = record_json(&plan, message);
    }
    true
}
