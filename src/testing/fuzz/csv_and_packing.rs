//! The fuzz targets for CSV, for packed values and for keys.

use std::sync::{Arc, LazyLock};

use super::{FuzzTarget, block_of};
use crate::config::Config;
use crate::formats::bolt::Parse;
use crate::records::avro::BytesAs;
use crate::records::decoder::{Part, Payload};
use crate::records::fields::FieldRules;
use crate::records::json::{JsonField, RedactionPaths};
use crate::tuple::Tuple;
use crate::tuple::message::OwnedMessage;

pub(super) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "csv",
        check: |input| keeps_records_without_secrets("csv", input),
        samples: &[
            b"1,\"a,\"\"b\"\"\r\nc\",\"1,234.50\",2031-03-09\r\n,,,\r\n 2 , x ,,",
            b"\xef\xbb\xbfsep=;\nDay;SECRET;id;price\n;\" s \";3;1e-2\n",
            b"\xef\xbb\xbf\xef\xbb\xbfsep=;\n1;s;;",
            b"\xef\xbb\xbf\xef\xbb\xbf1,s,,\n\xef\xbb\xbf\"2\",s,,",
        ],
    },
    FuzzTarget { name: "csv-rows", check: csv_rows, samples: &[b"a,b\x01\"c\"\x01 d \x01e\r\nf"] },
    FuzzTarget {
        name: "packed",
        check: |input| keeps_records_without_secrets("packed", input),
        samples: &[
            br#""{\"secret\":\"s\",\"n\":NaN,\"a\":[{\"b\":\"{\\\"c\\\":-Infinity}\"}]}""#,
            b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x01\x02\0\xfd\xff{}\x43\xbf\xa6\xa3\x02\0\0\0",
            b"\x28\xb5\x2f\xfd\x20\x0c\x61\0\0{\"secret\":1}",
        ],
    },
    FuzzTarget {
        name: "key",
        check: key,
        samples: &[b"\0\0\0\0\x01{\"id\":7}", b"\0\0\0\0\x01\"a\""],
    },
];

/// A format for each target. Each is for the topic of its name.
static RULES: LazyLock<Arc<FieldRules>> = LazyLock::new(|| {
    let settings = r#"
        [[parse]]
        name = "csv"
        topics = "csv"
        format = "csv"
        columns = ["id", "secret", "price", "day"]
        types = { id = "long", price = "decimal(9,2)", day = "date" }
        [[parse]]
        name = "rows"
        topics = "rows"
        format = "csv"
        columns = ["a", "b", "c", "d"]
        header = false
        [[parse]]
        name = "packed"
        topics = "packed"
        compression = "auto"
        max_unpacked_size = "1MiB"
        embedded_json = ["$value", "a.b"]
        nan = "string"
    "#;
    let config = Config::parse(settings).unwrap();
    Parse::by_topic(&config).unwrap();
    config.root().rules.clone()
});

/// Returns the JSON of each record in a value of `topic`, with `None` for each bad one.
fn records(topic: &str, value: &[u8]) -> Option<Vec<Option<String>>> {
    let headers = OwnedMessage::default();
    let mut decoder = RULES.format_of(topic)?.values.fork(&[]);
    let decoded = decoder.decode(Payload::copied(topic, Part::Value, value, &headers)).ok()?;
    let to_json = |record| serde_json::to_string(&record).expect("a record has a JSON form");
    Some(decoded.into_records().into_iter().map(|record| record.ok().map(to_json)).collect())
}

/// After the field `secret` is masked, each good record is still good, and has no other `secret`
/// than the mask or an empty one.
fn keeps_records_without_secrets(topic: &str, input: &[u8]) -> bool {
    let Some(before) = records(topic, input) else { return false };
    let headers = OwnedMessage::default();
    let secret = ["secret".to_owned()];
    let paths = RedactionPaths::new(vec![&secret[..]], Vec::new());
    let mut decoder = RULES.format_of(topic).unwrap().values.fork(&[]);
    let redacted = decoder.redact(Payload::copied(topic, Part::Value, input, &headers), &paths);
    let Some(redacted) = redacted else { return false };
    let after = records(topic, &redacted).expect("it can be replayed");
    assert!(after.len() == before.len() || before == [None]);
    for (_, after) in before.iter().zip(&after).filter(|(before, _)| before.is_some()) {
        let secret = JsonField(after.as_ref().expect("it is still good")).get("secret");
        assert!(secret.is_none_or(|secret| !secret.is_string() || ["\"***\"", "\"\""].contains(&secret.0)));
    }
    before.iter().all(Option::is_some)
}

/// Four texts, which the byte 1 separates, come back unchanged from a row that the csv crate writes.
fn csv_rows(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let fields = Vec::from_iter(text.split('\x01'));
    let [a, b, c, d] = fields[..] else { return false };
    if text.contains('\0') || fields.concat().is_empty() {
        return false;
    }
    let mut builder = csv::WriterBuilder::new();
    let mut writer = builder.quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record(&fields).unwrap();
    let read = records("rows", &writer.into_inner().unwrap());
    let expected = serde_json::json!({ "a": a, "b": b, "c": c, "d": d }).to_string();
    assert_eq!(read, Some(vec![Some(expected)]));
    true
}

/// A key that is read as JSON is valid JSON.
fn key(input: &[u8]) -> bool {
    let block = block_of(OwnedMessage { key: Some(input.to_vec().into()), ..Default::default() });
    let Ok(Some(json)) = RULES.key_json(Tuple::new(&(), &block, 0), BytesAs::Base64) else {
        return false;
    };
    assert_eq!(JsonField::parse(json.as_bytes()), Some(JsonField(&json)));
    true
}
