//! The methods of [`Driver`] that act on the worker: sending input, moving the clock, injecting
//! failures, rebalancing, stopping and crashing.

use std::time::Duration;

use super::probe::FailureTarget;
use super::worker::stopped;
use super::{Driver, Partition, or_panic};
use crate::base::{Error, Result};
use crate::topology::NodeKind;
use crate::tuple::NewMessage;

/// Input and time.
impl Driver {
    /// Appends a message to a partition, and returns its offset. The partition is created if it is
    /// new. A message without a timestamp gets the clock's time.
    #[track_caller]
    pub fn send(&mut self, partition: impl Into<Partition>, message: impl Into<NewMessage>) -> i64 {
        let (spout, topic, number) = self.resolve_partition(partition);
        let is_own = self.topology.spouts[spout].1.connector.is_user_code();
        assert!(
            !is_own,
            "the spout `{topic}` reads its own input; to send to it, use `Test::stand_in`"
        );
        let mut message = message.into().for_topic(&topic);
        message.timestamp.get_or_insert(self.now_ms());
        self.servers.broker.send(number, message);
        self.servers.broker.with(&topic, number, |log| log.end - 1)
    }

    /// Sends a record as JSON, and returns its offset.
    #[track_caller]
    pub fn send_json(
        &mut self,
        partition: impl Into<Partition>,
        record: &impl serde::Serialize,
    ) -> i64 {
        self.send(partition, or_panic(NewMessage::json(record)))
    }

    /// Returns the time on the test's clock, in milliseconds since the epoch.
    pub fn now_ms(&self) -> i64 {
        self.runner.scheduler().wall_ms()
    }

    /// Moves the clock forward, and runs everything that becomes due: ticks, timeouts, replays and
    /// file rolls.
    #[track_caller]
    pub fn advance(&mut self, time: Duration) {
        let until = self.runner.scheduler().now().saturating_add(time);
        self.catch_up();
        while self.runner.wait(until) {
            self.catch_up();
        }
    }

    /// Runs until all input and all ticks so far have reached their sinks, and are published and
    /// committed. The clock moves only as far as replays and manual bolts need. The worker keeps
    /// running afterwards.
    #[track_caller]
    pub fn finish(&mut self) {
        or_panic(self.try_finish());
        let unused = self.probe.failures.lock().clone();
        for (FailureTarget { node, topic, partition, offset }, _) in unused {
            assert!(
                offset >= self.committed((&*topic, partition)),
                "`fail` did nothing: no tuple of {topic}:{partition}:{offset} came to `{}` after it. One \
                 with several anchors goes by the first, in the order of topic, partition and offset",
                self.topology.nodes[node].name
            );
        }
    }

    pub(super) fn try_finish(&mut self) -> Result<()> {
        self.try_catch_up().map_err(stopped)?;
        let ticks = self.probe.ticks.lock().clone();
        let is_done = |driver: &mut Self| {
            if driver.worker.task.is_none() {
                return Err(Error::fatal("call `restart` first"));
            }
            let has_ticked = ticks.iter().all(|tick| tick.strong_count() == 0);
            driver.ask_to_publish();
            driver.try_catch_up().map(|()| has_ticked && driver.lagging().is_none())
        };
        if self.run_until(is_done).map_err(stopped)? {
            return Ok(());
        }
        Err(Error::fatal(format!(
            "{} is not committed after an hour on the test's clock. Is a sink down, or does a \
             bolt keep a tuple, or answer `unavailable` for ever?",
            self.lagging().unwrap_or("a tick".to_owned())
        )))
    }
}

/// Failures, rebalances and restarts.
impl Driver {
    /// Fails the next tuple of a message that reaches a component, as if the component had returned
    /// `error`. Call it twice to fail the replay too. If no such tuple arrives,
    /// [`finish`](Self::finish) panics.
    #[track_caller]
    pub fn fail(
        &mut self,
        component: &str,
        partition: impl Into<Partition>,
        offset: i64,
        error: Error,
    ) {
        let node = self.node(component);
        let (_, topic, number) = self.resolve_partition(partition);
        let is_spout = matches!(self.topology.nodes[node].kind, NodeKind::Spout);
        assert!(
            !is_spout,
            "`{component}` is a spout, so no tuple reaches it; fail the message in a bolt or a sink"
        );
        let target = FailureTarget { node, topic, partition: number, offset };
        self.probe.failures.lock().push((target, error));
    }

    /// Makes the server of a sink or of an async bolt unavailable. File sinks with the same URL go
    /// down together.
    #[track_caller]
    pub fn take_down(&mut self, sink: &str) {
        self.set_down(sink, true);
    }

    /// Makes a server available again after [`take_down`](Self::take_down).
    #[track_caller]
    pub fn bring_up(&mut self, sink: &str) {
        self.set_down(sink, false);
    }

    #[track_caller]
    fn set_down(&mut self, sink: &str, is_down: bool) {
        let node = self.node(sink);
        match &self.topology.nodes[node].kind {
            NodeKind::TwoPhaseSink(sink) => self.stores[sink.spec.url()].set_down("", is_down),
            NodeKind::Sink(_) | NodeKind::Async(_) if is_down => {
                self.probe.down.lock().insert(node);
            }
            NodeKind::Sink(_) | NodeKind::Async(_) => {
                self.probe.down.lock().remove(&node);
            }
            _ => panic!("`{sink}` has no server; only a sink or an async bolt can be down"),
        }
    }

    /// Revokes a partition from the worker, which first commits what it can settle within 5
    /// seconds.
    #[track_caller]
    pub fn revoke(&mut self, partition: impl Into<Partition>) {
        self.catch_up();
        let (_, topic, number) = self.resolve_partition(partition);
        self.revoked.insert((topic, number));
        self.catch_up();
    }

    /// Assigns a revoked partition to the worker again. Its state is loaded from the changelog, as
    /// it would be on another worker.
    #[track_caller]
    pub fn assign(&mut self, partition: impl Into<Partition>) {
        let (_, topic, number) = self.resolve_partition(partition);
        self.revoked.remove(&(topic, number));
    }

    /// Kills the worker. Everything that is not committed is lost, and no component is closed.
    #[track_caller]
    pub fn crash(&mut self) {
        self.catch_up();
        self.worker.task = None;
        self.catch_up();
    }

    /// Stops the worker as SIGTERM does: it drains, publishes, and closes its components.
    #[track_caller]
    pub fn stop(&mut self) {
        self.catch_up();
        // Dropping the sender asks the worker to stop.
        self.worker.stop = None;
        let has_ended = self.run_until(|driver| Ok(driver.worker.task.is_none()));
        assert!(or_panic(has_ended.map_err(stopped)), "the worker does not stop");
    }

    /// Starts a new worker, which resumes from the committed offsets. A worker that is still
    /// running is crashed first.
    #[track_caller]
    pub fn restart(&mut self) {
        self.crash();
        or_panic(self.start_worker());
    }

    /// Runs until the worker stops with an error, and returns that error.
    #[track_caller]
    pub fn fatal_error(&mut self) -> Error {
        match self.run_until(|driver| Ok(driver.worker.task.is_none())) {
            Err(error) => error,
            Ok(_) => panic!("the worker has not failed"),
        }
    }
}
