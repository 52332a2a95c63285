//! Tests of the SQL sink on PostgreSQL and MySQL. Both servers go through the same checks, and the
//! rows are read back with each server's own client.

use std::time::Duration;

use serde_json::json;

use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::outages::{WITH_STATUS, await_outages, no_answer};
use crate::support::stalling_proxy::StallingProxy;
use crate::support::{Job, certificates, wait_until};
use crate::{MYSQL, POSTGRES, services};

/// Checks validation, types, bad rows and an outage. `types` declares the columns whose syntax
/// differs between the servers, and `select` reads those columns as text.
fn check_upserts_and_outage(server: &str, port: u16, types: &str, select: &str) {
    services(&["up", server]);
    let job = Job::new(&format!(
        "[worker]\nmax_retries = 0\n[sql]\nurl = '{server}://127.0.0.1:{port}/tests'\nusername = 'etl'\npassword = 'secret'\n\
         table = 'NAME'\nversion_column = 'v'\ncolumns = {{ 'a\"`; b' = 'user.name' }}"
    ));
    let sql = |text: &str| {
        services(&["sql", server, &text.replace("NAME", &job.name)]).replace('\t', "|")
    };
    let topic = Topic::create(&job.name, 1);
    job.start("validate").exits(1, &["has no table"]);
    sql(&format!(
        "CREATE TABLE NAME (id bigint PRIMARY KEY, v bigint, n int DEFAULT 7 CHECK (n >= 0), price decimal(30, 2), flag boolean, {types})"
    ));
    job.start("validate --set sql.password=wrong")
        .exits(1, &["check `sql.username`, `sql.password`"]);
    job.start("validate --set sql.version_column=w").exits(2, &["names `w`", "has only id, v"]);
    job.start("validate --set sql.key=n")
        .exits(2, &["`sql.key` must be the columns of a unique index"]);
    job.start("validate --set sql.key=id").exits(0, &[]);
    let mut pasted = job.start("validate --set sql.url=host=db;password=hunter2");
    pasted.exits(2, &["`sql.url` is not valid"]);
    assert!(!pasted.log().contains("hunter2"));
    let with_ca = |name: &str| {
        job.start(&format!("validate --set sql.tls.ca={}", certificates().join(name).display()))
    };
    with_ca("ca.pem").exits(0, &[]);
    with_ca("stranger.pem").exits(1, &["check `sql.tls.ca`"]);

    topic.send(0, [r#"{"id":-1,"price":1234567890123456789012.25,"flag":true,"user":{"name":"');--\\é"},"at":"2031-03-09T14:00:00.5+02:00","doc":{"a": [1]},"raw":"0x00ff","n":1}"#]);
    topic.send(
        0,
        [
            json!({ "id": -1, "n": 2.0 }),
            json!({ "id": -2, "at": 1_930_824_000_000_i64, "doc": "text", "flag": null }),
        ],
    );
    topic.send_ids(0, 0..300);
    let bad = [
        json!({ "id": 1000, "n": -1 }),
        json!({ "id": 1001, "user": { "name": "far too long a name" } }),
        json!({ "id": 1002, "n": 1.5 }),
        json!({ "id": 1003, "price": "x" }),
        json!({ "n": 1 }),
    ];
    topic.send(0, &bad);
    topic.send_ids(0, 300..600);
    let mut worker = job.start("run --json");
    wait_until("all is committed", || topic.has_no_lag(&job.name));
    assert_eq!(
        sql(&format!(
            "SELECT CONCAT_WS('|', id, n, price, {select}) FROM NAME WHERE id < 0 ORDER BY id"
        )),
        "-2|7|2031-03-09 12:00:00.000000|\"text\"\n-1|2|1234567890123456789012.25|1|');--\\é|2031-03-09 12:00:00.500000|{\"a\": [1]}|00ff"
    );

    services(&["down", server]);
    topic.send(0, (0..1000).map(|n| json!({ "id": n % 700, "n": n })));
    worker.await_log("`sql` is waiting");
    services(&["up", server]);
    wait_until("all is committed", || topic.has_no_lag(&job.name));
    drop(worker);
    let totals = || sql("SELECT count(*), sum(n) FROM NAME WHERE id >= 0");
    assert_eq!(totals(), format!("700|{}", (300..1000).sum::<i64>()));
    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(Vec::from_iter(dead_letters.keys().copied()), [303, 304, 305, 306, 307]);
    assert!(header(&dead_letters[&305], "rainband.error").contains("`n` is 1.5"));

    // Older records come again, and change nothing.
    job.report("replay --offsets NAME:0:608-707 --sink sql");
    assert_eq!(totals(), format!("700|{}", (300..1000).sum::<i64>()));
}

/// Checks that the status names the server while it hangs, and that no row is lost.
fn check_hang(server: &str, port: u16) {
    let proxy = StallingProxy::to(&format!("127.0.0.1:{port}"));
    let job = Job::new(&format!(
        "{WITH_STATUS}max_retries = 0\n[sql]\nurl = '{server}://{}/tests'\nusername = 'etl'\n\
         password = 'secret'\ntable = 'NAME'",
        proxy.address
    ));
    let sql = |text: &str| services(&["sql", server, &text.replace("NAME", &job.name)]);
    sql("CREATE TABLE NAME (id bigint PRIMARY KEY)");
    let topic = Topic::create(&job.name, 1);
    let mut worker = job.start("run --json");
    let address = worker.http();
    worker.await_log("reading");

    proxy.stall();
    topic.send_ids(0, 0..100);
    await_outages(&address, &[no_answer("sql", proxy.address)]);
    proxy.resume();
    await_outages(&address, &[]);
    wait_until("all is committed", || topic.has_no_lag(&job.name));
    assert_eq!(sql("SELECT count(*) FROM NAME"), "100");
}

/// Checks the conversion of times. `instant` is the server's type for a timestamp in UTC, and
/// `local` its type for a timestamp without a zone.
fn check_times(server: &str, port: u16, instant: &str, local: &str) {
    let job = Job::new(&format!(
        "[times]\nzone = 'Europe/Berlin'\nformats.wake = 'millis'\n[sql]\nurl = '{server}://127.0.0.1:{port}/tests'\nusername = 'etl'\n\
         password = 'secret'\ntable = 'NAME'\ncolumns = {{ wall = 'at', day = 'at' }}"
    ));
    let sql = |text: &str| services(&["sql", server, &text.replace("NAME", &job.name)]);
    sql(&format!(
        "CREATE TABLE NAME (id bigint PRIMARY KEY, at {instant}, wall {local}, day date, wake time)"
    ));
    let spellings = [
        json!("2024/05/07 01:30:00"),
        json!("2024-05-06T18:30:00-05:00"),
        json!(1_715_038_200_000i64),
        json!("06/05/2024"),
    ];
    Topic::create(&job.name, 1).send(
        0,
        (0..).zip(spellings).map(|(id, at)| json!({ "id": id, "at": at, "wake": 27_000_000 })),
    );
    assert_eq!(job.run_to_end()["dead_letters"], 1);
    let is_right = "at = '2024-05-06 23:30:00+00:00' AND wall = '2024-05-07 01:30:00' AND day = '2024-05-07' AND wake = '07:30:00'";
    assert_eq!(sql(&format!("SELECT count(*) FROM NAME WHERE {is_right}")), "3");
}

/// Checks that updates keep their order through an outage in a table with no version column, and
/// that an added column is filled.
fn check_order_and_new_columns(server: &str, port: u16) {
    let job = Job::new(&format!(
        "[sql]\nurl = '{server}://127.0.0.1:{port}/tests'\nusername = 'etl'\npassword = 'secret'\ntable = 'NAME'"
    ));
    let sql = |text: &str| services(&["sql", server, &text.replace("NAME", &job.name)]);
    sql("CREATE TABLE NAME (id bigint PRIMARY KEY, n int)");
    let topic = Topic::create(&job.name, 1);
    let update = |n: i64| topic.send(0, (0..300).map(|id| json!({ "id": id, "n": n, "added": n })));
    let await_commit = || wait_until("all is committed", || topic.has_no_lag(&job.name));
    let mut worker = job.start("run --json");
    update(0);
    await_commit();

    services(&["down", server]);
    for n in 1..=20 {
        update(n);
        std::thread::sleep(Duration::from_millis(200));
    }
    worker.await_log("`sql` is waiting");
    services(&["up", server]);
    await_commit();
    assert_eq!(sql("SELECT count(*) FROM NAME WHERE n = 20"), "300");

    sql("ALTER TABLE NAME ADD added int");
    // Gives the sink time to learn of the new column.
    std::thread::sleep(Duration::from_secs(2));
    update(21);
    await_commit();
    job.start("replay --offsets NAME:0:0-299").exits(1, &["--overwrite"]);
    assert_eq!(sql("SELECT count(*) FROM NAME WHERE n = 21 AND added = 21"), "300");
}

/// Checks that a row which a trigger refuses becomes a dead letter. `schema` creates a table with
/// an auto-increment `id` and a unique `event`, and a trigger that refuses the event `no`.
fn check_rejected_rows(server: &str, port: u16, schema: &str) {
    let job = Job::new(&format!(
        "[sql]\nurl = '{server}://127.0.0.1:{port}/tests'\nusername = 'etl'\npassword = 'secret'\ntable = 'NAME'\nkey = 'event'"
    ));
    let sql = |text: &str| services(&["sql", server, &text.replace("NAME", &job.name)]);
    sql(schema);
    let record = |(id, event)| json!({ "id": id, "event": event });
    Topic::create(&job.name, 1).send(0, [(7, "a"), (8, "no"), (7, "a"), (9, "b")].map(record));
    job.run_to_end();
    assert_eq!(sql("SELECT CONCAT(id, event) FROM NAME ORDER BY id"), "7a\n9b");
    assert_eq!(Vec::from_iter(read_dead_letters(&job.name).into_keys()), [1]);
}

/// Checks that a row which MySQL cannot take costs only itself, although it closes the connection.
/// `scripts/services` sets the server's `max_allowed_packet` to 256 KiB.
fn check_row_over_the_packet_limit() {
    let job = Job::new(
        "[sql]\nurl = 'mysql://127.0.0.1:13306/tests'\nusername = 'etl'\npassword = 'secret'\ntable = 'NAME'",
    );
    let sql = |text: &str| services(&["sql", "mysql", &text.replace("NAME", &job.name)]);
    sql("CREATE TABLE NAME (id bigint PRIMARY KEY, body longtext)");
    let record = |(id, length)| json!({ "id": id, "body": "x".repeat(length) });
    Topic::create(&job.name, 1).send(0, [(0, 1), (1, 400_000), (2, 1), (3, 1)].map(record));
    job.run_to_end();
    assert_eq!(sql("SELECT id FROM NAME ORDER BY id"), "0\n2\n3");
    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(Vec::from_iter(dead_letters.keys().copied()), [1]);
    assert!(header(&dead_letters[&1], "rainband.error").contains("max_allowed_packet"));
}

#[test]
fn postgres_takes_upserts_through_an_outage_and_rejects_only_bad_rows() {
    let _server = POSTGRES.lock();
    let select =
        r#"flag::int, "a""`; b", to_char(at, 'YYYY-MM-DD HH24:MI:SS.US'), doc, encode(raw, 'hex')"#;
    check_upserts_and_outage(
        "postgres",
        15432,
        r#""a""`; b" varchar(10), at timestamptz, doc jsonb, raw bytea"#,
        select,
    );
    let schema = "CREATE TABLE NAME (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, event text UNIQUE); \
        CREATE FUNCTION NAME() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE SQLSTATE 'U0001'; END$$; \
        CREATE TRIGGER NAME BEFORE INSERT ON NAME FOR EACH ROW WHEN (NEW.event = 'no') EXECUTE FUNCTION NAME()";
    check_rejected_rows("postgres", 15432, schema);
    check_hang("postgres", 15432);
    check_times("postgres", 15432, "timestamptz", "timestamp");
    check_order_and_new_columns("postgres", 15432);
}

#[test]
fn mysql_takes_upserts_through_an_outage_and_rejects_only_bad_rows() {
    let _server = MYSQL.lock();
    check_upserts_and_outage(
        "mysql",
        13306,
        r#"`a"``; b` varchar(10), at datetime(6), doc json, raw blob"#,
        r#"flag, `a"``; b`, at, doc, lower(hex(raw))"#,
    );
    let schema = "CREATE TABLE NAME (id bigint AUTO_INCREMENT PRIMARY KEY, event varchar(9) UNIQUE);\nDELIMITER //\n\
        CREATE TRIGGER NAME BEFORE INSERT ON NAME FOR EACH ROW IF NEW.event = 'no' THEN SIGNAL SQLSTATE 'U0001'; END IF";
    check_rejected_rows("mysql", 13306, schema);
    check_hang("mysql", 13306);
    check_times("mysql", 13306, "timestamp", "datetime");
    check_order_and_new_columns("mysql", 13306);
    check_row_over_the_packet_limit();
}
