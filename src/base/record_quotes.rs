//! The phrases after which an error message may quote a record, and the search for them.
//!
//! A worker's status travels to other processes as JSON, where an error is only text. The web UI
//! must still withhold record contents from callers without its token. So every message in a status
//! that may quote a record must start the quotation with a phrase from this module, and
//! `app::ui::redact` cuts the message at [`find_quote`].
//!
//! Nothing enforces that rule: a message without a phrase is shown whole. The phrases are written
//! by `engine::partition::failures`, the REST sink and the file sink.
//!
//! The phrases must never be reworded, because the web UI may be of an older version than the workers.

use std::fmt::Display;
use std::sync::LazyLock;

use regex::Regex;

/// Introduces the error that a component returned for one record.
pub(crate) fn failed_on(component: &str, topic: &str, partition: i32, offset: i64) -> String {
    format!("`{component}` failed on {topic}:{partition}:{offset}")
}

/// Introduces the reason for which a component rejected a record. The caller must put a comma
/// before the phrase, because [`find_quote`] looks for that comma.
pub(crate) fn rejected_by(component: &str) -> String {
    format!("by `{component}`")
}

/// Introduces the body of an HTTP response, which may repeat the request. The message names the
/// server's URL before the phrase.
pub(crate) fn server_answers(status: impl Display) -> String {
    format!("it answers {status}")
}

/// Quotes the path of a data file or of its folder, whose names a sink's `path` may have made from
/// the fields of records. The phrase has the form of [`rejected_by`].
pub(crate) fn data_path(path: &str) -> String {
    format!("The name in full, by `path`: {path}")
}

/// Returns the index from which `message` may quote a record, or `None` if it has none of the
/// phrases.
pub(crate) fn find_quote(message: &str) -> Option<usize> {
    static PHRASES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"` failed on \S+:\d+:\d+:|, by `[^`]*`:|it answers \d{3}").expect("it is valid")
    });
    PHRASES.find(message).map(|phrase| phrase.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phrases_are_those_that_older_versions_look_for() {
        assert_eq!(failed_on("parse", "clicks", 0, 5), "`parse` failed on clicks:0:5");
        assert_eq!(rejected_by("parse"), "by `parse`");
        assert_eq!(server_answers(503), "it answers 503");
    }

    #[test]
    fn each_phrase_is_found_before_what_it_quotes() {
        for message in [
            format!("in a crash loop: {}: secret", failed_on("parse", "clicks", 0, 5)),
            format!("The last is offset 7, {}: secret", rejected_by("parse")),
            format!("Permission denied. {}", data_path("user=secret/part-1")),
            format!("http://a: {} \"secret\"", server_answers("503 Service Unavailable")),
        ] {
            let (shown, withheld) = message.split_at(find_quote(&message).unwrap());
            assert!(!shown.contains("secret") && withheld.contains("secret"), "{message}");
        }
        assert_eq!(find_quote("the topic `t` is waiting: hdfs://a: no answer in 30s"), None);
    }
}
