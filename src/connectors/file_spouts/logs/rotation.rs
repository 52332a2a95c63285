//! Decides from file names whether a file is a rotated copy of a log, such as `app.log.1`, or a
//! different log in the same folder, such as `app2.log`. `identify` uses these rules, directly and
//! through `files`. They never read a file's content, and only `has_compressed_generation` lists a
//! folder. A *generation* is one of the files that have been the same log in turn.

use std::path::Path;

/// A name with this many digits contains a date, and not the number of a process or a worker.
const DIGITS_OF_A_DATE: usize = 8;

/// The extensions of compressed files, which the log spout does not read.
const COMPRESSED_EXTENSIONS: [&str; 6] = ["gz", "zst", "bz2", "xz", "zip", "lz4"];

pub(super) fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|end| COMPRESSED_EXTENSIONS.iter().any(|packed| end == *packed))
}

fn name_with(path: &Path, keep: impl Fn(&char) -> bool) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().chars().filter(keep).collect()
}

/// Returns the length of each run of digits in the file name.
fn numbers(path: &Path) -> Vec<usize> {
    let name = name_with(path, |_| true);
    name.split(|c: char| !c.is_ascii_digit()).map(str::len).filter(|&length| length > 0).collect()
}

/// Returns the file name with each number replaced by `0`: `app-12.log` becomes `app-0.log`.
fn form(path: &Path) -> Vec<char> {
    let name = name_with(path, |_| true);
    let mut form = Vec::from_iter(name.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }));
    form.dedup_by(|one, other| *one == '0' && *other == '0');
    form
}

/// Whether `path` is `original` with only digits and punctuation added, as `app.log.1` and
/// `app-2.log` are for `app.log`. This test is enough for a file whose content is already known.
pub(super) fn may_be_rotation(path: &Path, original: &Path) -> bool {
    let words = |path| name_with(path, |c| c.is_alphabetic());
    let text = path.to_string_lossy();
    let stem = original.with_extension("").to_string_lossy().into_owned();
    // `node10.log` is not a rotation of `node1.log`.
    let lengthens_number =
        |rest: &str| stem.ends_with(char::is_numeric) && rest.starts_with(char::is_numeric);
    text.len() > original.as_os_str().len()
        && text.strip_prefix(&*stem).is_some_and(|rest| !lengthens_number(rest))
        && words(path) == words(original)
}

/// Whether a file of unknown content was written as `original` and rotated between two searches.
/// `generations` holds the current paths of the files that are known to have been `original`.
///
/// A name such as `app2.log` or `app-2.log` may as well be another live log's. It counts only if a
/// known generation was rotated to a name of the same form.
pub(super) fn is_missed_generation(path: &Path, original: &Path, generations: &[&Path]) -> bool {
    if !may_be_rotation(path, original) {
        return false;
    }
    let has_known_form = generations.iter().any(|known| form(known) == form(path));
    let whole_name = format!("{}.", original.to_string_lossy());
    let has_suffix = path.to_string_lossy().starts_with(&whole_name);
    let added = numbers(path).split_off(numbers(original).len().min(numbers(path).len()));
    // A date begins with its year. In `app2.log-20310309` the first number belongs to another log.
    let is_dated = matches!(added.first(), Some(4 | DIGITS_OF_A_DATE..))
        && added.iter().sum::<usize>() >= DIGITS_OF_A_DATE;
    has_known_form || has_suffix || (is_dated && !generations.contains(&original))
}

/// Whether a name such as `app.1.log` has a compressed sibling such as `app.2.log.gz`, which shows
/// that `original` is rotated to names of that form.
pub(super) fn has_compressed_generation(path: &Path, original: &Path) -> bool {
    let stem = original.with_extension("").to_string_lossy().into_owned();
    let is_numbered = may_be_rotation(path, original)
        && numbers(path).len() == numbers(original).len() + 1
        && path
            .to_string_lossy()
            .strip_prefix(&stem)
            .is_some_and(|rest| !rest.starts_with(char::is_numeric));
    let folder = path.parent().filter(|_| is_numbered);
    let siblings =
        folder.and_then(|folder| std::fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    siblings.map(|entry| entry.path()).filter(|sibling| is_compressed(sibling)).any(|sibling| {
        let unpacked = sibling.with_extension("");
        may_be_rotation(&unpacked, original) && form(&unpacked) == form(path)
    })
}

#[test]
fn a_number_before_the_extension_counts_only_where_rotation_is_seen_to_put_one() {
    let is_missed = |name: &str, generation: &str| {
        is_missed_generation(Path::new(name), Path::new("app.log"), &[Path::new(generation)])
    };
    for other in [
        "app2.log",
        "app-2.log",
        "app.2.log",
        "app_31415.log",
        "app2.log.1",
        "app2.log-20310309",
        "app-2-2031-03-09.log",
    ] {
        assert!(!is_missed(other, "app.log") && !is_missed(other, "app.log.1"), "{other}");
    }
    assert!(is_missed("app.log.1", "app.log.2") && is_missed("app-2.log", "app-1.log"));
    assert!(
        is_missed("app-2031-03-09.log", "app.log.1") && !is_missed("app-2031-03-09.log", "app.log")
    );
}
