//! Copies PostgreSQL's tables through a real Debezium, under Kafka Connect, into Cassandra and into other
//! tables of PostgreSQL, while workers and Connect are killed. Both copies are then compared with the
//! source, through `psql` and Cassandra's `SELECT JSON`.

use std::collections::BTreeSet;
use std::process::Command;

use rdkafka::Message;
use serde_json::Value;

use crate::support::cassandra::{CASSANDRA, KEYSPACE};
use crate::support::kafka::{Topic, header};
use crate::support::{Job, Process, STATIC_MEMBER, json, repository, wait_until};
use crate::{POSTGRES, services};

/// `items` has the default replica identity, so its updates leave out large values. `lines` has the
/// full one, and a key of several types. `stock` is truncated.
const SOURCE: &str = "\
    CREATE SCHEMA NAME; \
    CREATE TABLE NAME.items (id int PRIMARY KEY, name text DEFAULT 'none', price numeric(20, 2), \
        ratio numeric, born date, wake time, wall timestamp, at timestamptz, uid uuid, flag boolean, \
        big text NOT NULL, raw bytea, tags text[], doc jsonb); \
    ALTER TABLE NAME.items ALTER big SET STORAGE EXTERNAL, ALTER raw SET STORAGE EXTERNAL, \
        ALTER tags SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL; \
    CREATE TABLE NAME.lines (id int, day date, uid uuid, n int, big text, PRIMARY KEY (id, day, uid)); \
    ALTER TABLE NAME.lines REPLICA IDENTITY FULL, ALTER big SET STORAGE EXTERNAL; \
    CREATE TABLE NAME.stock (id int PRIMARY KEY, n int); \
    CREATE TABLE NAME_items (LIKE NAME.items INCLUDING ALL); \
    CREATE TABLE NAME_lines (LIKE NAME.lines INCLUDING ALL); \
    CREATE TABLE NAME_stock (LIKE NAME.stock INCLUDING ALL)";

const CQL: &str = "\
    CREATE TABLE tests.NAME_items (id int PRIMARY KEY, name text, price decimal, ratio decimal, born date, \
        wake time, wall timestamp, at timestamp, uid uuid, flag boolean, big text, raw blob, \
        tags list<text>, doc text); \
    CREATE TABLE tests.NAME_lines (id int, day date, uid uuid, n int, big text, PRIMARY KEY (id, day, uid)); \
    CREATE TABLE tests.NAME_stock (id int PRIMARY KEY, n int);";

/// Each table, with its columns as PostgreSQL must print them to match Cassandra's JSON.
const TABLES: [(&str, &str); 3] = [
    (
        "items",
        r#"id, name, price, ratio, born, to_char(wake, 'HH24:MI:SS.US"000"') AS wake,
        to_char(wall, 'YYYY-MM-DD HH24:MI:SS.MS"Z"') AS wall, to_char(at, 'YYYY-MM-DD HH24:MI:SS.MS"Z"') AS at,
        uid, flag, big, '0x' || encode(raw, 'hex') AS raw, tags, doc::text AS doc"#,
    ),
    ("lines", "*"),
    ("stock", "*"),
];

/// One round of changes, whose new rows have the ids from `FIRST`. Every third item has large values.
const ROUND: &str = "\
    INSERT INTO NAME.items SELECT i, 'name ' || i, 1234567890123.45 - i, round(i / 7.0, 5) + 0.000001, \
        date '1967-04-07' + i, time '07:30:00.123456', timestamp '2023-11-14 22:13:20.123456' + i * interval '1 h', \
        timestamptz '1990-01-01 00:30:00.5+02' + i * interval '1 h', md5(i::text)::uuid, i % 2 = 0, \
        text, text::bytea, ARRAY[text, 'b'], jsonb_build_object('k', text) \
        FROM generate_series(FIRST, FIRST + 59) AS i, repeat(md5(i::text), CASE i % 3 WHEN 0 THEN 80 ELSE 1 END) AS text; \
    INSERT INTO NAME.lines SELECT i, date '2022-01-08' + i, md5(i::text)::uuid, 0, repeat(md5(i::text), 80) \
        FROM generate_series(FIRST, FIRST + 19) AS i; \
    INSERT INTO NAME.stock SELECT i, 0 FROM generate_series(FIRST, FIRST + 9) AS i; \
    UPDATE NAME.items SET price = price + 0.01 WHERE id % 2 = 0; \
    UPDATE NAME.items SET name = NULL, born = NULL, tags = NULL WHERE id % 11 = FIRST / 100 % 11; \
    UPDATE NAME.items SET id = -id WHERE id >= FIRST AND id % 9 = 1; \
    DELETE FROM NAME.items WHERE id % 7 = FIRST / 100 % 7 AND id % 2 = 0; \
    INSERT INTO NAME.items (id, big) VALUES (0, 'FIRST') ON CONFLICT (id) DO UPDATE SET big = 'FIRST'; \
    UPDATE NAME.lines SET n = n + 1 WHERE id % 2 = 0; \
    UPDATE NAME.lines SET day = day + 1 WHERE id % 5 = 0; \
    DELETE FROM NAME.lines WHERE id % 7 = FIRST / 100 % 7";

fn sql(job: &Job, text: &str) -> String {
    services(&["sql", "postgres", &text.replace("NAME", &job.name)])
}

/// Starts Connect, and waits until it streams.
fn start_connect(job: &Job) -> Process {
    let settings = [
        "topic.prefix=NAME",
        "slot.name=NAME",
        "publication.name=NAME",
        "publication.autocreate.mode=filtered",
        "schema.include.list=NAME",
        "skipped.operations=none",
        "value.converter=org.apache.kafka.connect.json.JsonConverter",
        "value.converter.replace.null.with.default=false",
    ];
    let mut command = Command::new(repository("scripts/debezium"));
    command.arg("run").arg(job.path("connect"));
    command.args(settings.map(|setting| setting.replace("NAME", &job.name)));
    let mut connect = job.start_program(&mut command);
    connect.await_log("Processing messages");
    connect
}

/// Drops the replication slot, which would otherwise keep the server's log for ever.
struct Slot<'a>(&'a Job);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let own = "FROM pg_replication_slots WHERE slot_name = 'NAME'";
        sql(self.0, &format!("SELECT pg_terminate_backend(active_pid, 10000) {own}"));
        sql(self.0, &format!("SELECT pg_drop_replication_slot(slot_name) {own}"));
    }
}

/// Returns how many events of a topic repeat an earlier event.
fn resent_events(topic: &Topic) -> usize {
    let mut seen = BTreeSet::new();
    let is_repeat = |message: &rdkafka::message::OwnedMessage| {
        let Some(value) = message.payload() else { return false };
        let event = &serde_json::from_slice::<Value>(value).unwrap()["payload"];
        let identity = format!("{} {}", event["op"], event["source"]["lsn"]);
        !seen.insert((message.key().map(<[u8]>::to_vec), identity))
    };
    topic.messages().into_iter().filter(is_repeat).count()
}

fn has_event(topic: &Topic, text: &str) -> bool {
    let has_text = |value: &[u8]| String::from_utf8_lossy(value).contains(text);
    topic.messages().iter().any(|message| message.payload().is_some_and(has_text))
}

#[test]
fn cassandra_and_a_sql_table_equal_postgres_after_kills_and_a_resend() {
    let _server = POSTGRES.lock();
    services(&["up", "postgres"]);
    let job = Job::new(&format!(
        "pattern = 'NAME\\.NAME\\..*'\n{STATIC_MEMBER}[parse]\nenvelope = 'debezium'\n\
         [cassandra]\nhosts = ['127.0.0.1:9042']\ntable = 'tests.NAME_{{topic:last}}'\nschema = 'schema.cql'\non_truncate = 'apply'\n\
         [sql]\nurl = 'postgres://127.0.0.1:15432/tests'\nusername = 'etl'\npassword = 'secret'\n\
         table = 'NAME_{{topic:last}}'\non_truncate = 'apply'"
    ));
    job.write("schema.cql", &format!("{KEYSPACE}\n{CQL}"));
    let create =
        |table: &str, partitions| Topic::create(&format!("{0}.{0}.{table}", job.name), partitions);
    let topics = [create("items", 3), create("lines", 3), create("stock", 1)];
    let [items, _, stock] = &topics;
    let change = |round: u32| sql(&job, &ROUND.replace("FIRST", &(100 * round).to_string()));
    // Waits until Debezium has read all changes so far.
    let mark = |n: u32| {
        sql(&job, &format!("INSERT INTO NAME.stock VALUES (-{n}, -{n})"));
        wait_until("Debezium has sent the changes", || has_event(stock, &format!(r#""n":-{n}"#)));
    };
    sql(&job, SOURCE);
    change(1);

    let _slot = Slot(&job);
    let mut connect = start_connect(&job);
    let mut worker = job.start("run --json");
    worker.await_log("reading");
    change(2);
    mark(1);
    // A graceful stop stores the offsets, so that the snapshot is not taken again.
    connect.signal("TERM");
    connect.status();
    connect = start_connect(&job);

    for round in 3..=6 {
        let committed = items.committed(&job.name);
        change(round);
        if round == 4 {
            sql(&job, "TRUNCATE NAME.stock; INSERT INTO NAME.stock VALUES (1, 1)");
        }
        wait_until("the worker has made progress", || items.committed(&job.name) != committed);
        change(round + 10);
        assert!(worker.is_running(), "{}", worker.log());
        drop(worker);
        worker = job.start("run --json");
    }
    mark(2);
    drop(connect);
    change(7);
    let connect = start_connect(&job);
    change(8);
    mark(3);

    let difference = |table: &str| {
        let (source, copy) = (format!("TABLE NAME.{table}"), format!("TABLE NAME_{table}"));
        sql(&job, &format!("({source} EXCEPT {copy}) UNION ALL ({copy} EXCEPT {source})"))
    };
    wait_until("all changes are applied", || {
        assert!(worker.is_running(), "{}", worker.log());
        TABLES.iter().all(|(table, _)| difference(table).is_empty())
            && topics.iter().all(|topic| topic.has_no_lag(&job.name))
    });
    drop(connect);
    drop(worker);
    job.run_to_end();

    assert!(resent_events(items) > 100);
    assert!(has_event(items, "__debezium_unavailable_value"));
    for (table, columns) in TABLES {
        assert_eq!(difference(table), "", "{table}");
        let source =
            sql(&job, &format!("SELECT to_json(t) FROM (SELECT {columns} FROM NAME.{table}) AS t"));
        let source = BTreeSet::from_iter(source.lines().map(sorted_members));
        let copy = CASSANDRA.texts_of(&format!("{}_{table}", job.name), "*", "");
        let copy = BTreeSet::from_iter(copy.iter().map(|row| sorted_members(row)));
        assert!(source.len() > 10, "{table}");
        assert_eq!(source.symmetric_difference(&copy).next(), None, "{table}");
    }
    // A change that is read again may find its row deleted already. Nothing else may be rejected.
    for dead_letter in Topic::existing(&format!("{}.dead-letters", job.name)).messages() {
        let error = header(&dead_letter, "rainband.error");
        assert!(error.contains("the table has no row with that value"), "{error}");
    }
}

/// Returns a row's columns and values in the order of the names.
fn sorted_members(row: &str) -> Vec<(String, String)> {
    let row = json(row);
    let members = row.as_object().unwrap().iter();
    let mut members =
        Vec::from_iter(members.map(|(name, value)| (name.clone(), value.to_string())));
    members.sort();
    members
}
