//! The built-in topology that feeds Kafka from listeners.

use crate::base::Result;
use crate::config::Config;
use crate::connectors::http::HttpSpout;
use crate::connectors::kafka::KafkaBolt;
use crate::connectors::lines::{LogSpout, UploadSpout};
use crate::topology::Topology;

const KINDS: [&str; 3] = ["http", "logs", "uploads"];
/// The keys of a `[[listen]]` that say where its records go.
const TARGET: [&str; 3] = ["topic", "partitions", "key"];

pub(crate) fn listen(config: &Config) -> Result<Topology> {
    let root = config.root();
    let topology =
        Topology::builder(root.text("name")?.ok_or_else(|| root.missing("name", "\"clicks\""))?);
    // It may write to the very topics that the rest of the file reads.
    let kafka = config.section("kafka")?.without("topics").without("pattern");
    let sections = config.sections("listen")?;
    if sections.is_empty() {
        return Err(root.error(
            "listen",
            "is missing; add a `[[listen]]` section with `http`, `logs` or `uploads`",
        ));
    }
    for section in sections {
        let kinds = Vec::from_iter(
            KINDS.into_iter().filter(|kind| !matches!(section.text(kind), Ok(None))),
        );
        let [kind] = kinds[..] else {
            return Err(section.error(
                kinds.last().unwrap_or(&"http"),
                "must be the one of `http`, `logs` and `uploads` in its section",
            ));
        };
        let name = section.text("name")?.unwrap_or(kind);
        let own = TARGET.iter().fold(section.clone().without("name"), |own, key| own.without(key));
        let messages = match kind {
            "http" => topology.spout(name, HttpSpout::new(own)),
            "logs" => topology.spout(name, LogSpout::new(own)),
            _ => topology.spout(name, UploadSpout::new(own)),
        };
        messages.sink(
            &format!("{name}-kafka"),
            KafkaBolt::beside(&kafka, section.clone().only(&TARGET)),
        );
    }
    topology.build()
}
