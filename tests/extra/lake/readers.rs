//! Tests that a table stays readable in Spark 3.5, Polars and pyarrow while its schema changes, and
//! that the DDL from `topology schema` works.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{AvroJob, clients, read, record, rows};
use crate::program;
use crate::support::kafka::Topic;
use crate::support::{Job, repository, stdout_of};

/// Runs the queries through `readers.py`, and returns the rows of each as text.
pub(super) fn run_queries(job: &Job, queries: &[Value]) -> Vec<Vec<String>> {
    job.write("queries.json", &json!(queries).to_string());
    let mut spark = Command::new(repository("scripts/stack"));
    spark
        .arg("spark")
        .arg(program("PYTHON"))
        .arg("-B")
        .arg(repository("tests/extra/lake/readers.py"));
    let answers = stdout_of(
        spark
            .arg("queries.json")
            .current_dir(job.path(""))
            .env("TZ", "UTC")
            .env("SPARK_LOCAL_IP", "127.0.0.1"),
    );
    serde_json::from_str(answers.lines().last().unwrap()).unwrap()
}

fn logical(base: &str, name: &str) -> Value {
    json!({ "type": base, "logicalType": name })
}

fn decimal(precision: u32) -> Value {
    json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": 2 })
}

/// Returns two versions of a schema. A Schema Registry would accept each change as compatible.
fn versions() -> [Value; 2] {
    let version = |count: &str, ratio: &str, price: u32, amount: &str| {
        record(
            "Order",
            &[
                ("id", json!("int")),
                ("count", json!(count)),
                ("ratio", json!(ratio)),
                ("price", decimal(price)),
                ("amount", json!(amount)),
                ("eventType", json!("string")),
                ("wake", logical("long", "time-micros")),
                ("at", logical("long", "timestamp-nanos")),
                (
                    "seen",
                    json!({ "type": "long", "connect.name": "io.debezium.time.MicroTimestamp" }),
                ),
                ("either", json!(["long", "string"])),
                ("wide", decimal(50)),
            ],
        )
    };
    [version("int", "float", 5, "long"), version("long", "double", 30, "double")]
}

#[test]
fn spark_and_polars_read_a_table_through_compatible_changes() {
    let sinks = ["parquet", "avro"].map(|format| {
        format!("[[files]]\nname = '{format}'\nurl = 'file://./data'\nformat = '{format}'\npath = '{format}/eventType={{field:eventType}}'\n")
    });
    let avro = AvroJob::new(&format!("[shape.add]\ncopy = 'record.price'\n{}", sinks.concat()));
    let job = &avro.job;
    Topic::create(&job.name, 1);
    let order = |id: i64, count: i64, price: &str, amount: Value, either: Value| {
        json!({ "id": id, "count": count, "ratio": 0.5, "price": { "decimal": price }, "amount": amount, "eventType": "new", "wake": 27_000_000_000i64,
            "at": 1_715_012_889_000_000_100i64, "seen": 631_152_000_000_000i64, "either": either, "wide": { "decimal": "1.00" } })
    };
    // Each version is written by a new worker, which knows the earlier columns only from the store.
    for (version, order) in [
        order(1, 1, "19.90", json!(7), json!(5)),
        order(2, 1 << 40, "12345678901234567.89", json!(7.5), json!("x")),
    ]
    .into_iter()
    .enumerate()
    {
        avro.send(&versions(), [(version, 0, order)]);
        assert_eq!(job.run_to_end()["dead_letters"], 0);
    }

    let ddl =
        |flags: &str| job.report(&format!("schema {flags}"))["ddl"].as_str().unwrap().to_owned();
    let columns = "id, count, ratio, price, copy, amount, amount_double, wake, at, seen, eventType";
    let select = |table: &str| format!("SELECT {columns} FROM {table} ORDER BY id");
    let folder = job.path("data/parquet").display().to_string();
    let view = format!(
        "CREATE TEMPORARY VIEW merged USING parquet OPTIONS (path '{folder}', mergeSchema true)"
    );
    let polars_columns = Vec::from_iter(
        columns.replace("eventType", "eventType_string").split(", ").map(str::to_owned),
    );
    let without_amount = "--sink avro --newest 9 --set shape.drop=amount";
    let answers = run_queries(
        job,
        &[
            json!({ "statements": view, "select": select("merged") }),
            json!({ "statements": ddl("--sink parquet --newest 9 --ddl hive --table by_hive"), "select": select("by_hive") }),
            json!({ "statements": ddl("--sink parquet --newest 9 --ddl spark --table by_spark"), "select": select("by_spark") }),
            json!({ "reader": "polars", "folder": folder, "columns": polars_columns }),
            json!({ "reader": "pyarrow", "folder": folder, "columns": ["id", "eventType"] }),
            json!({ "statements": ddl(&format!("{without_amount} --ddl spark --table avro_files")),
            "select": "SELECT id, count, either.member0, either.member1, hex(wide), eventType FROM avro_files ORDER BY id" }),
            json!({ "statements": ddl(&format!("{without_amount},either --ddl hive --table avro_by_hive")),
            "select": "SELECT id, count, hex(wide), eventType FROM avro_by_hive ORDER BY id" }),
        ],
    );
    let times = "07:30:00 2024-05-06T16:28:09.000000100Z 1990-01-01 00:00:00 new";
    let expected = [
        format!("1 1 0.5 19.90 19.90 7 None {times}"),
        format!("2 1099511627776 0.5 12345678901234567.89 12345678901234567.89 None 7.5 {times}"),
    ];
    answers[..4].iter().for_each(|answer| assert_eq!(*answer, expected));
    assert_eq!(answers[4], ["1 new", "2 new"]);
    assert_eq!(answers[5], ["1 1 5 None 64 new", "2 1099511627776 None x 64 new"]);
    assert_eq!(answers[6], ["1 1 64 new", "2 1099511627776 64 new"]);
}

#[test]
fn a_table_that_has_files_keeps_its_types_until_it_is_switched() {
    let job = Job::new(
        "[files]\nurl = 'file://./data'\npath = 'old'\nformat = 'parquet'\nschema = 's.avsc'",
    );
    job.write("s.avsc", &record("Row", &[("id", json!("int"))]).to_string());
    let topic = Topic::create(&job.name, 1);
    let run = |id: i64, flags: &str| {
        topic.send_ids(0, id..id + 1);
        job.report(format!("run --until-end {flags}").trim_end());
    };
    let types = |folder: &str| clients(&["types", job.path(folder).to_str().unwrap()]);
    // Commit 55acbe3 wrote files with the declared types, and no `_columns` folder.
    run(0, "--set files.types=declared");
    fs::remove_dir_all(job.path("data/_columns")).unwrap();
    run(1, "");
    assert_eq!(types("data/old"), "int32\nint32\n");
    // The ledger knows of files that were moved away.
    fs::remove_dir_all(job.path("data/_columns")).unwrap();
    fs::rename(job.path("data/old"), job.path("moved")).unwrap();
    run(2, "");
    run(3, "--set files.types=portable");
    assert_eq!(types("data/old"), "int32\nint64\n");
    run(4, "--set files.path=new");
    assert_eq!(types("data/new"), "int64\n");
    assert_eq!(rows(&read(&job.path("data")), "").len(), 3);
}

#[test]
fn a_table_of_several_kinds_of_record_has_all_their_columns() {
    let avro = AvroJob::new("[files]\nurl = 'file://./data'\nformat = 'parquet'");
    Topic::create(&avro.job.name, 1);
    let kinds = [
        record("Placed", &[("id", json!("long")), ("total", json!("double"))]),
        record("Cancelled", &[("id", json!("long")), ("why", json!("string"))]),
    ];
    avro.send(
        &kinds,
        [(0, 0, json!({ "id": 1, "total": 1.5 })), (1, 0, json!({ "id": 2, "why": "late" }))],
    );
    for format in ["parquet", "avro"] {
        let ddl =
            avro.job.text(&format!("schema --newest 9 --ddl hive --set files.format={format}"));
        assert!(ddl.contains("`id` BIGINT,\n  `total` DOUBLE,\n  `why` STRING\n"), "{ddl}");
    }
}
