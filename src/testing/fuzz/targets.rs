//! The fuzz targets for JSON, Avro, settings, arguments and the stored formats. Each function checks
//! one property, which its comment states, and returns whether its input was accepted. A broken
//! property panics, so `false` is no failure.
//!
//! The parent module runs `TARGETS`. The checks of key logs and changelogs are listed here, but are
//! defined beside their formats.

use std::path::Path;

use serde_json::Value;

use super::{FuzzTarget, block_of, two_texts};
use crate::app::cli::ops::arguments;
use crate::base::Error;
use crate::config::{Config, units};
use crate::lake::ledger::{LedgerEntry, LedgerEnvelope, LedgerState};
use crate::ops::dead_letters::ParsedDeadLetter;
use crate::records::avro::{Schema, WriterSchema};
use crate::records::json::{FieldPath, Json, JsonField, time};
use crate::repartition::sequences::LastSequences;
use crate::repartition::stamp::RepartitionStamp;
use crate::setup::Setup;
use crate::spi::Rejection;
use crate::state::local::LocalState;
use crate::state::{PartitionState, State};
use crate::tuple::Tuple;
use crate::tuple::message::OwnedMessage;

pub(super) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget { name: "json", check: json, samples: &[br#" {"b":[1,2.50,{"x":null}],"a":"\u00e9\n","b2":true} "#, b"\xef\xbb\xbf{}"] },
    FuzzTarget { name: "field", check: field, samples: &[b"a\\.b.1.c\n{\"a.b\":[0,{\"c\":\"x\"}]}", b"$header.h\n{}", b"$offset\n{}"] },
    FuzzTarget { name: "time", check: time, samples: &[b"2031-03-10T01:30:00.5+02:00", b"2031-03-09 23:59:59 UTC", b"1930824000.25", b"2031-03-09"] },
    FuzzTarget { name: "words", check: words, samples: &[b"1h 30m", b"128MiB", b"2.5%", b"[::1]:9092", b"clicks:0:100-199", b"in+3+0005+0009.avro"] },
    FuzzTarget { name: "settings", check: settings, samples: &[b"[kafka]\ntopics = [\"in\"]\n[files]\nurl = \"file:///data\"\n[local]\ninput = \"in.txt\"", SETTINGS] },
    FuzzTarget {
        name: "envelope",
        check: envelope,
        samples: &[br#"{"topic":"in","partition":1,"key_base64":"/w==","timestamp":"2031-03-09","headers":{"a":"b","c":null},"value":{"id":1}}"#],
    },
    FuzzTarget { name: "dead_letter", check: dead_letter, samples: &[b"rainband.offset\n12", b"trace\nvalue"] },
    FuzzTarget { name: "ledger", check: ledger, samples: &[include_bytes!("../../../tests/fixtures/ledger-1.jsonl")] },
    FuzzTarget {
        name: "avro",
        check: avro,
        samples: &[b"{\"type\":\"record\",\"name\":\"a.R\",\"fields\":[{\"name\":\"n\",\"type\":[\"null\",\"R\"],\"default\":null},{\"name\":\"m\",\"type\":{\"type\":\"map\",\"values\":{\"type\":\"bytes\",\"logicalType\":\"decimal\",\"precision\":4}}}]}\n\0\x02\x02k\x02\x07\0", b"[\"long\",\"string\"]\n\x02\x02x"],
    },
    FuzzTarget { name: "state", check: state, samples: &[b"\x82\x61a\x01\x82\x61b\x02\x81\x61a", &[7; 48]] },
    FuzzTarget { name: "stamp", check: stamp, samples: &[crate::repartition::stamp::SAMPLE] },
    FuzzTarget { name: "key-log", check: crate::dedup::fuzz, samples: &[crate::dedup::entry::SAMPLE] },
    FuzzTarget { name: "changelog", check: crate::state::changelog::fuzz, samples: &[crate::state::changelog::SAMPLE] },
];

const SETTINGS: &[u8] = br#"name = "${NO_SUCH_VARIABLE:-a${NO_OTHER:-b}}"
kafka = { pattern = "in-.*", start = "2031-03-09", group = "$${x}" }
dedup = { key = ["user.id", "$key"], window = "1h" }
cassandra = { table = 'shop."Clicks"', columns = { a = "$offset" }, timestamp = "field:at", ttl = "7d" }
dead_letters = { max_share = "1%" }
[[files]]
url = "hdfs://localhost:8020/data"
"#;

/// Our JSON parser accepts the objects that serde_json accepts, and the canonical form has the same
/// value.
fn json(input: &[u8]) -> bool {
    crate::records::json::skim_agrees(&String::from_utf8_lossy(input));
    let ours = Json::parse(input.to_vec());
    let theirs =
        serde_json::from_slice::<Value>(input.strip_prefix(b"\xef\xbb\xbf").unwrap_or(input));
    if let Ok(value) = theirs {
        assert_eq!(ours.is_ok(), value.is_object());
        let mut canonical = Vec::new();
        if ours
            .as_ref()
            .is_ok_and(|json| json.view().whole().write_canonical(&mut canonical, 32).is_some())
        {
            assert_eq!(serde_json::from_slice::<Value>(&canonical).unwrap(), value);
        }
    }
    // serde_json refuses huge numbers, half characters and deep nesting only when it builds a
    // value.
    ours.is_ok_and(|json| JsonField::parse(json.as_bytes()).expect("it is JSON").0.starts_with('{'))
}

/// A parsed schema's text parses again, and any record that passes its check can be written as
/// JSON.
fn avro(input: &[u8]) -> bool {
    let Some((text, bytes)) =
        input.iter().position(|&byte| byte == b'\n').map(|at| input.split_at(at))
    else {
        return false;
    };
    let Ok(writer) = WriterSchema::parse(&String::from_utf8_lossy(text), &[]) else { return false };
    let Ok(record) = writer.read(bytes[1..].to_vec().into()) else { return false };
    Schema::parse(&record.schema.text)
        .expect("it is a schema")
        .check(&record.bytes)
        .expect("it still fits");
    Json::parse(serde_json::to_string(&record).unwrap()).is_ok()
}

/// A field path prints as it was written, and any value that it finds is valid JSON.
fn field(input: &[u8]) -> bool {
    let Some((text, record)) = two_texts(input) else { return false };
    let (Ok(path), Ok(record)) = (text.parse::<FieldPath>(), Json::parse(record.to_owned())) else {
        return false;
    };
    assert_eq!(path.to_string(), text);
    let block = block_of(OwnedMessage::default());
    if let Some(crate::records::json::JsonValue::Json(found)) =
        path.find(Tuple::new(&(), &block, 0), record.view())
    {
        assert_eq!(JsonField::parse(found.0.as_bytes()), Some(found));
    }
    true
}

/// A parsed time parses to the same time after it is printed.
fn time(input: &[u8]) -> bool {
    let read = |text: &str| time::from_text(text);
    read(&String::from_utf8_lossy(input))
        .inspect(|&time| assert_eq!(read(&time.to_string()), Some(time)))
        .is_some()
}

/// Parsed units, addresses, offset ranges and Kafka Connect file names are within their valid
/// ranges.
fn words(input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    drop((arguments::destination(text), arguments::record(text)));
    let accepted = [
        units::duration(text).inspect(|duration| assert!(!duration.is_zero())).is_ok(),
        units::size(text).inspect(|&size| assert!(size > 0)).is_ok(),
        units::share(text).inspect(|share| assert!((0.0..=1.0).contains(share))).is_ok(),
        units::address(text).inspect(|address| assert!(!address.contains(['/', '@', ',']))).is_ok(),
        arguments::offsets(text)
            .inspect(|(topic, partition, range)| {
                let again = arguments::offsets(&format!(
                    "{topic}:{partition}:{}-{}",
                    range.start,
                    range.end - 1
                ));
                assert_eq!(again, Ok((topic.clone(), *partition, range.clone())));
            })
            .is_ok(),
        crate::ops::seek::connect::partition_and_last_offset(text, "in")
            .inspect(|&(partition, last)| assert!(partition >= 0 && last >= 0))
            .is_some(),
    ];
    accepted.contains(&true)
}

/// Invalid settings give a settings error, and a parse error names the file.
fn settings(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    // Settings with these words would read files, or load libraries, from arbitrary paths.
    if ["${file", "schema", "properties", "\\"].iter().any(|word| text.contains(word)) {
        return false;
    }
    let check = |error: &Error| assert!(error.is_in_settings(), "{error:?}");
    let config = Config::parse_at(&text, Path::new("fuzz.toml"), &[]).inspect_err(check);
    let config = config.inspect_err(|error| assert!(error.to_string().starts_with("fuzz.toml")));
    config
        .inspect(|config| {
            drop(Setup::new(config, crate::setup::toml_topology::ingest).inspect_err(check))
        })
        .is_ok()
}

/// A message survives being written as a dead letter's envelope, whether that is read as a dead
/// letter or with `--envelope`.
fn envelope(input: &[u8]) -> bool {
    let mut message = OwnedMessage::default();
    if crate::local::input::open_envelope(input, &mut message).is_err() {
        return false;
    }
    let block = block_of(message.clone());
    let mut again = OwnedMessage::default();
    let line =
        crate::connectors::envelope::of_dead_letter(Tuple::new(&rejection("error"), &block, 0));
    crate::local::input::open_envelope(line.as_bytes(), &mut again).unwrap();
    let stored = crate::connectors::envelope::parse_dead_letter(line.as_bytes()).unwrap();
    for copy in [again, ParsedDeadLetter::open(stored).unwrap().unwrap().message] {
        assert_eq!(
            (&copy.key, &copy.value, copy.timestamp),
            (&message.key, &message.value, message.timestamp)
        );
    }
    true
}

fn rejection(error: &str) -> Rejection {
    Rejection {
        topology: "t".into(),
        content: Default::default(),
        node: 0,
        component: "bolt".into(),
        topic_id: "id".into(),
        error: Error::reject(error),
        elements: None,
    }
}

/// A message's own headers are never mistaken for those of its dead letter, and no header value
/// causes a panic.
fn dead_letter(input: &[u8]) -> bool {
    let Some((name, value)) = two_texts(input) else { return false };
    let own = (name.to_owned(), Some(Vec::from(value)));
    let block = block_of(OwnedMessage { headers: vec![own.clone()], ..OwnedMessage::default() });
    let mut message = block.messages[0].to_owned();
    let headers = Rejection::headers(Tuple::new(&rejection(value), &block, 0));
    message
        .headers
        .extend(headers.into_iter().map(|(name, value)| (name.to_owned(), Some(value.into()))));
    let dead_letter = ParsedDeadLetter::open(message.clone()).unwrap().unwrap();
    assert_eq!(
        (&*dead_letter.topic, dead_letter.partition_offset, dead_letter.message.headers),
        ("in", (0, 7), vec![own.clone()])
    );
    message.headers.push(own);
    drop(ParsedDeadLetter::open(message));
    true
}

/// Any sequence of ledger entries can be applied without a panic, and each entry survives encoding
/// and decoding.
fn ledger(input: &[u8]) -> bool {
    let mut state = LedgerState::default();
    (1..).zip(input.split_inclusive(|&byte| byte == b'\n')).all(|(number, line)| {
        let Ok(envelope) = LedgerEnvelope::<LedgerEntry>::decode(number, line) else {
            return false;
        };
        assert_eq!(
            LedgerEnvelope::<LedgerEntry>::decode(number, &envelope.encode().unwrap())
                .unwrap()
                .body,
            envelope.body
        );
        envelope.body.files().iter().for_each(|file| drop((file.lines(), file.offsets())));
        let is_allowed = state.allows(&envelope.body).is_ok();
        state.apply(&envelope.body);
        is_allowed
    })
}

/// A snapshot of restored state restores to the same state.
fn state(input: &[u8]) -> bool {
    let kinds: [fn() -> Box<dyn PartitionState>; 2] = [
        || Box::new(State::<String, u64>::new(&"bolt".into(), 1000, &LocalState::unbounded())),
        || Box::<LastSequences>::default(),
    ];
    let restores = kinds.map(|new| {
        let mut first = new();
        let mut second = new();
        first
            .restore(input)
            .inspect(|()| {
                let snapshot = crate::state::snapshot_bytes(&*first).unwrap();
                second.restore(&snapshot).unwrap();
                assert_eq!(crate::state::snapshot_bytes(&*second).unwrap(), snapshot);
            })
            .is_ok()
    });
    restores.contains(&true)
}

/// A repartition stamp survives encoding and decoding.
fn stamp(input: &[u8]) -> bool {
    RepartitionStamp::decode(input)
        .inspect(|stamp| {
            assert_eq!(RepartitionStamp::decode(&stamp.encode()).as_ref(), Some(stamp))
        })
        .is_some()
}
