//! The fuzz targets for the envelopes of Kafka Connect and Debezium. Each input is a message's value,
//! which goes through the decoder of a `[parse]` section.

use bytes::Bytes;

use super::FuzzTarget;
use crate::config::Config;
use crate::formats::bolt::Parse;
use crate::records::decoder::{Decoder, Part, Payload};
use crate::records::json::{JsonField, RedactionPaths};
use crate::records::{Body, Parsed};
use crate::tuple::message::OwnedMessage;

pub(super) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "connect",
        check: |input| check_envelope("connect", input),
        samples: &[
            br#"{"schema":{"type":"struct","fields":[{"type":"int32","field":"id"},{"type":"string","optional":true,"default":"x","field":"s"},{"type":"array","items":{"type":"double"},"field":"a"}]},"payload":{"id":-10,"s":"text","a":[1.5,2]}}"#,
            br#"{"schema":{"type":"map","keys":{"type":"int8"},"values":{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}},"payload":[[1,"B88="],[2,0.5]]}"#,
            br#"{"payload":{"s":1},"schema":null}"#,
        ],
    },
    FuzzTarget {
        name: "debezium",
        check: |input| check_envelope("debezium", input),
        samples: &[
            br#"{"before":{"id":1,"s":""},"after":{"id":1,"s":"__debezium_unavailable_value","n":{"scale":2,"value":"B88="}},"source":{"connector":"postgresql","lsn":5,"ts_ms":1},"op":"u"}"#,
            br#"{"schema":{"type":"struct","fields":[{"type":"struct","optional":true,"fields":[{"type":"int32","field":"id"},{"type":"string","field":"s"}],"name":"V","field":"before"},{"type":"struct","optional":true,"fields":[{"type":"int32","field":"id"},{"type":"string","field":"s"}],"name":"V","field":"after"},{"type":"string","field":"op"}]},"payload":{"before":{"id":1,"s":"x"},"after":null,"op":"d"}}"#,
        ],
    },
];

/// An accepted value is JSON, and its records are valid. They are the same whether or not the schema
/// is cached, and whether or not the payload is compact. With `s` masked, the value can still be read.
fn check_envelope(envelope: &str, input: &[u8]) -> bool {
    let settings = format!("[parse]\nenvelope = '{envelope}'");
    let config = Config::parse(&settings).unwrap();
    let parse = Parse::by_topic(&config).unwrap();
    let mut decoder = parse.format_of("in").values.fork(&[]);
    let message =
        OwnedMessage { key: Some(Bytes::from_static(br#"{"id":1}"#)), ..Default::default() };
    let payload = Payload::copied("in", Part::Value, input, &message);

    let first = records(&mut *decoder, payload.clone());
    assert_eq!(first, records(&mut *decoder, payload.clone()));
    let masked = ["s".to_owned()];
    let redacted = decoder.redact(payload.clone(), &RedactionPaths::new(vec![&masked], Vec::new()));
    if first.is_none() {
        return false;
    }
    if input.starts_with(b"{") {
        assert!(JsonField::parse(input).is_some());
    }
    if let Ok(text) = str::from_utf8(input) {
        let spaced = text.replacen("\"payload\":{\"", "\"payload\":{ \"", 1);
        // A record without a schema keeps its white space.
        let without_spaces = |records: Option<String>| records.map(|json| json.replace(' ', ""));
        let again = records(&mut *decoder, payload.with_bytes(spaced));
        assert_eq!(without_spaces(first), without_spaces(again));
    }
    if let Some(redacted) = redacted {
        assert!(records(&mut *decoder, payload.with_bytes(redacted)).is_some());
    }
    true
}

/// Returns the JSON of a payload's records, or `None` if it is rejected.
fn records(decoder: &mut dyn Decoder, payload: Payload<'_>) -> Option<String> {
    let records = decoder.decode(payload).ok()?.into_records();
    let records: Vec<Parsed> = records.into_iter().collect::<Result<_, _>>().ok()?;
    for record in &records {
        if let Body::Avro(avro) = &record.body {
            avro.schema.check(&avro.bytes).unwrap();
        }
    }
    Some(serde_json::to_string(&records).unwrap())
}
