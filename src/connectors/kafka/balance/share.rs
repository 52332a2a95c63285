//! A worker's partitions: those that the newest plan puts into the slots that the group gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::messages::{Plan, holds};
use crate::connectors::kafka::settings::Settings;
use crate::spi::feed::{Feed, FeedEvent};
use crate::spi::source::{Assignment, GroupEvent, GroupListener, PlanStatus, RevokeGuard};
use crate::tuple::memory::FeedControl;

pub(in crate::connectors::kafka) struct Share(Mutex<State>, Settings);

#[derive(Default)]
struct State {
    listener: Option<GroupListener>,
    /// `None` until the group has answered.
    slots: Option<BTreeSet<i32>>,
    plan: Option<Arc<Plan>>,
    held: Assignment,
    /// What it held before each change that the worker is still carrying out.
    leaving: Vec<(Weak<dyn Send + Sync>, Assignment)>,
    meters: BTreeMap<(Arc<str>, i32), Arc<Meter>>,
}

struct Meter {
    gate: Weak<FeedControl>,
    messages: AtomicU64,
    bytes: AtomicU64,
}

/// A partition that is being read, its position, and the mean size of its latest messages.
pub(super) type Metered = (Arc<str>, i32, i64, Option<u64>);

impl Share {
    pub fn new(settings: Settings) -> Self {
        Self(Mutex::default(), settings)
    }

    pub(super) fn listen(&self, listener: GroupListener) {
        self.0.lock().listener = Some(listener);
    }

    /// The group speaks of slots. Its wait for a revoke becomes one for their partitions.
    pub(super) fn hear(&self, event: GroupEvent) {
        let state = &mut *self.0.lock();
        let slots = |assignment: Assignment| Some(assignment.into_values().flatten().collect());
        match event {
            GroupEvent::Assigned(assignment, release) => {
                state.slots = slots(assignment);
                state.update(Some(release), &self.1);
            }
            GroupEvent::Lost(assignment) => {
                state.slots = slots(assignment);
                state.update(None, &self.1);
            }
            other => state.tell(other),
        }
    }

    pub(super) fn follow(&self, plan: Plan) {
        let state = &mut *self.0.lock();
        if state.plan.as_ref().is_none_or(|old| old.reason != plan.reason) {
            tracing::info!("plan {}: {}", plan.number, plan.reason);
        }
        state.plan = Some(plan.into());
        state.update(Some(Arc::new(())), &self.1);
    }

    pub(super) fn plan(&self) -> Option<Arc<Plan>> {
        self.0.lock().plan.clone()
    }

    pub(super) fn slots(&self) -> BTreeSet<i32> {
        self.0.lock().slots.clone().unwrap_or_default()
    }

    /// The number of the plan that it has carried out, or 0.
    pub(super) fn followed(&self) -> u64 {
        let state = self.0.lock();
        let is_done = state.leaving.iter().all(|(release, _)| release.strong_count() == 0);
        state.plan.as_ref().filter(|_| is_done).map_or(0, |plan| plan.number)
    }

    pub fn may_commit(&self, topic: &str, partition: i32) -> bool {
        let state = self.0.lock();
        let leaving = state.leaving.iter().filter(|(release, _)| release.strong_count() > 0);
        leaving.map(|(_, held)| held).chain([&state.held]).any(|held| holds(held, topic, partition))
    }

    /// Counts what passes through a feed.
    pub fn meter(&self, feed: &mut Feed) {
        let meter = Arc::new(Meter {
            gate: Arc::downgrade(&feed.control),
            messages: 0.into(),
            bytes: 0.into(),
        });
        self.0.lock().meters.insert((feed.topic.clone(), feed.partition), meter.clone());
        let deliver = std::mem::replace(&mut feed.deliver, Box::new(drop));
        feed.deliver = Box::new(move |reading| {
            if let FeedEvent::Block(block) = &reading {
                meter.messages.fetch_add(block.messages.len() as u64, Relaxed);
                meter.bytes.fetch_add(
                    block.messages.iter().map(|message| message.size() as u64).sum(),
                    Relaxed,
                );
            }
            deliver(reading);
        });
    }

    pub(super) fn read_meters(&self) -> Vec<Metered> {
        let State { meters, held, .. } = &mut *self.0.lock();
        meters.retain(|_, meter| meter.gate.strong_count() > 0);
        let read = |((topic, partition), meter): (&(Arc<str>, i32), &Arc<Meter>)| {
            let gate = meter.gate.upgrade().filter(|_| holds(held, topic, *partition))?;
            let size = meter.bytes.swap(0, Relaxed).checked_div(meter.messages.swap(0, Relaxed));
            Some((topic.clone(), *partition, gate.settled.load(Relaxed), size))
        };
        meters.iter().filter_map(read).collect()
    }
}

impl State {
    fn tell(&self, event: GroupEvent) {
        self.listener.as_ref().inspect(|listener| listener(event));
    }

    /// Without a `release`, others may be reading already.
    fn update(&mut self, release: Option<RevokeGuard>, settings: &Settings) {
        let (Some(slots), Some(plan)) = (&self.slots, &self.plan) else { return };
        let before = std::mem::replace(&mut self.held, plan.share_of(slots));
        // During an update, the plan may be of a worker that reads other topics.
        self.held.retain(|topic, _| settings.reads(topic));
        let isolated = plan
            .isolated
            .iter()
            .flat_map(|(topic, all)| all.iter().map(move |p| format!("{topic}:{p}")));
        let number = plan.number;
        let reason = plan.reason.clone();
        self.tell(GroupEvent::Planned(PlanStatus {
            number,
            reason,
            isolated: isolated.collect(),
            slots: slots.len(),
        }));
        self.leaving.retain(|(release, _)| release.strong_count() > 0);
        let Some(release) = release else { return self.tell(GroupEvent::Lost(self.held.clone())) };
        self.leaving.push((Arc::downgrade(&release), before));
        self.tell(GroupEvent::Assigned(self.held.clone(), release));
    }
}
