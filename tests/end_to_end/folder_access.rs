//! Tests that folder names which come from records are shown only to callers with the token, in the
//! list of files and in errors.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::kafka::Topic;
use crate::support::submitted::Submitted;
use crate::support::{Job, curl, free_port, json, wait_until};

const TOKEN: &str = "open sésame";

#[test]
fn folder_names_from_fields_need_the_token_in_files_outages_and_stopped_partitions() {
    let job = Job::new(
        "[files]\nurl = 'file://./data'\npath = 'all/who={field:who}'\nroll_age = '1s'\n\
         [worker]\ntoken = '${file:token}'",
    );
    job.write("token", &format!("{TOKEN}\n"));
    let topic = Topic::create(&job.name, 1);
    let topology = Submitted::new(job, "", "");
    let job = &topology.job;
    topology.submit("").report();
    let worker = topology.status()["workers"][0]["address"].as_str().unwrap().to_owned();
    let ui = format!("127.0.0.1:{}", free_port());
    let start_ui = |token: &str| {
        job.start_program(topology.command(&format!("ui --http {ui}")).env("RAINBAND_TOKEN", token))
    };
    start_ui("two\nlines").exits(2, &["RAINBAND_TOKEN must be one line"]);
    let server = start_ui(&format!("{TOKEN}\n"));
    wait_until("it listens", || server.output().contains(&ui));

    let api = format!("/api/topologies/{}", job.name);
    let header = format!("Authorization: Bearer {TOKEN}");
    // Waits until a response has `name` for a caller with the token, and returns the public response.
    let public_form = |address: &str, path: &str, name: &str| {
        let url = format!("http://{address}{path}");
        let mut public = String::new();
        wait_until(&format!("{url} has {name}"), || {
            let had_name = curl(&[&url, "-H", &header]).1.contains(name);
            public = curl(&[&url]).1;
            assert!(!public.contains("Hush"), "{url}: {public}");
            had_name && public.contains("all/who=***")
        });
        public
    };

    topic.send(0, [json!({ "who": "Hush one" })]);
    for address in [&worker, &ui] {
        let files = json(&public_form(address, &format!("{api}/files"), "all/who=Hush one/part-"));
        let file = &files["workers"][0]["items"][0];
        assert!(file["file"].as_str().unwrap().starts_with("all/who=***/part-"), "{file}");
        assert_eq!([&file["records"], &file["redacted"]], [&json!(1), &json!(true)]);
    }

    // A rename to another file system fails as an outage.
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    symlink(elsewhere.path(), job.path("data/all/who=Hush two")).unwrap();
    topic.send(0, [json!({ "who": "Hush two" })]);
    for (address, path) in
        [(&worker, "/status"), (&worker, &api), (&ui, &api), (&ui, "/api/topologies")]
    {
        assert!(public_form(address, path, "Hush two").contains("ross-device link"));
    }

    // A link to nothing is in the way of the folder, which stops the partition.
    drop(elsewhere);
    let readiness = format!("http://{worker}/readyz");
    wait_until("the partition has stopped", || curl(&[&readiness]).1.contains("not a directory"));
    let partitions = format!("{api}?partitions=yes");
    for (address, path) in [(&worker, "/status"), (&worker, "/readyz"), (&ui, &partitions)] {
        wait_until(path, || public_form(address, path, "Hush two").contains("Move what is in"));
    }
    for path in ["/metrics", "/healthz"] {
        assert!(!curl(&[&format!("http://{worker}{path}")]).1.contains("Hush"));
    }
}
