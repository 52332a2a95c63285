//! The topology that measures the engine without servers: a spout of numbers, three bolts, and a
//! sink that checks the sum. `engine_only.py` and `instructions.py` run it.
//!
//! `engine.records` is the number of records, and `engine.steps` the work of the second bolt on
//! each.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rainband::{Config, Error, NewMessage, Result, Sink, Spout, Topology, Tuple};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTITIONS: u16 = 8;

/// A spout in which each partition has the numbers from 0 up to the field's value.
struct Numbers(i64);

impl Spout for Numbers {
    async fn read(&self, _partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        let message = |number: i64| (number, NewMessage::new(number.to_le_bytes()));
        Ok((offset..self.0.min(offset + 2000)).map(message).collect())
    }

    fn partitions(&self) -> u16 {
        PARTITIONS
    }
}

/// Adds up its tuples, and fails on closing unless the sum is `expected`.
struct Sum {
    found: AtomicU64,
    expected: u64,
}

impl Sink<u64> for Sum {
    async fn write(&self, number: Tuple<'_, u64>) -> Result<()> {
        self.found.fetch_add(*number, Relaxed);
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        match self.found.load(Relaxed) {
            found if found == self.expected => Ok(()),
            found => Err(Error::fatal(format!("the sum is {found}, not {}", self.expected))),
        }
    }
}

/// Computes for `steps` steps, and returns `number` unchanged.
fn burn_cpu(number: u64, steps: u64) -> u64 {
    black_box((0..steps).fold(number, |x, _| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    number
}

fn engine(config: &Config) -> Result<Topology> {
    let settings = config.section("engine")?;
    let records: u64 = settings.require("records")?;
    let steps: u64 = settings.require("steps")?;
    let each = records / u64::from(PARTITIONS);
    let t = Topology::builder("engine");
    t.spout("numbers", Numbers(each as i64))
        .try_map("decode", |message| {
            Ok(u64::from_le_bytes(message.value().unwrap_or_default().try_into()?))
        })
        .map("compute", move |&number| burn_cpu(number, steps))
        .map("odd", |number| 2 * number + 1)
        .sink("sum", Sum { found: 0.into(), expected: u64::from(PARTITIONS) * each * each });
    t.build()
}

fn main() -> ExitCode {
    rainband::main(engine)
}
