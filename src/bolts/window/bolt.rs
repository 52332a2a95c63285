//! The stateful bolt behind every window and join. `Windowing` adds it to the topology, and the
//! engine runs one instance for each partition.
//!
//! Time is divided into panes at each point where a window starts or ends. A record updates only the
//! aggregate of its pane, however many sliding windows contain it. When time passes a window's end,
//! the bolt merges that window's panes and emits the result. Time here is the watermark of record
//! time, the worker's clock, or the count of records, as the window's `Measure` says.
//!
//! The state stores the time up to which windows are closed, and a closed window is never opened
//! again. A record is late if the first window that contains it is closed. It then goes into no
//! window: it is rejected, or sent to the output for late records.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::definition::{Measure, millis};
use super::state::{
    PanePart, WindowKey, WindowState, WindowValue, newest_pane, panes, stored_number,
};
use super::watermark::Watermark;
use super::{Aggregate, WindowSpec};
use crate::api::{Context, Emitter};
use crate::base::{Error, Result};
use crate::state::{StatefulBolt, Storable};
use crate::tuple::write_clock::CLOCK_SKEW_MS;
use crate::tuple::{Record, Tuple};

/// The window bolt of one partition.
pub(super) struct WindowBolt<T, K, V, Out> {
    spec: Arc<WindowSpec<T, K>>,
    aggregate: Arc<Aggregate<T, K, V, Out>>,
    watermark: Watermark,
    /// Set when the bolt opens.
    context: Option<Context>,
}

impl<T: Record, K: Storable + Ord, V: Storable + Default, Out: Record> WindowBolt<T, K, V, Out> {
    pub fn new(spec: Arc<WindowSpec<T, K>>, aggregate: Arc<Aggregate<T, K, V, Out>>) -> Self {
        Self { watermark: Watermark::new(spec.window), spec, aggregate, context: None }
    }

    fn now(&self) -> i64 {
        self.context.as_ref().map_or(0, |context| context.clock().now_ms())
    }

    /// Returns a record's time in the window's measure: a time in milliseconds, or the record's
    /// number. `closed` is the time up to which windows are closed.
    fn time_of(
        &self,
        input: Tuple<'_, T>,
        closed: i64,
        state: &mut WindowState<K, V>,
    ) -> Result<i64> {
        match (self.spec.window.measure, &self.spec.time) {
            (Measure::Count, _) => {
                let before = stored_number(state, &WindowKey::Counted).unwrap_or(0);
                state.put(WindowKey::Counted, WindowValue::Mark(before + 1))?;
                Ok(before)
            }
            (Measure::Clock, _) => Ok(self.now().max(closed)),
            (Measure::RecordTime, None) => Ok(input.message().record_time()),
            // A time far in the future would close all windows, and make every later record late.
            (Measure::RecordTime, Some(time_of_record)) => {
                let time = time_of_record(&input);
                let latest = self.now().max(input.message().record_time()) + CLOCK_SKEW_MS;
                if !(0..=latest).contains(&time) {
                    return Err(Error::reject(format!(
                        "the record's time of {time} ms is before 1970, or over an hour ahead"
                    )));
                }
                Ok(time)
            }
        }
    }

    /// Adds a record to the aggregate of its pane and key. An aggregate that grows gets a new part,
    /// and any other is updated in place.
    fn add(&self, record: &T, time: i64, state: &mut WindowState<K, V>) -> Result<()> {
        let pane = self.spec.window.pane_of(time);
        let key = Some(((self.spec.key)(record),));
        let last_part = state.range(..WindowKey::Pane(pane, key.clone(), u32::MAX)).next_back();
        let (part, mut value) = match last_part {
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

    /// Closes and emits each window that has records and ends at or before `time`.
    fn close_up_to(
        &self,
        time: i64,
        state: &mut WindowState<K, V>,
        out: &mut Emitter<Out>,
    ) -> Result<()> {
        let window = &self.spec.window;
        loop {
            let Some(first) = panes(state).next() else { return Ok(()) };
            let closed = stored_number(state, &WindowKey::Closed).unwrap_or(i64::MIN);
            let end = window.end_after(first.start.max(closed));
            if end > time {
                return Ok(());
            }
            // A pane expires once the next window starts after it.
            let next_start = end + window.step - window.size;
            let mut values = BTreeMap::<K, V>::new();
            let mut expired = Vec::new();
            for PanePart { state_key, start, key, value } in
                panes(state).take_while(|part| part.start < end)
            {
                match values.get_mut(key) {
                    Some(earlier) => (self.aggregate.merge)(earlier, value),
                    None => {
                        values.insert(key.clone(), value.clone());
                    }
                }
                if start < next_start {
                    expired.push(state_key.clone());
                }
            }
            (self.aggregate.finish)((end - window.size).max(0), end, values, out);
            expired.iter().try_for_each(|state_key| state.remove(state_key))?;
            state.put(WindowKey::Closed, WindowValue::Mark(end))?;
        }
    }

    /// Handles a tick: closes the windows that the clock, or the silence of the inputs, allows to
    /// close. `is_idle` means that the partition has been read to its end.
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
            // Behind a repartition, a partition is also silent while its inputs catch up on old
            // records. So time advances from the newest record, and does not jump to the clock.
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
                    "the record is late: its time is {time} ms, and the windows up to {closed} are closed"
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
        // Without an `idle` time no tick is needed, but `Duration::MAX` makes the engine call
        // `end`.
        let fallback = (window.measure == Measure::RecordTime).then_some(std::time::Duration::MAX);
        window.tick_interval().or(fallback)
    }

    fn tick(&mut self, state: &mut WindowState<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        self.advance_time(false, state, out)
    }

    fn idle(&mut self, state: &mut WindowState<K, V>, out: &mut Emitter<Out>) -> Result<()> {
        self.advance_time(true, state, out)
    }

    /// Closes windows at the end of the input. Local mode also closes the first window of the
    /// newest record. A run with `--until-end` leaves incomplete windows open, since the next run
    /// continues them.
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
