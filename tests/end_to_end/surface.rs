//! Guards the interfaces that users' scripts depend on: commands, flags, settings, JSON fields and
//! metrics. Each is compared with its list in `tests/surface`.
//!
//! A line that disappears fails the test. To add new lines to the lists, run with
//! `RAINBAND_RECORD=1`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use regex::Regex;
use serde_json::Value;

use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{Job, TOPOLOGY, get, json, repository, stdout_of, wait_until};

/// The names that an interface has, each with its JSON type if it has one.
type Surface = BTreeMap<String, Option<String>>;

/// Compares `found` with `tests/surface/{name}.txt`. A field that was null has no type, and matches
/// any.
#[track_caller]
fn check_record(name: &str, mut found: Surface) {
    let path = repository(&format!("tests/surface/{name}.txt"));
    let recorded = fs::read_to_string(&path).unwrap();
    let mut broken = Vec::new();
    for line in recorded.lines() {
        let (name, kind) =
            line.split_once(": ").map_or((line, None), |(name, kind)| (name, Some(kind)));
        match (found.get_mut(name), kind) {
            (None, _) => broken.push(line),
            (Some(current), Some(kind)) => {
                if current.get_or_insert(kind.into()) != kind {
                    broken.push(line);
                }
            }
            (Some(_), None) => {}
        }
    }
    assert!(broken.is_empty(), "users rely on these, and they are gone: {broken:#?}");
    if std::env::var_os("RAINBAND_RECORD").is_some() {
        let line = |(name, kind): (String, Option<String>)| {
            kind.map_or(format!("{name}\n"), |kind| format!("{name}: {kind}\n"))
        };
        return fs::write(path, String::from_iter(found.into_iter().map(line))).unwrap();
    }
    recorded.lines().for_each(|line| drop(found.remove(line.split(": ").next().unwrap())));
    assert!(found.is_empty(), "to promise these for ever, run with RAINBAND_RECORD=1: {found:#?}");
}

fn check_names(name: &str, found: impl IntoIterator<Item = String>) {
    check_record(name, found.into_iter().map(|name| (name, None)).collect());
}

/// Returns the first capture group of each match.
fn matches(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn commands_and_flags_are_kept_and_complete_in_bash() {
    let run = |arguments: &[&str]| stdout_of(Command::new(TOPOLOGY).args(arguments));
    let mut found = BTreeSet::new();
    for command in
        matches(r"(?m)^  ([a-z-]+)  ", &run(&["--help"])).iter().filter(|name| *name != "help")
    {
        let help = run(&[command, "-h"]);
        // The placeholder of a flag's value may change, so it is recorded as `VALUE`.
        let flags = matches(r"(?m)^ {2,6}((?:-\w, )?--[a-z-]+(?: <)?)", &help);
        found.extend(flags.iter().map(|flag| format!("{command} {}", flag.replace('<', "VALUE"))));
        let positionals = (1..).zip(matches(r"(?m)^  ([<\[])[A-Z:]+[>\]]", &help));
        let need = |bracket| if bracket == "<" { "required" } else { "optional" };
        found.extend(
            positionals
                .map(|(place, bracket)| format!("{command} argument {place}, {}", need(bracket))),
        );
    }
    check_names("commands", found);

    let complete = r#"source <("$0" completions bash); COMP_WORDS=(topology tap --fi); COMP_CWORD=2; _topology topology --fi tap; echo "${COMPREPLY[@]}""#;
    assert_eq!(stdout_of(Command::new("bash").args(["-c", complete, TOPOLOGY])), "--filter\n");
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
    let schema = json(&stdout_of(Command::new(TOPOLOGY).args(["completions", "editor"])));
    let formats = schema["$defs"]["parse"]["properties"]["format"]["anyOf"][0]["enum"].as_array();
    let formats = Vec::from_iter(formats.unwrap().iter().map(|name| format!("format = {name}")));
    let formats = Vec::from_iter(formats.iter().map(String::as_str));
    // The topology reads a sink's `when` itself, so the sink does not list that key.
    let is_sink = |section: &str| schema["$defs"][section]["properties"].get("when").is_some();

    let mut found = BTreeSet::from_iter(known(""));
    for section in
        found.clone().into_iter().filter(|name| !["name", "renamed_from"].contains(&&**name))
    {
        let (starts, other_keys): (&[&str], &[&str]) = match &*section {
            "parse" => (&formats, &[]),
            "listen" => (
                &["http = 0", "logs = 'a'", "uploads = 'hdfs://a/b'", "uploads = 'sftp://a/b'"],
                &["name", "topic", "partitions", "key"],
            ),
            sink if is_sink(sink) => (&[""], &["when"]),
            _ => (&[""], &[]),
        };
        let ask = |start: &&str| {
            known(&if start.is_empty() {
                format!("{section}.")
            } else {
                format!("{section}.{start}\n{section}.")
            })
        };
        let keys = starts.iter().flat_map(ask).chain(other_keys.iter().map(|key| key.to_string()));
        found.extend(keys.map(|key| format!("{section}.{key}")));
    }
    found.extend(known("rest.url = 'https://a'\nrest.tls.").iter().map(|key| format!("tls.{key}")));
    job.write("job.toml", "drpc.zzzzzzzzzz = 1");
    let mut validate = job.start_example("functions", "validate --offline");
    validate.exits(2, &["the known ones are"]);
    let drpc = matches("the known ones are (.*)", &validate.log()).remove(0);
    found.extend(drpc.split(", ").map(|key| format!("drpc.{key}")).chain(["drpc".to_owned()]));

    let tls = &schema["$defs"]["rest"]["properties"]["tls"]["anyOf"][1];
    let sections =
        schema["$defs"].as_object().unwrap().iter().map(|(name, part)| (format!("{name}."), part));
    let mut described = BTreeSet::new();
    let mut choices = Vec::new();
    for (section, part) in sections.chain([(String::new(), &schema), ("tls.".to_owned(), tls)]) {
        for (key, value) in part["properties"].as_object().unwrap() {
            described.insert(format!("{section}{key}"));
            let words = value["anyOf"][0]["enum"].as_array().into_iter().flatten();
            choices.extend(words.map(|word| format!("{section}{key} = {word}")));
        }
    }
    assert_eq!(Vec::from_iter(described.symmetric_difference(&found)), [""; 0]);
    check_names("settings", found.into_iter().chain(choices));
}

/// Adds the path and the type of each field below `value` to `found`. Keys that are users' names
/// become `*`.
fn fields(path: &str, value: &Value, found: &mut Surface) {
    let has_names =
        ["written", "dropped", "rejected", "topics", "counters", "gauges", "partition_counts"];
    match value {
        // Whether there is a bottleneck at this moment depends on timing.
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
                let kind = match member {
                    Value::Null => None,
                    Value::Bool(_) => Some("boolean"),
                    Value::Number(_) => Some("number"),
                    Value::String(_) => Some("string"),
                    Value::Array(_) => Some("array"),
                    Value::Object(_) => Some("object"),
                };
                let known = found.entry(format!("{path}.{key}")).or_default();
                *known = known.take().or(kind.map(str::to_owned));
                fields(&format!("{path}.{key}"), member, found);
            }
        }
        _ => {}
    }
}

#[test]
fn reports_routes_and_metrics_are_kept() {
    let job = Job::new(
        "[dedup]\nmax_keys = 9\n[files]\nurl = 'file://./data'\nroll_age = '1s'\n[local]\ninput = 'sample'",
    );
    job.write("sample", "{\"id\": 1}\n{\"id\": 1}\nbroken\n");
    let topic = Topic::create(&job.name, 1);
    let topology = Submitted::new(job, "", "");
    let mut found = Surface::new();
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
        "schema --ddl hive --set files.format=parquet",
    ] {
        note(command, job.report(command));
    }
    note(
        "new",
        job.start_program(Command::new(TOPOLOGY).args(["new", "pages", "--json"])).report(),
    );
    job.write(&format!("data/{}/foreign.jsonl", job.name), "");
    note("audit", job.failure("audit"));
    note("mark-removed", job.report("mark-removed --folder NAME --replaced --reason test"));
    note("adopt", job.report("adopt --set files.url=file://./moved"));
    note("failure", job.failure("trace NAME:0:0 --set files.url=file://./sample"));
    note("submit", topology.submit("").report());
    let address = topology.status()["workers"][0]["address"].as_str().unwrap().to_owned();
    let ask = |path: &str| get(&address, &path.replace("NAME", &job.name));
    let tap = "/api/topologies/NAME/tap?component=parse&limit=1";
    let history = "/api/topologies/NAME/series";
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
        "top",
        "history NAME",
        "rebalance NAME --workers 1",
        "deactivate NAME",
        "activate NAME",
        "kill NAME",
    ] {
        note(command, topology.report(command));
    }
    check_record("json", found);

    let reference = fs::read_to_string(repository("docs/reference/metrics.md")).unwrap();
    let signature =
        |text: &String| matches(r"(\w+)(?:`|=|\{)", text).join(" ").replace(" topology", "");
    let described = Vec::from_iter(
        matches(r"(?m)^\| (`rainband_.*?\|.*?)\|", &reference).iter().map(signature),
    );
    assert!(metrics.len() > 20);
    metrics
        .iter()
        .map(signature)
        .for_each(|served| assert!(described.contains(&served), "{served}"));
    check_names("metrics", described);
}
