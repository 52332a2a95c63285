//! Tests of the steps that select and change records, `[filter]`, `[shape]` and a sink's `when`,
//! and of the `schema` command. They run in local mode.

use serde_json::{Value, json};

use crate::support::{FileTree, Job};

const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";

#[test]
fn records_are_filtered_shaped_and_routed() {
    let job = Job::new(
        r#"
        [filter]
        keep = "record.kind != 'test' && !record.?tags.orValue([]).exists(t, t == 'bot')"
        [dedup]
        key = ["user.email"]
        [shape]
        mask = ["user.email", "cards.number", "pin"]
        drop = ["password", "tags"]
        rename = { user = "who", "user.email" = "mail" }
        [shape.add]
        kind = "record.kind.upperAscii()"
        hash = "sha256('salt' + record.user.email).substring(0, 8)"
        from = "message.topic == 'NAME' ? message.offset : -1"
        [[files]]
        name = "large"
        url = "file://./data"
        path = "large"
        when = "record.total >= 100"
        [[files]]
        name = "small"
        url = "file://./data"
        path = "small"
        when = "record.total < 100"
        "#,
    );
    let input = [
        r#"{"kind":"test","user":{"email":"a"}}"#,
        r#"{"kind":"order","total":100.50,"user":{"email":"a"},"password":"x","pass\u0077ord":"y","pin":null}"#,
        r#"{"kind":"order","total":1,"user":{"email":"a"}}"#,
        r#"{"kind":"order","total":1,"user":{"email":"b"},"tags":["bot"]}"#,
        r#"{"kind":"refund","total":-1e400,"user":{"email":"b"},"cards":[{"number":4111},[{"number":"5"}],7],"pin":{"a":1}}"#,
        r#"{"total":1}"#,
        r#"{"kind":"order","total":1,"user":{"email":"c"},"who":1}"#,
        r#"{"kind":"order","total":1,"user":{"email":"d"},"cards":{"\ud800":1,"number":2}}"#,
    ];
    let report = job.local("", &input);
    let lines = |name: &str| FileTree::read(&job.path("out/files").join(name)).lines().join("\n");
    assert_eq!(
        lines("large"),
        r#"{"total":100.50,"who":{"mail":"***"},"pin":null,"from":1,"hash":"c48e22d1","kind":"ORDER"}"#
    );
    assert_eq!(
        lines("small"),
        r#"{"total":-1e400,"who":{"mail":"***"},"cards":[{"number":"***"},[{"number":"***"}],7],"pin":"***","from":4,"hash":"08cc9527","kind":"REFUND"}"#
    );
    assert_eq!(report["duplicates"], 1);
    assert_eq!(
        job.local_errors(),
        [
            "`filter.keep` fails: there is no field `kind`; ask with has() if it may be absent",
            "the field `user` cannot be renamed, since there is already a `who`",
            "the field `cards.number` lies in a value that nests too deeply, or has an unpaired surrogate escape in a name",
        ]
    );
}

#[test]
fn mistakes_in_shaping_and_formats_are_named_and_no_secret_is() {
    let job = Job::new(FILES);
    job.write(
        "bad.avsc",
        r#"{"type":"record","name":"R","fields":[{"name":"a","type":"integer"}]}"#,
    );
    job.write(
        "dash.avsc",
        r#"{"type":"record","name":"R","fields":[{"name":"a-b","type":"int"}]}"#,
    );
    let mistakes = [
        ("filter.keep=country=='hunter2'", "write `record.country`"),
        ("filter.keep='hunter2'+", "is not CEL: see line 1, column"),
        ("files.when=message.value==1", "a message has topic"),
        ("shape.add.source=web", "or 'web' for a text"),
        ("filter.keep=record.a||record.b.nonsense(1)", "calls `nonsense`, which CEL does not have"),
        ("shape.mask=a.b --set files.when=record.a.b==1", "sees `a.b` only masked"),
        ("shape.mask=tags.0", "leave out the number"),
        ("shape.rename.a=b.c", "with no dot"),
        ("shape.masks=a", "did you mean `mask`"),
        ("files.schema=bad.avsc", "set `format`"),
        (
            "files.format=parquet --set files.schema=bad.avsc",
            "in the field `a`, the type `integer` is not defined",
        ),
        (
            "files.format=avro --set files.schema=dash.avsc",
            "the field `a-b` needs a name of letters",
        ),
        ("files.success_after=1h", "a time that never comes again"),
        ("parse.schema=x.avsc", "add `format = \"avro\"`"),
        ("parse.format=avro --set parse.avro_encoding=json", "`parse.schema` is missing"),
        (
            "parse.format=avro --set parse.registry=http://a:hunter2@x",
            "in `username` and `password`",
        ),
    ];
    for (setting, named) in mistakes {
        let mut run = job.start(&format!("validate --offline --set {setting}"));
        run.exits(2, &[named]);
        assert!(!run.log().contains("hunter2"));
    }
    job.local("--set filter.keep=record.id", &[json!({ "id": 1 })]);
    assert_eq!(
        job.local_errors(),
        ["`filter.keep` fails: the result is an int, not true or false, where `record.id` is 1"]
    );
    let keys = json!({ "m": { "a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": 6 } });
    job.local(
        "--set shape.add.m=record.m.map(k,k).join()+string(lists.range(2).size()+math.abs(-1))",
        &[&keys],
    );
    assert_eq!(FileTree::read(&job.path("out/files")).lines(), [r#"{"m":"abcdef3"}"#]);
    job.local("--set shape.add.m=record.m['hunter2']", &[&keys]);
    assert!(job.local_errors()[0].starts_with(
        "`shape.add.m` fails: a map lacks the key that is asked for, where `record.m` is {"
    ));
    job.local(&format!("--set shape.add.m={}1", "1+".repeat(30)), &[keys]);
    for deep in ["1+".repeat(200) + "1", "(".repeat(200) + "1" + &")".repeat(200)] {
        job.start(&format!("validate --offline --set shape.add.m={deep}"))
            .exits(2, &["`shape.add`"]);
    }
}

#[test]
fn a_proposed_schema_fits_its_sample_and_makes_a_table() {
    let job = Job::new(
        "[shape]\ndrop = ['secret']\n[local]\ninput = 'sample.jsonl'\n[files]\nurl = 's3://lake/data'\nformat = 'parquet'\n\
         path = '{topic}/{time:year=%Y/day=%j}/country={field:country}'\nproperties = { endpoint = 'http://127.0.0.1:1', access_key_id = 'a', secret_access_key = 'b' }",
    );
    let sample = [
        r#"{"id":1,"at":"2031-03-09T12:00:00Z","total":1,"country":"DE","user":{"tags":["a"]},"secret":1,"o`dd\"":true}"#,
        r#"{"id":2,"at":null,"total":2.5,"on":"2031-03-09","any":1,"labels":{}}"#,
        r#"{"any":"x"}"#,
        "broken",
    ];
    job.write("sample.jsonl", &sample.join("\n"));
    let proposal = job.text("schema");
    assert!(
        proposal.contains(
            "\n  {\"name\":\"total\",\"type\":[\"null\",\"double\"],\"default\":null},\n"
        ),
        "{proposal}"
    );
    job.write("given.avsc", &proposal);
    let report =
        job.report("local --set files.schema=given.avsc --set files.on_unknown_field=reject");
    assert_eq!((&report["written"]["files"], &report["dead_letters"]), (&json!(3), &json!(1)));
    assert_eq!(
        job.text("schema --ddl hive --table lake.clicks --set files.schema=given.avsc"),
        "CREATE EXTERNAL TABLE `lake`.`clicks` (\n  `id` BIGINT,\n  `at` TIMESTAMP,\n  `total` DOUBLE,\n  `country_string` STRING,\n  \
         `user` STRUCT<`tags`: ARRAY<STRING>>,\n  `o``dd\"` BOOLEAN,\n  `on` DATE,\n  \
         `any` STRUCT<`member0`: STRING, `member1`: BIGINT>,\n  `labels` MAP<STRING, STRING>,\n  `_extra` STRING\n)\n\
         PARTITIONED BY (`year` STRING, `day` STRING, `country` STRING)\nSTORED AS PARQUET\n\
         LOCATION 's3a://lake/data/NAME';\nMSCK REPAIR TABLE `lake`.`clicks`;\n"
    );
    let inferred = job.text("schema --ddl hive");
    let columns = "`user` STRUCT<`tags`: ARRAY<STRING>>,\n  `o_dd_` BOOLEAN,\n  `on` DATE,\n  `any` DOUBLE,\n  `any_string` STRING\n)";
    assert!(inferred.contains(columns), "{inferred}");
    let trino = job.text("schema --ddl trino --set files.schema=given.avsc --set files.provenance=true --set local.input=absent");
    let parts = [
        "\"user\" ROW(\"tags\" ARRAY(VARCHAR)),\n  \"o`dd\"\"\" BOOLEAN",
        "\"_offset\" BIGINT,\n  \"year\" VARCHAR",
        "external_location = 's3://lake/data/NAME',\n  partitioned_by = ARRAY['year', 'day', 'country']\n);",
    ];
    assert!(parts.iter().all(|part| trino.contains(part)), "{trino}");
    assert!(
        job.text("schema --ddl trino --set files.path=eventType={field:any}")
            .contains("'ADD', false);")
    );
    job.start("schema --ddl hive --set files.path={time:%F}").exits(2, &["each have a name"]);
    job.start("schema --ddl hive --set files.types=declared --set files.path=on={time:%F} --set files.schema=given.avsc")
        .exits(2, &["would hide the field `on`"]);
}

#[test]
fn a_record_with_none_of_its_schemas_fields_is_a_dead_letter_that_names_the_fix() {
    let job = Job::new(&format!("{FILES}format = 'parquet'\nschema = 'x.avsc'"));
    let field = |name| json!({ "name": name, "type": ["null", "long"], "default": null });
    let schema = json!({ "type": "record", "name": "R", "fields": [field("id"), field("total")] });
    job.write("x.avsc", &schema.to_string());
    let input = [
        json!({ "ID": null, "other": 1 }),
        json!({ "schema": {}, "payload": { "id": 1 } }),
        json!({ "before": null, "after": { "id": 1 }, "op": "c" }),
        json!({ "meta": {}, "data": { "total": 1 } }),
        json!({}),
    ];
    assert_eq!(job.local("", &input)["written"]["files"], 1);
    let advice = [
        "; it looks like Kafka Connect's envelope, so set `parse.envelope = \"connect\"`",
        "; it looks like a change event, so set `parse.envelope = \"debezium\"`",
        "; to use those inside an object, set `shape.lift = \"data\"`",
        "",
    ];
    let errors = advice.map(|advice| format!("the record has none of its schema's fields{advice}"));
    assert_eq!(job.local_errors(), errors);

    // A table whose key comes from the message would get a row with nothing else.
    let job =
        Job::new("[cassandra]\ntable = 'a.t'\nschema = 't.cql'\ncolumns = { at = '$offset' }");
    job.write("t.cql", "CREATE TABLE a.t (at bigint PRIMARY KEY, id bigint, total bigint);");
    assert_eq!(job.local("", &input)["written"]["cassandra"], 1);
    let errors = advice.map(|advice| format!("the record has none of the table's columns{advice}"));
    assert_eq!(job.local_errors(), errors);
}

#[test]
fn awkward_records_cost_one_dead_letter_each_and_change_no_value() {
    let job = Job::new(&format!("{FILES}format = 'parquet'\nschema = 'x.avsc'"));
    let record = |name: &str, fields: &[(&str, Value)]| {
        let fields = fields.iter().map(|(name, kind)| json!({ "name": name, "type": kind }));
        json!({ "type": "record", "name": name, "fields": Vec::from_iter(fields) })
    };
    let operator = |name: &str, inner| {
        record(
            name,
            &[
                ("e", inner),
                ("op", json!({ "type": "enum", "name": format!("Op{name}"), "symbols": [name] })),
            ],
        )
    };
    let names = Vec::from_iter((0..200).map(|index| format!("c{index}")));
    let wide = record("Wide", &Vec::from_iter(names.iter().map(|name| (&**name, json!("long")))));
    let fields = [
        (
            "deep",
            (0..20).fold(json!(["null", "bytes"]), |inner, level| {
                json!(["null", record(&format!("L{level}"), &[("d", inner)])])
            }),
        ),
        (
            "e",
            json!([
                "null",
                operator(
                    "Not",
                    json!(["null", "Not", operator("Neg", json!(["null", "Not", "Neg"]))])
                ),
                "Neg"
            ]),
        ),
        ("items", json!(["null", { "type": "array", "items": ["null", wide] }])),
        ("at", json!(["null", { "type": "long", "logicalType": "timestamp-millis" }])),
    ];
    job.write("x.avsc", &record("R", &fields).to_string());
    let input = [
        json!({ "deep": (0..20).fold(json!("/w=="), |inner, _| json!({ "d": inner })), "at": 1_930_000_000_000i64 }),
        json!({ "e": (0..40).fold(json!(null), |inner, _| json!({ "e": inner, "op": "Neg" })) }),
        json!({ "items": vec![Value::Null; 20_000] }),
        json!({ "at": 1_930_000_000 }),
    ];
    assert_eq!(job.local("", &input)["written"]["files"], 1);
    let named = ["too many branches", "cells of Parquet", "`at` is 1930000000"];
    assert!(
        job.local_errors().iter().zip(named).all(|(error, part)| error.contains(part)),
        "{:?}",
        job.local_errors()
    );
}

#[test]
fn a_sinks_condition_rejects_no_record_of_a_topic_that_the_sink_does_not_take() {
    let job = Job::new(
        r#"
        [[files]]
        name = "all"
        url = "file://./data"
        path = "all"
        [[files]]
        name = "orders"
        url = "file://./data"
        path = "orders"
        topics = "orders"
        when = "record.total >= 100"
        "#,
    );
    let report = job.local("--set kafka.topics=clicks,orders", &[r#"{"id":1}"#]);
    assert_eq!(report["dead_letters"], 0);
    assert_eq!(FileTree::read(&job.path("out/files/all")).lines(), [r#"{"id":1}"#]);
}

#[test]
fn the_schema_command_merges_letter_cases_and_does_not_choose_among_tables() {
    let job = Job::new("[files]\nurl = 'file://./lake'\nformat = 'parquet'");
    job.local("", &[r#"{"a":1,"l":[{"b":1},{"B":2}]}"#, r#"{"A":2}"#]);
    job.write("proposed.avsc", &job.text("schema --input input.jsonl"));
    let report = job.report("local --input input.jsonl --out out --set files.schema=proposed.avsc");
    assert_eq!(report["written"]["files"], 2);

    let messages =
        ["one", "two"].map(|topic| json!({ "topic": topic, "value": { topic: 1 } }).to_string());
    job.write("topics.jsonl", &messages.join("\n"));
    let ddl = "schema --input topics.jsonl --envelope --ddl hive --set kafka.topics=one,two";
    job.start(ddl).exits(2, &["--topic: one, two"]);
    assert!(job.text(&format!("{ddl} --topic two")).contains("lake/two"));
    let shared = job.text(&format!("{ddl} --set files.path=all"));
    assert!(shared.contains("`one`") && shared.contains("`two`"), "{shared}");
}
