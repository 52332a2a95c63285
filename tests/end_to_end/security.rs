//! Tests of TLS and authentication to Kafka and Cassandra, each with right and wrong credentials.
//! `scripts/stack` describes the ports, and `scripts/certificates` the files.

use std::fs;

use crate::support::cassandra::{CASSANDRA, Cassandra, job_with_table};
use crate::support::kafka::{Topic, read_dead_letters};
use crate::support::{FileTree, Job, Process, certificates};

const TLS: &str = "security.protocol=ssl ssl.ca.location=ca.pem";
const SASL: &str = "security.protocol=sasl_ssl ssl.ca.location=ca.pem sasl.username=ann";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Copies the test certificates into the job's folder.
fn with_certificates(job: Job) -> Job {
    for (name, content) in FileTree::read(&certificates()).0 {
        fs::write(job.path(&name), content).unwrap();
    }
    job
}

/// Turns `key=value` pairs, separated by spaces, into `--set` flags for a section.
fn flags(section: &str, settings: &str) -> String {
    settings.split_whitespace().map(|setting| format!(" --set {section}.{setting}")).collect()
}

/// Starts a command that reaches Kafka through the listener on `port`, with these client
/// properties.
fn start_on_port(job: &Job, command: &str, port: u16, properties: &str) -> Process {
    let properties = flags("kafka.properties", properties);
    job.start(&format!("{command} --json --set kafka.brokers=127.0.0.1:{port}{properties}"))
}

#[test]
fn every_kafka_client_authenticates_in_each_mode() {
    let job = with_certificates(Job::new("[dedup]\n[files]\nurl = 'file://./out'"));
    let client = "ssl.certificate.location=client.pem ssl.key.location=client.locked ssl.key.password=open-sesame";
    let mut modes = vec![(9094, TLS.to_owned()), (9095, format!("{TLS} {client}"))];
    modes.extend(
        MECHANISMS.map(|m| (9096, format!("{SASL} sasl.mechanism={m} sasl.password=ann-secret"))),
    );
    // Each round repeats the earlier ids, which dedup drops only if it can read its keys back from
    // Kafka.
    for (round, (port, properties)) in modes.iter().enumerate() {
        let ids: String = (0..=round).map(|id| format!("{{\"id\":{id}}}\n")).collect();
        job.write("input.jsonl", &format!("{ids}broken\n"));
        start_on_port(&job, "produce --input input.jsonl --partitions 1", *port, properties)
            .report();
        start_on_port(&job, "run --until-end", *port, properties).report();
    }
    assert_eq!(FileTree::read(&job.path("out")).ids(), [0, 1, 2, 3, 4]);
    assert_eq!(read_dead_letters(&job.name).len(), 5);
    start_on_port(&job, "audit --deep", modes[4].0, &modes[4].1).report();

    let inline =
        "validate --set kafka.brokers=127.0.0.1:9094 --set kafka.properties.security.protocol=ssl";
    job.text(&format!("{inline} --set kafka.properties.ssl.ca.pem=${{file:ca.pem}}"));
}

#[test]
fn a_credential_that_kafka_refuses_is_named_and_never_shown() {
    let job = with_certificates(Job::new("[files]\nurl = 'file://./out'"));
    Topic::create(&job.name, 1).send_ids(0, 0..1);
    let stranger = "ssl.certificate.location=stranger.pem ssl.key.location=stranger.key";
    let encrypted_key = "ssl.certificate.location=client.pem ssl.key.location=client.locked";
    let mut cases = vec![
        (9094, "security.protocol=ssl".to_owned(), 1, "`ssl.ca.location`"),
        (
            9094,
            "security.protocol=ssl ssl.ca.location=stranger.pem".to_owned(),
            1,
            "`ssl.ca.location`",
        ),
        (9094, "security.protocol=ssl ssl.ca.location=absent.pem".to_owned(), 2, "ssl.ca.location"),
        (9095, TLS.to_owned(), 1, "`ssl.certificate.location`"),
        (9095, format!("{TLS} {stranger}"), 1, "`ssl.certificate.location`"),
        (9095, format!("{TLS} {encrypted_key} ssl.key.password=hunter2"), 2, "ssl.key.location"),
        (9096, SASL.to_owned(), 2, "`sasl.mechanism`"),
    ];
    let password = |m| {
        (9096, format!("{SASL} sasl.mechanism={m} sasl.password=hunter2"), 1, "`sasl.password`")
    };
    cases.extend(MECHANISMS.map(password));
    let runs =
        Vec::from_iter(cases.iter().map(|(port, set, ..)| start_on_port(&job, "run", *port, set)));
    let mut plain = start_on_port(&job, "validate", 9094, "");
    for (mut run, (.., status, named)) in runs.into_iter().zip(cases) {
        run.exits(status, &[named]);
        assert!(!(run.log() + &run.output()).contains("hunter2"));
    }
    plain.exits(1, &["security.protocol"]);
}

#[test]
fn cassandra_is_reached_by_tls_only_if_its_certificate_is_valid() {
    let job = with_certificates(job_with_table("id int PRIMARY KEY", ""));
    Topic::create(&job.name, 1).send_ids(0, 0..3);
    let run = |set| job.start(&format!("run --until-end --json{}", flags("cassandra", set)));
    run("tls=true").exits(1, &["`tls.ca`"]);
    run("tls.ca=stranger.pem").exits(1, &["`tls.ca`"]);
    run("tls.ca=stranger.pem tls.check_address=false").exits(1, &["`tls.ca`"]);
    run("tls.ca=absent.pem").exits(2, &["`cassandra.tls.ca`", "absent.pem"]);
    run("tls.ca=job.toml").exits(2, &["`cassandra.tls.ca` must be certificates"]);
    run("tls.cert=client.pem").exits(2, &["did you mean `certificate`"]);
    run("tls.ca=ca.pem").report();
    assert_eq!(CASSANDRA.rows(&job, "id").len(), 3);
}

#[test]
fn cassandra_may_ask_for_a_certificate_and_a_password() {
    let settings = "username = 'cassandra'\npassword = 'cassandra'\ntls = { ca = 'ca.pem', check_address = false }";
    let job = with_certificates(job_with_table("id int PRIMARY KEY", settings));
    Topic::create(&job.name, 1).send_ids(0, 0..3);
    let authenticated = Cassandra::authenticated();
    let run = |set: &str| {
        let set = flags("cassandra", &format!("hosts=127.0.0.1:9142 {set}"));
        job.start(&format!("run --until-end --json{set}"))
    };
    let client = "tls.certificate=client.pem tls.key=client.locked tls.key_password=open-sesame";
    run("").exits(1, &["`tls.certificate`"]);
    run("tls.certificate=stranger.pem tls.key=stranger.key").exits(1, &["`tls.certificate`"]);
    run("tls.certificate=client.pem tls.key=stranger.key")
        .exits(2, &["does not match `certificate`"]);
    run("tls.certificate=client.pem tls.key=client.locked").exits(2, &["`key_password`"]);
    run(&format!("{client} tls.check_address=true")).exits(1, &["`tls.check_address`"]);
    run(&format!("{client} password=hunter2")).exits(1, &["refuses the credentials"]);
    run(client).report();
    assert_eq!(authenticated.rows(&job, "id").len(), 3);
}
