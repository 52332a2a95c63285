//! Tests of a SQL table for each topic, and of change streams that are applied to SQL tables. Both
//! servers go through the same checks, and the rows are read back with each server's own client.

use serde_json::{Value, json};

use crate::support::changes::{DEBEZIUM, Event, UNCHANGED, column, usual_changes};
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
    check_postgres_types();
    check_order_of_changes();
}

#[test]
fn mysql_has_a_table_for_each_topic_and_applies_changes() {
    let _server = MYSQL.lock();
    check_all("mysql", 13306);
    check_mysql_types();
}

fn check_all(server: &str, port: u16) {
    services(&["up", server]);
    check_table_for_each_topic(server, port);
    check_changes_and_resend(server, port);
    check_rejected_changes(server, port);
    check_constraints(server, port);
    check_changed_columns(server, port);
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
    sql("CREATE TABLE NAME (id bigint PRIMARY KEY, v bigint, email varchar(9) UNIQUE, doc json)");
    let row = |id: i64, email: &str, doc: &str| json!({ "id": id, "email": email, "doc": doc });
    let topic = Topic::create(&job.name, 1);
    topic.send_events(0, &[Event::insert(row(1, "a", "[1]")), Event::insert(row(2, "b", "null"))]);
    job.run_to_end();
    let changes = [
        Event::update(row(1, "c", UNCHANGED)),
        Event::insert(row(3, "b", "[3]")),
        Event::update(row(4, "d", UNCHANGED)),
    ];
    topic.send_events(0, &changes);
    job.run_to_end();
    assert_eq!(
        sql("SELECT CONCAT_WS(' ', id, email, doc) FROM NAME ORDER BY id"),
        "1 c [1]\n2 b null"
    );
    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(Vec::from_iter(dead_letters.keys().copied()), [3, 4]);
    assert!(header(&dead_letters[&3], "rainband.error").contains("unique"));
    assert!(header(&dead_letters[&4], "rainband.error").contains("the table has no row"));

    job.start("replay --offsets NAME:0:0-1").exits(1, &["--overwrite"]);
    topic.send_events(0, &[Event::delete(2)]);
    job.run_to_end();
    job.start("replay --dead-letters --overwrite").status();
    assert_eq!(sql("SELECT CONCAT_WS(' ', id, email) FROM NAME ORDER BY id"), "1 c\n3 b");
}

/// Checks that the constraints which changes would break are refused, with statements that drop them.
fn check_constraints(server: &str, port: u16) {
    let job = Job::new(&format!("{DEBEZIUM}{}table = 'NAME'", section(server, port)));
    let sql = |text: &str| sql(server, &job, text);
    sql("CREATE TABLE NAME_p (id int PRIMARY KEY); \
         CREATE TABLE NAME (id int PRIMARY KEY, p int, email varchar(9), \
             CONSTRAINT NAME_up FOREIGN KEY (p) REFERENCES NAME_p (id), \
             CONSTRAINT NAME_email UNIQUE (email), CONSTRAINT NAME_harmless UNIQUE (email, id)); \
         CREATE TABLE NAME_c (id int, \
             CONSTRAINT NAME_down FOREIGN KEY (id) REFERENCES NAME (id) ON DELETE CASCADE)");
    let topic = Topic::create(&job.name, 1);
    topic.send_events(0, &[Event::insert(json!({ "id": 1, "p": null, "email": "a" }))]);
    let follow_advice = |parts: &[&str]| {
        job.start("validate").exits(1, parts);
        let failure = job.failure("run --until-end");
        let error = failure["error"].as_str().unwrap_or_else(|| panic!("{failure}"));
        let (_, statements) = error.split_once("in the copy: ").unwrap();
        assert!(!error.contains("_harmless"), "{error}");
        sql(statements.rsplit_once(';').unwrap().0);
        job.start("validate").exits(0, &[]);
    };
    job.start("validate --set sql.on_change=write").exits(0, &[]);
    follow_advice(&["a foreign key", "_down`", "_up`"]);
    assert_eq!(job.run_to_end()["dead_letters"], 0);

    topic.grow(2).send_events(1, &[Event::insert(json!({ "id": 2, "p": null, "email": "a" }))]);
    follow_advice(&["several partitions", "_email`"]);
    assert_eq!(job.run_to_end()["dead_letters"], 0);
    assert_eq!(sql("SELECT count(*) FROM NAME"), "2");
}

/// Checks a table that has fewer columns than its source and one of its own, until a column is renamed.
fn check_changed_columns(server: &str, port: u16) {
    let job = Job::new(&format!("{DEBEZIUM}{}table = 'NAME'", section(server, port)));
    let sql = |text: &str| sql(server, &job, text);
    sql("CREATE TABLE NAME (id int PRIMARY KEY, name varchar(9) DEFAULT 'none', \
         loaded timestamp DEFAULT CURRENT_TIMESTAMP)");
    let topic = Topic::create(&job.name, 1);
    topic.send_events(0, &[Event::insert(json!({ "id": 1, "name": "old", "phone": "1" }))]);
    job.start("run --until-end").exits(0, &["no column for the field `phone`"]);
    topic.send_events(0, &[Event::update(json!({ "id": 1, "full_name": "new" }))]);
    job.start("run --until-end").exits(1, &["the columns (name)", "its fields (full_name)"]);
    job.report("run --until-end --set shape.rename.full_name=name");
    assert_eq!(sql("SELECT name FROM NAME"), "new");

    topic.send_events(0, &[Event::insert(json!({ "id": 2 }))]);
    job.report("run --until-end --set parse.envelope=none");
    let error = header(&read_dead_letters(&job.name)[&2], "rainband.error");
    assert!(error.contains("set `parse.envelope = \"debezium\"`"), "{error}");
}

/// Checks that a delete is not moved before an earlier update of another row.
fn check_order_of_changes() {
    let job = Job::new(&format!("{DEBEZIUM}{}table = 'NAME'", section("postgres", 15432)));
    let sql = |text: &str| sql("postgres", &job, text);
    sql("CREATE TABLE NAME (id int PRIMARY KEY, n int); INSERT INTO NAME VALUES (1), (2), (3); \
         CREATE TABLE NAME_log (place serial, id int); \
         CREATE FUNCTION NAME_note() RETURNS trigger LANGUAGE plpgsql AS \
             'BEGIN INSERT INTO NAME_log (id) VALUES (OLD.id); RETURN NULL; END'; \
         CREATE TRIGGER note AFTER UPDATE OR DELETE ON NAME FOR EACH ROW EXECUTE FUNCTION NAME_note()");
    let changes = [Event::delete(1), Event::update(json!({ "id": 2, "n": 1 })), Event::delete(3)];
    Topic::create(&job.name, 1).send_events(0, &changes);
    job.run_to_end();
    assert_eq!(sql("SELECT id FROM NAME_log ORDER BY place"), "1\n2\n3");
}

/// A column's SQL type, its schema, Debezium's value, and the text of the stored value. A text that
/// begins with `!` is a part of the dead letter's error instead.
type TypeCase = (&'static str, Value, Value, &'static str);

fn typed(base: &str, logical: &str) -> Value {
    column("", base, logical)
}

fn array(base: &str, logical: &str) -> Value {
    json!({ "type": "array", "optional": true, "items": typed(base, logical) })
}

/// Sends one row for each case. The cases in `with_schema` are not sent without a schema too.
fn check_types(server: &str, port: u16, both: &[TypeCase], with_schema: &[TypeCase]) {
    for (cases, has_schema) in [([both, with_schema].concat(), true), (both.to_vec(), false)] {
        let job = Job::new(&format!(
            "{DEBEZIUM}{}table = 'NAME'\n[times]\nzone = 'Europe/Berlin'",
            section(server, port)
        ));
        let mut schema = vec![column("id", "int32", "")];
        let mut columns = vec!["id int PRIMARY KEY".to_owned()];
        for (id, (sql_type, kind, ..)) in cases.iter().enumerate() {
            columns.push(format!("c{id} {sql_type}"));
            schema.push(kind.clone());
            schema[id + 1]["field"] = format!("c{id}").into();
        }
        sql(server, &job, &format!("CREATE TABLE NAME ({})", columns.join(", ")));
        let event = |(id, (_, _, value, _)): (usize, &TypeCase)| {
            let event = Event::insert(json!({ "id": id, format!("c{id}"): value }));
            if has_schema { event.with_schema(&json!(schema)) } else { event }
        };
        let events = Vec::from_iter(cases.iter().enumerate().map(event));
        Topic::create(&job.name, 1).send_events(0, &events);
        let has_dead_letters = job.run_to_end()["dead_letters"] != 0;
        let dead_letters = if has_dead_letters { read_dead_letters(&job.name) } else { [].into() };
        for (id, (sql_type, _, value, expected)) in cases.iter().enumerate() {
            let error = dead_letters.get(&(id as i64)).map(|own| header(own, "rainband.error"));
            let case = format!("{value} as {sql_type}, schema {has_schema}: {error:?}");
            if let Some(part) = expected.strip_prefix('!') {
                assert!(error.is_some_and(|error| error.contains(part)), "{case}");
                continue;
            }
            let text = match server {
                "postgres" => format!("c{id}::text"),
                _ if sql_type.starts_with("bit") => format!("c{id} + 0"),
                _ => format!("c{id}"),
            };
            let stored = sql(server, &job, &format!("SELECT {text} FROM NAME WHERE id = {id}"));
            assert_eq!(stored, *expected, "{case}");
        }
    }
}

fn check_postgres_types() {
    const INFINITY: i64 = 9_223_372_036_825_200_000;
    const NOVEMBER: i64 = 1_700_000_000_123_456;
    let duration = || typed("int64", "time.MicroDuration");
    let timestamp = || typed("int64", "time.MicroTimestamp");
    let date = || typed("int32", "time.Date");
    let bits = || typed("bytes", "data.Bits");
    let point = json!({ "type": "struct", "optional": true, "fields": [column("x", "double", ""), column("y", "double", "")] });
    let both = [
        ("interval", duration(), json!(90_000_000), "00:01:30"),
        ("interval", duration(), json!(-90_000_000_001_i64), "-25:00:00.000001"),
        (
            "interval",
            typed("string", "time.Interval"),
            json!("P0Y1M1DT2H0M0S"),
            "1 mon 1 day 02:00:00",
        ),
        ("interval[]", array("int64", "time.MicroDuration"), json!([1_500_000]), "{00:00:01.5}"),
        ("date", date(), json!(19000), "2022-01-08"),
        ("date", date(), json!(-2_147_472_692), "infinity"),
        ("date[]", array("int32", "time.Date"), json!([19000, null]), "{2022-01-08,NULL}"),
        ("timestamp", timestamp(), json!(INFINITY), "infinity"),
        ("timestamp", timestamp(), json!(-9_223_372_036_832_400_000_i64), "-infinity"),
        ("timestamptz", typed("string", "time.ZonedTimestamp"), json!("infinity"), "infinity"),
        (
            "timestamp",
            typed("string", "time.ZonedTimestamp"),
            json!("2020-01-01T00:00:00Z"),
            "2020-01-01 00:00:00",
        ),
        (
            "timestamp[]",
            array("int64", "time.MicroTimestamp"),
            json!([NOVEMBER]),
            r#"{"2023-11-14 22:13:20.123456"}"#,
        ),
        ("bytea[]", array("bytes", ""), json!(["AQI=", "0x01"]), r#"{"\\x0102","\\xd31d35"}"#),
        (
            "jsonb[]",
            array("string", "data.Json"),
            json!([r#"{"a": 1}"#, "[1]", null]),
            r#"{"{\"a\": 1}",[1],NULL}"#,
        ),
        ("text[]", array("string", ""), json!(["a,b", "NULL", null]), r#"{"a,b","NULL",NULL}"#),
        ("bit(1)", typed("boolean", ""), json!(true), "1"),
        ("bit(12)", bits(), json!("BQE="), "000100000101"),
        ("varbit", bits(), json!("BQE="), "!whose length Debezium does not send"),
        ("point", point, json!({ "x": 1.5, "y": 2.0 }), "(1.5,2)"),
    ];
    let time = || typed("int64", "time.MicroTime");
    let with_schema = [
        ("time", time(), json!(86_400_000_000_i64), "24:00:00"),
        ("interval", time(), json!(-3_020_399_000_000_i64), "-838:59:59"),
    ];
    check_types("postgres", 15432, &both, &with_schema);
}

fn check_mysql_types() {
    let time = || typed("int64", "time.MicroTime");
    let both = [
        ("time(6)", time(), json!(3_600_000_001_i64), "01:00:00.000001"),
        ("date", typed("int32", "time.Date"), json!(19000), "2022-01-08"),
        ("bit(12)", typed("bytes", "data.Bits"), json!("BQE="), "261"),
        (
            "datetime",
            typed("int64", "time.MicroTimestamp"),
            json!(9_223_372_036_825_200_000_i64),
            "!infinity",
        ),
    ];
    let with_schema = [
        ("time", time(), json!(-3_020_399_000_000_i64), "-838:59:59"),
        ("time", typed("int64", "time.MicroDuration"), json!(90_000_000_000_i64), "25:00:00"),
    ];
    check_types("mysql", 13306, &both, &with_schema);
}
