//! What is stored for a rejected record: its dead letter.
//!
//! The partition task sends a [`Rejection`] to the dead letter sink of the spout's connector. That
//! sink writes the original message with the `rainband.*` headers that are defined here. The
//! headers are a stored format, which the `dead-letters` and `replay` commands read. In a topology
//! that masks or drops fields, the value may be redacted. A message that is too large for the topic
//! is left out, and only the headers that point to it are stored.
//!
//! If a component rejects only some elements of a message, the dead letter has the whole message
//! once, and a header that lists those elements.

use std::sync::Arc;

use crate::base::Error;
use crate::records::fields::DeadLetterContent;
use crate::tracking::Elements;
use crate::tuple::Tuple;

/// Why and where a message was rejected. This is the record type of a dead letter sink, and the
/// tuple's message is the rejected message.
pub(crate) struct Rejection {
    /// The node that rejected the record.
    pub node: usize,
    /// The name of that node.
    pub component: Arc<str>,
    pub topic_id: Arc<str>,
    pub error: Error,
    /// The rejected elements, unless the whole message is rejected.
    pub elements: Option<Elements>,
    pub topology: Arc<str>,
    /// How masked and dropped fields change the dead letter.
    pub content: DeadLetterContent,
}

impl Rejection {
    /// The version of a dead letter that contains its message unchanged.
    pub const VERSION: u32 = 1;
    /// The version of a dead letter that only points to its message, because the message was too
    /// large for the topic. An older program would mistake it for a tombstone.
    pub const POINTER_VERSION: u32 = 2;
    /// The version of a dead letter with a [`DeadLetterContent`]. An older program would replay it
    /// as if nothing had been removed.
    pub const REDACTED_VERSION: u32 = 3;
    /// The version of a dead letter that lists rejected elements. It may also be a pointer, or be
    /// redacted. An older program would replay the other elements too.
    pub const ELEMENTS_VERSION: u32 = 4;
    /// The most characters of an error that are stored. An error may quote a record, and the dead
    /// letter must still fit into its topic.
    pub const LONGEST_ERROR: usize = 4000;
    /// Separates an error's message from the tuple that it quotes.
    pub const TUPLE: &str = ". The tuple is ";
    /// Separates the errors of different elements.
    pub const NEXT_ELEMENTS: &str = ". Also ";

    /// Returns the headers that a dead letter gets in addition to the message's own.
    pub fn headers(rejection: Tuple<'_, Self>) -> Vec<(&'static str, String)> {
        let content = &rejection.content;
        let redacted = content.redacted_paths.clone().map(|paths| ("rainband.redacted", paths));
        // The header names the topology, because several may share a dead letter topic and each
        // purges only its own dead letters.
        let sensitive = content
            .has_hidden_values
            .then(|| ("rainband.sensitive", rejection.topology.to_string()));
        let version = if redacted.is_some() || sensitive.is_some() {
            Self::REDACTED_VERSION
        } else {
            Self::VERSION
        };
        Self::common_headers(rejection, version)
            .into_iter()
            .chain(redacted)
            .chain(sensitive)
            .collect()
    }

    /// Returns the value to store: the redacted value if there is one, and otherwise the message's
    /// `original` value.
    pub fn value<'a>(&'a self, original: Option<&'a [u8]>) -> Option<&'a [u8]> {
        self.content.value.as_deref().or(original)
    }

    fn common_headers(rejection: Tuple<'_, Self>, version: u32) -> Vec<(&'static str, String)> {
        let (topic, partition, message) = rejection.as_read();
        let elements = rejection.elements.as_ref().map(|elements| serde_json::json!(elements));
        let version = if elements.is_some() { Self::ELEMENTS_VERSION } else { version };
        let mut headers = vec![
            ("rainband.version", version.to_string()),
            ("rainband.topic", topic.to_owned()),
            ("rainband.topic_id", rejection.topic_id.to_string()),
            ("rainband.partition", partition.to_string()),
            ("rainband.offset", message.offset().to_string()),
            ("rainband.timestamp", message.timestamp().unwrap_or(-1).to_string()),
            ("rainband.write_timestamp", message.write_timestamp().to_string()),
            ("rainband.component", rejection.component.to_string()),
            ("rainband.error", format!("{:.1$}", rejection.error.to_string(), Self::LONGEST_ERROR)),
        ];
        headers.extend(elements.map(|elements| ("rainband.elements", elements.to_string())));
        headers
    }

    /// Returns the headers of a dead letter whose message is too large for the topic. Nothing else
    /// is stored for it.
    pub fn pointer_headers(rejection: Tuple<'_, Self>) -> Vec<(&'static str, String)> {
        let adapt = |(name, value): (&'static str, String)| match name {
            // The error may quote the message.
            "rainband.error" => (name, format!("{value:.300}")),
            _ => (name, value),
        };
        let (_, _, message) = rejection.as_read();
        let size = ("rainband.omitted_bytes", message.size().to_string());
        Self::common_headers(rejection, Self::POINTER_VERSION)
            .into_iter()
            .map(adapt)
            .chain([size])
            .collect()
    }
}
