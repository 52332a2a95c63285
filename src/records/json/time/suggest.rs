//! Finds the patterns for `times.formats` that would read a time which
//! [`TimeReader`](super::TimeReader) has refused. Its error offers them, since it must not quote the
//! value.

use super::digits::year_last_patterns;
use super::format::read_pattern;

/// A longer text is not searched for a pattern.
const LONGEST_TIME: usize = 48;

/// Returns the patterns that read `text`. There are several if the order of its day, month and year
/// is open, and none if it has no usual shape.
pub(super) fn patterns_for(text: &str) -> Vec<String> {
    let mut patterns = match text.len() {
        0..=LONGEST_TIME if text.bytes().all(|byte| byte.is_ascii_digit()) => {
            year_last_patterns(text).chain(year_first_pattern(text)).collect()
        }
        0..=LONGEST_TIME => with_separators(text).unwrap_or_default(),
        _ => Vec::new(),
    };
    patterns.retain(|pattern| read_pattern(pattern, text).is_some());
    patterns
}

/// Returns the candidate for digits such as `202405061030`.
fn year_first_pattern(digits: &str) -> Option<String> {
    let length = digits.len().checked_sub(8).filter(|length| length % 2 == 0)?;
    let time = "%H%M%S".get(..length)?;
    matches!(&digits[..2], "19" | "20").then(|| format!("%Y%m%d{time}"))
}

/// Returns the candidates for a date such as `06/05/2024` or `6-May-24`, which a time may follow.
fn with_separators(text: &str) -> Option<Vec<String>> {
    let separator = text.chars().find(|letter| ['/', '.', '-', ' '].contains(letter))?;
    let (first, rest) = text.split_once(separator)?;
    let (_, rest) = rest.split_once(separator)?;
    let after_date = rest.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let orders: &[[&str; 3]] = match (first.len(), rest.len() - after_date.len()) {
        (4, 1 | 2) => &[["%Y", "%m", "%d"]],
        (_, 4) => &[["%d", "%m", "%Y"], ["%m", "%d", "%Y"], ["%d", "%b", "%Y"], ["%b", "%d", "%Y"]],
        _ => &[["%d", "%m", "%y"], ["%m", "%d", "%y"], ["%y", "%m", "%d"], ["%d", "%b", "%y"]],
    };
    let time = time_pattern(after_date)?;
    Some(orders.iter().map(|order| order.join(&separator.to_string()) + &time).collect())
}

/// Returns the pattern for what follows a date, such as ` 1:05 pm`.
fn time_pattern(text: &str) -> Option<String> {
    if text.is_empty() {
        return Some(String::new());
    }
    let (gap, rest) =
        [", ", " ", "T"].into_iter().find_map(|gap| Some((gap, text.strip_prefix(gap)?)))?;
    let suffix = rest.trim_start_matches(|letter: char| "0123456789:.".contains(letter));
    let clock = &rest[..rest.len() - suffix.len()];
    let seconds = match (clock.matches(':').count(), clock.contains('.')) {
        (1, false) => "",
        (2, false) => ":%S",
        _ => ":%S%.f",
    };
    let space = if suffix.starts_with(' ') { " " } else { "" };
    let (hour, ending) = match &*suffix.trim_start().to_ascii_uppercase() {
        "" => ("%H", ""),
        "AM" | "PM" => ("%I", "%p"),
        "Z" => ("%H", "Z"),
        "UTC" => ("%H", "UTC"),
        "GMT" => ("%H", "GMT"),
        offset if offset.contains(':') => ("%H", "%:z"),
        _ => ("%H", "%z"),
    };
    Some(format!("{gap}{hour}:%M{seconds}{space}{ending}"))
}
