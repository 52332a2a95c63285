//! The tests that need programs from conda-forge. `scripts/test --extra` starts what they need.

mod browser;
#[cfg(feature = "gssapi")]
mod gssapi;
mod kerberos;
mod kubernetes;
mod lake;
mod prometheus;
mod s3;
mod sql;
#[allow(dead_code, reason = "the other suite uses the rest")]
#[path = "../end_to_end/support/mod.rs"]
mod support;
mod trending;
mod uploads;
mod web_ui;

fn program(variable: &str) -> String {
    std::env::var(variable).expect("run these tests with `scripts/test --extra`")
}

fn services(arguments: &[&str]) -> String {
    support::stdout_of(
        std::process::Command::new(support::repository("scripts/services")).args(arguments),
    )
    .trim_end()
    .to_owned()
}
