//! Tests that a permanent error stops only the partitions that it affects. The worker must go on
//! with the others, and its status must name each cause.

use std::fs;
use std::path::PathBuf;

use crate::support::kafka::Topic;
use crate::support::{Job, get, json, stack, wait_until};

#[test]
fn a_corrupt_batch_a_denied_folder_and_a_broken_ledger_stop_alone_and_are_named() {
    let job = Job::new(
        "pattern = 'NAME-.*'\n[worker]\nhttp = ':0'\n[files]\nurl = 'hdfs://127.0.0.1:8020/tests/NAME'\nroll_age = '1s'",
    );
    let create = |end: &str| Topic::create(&format!("{}-{end}", job.name), 2);
    let [corrupt, denied, broken] = ["corrupt", "denied", "broken"].map(create);
    [&corrupt, &denied, &broken].iter().for_each(|topic| topic.send_ids(0, 0..3));
    let segment = PathBuf::from(stack(&["folder"]).trim_end())
        .join(format!("kafka/{}-0/{:020}.log", corrupt.name, 0));
    let bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(4).position(|part| part == b"\"id\"").unwrap();
    std::os::unix::fs::FileExt::write_all_at(
        &fs::File::options().write(true).open(segment).unwrap(),
        b"!",
        at as u64,
    )
    .unwrap();
    let root = format!("/tests/{}", job.name);
    let name = &job.name;
    let folder = format!("{root}/{}", denied.name);
    let ledger = format!("{root}/_ledger/{name}/{}", broken.name);
    stack(&["hdfs", "-mkdir", "-p", &folder, &ledger]);
    stack(&["hdfs", "-touchz", &format!("{ledger}/{:020}.json", 1)]);
    stack(&["hdfs", "-chmod", "-R", "777", &root]);
    stack(&["hdfs", "-chmod", "755", &folder]);

    let mut worker = job.start_with("run", &[("HADOOP_USER_NAME", "nobody".as_ref())]);
    let address = worker.http();
    let status = || json(&get(&address, "/status").1);
    let stopped = || {
        let partitions = status()["partitions"].as_array().unwrap().clone().into_iter();
        let stopped = partitions.filter_map(|p| {
            Some(format!("{}:{} {}", p["topic"].as_str()?, p["partition"], p["stopped"].as_str()?))
        });
        Vec::from_iter(stopped)
    };
    wait_until("five partitions have stopped", || stopped().len() == 5);
    let late = create("late");
    late.send_ids(1, 10..13);
    corrupt.send_ids(1, 20..23);
    wait_until("the others flow", || {
        late.committed(name) == [0, 3] && corrupt.committed(name) == [0, 3]
    });
    let causes = [
        ("broken:0", "is damaged"),
        ("broken:1", "is damaged"),
        ("corrupt:0", "cannot be read"),
        ("denied:0", "Permission denied"),
        ("denied:1", "Permission denied"),
    ];
    let stopped = stopped();
    assert!(
        stopped.len() == 5
            && stopped
                .iter()
                .zip(causes)
                .all(|(found, (place, cause))| found.contains(place) && found.contains(cause)),
        "{stopped:#?}"
    );
    assert_eq!(job.hdfs().ids(), [10, 11, 12, 20, 21, 22]);
    drop(worker);
    corrupt.delete();
}
