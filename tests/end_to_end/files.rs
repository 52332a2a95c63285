//! Tests of the file sink with JSON Lines, mostly on HDFS: the content of a line, the names of
//! folders, when files roll, compression, and the trimming of the ledger.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::kafka::{Topic, header, read_dead_letters};
use crate::support::{FileTree, HDFS, Job, TOPOLOGY, json, stack, wait_until};

#[test]
fn a_line_is_the_original_text_without_its_line_breaks() {
    let job = Job::new(HDFS);
    let values = [
        "{\"id\":1}\n",
        "{\"id\":2}\r\n",
        "{\n  \"id\": 3,\n  \"big\": 123456789012345678901234567890.10,\r\n  \"a\": []\n}",
        r#"{"id":4,"text":"two\nlines"}"#,
        "{\"id\":5}\n{\"id\":6}",
    ];
    Topic::create(&job.name, 1).send(0, values);
    job.run_to_end();
    let third = r#"{  "id": 3,  "big": 123456789012345678901234567890.10,  "a": []}"#;
    assert_eq!(job.hdfs().lines(), [r#"{"id":1}"#, r#"{"id":2}"#, third, values[3]]);
    assert_eq!(read_dead_letters(&job.name).into_keys().collect::<Vec<_>>(), [4]);
}

#[test]
fn a_worker_that_insists_on_privacy_refuses_a_namenode_without_kerberos() {
    let job = Job::new(&format!("{HDFS}properties = {{ 'hadoop.rpc.protection' = 'privacy' }}"));
    Topic::create(&job.name, 1).send_ids(0, 0..1);
    job.start("run --until-end").exits(1, &["the NameNode has no Kerberos"]);
}

#[test]
fn large_and_small_batches_fill_files_in_order() {
    let job = Job::new(&format!("{HDFS}roll_size = '3MiB'\n[dedup]\nkey = ['id']"));
    // The second 5,000 are nearly all repeats, so their batches are small.
    let id = |n: i64| if (5000..10_000).contains(&n) && n % 50 != 0 { 0 } else { n };
    let record = |n| json!({ "id": id(n), "pad": "x".repeat(300) }).to_string();
    Topic::create(&job.name, 1).send(0, (0..30_000).map(record));
    job.run_to_end();
    let tree = job.hdfs();
    assert!(tree.lines() == Vec::from_iter((0..30_000).filter(|&n| id(n) == n).map(record)));
    assert!(tree.data().all(|(_, content)| content.len() < 9 << 19));
    // The last file may also take the records that would have made a third.
    assert!((2..=3).contains(&tree.data().count()));
    assert_eq!(job.report("audit --deep")["topics"][0]["files"], tree.data().count());
}

#[test]
fn daily_folders_follow_the_time_field_and_never_fall_in_1970() {
    let job = Job::new(&format!("{HDFS}path = '{{time:%Y-%m-%d}}'\ntime_field = 'at'"));
    let topic = Topic::create(&job.name, 1);
    let cases = [
        (json!("2031-03-09T23:59:59Z"), Some("2031-03-09")),
        (json!("2031-03-09T23:59:59.9Z"), Some("2031-03-09")),
        (json!("2031-03-09T23:59:59.999999999Z"), Some("2031-03-09")),
        (json!("2031-03-10T01:30:00+02:00"), Some("2031-03-09")),
        (json!("2031-03-09 23:59:59"), Some("2031-03-09")),
        (json!(1_930_867_199), Some("2031-03-09")),
        (json!(1_930_867_199.999), Some("2031-03-09")),
        (json!(1_930_867_199_999u64), Some("2031-03-09")),
        (json!("1930867200000"), Some("2031-03-10")),
        (json!(1_930_867_199_999_999u64), Some("2031-03-09")),
        (json!(1_930_867_199_999_999_999u64), Some("2031-03-09")),
        (json!(null), Some("2023-11-14")),
        (json!(0), None),
        (json!(-5), None),
        (json!("yesterday"), None),
        (json!("2031030923"), None),
        (json!("2031-03-10 01:30:00 +0200"), Some("2031-03-09")),
    ];
    let values = (0..).zip(&cases).map(|(id, (at, _))| json!({ "id": id, "at": at }).to_string());
    let values: Vec<_> = values.chain([json!({ "id": 99 }).to_string()]).collect();
    topic.send_records(
        values.iter().map(|v| topic.record(0, v.as_bytes()).timestamp(1_700_000_000_000)),
    );
    job.run_to_end();
    let wanted = (0..).zip(&cases).filter_map(|(id, (_, folder))| Some((id, (*folder)?)));
    assert_eq!(job.hdfs().folders(), wanted.chain([(99, "2023-11-14")]).collect());
    let dead_letters = read_dead_letters(&job.name);
    assert_eq!(dead_letters.keys().collect::<Vec<_>>(), [&12, &13, &14, &15]);
    assert!(header(&dead_letters[&14], "rainband.error").contains("`at` is \"yesterday\""));
}

#[test]
fn a_field_gives_one_escaped_visible_folder_or_a_dead_letter() {
    let job = Job::new(&format!("{HDFS}path = '{{field:place.name}}'"));
    let none = "%5F_HIVE_DEFAULT_PARTITION__";
    let cases = [
        (json!("a/b"), "a%2Fb"),
        (json!("a%2Fb"), "a%252Fb"),
        (json!("09:15"), "09%3A15"),
        (json!(".."), "%2E."),
        (json!("_x"), "%5Fx"),
        (json!("x=y"), "x%3Dy"),
        (json!("São Paulo"), "São Paulo"),
        (json!(7), "7"),
        (json!(""), none),
        (json!(null), none),
    ];
    let values =
        (0..).zip(&cases).map(|(id, (name, _))| json!({ "id": id, "place": { "name": name } }));
    let more = [json!({ "id": 10 }), json!({ "id": 11, "place": { "name": "x".repeat(300) } })];
    Topic::create(&job.name, 1).send(0, values.chain(more));
    job.run_to_end();
    let wanted = (0..).zip(cases.iter().map(|(_, folder)| *folder).chain([none]));
    assert_eq!(job.hdfs_via_hadoop_cli().folders(), wanted.collect());
    let dead_letters = read_dead_letters(&job.name);
    assert!(
        dead_letters.len() == 1
            && header(&dead_letters[&11], "rainband.error").contains("`place.name`")
    );
}

#[test]
fn thousands_of_folders_need_few_descriptors_and_get_one_file_each() {
    let lake = "[[files]]\nname = 'disk'\nurl = 'file://./lake'\npath = 'n={field:n}'";
    let hdfs = HDFS.replace("[files]", "[[files]]");
    let job =
        Job::new(&format!("{hdfs}name = 'hdfs'\nledger = true\npath = 'n={{field:n}}'\n{lake}"));
    let topic = Topic::create(&job.name, 4);
    for partition in 0..4 {
        let ids = partition * 5000..(partition + 1) * 5000;
        topic.send(partition, ids.map(|id| json!({ "id": id, "n": id % 2000 })));
    }
    let script = "ulimit -n 256 && exec \"$0\" run job.toml --until-end --json";
    let mut worker = job.start_program(Command::new("sh").args(["-c", script, TOPOLOGY]));
    assert_eq!(worker.report()["files"], 4000);
    assert!(!worker.log().contains("Too many open files"));
    for tree in [job.hdfs_via_hadoop_cli(), FileTree::read(&job.path("lake"))] {
        assert_eq!(tree.data().count(), 2000);
        let folders = tree.folders();
        assert!(
            folders.len() == 20_000
                && folders.iter().all(|(id, at)| *at == format!("n={}", id % 2000))
        );
    }
}

#[test]
fn a_quiet_topic_is_published_by_age_and_duplicates_alone_make_no_file() {
    let job = Job::new(&format!("[dedup]\n{HDFS}roll_age = '5s'"));
    let topic = Topic::create(&job.name, 3);
    let mut worker = job.start("run --json");
    worker.await_log("reading");
    let sent = Instant::now();
    (0..3).for_each(|partition| {
        topic.send_ids(partition, partition.into()..i64::from(partition) + 1)
    });
    wait_until("the records are committed", || topic.committed(&job.name) == [1, 1, 1]);
    assert!(sent.elapsed() >= Duration::from_secs(5));
    assert_eq!(job.hdfs().ids(), [0, 1, 2]);
    topic.send_ids(0, 0..1);
    wait_until("the duplicate is committed", || topic.has_no_lag(&job.name));
    assert_eq!(job.hdfs().data().count(), 1, "one file for all partitions, and no empty one");
    assert_eq!(worker.terminate()["duplicates"], 1);
}

#[test]
fn a_signal_publishes_what_was_read() {
    let job = Job::new(&format!("{HDFS}roll_age = '1h'"));
    let topic = Topic::create(&job.name, 1);
    for (round, signal) in (0..).zip(["TERM", "INT"]) {
        let mut worker = job.start("run --json");
        topic.send_ids(0, round * 100..round * 100 + 100);
        topic.send(0, ["the dead letter shows that all before it was read"]);
        worker.await_log("reading");
        wait_until("all is read", || read_dead_letters(&job.name).len() as i64 == round + 1);
        worker.signal(signal);
        assert_eq!(worker.report()["written"]["files"], 100);
        assert!(topic.has_no_lag(&job.name));
    }
    assert_eq!(job.hdfs().ids(), Vec::from_iter(0..200));
}

#[test]
fn compressed_files_roll_by_their_size_on_disk() {
    for (compression, extension) in [("gzip", ".jsonl.gz"), ("zstd", ".jsonl.zst")] {
        let job = Job::new(&format!(
            "{HDFS}path = 'all'\ncompression = '{compression}'\nroll_size = '100KiB'"
        ));
        let noise = || std::iter::repeat_with(fastrand::alphanumeric).take(30).collect::<String>();
        let values: Vec<_> = (0..20_000)
            .map(|id| json!({ "id": id, "noise": noise(), "same": "x".repeat(100) }).to_string())
            .collect();
        Topic::create(&job.name, 1).send(0, &values);
        job.run_to_end();
        let tree = job.hdfs();
        let sizes: Vec<_> = tree.data().map(|(_, data)| data.len()).collect();
        assert!(
            (3..9).contains(&sizes.len()) && sizes.iter().all(|&size| size < 170_000),
            "{sizes:?}"
        );
        assert!(tree.data().all(|(path, _)| path.ends_with(extension)));
        // Hadoop's own zstd codec needs a native library.
        let text = match compression {
            "gzip" => stack(&["hdfs", "-text", &format!("/tests/{}/all/*", job.name)]).into_bytes(),
            _ => tree.data().flat_map(|(_, data)| zstd::decode_all(data).unwrap()).collect(),
        };
        assert!(text == (values.join("\n") + "\n").into_bytes(), "{compression}");
    }
}

#[test]
fn the_ledger_is_trimmed_into_an_archive_that_holds_every_entry() {
    let job = Job::new(&format!("{HDFS}roll_age = '1ms'"));
    let topic = Topic::create(&job.name, 1);
    let worker = job.start("run --json");
    let mut sent = 0;
    // Each commit shows as a new offset in the consumer group.
    let mut commits = BTreeSet::new();
    while commits.len() < 100 {
        topic.send_ids(0, sent..sent + 1);
        sent += 1;
        commits.insert(topic.committed(&job.name));
        assert!(sent < 20_000, "the worker is stuck");
    }
    wait_until("the lag is zero", || topic.has_no_lag(&job.name));
    worker.terminate();
    topic.send_ids(0, sent..sent + 1);
    assert_eq!(job.run_to_end()["read"], 1);
    let tree = job.hdfs();
    assert_eq!(tree.ids(), Vec::from_iter(0..=sent));
    let ledger = format!("_ledger/{0}/{0}", job.name);
    let archive = &tree.0[&format!("{ledger}/archive/{:020}-{:020}.jsonl.zst", 1, 64)];
    let archive = String::from_utf8(zstd::decode_all(&archive[..]).unwrap()).unwrap();
    assert!(archive.lines().map(|line| json(line)["number"].as_u64().unwrap()).eq(1..=64));
    assert!(!tree.0.contains_key(&format!("{ledger}/{:020}.json", 64)));
}

#[test]
fn a_denied_folder_stops_the_worker_and_loses_nothing() {
    let job = Job::new(HDFS);
    let topic = Topic::create(&job.name, 1);
    topic.send_ids(0, 0..3);
    let mut run = Command::new(TOPOLOGY);
    run.args(["run", "job.toml"]).env("HADOOP_USER_NAME", "nobody");
    job.start_program(&mut run).exits(1, &["Permission denied", "HADOOP_USER_NAME"]);
    job.run_to_end();
    assert_eq!(job.hdfs().ids(), [0, 1, 2]);
}

#[test]
fn messages_of_any_size_pass_through_the_upload_window() {
    let job = Job::new(HDFS);
    let sizes = [530_000, 530_000, 262_145, 3_000_000, 10, 786_500, 786_500, 64_000];
    let values = (0..).zip(sizes).map(|(id, size)| json!({ "id": id, "pad": "x".repeat(size) }));
    Topic::create_with(&job.name, 1, &[("max.message.bytes", "5000000")]).send(0, values);
    let mut worker = job.start("run --until-end --json --set worker.memory=16MiB --set kafka.properties.message.max.bytes=5000000");
    worker.report();
    assert!(!worker.log().contains("took no data for"));
    assert_eq!(job.hdfs().ids(), Vec::from_iter(0..8));
}
