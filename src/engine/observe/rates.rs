//! Computes a component's status from two samples of its meter, taken some seconds apart.
//! `LiveStatus` keeps the samples, and one [`ComponentInfo`] for each component.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::meters::ComponentMeter;
use super::status::{ComponentStatus, InputStatus};
use crate::base::Clock;
use crate::base::server_watch::ClientId;
use crate::spi::source::Connector;
use crate::topology::{NodeKind, Topology};
use crate::tracking::NodeId;

/// The fixed facts about a component that its status needs.
pub(crate) struct ComponentInfo {
    pub name: String,
    kind: &'static str,
    /// The number of instances, by which the busy time is divided. `None` if each partition has its
    /// own instance.
    copies: Option<usize>,
    /// How many tuples a sink takes at once.
    concurrency: Option<u32>,
    /// The client through which a two-phase sink writes.
    pub client: Option<ClientId>,
    /// Whether the component's records come from outside the topology.
    pub is_input: bool,
    connector: Option<Arc<dyn Connector>>,
    /// Each input, with the node and the output index that it comes from. The input that comes
    /// through a repartition has no such origin, because its tuples may come from any worker.
    inputs: Vec<(InputStatus, Option<(NodeId, usize)>)>,
}

/// One sample of a component's meter.
#[derive(Clone)]
pub(crate) struct MeterSample {
    received: u64,
    failures: u64,
    retries: u64,
    emitted: Vec<u64>,
    busy: Duration,
    queued_tuples: u32,
    /// The total time that tuples have spent in the queue.
    queued_time: Duration,
}

/// The period over which rates are computed.
pub(crate) struct Period<'a> {
    /// The samples at the start of the period, indexed by `NodeId`.
    pub then: &'a [MeterSample],
    /// The samples at the end of the period, indexed by `NodeId`.
    pub now: &'a [MeterSample],
    /// The samples of a minute before the end of the period, indexed by `NodeId`.
    pub long_ago: &'a [MeterSample],
    pub seconds: f64,
    /// How many partitions can be worked on at once.
    pub copies: usize,
}

impl MeterSample {
    pub fn of(meter: &ComponentMeter, clock: &Clock) -> Self {
        let busy = meter.busy(clock);
        let (queued_tuples, queued_time) = meter.queued(clock);
        Self {
            received: meter.received.load(Relaxed),
            failures: meter.failures.load(Relaxed),
            retries: meter.retries.load(Relaxed),
            emitted: meter.emitted.iter().map(|count| count.load(Relaxed)).collect(),
            busy,
            queued_tuples,
            queued_time,
        }
    }
}

impl ComponentInfo {
    pub fn of(topology: &Topology, id: NodeId) -> Self {
        let node = &topology.nodes[id];
        let sender = topology.sender_to(id);
        let edge = |from: NodeId| InputStatus {
            component: topology.nodes[from].name.to_string(),
            ..InputStatus::default()
        };
        let inputs = node.inputs.iter().map(|&(from, port)| {
            let output = Some(port.name.to_owned()).filter(|name| !name.is_empty());
            let grouping = node
                .grouping
                .as_ref()
                .map(|grouping| format!("{} × {}", grouping.name, grouping.tasks));
            let outlet = topology.nodes[from].outputs.iter().position(|outlet| outlet.port == port);
            (InputStatus { output, grouping, ..edge(from) }, outlet.map(|outlet| (from, outlet)))
        });
        let across = sender.map(|from| (InputStatus { is_repartition: true, ..edge(from) }, None));
        Self {
            name: node.name.to_string(),
            kind: node.kind.name(),
            copies: match node.kind {
                NodeKind::Sink(_) | NodeKind::Async(_) | NodeKind::TwoPhaseSink(_) => Some(1),
                _ => node.grouping.as_ref().map(|grouping| grouping.tasks),
            },
            concurrency: match &node.kind {
                NodeKind::Sink(sink) | NodeKind::Async(sink) => Some(sink.options().concurrency),
                _ => None,
            },
            client: match &node.kind {
                NodeKind::TwoPhaseSink(sink) => Some(sink.spec.client()),
                _ => None,
            },
            is_input: matches!(node.kind, NodeKind::Spout) && sender.is_none(),
            connector: topology
                .spouts
                .iter()
                .find(|(own, _)| *own == id)
                .map(|(_, spout)| spout.connector.clone()),
            inputs: inputs.chain(across).collect(),
        }
    }

    /// Whether the component is the spout that reads `topic`.
    pub fn reads(&self, topic: &str) -> bool {
        self.connector.as_ref().is_some_and(|connector| connector.reads(topic))
    }

    /// Whether the component is a spout that depends on `client`.
    pub fn reads_through(&self, client: &ClientId) -> bool {
        self.connector.as_ref().is_some_and(|connector| connector.uses(client))
    }

    pub fn status(&self, node: NodeId, meter: &ComponentMeter, period: &Period) -> ComponentStatus {
        let now = &period.now[node];
        let then = &period.then[node];
        let seconds = period.seconds;
        let received = now.received - then.received;
        let busy = now.busy - then.busy;
        let queued = now.queued_time - then.queued_time;

        // A sink may take only some topics of a stream, so an input's count is capped at what the
        // component received.
        let input = |(input, from): &(InputStatus, Option<(NodeId, usize)>)| {
            let (all, lately) = from.map_or((u64::MAX, u64::MAX), |(from, outlet)| {
                let all = period.now[from].emitted[outlet];
                (all, all - period.then[from].emitted[outlet])
            });
            InputStatus {
                tuples: all.min(now.received),
                tuples_per_second: lately.min(received) as f64 / seconds,
                ..input.clone()
            }
        };

        let time = Some(busy.max(queued).as_secs_f64()).filter(|&time| time > 0.0 && received > 0);
        let committed = meter.committed.load(Relaxed);
        let is_spout = self.kind == "spout";
        let copies = self.copies.unwrap_or(period.copies);
        ComponentStatus {
            name: self.name.clone(),
            kind: self.kind.to_owned(),
            received: now.received,
            emitted: now.emitted.iter().sum(),
            failures: now.failures,
            read: if is_spout { committed } else { 0 },
            written: if is_spout { 0 } else { committed },
            dropped: meter.dropped.load(Relaxed),
            dead_letters: meter.dead_letters.load(Relaxed),
            busy_seconds: now.busy.as_secs_f64(),
            received_per_second: received as f64 / seconds,
            failures_per_second: (now.failures - then.failures) as f64 / seconds,
            busy_ratio: (busy.as_secs_f64() / seconds / copies as f64).min(1.0),
            waiting: false,
            retry_ratio: (now.retries - then.retries) as f64 / received.max(1) as f64,
            has_recent_retries: now.retries > period.long_ago[node].retries,
            queued: now.queued_tuples.into(),
            queue_ratio: self
                .concurrency
                .map(|limit| (queued.as_secs_f64() / seconds / f64::from(limit.max(1))).min(1.0)),
            latency_seconds: time.map(|time| time / received as f64),
            inputs: self.inputs.iter().map(input).collect(),
        }
    }
}
