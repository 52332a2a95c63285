//! Tests of a Cassandra table for each topic, and of change streams that are applied to Cassandra
//! tables, on a server and in local mode. `tests/extra` has the same for SQL, and for a real Debezium.

use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, KEYSPACE, job_with_table};
use crate::support::changes::{DEBEZIUM, Event, UNCHANGED, column, usual_changes};
use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::{FileTree, Job, wait_until};

const HOSTS: &str = "[cassandra]\nhosts = ['127.0.0.1:9042']\n";

/// Returns the rows of the table whose name is the job's followed by `suffix`.
fn rows_of(job: &Job, suffix: &str) -> Vec<String> {
    let mut rows = CASSANDRA.texts_of(&format!("{}{suffix}", job.name), "id", "");
    rows.sort();
    rows
}

#[test]
fn each_topic_has_its_own_table_and_a_late_topic_waits_for_it() {
    let job = Job::new(&format!(
        "pattern = 'NAME\\.shop\\..*'\n{HOSTS}table = 'tests.NAME_{{topic:last}}'\nschema = 'schema.cql'"
    ));
    job.write(
        "schema.cql",
        &format!("{KEYSPACE}\nCREATE TABLE tests.NAME_a_b (id int PRIMARY KEY);"),
    );
    let create = |last: &str| Topic::create(&format!("{}.shop.{last}", job.name), 1);
    job.start("validate").exits(0, &[]);
    let first = create("A-b");
    first.send_ids(0, 0..2);
    let mut worker = job.start("run --json");
    wait_until("the first topic is written", || first.has_no_lag(&job.name));

    let late = create("late");
    late.send_ids(0, 5..7);
    job.start("validate").exits(1, &["has no table", "_late"]);
    worker.await_log("has no table");
    CASSANDRA.execute(&job, "CREATE TABLE NAME_late (id int PRIMARY KEY)");
    wait_until("the late topic is written", || late.has_no_lag(&job.name));
    assert_eq!(worker.terminate()["dead_letters"], 0);
    assert_eq!(rows_of(&job, "_a_b"), [r#"{"id": 0}"#, r#"{"id": 1}"#]);
    assert_eq!(rows_of(&job, "_late"), [r#"{"id": 5}"#, r#"{"id": 6}"#]);

    CASSANDRA.execute(&job, "TRUNCATE NAME_late");
    job.report("replay --offsets NAME.shop.late:0:1-1");
    assert_eq!(rows_of(&job, "_late"), [r#"{"id": 6}"#]);

    create("a_B").send_ids(0, 9..10);
    job.start("validate").exits(2, &["would both go to the table"]);
    job.start("run --until-end").exits(1, &["would both go to the table"]);
    assert_eq!(rows_of(&job, "_a_b").len(), 2);
}

#[test]
fn a_job_is_recognized_when_its_table_gets_a_placeholder() {
    let job = job_with_table("id int PRIMARY KEY", "");
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..1);
    job.run_to_end();
    topic.send_ids(0, 1..2);
    job.report("run --until-end --set cassandra.table=tests.{topic}");
    assert_eq!(rows_of(&job, "").len(), 2);
}

#[test]
fn local_mode_makes_each_topics_table_from_one_statement() {
    let job = Job::new(&format!(
        "pattern = 'db.*'\n{HOSTS}table = 'k.{{topic}}'\nschema = 'schema.cql'\n\
         [sql]\nurl = 'postgres://127.0.0.1:15432/tests'\nusername = 'etl'\ntable = 'copy.{{topic:last}}'"
    ));
    job.write("schema.cql", "CREATE TABLE k.{topic} (id int PRIMARY KEY);");
    let line =
        |topic: &str, id: i64| json!({ "topic": topic, "value": format!(r#"{{"id":{id}}}"#) });
    job.local("--envelope", &[line("db.Orders", 1), line("db.order-lines", 2)]);
    assert_eq!(job.local_lines("tables/k.db_orders.jsonl"), [json!({ "id": 1 })]);
    assert_eq!(job.local_lines("tables/k.db_order_lines.jsonl"), [json!({ "id": 2 })]);
    let sent = job.local_lines("sent/sql.jsonl");
    assert!(sent.contains(&json!({ "table": "copy.Orders", "row": { "id": 1 } })), "{sent:?}");
    assert!(sent.contains(&json!({ "table": "copy.order_lines", "row": { "id": 2 } })));

    job.write("input.jsonl", &format!("{}\n{}\n", line("db1.orders", 1), line("db2.orders", 2)));
    job.start("local --input input.jsonl --out out --envelope")
        .exits(1, &["in `sql`, the topics", "would both go to the table `copy.orders`"]);
    job.start("validate --offline --set sql.table={topic:first}").exits(2, &["`{topic:last}`"]);
}

fn change_job(columns: &str, settings: &str) -> Job {
    job_with_table(columns, &format!("{settings}\n{DEBEZIUM}"))
}

fn run_locally(job: &Job, flags: &str, events: &[Event]) -> Vec<Value> {
    job.local(&format!("--envelope {flags}"), &Vec::from_iter(events.iter().map(Event::line)));
    job.local_lines(&format!("tables/tests.{}.jsonl", job.name))
}

#[track_caller]
fn stops_at(event: &Event, columns: &str, settings: &str, reason: &str) {
    let job = change_job(columns, settings);
    job.write("input.jsonl", &format!("{}\n", event.line()));
    job.start("local --input input.jsonl --out out --envelope").exits(1, &[reason]);
}

#[test]
fn changes_leave_the_current_rows_also_after_a_resend() {
    let job = change_job(
        r#"id int PRIMARY KEY, name text, body text, "_op" text"#,
        "on_null = 'skip'\ncolumns = { body = 'big' }",
    );
    let expected = [
        json!({ "id": 1, "name": null, "body": "large" }),
        json!({ "id": 3, "name": "back", "body": "new" }),
        json!({ "id": 5, "name": "moved", "body": "small" }),
    ];
    let topic = Topic::create(&job.name, 1);
    let changes = usual_changes();
    topic.send_events(0, &changes);
    assert_eq!(job.run_to_end()["dead_letters"], 1);
    assert_eq!(CASSANDRA.rows(&job, "id, name, body"), expected);
    let error = header(&read_dead_letters(&job.name)[&11], "rainband.error");
    assert!(error.contains("REPLICA IDENTITY FULL"), "{error}");

    topic.send_events(0, &changes[4..]);
    job.run_to_end();
    assert_eq!(CASSANDRA.rows(&job, "id, name, body"), expected);

    let mut local = run_locally(&job, "", &changes);
    let operations =
        local.iter_mut().map(|row| row.as_object_mut().unwrap().remove("_op").unwrap());
    assert_eq!(Vec::from_iter(operations), ["u", "c", "c"]);
    assert_eq!(local, expected);
}

#[test]
fn an_old_change_that_is_replayed_undoes_no_later_change() {
    let job = change_job("id int PRIMARY KEY, n int", "");
    let row = |id: i64, n: Value| json!({ "id": id, "n": n });
    let topic = Topic::create(&job.name, 1);
    let mut changes = Vec::from_iter((1..=3).map(|id| Event::insert(row(id, json!(0.5)))));
    changes.extend([Event::update(row(1, json!(7))), Event::delete(2)]);
    topic.send_events(0, &changes);
    assert_eq!(job.run_to_end()["dead_letters"], 3);

    job.report("replay --dead-letters --set cassandra.columns.n=id");
    assert_eq!(CASSANDRA.rows(&job, "id, n"), [row(1, json!(7)), row(3, json!(3))]);
}

#[test]
fn a_truncate_stops_the_worker_until_it_can_be_applied() {
    let job = change_job("id int PRIMARY KEY", "");
    let insert = |id: i64| Event::insert(json!({ "id": id }));
    let changes = [insert(1), insert(2), Event::truncate(), insert(2), insert(3)];
    let topic = Topic::create(&job.name, 1);
    topic.send_events(0, &changes);
    job.start("run --until-end").exits(1, &["was truncated", "on_truncate = \"apply\""]);
    assert!(rows_of(&job, "").contains(&r#"{"id": 1}"#.to_owned()));

    let apply = "--set cassandra.on_truncate=apply";
    job.report(&format!("run --until-end {apply}"));
    let expected = [json!({ "id": 2 }), json!({ "id": 3 })];
    assert_eq!(CASSANDRA.rows(&job, "id"), expected);
    assert_eq!(run_locally(&job, apply, &changes), expected);

    topic.grow(2).send_events(1, &[Event::truncate()]);
    job.start(&format!("run --until-end {apply}")).exits(1, &["Several partitions"]);
    job.report("run --until-end --set cassandra.on_truncate=skip");
    assert_eq!(CASSANDRA.rows(&job, "id"), expected);
}

#[test]
fn a_table_or_a_setting_that_would_lose_changes_stops_with_the_reason() {
    let insert = Event::insert(json!({ "id": 1, "city": "Oslo", "at": 1_900_000_000 }));
    let stops = |columns, settings, reason| stops_at(&insert, columns, settings, reason);
    let by_city = "city text, id int, PRIMARY KEY (city, id)";
    stops(by_city, "", "have the key (id), but their table has the key (city, id)");
    stops("city text PRIMARY KEY, id int", "", "their table has the key (city)");
    stops("id int PRIMARY KEY", "columns.id = 'after.id'", "without `after.`");
    stops("id int PRIMARY KEY", "columns.id = 'at'", "their table has the key (id from `at`)");
    stops("id int PRIMARY KEY", "when = 'has(record._position)'", "reads `_position`");
    stops("id int PRIMARY KEY", "when = 'message.offset >= 0'", "reads `message`");
    stops("id text PRIMARY KEY", "[shape]\nmask = ['id']", "masks the key column");
    stops("id int PRIMARY KEY", "timestamp = 'field:at'", "`timestamp` names a field");
    for shape in [
        "[shape]\nadd.id = 'string(record.id % 2)'",
        "[shape]\nadd.id = 'string(record.id) + record.city'",
        "[shape]\nadd.id = 'string(record.id + message.offset)'",
        "[shape]\ndrop = 'id'\nrename.city = 'id'",
        "[shape]\nkeep = ['city']\nrename.city = 'id'",
    ] {
        stops("id text PRIMARY KEY", shape, "more than a copy or a hash");
    }
    let filter = "[filter]\nkeep = \"record._op in ['d', 't'] || record.city == 'Oslo'\"";
    stops("id int PRIMARY KEY", filter, "`filter.keep` reads `city`");
    let when = "when = \"record._op in ['d', 't'] || record.city == 'Oslo'\"";
    stops("id int PRIMARY KEY", when, "takes out of the filter");
    stops("id int PRIMARY KEY, town text", "", "If the source has renamed a column");

    let events = [insert.clone(), Event::delete(1), Event::tombstone(1)];
    let history =
        change_job(r#"id int, "_op" text, PRIMARY KEY (id, "_op")"#, "on_change = 'write'");
    assert_eq!(run_locally(&history, "", &events).len(), 2);
    for renamed in ["columns = { user = 'id' }", "[shape]\nrename = { id = 'user' }"] {
        let job = change_job("user int PRIMARY KEY", renamed);
        assert_eq!(run_locally(&job, "", &events[..1]), [json!({ "user": 1 })]);
        assert!(run_locally(&job, "", &events).is_empty());
    }
}

#[test]
fn base64_without_a_schema_is_bytes_and_never_a_number() {
    let job = change_job("id int PRIMARY KEY, price decimal, raw blob", "");
    let events = [
        Event::insert(json!({ "id": 1, "price": "1234" })),
        Event::insert(json!({ "id": 2, "price": 19.99, "raw": "0xAB" })),
    ];
    let rows = run_locally(&job, "", &events);
    assert_eq!(rows, [json!({ "id": 2, "price": 19.99, "raw": "0xd31001" })]);
    assert!(job.local_errors()[0].contains("schemas.enable=true"));

    let advice = "record.price == null ? null : double(record.price)";
    assert!(job.local_errors()[0].contains(advice));
    let job = change_job(
        "id int PRIMARY KEY, price decimal",
        &format!("[shape]\nadd.price = '{advice}'"),
    );
    assert_eq!(run_locally(&job, "", &events[..1])[0]["price"].as_f64(), Some(1234.0));

    let job = change_job("id int PRIMARY KEY, prices list<decimal>, raws list<blob>", "");
    let events = [
        Event::insert(json!({ "id": 1, "prices": ["1234"] })),
        Event::insert(json!({ "id": 2, "raws": ["0xAB"] })),
    ];
    let rows = run_locally(&job, "", &events);
    assert_eq!(rows, [json!({ "id": 2, "prices": null, "raws": ["0xd31001"] })]);
}

#[test]
fn every_form_of_a_key_is_compared_with_the_tables_key() {
    let insert = |key: &str| Event::insert(json!({ "id": 1, "n": 2 })).with_key(key);
    let columns = "id int PRIMARY KEY, n int";
    let shards = [r#"{"id":1,"shard":"a"}"#, r#"{"id":1,"shard":"b"}"#];
    stops_at(&insert(shards[0]), columns, "", "from `$key.shard`");
    stops_at(&insert("Struct{id=1,n=2}"), columns, "", "StringConverter");
    stops_at(&insert("2"), columns, "", "differs from their table's key column `id`");
    stops_at(&insert("1"), "id int, n int, PRIMARY KEY (id, n)", "", "a single value");

    let job = change_job(
        "id int, shard text, n int, PRIMARY KEY (id, shard)",
        "columns.shard = '$key.shard'",
    );
    let events = [insert(shards[0]), insert(shards[1]), Event::tombstone(1).with_key(shards[0])];
    assert_eq!(run_locally(&job, "", &events), [json!({ "id": 1, "shard": "b", "n": 2 })]);

    let job = change_job(columns, "");
    let events = [insert("1"), Event::tombstone(1).with_key("1")];
    assert_eq!(run_locally(&job, "", &events[..1]).len(), 1);
    assert!(run_locally(&job, "", &events).is_empty());
}

#[test]
fn a_tombstone_passes_the_same_steps_as_its_delete() {
    let schema = json!([column("id", "int32", "")]);
    let insert = |id: i64| Event::insert(json!({ "id": id }));
    let compacted = [insert(1), insert(2), Event::tombstone(1)];
    for events in [compacted.clone(), compacted.clone().map(|event| event.with_schema(&schema))] {
        for (columns, steps, rows) in [
            ("id text", "[shape]\nadd.id = 'sha256(string(record.id))'", 1),
            ("h text", "[shape]\ndrop = 'id'\nadd.h = 'sha256(string(record.id))'", 1),
            ("user int", "[dedup]\n[shape]\nrename.id = 'user'", 1),
            (
                "id text",
                "on_tombstone = 'delete'\n[shape]\nadd.id = \"'u' + string(record.id)\"",
                1,
            ),
            ("id int", "[filter]\ndrop = \"record._op == 'd'\"", 2),
            ("id int", "when = \"record._op != 'd'\"", 2),
        ] {
            let job = change_job(&format!("{columns} PRIMARY KEY"), steps);
            assert_eq!(run_locally(&job, "", &events).len(), rows, "{steps}");
            assert_eq!(job.local_errors(), [""; 0], "{steps}");
        }
    }

    let bucketed = change_job(
        "bucket int, pk text, PRIMARY KEY (bucket, pk)",
        "[shape]\ndrop = 'id'\nadd = { bucket = 'record.id % 2', pk = 'string(record.id)' }",
    );
    assert_eq!(run_locally(&bucketed, "", &compacted), [json!({ "bucket": 0, "pk": "2" })]);

    // This Base64 looks like hexadecimal.
    let insert = Event::insert(json!({ "id": "0x01" }));
    let events = [insert.clone(), Event { value: None, ..insert }];
    assert!(run_locally(&change_job("id blob PRIMARY KEY", ""), "", &events).is_empty());
}

#[test]
fn a_restart_before_a_tombstone_changes_neither_the_table_nor_the_files() {
    let job = change_job(
        "user int PRIMARY KEY",
        "[filter]\nkeep = \"record._op != 'd' || record.id == 1\"\n[dedup]\n[shape]\nrename.id = 'user'\n\
         [files]\nurl = 'file://./data'\npath = 'all'",
    );
    let topic = Topic::create(&job.name, 1);
    let insert = |id: i64| Event::insert(json!({ "id": id }));
    for events in [
        &[insert(1), insert(2), Event::delete(1)][..],
        &[Event::tombstone(1), Event::delete(2)],
        &[Event::tombstone(2)],
    ] {
        topic.send_events(0, events);
        assert_eq!(job.run_to_end()["dead_letters"], 0);
    }
    assert_eq!(CASSANDRA.rows(&job, "user"), [json!({ "user": 2 })]);
    assert_eq!(FileTree::read(&job.path("data")).lines().len(), 3);
    job.start("audit --deep").exits(0, &[]);
    let trace = job.text("trace NAME:0:3");
    assert!(trace.contains("`cassandra` took the tombstone"), "{trace}");
}

#[test]
fn an_update_that_lacks_a_value_creates_no_row() {
    let job = change_job("id int PRIMARY KEY, n int, big text", "");
    let row = |id: i64, n: i64, big: &str| json!({ "id": id, "n": n, "big": big });
    let earlier = [Event::insert(row(1, 0, "large")), Event::insert(row(2, 0, "large"))];
    let later = [
        Event::update(row(1, 1, UNCHANGED)),
        Event::delete(2),
        Event::update(row(2, 1, UNCHANGED)),
        Event::insert(row(3, 0, "large")),
        Event::update(row(3, 1, UNCHANGED)),
        Event::update(row(4, 1, UNCHANGED)),
    ];
    let topic = Topic::create(&job.name, 1);
    topic.send_events(0, &earlier);
    job.run_to_end();
    topic.send_events(0, &later);
    job.run_to_end();
    let expected = [row(1, 1, "large"), row(3, 1, "large")];
    assert_eq!(CASSANDRA.rows(&job, "id, n, big"), expected);
    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(Vec::from_iter(dead_letters.keys().copied()), [4, 7]);
    assert!(header(&dead_letters[&7], "rainband.error").contains("the table has no row"));
    assert_eq!(run_locally(&job, "", &[&earlier[..], &later].concat()), expected);
}

#[test]
fn a_column_that_only_one_side_has_is_reported() {
    let job = change_job("id int PRIMARY KEY, name text", "");
    let events = [json!({ "id": 1, "name": "a", "phone": "1" }), json!({ "id": 1 })];
    let lines = events.map(|row| format!("{}\n", Event::update(row).line()));
    job.write("input.jsonl", &lines.concat());
    job.start("local --input input.jsonl --out out --envelope")
        .exits(0, &["no column for the field `phone`", "no field for the column `name`"]);
}

#[test]
fn columns_whose_names_differ_only_in_case_are_kept_apart() {
    let job = change_job(r#"id int PRIMARY KEY, "Name" text, name text"#, "");
    let events = [
        Event::insert(json!({ "id": 1, "Name": "A", "name": "b" })),
        Event::update(json!({ "id": 1, "Name": UNCHANGED, "name": "c" })),
    ];
    assert_eq!(run_locally(&job, "", &events), [json!({ "id": 1, "Name": "A", "name": "c" })]);
}

#[test]
fn debeziums_types_have_their_values_in_any_zone() {
    let job = change_job(
        "id int PRIMARY KEY, at timestamp, took duration, ok boolean, day date",
        "[times]\nzone = 'Europe/Berlin'",
    );
    let schema = json!([
        column("id", "int32", ""),
        column("at", "int64", "time.MicroTimestamp"),
        column("took", "int64", "time.MicroDuration"),
        column("ok", "int16", ""),
        column("day", "int32", "time.Date"),
    ]);
    let rows = [
        // Berlin's clocks skip this time.
        json!({ "id": 1, "at": 1_711_852_200_000_000_i64, "took": 90_000_000, "ok": 1 }),
        json!({ "id": 2, "at": 9_223_372_036_825_200_000_i64, "ok": 0 }),
        json!({ "id": 3, "day": -2_147_472_692 }),
    ];
    let plain = rows.map(Event::insert);
    let typed = run_locally(&job, "", &plain.clone().map(|event| event.with_schema(&schema)));
    assert!(job.local_errors()[0].contains("infinity"));
    assert_eq!(run_locally(&job, "", &plain), typed);
    assert!(job.local_errors()[0].contains("infinity"));
    assert!(typed[0]["at"].to_string().contains("02:30:00"), "{typed:?}");
    assert_eq!(
        [&typed[0]["took"], &typed[0]["ok"], &typed[1]["ok"]],
        [&json!("0mo0d90000000000ns"), &json!(true), &json!(false)]
    );
    assert!(!typed[1]["at"].to_string().contains("2262"), "{typed:?}");
}

#[test]
fn an_envelope_that_is_not_set_is_named() {
    let job = job_with_table("id int PRIMARY KEY", "");
    run_locally(&job, "", &[Event::insert(json!({ "id": 1 }))]);
    assert!(job.local_errors()[0].contains("set `parse.envelope = \"debezium\"`"));

    let message = |payload: &str| Event {
        key: Some(format!(r#"{{"schema":null,"payload":{payload}}}"#)),
        value: Some(r#"{"n":1}"#.to_owned()),
    };
    let job = job_with_table("id int PRIMARY KEY, n int", "columns.id = '$key.id'");
    run_locally(&job, "", &[message(r#"{"id":1}"#)]);
    assert!(job.local_errors()[0].contains("write `$key.payload.`"));
    let advice = "--set cassandra.columns.id=$key.payload.id";
    assert_eq!(run_locally(&job, advice, &[message(r#"{"id":1}"#)]), [json!({ "id": 1, "n": 1 })]);

    run_locally(
        &job,
        &format!("{advice} --set dedup.key=$key"),
        &[message("null"), message("null")],
    );
    let errors = job.local_errors();
    assert_eq!(errors.iter().filter(|error| error.contains("`$key` is null")).count(), 2);
}

#[test]
fn a_rejected_tombstone_is_replayed_only_into_its_table() {
    let job = change_job(
        "id int PRIMARY KEY",
        "[filter]\nkeep = \"record._op == 'c' || 1 / (record.id - 1) > 0\"\n\
         [files]\nurl = 'file://./data'\npath = 'all'",
    );
    let events = [Event::insert(json!({ "id": 1 })), Event::tombstone(1)];
    Topic::create(&job.name, 1).send_events(0, &events);
    assert_eq!(job.run_to_end()["dead_letters"], 1);
    job.report("replay --dead-letters --set filter.keep=record.id>0");
    assert_eq!(rows_of(&job, ""), [""; 0]);
    assert_eq!(FileTree::read(&job.path("data")).lines().len(), 1);
    job.start("audit --deep").exits(0, &[]);
}
