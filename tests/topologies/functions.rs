//! A DRPC function, `obey`, for `end_to_end/examples.rs`. It answers with the worker's process id
//! and the words of its argument in upper case.

use std::time::Duration;

use rainband::{AsyncBolt, Config, Drpc, Emitter, Error, Result, Topology, Tuple};

/// Rejects, panics or hangs on the word of that name, and emits any other word in upper case.
struct FollowWord;

impl AsyncBolt<String> for FollowWord {
    type Out = String;

    async fn process(&self, word: Tuple<'_, String>, out: &mut Emitter<String>) -> Result<()> {
        match word.as_str() {
            "reject" => return Err(Error::reject("it is refused")),
            "panic" => panic!("it is broken"),
            "hang" => tokio::time::sleep(Duration::from_secs(3600)).await,
            _ => out.emit(word.to_uppercase()),
        }
        Ok(())
    }
}

fn functions(config: &Config) -> Result<Topology> {
    let t = Topology::builder("functions");
    Drpc::new(config.section("drpc")?)?.function(
        &t,
        "obey",
        |text| {
            let words = text.flat_map("split", |text| {
                Vec::from_iter(text.split_whitespace().map(String::from))
            });
            words
                .fields(3, |word| word)
                .map("copy", String::clone)
                .async_bolt("act", 64, || FollowWord)
        },
        |_, words| Ok((std::process::id(), Vec::from_iter(words.into_iter().cloned()))),
    );
    t.build()
}

fn main() -> std::process::ExitCode {
    rainband::main(functions)
}
