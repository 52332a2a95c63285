//! Tests that the manual, meaning the repository's Markdown pages, agrees with the program: its
//! links resolve, its command lines parse, and its settings are valid. The Rust examples of the
//! guides are compiled separately, as doctests. Those of CONTRIBUTING.md are not compiled.
//!
//! [`mod@reference`] generates the reference pages from the code.
//!
//! The module is compiled only for tests, and has nothing to do with manual bolts.

mod reference;

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use regex::Regex;

use super::arguments::{Arguments, ToolCommand};
use crate::base::Result;
use crate::config::Config;
use crate::config::keys::ValueKind;
use crate::setup::keys::sections;
use crate::setup::{Setup, toml_topology};

/// Returns the absolute form of a path within the repository.
fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns the path and the text of every Markdown page.
fn pages() -> Vec<(PathBuf, String)> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let mut pages = Vec::new();
    for pattern in ["*.md", "docs/**/*.md", "template/*.md"] {
        for path in glob::glob(&format!("{root}/{pattern}")).unwrap().flatten() {
            let text = fs::read_to_string(&path).unwrap();
            pages.push((path, text));
        }
    }
    pages
}

/// Returns the first capture group of each match of `pattern`.
fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups[1].to_owned()).collect()
}

/// Returns the fenced code blocks of all pages whose language matches the pattern `language`.
fn code_blocks(language: &str) -> Vec<String> {
    let pattern = format!(r"(?ms)^ *```{language}\n(.*?)^ *```");
    let all = Vec::from_iter(pages().iter().flat_map(|(_, text)| captures(&pattern, text)));
    assert!(all.len() > 5);
    all
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &String| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for link in captures(r"\]\(([^):]+)\)", &text) {
            let (file, fragment) = link.split_once('#').unwrap_or((&link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            let has_heading = || {
                let headings = captures(r"(?m)^#+ (.*)", &fs::read_to_string(&target).unwrap());
                headings.iter().any(|heading| anchor(heading) == fragment)
            };
            let resolves = target.exists() && (fragment.is_empty() || has_heading());
            if !resolves {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
        let paths = captures(r"`((?:src|tests|benches|scripts|docs)/[\w/.-]+)`", &text).into_iter();
        broken.extend(paths.filter(|path| !repository(path).exists()));
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn command_lines_in_examples_parse() {
    for line in code_blocks("(?:sh|text)")
        .iter()
        .flat_map(|block| captures(r"(?m)^ *(?:\$ )?topology ([^#>\n]*)", block))
    {
        let words = captures(r#"("[^"]*"|\S+)"#, &line);
        let words = ["topology"].into_iter().chain(words.iter().map(|word| word.trim_matches('"')));
        Arguments::<ToolCommand>::try_parse_from(words)
            .unwrap_or_else(|error| panic!("{line}: {error}"));
    }
}

/// Builds the TOML topology from a fragment of settings, after adding the required keys that it lacks.
fn set_up(settings: &str) -> Result<Setup> {
    let table: toml::Table = settings.parse()?;
    let lacks_key = |section: &str, key: &str| {
        table.get(section).is_some_and(|section| section.is_table() && section.get(key).is_none())
    };

    let mut overrides = Vec::new();
    if !table.contains_key("name") {
        overrides.push("name=a".to_owned());
    }
    let lacks_topics = lacks_key("kafka", "topics") && lacks_key("kafka", "pattern");
    if !table.contains_key("kafka") || lacks_topics {
        overrides.push("kafka.topics=in".to_owned());
    }
    if !table.contains_key("files") || lacks_key("files", "url") {
        overrides.push("files.url=file:///data".to_owned());
    }
    if lacks_key("cassandra", "table") {
        overrides.push("cassandra.table=a.b".to_owned());
    }

    let config = Config::parse_at(settings, &repository("topologies/any.toml"), &overrides)?;
    Setup::new(&config, toml_topology::ingest)
}

#[test]
fn settings_in_examples_are_valid() {
    let variable = Regex::new(r"\$\{(\w+)\}").unwrap();
    for block in code_blocks("toml") {
        let block = variable.replace_all(&block, "$1");
        // An example may name a file that only the reader has.
        let error =
            set_up(&block).err().filter(|error| !error.to_string().contains("No such file"));
        assert!(error.is_none(), "{block}\n{error:?}");
    }
}

/// Returns the other keys that a section needs before its choices and defaults can be tried. A value
/// must be accepted together with at least one of the alternatives.
fn required_keys(section: &str) -> &'static [&'static str] {
    match section {
        "kafka" => &["balance = 'load'"],
        "parse" | "files" => &[
            "",
            "format = 'avro'\nschema = '../tests/fixtures/schema-1.avsc'",
            "format = 'protobuf'\nschema = '../benches/click.proto'",
            "format = 'protobuf'\nregistry = 'http://a'",
            "split = 'items'",
            "format = 'csv'\ncolumns = ['id']",
        ],
        "dedup" => &["scope = 'global'"],
        "shape" => &["", "flatten = true"],
        "kafka_out" => &["topic = 'out'"],
        "rest" => &["url = 'http://a'"],
        "sql" => &["url = 'mysql://a/b'\ntable = 'c'\nusername = 'd'"],
        "listen" => {
            &["topic = 'a'\nhttp = 1", "topic = 'a'\nlogs = 'a'", "topic = 'a'\nuploads = 'a'"]
        }
        _ => &[""],
    }
}

/// Builds the component of `section` from `other_keys` and `key = value`.
fn try_setting(section: &str, other_keys: &str, key: &str, value: &str) -> Result<()> {
    let mut keys: toml::Table = other_keys.parse()?;
    keys.insert(key.to_owned(), value.into());
    let text = format!("name = 'a'\n[{section}]\n{keys}");
    match section {
        "drpc" => crate::Drpc::new(Config::parse(&text)?.section("drpc")?).map(drop),
        "listen" => {
            let config = Config::parse(&format!("kafka.brokers = 'a'\n{text}"))?;
            toml_topology::listen(&config).map(drop)
        }
        _ => set_up(&text).map(drop),
    }
}

#[test]
fn declared_choices_and_defaults_are_accepted() {
    let mut accepted = 0;
    for section in sections() {
        for key in section.keys() {
            let choices = if let ValueKind::Choice(choices) = key.kind { choices } else { &[] };
            for value in choices.iter().copied().chain(key.default) {
                let attempt = |others: &&str| try_setting(section.name, others, key.name, value);
                let results = Vec::from_iter(required_keys(section.name).iter().map(attempt));
                assert!(
                    results.iter().any(Result::is_ok),
                    "{}.{} = {value}: {results:?}",
                    section.name,
                    key.name
                );
                accepted += 1;
            }
        }
    }
    assert!(accepted > 50);
}
