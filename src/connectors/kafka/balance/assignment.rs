//! Computes a worker's partitions under `balance = "load"`. The consumer group then assigns *slots*,
//! which are the partitions of a separate topic, and the leader's plan maps each input partition to a
//! slot. A worker reads the partitions in its slots, except those that the plan marks as moving.
//!
//! [`SlotAssignment`] sits between the consumer group and the engine, and translates events about
//! slots into events about partitions. It assigns nothing until it has both slots and a plan.
//! `Balancer` passes it the plans, and reads its measurements of each partition for the reports.
//! `KafkaSource` asks `may_commit` before it commits an offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::messages::{SlotPlan, holds};
use crate::connectors::kafka::settings::Settings;
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::{Assignment, GroupEvent, GroupListener, PlanStatus, RevokeGuard};
use crate::tuple::memory::FeedControl;

/// This worker's slots, the plan in force, and the partitions that follow from both.
pub(in crate::connectors::kafka) struct SlotAssignment {
    state: Mutex<AssignmentState>,
    settings: Settings,
}

/// The mutable part of [`SlotAssignment`].
#[derive(Default)]
struct AssignmentState {
    listener: Option<GroupListener>,
    /// This worker's slots. `None` until the consumer group has made its first assignment.
    slots: Option<BTreeSet<i32>>,
    plan: Option<Arc<SlotPlan>>,
    /// The partitions that this worker should read.
    held: Assignment,
    /// The assignment from before each change that the engine is still applying. The weak reference
    /// is to the change's revoke guard, which the engine drops when it has committed.
    leaving: Vec<(Weak<dyn Send + Sync>, Assignment)>,
    meters: BTreeMap<(Arc<str>, i32), Arc<Meter>>,
}

/// Counts the messages and bytes of one partition since the last report.
struct Meter {
    control: Weak<FeedControl>,
    messages: AtomicU64,
    bytes: AtomicU64,
}

/// A measurement of one partition that is being read.
pub(super) struct MeterReading {
    pub topic: Arc<str>,
    pub partition: i32,
    pub settled_offset: i64,
    /// The mean message size since the last measurement, if there were any messages.
    pub mean_size: Option<u64>,
}

impl SlotAssignment {
    pub fn new(settings: Settings) -> Self {
        Self { state: Mutex::default(), settings }
    }

    pub(super) fn listen(&self, listener: GroupListener) {
        self.state.lock().listener = Some(listener);
    }

    /// Handles an event of the consumer group, whose partitions are slots. The revoke guard is
    /// passed on, so the rebalance waits until the partitions of the revoked slots are committed.
    pub(super) fn handle(&self, event: GroupEvent) {
        let state = &mut *self.state.lock();
        let slots = |assignment: Assignment| Some(assignment.into_values().flatten().collect());
        match event {
            GroupEvent::Assigned(assignment, revoke_guard) => {
                state.slots = slots(assignment);
                state.update(Some(revoke_guard), &self.settings);
            }
            GroupEvent::Lost(assignment) => {
                state.slots = slots(assignment);
                state.update(None, &self.settings);
            }
            other => state.send(other),
        }
    }

    /// Applies a new plan.
    pub(super) fn follow(&self, plan: SlotPlan) {
        let state = &mut *self.state.lock();
        if state.plan.as_ref().is_none_or(|old| old.reason != plan.reason) {
            tracing::info!("plan {}: {}", plan.number, plan.reason);
        }
        state.plan = Some(plan.into());
        state.update(Some(Arc::new(())), &self.settings);
    }

    pub(super) fn plan(&self) -> Option<Arc<SlotPlan>> {
        self.state.lock().plan.clone()
    }

    pub(super) fn slots(&self) -> BTreeSet<i32> {
        self.state.lock().slots.clone().unwrap_or_default()
    }

    /// Returns the number of the plan in force, or 0 if there is none or a revoke is unfinished.
    pub(super) fn followed(&self) -> u64 {
        let state = self.state.lock();
        let is_done =
            state.leaving.iter().all(|(revoke_guard, _)| revoke_guard.strong_count() == 0);
        state.plan.as_ref().filter(|_| is_done).map_or(0, |plan| plan.number)
    }

    /// Whether this worker owns the partition, or is still handing it over.
    pub fn may_commit(&self, topic: &str, partition: i32) -> bool {
        let state = self.state.lock();
        let leaving =
            state.leaving.iter().filter(|(revoke_guard, _)| revoke_guard.strong_count() > 0);
        leaving.map(|(_, held)| held).chain([&state.held]).any(|held| holds(held, topic, partition))
    }

    /// Counts what passes through a feed.
    pub fn meter(&self, feed: &mut Feed) {
        let meter = Arc::new(Meter {
            control: Arc::downgrade(&feed.control),
            messages: 0.into(),
            bytes: 0.into(),
        });
        self.state.lock().meters.insert((feed.topic.clone(), feed.partition), meter.clone());
        let deliver = std::mem::replace(&mut feed.deliver, Box::new(drop));
        feed.deliver = Box::new(move |event| {
            if let FeedEvent::Block(block) = &event {
                meter.messages.fetch_add(block.messages.len() as u64, Relaxed);
                meter.bytes.fetch_add(
                    block.messages.iter().map(|message| message.size() as u64).sum(),
                    Relaxed,
                );
            }
            deliver(event);
        });
    }

    /// Returns a measurement of each partition that this worker owns, and resets the counters.
    pub(super) fn read_meters(&self) -> Vec<MeterReading> {
        let AssignmentState { meters, held, .. } = &mut *self.state.lock();
        meters.retain(|_, meter| meter.control.strong_count() > 0);
        let read = |((topic, partition), meter): (&(Arc<str>, i32), &Arc<Meter>)| {
            let control = meter.control.upgrade().filter(|_| holds(held, topic, *partition))?;
            let size = meter.bytes.swap(0, Relaxed).checked_div(meter.messages.swap(0, Relaxed));
            Some(MeterReading {
                topic: topic.clone(),
                partition: *partition,
                settled_offset: control.settled.load(Relaxed),
                mean_size: size,
            })
        };
        meters.iter().filter_map(read).collect()
    }
}

impl AssignmentState {
    fn send(&self, event: GroupEvent) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }

    /// Recomputes the partitions and sends them to the engine. Without a `revoke_guard` the slots
    /// were lost, and other workers may already be reading their partitions.
    fn update(&mut self, revoke_guard: Option<RevokeGuard>, settings: &Settings) {
        let (Some(slots), Some(plan)) = (&self.slots, &self.plan) else { return };
        let before = std::mem::replace(&mut self.held, plan.partitions_of(slots));
        // During a rolling update, the plan may come from a leader that reads other topics.
        self.held.retain(|topic, _| settings.reads(topic));
        let isolated = plan
            .isolated
            .iter()
            .flat_map(|(topic, all)| all.iter().map(move |p| format!("{topic}:{p}")));
        let number = plan.number;
        let reason = plan.reason.clone();
        self.send(GroupEvent::Planned(PlanStatus {
            number,
            reason,
            isolated: isolated.collect(),
            slots: slots.len(),
        }));
        self.leaving.retain(|(revoke_guard, _)| revoke_guard.strong_count() > 0);
        let Some(revoke_guard) = revoke_guard else {
            return self.send(GroupEvent::Lost(self.held.clone()));
        };
        self.leaving.push((Arc::downgrade(&revoke_guard), before));
        self.send(GroupEvent::Assigned(self.held.clone(), revoke_guard));
    }
}
