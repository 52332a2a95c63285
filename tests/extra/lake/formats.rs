//! Tests that values reach Parquet and Avro files unchanged: every Avro type, mixed schema
//! versions, JSON with a given schema, and records that `[shape]` has changed.

use std::fs;

use serde_json::{Value, json};

use super::{AvroJob, clients, read, record, rows, sink};
use crate::support::cassandra::{CASSANDRA, KEYSPACE};
use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::{FileTree, Job, json};

#[test]
fn every_type_reaches_each_format_and_cassandra_exactly() {
    let kinds = ["parquet", "avro"]
        .into_iter()
        .flat_map(|format| ["snappy", "zstd", "gzip", "none"].map(|codec| (format, codec)));
    let sinks = kinds.map(|(format, codec)| {
        sink(&format!("{format}-{codec}"), format, &format!("compression = '{codec}'"))
    });
    let table =
        "[cassandra]\nhosts = ['127.0.0.1:9042']\ntable = 'tests.NAME'\nschema = 'schema.cql'\n";
    let avro =
        AvroJob::new(&format!("{table}{}{}", sink("lines", "jsonl", ""), String::from_iter(sinks)));
    let job = &avro.job;
    let columns = "price, fixed_price, raw, note, fixed_key, day, time_us, at_us, span, counts";
    let types = "price decimal, fixed_price decimal, raw blob, note text, fixed_key uuid, day date, time_us time, \
                 at_us timestamp, span duration, counts map<text, bigint>";
    job.write(
        "schema.cql",
        &format!("{KEYSPACE}\nCREATE TABLE tests.NAME (id bigint PRIMARY KEY, {types});"),
    );
    Topic::create(&job.name, 1);
    clients(&["send-every-type", &avro.url, &job.name]);
    assert_eq!(job.run_to_end()["dead_letters"], 0);
    let check = |folder: &str| {
        clients(&["check-every-type", job.path(folder).to_str().unwrap()]).lines().count()
    };
    assert_eq!(check("data"), 9);
    let codecs = read(&job.path("data")).into_values().map(|file| file.codec);
    assert!(codecs.eq([
        "deflate",
        "null",
        "snappy",
        "zstandard",
        "gzip",
        "uncompressed",
        "snappy",
        "zstd"
    ]));
    assert_eq!(
        CASSANDRA.texts(job, columns, "WHERE id = 0"),
        [
            r#"{"price": 19.9900, "fixed_price": 19.9900, "raw": "0xd31a00", "note": null, "fixed_key": "123e4567-e89b-12d3-a456-426614174000", "day": "1969-12-31", "time_us": "00:00:00.000001000", "at_us": "2031-03-09 23:59:59.123Z", "span": "1mo2d3s4ms", "counts": {"a": 1}}"#
        ]
    );
    assert_eq!(
        CASSANDRA.texts(job, "price, fixed_price", "WHERE id IN (1, 2)"),
        ["-0.0001", "12345678901234567890.1234"]
            .map(|exact| format!(r#"{{"price": {exact}, "fixed_price": {exact}}}"#))
    );
    job.report("audit --deep");

    // The same records must result from JSON input with a given schema.
    let again = Job::new(
        &["parquet", "avro"].map(|format| sink(format, format, "schema = 'all.avsc'")).concat(),
    );
    again.write("all.avsc", &clients(&["print-every-type"]));
    again.local("", &FileTree::read(&job.path("data/lines")).lines());
    assert_eq!(check(again.path("out/files").to_str().unwrap()), 2);

    job.write("typed.toml", &format!("name = 'NAME-typed'\nkafka = {{ brokers = '127.0.0.1:9092', topics = 'NAME' }}\nparse.registry = '{}'\n\
         files = {{ url = 'file://./typed', format = 'parquet', schema = 'typed.avsc' }}", avro.url));
    fs::rename(job.path("typed.toml"), job.path("job.toml")).unwrap();
    job.write(
        "typed.avsc",
        &job.start_example("typed_avro", "schema --newest 9 --json").report()["schema"].to_string(),
    );
    job.start_example("typed_avro", "run --until-end --json").report();
    let typed = json!({
        "id": 0, "price": "19.9900", "cents": -999.99, "raw": [211, 26, 0], "suit": "Clubs", "note": null,
        "at_us": "2031-03-09 23:59:59.123456+00:00", "at_ms": 1_930_867_199_123i64, "city": "Köln", "counts": 1,
    });
    assert_eq!(rows(&read(&job.path("typed")), "")[0], &typed);
}

/// Returns two versions of the schema `Click`. The second adds `country`, and widens `id`.
pub fn versions() -> [Value; 2] {
    let mut second = record(
        "Click",
        &[("id", json!("long")), ("page", json!("string")), ("country", json!("string"))],
    );
    second["fields"][2]["default"] = json!("unknown");
    [record("Click", &[("id", json!("int")), ("page", json!("string"))]), second]
}

pub fn click(id: i64, version: usize) -> Value {
    let mut click = json!({ "id": id, "page": format!("/{:x}", id.wrapping_mul(0x1e37_79b9_7f4a_7c15)).repeat(6) });
    if version == 1 {
        click["country"] = json!("DE");
    }
    click
}

#[test]
fn mixed_versions_share_files_which_are_audited_traced_and_rebuilt() {
    let avro = AvroJob::new(
        &["parquet", "avro"].map(|format| sink(format, format, "provenance = true")).concat(),
    );
    let job = &avro.job;
    Topic::create(&job.name, 1);
    avro.send(&versions(), (0..10_000).map(|id| (id as usize % 2, 0, click(id, id as usize % 2))));
    job.run_to_end();
    let check = |count: usize, version: fn(i64) -> usize| {
        let files = read(&job.path("data"));
        for (format, absent) in [("parquet", json!(null)), ("avro", json!("unknown"))] {
            let found = rows(&files, format);
            assert_eq!(found.len(), count);
            for (id, row) in (0..).zip(found) {
                let country = if version(id) == 1 { json!("DE") } else { absent.clone() };
                assert_eq!(
                    (&row["id"], &row["_offset"], &row["page"]),
                    (&json!(id), &json!(id), &click(id, 0)["page"])
                );
                assert_eq!(row.get("country").unwrap_or(&absent), &country);
            }
        }
        job.report("audit --deep");
        Vec::from_iter(files.into_keys())
    };
    assert_eq!(check(10_000, |id| id as usize % 2).len(), 2);

    // The second version appears after a file has begun, and a rebuild of that file has to arrive
    // at the same schema.
    let version =
        |id: i64| usize::from(if id < 10_000 { id % 2 == 1 } else { id % 10_000 == 9_999 });
    avro.send(&versions(), (10_000..40_000).map(|id| (version(id), 0, click(id, version(id)))));
    job.report("run --until-end --set files.avro.roll_size=600KiB");
    let names = check(40_000, version);
    assert!(names.len() < 12, "{names:?}");
    assert!(job.text("trace NAME:0:7").contains(".parquet"));
    names.iter().for_each(|name| fs::remove_file(job.path("data").join(name)).unwrap());
    job.failure("audit");
    job.report("replay --missing --execute");
    assert_eq!(check(40_000, version), names);

    job.report("replay --offsets NAME:0:5-6 --into file://./again");
    assert!(
        rows(&read(&job.path("again")), "parquet")
            .iter()
            .map(|row| &row["id"])
            .eq([5, 6].map(|id| json!(id)).iter())
    );
    for name in [names.first().unwrap(), names.last().unwrap()] {
        let path = job.path("data").join(name);
        let mut bytes = fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(path, bytes).unwrap();
        assert!(
            job.failure("audit --deep").to_string().contains(&format!("{name} cannot be unpacked"))
        );
    }
    fs::remove_file(job.path("data").join(&names[0])).unwrap();
    assert!(
        job.failure("replay --missing --execute --set files.avro.provenance=false")
            .to_string()
            .contains("would differ")
    );
}

#[test]
fn json_that_does_not_fit_costs_one_record_and_a_new_field_is_kept() {
    let given = "schema = 'given.avsc'";
    let sinks = [
        sink("kept", "parquet", given),
        sink("strict", "avro", &format!("{given}\non_unknown_field = 'reject'")),
    ];
    let job = Job::new(&sinks.concat());
    let user = record("User", &[("age", json!("int"))]);
    job.write(
        "given.avsc",
        &record("Click", &[("id", json!("long")), ("user", json!(["null", user]))]).to_string(),
    );
    let mismatches = [
        r#"{"id":"3"}"#,
        r#"{"id":4,"user":{"age":2147483648}}"#,
        r#"{"user":null}"#,
        r#"{"id":6.5}"#,
    ];
    let good = [
        r#"{"id":0}"#,
        r#"{"user":{"age":7},"id":1e0}"#,
        r#"{"id":2,"new":[1.50],"user":{"age":1,"a.b":true}}"#,
    ];
    Topic::create(&job.name, 1).send(0, good.iter().chain(&mismatches).chain(&[r#"{"id":7}"#]));
    job.report("run --until-end --set files.strict.on_unknown_field=drop");
    let files = read(&job.path("data"));
    let extra = r#"{"new":[1.50],"user.a\\.b":true}"#;
    let kept = [
        (0, json!(null), None),
        (1, json!({ "age": 7 }), None),
        (2, json!({ "age": 1 }), Some(extra)),
        (7, json!(null), None),
    ];
    let kept = kept.map(|(id, user, extra)| json!({ "id": id, "user": user, "_extra": extra }));
    assert_eq!((files.len(), rows(&files, "kept")), (2, Vec::from_iter(&kept)));
    assert_eq!(rows(&files, "strict")[2], &json!({ "id": 2, "user": { "age": 1 } }));
    let errors = read_dead_letters(&job.name)
        .into_values()
        .map(|dead_letter| header(&dead_letter, "rainband.error"));
    assert_eq!(
        Vec::from_iter(errors),
        [
            "the field `id` is \"3\", but its schema takes a whole number of 64 bits",
            "the field `user.age` is 2147483648, but its schema takes a whole number of 32 bits",
            "the field `id` is missing",
            "the field `id` is 6.5, but its schema takes a whole number of 64 bits",
        ]
    );
    assert_eq!(job.local("", &good)["dead_letters"], 1);
    assert_eq!(
        job.local_lines("dead-letters.jsonl")[0]["error"],
        "the field `new` is not in the schema"
    );
}

#[test]
fn avro_is_filtered_deduplicated_shaped_routed_and_partitioned_by_its_fields() {
    let settings = r#"
        [filter]
        drop = "record.user.name == 'test'"
        [dedup]
        key = ["user.name", "id"]
        [shape]
        mask = ["user.card", "items.pin", "labels.secret"]
        drop = ["at", "labels.junk"]
        rename = { "user.name" = "who" }
        add = { at = "timestamp(record.at) + duration('1h')", double = "record.id * 2", note = "record.id == 1 ? null : 'n'" }
        [files]
        url = "file://./data"
        format = "parquet"
        path = "{field:user.who}/{time:%F}"
        time_field = "at"
        when = "record.double < 6"
    "#;
    let avro = AvroJob::new(settings);
    let user = record("User", &[("name", json!("string")), ("card", json!(["long", "null"]))]);
    let fields = [
        ("id", json!("long")),
        ("at", json!({ "type": "long", "logicalType": "timestamp-millis" })),
        ("user", user),
        ("payer", json!("User")),
        ("items", json!({ "type": "array", "items": record("Item", &[("pin", json!("int"))]) })),
        ("labels", json!({ "type": "map", "values": "string" })),
    ];
    let order = |id: i64, name: &str, card: Option<i64>| {
        let user = json!({ "name": name, "card": card });
        let labels = json!({ "junk": "j", "secret": "s" });
        (
            0,
            0,
            json!({ "id": id, "at": 1_930_867_199_000i64, "user": user, "payer": user, "items": [{ "pin": 1 }, { "pin": 2 }], "labels": labels }),
        )
    };
    Topic::create(&avro.job.name, 1);
    let orders = [
        order(0, "a/b", Some(4)),
        order(0, "a/b", None),
        order(1, "a/b", None),
        order(2, "test", None),
        order(3, "c", None),
    ];
    avro.send(&[record("Order", &fields)], orders);
    let report = avro.job.run_to_end();
    assert_eq!(
        ["duplicates", "dropped", "dead_letters", "files"].map(|key| report[key].as_i64().unwrap()),
        [1, 2, 0, 1]
    );
    let shaped = |id: i64, card: Option<i64>, note: Option<&str>| {
        json!({
            "id": id, "at": "2031-03-10 00:59:59+00:00", "double": id * 2, "note": note, "labels": [["secret", "***"]],
            "user": { "who": "a/b", "card": card.map(|_| "***") }, "payer": { "name": "a/b", "card": card },
            "items": [{ "pin": "***" }, { "pin": "***" }],
        })
    };
    let files = read(&avro.job.path("data"));
    assert_eq!(
        rows(&files, "a%2Fb/2031-03-10/"),
        [&shaped(0, Some(4), Some("n")), &shaped(1, None, None)]
    );
    avro.job.report("replay --offsets NAME:0:0-0 --into file://./again --set files.format=avro");
    assert_eq!(
        rows(&read(&avro.job.path("again")), "")[0]["payer"],
        shaped(0, Some(4), None)["payer"]
    );
    assert!(
        avro.job
            .text("schema --newest 10 --ddl hive --set files.path=all")
            .contains("`user` STRUCT<`who`: STRING, `card`: STRING>")
    );
    assert_eq!(
        json(&avro.job.text("audit --json"))["topics"][0]["dropped"],
        json!({ "dedup": 1, "filter": 1, "files-when": 1 })
    );
}

#[test]
fn many_busy_folders_stay_within_memory_by_smaller_row_groups() {
    let job = Job::new(
        "[worker]\nmemory = '32MiB'\n[files]\nurl = 'file://./data'\nformat = 'parquet'\nschema = 's.avsc'\npath = '{field:k}'",
    );
    job.write(
        "s.avsc",
        &record("Row", &[("id", json!("long")), ("k", json!("int")), ("text", json!("string"))])
            .to_string(),
    );
    let text = |id: i64| {
        String::from_iter(
            std::iter::repeat_with({
                let mut rng = fastrand::Rng::with_seed(id as u64);
                move || rng.lowercase()
            })
            .take(3000),
        )
    };
    job.local(
        "",
        &Vec::from_iter((0..4000).map(|id| json!({ "id": id, "k": id % 3, "text": text(id) }))),
    );
    let files = read(&job.path("out/files"));
    assert!(
        files.len() == 3 && files.values().all(|file| file.groups > Some(2)),
        "{:?}",
        files.keys()
    );
    let found = rows(&files, "");
    assert!(
        found.len() == 4000
            && found.iter().all(|row| row["text"] == text(row["id"].as_i64().unwrap()))
    );
}
