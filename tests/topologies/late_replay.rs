//! A topology for `end_to_end/cassandra.rs`. It copies records to Cassandra through four tasks, and
//! delays offset 0 by retries, so that it is written over a second after all others.

use std::process::ExitCode;

use rainband::{
    Bolt, CassandraBolt, Emitter, Error, Json, KafkaSpout, Message, Result, Topology, Tuple,
};

/// Fails the message at offset 0 four times. The field counts the failures.
#[derive(Default)]
struct FailFirst(u32);

impl Bolt<Message> for FailFirst {
    type Out = Json;

    fn process(&mut self, message: Tuple<'_, Message>, out: &mut Emitter<Json>) -> Result<()> {
        if message.offset() == 0 && self.0 < 4 {
            self.0 += 1;
            return Err(Error::retry("not yet"));
        }
        out.emit(Json::parse(message.text()?)?);
        Ok(())
    }
}

fn main() -> ExitCode {
    rainband::main(|config| {
        let t = Topology::builder("late");
        t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
            .bolt("late", FailFirst::default)
            .shuffle(4)
            .map("copy", Json::clone)
            .sink("cassandra", CassandraBolt::new(config.section("cassandra")?));
        t.build()
    })
}
