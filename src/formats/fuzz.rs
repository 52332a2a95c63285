//! The fuzz targets for the advice in parse errors, and for the frames in front of Avro records.
//! `testing::fuzz` runs them.

use std::sync::LazyLock;

use super::bolt::Parse;
use super::recognize::Recognizer;
use crate::base::Error;
use crate::config::Config;
use crate::records::decoder::{Decoder, Part, Payload};
use crate::records::json::RedactionPaths;
use crate::testing::fuzz::FuzzTarget;
use crate::tuple::message::OwnedMessage;

/// Each input is the value of the header `__value_schema_id`, a `|`, and the message's value.
pub(crate) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "advice",
        check: advice,
        samples: &[
            br#"|[{"a":"SECRET","n":NaN}]"#,
            br#"|"{\"a\":\"SECRET\"}""#,
            b"|{\"a\":1}\n{\"a\":\"SECRET\"}",
            b"|1;\"SECRET\";x\n2;b;y",
            b"|\0\0\0\0\x07\x02\x02\x0a\x06SECRET",
            b"|\xc3\x01SECRET",
            b"\0\0\0\0\x07|\x08\x96\x01\x12\x06SECRET",
        ],
    },
    FuzzTarget {
        name: "avro-frames",
        check: avro_frames,
        samples: &[
            b"|\0\0\0\0\x07\x02x",
            b"|\xc3\x01\xc7\x03\x45\x63\x72\x48\x01\x8f\x02x",
            b"|\x03\x000123456789abcdef\x02x",
            b"|\x03\x050123456789abcdef\x78\x01\x01\x02\x00\xfd\xff\x02x\x00\x7e\x00\x7b",
            b"\x010123456789abcdef|\x02x",
            b"\0\0\0\0\x07|\x02x",
        ],
    },
];

/// Returns a message with the input's header, and the input's value.
fn headers_and_value(input: &[u8]) -> (OwnedMessage, &[u8]) {
    let (header, value) = match memchr::memchr(b'|', input) {
        Some(bar) => (&input[..bar], &input[bar + 1..]),
        None => (&[][..], input),
    };
    let header =
        (!header.is_empty()).then(|| ("__value_schema_id".to_owned(), Some(header.into())));
    (OwnedMessage { headers: Vec::from_iter(header), ..OwnedMessage::default() }, value)
}

/// The advice for a refused value never quotes it.
fn advice(input: &[u8]) -> bool {
    let (headers, value) = headers_and_value(input);
    let config = Config::parse("[parse]").unwrap();
    let recognizer = Recognizer::for_section(&config.section("parse").unwrap());
    let explained = recognizer.explain(Err(Error::reject("bad")), value, &headers);
    let error = explained.err().expect("it is still refused").to_string();
    assert!(error.starts_with("bad") && !error.contains("SECRET"));
    error != "bad"
}

/// Reads Avro strings, which become records with the one field `value`.
static STRINGS: LazyLock<Box<dyn Decoder>> = LazyLock::new(|| {
    let schema = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&schema, r#""string""#).unwrap();
    let settings = format!("[parse]\nformat = 'avro'\nschema = '{}'", schema.path().display());
    let config = Config::parse(&settings).unwrap();
    Parse::new(config.section("parse").unwrap()).unwrap().format_of("in").values.fork(&[])
});

/// A record behind any frame can be masked, and is then read again.
fn avro_frames(input: &[u8]) -> bool {
    let (headers, value) = headers_and_value(input);
    let payload = Payload::copied("in", Part::Value, value, &headers);
    let mut decoder = STRINGS.fork(&[]);
    let Ok(before) = decoder.decode(payload.clone()) else { return false };
    let masked = ["value".to_owned()];
    let paths = RedactionPaths::new(vec![&masked[..]], Vec::new());
    let Some(redacted) = decoder.redact(payload.clone(), &paths) else { return false };
    let after = decoder.decode(payload.with_bytes(redacted)).expect("it can be replayed");
    assert_eq!(after.into_records().len(), before.into_records().len());
    true
}
