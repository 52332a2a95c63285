//! A topology with every kind of component, for `end_to_end/rust_topologies.rs`. Three spouts emit
//! numbers. Each number becomes three parts, which overtake one another and are then counted. The
//! numbers are also joined across all spouts.

use std::process::ExitCode;
use std::time::Duration;

use rainband::*;
use serde::Serialize;

/// A slow spout that emits the numbers of a range, and then one message that is not a number.
struct Numbers(std::ops::Range<i64>);

impl Spout for Numbers {
    async fn read(&self, _: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let values = self.0.clone().map(|number| number.to_string()).chain(["bad".to_owned()]);
        Ok((0..).zip(values.map(NewMessage::new)).skip(offset as usize).take(10).collect())
    }
}

/// One of the three tuples that a number becomes. `count` is its rank within its partition.
#[derive(Clone, Copy, Serialize)]
struct Part {
    id: i64,
    part: u8,
    count: u64,
}

/// Delays each part by a random time, and fails about one in 500.
struct RandomDelay;

impl AsyncBolt<Part> for RandomDelay {
    type Out = Part;

    async fn process(&self, part: Tuple<'_, Part>, out: &mut Emitter<Part>) -> Result<()> {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..5))).await;
        out.emit(*part);
        if fastrand::u16(..500) == 0 { Err(Error::retry("by chance")) } else { Ok(()) }
    }
}

const TOTALS: Output<u64> = Output::new("totals");

/// Numbers the parts of each partition, and emits the total to `TOTALS` at each tick.
struct Count;

impl StatefulBolt<Part> for Count {
    type Key = ();
    type Value = u64;
    type Out = Part;

    fn process(
        &mut self,
        part: Tuple<Part>,
        state: &mut State<(), u64>,
        out: &mut Emitter<Part>,
    ) -> Result<()> {
        out.emit(Part { count: *state.update((), |count| *count += 1)?, ..*part });
        Ok(())
    }

    /// The period is so long that only the final tick, at the end of the input, happens.
    fn tick_every(&self) -> Option<Duration> {
        Some(Duration::from_secs(3600))
    }

    fn tick(&mut self, state: &mut State<(), u64>, out: &mut Emitter<Part>) -> Result<()> {
        out.emit_to(TOTALS, state.get(&()).copied().unwrap_or(0));
        Ok(())
    }
}

/// Emits every seven numbers as one list, anchored to all of them.
#[derive(Default)]
struct Join(Vec<Unacked<i64>>);

impl ManualBolt<i64> for Join {
    type Out = Vec<i64>;

    fn process(&mut self, number: Unacked<i64>, out: &mut Collector<Vec<i64>>) -> Result<()> {
        self.0.push(number);
        if self.0.len() == 7 { self.emit(out) } else { Ok(()) }
    }

    fn flush(&mut self, _: &Flush, out: &mut Collector<Vec<i64>>) -> Result<()> {
        self.emit(out)
    }
}

impl Join {
    fn emit(&mut self, out: &mut Collector<Vec<i64>>) -> Result<()> {
        if !self.0.is_empty() {
            out.anchored(&self.0).emit(self.0.iter().map(|number| **number).collect());
            self.0.drain(..).for_each(Unacked::ack);
        }
        Ok(())
    }
}

fn mixed(config: &Config) -> Result<Topology> {
    let t = Topology::builder("mixed");
    let own = config.section("own")?;
    let seen = t.counter("numbers_seen");
    let numbers = t
        .spout("kafka", KafkaSpout::new(config.section("kafka")?))
        .merge(t.spout("second", KafkaSpout::new(config.section("second")?)))
        .merge(t.spout("own", Numbers(own.require("from")?..own.require("to")?)))
        .try_map("parse", move |message| {
            seen.add(1);
            message.text()?.parse::<i64>().map_err(Error::reject)
        });
    let parts = numbers
        .flat_map("split", |&id| (0..3).map(move |part| Part { id, part, count: 0 }))
        .shuffle(3)
        .map("copy", |part| *part)
        .async_bolt("delay", 64, || RandomDelay)
        .stateful_bolt("count", || Count);
    parts.sink("parts", FileBolt::new(config.section("parts")?));
    parts.output(TOTALS).sink("totals", FileBolt::new(config.section("totals")?));
    let joined = numbers.global().manual_bolt("join", Join::default);
    joined.sink("joined", FileBolt::new(config.section("joined")?));
    t.build()
}

fn main() -> ExitCode {
    rainband::main(mixed)
}
