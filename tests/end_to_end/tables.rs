//! Tests of a Cassandra table for each topic, and of change streams that are applied to Cassandra
//! tables, on a server and in local mode. `tests/extra` has the same for SQL, and for a real Debezium.

use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, KEYSPACE, job_with_table};
use crate::support::changes::{DEBEZIUM, Event, usual_changes};
use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::{Job, wait_until};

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
        .exits(1, &["in `sql`, the topics `db1.orders` and `db2.orders` would both go"]);
    job.start("validate --offline --set sql.table={topic:first}").exits(2, &["`{topic:last}`"]);
}

fn change_job(columns: &str, settings: &str) -> Job {
    job_with_table(columns, &format!("{settings}\n{DEBEZIUM}"))
}

fn run_locally(job: &Job, flags: &str, events: &[Event]) -> Vec<Value> {
    job.local(&format!("--envelope {flags}"), &Vec::from_iter(events.iter().map(Event::line)));
    job.local_lines(&format!("tables/tests.{}.jsonl", job.name))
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
    let stops = |columns: &str, settings: &str, reason: &str| {
        let job = change_job(columns, settings);
        job.write("input.jsonl", &format!("{}\n", insert.line()));
        job.start("local --input input.jsonl --out out --envelope").exits(1, &[reason]);
    };
    let by_city = "city text, id int, PRIMARY KEY (city, id)";
    stops(by_city, "", "have the key (id), but their table has the key (city, id)");
    stops("city text PRIMARY KEY, id int", "", "their table has the key (city)");
    stops("id int PRIMARY KEY", "columns.id = 'after.id'", "without `after.`");
    stops("id int PRIMARY KEY", "columns.id = 'at'", "their table has the key (id from `at`)");
    stops("id text PRIMARY KEY", "[shape]\nmask = ['id']", "masks the key column");
    stops("id int PRIMARY KEY", "timestamp = 'field:at'", "`timestamp` names a field");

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
}
