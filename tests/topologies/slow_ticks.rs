//! A topology with slow ticks, for `end_to_end/rust_topologies.rs` and `host.rs`. A queue spout
//! feeds two bolts. The ticks of `busy` take as long as their period. `count` emits only at the
//! final tick, into a sink that takes 11 s.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rainband::*;

/// Emits three messages, slowly, and prints the ack or the fail of each.
struct Queue(AtomicU32);

impl QueueSpout for Queue {
    type Id = u32;

    async fn next(&self) -> Result<Vec<(u32, NewMessage)>> {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let id = self.0.fetch_add(1, Relaxed);
        Ok(Vec::from_iter((id < 3).then(|| (id, NewMessage::new("a")))))
    }

    async fn ack(&self, id: u32) -> Result<()> {
        eprintln!("ack {id}");
        Ok(())
    }

    async fn fail(&self, id: u32) -> Result<()> {
        eprintln!("fail {id}");
        Ok(())
    }
}

/// Counts messages. The field is both the duration and the period of a tick. If it is zero, only
/// the final tick happens, and emits the count.
struct Count(Duration);

impl StatefulBolt<Message> for Count {
    type Key = ();
    type Value = u32;
    type Out = u32;

    fn process(
        &mut self,
        _: Tuple<Message>,
        count: &mut State<(), u32>,
        _: &mut Emitter<u32>,
    ) -> Result<()> {
        count.update((), |count| *count += 1).map(drop)
    }

    fn tick_every(&self) -> Option<Duration> {
        Some(if self.0.is_zero() { Duration::from_secs(3600) } else { self.0 })
    }

    fn tick(&mut self, count: &mut State<(), u32>, out: &mut Emitter<u32>) -> Result<()> {
        std::thread::sleep(self.0);
        if let Some(&count) = count.get(&())
            && self.0.is_zero()
        {
            out.emit(count);
        }
        Ok(())
    }
}

/// A sink that takes 11 s for each tuple.
struct Slow;

impl Sink<u32> for Slow {
    async fn write(&self, _: Tuple<'_, u32>) -> Result<()> {
        tokio::time::sleep(Duration::from_secs(11)).await;
        Ok(())
    }
}

fn main() -> ExitCode {
    rainband::main(|_| {
        let t = Topology::builder("slow");
        let messages = t.spout("queue", Queue(0.into()));
        messages.stateful_bolt("busy", || Count(Duration::from_millis(20)));
        messages.stateful_bolt("count", || Count(Duration::ZERO)).sink("slow", Slow);
        t.build()
    })
}
