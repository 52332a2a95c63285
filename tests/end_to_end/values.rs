//! Tests that expressions and all sinks read a record alike: field paths, exact numbers, times and
//! Kafka keys.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::cassandra::{CASSANDRA, job_with_table};
use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::submitted::Submitted;
use crate::support::{FileTree, Job, get};

const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";

fn lines(job: &Job) -> Vec<String> {
    FileTree::read(&job.path("out/files")).lines().into_iter().map(str::to_owned).collect()
}

/// Evaluates each expression on `record`, and checks the resulting JSON or a part of the error.
fn check_expressions(settings: &str, record: &str, cases: &[(&str, Result<&str, &str>)]) {
    for (expression, expected) in cases {
        let job = Job::new(&format!("{settings}\n[shape.add]\nresult = {expression:?}\n{FILES}"));
        let report = job.local("", &[record]);
        match expected {
            Ok(json) => {
                assert_eq!(report["dead_letters"], 0, "{expression}: {:?}", job.local_errors());
                assert_eq!(
                    lines(&job)[0].rsplit_once("\"result\":").unwrap().1,
                    format!("{json}}}"),
                    "{expression}"
                );
            }
            Err(part) => assert!(
                job.local_errors().concat().contains(part),
                "{expression}: {:?}",
                job.local_errors()
            ),
        }
    }
}

#[test]
fn expressions_keep_digits_and_compute_exactly() {
    let record = r#"{"amount":12345678901234567.89,"price":19.90,"big":100000000000000000000001,"n":20,"text":"x","items":[{"Price":0.10},{"Price":0.20}]}"#;
    check_expressions(
        "",
        record,
        &[
            ("record.amount", Ok("12345678901234567.89")),
            ("has(record.none) ? 0 : record.?price.orValue(0)", Ok("19.90")),
            (
                "[record.big] + record.items.map(i, i.price)",
                Ok("[100000000000000000000001,0.10,0.20]"),
            ),
            ("string(record.price)", Ok("\"19.90\"")),
            ("record.price * 1.2", Ok("23.88")),
            ("record.n * 1.2", Ok("24.0")),
            ("record.amount + 0.01", Ok("12345678901234567.9")),
            ("record.big + 1", Ok("100000000000000000000002")),
            (
                "[record.big == 100000000000000000000001, record.big in [100000000000000000000002], \
                 record.big > 18446744073709551615, 12345678901234567890 + 1, -9223372036854775808, \
                 -99999999999999999999, '99999999999999999999', r'\\' + '''99999999999999999999''']",
                Ok(
                    r#"[true,false,true,12345678901234567891,-9223372036854775808,-99999999999999999999,"99999999999999999999","\\99999999999999999999"]"#,
                ),
            ),
            ("double('12345678901234567.89') - record.amount", Ok("0.0")),
            ("record.items[0].price + record.items[1].price == 0.3", Ok("true")),
            (
                "[record.amount > 12345678901234567.88, record.amount == 12345678901234568, record.price in [19.9]]",
                Ok("[true,false,true]"),
            ),
            (
                "[record.n / 3, record.n / 3.0, math.round(record.price), -record.price]",
                Ok("[6,6.666666666666667,20.0,-19.9]"),
            ),
            (
                "math.round(record.amount)",
                Err(
                    "more digits than a double holds, and is not rounded, where `record.amount` is 12345678901234567.89",
                ),
            ),
            ("record.amount / 7.0", Err("more digits than a double holds")),
            ("record.price / 2", Err("write `2.0` for `2`")),
            (
                "int(record.text)",
                Err(
                    "int() fails: string parse error: invalid digit found in string, where `record.text` is \"x\"",
                ),
            ),
            (
                "record.text < 1",
                Err("a string cannot be compared with an int, where `record.text` is \"x\""),
            ),
            (
                "[math.round(record.n), -record.amount, [record.n, record.price].sort()]",
                Ok("[20.0,-12345678901234567.89,[19.9,20.0]]"),
            ),
            ("record.price / 0.0", Err("the expression divides by zero")),
            ("sha256(record.n)", Err("sha256() takes a text or bytes, not an int")),
            ("record.n / 0", Err("the expression divides by zero, where `record.n` is 20")),
        ],
    );
}

#[test]
fn an_added_null_replaces_nothing() {
    let job = Job::new(&format!(
        "[shape.add]\nid = 'has(record.after) ? record.after.id : null'\nv = 'record.w'\n{FILES}"
    ));
    job.local("", &[r#"{"after":{"id":1},"w":null}"#, r#"{"id":"keep-me","v":2,"w":null}"#]);
    assert_eq!(
        lines(&job),
        [r#"{"after":{"id":1},"w":null,"id":1,"v":null}"#, r#"{"id":"keep-me","v":2,"w":null}"#]
    );
}

#[test]
fn an_addition_replaces_its_name_in_any_letter_case() {
    let job =
        Job::new(&format!("[shape.add]\nemail = 'sha256(record.email).substring(0, 4)'\n{FILES}"));
    job.local("", &[r#"{"Email":"a@b","email.ok":true}"#]);
    assert_eq!(lines(&job), [r#"{"email.ok":true,"email":"7508"}"#]);
}

#[test]
fn a_copy_of_an_object_lacks_exactly_its_masked_and_dropped_members() {
    let shape = "[shape]\nmask = ['orders.pay.card', 'user.name']\ndrop = 'orders.pin'\nrename.person = 'user'";
    let order = Ok(r#"{"pay":{"card":"***"}}"#);
    check_expressions(
        shape,
        r#"{"orders":[{"pay":{"card":"4111"},"pin":1}],"person":{"name":"Ann"},"shop":{"name":"Bo"}}"#,
        &[
            ("record.orders[0]", order),
            ("record.orders.filter(o, o.pay.card.startsWith('4') && o.pin == 1)[0]", order),
            ("record.orders.map(o, {'pay': o['pay']})[0]", order),
            ("record.person", Ok(r#"{"name":"***"}"#)),
            ("has(record.person) ? record.shop : record.person", Ok(r#"{"name":"Bo"}"#)),
            ("'%s'.format([record.person])", Ok(r#""{name: ***}""#)),
            (
                "[size(record.person), record.person.map(key, key), record.person == {'name': 'Ann'}]",
                Ok(r#"[1,["name"],true]"#),
            ),
        ],
    );
}

#[test]
fn one_rule_finds_a_field_in_every_step() {
    let job = job_with_table(
        "id int PRIMARY KEY, level text, who text, ssn text",
        "columns = { level = 'log.level', who = 'user.name' }\n[filter]\nkeep = 'record.log.level != \"debug\"'\n\
         [dedup]\nkey = 'log.seq'\n[shape]\nmask = ['ssn', 'user.email']\ndrop = 'secret'\nrename = { 'user.nick' = 'name' }\n\
         [files]\nurl = 'file://./data'\ntime_field = 'createdat'\npath = '{field:log.level}/{time:%F}'",
    );
    let input = [
        r#"{"id":1,"createdAt":"2024-05-06","log":{"level":"a","seq":1},"user":{"nick":"x","email":"e"},"ssn":"s","SSN":"s"}"#,
        r#"{"id":2,"CREATEDAT":"2024-05-07","log.level":"b","log.seq":2,"user.nick":"y","User.Email":"e","SSN":"s","Secret.Key":1}"#,
        r#"{"id":3,"createdat":"2024-05-08","createdAt":"1999-01-01","Log":{"Level":"c","Seq":3},"log.level":"d"}"#,
        r#"{"id":4,"Log.Level":"debug"}"#,
        r#"{"id":5,"log":{"level":"a"},"LOG.SEQ":2}"#,
    ];
    let report = job.local("", &input);
    assert_eq!(
        (&report["dropped"], &report["duplicates"], &report["unmatched_paths"]),
        (&json!(1), &json!(1), &Value::Null)
    );
    let files = FileTree::read(&job.path("out/files"));
    assert_eq!(
        files.folders(),
        [(1, "a/2024-05-06"), (2, "b/2024-05-07"), (3, "d/2024-05-08")].into()
    );
    assert!(
        files.lines()[0].ends_with(r#""user":{"name":"x","email":"***"},"ssn":"***","SSN":"***"}"#)
    );
    assert!(files.lines()[1].ends_with(r#""user.name":"y","User.Email":"***","SSN":"***"}"#));
    assert_eq!(
        job.local_lines(&format!("tables/tests.{}.jsonl", job.name))[1],
        json!({ "id": 2, "level": "b", "who": "y", "ssn": "***" })
    );
}

#[test]
fn a_misspelt_path_is_refused_by_a_schema_or_reported_with_the_nearest_name() {
    let job = Job::new(
        "[shape]\nmask = ['user.emial', 'id']\n[files]\nurl = 'file://./data'\nroll_age = '1s'\n",
    );
    let fields = r#"[{"name":"id","type":"int"},{"name":"created","type":"long"},{"name":"user","type":{"type":"record","name":"U","fields":[{"name":"email","type":"string"}]}}]"#;
    job.write("in.avsc", &format!(r#"{{"type":"record","name":"R","fields":{fields}}}"#));
    let avro = "validate --offline --set parse.format=avro --set parse.schema=in.avsc";
    job.start(avro).exits(2, &["`shape.mask` names `user.emial`, which `parse.schema` lacks; did you mean `user.email`?"]);
    job.start(&format!("{avro} --set shape.mask=USER.email --set files.time_field=Created"))
        .exits(0, &[]);
    job.start(&format!(
        "{avro} --set shape.mask=id --set shape.drop=created --set files.time_field=created"
    ))
    .exits(2, &["which `[shape]` drops"]);
    job.start("validate --offline --set files.format=avro --set files.schema=in.avsc --set files.time_field=craeted").exits(2, &["did you mean `created`?"]);

    job.start("validate --offline --set parse.format=text").exits(2, &["its one field is `value`"]);

    let record = r#"{"id":1,"user":{"email":"e"}}"#;
    let expected =
        json!([{ "setting": "shape.mask", "path": "user.emial", "nearest": "user.email" }]);
    let warning = "`user.emial` in `shape.mask` has matched no record; did you mean `user.email`?";
    assert_eq!(job.local("", &[record])["unmatched_paths"], expected);
    assert!(job.text("local --input input.jsonl --out out").contains(warning));
    Topic::create(&job.name, 1).send(0, [record]);
    let topology = Submitted::new(job, "", "");
    topology.submit("").report();
    let status =
        topology.await_status("it is reported", |status| status["unmatched_paths"] == expected);
    let metrics = get(status["workers"][0]["address"].as_str().unwrap(), "/metrics").1;
    assert!(
        metrics.contains(r#"setting="shape.mask",path="user.emial",nearest="user.email"} 1"#),
        "{metrics}"
    );
    let mut text = topology.start("status NAME");
    text.exits(0, &[]);
    assert!(text.output().contains(warning));
}

#[test]
fn expressions_read_times_in_the_zone_and_by_the_formats() {
    let times = "[times]\nzone = 'Europe/Berlin'\nformats.hour = '%Y%m%d%H'";
    check_expressions(
        times,
        r#"{"at":"06/May/2024:23:28:09 +0000","hour":"2024050613","other":"2024050613"}"#,
        &[
            ("timestamp(record.at).getHours()", Ok("1")),
            ("timestamp(record.hour)", Ok("\"2024-05-06T11:00:00Z\"")),
            ("timestamp('2024-05-07') < timestamp(record.at)", Ok("true")),
            ("timestamp(record.other)", Err("set `times.formats.other = ")),
        ],
    );
}

#[test]
fn a_time_keeps_its_format_through_expressions_renames_and_copies() {
    let times = "[times.formats]\nborn = 'millis'\n'items.at' = 'millis'\nseen = 'seconds'";
    let born = Ok("\"1970-01-12T13:46:40Z\"");
    check_expressions(
        times,
        r#"{"born":1000000000,"seen":1,"items":[{"at":1000000000}]}"#,
        &[
            ("timestamp(record.?born.orValue(0))", born),
            ("timestamp(has(record.born) ? int(record.born) : 0)", born),
            ("timestamp(record.items[0].at)", born),
            ("record.items.filter(item, true).map(item, timestamp(item['at']))[0]", born),
            ("timestamp(record.?born.orValue(record.seen))", Err("fields of different formats")),
        ],
    );
    let job = job_with_table(
        "id int PRIMARY KEY, birth timestamp, copy timestamp",
        "[shape]\nrename.born = 'birth'\nadd.copy = 'record.?born.orValue(0)'\n[times.formats]\nborn = 'millis'\nbirht = 'days'",
    );
    let report = job.local("", &[r#"{"id":1,"born":1000000000}"#]);
    let at = "1970-01-12T13:46:40Z";
    assert_eq!(
        job.local_lines(&format!("tables/tests.{}.jsonl", job.name)),
        [json!({ "id": 1, "birth": at, "copy": at })]
    );
    assert_eq!(report["unmatched_paths"], Value::Null);
    let report =
        job.local("--set shape.rename.born=was", &[r#"{"id":1,"born":1,"birth":"2000-01-01"}"#]);
    assert_eq!(
        report["unmatched_paths"],
        json!([{ "setting": "times.formats", "path": "birht", "nearest": "birth" }])
    );
}

#[test]
fn the_unit_in_the_schema_of_a_sink_serves_its_folders() {
    let job = Job::new(
        "[files]\nurl = 'file://./data'\nformat = 'avro'\nschema = 'out.avsc'\ntime_field = 'at'\npath = '{time:%F}'",
    );
    job.write("out.avsc", r#"{"type":"record","name":"R","fields":[{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}}]}"#);
    assert_eq!(job.local("", &[r#"{"at":80000000000}"#])["dead_letters"], 0);
    assert!(job.path("out/files/1972-07-14").is_dir());
}

#[test]
fn folders_and_cassandra_read_a_time_alike() {
    let files = "[files]\nurl = 'file://./data'\npath = '{time:%F/%H}'\ntime_field = 'at'\ntimezone = 'Europe/Berlin'";
    let job = job_with_table(
        "id int PRIMARY KEY, at timestamp, day date",
        &format!("columns.day = 'at'\n{files}"),
    );
    let times = [
        json!("2024-05-07 01:30:00"),
        json!("Mon, 06 May 2024 18:30:00 -0500"),
        json!(1_715_038_200),
        json!("2024050701"),
    ];
    Topic::create(&job.name, 1)
        .send(0, (0..).zip(times).map(|(id, at)| json!({ "id": id, "at": at })));
    assert_eq!(job.run_to_end()["dead_letters"], 1);
    assert!(
        header(&read_dead_letters(&job.name)[&3], "rainband.error")
            .contains("`times.formats.at = ")
    );
    let row = |id: i64, at: &str| json!({ "id": id, "at": at, "day": "2024-05-07" });
    let mut rows = Vec::from_iter((0..3).map(|id| row(id, "2024-05-06 23:30:00.000Z")));
    assert_eq!(CASSANDRA.rows(&job, "id, at, day"), rows);

    job.report("replay --dead-letters --set times.formats.at=%Y%m%d%H");
    rows.push(row(3, "2024-05-06 23:00:00.000Z"));
    assert_eq!(CASSANDRA.rows(&job, "id, at, day"), rows);
    assert_eq!(
        FileTree::read(&job.path("data")).folders(),
        (0..4).map(|id| (id, "2024-05-07/01")).collect()
    );
}

/// Encodes a number as Avro does: zigzag, then varint.
fn avro_long(number: i64) -> Vec<u8> {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    let mut bytes = Vec::new();
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

/// Joins the parts behind Confluent's header for the schema id 1.
fn framed(parts: &[&[u8]]) -> Vec<u8> {
    [&b"\0\0\0\0\x01"[..], &parts.concat()].concat()
}

#[test]
fn units_that_debezium_declares_are_followed() {
    let job = job_with_table(
        "id int PRIMARY KEY, wake time, seen timestamp, born date, raw bigint, copy timestamp, day date",
        "columns.raw = 'seen'\n[shape.add]\ncopy = 'record.?seen.orValue(0)'\nday = 'record.born'\n[parse]\nformat = 'avro'\nschema = 'in.avsc'",
    );
    let field = |name: &str, base: &str, kind: &str| json!({ "name": name, "type": { "type": base, "connect.name": format!("io.debezium.time.{kind}") } });
    let fields = [
        json!({ "name": "id", "type": "int" }),
        field("wake", "long", "MicroTime"),
        field("seen", "long", "MicroTimestamp"),
        field("born", "int", "Date"),
    ];
    job.write(
        "in.avsc",
        &json!({ "type": "record", "name": "Value", "fields": fields }).to_string(),
    );
    let value = framed(
        &[1, 27_000_000_000, -86_400_000_000_000, 19_000]
            .map(avro_long)
            .each_ref()
            .map(Vec::as_slice),
    );
    let topic = Topic::create(&job.name, 1);
    topic.send_records([topic.record(0, &value)]);
    job.run_to_end();
    let row = json!({ "id": 1, "wake": "07:30:00.000000000", "seen": "1967-04-07 00:00:00.000Z", "born": "2022-01-08", "raw": -86_400_000_000_000i64 });
    assert_eq!(
        CASSANDRA.rows(&job, "id, copy, day"),
        [json!({ "id": 1, "copy": row["seen"], "day": row["born"] })]
    );
    assert_eq!(CASSANDRA.rows(&job, "id, wake, seen, born, raw"), [row]);
}

#[test]
fn a_tombstone_deletes_by_its_avro_key_or_is_a_dead_letter() {
    let job = job_with_table(
        "id text PRIMARY KEY, v int",
        "on_tombstone = 'delete'\n[parse]\nformat = 'avro'\nschema = 'in.avsc'\nframing = 'confluent'",
    );
    job.write("in.avsc", r#"{"type":"record","name":"R","fields":[{"name":"id","type":"string"},{"name":"v","type":"int"}]}"#);
    job.write("key.avsc", "\"string\"");
    let topic = Topic::create(&job.name, 1);
    let values = [b"\x02a\x02", b"\x02b\x02", b"\x02c\x02"].map(|value| framed(&[value]));
    topic.send_records(values.iter().map(|value| topic.record(0, value)));
    topic.send_records(
        ["\0\0\0\0\x02\x02a", "b", "Struct{id=c}", "\0\0\0\0\0\0\0\x07"]
            .map(|key| topic.tombstone(key)),
    );
    job.run_to_end();
    let errors = Vec::from_iter(
        read_dead_letters(&job.name)
            .values()
            .map(|dead_letter| header(dead_letter, "rainband.error")),
    );
    assert_eq!(errors.len(), 3);
    for (error, named) in errors.iter().zip(["`parse.key_schema`", "StringConverter", "is binary"])
    {
        assert!(error.contains(named), "{error}");
    }
    assert_eq!(CASSANDRA.rows(&job, "id"), [json!({ "id": "a" }), json!({ "id": "c" })]);
    job.report("replay --dead-letters --set parse.key_schema=key.avsc");
    assert_eq!(CASSANDRA.rows(&job, "id"), [json!({ "id": "c" })]);
}

#[test]
fn an_avro_key_without_a_frame_is_not_taken_for_text() {
    let job = job_with_table(
        "id int PRIMARY KEY",
        "on_tombstone = 'delete'\n[parse]\nformat = 'avro'\nschema = 'in.avsc'",
    );
    job.write("in.avsc", r#"{"type":"record","name":"R","fields":[{"name":"id","type":"int"}]}"#);
    let topic = Topic::create(&job.name, 1);
    let values = [2, 25].map(avro_long);
    topic.send_records(values.iter().map(|value| topic.record(0, value)));
    // Avro writes 25 as the byte of the digit 2.
    topic.send_records([topic.tombstone("2")]);
    assert_eq!(job.run_to_end()["dead_letters"], 1);
    job.report("replay --dead-letters --set parse.key_schema=in.avsc");
    assert_eq!(CASSANDRA.rows(&job, "id"), [json!({ "id": 2 })]);
}

#[test]
fn a_binary_key_is_never_stored_as_text() {
    let job = Job::new(&format!("[shape.add]\nkey = 'message.key'\n{FILES}"));
    let message = |key: &[u8]| json!({ "key_base64": BASE64_STANDARD.encode(key), "value": {} });
    let input = [&b"k"[..], &7i64.to_be_bytes(), &200i64.to_be_bytes()].map(message);
    job.local("--envelope", &input);
    assert_eq!(lines(&job), [r#"{"key":"k"}"#]);
    assert_eq!(
        job.local_errors().iter().filter(|error| error.contains("write bytes(...)")).count(),
        2
    );
    job.local("--envelope --set shape.add.key=bytes(message.key)", &input);
    assert_eq!(
        lines(&job),
        [r#"{"key":"aw=="}"#, r#"{"key":"AAAAAAAAAAc="}"#, r#"{"key":"AAAAAAAAAMg="}"#]
    );
    assert_eq!(
        job.local("--envelope --set shape.add.key=1 --set files.path={field:$key}", &input)["dead_letters"],
        2
    );
}
