//! Tests of Parquet files from CSV and from raw messages, as pyarrow reads them, and of keys whose
//! format differs from that of the values.

use std::fs;

use serde_json::json;

use super::{AvroJob, clients, python, record, sink};
use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, stdout_of};

/// Returns each column's type and values in the Parquet file of local mode, as Python prints them.
fn columns(job: &Job) -> Vec<String> {
    let printed = stdout_of(python("print_columns.py").arg(job.path("out/files/p")));
    printed.lines().map(str::to_owned).collect()
}

#[test]
fn typed_csv_columns_are_typed_in_parquet() {
    let job = Job::new(&format!(
        "[parse]\nformat = 'csv'\ncolumns = ['Zip Code', 'n', 'sum', 'ratio', 'ok', 'day', 'at']\n\
         types = {{ n = 'long', sum = 'decimal(10,2)', ratio = 'double', ok = 'boolean', day = 'date', at = 'timestamp' }}\n{}",
        sink("p", "parquet", "types = 'declared'")
    ));
    job.local(
        "",
        &["007,9007199254740993,19.9,0.5,yes,2024-05-06,2024-05-06T11:54:00Z", "x,,,,,,"],
    );
    assert_eq!(
        columns(&job),
        [
            "Zip Code string ['007', 'x']",
            "n int64 [9007199254740993, None]",
            "sum decimal128(10, 2) ['19.90', None]",
            "ratio double [0.5, None]",
            "ok bool [True, None]",
            "day date32[day] ['2024-05-06', None]",
            "at timestamp[us, tz=UTC] ['2024-05-06 11:54:00+00:00', None]",
        ]
    );
}

#[test]
fn a_parquet_archive_has_every_byte_of_its_messages() {
    let job = Job::new(&format!("[parse]\nformat = 'bytes'\n{}", sink("p", "parquet", "")));
    let headers = json!([["a", "/w=="], ["b", null], ["a", ""]]);
    job.local(
        "--envelope",
        &[
            json!({ "key": "", "value_base64": "AP8=", "timestamp": 1001, "headers_base64": headers }),
            json!({ "value": null, "timestamp": null }),
        ],
    );
    let values = Vec::from_iter(columns(&job).into_iter().map(|line| {
        let (name, _) = line.split_once(' ').unwrap();
        format!("{name}{}", &line[line.find(" [").unwrap()..])
    }));
    assert_eq!(
        values[1..],
        [
            "partition [0, 0]",
            "offset [0, 1]",
            "timestamp ['1970-01-01 00:00:01.001000+00:00', None]",
            "key [b'', None]",
            r"value [b'\x00\xff', None]",
            r"headers [[{'name': 'a', 'value': b'\xff'}, {'name': 'b', 'value': None}, {'name': 'a', 'value': b''}], []]",
        ]
    );
}

#[test]
fn keys_from_the_registry_are_decoded_whatever_the_values_are() {
    let AvroJob { job, url, _registry } = AvroJob::new(
        "[dedup]\nkey = '$key.id'\n[files]\nurl = 'file://./data'\npath = 'k={field:$key.id}'",
    );
    let settings = fs::read_to_string(job.path("job.toml")).unwrap();
    job.write("job.toml", &settings.replace("'avro'", "'bytes'"));
    Topic::create(&job.name, 1);
    let messages = [1, 2, 1].map(|id| json!([{ "id": id }, "v"]));
    let key = record("K", &[("id", json!("long"))]);
    let plan = json!({ "key": key, "value": "string", "messages": messages });
    job.write("plan.json", &plan.to_string());
    clients(&["send-keyed", &url, &job.name, job.path("plan.json").to_str().unwrap()]);

    assert_eq!(job.run_to_end()["duplicates"], 1);
    let files = FileTree::read(&job.path("data"));
    assert_eq!(Vec::from_iter(files.data().map(|(name, _)| &name[..4])), ["k=1/", "k=2/"]);
}
