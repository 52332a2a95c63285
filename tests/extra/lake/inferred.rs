//! Tests of Parquet and Avro files whose columns are inferred from JSON.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use super::readers::run_queries;
use super::{clients, read, rows, sink};
use crate::support::kafka::Topic;
use crate::support::submitted::SHORT_SESSION;
use crate::support::{Job, Process, under_load, wait_until};

/// Runs a query in DuckDB, in which `t` is the Parquet files in a folder. Returns each row as text.
fn duckdb(job: &Job, folder: &str, query: &str) -> Vec<String> {
    let output = clients(&["duckdb", job.path(folder).to_str().unwrap(), query]);
    output.lines().map(str::to_owned).collect()
}

/// Returns a row with only its values that are not null.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let present = members.iter().filter(|(_, value)| !value.is_null());
            present.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

#[test]
fn a_table_stays_readable_while_later_workers_meet_new_fields_and_types() {
    let job = Job::new(&[sink("parquet", "parquet", ""), sink("avro", "avro", "")].concat());
    let topic = Topic::create(&job.name, 1);
    // Each record is written by a new worker, which knows the earlier columns only from the store.
    for record in [
        r#"{"id":1,"price":1,"code":7,"note":null,"tags":[],"user":{"Name":"a"},"at":"2031-03-09T12:00:00+02:00"}"#,
        r#"{"id":9007199254740993,"price":1.5,"code":"x7","note":"n","tags":["t"],"user":{"name":"b","e-mail":"m"}}"#,
        r#"{"id":9007199254740995,"price":12345678901234567.89,"tags":[1,"u"],"at":"soon"}"#,
    ] {
        topic.send(0, [record]);
        assert_eq!(job.run_to_end()["dead_letters"], 0);
    }

    let columns = "id, price, CAST(price_decimal AS STRING), code, code_string, note, \
                   array_to_string(tags, '+'), array_to_string(tags_array_of_json, '+'), \
                   t.user.name, t.user.e_mail, CAST(epoch(t.at) AS BIGINT), at_string";
    let expected = [
        "1 1.0 None 7.0 None None None None a None 1930816800 None",
        "9007199254740993 1.5 None None x7 n t None b m None None",
        "9007199254740995 None 12345678901234567.890000000000000000 None None None None 1+\"u\" None None None soon",
    ];
    assert_eq!(
        duckdb(&job, "data/parquet", &format!("SELECT {columns} FROM t ORDER BY id")),
        expected
    );

    let columns = columns.replace("array_to_string", "array_join").replace("epoch", "unix_seconds");
    let select = |table: &str| format!("SELECT {columns} FROM {table} t ORDER BY id");
    let folder = job.path("data/parquet").display().to_string();
    let view = format!(
        "CREATE TEMPORARY VIEW merged USING parquet OPTIONS (path '{folder}', mergeSchema true)"
    );
    // The sample is the last record alone, so the other columns must come from `_columns`.
    let ddl = |flags: &str| job.report(&format!("schema --newest 1 {flags}"))["ddl"].take();
    let queries = [
        json!({ "statements": view, "select": select("merged") }),
        json!({ "statements": ddl("--sink parquet --ddl hive --table by_hive"), "select": select("by_hive") }),
        json!({ "statements": ddl("--sink avro --ddl spark --table avro_files"), "select": select("avro_files") }),
    ];
    assert_eq!(run_queries(&job, &queries), [expected; 3]);
}

#[test]
fn awkward_json_lands_in_one_file_with_nothing_lost() {
    let job = Job::new(&[sink("parquet", "parquet", ""), sink("avro", "avro", "")].concat());
    let deep = (0..40).fold(json!(1), |inner, _| json!({ "d": inner }));
    let input = [
        r#"{"n":1,"Url":"a","url":"b","twice":1,"twice":2,"":true,"2xx":3,"a.b":"c","a_b":"d"}"#.to_owned(),
        r#"{"n":1.5,"URL":"c","on":"2031-03-09","items":[{"q":1},null,{"r":[[],[2]]}],"_extra":"own"}"#.to_owned(),
        json!({ "by_day": { "2031-03-09": 1 }, "deep": deep }).to_string(),
        "{}".to_owned(),
    ];
    assert_eq!(job.local("", &input)["dead_letters"], 0);

    let files = read(&job.path("out/files"));
    assert_eq!(files.len(), 2);
    let rest = (0..28).fold(json!(1), |inner, _| json!({ "d": inner })).to_string();
    let deep = (0..12).fold(json!(rest), |inner, _| json!({ "d": inner }));
    let by_day = [json!([["2031-03-09", 1.0]]), json!({ "2031-03-09": 1.0 })];
    for (format, by_day) in ["parquet", "avro"].into_iter().zip(by_day) {
        assert_eq!(
            Vec::from_iter(rows(&files, format).into_iter().map(without_nulls)),
            [
                json!({ "n": 1.0, "Url": "a", "url_string": "b", "twice": 2.0, "_": true, "_2xx": 3.0, "a_b_string": "c", "a_b": "d" }),
                json!({ "n": 1.5, "Url": "c", "on": "2031-03-09", "items": [{ "q": 1.0 }, null, { "r": [[], [2.0]] }], "_extra_string": "own" }),
                json!({ "by_day": by_day, "deep": deep }),
                json!({}),
            ]
        );
    }
}

#[test]
fn endless_keys_cost_few_files_and_a_bounded_number_of_columns() {
    let job = Job::new(&sink("parquet", "parquet", ""));
    let topic = Topic::create(&job.name, 1);
    let record = |id: i64| json!({ "id": id, "seen": { format!("k{id}"): id } });
    // The first file makes `seen` a struct, which the second fills up.
    for ids in [0..2, 2..1500, 1500..3000] {
        topic.send(0, ids.map(record));
        job.run_to_end();
    }
    topic.send(0, [json!({ "id": 3000, "late": "x" })]);
    job.run_to_end();

    assert_eq!(fs::read_dir(job.path("data/parquet")).unwrap().count(), 4);
    let value = "coalesce(to_json(seen)->>('k' || id), seen._extra->>('k' || id))::DOUBLE";
    let query = format!("SELECT count_if({value} = id), count(seen._extra), max(late) FROM t");
    assert_eq!(duckdb(&job, "data/parquet", &query), ["3000 2500 x"]);
}

#[test]
fn two_workers_agree_on_columns_through_a_kill_and_a_repair() {
    let job = Job::new(&format!(
        "[files]\nurl = 'file://./data'\nformat = 'parquet'\npath = 'all'\nroll_age = '300ms'\nprovenance = true\n{SHORT_SESSION}"
    ));
    let topic = Topic::create(&job.name, 2);
    let mut workers = [job.start("run --json"), job.start("run --json")];
    let has_one_partition = |worker: &Process| {
        let log = worker.log();
        log.lines()
            .rfind(|line| line.contains("reading"))
            .is_some_and(|line| line.contains("[0]") || line.contains("[1]"))
    };
    wait_until("each worker has one partition", || workers.iter().all(has_one_partition));

    // `code` is a number in one partition and a string in the other, and new fields keep coming.
    let send = |round: i64| {
        for (partition, code) in [(0, json!(round)), (1, json!(format!("c{round}")))] {
            let id = 2 * round + i64::from(partition);
            topic.send(
                partition,
                [json!({ "id": id, "code": code, format!("f{}", round / 10): id })],
            );
        }
    };
    let is_past = |offsets: &[i64]| {
        let committed = topic.committed(&job.name);
        committed.iter().zip(offsets).all(|(now, before)| *now > before + 10)
    };
    let rounds = under_load(Duration::from_millis(50), send, || {
        wait_until("both workers commit", || is_past(&[0, 0]));
        assert!(workers.iter().any(|worker| worker.log().contains("`code` another type")));
        workers[0] = job.start("run --json");
        let at_kill = topic.committed(&job.name);
        wait_until("both partitions go on", || is_past(&at_kill));
    });
    workers.into_iter().for_each(|worker| drop(worker.terminate()));
    job.run_to_end();

    let check = || {
        let files = read(&job.path("data"));
        let mut found = Vec::from_iter(rows(&files, "all/").into_iter().map(without_nulls));
        found.sort_by_key(|row| row["id"].as_i64());
        assert_eq!(found.len() as i64, 2 * rounds);
        let columns = match found[0].get("code") {
            Some(_) => ["code", "code_string"],
            None => ["code_double", "code"],
        };
        for (id, row) in (0i64..).zip(found) {
            let round = id / 2;
            let code = if id % 2 == 0 { json!(round as f64) } else { json!(format!("c{round}")) };
            let right = json!({
                "id": id, columns[id as usize % 2]: code, format!("f{}", round / 10): id as f64,
                "_topic": job.name, "_partition": id % 2, "_offset": round,
            });
            assert_eq!(row, right);
        }
        job.report("audit --deep");
    };
    check();

    // The first file was written when the table had fewer columns than it has now.
    let files = fs::read_dir(job.path("data/all")).unwrap();
    fs::remove_file(files.map(|entry| entry.unwrap().path()).min().unwrap()).unwrap();
    assert_eq!(job.report("replay --missing --execute")["rebuilt"].as_array().unwrap().len(), 1);
    check();
}

#[test]
fn a_new_column_does_not_part_the_elements_of_a_message() {
    let job = Job::new(&format!("[parse]\nsplit = '$array'\n{}", sink("all", "avro", "")));
    let topic = Topic::create(&job.name, 1);
    // These are enough for the first file to begin to be written, which fixes its columns.
    topic.send(0, (0..4).map(|id| json!([{ "id": id, "text": "x".repeat(100_000) }])));
    topic.send(0, [json!([{ "id": 4 }, { "id": 5, "new": true }])]);
    job.run_to_end();

    let files = read(&job.path("data"));
    assert_eq!(Vec::from_iter(files.values().map(|file| file.rows.len())), [4, 2]);
    files.keys().for_each(|name| fs::remove_file(job.path("data").join(name)).unwrap());
    assert_eq!(job.report("replay --missing --execute")["rebuilt"].as_array().unwrap().len(), 2);
}

#[test]
fn a_table_keeps_its_columns_when_its_schema_setting_is_removed() {
    let job = Job::new("[files]\nurl = 'file://./data'\npath = 'all'\nformat = 'parquet'");
    job.write("s.avsc", &super::record("Row", &[("count", json!("int"))]).to_string());
    let topic = Topic::create(&job.name, 1);
    for command in ["run --until-end --set files.schema=s.avsc", "run --until-end"] {
        topic.send(0, [json!({ "count": 7 })]);
        job.report(command);
    }
    assert_eq!(rows(&read(&job.path("data")), "all/"), [&json!({ "count": 7 }); 2]);
}
