//! Matches files against the `--file` and `--folder` flags of `mark-removed` and `replay
//! --missing`. A file is given to these functions as its sink's URL and its path below that URL.

use super::audit::files::{FileLocation, folder_of};

/// The files that a command is limited to. Each path is a full URL, an absolute path, or relative
/// to its sink's URL. An empty selection means all files.
#[derive(Clone, Default)]
pub(crate) struct FileSelection {
    /// The values of `--file`. A bare file name matches too.
    pub files: Vec<String>,
    /// The values of `--folder`.
    pub folders: Vec<String>,
}

fn is_file(given: &str, url: &str, name: &str) -> bool {
    relative_path(given, url) == name || name.rsplit('/').next() == Some(given)
}

fn is_folder_of(given: &str, url: &str, name: &str) -> bool {
    let folder = relative_path(given, url);
    folder.is_empty() || name.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

/// Makes a path from the command line relative to `url`. An absolute path without scheme and host
/// is accepted too, since users copy those from listings.
fn relative_path<'a>(given: &'a str, url: &str) -> &'a str {
    let url_path = url.split_once("://").and_then(|(_, rest)| rest.find('/').map(|at| &rest[at..]));
    let strip_folder = |folder: &str| {
        given.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let relative = strip_folder(url).or(url_path.and_then(strip_folder)).unwrap_or(given);
    relative.trim_start_matches("./").trim_matches('/')
}

impl FileSelection {
    pub fn is_all(&self) -> bool {
        self.files.is_empty() && self.folders.is_empty()
    }

    /// Whether `--file` names this file.
    pub fn names(&self, url: &str, name: &str) -> bool {
        self.files.iter().any(|given| is_file(given, url, name))
    }

    /// Whether `--file` names this file, or `--folder` names the folder that directly contains it.
    pub fn names_it_or_its_folder(&self, url: &str, name: &str) -> bool {
        let folder = folder_of(name);
        self.names(url, name)
            || self.folders.iter().any(|given| relative_path(given, url) == folder)
    }

    /// Whether the file is selected: by name, by any folder above it, or by an empty selection.
    pub fn has(&self, url: &str, name: &str) -> bool {
        self.is_all()
            || self.names(url, name)
            || self.folders.iter().any(|given| is_folder_of(given, url, name))
    }

    /// Returns the values of `--file` that match none of the `found` files.
    pub fn unmatched<'a>(&'a self, found: &[FileLocation]) -> impl Iterator<Item = &'a str> {
        let is_found = |given: &str| found.iter().any(|(url, name)| is_file(given, url, name));
        self.files.iter().map(String::as_str).filter(move |given| !is_found(given))
    }
}

#[test]
fn a_folder_is_found_however_its_path_is_written() {
    let has = |folder: &str| {
        let selection = FileSelection { folders: vec![folder.to_owned()], files: Vec::new() };
        selection.has("hdfs://nn:8020/data", "clicks/dt=1/part-1.jsonl")
    };
    for folder in [
        "clicks/dt=1",
        "./clicks/",
        "/data/clicks/dt=1/",
        "hdfs://nn:8020/data/clicks",
        "hdfs://nn:8020/data",
    ] {
        assert!(has(folder), "{folder}");
    }
    assert!(!has("clicks/dt=") && !has("dt=1") && !has("/data2/clicks"));
}
