//! Puts counts and lists of names into English, for errors and reports.

use indicatif::HumanCount;

/// Formats a count with a noun whose plural ends in `s`, such as `1 file` or `1,200 files`.
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    counted_as(count, noun, &format!("{noun}s"))
}

/// Formats a count with the words that agree with it, such as `1 file is` or `2 files are`.
pub(crate) fn counted_as(count: impl TryInto<u64>, singular: &str, plural: &str) -> String {
    let count = count.try_into().unwrap_or_default();
    format!("{} {}", HumanCount(count), if count == 1 { singular } else { plural })
}

/// Lists names in backticks, with commas between them and `and` before the last.
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = Vec::from_iter(names.into_iter().map(|name| format!("`{}`", name.as_ref())));
    match quoted.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}

#[test]
fn words_agree_with_their_count() {
    assert_eq!(
        [0, 1, 1200].map(|count| counted(count, "file")),
        ["0 files", "1 file", "1,200 files"]
    );
    assert_eq!(counted_as(1, "try", "tries"), "1 try");
    assert_eq!([listed(["a"]), listed(["a", "b", "c"])], ["`a`", "`a`, `b` and `c`"]);
}
