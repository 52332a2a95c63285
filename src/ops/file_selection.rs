//! The files that `--file` and `--folder` name.

use super::audit::files::folder_of;

/// Files that a command is narrowed to. Each path is a whole URL, or relative to its sink's URL.
#[derive(Clone, Default)]
pub(crate) struct FileSelection {
    /// Each may also be just the last name of its path.
    pub files: Vec<String>,
    pub folders: Vec<String>,
}

fn is_file(given: &str, url: &str, name: &str) -> bool {
    below(given, url) == name || name.rsplit('/').next() == Some(given)
}

fn is_folder_of(given: &str, url: &str, name: &str) -> bool {
    let folder = below(given, url);
    folder.is_empty() || name.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

/// People also copy a path from a listing, which has no scheme and host.
fn below<'a>(given: &'a str, url: &str) -> &'a str {
    let root = url.split_once("://").and_then(|(_, rest)| rest.find('/').map(|at| &rest[at..]));
    let within = |prefix: &str| {
        given.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    within(url)
        .or(root.and_then(within))
        .unwrap_or(given)
        .trim_start_matches("./")
        .trim_matches('/')
}

impl FileSelection {
    pub fn is_all(&self) -> bool {
        self.files.is_empty() && self.folders.is_empty()
    }

    /// Whether the file itself was named.
    pub fn names(&self, url: &str, name: &str) -> bool {
        self.files.iter().any(|given| is_file(given, url, name))
    }

    /// Whether the file was named, or the very folder that it is in.
    pub fn names_it_or_its_folder(&self, url: &str, name: &str) -> bool {
        let folder = folder_of(name);
        self.names(url, name) || self.folders.iter().any(|given| below(given, url) == folder)
    }

    pub fn has(&self, url: &str, name: &str) -> bool {
        self.is_all()
            || self.names(url, name)
            || self.folders.iter().any(|given| is_folder_of(given, url, name))
    }

    /// The named files that are none of `found`, each of which is a URL and a name.
    pub fn unmatched<'a>(&'a self, found: &[(String, String)]) -> impl Iterator<Item = &'a str> {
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
