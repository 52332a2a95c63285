//! The fuzz targets for Avro's containers and JSON encoding, and for JSON Schema.

use super::{FuzzTarget, two_texts};
use crate::formats::avro::ContainerReader;
use crate::records::avro::{JsonSchemaColumns, Schema, WriterSchema};
use crate::records::json::{Json, RedactionPaths};

pub(super) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "avro-container",
        check: container,
        samples: &[
            b"Obj\x01\x02\x16avro.schema\x22[\"long\",\"string\"]\x000123456789abcdef\x04\x0a\x00\x02\x02\x02x0123456789abcdef",
            b"Obj\x01\x04\x14avro.codec\x0edeflate\x16avro.schema\x0c\"long\"\x000123456789abcdef\x02\x0c\x01\x01\x00\xfe\xff\x020123456789abcdef",
        ],
    },
    FuzzTarget {
        name: "avro-json",
        check: json_encoding,
        samples: &[br#"{"type":"record","name":"a.R","fields":[{"name":"n","type":["null","R"]},{"name":"m","type":{"type":"map","values":["bytes","double"]},"default":{}}]}
{"n":{"a.R":{"n":null}},"m":{"k":{"bytes":"\u00ff"},"l":{"double":1.5}}}"#],
    },
    FuzzTarget {
        name: "json-schema",
        check: json_schema,
        samples: &[br##"{"properties":{"a":{"oneOf":[{"type":["null","number"]},{"items":{"$ref":"#/properties/p"}}]},"r":{"$ref":"#"},"p":{"type":"string","title":"org.apache.kafka.connect.data.Decimal","connect.parameters":{"scale":"2"}}}}
{"a":["B88="],"p":"AA=="}"##],
    },
];

/// A container's records are valid, and are the same after the container has been rewritten.
fn container(input: &[u8]) -> bool {
    let mut reader = ContainerReader::default();
    let Ok(container) = reader.read(&input.to_vec().into()) else { return false };
    let rewritten = container.redact(&RedactionPaths::default()).expect("it can be rewritten");
    let again = reader.read(&rewritten.into()).expect("it is a container");
    assert_eq!(again.records.len(), container.records.len());
    for (record, again) in container.records.iter().zip(&again.records) {
        record.schema.check(&record.bytes).expect("it fits its schema");
        assert_eq!(record.bytes, again.bytes);
    }
    true
}

/// A record that is read from the JSON encoding can be written in it, and read again.
fn json_encoding(input: &[u8]) -> bool {
    let Some((schema, json)) = two_texts(input) else { return false };
    let Ok(writer) = WriterSchema::parse_limited(schema) else { return false };
    let Ok(record) = writer.read_json(json.as_bytes()) else { return false };
    let mut binary = Vec::new();
    writer.write_branch(&record, &mut binary);
    binary.extend(&record.bytes);
    let again = writer.read_json(&writer.binary_to_json(&binary).expect("it has JSON"));
    assert_eq!(again.expect("it is read again").bytes.len(), record.bytes.len());
    true
}

/// The columns of a JSON Schema are a valid Avro schema, and decoding a record's decimals leaves a JSON
/// object.
fn json_schema(input: &[u8]) -> bool {
    let Some((schema, record)) = two_texts(input) else { return false };
    let Ok(Some(columns)) = JsonSchemaColumns::parse(schema, std::iter::empty()) else {
        return false;
    };
    Schema::parse(&columns.schema.text).expect("it is an Avro schema");
    let Ok(record) = Json::parse(record) else { return false };
    if let Some(text) = columns.decode_decimals(record.view().whole()) {
        Json::parse(text).expect("it is still an object");
    }
    true
}
