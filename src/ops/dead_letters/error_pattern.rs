//! Decides which errors form one group of a listing, and gives the group its title.
//!
//! Errors are alike if they differ only in *values*: quoted text, words that begin with a digit, and
//! long words with a digit in them, such as ids. A title leaves out only the values that do differ.

use std::sync::LazyLock;

use regex::Regex;

use crate::spi::Rejection;

/// An error, or what several errors have in common.
pub(super) struct ErrorPattern {
    values: Vec<ErrorValue>,
    /// The text after the last value.
    end: String,
}

/// One value of an error, with the text before it.
struct ErrorValue {
    before: String,
    /// `None` if the errors differ in this value.
    text: Option<String>,
    /// What stands for the value if it is left out.
    blank: &'static str,
}

impl ErrorPattern {
    pub fn of(error: &str) -> Self {
        static VALUE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"("(?:[^"\\]|\\.)*(?:"|$))|(?:^|[\s(=:`])(-?\d[\w.-]*|[\w-]{7,}\d[\w-]*)"#)
                .expect("the pattern is valid")
        });
        let error = error.split_once(Rejection::TUPLE).map_or(error, |(cause, _)| cause);
        let mut values = Vec::new();
        let mut position = 0;
        for found in VALUE.captures_iter(error) {
            let quoted = found.get(1);
            let Some(value) = quoted.or(found.get(2)) else { continue };
            // A full stop after a number ends the sentence, and is not part of the value.
            let text = quoted.map_or(value.as_str().trim_end_matches('.'), |text| text.as_str());
            values.push(ErrorValue {
                before: error[position..value.start()].to_owned(),
                text: Some(text.to_owned()),
                blank: if quoted.is_some() { "\"…\"" } else { "…" },
            });
            position = value.start() + text.len();
        }
        Self { values, end: error[position..].to_owned() }
    }

    /// Returns the text without any value, which errors that are alike have in common.
    pub fn key(&self) -> String {
        self.join(|value| value.blank)
    }

    /// Returns the text without the values that differ.
    pub fn title(&self) -> String {
        self.join(|value| value.text.as_deref().unwrap_or(value.blank))
    }

    /// Leaves out the values in which `other` differs. Both patterns must have the same key.
    pub fn merge(&mut self, other: &Self) {
        for (index, value) in self.values.iter_mut().enumerate() {
            if other.values.get(index).is_none_or(|theirs| theirs.text != value.text) {
                value.text = None;
            }
        }
    }

    fn join(&self, shown: impl Fn(&ErrorValue) -> &str) -> String {
        let parts = self.values.iter().flat_map(|value| [&*value.before, shown(value)]);
        String::from_iter(parts) + &self.end
    }
}

#[cfg(test)]
mod tests {
    use super::ErrorPattern;

    #[test]
    fn errors_that_differ_only_in_their_records_have_one_key() {
        for (error, expected) in [
            ("the value is not UTF-8: see byte 17", "the value is not UTF-8: see byte …"),
            (
                r#"the column `qty2` is an int, not "a \" b" or -1.5e9"#,
                r#"the column `qty2` is an int, not "…" or …"#,
            ),
            ("invalid type: integer `5`, expected u32", "invalid type: integer `…`, expected u32"),
            ("too long. The tuple is [true]", "too long"),
            ("no user (id=f81d4fae-7dec-11d0): \"cut off", "no user (id=…): \"…\""),
        ] {
            assert_eq!(ErrorPattern::of(error).key(), expected);
        }
    }

    #[test]
    fn a_title_leaves_out_only_the_values_that_differ() {
        let error = |value, byte| format!(r#"status 422: "{value}" at {byte}. Write "2031-03-09""#);
        let mut pattern = ErrorPattern::of(&error("soon", 7));
        assert_eq!(pattern.title(), error("soon", 7));
        pattern.merge(&ErrorPattern::of(&error("late", 12)));
        assert_eq!(pattern.title(), r#"status 422: "…" at …. Write "2031-03-09""#);
    }
}
