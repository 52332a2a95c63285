//! What scripts are written against. Each line in `tests/surface` is a promise.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use regex::Regex;
use serde_json::Value;

use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{Job, TOPOLOGY, get, json, printed, repository, wait_until};

#[track_caller]
fn check_record(name: &str, found: BTreeSet<String>) {
    let path = repository(&format!("tests/surface/{name}.txt"));
    let promised = BTreeSet::from_iter(
        fs::read_to_string(&path).unwrap_or_default().lines().map(str::to_owned),
    );
    let broken = Vec::from_iter(promised.difference(&found));
    assert!(broken.is_empty(), "users rely on these, and they are gone: {broken:#?}");
    if std::env::var_os("RAINBAND_RECORD").is_some() {
        return fs::write(path, String::from_iter(found.iter().map(|line| format!("{line}\n"))))
            .unwrap();
    }
    let new = Vec::from_iter(found.difference(&promised));
    assert!(new.is_empty(), "to promise these for ever, run with RAINBAND_RECORD=1: {new:#?}");
}

fn matches(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn commands_and_flags_are_kept_and_complete_in_bash() {
    let run = |arguments: &[&str]| printed(Command::new(TOPOLOGY).args(arguments));
    let mut found = BTreeSet::new();
    for command in
        matches(r"(?m)^  ([a-z-]+)  ", &run(&["--help"])).iter().filter(|name| *name != "help")
    {
        let items = matches(
            r"(?m)^ {2,6}((?:-\w, )?--[a-z-]+(?: <[^>]+>)?|[<\[][A-Z:]+[>\]])",
            &run(&[command, "-h"]),
        );
        found.extend(items.iter().map(|item| format!("{command} {item}")));
    }
    check_record("commands", found);

    let complete = r#"source <("$0" completions bash); COMP_WORDS=(topology tap --fi); COMP_CWORD=2; _topology topology --fi tap; echo "${COMPREPLY[@]}""#;
    assert_eq!(printed(Command::new("bash").args(["-c", complete, TOPOLOGY])), "--filter\n");
}

#[test]
fn settings_are_kept_and_the_schema_for_editors_has_them_all() {
    let job = Job::new("");
    // An unknown key makes the program list the known ones.
    let known = |settings: &str| {
        let files = if settings.contains("files.") || settings.contains("listen.") {
            ""
        } else {
            "files.url = 'file:///data'"
        };
        job.write(
            "job.toml",
            &format!("name = 'a'\nkafka.topics = 'a'\n{files}\n{settings}zzzzzzzzzz = 1"),
        );
        let mut validate = job.start("validate --offline");
        validate.exits(2, &["the known ones are"]);
        Vec::from_iter(
            matches("the known ones are (.*)", &validate.log())[0].split(", ").map(str::to_owned),
        )
    };
    let mut found = BTreeSet::from_iter(known(""));
    for section in found.clone().into_iter().filter(|name| name != "name") {
        let (starts, besides): (&[&str], &[&str]) = match &*section {
            "parse" => (&["format = 'avro'"], &[]),
            "listen" => (
                &["http = 0", "logs = 'a'", "uploads = 'hdfs://a/b'", "uploads = 'sftp://a/b'"],
                &["name", "topic", "partitions", "key"],
            ),
            "files" | "cassandra" | "kafka_out" | "rest" | "sql" | "live" => (&[""], &["when"]),
            _ => (&[""], &[]),
        };
        let ask = |start: &&str| {
            known(&if start.is_empty() {
                format!("{section}.")
            } else {
                format!("{section}.{start}\n{section}.")
            })
        };
        let keys = starts.iter().flat_map(ask).chain(besides.iter().map(|key| key.to_string()));
        found.extend(keys.map(|key| format!("{section}.{key}")));
    }
    found.extend(known("rest.url = 'https://a'\nrest.tls.").iter().map(|key| format!("tls.{key}")));

    let schema = json(&fs::read_to_string(repository("docs/settings.schema.json")).unwrap());
    let keys = |part: &Value| {
        Vec::from_iter(
            part["properties"].as_object().into_iter().flat_map(|all| all.keys().cloned()),
        )
    };
    let parts = schema["$defs"].as_object().unwrap().iter();
    let inner = parts
        .flat_map(|(name, part)| keys(part).into_iter().map(move |key| format!("{name}.{key}")));
    let described = BTreeSet::from_iter(inner.chain(keys(&schema)));
    assert_eq!(Vec::from_iter(described.symmetric_difference(&found)), [""; 0]);
    check_record("settings", found);
}

/// The path of each field. Keys that are users' names or numbers become `*`.
fn fields(path: &str, value: &Value, found: &mut BTreeSet<String>) {
    let has_names =
        ["written", "dropped", "rejected", "partitions", "sent", "topics", "counters", "gauges"];
    match value {
        // Whether there is one at this moment depends on timing.
        _ if path.ends_with(".holdups") => {}
        Value::Array(items) => {
            items.iter().for_each(|item| fields(&format!("{path}[]"), item, found))
        }
        Value::Object(members) => {
            for (key, member) in members {
                let key = if has_names.iter().any(|name| path.ends_with(&format!(".{name}"))) {
                    "*"
                } else {
                    key
                };
                found.insert(format!("{path}.{key}"));
                fields(&format!("{path}.{key}"), member, found);
            }
        }
        _ => {}
    }
}

#[test]
fn reports_routes_and_metrics_are_kept() {
    let job = Job::new(
        "[dedup]\n[files]\nurl = 'file://./data'\nroll_age = '1s'\n[local]\ninput = 'sample'",
    );
    job.write("sample", "{\"id\": 1}\n{\"id\": 1}\nbroken\n");
    let (topic, topology, mut found) =
        (Topic::create(&job.name, 1), Submitted::new(job, "", ""), BTreeSet::new());
    let job = &topology.job;
    let mut note = |name: &str, report: Value| {
        fields(&format!("{} ", name.split([' ', '?']).next().unwrap()), &report, &mut found)
    };
    for command in [
        "validate",
        "local",
        "produce",
        "run --until-end",
        "audit",
        "trace NAME:0:0",
        "dead-letters",
        "replay --dead-letters",
        "seek --to earliest",
    ] {
        note(command, job.report(command));
    }
    note("submit", topology.submit("").report());
    let address = topology.status()["workers"][0]["address"].as_str().unwrap().to_owned();
    let ask = |path: &str| get(&address, &path.replace("NAME", &job.name));
    let (tap, history) =
        ("/api/topologies/NAME/tap?component=parse&limit=1", "/api/topologies/NAME/history");
    topic.send(0, ["broken"]);
    let mut ids = 2..;
    for path in [tap, history, "/api/topologies/NAME/files"] {
        std::thread::scope(|scope| {
            wait_until(path, || {
                let asking = scope.spawn(move || json(&ask(path).1));
                std::thread::sleep(std::time::Duration::from_millis(300));
                topic.send(0, ids.next().map(|id| format!("{{\"id\": {id}}}")));
                let answer = asking.join().unwrap();
                note(path, answer.clone());
                answer["workers"][0]["items"][0].is_object()
            });
        });
    }
    for path in [
        "/status",
        "/api/topologies",
        "/api/topologies/NAME",
        "/api/topologies/NAME/audit",
        "/api/topologies/NAME/dead-letters",
        "/api/topologies/NAME/trace?topic=NAME&partition=0&offset=2",
    ] {
        note(path, json(&ask(path).1));
    }
    assert_eq!(["/", "/healthz", "/readyz"].map(|path| ask(path).0), [200; 3]);
    let metrics = matches(r"(?m)^(rainband_.*\})", &ask("/metrics").1);
    for command in [
        "status NAME",
        "list",
        "history NAME",
        "rebalance NAME --workers 1",
        "deactivate NAME",
        "kill NAME",
    ] {
        note(command, topology.report(command));
    }
    check_record("json", found);
    // The latency is there only while records flow, and the dashboard's test asks for it.
    let steady = metrics.iter().filter(|line| !line.contains("latency"));
    check_record(
        "metrics",
        steady
            .map(|line| Regex::new("=\"[^\"]*\"").unwrap().replace_all(line, "").into_owned())
            .collect(),
    );
}
