//! Waits for outages to appear in a worker's status, and to clear. The worker must have
//! [`WITH_STATUS`] in its settings.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde_json::{Value, json};

use super::{get, json, wait_until};

/// A `[worker]` section with which the worker serves its status. `Process::http` returns the address.
pub const WITH_STATUS: &str = "[worker]\nhttp = '127.0.0.1:0'\n";

/// Returns the bottleneck of a component that is waiting because of `cause`.
pub fn waiting(component: &str, cause: impl Display) -> Value {
    outage(component, format!("`{component}` is waiting: {cause}"))
}

/// Returns the fields of a bottleneck that [`await_outages`] compares.
pub fn outage(component: impl Into<Value>, reason: impl Into<Value>) -> Value {
    json!({ "component": component.into(), "reason": reason.into() })
}

/// Returns the bottleneck of a component whose server hangs.
pub fn no_answer(component: &str, server: impl Display) -> Value {
    waiting(component, format!("No answer from {server}"))
}

/// Waits until the worker at `address` reports exactly the `expected` outages, in any order. Checks
/// that just their components are marked as waiting, and returns the status.
#[track_caller]
pub fn await_outages(address: &str, expected: &[Value]) -> Value {
    let mut status = Value::Null;
    let mut outages = Vec::new();
    wait_until(&format!("the outages are {expected:?}"), || {
        status = json(&get(address, "/status").1);
        let bottlenecks = status["holdups"].as_array().unwrap();
        let broken = bottlenecks.iter().filter(|bottleneck| bottleneck["broken"] == true);
        let compared = |found: &Value| outage(found["component"].clone(), found["reason"].clone());
        let reported = Vec::from_iter(broken.map(compared));
        if reported != outages {
            println!("outages after {} s: {}", status["uptime_seconds"], json!(reported));
        }
        outages = reported;
        outages.len() == expected.len() && expected.iter().all(|outage| outages.contains(outage))
    });
    let components = status["components"].as_array().unwrap();
    let marked = components.iter().filter(|component| component["waiting"] == true);
    assert_eq!(
        BTreeSet::from_iter(marked.map(|component| component["name"].as_str())),
        BTreeSet::from_iter(expected.iter().map(|outage| outage["component"].as_str()))
    );
    status
}
