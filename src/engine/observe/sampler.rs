//! The background task that keeps a worker's status fresh. It samples the components' counters for
//! the rates, looks up the partitions' end offsets for the lag, and records the history that the UI
//! charts. It also runs the look-ups of `backlog`. The worker spawns it only if its status may be
//! asked for, if `worker.priority` is set, or if a stateful bolt has ticks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::backlog;
use super::partition_meter::SharedMeter;
use super::recent::HistoryPoint;
use super::status::Status;
use crate::base::Result;
use crate::engine::Engine;
use crate::spi::source::{LogPoint, OPEN_END};

/// The interval between the points of the history.
const HISTORY_STEP: Duration = Duration::from_secs(2);
/// The interval between look-ups of end offsets. With `worker.priority`, it is a quarter of this.
const END_INTERVAL: Duration = Duration::from_secs(2);

/// Runs the sampling loops. Never returns.
pub(crate) async fn run(engine: Arc<Engine>) {
    let live = &engine.live;
    let scheduler = &engine.scheduler;
    let rates = async {
        loop {
            scheduler.sleep(Duration::from_secs(1)).await;
            live.add_sample();
        }
    };
    let ends = async {
        loop {
            let assigned = live.partitions.lock().clone();
            for (topic, meters) in assigned {
                *live.look_up_began_ms.lock() = Some(scheduler.wall_ms());
                let result = look_up_ends(&engine, &topic, &meters).await;
                *live.look_up_began_ms.lock() = None;
                if let Err(error) = result {
                    meters.values().for_each(|meter| meter.lock().end_error = Some(error.clone()));
                }
            }
            let has_priorities = !engine.options.priority.is_empty();
            scheduler.sleep(if has_priorities { END_INTERVAL / 4 } else { END_INTERVAL }).await;
        }
    };
    let history = async {
        // Windows and priorities need the end offsets too, but only the UI reads the history.
        if !engine.options.is_watched {
            return;
        }
        loop {
            scheduler.sleep(HISTORY_STEP).await;
            let Status { records_per_second, lag_seconds, .. } = live.status();
            engine.progress.recent.note_point(HistoryPoint {
                time_ms: scheduler.wall_ms(),
                records_per_second,
                lag_seconds,
            });
        }
    };
    let backlogs = async {
        if engine.options.is_watched {
            backlog::serve(&engine, engine.progress.take_backlog_requests()).await;
        }
    };
    futures::future::join4(rates, ends, history, backlogs).await;
}

/// Looks up the end offsets of a topic, and records them in the meters of its partitions.
async fn look_up_ends(
    engine: &Engine,
    topic: &str,
    meters: &BTreeMap<i32, SharedMeter>,
) -> Result<()> {
    let (Some(spout), Some((last, _))) =
        (engine.topology.reader_of(topic), meters.last_key_value())
    else {
        return Ok(());
    };
    let asked_ms = engine.scheduler.wall_ms();
    let source = &engine.connections[spout].source;
    let ends = source.offsets(topic, last + 1, LogPoint::Latest).await?;
    for (&partition, meter) in meters {
        let end = ends[partition as usize];
        let mut meter = meter.lock();
        match meter.settled {
            // A source without end offsets can only say whether it has anything new.
            _ if end != OPEN_END => meter.note_end(end, asked_ms),
            Some(settled) if source.has_nothing_new(partition) => meter.note_end(settled, asked_ms),
            // Otherwise the partition counts as not keeping up.
            _ => meter.note_progress(false, asked_ms),
        }
    }
    Ok(())
}
