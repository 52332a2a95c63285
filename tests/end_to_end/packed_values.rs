//! Tests of compressed values, JSON within strings and `NaN`, and of the errors that say what a
//! message looks like.

use std::io::{Read, Write};

use base64::prelude::*;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::{FileTree, Job};

const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// Runs local mode with these values, and returns the lines of its files.
fn run(job: &Job, flags: &str, values: &[&[u8]]) -> Vec<String> {
    let message = |value| json!({ "value_base64": BASE64_STANDARD.encode(value) });
    job.local(&format!("--envelope {flags}"), &Vec::from_iter(values.iter().map(message)));
    FileTree::read(&job.path("out/files")).lines().into_iter().map(str::to_owned).collect()
}

fn assert_errors(job: &Job, parts: &[&str]) {
    let errors = job.local_errors();
    assert_eq!(errors.len(), parts.len(), "{errors:?}");
    for (error, part) in errors.iter().zip(parts) {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn compressed_values_are_unpacked_up_to_a_limit() {
    let job = Job::new(&format!("[parse]\ncompression = 'auto'\n{FILES}"));
    let two_members = [gzip(b"{\"id\""), gzip(b":4}")].concat();
    // These unpack to 64 MiB and to 64 GiB.
    let gzip_bomb = gzip(&[b' '; 1 << 20]).repeat(64);
    let zstd_bomb = zstd(&vec![b' '; 16 << 20]).repeat(4096);
    let values: [&[u8]; 8] = [
        &gzip(b"{\"id\":1}"),
        &zstd(b"{\"id\":2}"),
        b"{\"id\":3}",
        &two_members,
        &gzip_bomb,
        &zstd_bomb,
        &two_members[..20],
        &gzip(b"[{\"id\":5}]"),
    ];
    assert_eq!(run(&job, "", &values), [1, 2, 3, 4].map(|id| format!("{{\"id\":{id}}}")));
    let too_large = "more than 16777216 bytes, which is `parse.max_unpacked_size`";
    assert_errors(&job, &[too_large, too_large, "not valid gzip", "looks like a JSON array"]);

    let as_csv = "--set parse.format=csv --set parse.columns=a,b --set parse.compression=zstd";
    assert_eq!(run(&job, as_csv, &[&zstd(b"1,2"), &gzip(b"3,4")]), [r#"{"a":"1","b":"2"}"#]);
    assert_errors(&job, &["set `compression = \"gzip\"`"]);
}

#[test]
fn strings_are_replaced_by_their_json_and_nan_by_null_or_a_string() {
    let job = Job::new(&format!(
        "[parse]\nembedded_json = ['$value', 'events.body']\nnan = 'null'\n{FILES}"
    ));
    let twice = json!(json!(r#"{"n":12345678901234567.890}"#).to_string()).to_string();
    let nested =
        json!({ "events": [{ "Body": "{\n\"v\": NaN}" }, { "body": "plain" }] }).to_string();
    let values: [&[u8]; 4] = [
        twice.as_bytes(),
        nested.as_bytes(),
        br#"{"a":[NaN,-Infinity],"b":"\"NaN"}"#,
        br#"{"events":{"body":"{broken"}}"#,
    ];
    assert_eq!(
        run(&job, "", &values),
        [
            r#"{"n":12345678901234567.890}"#,
            r#"{"events":[{"Body":{ "v": null}},{"body":"plain"}]}"#,
            r#"{"a":[null,null],"b":"\"NaN"}"#
        ]
    );
    assert_errors(&job, &["names is not valid JSON"]);
    assert_eq!(
        run(&job, "--set parse.nan=string", &values[2..3]),
        [r#"{"a":["NaN","-Infinity"],"b":"\"NaN"}"#]
    );
}

#[test]
fn a_value_is_unpacked_before_it_is_split() {
    let job = Job::new(&format!(
        "[parse]\ncompression = 'gzip'\nembedded_json = 'body'\nnan = 'null'\nsplit = '$lines'\n\
         [shape]\nmask = 'body.pin'\n{FILES}"
    ));
    let value = gzip(b"{\"body\":\"{\\\"pin\\\":\\n\\\"4711\\\"}\"}\r\n{\"open\n{\"v\":NaN}\n");
    assert_eq!(run(&job, "", &[&value]), [r#"{"body":{"pin":"***"}}"#, r#"{"v":null}"#]);
    assert_errors(&job, &["not valid JSON"]);
}

#[test]
fn a_masked_value_does_not_reach_a_dead_letter_through_any_packing() {
    let job = Job::new(&format!(
        "[parse]\ncompression = 'gzip'\nembedded_json = ['$value', 'user']\nnan = 'null'\n\
         [shape]\nmask = 'user.email'\n{FILES}time_field = 'at'\n"
    ));
    let user = json!(r#"{"email":"ada@example.com"}"#);
    let value = json!(format!(r#"{{"at":"never","v":NaN,"user":{user}}}"#)).to_string();
    run(&job, "--set files.path={time:%F}", &[&gzip(value.as_bytes())]);
    let dead_letters = job.local_lines("dead-letters.jsonl");
    let stored = BASE64_STANDARD.decode(dead_letters[0]["value_base64"].as_str().unwrap()).unwrap();
    let mut unpacked = String::new();
    GzDecoder::new(&stored[..]).read_to_string(&mut unpacked).unwrap();
    assert_eq!(unpacked, r#"{"at":"never","v":null,"user":{"email":"***"}}"#);

    job.local(
        "--envelope --set files.path={time:%F} --set files.time_field=$timestamp",
        &dead_letters,
    );
    assert_eq!(FileTree::read(&job.path("out/files")).lines(), [unpacked]);
}

#[test]
fn an_error_says_what_the_message_looks_like_and_quotes_none_of_it() {
    let utf16 = Vec::from_iter("{\"a\":\"SECRET\"}".encode_utf16().flat_map(u16::to_le_bytes));
    let glue = [&[3, 0][..], &[0x47; 16], b"\x0cSECRET"].concat();
    let cases: [(&[u8], &str, &str); 19] = [
        (&gzip(b"SECRET"), "gzip", "compression = \"gzip\""),
        (&zstd(b"SECRET"), "zstd", "compression = \"zstd\""),
        (br#""{\"a\":\"SECRET\"}""#, "JSON within a JSON string", "embedded_json = \"$value\""),
        (br#""SECRET""#, "a JSON string", "format = \"text\""),
        (br#"[{"a":"SECRET"}]"#, "a JSON array", "split = \"$array\""),
        (b"{\"a\":1}\r\n{\"a\":\"SECRET\"}", "several lines of JSON", "split = \"$lines\""),
        (br#"{"SECRET":NaN}"#, "JSON with NaN", "nan = \"null\""),
        (b"\0\0\0\0\x07\x0cSECRET", "Avro behind", "format = \"avro\""),
        (b"\0\0\0\0\x07\0\x0a\x06SECRET", "Protobuf behind", "format = \"protobuf\""),
        (b"Obj\x01SECRET", "an Avro container", "format = \"avro\""),
        (b"\xc3\x0112345678\x0cSECRET", "Avro's single-object", "format = \"avro\""),
        (&glue, "data behind the header of AWS Glue", "format = \"avro\""),
        (b"\x08\x96\x01\x12\x06SECRET", "Protobuf;", "format = \"protobuf\""),
        (b"1;SECRET;2,5\n2;b;3", "CSV", "format = \"csv\"` and `delimiter = \";\""),
        (b"<a>SECRET</a>", "XML", "format = \"text\""),
        (&utf16, "UTF-16", "format = \"bytes\""),
        (b"{\"SECRET\":\"caf\xe9\"}", "text in another encoding", "format = \"bytes\""),
        (b"Hello, dear SECRET", "plain text", "format = \"text\""),
        (b"\x89PNG\x1a\0SECRET", "binary data", "format = \"bytes\""),
    ];
    let job = Job::new(FILES);
    run(&job, "", &cases.map(|(value, ..)| value));
    let errors = job.local_errors();
    assert_eq!(errors.len(), cases.len());
    for (error, (_, what, setting)) in errors.iter().zip(cases) {
        let (_, advice) = error.split_once("It looks like ").expect(error);
        assert!(advice.starts_with(what) && advice.contains(&format!("`{setting}`")), "{error}");
        assert!(!error.contains("SECRET"), "{error}");
    }

    // Damaged messages of the right format get no advice.
    run(&job, "", &[b"{\"a\":1,", b"{\"a\":1,\"b\":2,\"c\":x}"]);
    assert!(job.local_errors().iter().all(|error| !error.contains("looks like")));
    job.write("in.avsc", &Value::from("boolean").to_string());
    let as_avro = "--set parse.format=avro --set parse.schema=in.avsc";
    run(&job, as_avro, &[b"{\"a\":1}", b"\0\0\0\0\x07{\"a\":1}", b"\x07\x07\x07"]);
    assert_errors(&job, &["looks like a JSON object", "looks like JSON behind", "is not Avro"]);
    assert!(!job.local_errors()[2].contains("looks like"));
}
