//! End-to-end tests that need more than Kafka, HDFS and Cassandra: Kubernetes, Kerberos, MinIO, SQL
//! servers, Debezium, Spark, Prometheus or a browser. `scripts/test --extra` installs and starts those.
//!
//! The harness is `support`, which is shared with `tests/end_to_end`.

mod browser;
mod debezium;
#[cfg(feature = "gssapi")]
mod gssapi;
mod kerberos;
mod kubernetes;
mod lake;
mod prefix_proxy;
mod prometheus;
mod s3;
mod sql;
mod sql_changes;
#[allow(dead_code, reason = "the other suite uses the rest")]
#[path = "../end_to_end/support/mod.rs"]
mod support;
mod trending;
mod uploads;
mod web_ui;
mod web_ui_dead_letters;
mod web_ui_layout;
mod web_ui_samples;
mod web_ui_trace;
mod web_ui_trouble;

/// Held by each test that uses PostgreSQL, since one of them stops that server.
static POSTGRES: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

/// Held in the same way for MySQL.
static MYSQL: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

/// Returns the path of a program, from an environment variable that `scripts/test --extra` sets.
fn program(variable: &str) -> String {
    std::env::var(variable).expect("run these tests with `scripts/test --extra`")
}

/// Runs `scripts/services`, which controls the SQL and SSH servers, and returns its output.
fn services(arguments: &[&str]) -> String {
    support::stdout_of(
        std::process::Command::new(support::repository("scripts/services")).args(arguments),
    )
    .trim_end()
    .to_owned()
}
