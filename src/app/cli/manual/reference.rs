//! Generates the reference pages for commands, settings and metrics, and the JSON Schema of the
//! settings, from the code.
//!
//! Each test fails if its page in `docs/reference` differs from what it generates. With
//! `RAINBAND_RECORD=1`, the test rewrites the page instead.

use std::fs;

use clap::{Arg, Command, CommandFactory};

use super::repository;
use crate::app::cli::arguments::{Arguments, ToolCommand};
use crate::app::ui::{Described, described_metrics};
use crate::config::keys::{KeySpec, ValueKind};
use crate::net::keys::TLS;
use crate::setup::json_schema::json_schema;
use crate::setup::keys;

const GENERATED: &str =
    "<!-- Generated. Change the code, and run `RAINBAND_RECORD=1 cargo test --lib reference`. -->";

/// Asserts that the page `name` has this text. With `RAINBAND_RECORD`, writes the page first.
#[track_caller]
fn check_page(name: &str, text: &str) {
    let path = repository(&format!("docs/reference/{name}"));
    if std::env::var_os("RAINBAND_RECORD").is_some() {
        fs::write(&path, text).unwrap();
    }
    let is_fresh = fs::read_to_string(path).unwrap() == text;
    assert!(is_fresh, "{name} is out of date; run this test with RAINBAND_RECORD=1");
}

/// Renders a Markdown table.
fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| {
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let mut text = line(head.map(str::to_owned));
    text += &"|---".repeat(N);
    text += "|\n";
    text.extend(rows.map(line));
    text
}

/// Renders words as code, separated by commas.
fn code_list<'a>(all: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(all.into_iter().map(|word| format!("`{word}`"))).join(", ")
}

/// Returns the table row of an argument: how it is written, and what it means.
fn argument_row(argument: &Arg) -> [String; 2] {
    let mut meaning =
        argument.get_help().map(ToString::to_string).unwrap_or_default().replace('<', "&lt;");
    if argument.get_action().takes_values() {
        let choices = argument.get_possible_values();
        if !choices.is_empty() {
            meaning += &format!(
                " [one of: {}]",
                code_list(choices.iter().map(|choice| choice.get_name()))
            );
        }
        let defaults = argument.get_default_values().iter().filter(|default| !default.is_empty());
        meaning.extend(defaults.map(|default| format!(" [default: {}]", default.display())));
    }
    let short = argument.get_short().map_or(String::new(), |short| format!("`-{short}`, "));
    [format!("{short}`{argument}`"), meaning]
}

/// Renders the section of one command. Shared arguments are only named, because the top of the page
/// describes them.
fn command_section(command: &Command, is_shared: impl Fn(&Arg) -> bool) -> String {
    let shown =
        || command.get_arguments().filter(|item| !item.is_hide_set() && item.get_id() != "help");
    let name = command.get_name();
    let about = command.get_about().unwrap();
    let positionals = String::from_iter(command.get_positionals().map(|item| format!(" {item}")));
    let mut text = format!("\n## {name}\n\n`topology {name}{positionals}`: {about}.");
    text.extend(command.get_after_help().map(|more| format!(" {more}")));
    let shared = Vec::from_iter(
        shown()
            .filter(|item| is_shared(item))
            .filter_map(|item| Some(format!("--{}", item.get_long()?))),
    );
    if !shared.is_empty() {
        text += &format!(" It takes {}.", code_list(shared.iter().map(String::as_str)));
    }
    let own_arguments = Vec::from_iter(shown().filter(|item| !is_shared(item)).map(argument_row));
    if own_arguments.is_empty() {
        text + "\n"
    } else {
        text + "\n\n" + &table(["Argument", "Meaning"], own_arguments.into_iter())
    }
}

#[test]
fn commands() {
    /// An argument that at least this many commands have is described once, at the top of the page.
    const MIN_SHARING_COMMANDS: usize = 6;
    let mut tool = Arguments::<ToolCommand>::command();
    tool.build();
    let all = Vec::from_iter(tool.get_subcommands().filter(|item| item.get_name() != "help"));
    let arguments = Vec::from_iter(
        all.iter()
            .flat_map(|item| item.get_arguments())
            .filter(|item| !item.is_hide_set())
            .map(argument_row),
    );
    let count = |row: &[String; 2]| arguments.iter().filter(|other| *other == row).count();
    let shared = arguments
        .iter()
        .filter(|row| count(row) >= MIN_SHARING_COMMANDS && !row[0].contains("--help"));
    let shared = std::collections::BTreeSet::from_iter(shared.cloned());
    let links =
        Vec::from_iter(all.iter().map(|item| format!("[{0}](#{0})", item.get_name()))).join(" · ");
    let head = format!(
        "{GENERATED}\n# Commands\n\n{links}\n\n{} See also [Running](../operations/running.md). Many commands share these arguments:\n\n{}",
        tool.get_after_help().unwrap(),
        table(["Argument", "Meaning"], shared.iter().cloned())
    );
    let parts =
        all.iter().map(|item| command_section(item, |item| shared.contains(&argument_row(item))));
    check_page("commands.md", &(head + &String::from_iter(parts)));
}

/// Renders the table of the keys of one section.
fn key_table<'a>(keys: impl Iterator<Item = &'a KeySpec>) -> String {
    let row = |key: &KeySpec| {
        let takes = match key.kind {
            ValueKind::Text | ValueKind::Scalar => "text".to_owned(),
            ValueKind::Number => "number".to_owned(),
            ValueKind::Flag => "flag".to_owned(),
            ValueKind::Duration => "duration".to_owned(),
            ValueKind::Size => "size".to_owned(),
            ValueKind::List => "list".to_owned(),
            ValueKind::Table | ValueKind::FlagOrTable(_) => "table".to_owned(),
            ValueKind::Choice(choices) => code_list(choices.iter().copied()),
        };
        [code_list([key.name]), takes, code_list(key.default), key.description.to_owned()]
    };
    table(["Key", "Takes", "Default", "Meaning"], keys.map(row))
}

#[test]
fn settings() {
    let mut text = format!(
        "{GENERATED}\n# Settings\n\n[Topologies in TOML](../guide/toml.md#the-file) explains how values are written. \
         A section in double brackets may be repeated.\n\n{}",
        key_table(keys::TOP_LEVEL.iter())
    );
    for section in keys::sections() {
        let name =
            if section.repeats { format!("[{}]", section.name) } else { section.name.to_owned() };
        text += &format!("\n## [{name}]\n\n{}\n\n{}", section.purpose, key_table(section.keys()));
    }
    text += &format!("\n## tls\n\nCertificates and keys are PEM.\n\n{}", key_table(TLS.iter()));
    check_page("settings.md", &text);
    check_page("settings.schema.json", &format!("{:#}\n", json_schema()));
}

#[test]
fn metrics() {
    let row = |(name, labels, help): Described| {
        [format!("`rainband_{name}`"), code_list(labels.iter().copied()), help.to_owned()]
    };
    let [worker, audit] = described_metrics()
        .map(|all| table(["Metric", "Labels", "Meaning"], all.into_iter().map(row)));
    let text = format!(
        "{GENERATED}\n# Metrics\n\nEvery metric also has the label `topology`. A metric whose name ends in `_total` is a counter, and every other metric is a gauge.\n\n\
         ## Worker metrics\n\nA worker serves these metrics [at `/metrics`](../operations/deploying.md#health-and-metrics).\n\n{worker}\n\
         ## Metrics of `audit --every`\n\n{audit}"
    );
    check_page("metrics.md", &text);
}
