//! Tests of the listener for uploaded files on remote servers: SFTP on OpenSSH, FTP on pyftpdlib,
//! and S3 on MinIO.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rdkafka::Message;

use crate::s3::{MINIO, PLAIN, bucket};
use crate::support::kafka::Topic;
use crate::support::outages::{WITH_STATUS, await_outages, no_answer};
use crate::support::{Job, free_port, stdout_of, wait_until};
use crate::{program, services};

const LINES: usize = 20_000;

/// Returns a job with a folder `in` for the server to serve. The folder has a complete file, an
/// unfinished file and a damaged file.
fn new_job(settings: &str) -> Job {
    let job = Job::new("");
    fs::set_permissions(job.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let settings = settings.replace("FOLDER", job.path("in").to_str().unwrap());
    job.write("job.toml", &format!("name = 'NAME'\nkafka.brokers = '127.0.0.1:9092'\n[listen]\ntopic = 'NAME'\npartitions = 1\nquiet = '1s'\npoll = '200ms'\n{settings}"));
    fs::create_dir_all(job.path("in/a day")).unwrap();
    job.write(
        "in/a day/é 1.txt",
        &String::from_iter((0..LINES).map(|line| format!("{line:0300}\n"))),
    );
    job.write("in/b.txt.part", "unfinished\n");
    fs::write(job.path("in/broken.gz"), b"\x1f\x8b but no gzip").unwrap();
    job
}

/// Starts a listener while the server is down, calls `start` to bring the server up, and checks
/// that each line is read once.
fn check<Server>(job: &Job, start: impl FnOnce() -> Server) -> Server {
    let mut listener = job.start("listen --json");
    listener.await_log("is waiting");
    let server = start();
    let topic = Topic::existing(&job.name);
    wait_until("it is read", || topic.watermarks() == [(0, LINES as i64)]);
    listener.await_log("leaves \"broken.gz\" unfinished");
    listener.terminate();
    check_lines(job);
    fs::rename(job.path("in/b.txt.part"), job.path("in/b.txt")).unwrap();
    assert_eq!(job.report("listen --until-end")["read"], 1);
    server
}

fn check_lines(job: &Job) {
    let messages = Topic::existing(&job.name).messages();
    assert!(
        messages
            .iter()
            .map(|message| message.payload().unwrap().to_vec())
            .eq((0..LINES).map(|line| format!("{line:0300}").into_bytes()))
    );
}

#[test]
fn ftp_is_read_once_after_an_outage() {
    let port = free_port().to_string();
    let job = new_job(&format!(
        "uploads = 'ftp://127.0.0.1:{port}/'\nusername = 'etl'\npassword = 'secret'"
    ));
    let flags = [
        "-m",
        "pyftpdlib",
        "-i",
        "127.0.0.1",
        "-p",
        &port,
        "-d",
        "in",
        "-u",
        "etl",
        "-P",
        "secret",
    ];
    let _server = check(&job, || job.start_program(Command::new(program("PYTHON")).args(flags)));
    job.start("listen --until-end --set listen.password=wrong")
        .exits(1, &["check `username` and `password`"]);
}

#[test]
fn sftp_is_read_once_after_an_outage_and_only_from_the_known_host() {
    services(&["up", "sshd"]);
    services(&["down", "sshd"]);
    let home = services(&["home"]);
    let shown = stdout_of(
        Command::new(format!("{home}/env/bin/ssh-keygen"))
            .args(["-lf", &format!("{home}/sshd/host.pub")]),
    );
    let job = new_job(&format!(
        "uploads = 'sftp://127.0.0.1:12222FOLDER'\nusername = 'etl'\nprivate_key_file = '{home}/sshd/client'\nhost_key = '{}'",
        shown.split(' ').nth(1).unwrap()
    ));
    check(&job, || services(&["up", "sshd"]));
    job.start("listen --until-end --set listen.host_key=SHA256:other")
        .exits(1, &["the unknown key SHA256:", "put it in `host_key`"]);
    job.start(&format!("listen --until-end --set listen.private_key_file={home}/sshd/host"))
        .exits(1, &["check `username`"]);
}

#[test]
fn a_file_server_that_hangs_is_named() {
    // The system accepts the connections, and nothing answers on them.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let jobs = [("ftp", ""), ("sftp", "host_key = 'SHA256:any'")].map(|(scheme, host_key)| {
        new_job(&format!(
            "uploads = '{scheme}://{address}/'\nusername = 'etl'\npassword = 'secret'\n{host_key}\n{WITH_STATUS}"
        ))
    });
    for mut listener in jobs.each_ref().map(|job| job.start("listen")) {
        await_outages(&listener.http(), &[no_answer("uploads", address)]);
    }
}

#[test]
fn s3_is_read_once() {
    let _shared = MINIO.read();
    let job = new_job(&format!(
        "uploads = 's3://tests/NAME'\nproperties = {{ endpoint = '{PLAIN}', access_key_id = 'rainband', secret_access_key = 'rainband-secret' }}"
    ));
    bucket(PLAIN, &["create", ""]);
    bucket(PLAIN, &["put", &format!("{}/", job.name), job.path("in").to_str().unwrap()]);
    assert_eq!(job.report("listen --until-end")["counters"]["unfinished_files"], 1);
    assert_eq!(job.report("listen --until-end")["read"], 0);
    check_lines(&job);
}
