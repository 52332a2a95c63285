//! Tests that the manual is true to the program. Its Rust is compiled as doctests.

mod reference;

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use regex::Regex;

use super::arguments::{Arguments, ToolCommand};
use crate::base::Result;
use crate::config::Config;
use crate::config::keys::ValueKind;
use crate::setup::Setup;
use crate::setup::keys::sections;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn pages() -> Vec<(PathBuf, String)> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let paths = ["*.md", "docs/**/*.md", "template/*.md"]
        .map(|pattern| glob::glob(&format!("{root}/{pattern}")).unwrap());
    paths
        .into_iter()
        .flatten()
        .flatten()
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// The first group of each match.
fn found(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let pattern = format!(r"(?ms)^ *```{language}\n(.*?)^ *```");
    let all = Vec::from_iter(pages().iter().flat_map(|(_, text)| found(&pattern, text)));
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
    let mut dead = Vec::new();
    for (page, text) in pages() {
        for link in found(r"\]\(([^):]+)\)", &text) {
            let (file, wanted) = link.split_once('#').unwrap_or((&link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            let headings = || found(r"(?m)^#+ (.*)", &fs::read_to_string(&target).unwrap());
            if !target.exists()
                || !wanted.is_empty() && !headings().iter().any(|one| anchor(one) == wanted)
            {
                dead.push(format!("{}: {link}", page.display()));
            }
        }
        let paths = found(r"`((?:src|tests|benches|scripts|docs)/[\w/.-]+)`", &text).into_iter();
        dead.extend(paths.filter(|path| !repository(path).exists()));
    }
    assert_eq!(dead, [""; 0]);
}

#[test]
fn command_lines_are_taken() {
    for line in blocks("(?:sh|text)")
        .iter()
        .flat_map(|block| found(r"(?m)^ *(?:\$ )?topology ([^#>\n]*)", block))
    {
        let words = found(r#"("[^"]*"|\S+)"#, &line);
        let words = ["topology"].into_iter().chain(words.iter().map(|word| word.trim_matches('"')));
        Arguments::<ToolCommand>::try_parse_from(words)
            .unwrap_or_else(|error| panic!("{line}: {error}"));
    }
}

/// With what a topology needs, where the settings lack it.
fn set_up(settings: &str) -> Result<Setup> {
    let mut table: toml::Table = settings.parse()?;
    let needed = [
        ("name", "a"),
        ("kafka.topics", "in"),
        ("files.url", "file:///data"),
        ("cassandra.table", "a.b"),
    ];
    let lacks = |(path, _): &&(&str, &str)| match path
        .split_once('.')
        .map(|(section, key)| (section, table.get_mut(section), key))
    {
        None => !table.contains_key("name"),
        Some((section, None, _)) => section != "cassandra",
        Some((_, Some(section), key)) => section.is_table() && section.get(key).is_none(),
    };
    let overrides =
        Vec::from_iter(needed.iter().filter(lacks).map(|(path, value)| format!("{path}={value}")));
    Setup::new(
        &Config::parse_at(settings, &repository("topologies/any.toml"), &overrides)?,
        crate::setup::toml_topology::ingest,
    )
}

#[test]
fn settings_in_examples_are_valid() {
    let variable = Regex::new(r"\$\{(\w+)\}").unwrap();
    for block in blocks("toml") {
        let block = variable.replace_all(&block, "$1");
        // The files that they name are the reader's own.
        let fault =
            set_up(&block).err().filter(|error| !error.to_string().contains("No such file"));
        assert!(fault.is_none(), "{block}\n{fault:?}");
    }
}

#[test]
fn declared_choices_and_defaults_are_taken() {
    let mut taken = 0;
    for section in sections() {
        let bases: &[&str] = match section.name {
            "kafka" => &["balance = 'load'"],
            "parse" => &["", "format = 'avro'\nschema = '../tests/fixtures/schema-1.avsc'"],
            "dedup" => &["scope = 'global'"],
            "files" => &["", "format = 'avro'\nschema = '../tests/fixtures/schema-1.avsc'"],
            "kafka_out" => &["topic = 'out'"],
            "rest" => &["url = 'http://a'"],
            "sql" => &["url = 'mysql://a/b'\ntable = 'c'\nusername = 'd'"],
            "listen" => {
                &["topic = 'a'\nhttp = 1", "topic = 'a'\nlogs = 'a'", "topic = 'a'\nuploads = 'a'"]
            }
            _ => &[""],
        };
        for key in section.keys() {
            let choices = if let ValueKind::Choice(choices) = key.kind { choices } else { &[] };
            for value in choices.iter().copied().chain(key.default) {
                let attempt = |base: &&str| -> Result<()> {
                    let mut keys: toml::Table = base.parse()?;
                    keys.insert(key.name.to_owned(), value.into());
                    let text = format!("name = 'a'\n[{}]\n{keys}", section.name);
                    match section.name {
                        "drpc" => crate::connectors::http::Drpc::new(
                            Config::parse(&text)?.section("drpc")?,
                        )
                        .map(drop),
                        "listen" => crate::setup::toml_topology::listen(&Config::parse(&format!(
                            "kafka.brokers = 'a'\n{text}"
                        ))?)
                        .map(drop),
                        _ => set_up(&text).map(drop),
                    }
                };
                let results = Vec::from_iter(bases.iter().map(attempt));
                assert!(
                    results.iter().any(Result::is_ok),
                    "{}.{} = {value}: {results:?}",
                    section.name,
                    key.name
                );
                taken += 1;
            }
        }
    }
    assert!(taken > 50);
}
