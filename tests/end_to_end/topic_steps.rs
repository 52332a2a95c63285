//! Tests of `[[parse]]`, `[[filter]]`, `[[dedup]]` and `[[shape]]` with `topics`: which steps a topic
//! takes, how masks hold across shapes, and what `validate`, `trace` and `replay` make of them.

use serde_json::{Value, json};

use crate::support::kafka::Topic;
use crate::support::{FileTree, Job, STATIC_MEMBER, wait_until};

const FILES: &str = "[files]\nurl = 'file://./lake'\npath = '{topic}'\n";

/// Returns a job that reads the topics `orders`, `users` and `logs` in local mode.
fn local_job(steps: &str) -> Job {
    let job = Job::new("");
    let head = "name = 'NAME'\nkafka.topics = ['orders', 'users', 'logs']";
    job.write("job.toml", &format!("{head}\n{steps}\n{FILES}"));
    job
}

fn message(topic: &str, value: &str) -> Value {
    json!({ "topic": topic, "value": value })
}

fn lines_of(job: &Job, topic: &str) -> Vec<String> {
    let files = FileTree::read(&job.path("out/files").join(topic));
    files.lines().into_iter().map(str::to_owned).collect()
}

const MIXED: &str = r#"
    [[parse]]
    name = "logs"
    topics = "logs"
    format = "text"
    [[filter]]
    name = "real"
    topics = "orders|users"
    drop = "has(record.test)"
    [[filter]]
    name = "paid"
    topics = "orders"
    keep = "record.total > 0"
    [[dedup]]
    name = "orders"
    topics = "orders"
    key = "order_id"
    [[dedup]]
    name = "others"
    topics = "orders|users"
    [[shape]]
    name = "users"
    topics = "users"
    rename = { id = "user_id" }
    [[shape]]
    name = "all"
    mask = ["email"]
"#;

#[test]
fn a_topic_takes_the_first_parse_and_dedup_and_every_filter_and_shape() {
    let job = local_job(MIXED);
    let input = [
        message("orders", r#"{"order_id":1,"id":7,"total":5,"email":"a@b"}"#),
        message("orders", r#"{"order_id":2,"id":7,"total":5}"#),
        message("orders", r#"{"order_id":1,"total":9}"#),
        message("orders", r#"{"order_id":3,"total":0}"#),
        message("orders", r#"{"order_id":4,"total":1,"test":true}"#),
        message("users", r#"{"id":7,"email":"c@d"}"#),
        message("users", r#"{"id":7}"#),
        message("users", r#"{"id":8,"test":1}"#),
        message("logs", "started"),
        message("logs", "started"),
    ];
    let report = job.local("--envelope", &input);
    assert_eq!(
        lines_of(&job, "orders"),
        [r#"{"order_id":1,"id":7,"total":5,"email":"***"}"#, r#"{"order_id":2,"id":7,"total":5}"#]
    );
    assert_eq!(lines_of(&job, "users"), [r#"{"user_id":7,"email":"***"}"#]);
    assert_eq!(lines_of(&job, "logs"), [r#"{"value":"started"}"#; 2]);
    assert_eq!((&report["duplicates"], &report["dead_letters"]), (&json!(2), &json!(0)));
}

#[test]
fn validate_prints_the_way_of_each_topic_and_only_the_key_logs_that_are_used() {
    let text = local_job(MIXED).text("validate --offline");
    for expected in [
        "logs\n  parse.logs (text) → shape-all → files\n",
        "orders\n  parse (json) → filter-real → filter-paid → dedup-orders → shape-all → files\n",
        "users\n  parse (json) → filter-real → dedup-others → shape-users → shape-all → files\n",
    ] {
        assert!(text.contains(expected), "{text}");
    }
    let internal = text.lines().find(|line| line.starts_with("internal topics")).unwrap();
    assert_eq!(internal.matches("dedup-").count(), 2, "{internal}");
}

#[test]
fn sections_that_no_topic_would_use_or_that_would_undo_a_mask_are_refused() {
    let mistakes = [
        ("[shape]\ntopics = 'user'\nmask = 'email'", "`shape.topics` matches none of"),
        ("[parse]\ntopics = 'Logs'\nformat = 'text'", "`parse.topics` matches none of"),
        ("[[dedup]]\nname = 'a'\n[[dedup]]\nname = 'b'\ntopics = 'users'", "move the section up"),
        (
            "[[parse]]\nname = 'a'\ntopics = '.*s'\n[[parse]]\nname = 'b'\ntopics = 'logs'",
            "move the section up",
        ),
        ("[[filter]]\nkeep = 'true'\n[[filter]]\nkeep = 'true'", "`filter.name` is missing"),
        ("[[shape]]\nname = 'a'\n[[shape]]\nname = 'a'", "also that of an earlier"),
        (
            "[[shape]]\nname = 'a'\nmask = 'email'\n[[shape]]\nname = 'b'\nadd.h = 'sha256(record.email)'",
            "`shape.b.add.h` sees `email` only masked",
        ),
        (
            "[[shape]]\nname = 'a'\nrename.email = 'mail'\n[[shape]]\nname = 'b'\ntopics = 'users'\nmask = 'email'",
            "which `shape.a` moves or copies first",
        ),
        (
            "[parse]\ntopics = 'logs'\nformat = 'text'\n[dedup]\ntopics = 'logs'\nkey = 'line'",
            "`dedup.key` names `line`, which a line of text lacks",
        ),
    ];
    for (steps, named) in mistakes {
        local_job(steps).start("validate --offline").exits(2, &[named]);
    }
}

#[test]
fn a_mask_for_all_topics_holds_through_earlier_shapes_and_in_dead_letters() {
    let job = local_job(
        r#"
        [[shape]]
        name = "users"
        topics = "users"
        rename = { email = "contact", tel = "phone" }
        add = { copy = "record.card" }
        [[shape]]
        name = "orders"
        topics = "orders"
        drop = ["note"]
        [[shape]]
        name = "all"
        mask = ["email", "phone", "card.pin"]
        [[files]]
        name = "strict"
        url = "file://./strict"
        path = "{topic}"
        when = "record.total > 0"
        "#,
    );
    let settings = std::fs::read_to_string(job.path("job.toml")).unwrap();
    job.write(
        "job.toml",
        &settings.replace("[files]\nurl", "[[files]]\nname = 'all'\nledger = true\nurl"),
    );
    let user = r#"{"email":"a@b","tel":"555","card":{"pin":1},"note":"n"}"#;
    job.local("--envelope", &[message("users", user), message("orders", user)]);

    let written = FileTree::read(&job.path("out"));
    let lines = written.lines();
    let user_line =
        r#"{"contact":"***","phone":"***","card":{"pin":"***"},"note":"n","copy":{"pin":"***"}}"#;
    assert!(lines.contains(&user_line), "{lines:?}");
    assert!(lines.contains(&r#"{"email":"***","tel":"555","card":{"pin":"***"}}"#), "{lines:?}");

    // Each dead letter lacks what its own topic hides. `card` stays for `users`, since `add` reads it.
    let dead_letters = job.local_lines("dead-letters.jsonl");
    let value_of = |topic: &str| {
        let own = dead_letters.iter().find(|dead_letter| dead_letter["topic"] == topic).unwrap();
        own["value"].as_str().unwrap().to_owned()
    };
    assert_eq!(value_of("users"), r#"{"email":"***","tel":"***","card":{"pin":1},"note":"n"}"#);
    assert_eq!(value_of("orders"), r#"{"email":"***","tel":"555","card":{"pin":"***"}}"#);
}

/// Returns a job that reads `NAME-a`, `NAME-b` and `NAME-c` from Kafka, and those topics.
fn kafka_job(steps: &str) -> (Job, [Topic; 3]) {
    let job = Job::new("");
    write_kafka_settings(&job, steps);
    let topics = ["a", "b", "c"].map(|topic| Topic::create(&format!("{}-{topic}", job.name), 2));
    (job, topics)
}

fn write_kafka_settings(job: &Job, steps: &str) {
    let kafka = format!("[kafka]\nbrokers = '127.0.0.1:9092'\npattern = 'NAME-.'\n{STATIC_MEMBER}");
    job.write("job.toml", &format!("name = 'NAME'\n{kafka}{steps}\n{FILES}"));
}

const TWO_DEDUPS: &str = "
    [[dedup]]
    name = 'a'
    topics = 'NAME-a'
    scope = 'global'
    [[dedup]]
    name = 'b'
    topics = 'NAME-b'
    key = 'ref'
";

fn ids_in(job: &Job, topic: &str) -> Vec<i64> {
    FileTree::read(&job.path("lake").join(format!("{}-{topic}", job.name))).ids()
}

#[test]
fn each_topic_is_deduplicated_by_its_own_step_across_a_kill() {
    let (job, topics) = kafka_job(TWO_DEDUPS);
    let send = |partition, ids: std::ops::Range<i64>| {
        for topic in &topics {
            topic.send(partition, ids.clone().map(|id| json!({ "id": id, "ref": id / 2 })));
        }
    };
    send(0, 0..100);
    let worker = job.start("run --set files.roll_age=1s");
    wait_until("the lag is zero", || topics.iter().all(|topic| topic.has_no_lag(&job.name)));
    send(0, 100..200);
    drop(worker);
    send(1, 50..150);
    job.run_to_end();

    assert_eq!(ids_in(&job, "a"), Vec::from_iter(0..200));
    assert_eq!(ids_in(&job, "b"), Vec::from_iter((0..200).step_by(2)));
    assert_eq!(ids_in(&job, "c").len(), 300);
    job.report("audit");

    let trace = job.report("trace NAME-b:0:0");
    let component = |name: &str| {
        let components = trace["components"].as_array().unwrap();
        components.iter().find(|component| component["name"] == name).unwrap().clone()
    };
    assert_eq!(component("dedup-a")["fate"], "not_reached");
    assert_eq!(component("dedup-b")["fate"], "passed");
    assert_eq!(component("dedup-b")["from"], json!(["parse"]));

    let warnings = &job.report("validate --set dedup.b.topics=NAME-d")["warnings"];
    assert_eq!(
        warnings,
        &json!(["the `topics` of `dedup-b` select none of the topics that exist now"])
    );
}

#[test]
fn what_one_dedup_for_all_rejected_is_replayed_once_each_topic_has_its_own() {
    let (job, topics) = kafka_job("[dedup]\nkey = 'uuid'");
    for topic in &topics {
        topic.send(0, (0..4).map(|id| json!({ "id": id, "ref": id / 2 })));
    }
    assert_eq!(job.run_to_end()["dead_letters"], 12);

    write_kafka_settings(&job, TWO_DEDUPS);
    job.report("replay --dead-letters");
    job.report("replay --dead-letters");
    assert_eq!(
        ["a", "b", "c"].map(|topic| ids_in(&job, topic)),
        [vec![0, 1, 2, 3], vec![0, 2], vec![0, 1, 2, 3]]
    );
    job.report("audit");
}
