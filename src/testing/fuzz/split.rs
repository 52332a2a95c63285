//! The fuzz targets for `parse.split`, and a seeded test of splitting Avro records of any schema.

use serde_json::Value;

use super::FuzzTarget;
use crate::base::scheduler::seeded::seeds;
use crate::config::Config;
use crate::formats::bolt::Parse;
use crate::records::avro::tests::{random_value, random_versions};
use crate::records::avro::{ArraySplit, Avro};
use crate::records::decoder::{Decoder, Part, Payload};
use crate::records::json::{JsonField, Redacted, RedactionPaths};
use crate::tuple::message::OwnedMessage;

pub(super) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "split-field",
        check: |input| masks_hold("a.items", input),
        samples: &[
            br#"{"pin":1,"a":{"pin":2,"items":[{"id":1,"pin":3},7,{ },{"_parent":0}]},"z":null}"#,
            br#"{"A.Items":{"pin":[4]}}"#,
        ],
    },
    FuzzTarget {
        name: "split-array",
        check: |input| masks_hold("$array", input),
        samples: &[
            b"\xef\xbb\xbf [{\"id\":1,\"pin\":2}, null,\n{}]",
            b"\0\0\0\0\x07[]",
            br#"{"pin":1}"#,
        ],
    },
    FuzzTarget {
        name: "split-lines",
        check: |input| masks_hold("$lines", input),
        samples: &[
            b"{\"id\":1,\"pin\":2}\r\n\n{\"pin\n{}\n",
            b"{\n \"pin\": 1\n}\n{\n \"a\": [\n  {}\n ]\n}",
        ],
    },
];

/// A redacted message has the same elements as the message, good and bad, and differs only in that
/// the hidden values are gone.
fn masks_hold(split: &str, input: &[u8]) -> bool {
    let config = Config::parse(&format!("[parse]\nsplit = '{split}'")).unwrap();
    let parse = Parse::new(config.section("parse").unwrap()).unwrap();
    let mut decoder = parse.format_of("in").values.fork(&[]);
    let message = OwnedMessage::default();
    let payload = Payload::copied("in", Part::Value, input, &message);
    let Some(records) = texts(&mut *decoder, payload.clone()) else { return false };

    let hidden = [vec!["pin"], vec!["_parent", "pin"], vec!["_parent", "a", "pin"]];
    let hidden = hidden.map(|path| Vec::from_iter(path.into_iter().map(str::to_owned)));
    let paths = RedactionPaths::new(hidden.iter().map(Vec::as_slice).collect(), Vec::new());
    let Some(redacted) = decoder.redact(payload.clone(), &paths) else { return false };
    let after = texts(&mut *decoder, payload.with_bytes(redacted)).unwrap();

    assert_eq!(after.len(), records.len());
    for (before, after) in records.iter().zip(&after) {
        assert_eq!(before.is_some(), after.is_some());
        let Some((before, after)) = before.as_ref().zip(after.as_ref()) else { continue };
        let Some(expected) = Redacted::new(JsonField(before), &paths) else { continue };
        let value = |json: &[u8]| serde_json::from_slice::<Value>(json).ok();
        assert_eq!(value(after.as_bytes()), value(&expected.json));
    }
    true
}

/// Returns the JSON of each good record, and `None` for each bad one.
fn texts(decoder: &mut dyn Decoder, payload: Payload<'_>) -> Option<Vec<Option<String>>> {
    let records = decoder.decode(payload).ok()?.into_records();
    Some(records.into_iter().map(|record| serde_json::to_string(&record.ok()?).ok()).collect())
}

#[test]
fn each_avro_item_becomes_a_valid_record_with_the_other_fields() {
    let json = |avro: &Avro| serde_json::to_value(avro).unwrap();
    let mut items = 0;
    for seed in seeds(1000) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let schema = random_versions(rng).remove(0);
        let mut bytes = Vec::new();
        random_value(&schema, schema.root, rng, 0, &mut bytes);
        let record = Avro { schema: schema.clone(), bytes: bytes.into() };

        for path in schema.paths() {
            let names = Vec::from_iter(path.split('.').map(str::to_owned));
            let Ok(plan) = ArraySplit::new(&schema, &names, Some("_parent")) else { continue };
            let split = plan.apply(&record).unwrap();
            let mut others = json(&record);
            let expected = match others.pointer(&format!("/{}", names.join("/"))).cloned() {
                Some(Value::Array(items)) => items,
                None | Some(Value::Null) => Vec::new(),
                Some(only) => vec![only],
            };
            remove(&mut others, &names);
            assert_eq!(split.items.len(), expected.len(), "seed {seed}");
            for (&item, mut expected) in split.items.iter().zip(expected) {
                let Some(element) = plan.record(item, &split.others) else { continue };
                element.schema.check(&element.bytes).unwrap();
                if others != serde_json::json!({}) {
                    expected["_parent"] = others.clone();
                }
                assert_eq!(json(&element), expected, "seed {seed}");
                items += 1;
            }
        }
    }
    assert!(items > 0, "no schema could be split");
}

/// Removes the field at `path`, and each object on the way that is then empty.
fn remove(value: &mut Value, path: &[String]) {
    let (Some(members), [name, rest @ ..]) = (value.as_object_mut(), path) else { return };
    members.get_mut(name).into_iter().for_each(|inner| remove(inner, rest));
    if rest.is_empty() || members[name] == serde_json::json!({}) {
        members.remove(name);
    }
}
