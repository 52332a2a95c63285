use std::sync::Arc;

use crate::base::Error;
use crate::records::fields::DeadLetterContent;
use crate::tuple::Tuple;

/// The record on the stream to the dead letters.
pub(crate) struct Rejection {
    pub node: usize,
    pub component: Arc<str>,
    pub topic_id: Arc<str>,
    pub error: Error,
    pub topology: Arc<str>,
    pub content: DeadLetterContent,
}

impl Rejection {
    /// The version of a letter that has its message.
    pub const VERSION: u32 = 1;
    /// The version of a letter that only points to its message, which was too large for the topic.
    /// An older program would take it for a tombstone.
    pub const POINTER_VERSION: u32 = 2;
    /// The version of a letter with a [`DeadLetterContent`]. An older program would replay it as if it were whole.
    pub const REDACTED_VERSION: u32 = 3;
    /// An error may quote a record, and the letter must still fit its topic.
    pub const LONGEST_ERROR: usize = 4000;
    /// What stands between an error and the tuple that it quotes.
    pub const TUPLE: &str = ". The tuple is ";

    /// What a dead letter gets besides the message's own headers.
    pub fn headers(letter: Tuple<'_, Self>) -> Vec<(&'static str, String)> {
        let content = &letter.content;
        let redacted = content.redacted_paths.clone().map(|paths| ("rainband.redacted", paths));
        // Topologies may share a topic of letters, and each purges only its own.
        let sensitive =
            content.has_hidden_values.then(|| ("rainband.sensitive", letter.topology.to_string()));
        let version = if redacted.is_some() || sensitive.is_some() {
            Self::REDACTED_VERSION
        } else {
            Self::VERSION
        };
        Self::common_headers(letter, version).into_iter().chain(redacted).chain(sensitive).collect()
    }

    /// The value that the letter has in place of its message's `own`.
    pub fn value<'a>(&'a self, own: Option<&'a [u8]>) -> Option<&'a [u8]> {
        self.content.value.as_deref().or(own)
    }

    fn common_headers(letter: Tuple<'_, Self>, version: u32) -> [(&'static str, String); 9] {
        let (topic, partition, message) = letter.as_read();
        [
            ("rainband.version", version.to_string()),
            ("rainband.topic", topic.to_owned()),
            ("rainband.topic_id", letter.topic_id.to_string()),
            ("rainband.partition", partition.to_string()),
            ("rainband.offset", message.offset().to_string()),
            ("rainband.timestamp", message.timestamp().unwrap_or(-1).to_string()),
            ("rainband.write_timestamp", message.write_timestamp().to_string()),
            ("rainband.component", letter.component.to_string()),
            ("rainband.error", format!("{:.1$}", letter.error.to_string(), Self::LONGEST_ERROR)),
        ]
    }

    /// All that a letter has whose message is too large for the topic.
    pub fn pointer_headers(letter: Tuple<'_, Self>) -> Vec<(&'static str, String)> {
        let adapt = |(name, value): (&'static str, String)| match name {
            // The error may quote the message.
            "rainband.error" => (name, format!("{value:.300}")),
            _ => (name, value),
        };
        let size = ("rainband.omitted_bytes", letter.as_read().2.size().to_string());
        Self::common_headers(letter, Self::POINTER_VERSION)
            .into_iter()
            .map(adapt)
            .chain([size])
            .collect()
    }
}
