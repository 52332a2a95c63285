//! Tests of a SQL table for each topic, and of change streams that are applied to SQL tables. Both
//! servers go through the same checks, and the rows are read back with each server's own client.

use serde_json::json;

use crate::support::changes::{DEBEZIUM, Event, UNCHANGED, usual_changes};
use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::{Job, wait_until};
use crate::{MYSQL, POSTGRES, services};

fn section(server: &str, port: u16) -> String {
    format!(
        "[sql]\nurl = '{server}://127.0.0.1:{port}/tests'\nusername = 'etl'\npassword = 'secret'\n"
    )
}

fn sql(server: &str, job: &Job, text: &str) -> String {
    services(&["sql", server, &text.replace("NAME", &job.name)])
}

#[test]
fn postgres_has_a_table_for_each_topic_and_applies_changes() {
    let _server = POSTGRES.lock();
    check_all("postgres", 15432);
}

#[test]
fn mysql_has_a_table_for_each_topic_and_applies_changes() {
    let _server = MYSQL.lock();
    check_all("mysql", 13306);
}

fn check_all(server: &str, port: u16) {
    services(&["up", server]);
    check_table_for_each_topic(server, port);
    check_changes_and_resend(server, port);
    check_rejected_changes(server, port);
}

fn check_table_for_each_topic(server: &str, port: u16) {
    let job =
        Job::new(&format!("pattern = 'NAME-db.*'\n{}table = '{{topic}}'", section(server, port)));
    let sql = |text: &str| sql(server, &job, text);
    let first = Topic::create(&format!("{}-db.first", job.name), 1);
    first.send_ids(0, 0..2);
    job.start("validate").exits(1, &["has no table", "_db_first"]);
    sql("CREATE TABLE NAME_db_first (id int PRIMARY KEY)");
    job.start("validate").exits(0, &[]);

    let late = Topic::create(&format!("{}-db.late", job.name), 1);
    late.send(0, [json!({ "code": "x" })]);
    let mut worker = job.start("run --json");
    worker.await_log("has no table");
    wait_until("the other topic is written", || first.has_no_lag(&job.name));
    sql("CREATE TABLE NAME_db_late (code varchar(9) PRIMARY KEY)");
    wait_until("the late topic is written", || late.has_no_lag(&job.name));
    assert_eq!(worker.terminate()["dead_letters"], 0);
    assert_eq!(sql("SELECT id FROM NAME_db_first ORDER BY id"), "0\n1");
    assert_eq!(sql("SELECT code FROM NAME_db_late"), "x");
}

fn check_changes_and_resend(server: &str, port: u16) {
    let job = Job::new(&format!("{DEBEZIUM}{}table = 'NAME'", section(server, port)));
    let sql = |text: &str| sql(server, &job, text);
    sql("CREATE TABLE NAME (id bigint PRIMARY KEY, name text, big text NOT NULL, _op text)");
    let rows = || sql("SELECT CONCAT_WS(' ', id, name, big, _op) FROM NAME ORDER BY id");
    let topic = Topic::create(&job.name, 1);
    let changes = usual_changes();
    topic.send_events(0, &changes);
    assert_eq!(job.run_to_end()["dead_letters"], 1);
    assert_eq!(rows(), "1 large u\n3 back new c\n5 moved small c");

    topic.send_events(0, &changes[4..]);
    assert_eq!(job.run_to_end()["dead_letters"], 1);
    assert_eq!(rows(), "1 large u\n3 back new c\n5 moved small c");

    // These keys are equal in floating point.
    let large = 9_007_199_254_740_992;
    let insert = |id: i64| Event::insert(json!({ "id": id, "big": "after" }));
    let changes =
        [insert(8), Event::truncate(), insert(large), insert(large + 1), Event::delete(large)];
    topic.send_events(0, &changes);
    job.start("run --until-end").exits(1, &["was truncated"]);
    job.report("run --until-end --set sql.on_truncate=apply");
    assert_eq!(rows(), "9007199254740993 after c");
}

/// Checks changes that the table cannot take, and that a version column does not let a replay bring
/// back a deleted row.
fn check_rejected_changes(server: &str, port: u16) {
    let job = Job::new(&format!(
        "{DEBEZIUM}{}table = 'NAME'\nversion_column = 'v'",
        section(server, port)
    ));
    let sql = |text: &str| sql(server, &job, text);
    sql("CREATE TABLE NAME (id bigint PRIMARY KEY, v bigint, email varchar(9) UNIQUE, doc json); \
         CREATE TABLE NAME_child (id bigint, FOREIGN KEY (id) REFERENCES NAME (id))");
    let row = |id: i64, email: &str, doc: &str| json!({ "id": id, "email": email, "doc": doc });
    let topic = Topic::create(&job.name, 1);
    topic.send_events(0, &[Event::insert(row(1, "a", "[1]")), Event::insert(row(2, "b", "null"))]);
    job.run_to_end();
    sql("INSERT INTO NAME_child VALUES (2)");
    let changes = [
        Event::update(row(1, "c", UNCHANGED)),
        Event::insert(row(3, "b", "[3]")),
        Event::update(row(4, "d", UNCHANGED)),
        Event::delete(2),
    ];
    topic.send_events(0, &changes);
    job.run_to_end();
    assert_eq!(
        sql("SELECT CONCAT_WS(' ', id, email, doc) FROM NAME ORDER BY id"),
        "1 c [1]\n2 b null"
    );
    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(Vec::from_iter(dead_letters.keys().copied()), [3, 4, 5]);
    assert!(header(&dead_letters[&3], "rainband.error").contains("unique"));
    assert!(header(&dead_letters[&4], "rainband.error").contains("the table has no row"));

    job.start("replay --offsets NAME:0:0-1").exits(1, &["--overwrite"]);
    sql("DELETE FROM NAME_child");
    job.start("replay --dead-letters --overwrite").status();
    assert_eq!(sql("SELECT count(*) FROM NAME WHERE id = 2"), "0");
}
