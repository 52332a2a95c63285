//! The bolt. Time is cut into panes wherever a window starts or ends, so a record changes one
//! aggregate, however many windows it is in. Those are merged when a window closes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::definition::{Measure, millis};
use super::state::{WindowKey, WindowState, WindowValue, newest_pane, panes, stored_number};
use super::watermark::Watermark;
use super::{Aggregate, WindowSpec};
use crate::api::{Context, Emitter};
use crate::base::{Error, Result};
use crate::state::{StatefulBolt, Storable};
use crate::tuple::write_clock::CLOCK_SKEW_MS;
use crate::tuple::{Record, Tuple};

pub(super) struct WindowBolt<T, K, V, Out> {
    spec: Arc<WindowSpec<T, K>>,
    aggregate: Arc<Aggregate<T, K, V, Out>>,
    watermark: Watermark,
    context: Option<Context>,
}

impl<T: Record, K: Storable + Ord, V: Storable + Default, Out: Record> WindowBolt<T, K, V, Out> {
    pub fn new(spec: Arc<WindowSpec<T, K>>, aggregate: Arc<Aggregate<T, K, V, Out>>) -> Self {
        Self { watermark: Watermark::new(spec.window), spec, aggregate, context: None }
    }

    fn now(&self) -> i64 {
        self.context.as_ref().map_or(0, |context| context.clock().now_ms())
    }

    fn time_of(
        &self,
        input: Tuple<'_, T>,
        closed: i64,
        state: &mut WindowState<K, V>,
    ) -> Result<i64> {
        match (self.spec.window.measure, &self.spec.time) {
            (Measure::Count, _) => {
                let before = stored_number(state, &WindowKey::Counted).unwrap_or(0);
                state.put(WindowKey::Counted, WindowValue::Mark(before + 1)).map(|()| before)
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

    fn add(&self, record: &T, time: i64, state: &mut WindowState<K, V>) -> Result<()> {
        let pane = self.spec.window.pane_of(time);
        let key = Some(((self.spec.key)(record),));
        let (part, mut value) =
            match state.range(..WindowKey::Pane(pane, key.clone(), u32::MAX)).next_back() {
                Some((WindowKey::Pane(start, own, part), WindowValue::Part(value)))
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
        state.put(WindowKey::Pane(pane, key, part), WindowValue::Part(value))
    }

    /// Closes the windows that have records, and end by `time`.
    fn close_up_to(
        &self,
        time: i64,
        state: &mut WindowState<K, V>,
        out: &mut Emitter<Out>,
    ) -> Result<()> {
        let window = &self.spec.window;
        loop {
            let Some((_, first, ..)) = panes(state).next() else { return Ok(()) };
            let end = window
                .end_after(first.max(stored_number(state, &WindowKey::Closed).unwrap_or(i64::MIN)));
            if end > time {
                return Ok(());
            }
            let (mut values, mut expired) = (BTreeMap::<K, V>::new(), Vec::new());
            for (slot, start, key, value) in panes(state).take_while(|&(_, start, ..)| start < end)
            {
                match values.get_mut(key) {
                    Some(earlier) => (self.aggregate.merge)(earlier, value),
                    None => drop(values.insert(key.clone(), value.clone())),
                }
                expired.extend((start < end + window.step - window.size).then(|| slot.clone()));
            }
            (self.aggregate.finish)((end - window.size).max(0), end, values, out);
            expired.iter().try_for_each(|slot| state.remove(slot))?;
            state.put(WindowKey::Closed, WindowValue::Mark(end))?;
        }
    }

    fn advance_time(
        &mut self,
        is_idle: bool,
        state: &mut WindowState<K, V>,
        out: &mut Emitter<Out>,
    ) -> Result<()> {
        let window = self.spec.window;
        if window.measure == Measure::Clock {
            return self.close_up_to(self.now(), state, out);
        }
        let by_records = self.watermark.on_tick(is_idle, state)?;
        let by_clock = self.watermark.silence().map(|(idle, silence)| {
            // Behind a repartition, a partition is also silent while its inputs catch up on old records.
            let newest = self.watermark.newest().max(newest_pane(state));
            let since = newest
                .filter(|_| self.spec.is_behind_repartition)
                .map(|time| time + millis(silence));
            since.unwrap_or(i64::MAX).min(self.now()) - millis(idle) - window.lateness
        });
        by_records.max(by_clock).map_or(Ok(()), |time| self.close_up_to(time, state, out))
    }
}

impl<T: Record, K: Storable + Ord, V: Storable + Default, Out: Record> StatefulBolt<T>
    for WindowBolt<T, K, V, Out>
{
    type Key = WindowKey<K>;
    type Value = WindowValue<V>;
    type Out = Out;

    fn process(
        &mut self,
        input: Tuple<'_, T>,
        state: &mut WindowState<K, V>,
        out: &mut Emitter<Out>,
    ) -> Result<()> {
        let window = self.spec.window;
        let closed = stored_number(state, &WindowKey::Closed).unwrap_or(i64::MIN);
        let time = self.time_of(input, closed, state)?;
        let reached = match window.measure {
            Measure::Count => Some(time + 1),
            Measure::Clock => Some(time),
            Measure::RecordTime => {
                let origin = (input.topic(), input.partition());
                let is_own = self.context.as_ref().and_then(Context::partition) == Some(origin);
                self.watermark.on_record((!is_own).then_some(origin), time, state)?
            }
        };
        match self.spec.late {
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
            state.put(WindowKey::Closed, WindowValue::Mark(end))?;
        }
        Ok(())
    }

    fn max_keys(&self) -> usize {
        self.spec.window.max_keys
    }

    fn tick_every(&self) -> Option<std::time::Duration> {
        let window = &self.spec.window;
        window
            .tick_interval()
            .or((window.measure == Measure::RecordTime).then_some(std::time::Duration::MAX))
    }

    fn tick(&mut self, state: &mut WindowState<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        self.advance_time(false, state, out)
    }

    fn idle(&mut self, state: &mut WindowState<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        self.advance_time(true, state, out)
    }

    /// After `--until-end` there is a next run, which goes on with the windows that are open.
    fn end(&mut self, state: &mut WindowState<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        let time = match self.spec.window.measure {
            _ if self.context.as_ref().is_some_and(|context| context.local_dir().is_some()) => {
                newest_pane(state).map(|pane| self.spec.window.end_after(pane))
            }
            Measure::Clock => Some(self.now()),
            _ => Watermark::slowest_seen_input(state),
        };
        time.map_or(Ok(()), |time| self.close_up_to(time, state, out))
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.context = Some(context.clone());
        Ok(())
    }
}
