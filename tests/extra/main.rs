//! The tests that need programs from conda-forge. `scripts/test --extra` starts what they need.

#[cfg(feature = "gssapi")]
mod gssapi;
mod kerberos;
mod kubernetes;
mod lake;
mod prometheus;
mod s3;
#[allow(dead_code, reason = "the other suite uses the rest")]
#[path = "../end_to_end/support/mod.rs"]
mod support;

fn program(variable: &str) -> String {
    std::env::var(variable).expect("run these tests with `scripts/test --extra`")
}
