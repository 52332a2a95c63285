//! Tests of `format = "csv"`: rows as people save them, typed columns, masks, and input files.

use std::fs;

use serde_json::json;

use crate::support::kafka::Topic;
use crate::support::{FileTree, Job};

const PARSE: &str = "[parse]\nformat = 'csv'\ncolumns = ['id', 'name', 'unit_price']\n\
                     types = { id = 'long', unit_price = 'decimal(20,2)' }\n";
const FILES: &str = "[files]\nurl = 'file://./data'\npath = 'all'\n";
const ADA: &str = r#"{"id":1,"name":"Ada","unit_price":19.90}"#;
const BOB: &str = r#"{"id":2,"name":"B, \"o\"\nb","unit_price":null}"#;

fn lines(job: &Job) -> Vec<String> {
    FileTree::read(&job.path("out/files")).lines().into_iter().map(str::to_owned).collect()
}

/// Runs local mode with one message for each text.
fn run(job: &Job, flags: &str, values: &[&str]) {
    let messages = Vec::from_iter(values.iter().map(|value| json!({ "value": value })));
    job.local(&format!("--envelope {flags}"), &messages);
}

#[test]
fn messages_and_files_give_the_same_rows_however_they_were_saved() {
    let job = Job::new(&format!("{PARSE}{FILES}"));
    let bob = "\"B, \"\"o\"\"\nb\"";
    for text in [
        format!("1,Ada,19.90\n2,{bob},"),
        format!("\u{feff}id,name,unit_price\r\n1,Ada,19.90\r\n\r\n,,\r\n2,{bob},NULL\r\n"),
        format!(" 01 , Ada , +19.9 \n2, {bob} , \n"),
        format!("Unit Price,Name,ID\n19.90,Ada,1\n,{bob},2"),
        format!("sep=;\n1;Ada;19.90\n2;{bob};"),
        format!("\n\"id\";\"name\";\"unit_price\"\n1;Ada;19.90\n2;{bob};"),
        format!("id,name,unit_price\n1,Ada,19.90\nid;name;unit_price\n2;{bob};"),
        format!("id\tname\tunit_price\n1\tAda\t19.90\n2\t{bob}\t"),
        format!("id,name,unit_price,,\n1,Ada,19.90,,\nname,id\n{bob},2"),
    ] {
        run(&job, "", &[&text]);
        assert_eq!(lines(&job), [ADA, BOB], "{text:?}: {:?}", job.local_errors());
        job.write("rows.csv", &text);
        let report = job.report("local --input rows.csv --out out");
        assert_eq!(lines(&job), [ADA, BOB], "{text:?}: {:?}", job.local_errors());
        assert_eq!(report["dead_letters"], 0);
    }

    let utf16 = "\u{feff}1,Ada,19.90\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(job.path("rows.csv"), Vec::from_iter(utf16)).unwrap();
    job.report("local --input rows.csv --out out");
    assert_eq!(lines(&job), [ADA]);
}

#[test]
fn a_header_line_alone_is_dropped_unless_later_rows_would_be_misread() {
    let job = Job::new(&format!("{PARSE}{FILES}"));
    run(&job, "", &["ID,Name,Unit-Price", "1,Ada,19.90"]);
    assert_eq!((lines(&job), job.local_errors()), (vec![ADA.to_owned()], vec![]));

    job.write("swapped.jsonl", "{\"value\":\"unit_price,name,id\"}\n{\"value\":\"20,Ada,1\"}\n");
    job.start("local --input swapped.jsonl --envelope --out out").exits(1, &["another order"]);
    assert!(!job.path("out/files/all").exists());

    run(&job, "--set parse.header=true", &["unit_price,name,id", "20,Ada,1"]);
    assert!(job.local_errors()[0].contains("follows no header line"));
}

/// Returns a job whose columns are all text, so that no type shows a misread row.
fn text_job(columns: &str) -> Job {
    Job::new(&format!("[parse]\nformat = 'csv'\ncolumns = {columns}\n{FILES}"))
}

#[test]
fn a_header_line_below_a_title_shows_the_delimiter_and_the_order() {
    let job = text_job("['name', 'price']");
    for text in [
        "Report\nname;price\nAnn;1,50",
        "Report, May\n\nprice;name\n1,50;Ann",
        "Name,\nprice,name\n\"1,50\",Ann",
    ] {
        job.write("rows.csv", text);
        job.write("rows.jsonl", &json!({ "value": text }).to_string());
        for input in ["rows.csv", "rows.jsonl --envelope"] {
            job.report(&format!("local --out out --input {input}"));
            assert_eq!(lines(&job), [r#"{"name":"Ann","price":"1,50"}"#], "{text:?}");
            assert_eq!(
                job.local_errors(),
                ["element 1 of 2: the row comes before the header line"]
            );
        }
    }
}

#[test]
fn a_header_line_without_rows_stops_the_worker_if_later_rows_need_it() {
    let job = text_job("['id', 'name', 'ssn', 'total']");
    for (header, cause) in [
        ("id;name;ssn;total", "`parse.delimiter = \";\"`"),
        ("Report\nid\tname\tssn\ttotal", "`parse.delimiter = \"tab\"`"),
        ("sep=;", "`parse.delimiter = \";\"`"),
        ("Report\nid,ssn,name,total", "another order"),
        ("id,ssn,name,total,extra", "another order"),
        ("id,ssn,name", "another order"),
    ] {
        let messages =
            [header, "1,SECRET,Ann,5"].map(|value| json!({ "value": value }).to_string());
        job.write("rows.jsonl", &messages.join("\n"));
        job.start("local --input rows.jsonl --envelope --out out").exits(1, &[cause]);
        assert!(!job.path("out/files/all").exists(), "{header}");
    }
}

#[test]
fn a_row_that_may_be_a_header_line_or_data_is_neither_stored_nor_dropped() {
    let job = text_job("['id', 'name', 'ssn', 'type']");
    let cases = [
        ("id,social,customer,type\n1,SECRET,Ann,a", "too few names"),
        ("ID;Full Name;SSN No;Kind\n1;Ann,a,b,c;SECRET;a", "too few names"),
        ("id,type,,", "too few names"),
        ("ssn,name,2024,2025\nSECRET,Ann,1,2", "too few names"),
        ("id,name", "lacks some of `parse.columns`"),
        ("1,a,b,c\nid,ssn,name,type\n9,SECRET,Ann,a", "elements 2-3 of 3: a row below other rows"),
        ("2,a,b,c\nnr,name,ssn,type\n3,a,b,c", "element 2 of 3: the row may be data"),
    ];
    let data =
        ["4,name,b,type", "id,name,ssn,type\n5,name,ssn,c\nid,type,,\nid,name,ssn,type\n6,a,b,c"];
    run(&job, "", &[&cases.map(|(text, _)| text)[..], &data].concat());
    let ids =
        || Vec::from_iter(lines(&job).iter().map(|line| crate::support::json(line)["id"].take()));
    assert_eq!(ids(), ["1", "2", "3", "4", "5", "id", "6"]);
    let errors = job.local_errors();
    assert_eq!(errors.len(), cases.len());
    for (error, (_, cause)) in errors.iter().zip(cases) {
        assert!(error.contains(cause) && error.contains("`parse.header = false`"), "{error}");
    }

    run(&job, "", &["Exported,2024-05-06,,\nid,ssn,name,type\n7,b,a,c"]);
    assert_eq!(ids(), ["7"]);

    job.write("rows.csv", data[1]);
    assert_eq!(job.report("local --input rows.csv --out out")["dead_letters"], 0);
    assert_eq!(ids(), ["5", "id", "6"]);
    for (case, place) in [(0, "rows.csv:1"), (5, "rows.csv:2")] {
        job.write("rows.csv", cases[case].0);
        job.start("local --input rows.csv --out out").exits(2, &[place, "`parse.header = false`"]);
    }
}

#[test]
fn digits_are_a_time_only_if_they_have_one_likely_meaning() {
    let job = text_job("['d', 't']\ntypes = { d = 'date', t = 'timestamp' }");
    let good = ["20240506,1714953600", "1714953600,1714953600000", "1714953600000,20240506000000"];
    let bad = [
        "06052024,",
        "20240230,",
        "1022024,",
        ",31122023",
        ",20240230",
        ",160520241030",
        ",06052024103000",
    ];
    run(&job, "", &[&good[..], &bad].concat());
    assert_eq!(lines(&job), [r#"{"d":"2024-05-06","t":"2024-05-06T00:00:00Z"}"#; 3]);
    let errors = job.local_errors();
    assert!(
        errors.len() == bad.len() && errors.iter().all(|error| error.contains("times.formats"))
    );
}

#[test]
fn avro_files_get_valid_names_for_the_columns() {
    let job = text_job("['Order ID', 'a.b', 'a_b', '1st']");
    assert_eq!(job.local("--set files.format=avro", &["1,x,y,z"])["written"]["files"], 1);
    let files = FileTree::read(&job.path("out/files"));
    let file = String::from_utf8_lossy(files.data().next().unwrap().1);
    let ddl = job.text("schema --input input.jsonl --ddl hive --set files.format=avro");
    for name in ["\"Order_ID\"", "\"a_b_\"", "\"a_b\"", "\"_1st\""] {
        assert!(file.contains(name) && ddl.contains(name), "{name}: {ddl}");
    }
}

#[test]
fn a_bad_row_is_a_dead_letter_that_names_its_cause() {
    let job = Job::new(&format!("{PARSE}{FILES}"));
    let cases = [
        (
            "1;Ada;19.90",
            r#"has 1 field, but `parse.columns` has 3; it fits with `parse.delimiter = ";"`"#,
        ),
        ("1,Ada,19,90", "needs quotes around it"),
        ("1,Ada,19.90,", "ends with a delimiter"),
        ("1,Ada,\"19.90\n2,Bob,1", "never closed"),
        ("1,\"5\" disk,1", "after a closing quote"),
        ("1,Ada,\"19,90\"", "`unit_price` has a decimal comma; set `parse.decimal_mark = \",\"`"),
        ("1,Ada,\"1,234\"", "as a fraction and as thousands"),
        ("1.000,Ada,1", "as a fraction and as thousands"),
        ("1.23457E+15,Ada,1", "may have cut its digits"),
        ("9223372036854775808,Ada,1", "`id` is not a whole number of 64 bits"),
        ("1,Ada,0.125", "2 of them after the point"),
        ("id,name,mail\n1,Ada,a@b", "name number 3 is repeated, or is not in `parse.columns`"),
        ("7,,\nid,name,unit_price", "comes before the header line"),
        (r#"{"id":1}"#, r#"looks like a JSON object; to read it, set `format = "json"`"#),
        ("", "is empty"),
        (&"1\n".repeat(100_001), "more than 100000 rows"),
    ];
    run(&job, "", &cases.map(|(text, _)| text));
    let errors = job.local_errors();
    assert_eq!(errors.len(), cases.len());
    for (error, (_, cause)) in errors.iter().zip(cases) {
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_bad_row_costs_only_itself_and_is_replayed_alone() {
    let job = Job::new(&format!("{PARSE}delimiter = ','\n{FILES}"));
    let topic = Topic::create(&job.name, 1);
    topic.send(0, ["1,a,1\n2,b,\"2,50\"\n3,c,3", "id;name;unit_price\n4;d;4\n5;e;5"]);
    assert_eq!(job.run_to_end()["dead_letters"], 2);
    let ids = || FileTree::read(&job.path("data")).ids();
    assert_eq!(ids(), [1, 3]);

    // Without `delimiter`, the header line shows its own.
    job.write(
        "job.toml",
        &fs::read_to_string(job.path("job.toml")).unwrap().replace("delimiter", "decimal_mark"),
    );
    job.report("replay --dead-letters");
    assert_eq!(ids(), [1, 2, 3, 4, 5]);
    job.report("audit");
}

#[test]
fn typed_columns_read_local_spellings_and_keep_every_digit() {
    let job = Job::new(&format!(
        "[parse]\nformat = 'csv'\ndelimiter = ';'\ndecimal_mark = ','\n\
         columns = ['zip', 'n', 'sum', 'ratio', 'ok', 'day', 'at', 'iso']\n\
         types = {{ n = 'long', sum = 'DECIMAL(24, 2)', ratio = 'double', ok = 'boolean', day = 'date', at = 'timestamp', iso = 'date' }}\n\
         [times]\nzone = 'Europe/Berlin'\nformats.day = '%d.%m.%Y'\n{FILES}"
    ));
    let good = "01234;9007199254740993;1.234.567.890.123.456.789,01;-0,5;Yes;06.05.2024;2024-05-06 13:54:00;20240506";
    run(&job, "", &[good, ";1.000;;;;;;", "x;;;;;;;45428", "x;;;;;;;06/05/2024"]);
    assert_eq!(
        lines(&job),
        [
            r#"{"zip":"01234","n":9007199254740993,"sum":1234567890123456789.01,"ratio":-0.5,"ok":true,"day":"2024-05-06","at":"2024-05-06T11:54:00Z","iso":"2024-05-06"}"#,
            r#"{"zip":"","n":1000,"sum":null,"ratio":null,"ok":null,"day":null,"at":null,"iso":null}"#
        ]
    );
    let errors = job.local_errors();
    assert!(errors[0].contains("days since 1900"), "{errors:?}");
    assert!(errors[1].contains("set `times.formats.iso"), "{errors:?}");
}

#[test]
fn a_dead_letter_has_no_masked_value_and_can_be_read_again() {
    let job = Job::new(&format!("{PARSE}[shape]\nmask = ['name', 'unit_price']\n{FILES}"));
    run(&job, "", &["name,id,unit_price\r\nAda,one,4711.25\r\n", "2,Bob,secret"]);
    let dead_letters = job.local_lines("dead-letters.jsonl");
    assert_eq!(dead_letters[0]["value"], "name,id,unit_price\r\n***,one,0\r\n");
    assert_eq!(dead_letters[1]["value"], "2,***,0");
    let stored = json!(dead_letters).to_string();
    assert!(["Ada", "4711.25", "Bob", "secret"].iter().all(|text| !stored.contains(text)));

    job.local("--envelope --set parse.types.id=string", &dead_letters);
    assert_eq!(job.local_errors(), [""; 0]);
    assert!(lines(&job)[0].starts_with(r#"{"id":"one","name":"***""#));
}

#[test]
fn produce_sends_each_row_of_a_file_with_the_lines_that_it_needs() {
    let job = Job::new(&format!("{PARSE}{FILES}"));
    let topic = Topic::create(&job.name, 1);
    job.write("plain.csv", "id,name,unit_price\r\n1,\"a\r\n\r\nb\",2\r\n");
    job.write("swapped.csv", "sep=;\nname;id\nAda;3\n");
    job.write("open.csv", "4,a,1\n5,\"b,1\n6,c,1\n");
    job.report("produce --input plain.csv");
    job.report("produce --input swapped.csv");
    job.start("produce --input open.csv").exits(2, &["open.csv:2", "never closed"]);
    let messages = topic.messages();
    let values = messages.iter().map(|message| rdkafka::Message::payload(message).unwrap());
    let expected = ["id,name,unit_price", "1,\"a\r\n\r\nb\",2", "sep=;\nname;id\nAda;3"];
    assert_eq!(Vec::from_iter(values), expected.map(str::as_bytes));
    assert_eq!(job.run_to_end()["written"]["files"], 2);
}

#[test]
fn mistakes_in_the_settings_are_named() {
    let job = Job::new(&format!("{PARSE}{FILES}"));
    job.write("rows.csv", "1,Ada,2\n");
    for (setting, named) in [
        ("parse.types.nmae=int", "did you mean `name`?"),
        ("parse.types.id=decimal", "decimal(10,2)"),
        ("parse.columns=id,unit_price,UnitPrice", "count as one name"),
        ("parse.delimiter=ab", "one ASCII character"),
        ("parse.format=json", "add `format = \"csv\"`"),
        ("dedup.key=order", "`parse.columns` lacks"),
    ] {
        job.start(&format!("local --input rows.csv --set {setting}")).exits(2, &[named]);
    }
}
