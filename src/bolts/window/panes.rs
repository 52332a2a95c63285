//! The bolt. Time is cut into panes wherever a window starts or ends, so a record changes one
//! aggregate, however many windows it is in. Those are merged when a window closes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shape::{Measure, millis};
use super::watermark::Watermark;
use super::{Aggregate, Rule};
use crate::api::{Context, Emitter};
use crate::base::{Error, Result};
use crate::state::{State, StatefulBolt, Storable};
use crate::tuple::write_clock::CLOCK_SKEW_MS;
use crate::tuple::{Record, Tuple};

/// The names of these variants are stored.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Slot<K> {
    /// All windows that end by then are closed.
    Closed,
    Counted,
    /// Behind a repartition, how far one of its input partitions has come.
    Origin(u64),
    /// Its start, its key, and which part of that key's aggregate. No stored one lacks the key.
    /// The tuple keeps a key that is stored as null, such as `()`, apart from none.
    Pane(i64, Option<(K,)>, u32),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Content<V> {
    Mark(i64),
    Part(V),
}

pub(super) type Kept<K, V> = State<Slot<K>, Content<V>>;

pub(super) fn mark<K: Storable + Ord, V: Storable>(
    state: &Kept<K, V>,
    slot: &Slot<K>,
) -> Option<i64> {
    if let Content::Mark(mark) = state.get(slot)? { Some(*mark) } else { None }
}

fn panes<K: Storable + Ord, V: Storable>(
    state: &Kept<K, V>,
) -> impl Iterator<Item = (&Slot<K>, i64, &K, &V)> {
    state.range(Slot::Pane(i64::MIN, None, 0)..).filter_map(|(slot, content)| {
        match (slot, content) {
            (Slot::Pane(start, Some((key,)), _), Content::Part(value)) => {
                Some((slot, *start, key, value))
            }
            _ => None,
        }
    })
}

fn newest_pane<K: Storable + Ord, V: Storable>(state: &Kept<K, V>) -> Option<i64> {
    match state.range(..Slot::Pane(i64::MAX, None, 0)).next_back()? {
        (Slot::Pane(start, ..), _) => Some(*start),
        _ => None,
    }
}

pub(super) struct Panes<T, K, V, Out> {
    rule: Arc<Rule<T, K>>,
    aggregate: Arc<Aggregate<T, K, V, Out>>,
    watermark: Watermark,
    context: Option<Context>,
}

impl<T: Record, K: Storable + Ord, V: Storable + Default, Out: Record> Panes<T, K, V, Out> {
    pub fn new(rule: Arc<Rule<T, K>>, aggregate: Arc<Aggregate<T, K, V, Out>>) -> Self {
        Self { watermark: Watermark::new(rule.window), rule, aggregate, context: None }
    }

    fn now(&self) -> i64 {
        self.context.as_ref().map_or(0, |context| context.clock().now_ms())
    }

    fn time_of(&self, input: Tuple<'_, T>, closed: i64, state: &mut Kept<K, V>) -> Result<i64> {
        match (self.rule.window.measure, &self.rule.time) {
            (Measure::Count, _) => {
                let before = mark(state, &Slot::Counted).unwrap_or(0);
                state.put(Slot::Counted, Content::Mark(before + 1)).map(|()| before)
            }
            (Measure::Clock, _) => Ok(self.now().max(closed)),
            (Measure::RecordTime, None) => Ok(input.message().record_time()),
            // A wild one would make all after it late.
            (Measure::RecordTime, Some(time)) => match time(&input) {
                time if (0..=self.now().max(input.message().record_time()) + CLOCK_SKEW_MS)
                    .contains(&time) =>
                {
                    Ok(time)
                }
                time => Err(Error::reject(format!(
                    "its time of {time} ms is before 1970, or over an hour ahead"
                ))),
            },
        }
    }

    fn add(&self, record: &T, time: i64, state: &mut Kept<K, V>) -> Result<()> {
        let pane = self.rule.window.pane_of(time);
        let key = Some(((self.rule.key)(record),));
        let (part, mut value) =
            match state.range(..Slot::Pane(pane, key.clone(), u32::MAX)).next_back() {
                Some((Slot::Pane(start, own, part), Content::Part(value)))
                    if (*start, own) == (pane, &key) =>
                {
                    if self.aggregate.grows {
                        (part + 1, V::default())
                    } else {
                        (*part, value.clone())
                    }
                }
                _ => (0, V::default()),
            };
        (self.aggregate.add)(&mut value, record);
        state.put(Slot::Pane(pane, key, part), Content::Part(value))
    }

    /// Closes the windows that have records, and end by `time`.
    fn close_up_to(&self, time: i64, state: &mut Kept<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        let window = &self.rule.window;
        loop {
            let Some((_, first, ..)) = panes(state).next() else { return Ok(()) };
            let end = window.end_after(first.max(mark(state, &Slot::Closed).unwrap_or(i64::MIN)));
            if end > time {
                return Ok(());
            }
            let (mut values, mut spent) = (BTreeMap::<K, V>::new(), Vec::new());
            for (slot, start, key, value) in panes(state).take_while(|&(_, start, ..)| start < end)
            {
                match values.get_mut(key) {
                    Some(earlier) => (self.aggregate.merge)(earlier, value),
                    None => drop(values.insert(key.clone(), value.clone())),
                }
                spent.extend((start < end + window.step - window.size).then(|| slot.clone()));
            }
            (self.aggregate.finish)((end - window.size).max(0), end, values, out);
            spent.iter().try_for_each(|slot| state.remove(slot))?;
            state.put(Slot::Closed, Content::Mark(end))?;
        }
    }

    fn pass_time(
        &mut self,
        is_idle: bool,
        state: &mut Kept<K, V>,
        out: &mut Emitter<Out>,
    ) -> Result<()> {
        let window = self.rule.window;
        if window.measure == Measure::Clock {
            return self.close_up_to(self.now(), state, out);
        }
        let by_records = self.watermark.tick(is_idle, state)?;
        let by_clock = self.watermark.silence().map(|(idle, silence)| {
            // Behind a repartition, a partition is also silent while its inputs catch up on old records.
            let newest = self.watermark.newest().max(newest_pane(state));
            let since = newest
                .filter(|_| self.rule.is_behind_repartition)
                .map(|time| time + millis(silence));
            since.unwrap_or(i64::MAX).min(self.now()) - millis(idle) - window.lateness
        });
        by_records.max(by_clock).map_or(Ok(()), |time| self.close_up_to(time, state, out))
    }
}

impl<T: Record, K: Storable + Ord, V: Storable + Default, Out: Record> StatefulBolt<T>
    for Panes<T, K, V, Out>
{
    type Key = Slot<K>;
    type Value = Content<V>;
    type Out = Out;

    fn process(
        &mut self,
        input: Tuple<'_, T>,
        state: &mut Kept<K, V>,
        out: &mut Emitter<Out>,
    ) -> Result<()> {
        let window = self.rule.window;
        let closed = mark(state, &Slot::Closed).unwrap_or(i64::MIN);
        let time = self.time_of(input, closed, state)?;
        let reached = match window.measure {
            Measure::Count => Some(time + 1),
            Measure::Clock => Some(time),
            Measure::RecordTime => {
                let origin = (input.topic(), input.partition());
                let is_own = self.context.as_ref().and_then(Context::partition) == Some(origin);
                self.watermark.hear((!is_own).then_some(origin), time, state)?
            }
        };
        match self.rule.late {
            _ if window.end_after(time) > closed => self.add(&input, time, state)?,
            Some((output, copy)) => out.emit_to(output, copy(&input)),
            None => {
                return Err(Error::reject(format!(
                    "it is late: its time is {time} ms, and the windows up to {closed} are closed"
                )));
            }
        }
        if let Some(end) = reached.map(|time| window.end_before(time)).filter(|&end| end > closed) {
            self.close_up_to(end, state, out)?;
            state.put(Slot::Closed, Content::Mark(end))?;
        }
        Ok(())
    }

    fn max_keys(&self) -> usize {
        self.rule.window.max_keys
    }

    fn tick_every(&self) -> Option<std::time::Duration> {
        let window = &self.rule.window;
        window
            .tick()
            .or((window.measure == Measure::RecordTime).then_some(std::time::Duration::MAX))
    }

    fn tick(&mut self, state: &mut Kept<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        self.pass_time(false, state, out)
    }

    fn idle(&mut self, state: &mut Kept<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        self.pass_time(true, state, out)
    }

    /// After `--until-end` there is a next run, which goes on with the windows that are open.
    fn end(&mut self, state: &mut Kept<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        let time = match self.rule.window.measure {
            _ if self.context.as_ref().is_some_and(|context| context.local_dir().is_some()) => {
                newest_pane(state).map(|pane| self.rule.window.end_after(pane))
            }
            Measure::Clock => Some(self.now()),
            _ => Watermark::slowest_heard(state),
        };
        time.map_or(Ok(()), |time| self.close_up_to(time, state, out))
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.context = Some(context.clone());
        Ok(())
    }
}
