//! What the driver tests share: builders for small topologies, sample bolts and sinks, and helpers
//! that send input and read results.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rainband::test::{Driver, Test};
use rainband::*;

/// Two Kafka spouts, `kafka` on the topic `in` and `other` on the topic `other`, and a file sink.
pub const SETTINGS: &str = "
kafka.topics = 'in'
other.topics = 'other'
files = { url = 'file:///data', path = '{topic}' }
";

pub const SECOND: Duration = Duration::from_secs(1);

/// A word and its count.
pub type Pair = (String, u64);

pub fn pairs<const N: usize>(pairs: [(&str, u64); N]) -> Vec<Pair> {
    pairs.map(|(word, count)| (word.to_owned(), count)).into()
}

pub fn section(name: &str) -> Section {
    Config::parse(SETTINGS).unwrap().section(name).unwrap()
}

pub fn files() -> FileBolt {
    FileBolt::new(section("files"))
}

/// Adds the Kafka spout of the section `spout`, and returns its messages as text.
pub fn text<'a>(t: &'a Builder, spout: &str) -> Stream<'a, String> {
    t.spout(spout, KafkaSpout::new(section(spout))).bolt(&format!("{spout}-text"), ParseText::new)
}

/// Returns a test of the topology that `wire` builds.
pub fn topology(wire: impl Fn(&Builder) + 'static) -> Test {
    let define = move |_: &Config| {
        let t = Topology::builder("test");
        wire(&t);
        t.build()
    };
    Test::new(define).settings("")
}

/// Returns a test in which `wire` receives the messages of the topic `in` as text.
pub fn of_words(wire: impl Fn(Stream<String>) + 'static) -> Test {
    topology(move |t| wire(text(t, "kafka")))
}

/// Adds the bolt `number`, which rejects text that is not a number.
pub fn numbers(text: Stream<String>) -> Stream<u64> {
    text.try_map("number", |text| text.parse().map_err(Error::reject))
}

/// Returns a test in which `wire` receives the messages of the topic `in` as numbers.
pub fn of_numbers(wire: impl Fn(Stream<u64>) + 'static) -> Test {
    of_words(move |text| wire(numbers(text)))
}

pub fn split(lines: Stream<String>) -> Stream<String> {
    lines.flat_map("split", |line| Vec::from_iter(line.split(' ').map(str::to_owned)))
}

pub fn send_all(run: &mut Driver, partition: i32, values: impl IntoIterator<Item: ToString>) {
    for value in values {
        run.send(partition, value.to_string());
    }
}

/// Starts the test under each of several seeds, which order the engine's tasks differently.
pub fn under_seeds(test: &Test, count: u64) -> impl Iterator<Item = Driver> {
    (0..count).inspect(|seed| println!("seed {seed}")).map(|seed| test.clone().seed(seed).start())
}

/// Returns the partition, the offset and the rejecting component of each dead letter.
pub fn dead_letter_origins(run: &mut Driver) -> Vec<(i32, i64, String)> {
    let dead_letters = run.dead_letters();
    dead_letters.iter().map(|l| (l.partition(), l.offset(), l.component().to_owned())).collect()
}

/// A shared list in which components record events for the test to check.
#[derive(Clone, Default)]
pub struct EventLog(Arc<Mutex<Vec<String>>>);

impl EventLog {
    pub fn add(&self, entry: impl ToString) {
        self.0.lock().push(entry.to_string());
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    pub fn take_sorted(&self) -> Vec<String> {
        sorted(self.take())
    }
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// A sink that acks every tuple and stores nothing.
pub struct AcceptAll;

impl<T: Record> Sink<T> for AcceptAll {
    async fn write(&self, _: Tuple<'_, T>) -> Result<()> {
        Ok(())
    }
}

/// A stateful bolt that emits each word with its count so far.
pub struct Count;

impl StatefulBolt<String> for Count {
    type Key = String;
    type Value = u64;
    type Out = Pair;

    fn process(
        &mut self,
        word: Tuple<String>,
        counts: &mut State<String, u64>,
        out: &mut Emitter<Pair>,
    ) -> Result<()> {
        out.emit((word.to_string(), *counts.update(word.to_string(), |count| *count += 1)?));
        Ok(())
    }
}

/// Counts words in its own memory, as a Storm bolt would, so a crash loses the counts.
#[derive(Default)]
pub struct InMemoryCount(std::collections::HashMap<String, u64>);

impl Bolt<String> for InMemoryCount {
    type Out = Pair;

    fn process(&mut self, word: Tuple<String>, out: &mut Emitter<Pair>) -> Result<()> {
        let count = self.0.entry(word.to_string()).or_default();
        *count += 1;
        out.emit((word.to_string(), *count));
        Ok(())
    }
}

/// An async bolt that delays some words longer than others, so that they overtake one another.
#[derive(Default)]
pub struct VariableDelay(Option<Clock>);

impl AsyncBolt<String> for VariableDelay {
    type Out = String;

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.0 = Some(context.clock());
        Ok(())
    }

    async fn process(&self, word: Tuple<'_, String>, out: &mut Emitter<String>) -> Result<()> {
        let millis = word.bytes().map(u64::from).sum::<u64>() * 37 % 300;
        self.0.as_ref().unwrap().sleep(Duration::from_millis(millis)).await;
        out.emit(word.to_string());
        Ok(())
    }
}

/// A manual bolt that emits every `size` numbers as one list, anchored to all of them.
pub struct CollectList {
    size: usize,
    kept: Vec<Unacked<u64>>,
}

impl CollectList {
    pub fn of(size: usize) -> impl Fn() -> Self + Send + Sync {
        move || Self { size, kept: Vec::new() }
    }
}

impl ManualBolt<u64> for CollectList {
    type Out = Vec<u64>;

    fn process(&mut self, number: Unacked<u64>, out: &mut Collector<Vec<u64>>) -> Result<()> {
        self.kept.push(number);
        if self.kept.len() == self.size { self.emit(out) } else { Ok(()) }
    }

    fn flush(&mut self, _: &Flush, out: &mut Collector<Vec<u64>>) -> Result<()> {
        self.emit(out)
    }
}

impl CollectList {
    fn emit(&mut self, out: &mut Collector<Vec<u64>>) -> Result<()> {
        if !self.kept.is_empty() {
            out.anchored(&self.kept)
                .emit(sorted(self.kept.iter().map(|number| **number).collect()));
            self.kept.drain(..).for_each(Unacked::ack);
        }
        Ok(())
    }
}
