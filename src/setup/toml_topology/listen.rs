//! The built-in topology that writes to Kafka what listeners receive. `topology listen` runs it,
//! and `ingest` returns it for a file that has listeners but no step and no sink. A listener is a
//! built-in spout for HTTP requests, logs or uploaded files.
//!
//! Each `[[listen]]` section becomes one spout from the connector catalog and one Kafka sink.

use super::named_builder;
use crate::base::Result;
use crate::config::{Config, Section};
use crate::connectors::catalog::{LISTEN_SECTION, LISTENERS, ListenerEntry};
use crate::connectors::kafka::KafkaBolt;
use crate::connectors::kafka::keys::DESTINATION;
use crate::topology::Topology;

pub(crate) fn listen(config: &Config) -> Result<Topology> {
    let topology = named_builder(config)?;
    // The Kafka sink refuses to write to a topic that `[kafka]` reads. A listener may do that, because
    // those topics are read by the file's other topology.
    let kafka = config.section("kafka")?.without("topics").without("pattern");
    let sections = config.sections(LISTEN_SECTION.name)?;
    if sections.is_empty() {
        let why = "is missing; add a `[[listen]]` section with `http`, `logs` or `uploads`";
        return Err(config.root().error(LISTEN_SECTION.name, why));
    }

    let destination_keys = Vec::from_iter(DESTINATION.iter().map(|key| key.name));
    for section in sections {
        let listener = select_listener(&section)?;
        let name = section.text("name")?.unwrap_or(listener.key);

        let mut spout_settings = section.clone().without("name");
        for key in &destination_keys {
            spout_settings = spout_settings.without(key);
        }
        let sink_settings = section.clone().only(&destination_keys);

        let messages = (listener.add)(&topology, name, spout_settings);
        messages.sink(&format!("{name}-kafka"), KafkaBolt::beside(&kafka, sink_settings));
    }
    topology.build()
}

/// Returns the listener whose key the section has. The section must have exactly one such key.
fn select_listener(section: &Section) -> Result<&'static ListenerEntry> {
    let selected = Vec::from_iter(LISTENERS.iter().filter(|listener| section.has(listener.key)));
    if let [listener] = selected[..] {
        return Ok(listener);
    }
    let rule = "a `[[listen]]` section needs exactly one of `http`, `logs` and `uploads`";
    Err(match selected.last() {
        Some(listener) => {
            section.error(listener.key, format!("conflicts with another key; {rule}"))
        }
        None => section.error(LISTENERS[0].key, format!("is missing; {rule}")),
    })
}
