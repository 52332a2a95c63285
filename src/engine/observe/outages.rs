//! Turns the process's outages and server faults into the bottlenecks of a worker's status, and finds
//! the component that each of them delays.
//!
//! An *outage* is a task that tries again after an `unavailable` error. A *server fault* is what a
//! `ServerWatch` has noticed, possibly before any call has failed. A fault replaces the outages
//! that it causes, whose errors differ from call to call and from worker to worker.

use super::rates::ComponentInfo;
use super::status::{Bottleneck, BottleneckKind};
use crate::base::Error;
use crate::base::scheduler::{OutageSubject, outages};
use crate::base::server_watch::{ClientId, ServerFault, server_faults};

/// Returns one bottleneck for each distinct reason.
///
/// While a worker `is_opening`, all outages are listed, and come first. A server that has never
/// answered may be configured wrongly, and the outage's error says what to check.
pub(super) fn outage_bottlenecks(
    components: &[ComponentInfo],
    is_opening: bool,
) -> Vec<Bottleneck> {
    let describe = |(subject, cause)| AttributedOutage::new(components, subject, cause);
    let outages = Vec::from_iter(outages().into_iter().map(describe));
    let faults = server_faults();

    let mut of_faults = Vec::new();
    for fault in &faults {
        // A client that no component declares, such as a schema registry's, is known by its errors.
        let failing = outages.iter().find(|outage| outage.cause.client() == Some(&fault.client));
        let component = user_of(components, &fault.client)
            .or_else(|| failing.and_then(|outage| outage.component));
        of_faults.push(fault_bottleneck(fault, component));
    }
    let is_explained = |outage: &AttributedOutage<'_>| match outage.cause.client() {
        Some(client) => faults.iter().any(|fault| fault.client == *client),
        None => outage.component.is_some_and(|name| {
            faults.iter().any(|fault| fault.client == ClientId::Component(name.into()))
        }),
    };
    let listed = outages.iter().filter(|outage| is_opening || !is_explained(outage));
    let of_outages = Vec::from_iter(listed.map(AttributedOutage::bottleneck));

    let in_order = if is_opening { [of_outages, of_faults] } else { [of_faults, of_outages] };
    let mut distinct = Vec::new();
    for bottleneck in in_order.into_iter().flatten() {
        if !distinct.contains(&bottleneck) {
            distinct.push(bottleneck);
        }
    }
    distinct
}

/// Whether a two-phase sink is waiting for its server, which stalls the commits of all topics. The
/// outage of a single topic, such as a full quota, does not count.
pub(super) fn is_two_phase_sink_waiting(components: &[ComponentInfo]) -> bool {
    let faults = server_faults();
    let outages = outages();
    components.iter().any(|info| {
        let Some(client) = &info.client else { return false };
        faults.iter().any(|fault| fault.client == *client)
            || outages.iter().any(|(subject, _)| subject.component.as_ref() == Some(&info.name))
    })
}

/// An outage, and the name of the component that it delays.
struct AttributedOutage<'a> {
    subject: OutageSubject,
    cause: Error,
    component: Option<&'a str>,
}

impl<'a> AttributedOutage<'a> {
    /// The component is the outage's own subject, or else the user of the client that has failed.
    fn new(components: &'a [ComponentInfo], subject: OutageSubject, cause: Error) -> Self {
        let named = subject.component.as_deref().and_then(|name| find_named(components, name));
        let component = named.or_else(|| user_of(components, cause.client()?));
        Self { subject, cause, component }
    }

    fn bottleneck(&self) -> Bottleneck {
        if self.cause.client() == Some(&ClientId::RebalancingGroup) {
            let reason = "offsets cannot be read or committed while the consumer group rebalances";
            return Bottleneck::slow(BottleneckKind::Rebalancing, reason.to_owned());
        }
        waiting(self.component, format!("{} is waiting: {}", self.subject, self.cause))
    }
}

fn fault_bottleneck(fault: &ServerFault, component: Option<&str>) -> Bottleneck {
    let reason = match (&fault.client, component) {
        (ClientId::DeadLetters(_), _) => format!("the sink of dead letters is waiting: {fault}"),
        (_, Some(name)) => format!("`{name}` is waiting: {fault}"),
        (_, None) => fault.to_string(),
    };
    waiting(component, reason)
}

fn waiting(component: Option<&str>, reason: String) -> Bottleneck {
    let bottleneck = Bottleneck::broken(BottleneckKind::Outage, reason);
    Bottleneck { component: component.map(str::to_owned), ..bottleneck }
}

/// Returns the name of the component that uses `client`. Sinks are asked before spouts, because a
/// spout with a storage of its own takes any store for its own.
fn user_of<'a>(components: &'a [ComponentInfo], client: &ClientId) -> Option<&'a str> {
    if let ClientId::Component(name) | ClientId::DeadLetters(name) = client {
        return find_named(components, name);
    }
    let sink = components.iter().find(|info| info.client.as_ref() == Some(client));
    let user = sink.or_else(|| components.iter().find(|info| info.reads_through(client)));
    user.map(|info| &*info.name)
}

fn find_named<'a>(components: &'a [ComponentInfo], name: &str) -> Option<&'a str> {
    components.iter().map(|info| &*info.name).find(|own| *own == name)
}
