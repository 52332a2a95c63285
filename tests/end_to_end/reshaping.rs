//! Tests of `keep`, `lift` and `flatten` in `[shape]`, on JSON and on Avro. They run in local mode.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{FileTree, Job};

const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";

fn lines(job: &Job) -> Vec<String> {
    FileTree::read(&job.path("out/files")).lines().into_iter().map(str::to_owned).collect()
}

/// Returns the value that each dead letter stores.
fn dead_values(job: &Job) -> Vec<Value> {
    job.local_lines("dead-letters.jsonl").iter_mut().map(|letter| letter["value"].take()).collect()
}

#[test]
fn json_is_lifted_and_flattened_with_all_its_digits() {
    let job = Job::new(&format!(
        "[shape]\nlift = 'event.data'\nflatten = true\nrename = {{ 'event.data.id' = 'order' }}\n{FILES}"
    ));
    let input = [
        r#"{"id":1,"event":{"data":{"id":2,"total":12345678901234567.890,"user":{"home":{"zip":1e2}}}}}"#,
        r#"{"event":{"kind":"a","Data":{"items":[{"a":{"b":1}}],"none":{},"null":null}}}"#,
        r#"{"event":{"data":null},"other":{"a":1,"a":2}}"#,
        r#"{"Total":1,"event":{"data":{"total":2}}}"#,
        r#"{"a_b":1,"a":{"b":2}}"#,
        r#"{"event":{"data":[1]}}"#,
        &format!(r#"{{"{}":{{"a":1}}}}"#, "x".repeat(1024)),
    ];
    job.local("", &input);
    assert_eq!(
        lines(&job),
        [
            r#"{"id":1,"order":2,"total":12345678901234567.890,"user_home_zip":1e2}"#,
            r#"{"event_kind":"a","items":[{"a":{"b":1}}],"none":{},"null":null}"#,
            r#"{"other_a":2}"#,
        ]
    );
    let errors = job.local_errors();
    assert_eq!(
        errors[..3],
        [
            "two fields would be called `total`, one from the top level and one from `event.data`; rename one in `shape.rename`",
            "two fields would be called `a_b`, one from the top level and one from `a`; rename one in `shape.rename`",
            "the field `event.data` cannot be lifted, since it is not an object",
        ]
    );
    assert!(errors[3].ends_with("a name would have over 1024 bytes"), "{}", errors[3]);
}

#[test]
fn masks_drops_and_time_formats_hold_under_the_old_and_the_new_path() {
    let moves = "lift = 'data'\nflatten = true";
    let shapes = |mask: &str, drop: &str| {
        let hides = format!("mask = '{mask}'\ndrop = '{drop}'");
        [
            format!("[shape]\n{moves}\n{hides}"),
            format!("[[shape]]\nname = 'a'\n{moves}\n[[shape]]\nname = 'b'\n{hides}"),
        ]
    };
    let [by_old_path, _] = shapes("data.user.e_mail", "data.user.pin");
    let [by_new_path, by_later_shape] = shapes("user_e_mail", "user_pin");
    let user = json!({ "e_mail": "hunter2", "pin": "hunter3", "at": "09/03/2031" });
    for (shape, time) in
        [(by_old_path, "user_at"), (by_new_path, "data.user.at"), (by_later_shape, "user.at")]
    {
        let job = Job::new(&format!(
            "{shape}\n[times.formats]\n'{time}' = '%d/%m/%Y'\n\
             [files]\nurl = 'file://./data'\npath = '{{time:%F}}'\ntime_field = 'user_at'"
        ));
        let clashing = json!({ "data": { "user": user }, "user_at": 1 });
        job.local("", &[json!({ "data": { "user": user } }), clashing]);
        let written = FileTree::read(&job.path("out/files/2031-03-09"));
        let expected = json!({ "user_at": "09/03/2031", "user_e_mail": "***" });
        assert_eq!(crate::support::json(written.lines()[0]), expected, "{shape}");
        let [dead] = &dead_values(&job)[..] else { panic!("{shape}") };
        let dead = dead.to_string();
        assert!(dead.contains("09/03/2031") && !dead.contains("hunter"), "{shape}: {dead}");
    }
}

#[test]
fn fields_that_are_not_kept_count_as_dropped() {
    let job = Job::new(
        r#"
        [shape]
        keep = ["id", "user.name", "items.sku", "total"]
        lift = "data"
        add = { kind = "record.kind" }
        [files]
        url = "file://./data"
        path = "all"
        [cassandra]
        table = "shop.t"
        schema = "t.cql"
        columns = { raw = "$value" }
        "#,
    );
    job.write("t.cql", "CREATE TABLE shop.t (id bigint PRIMARY KEY, raw text);");
    let input = [
        r#"{"ID":1,"kind":"k","ssn":"hunter2","user":{"name":"a","pin":"hunter2"},"items":[{"sku":1.50,"pin":"hunter2"}],"data":{"total":2,"pin":"hunter2"}}"#,
        r#"{"id":2,"ssn":"hunter2","user":"hunter2"}"#,
        r#"{"kind":"k","ssn":"hunter2"}"#,
    ];
    job.local("", &input);
    assert_eq!(
        lines(&job),
        [r#"{"ID":1,"user":{"name":"a"},"items":[{"sku":1.50}],"total":2,"kind":"k"}"#]
    );
    assert_eq!(job.local_errors()[1], "the record has none of the fields in `shape.keep`");
    // A dead letter keeps `kind`, which its replay needs.
    assert_eq!(dead_values(&job), [r#"{"id":2,"user":"***"}"#, r#"{"kind":"k"}"#]);
    let output = FileTree::read(&job.path("out"));
    let texts = Vec::from_iter(output.0.values().map(|bytes| String::from_utf8_lossy(bytes)));
    assert!(texts.iter().any(|text| text.contains(r#"\"data\":{\"total\":2}"#)), "{texts:?}");
    assert!(!texts.iter().any(|text| text.contains("hunter2")), "{texts:?}");
}

#[test]
fn avro_keeps_its_types_and_its_paths_are_checked() {
    let job = Job::new(&format!(
        "[parse]\nformat = 'avro'\nschema = 'x.avsc'\n[shape]\nkeep = ['id', 'price', 'user_born', 'user_pin']\n\
         lift = 'data'\nflatten = true\ndrop = 'user_pin'\n{FILES}"
    ));
    let record = |name: &str, fields: &[(&str, Value)]| {
        let fields = fields.iter().map(|(name, kind)| json!({ "name": name, "type": kind }));
        json!({ "type": "record", "name": name, "fields": Vec::from_iter(fields) })
    };
    let date = json!({ "type": "int", "logicalType": "date" });
    let user = record("User", &[("born", date), ("pin", json!("int"))]);
    let price = json!({ "type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2 });
    let data = record("Data", &[("price", price), ("user", json!([user, "null"]))]);
    let fields = [("id", json!("long")), ("ssn", json!("int")), ("data", json!(["null", data]))];
    job.write("x.avsc", &record("Order", &fields).to_string());
    let messages: [&[u8]; 3] = [&[2, 8, 2, 2, 100, 0, 2, 6], &[4, 8, 2, 2, 100, 2], &[6, 8, 0]];
    let input = messages.map(|bytes| json!({ "value_base64": BASE64_STANDARD.encode(bytes) }));
    job.local("--envelope", &input);
    assert_eq!(
        lines(&job),
        [
            r#"{"id":1,"price":1.00,"user_born":"1970-01-02"}"#,
            r#"{"id":2,"price":1.00,"user_born":null}"#,
            r#"{"id":3,"price":null,"user_born":null}"#,
        ]
    );
    let ddl =
        job.text("schema --input input.jsonl --envelope --ddl hive --set files.format=parquet");
    assert!(
        ddl.contains("`id` BIGINT,\n  `price` DECIMAL(38, 2),\n  `user_born` DATE\n)"),
        "{ddl}"
    );

    job.report("validate --offline --set files.path={field:user_born}");
    for (setting, named) in [
        ("files.path={field:data.price}", "which `[shape]` drops or renames"),
        ("files.path={field:ssn}", "which `[shape]` drops or renames"),
        ("shape.keep=idd", "`shape.keep` names `idd`"),
        ("shape.lift=datum", "which `parse.schema` lacks"),
        ("shape.separator=x", "must be punctuation"),
        ("shape.rename.data=x", "which `rename` moves first"),
    ] {
        job.start(&format!("validate --offline --set {setting}")).exits(2, &[named]);
    }
}
