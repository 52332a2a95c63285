//! Finds the environment variables on which a settings file depends, without looking them up.
//! `cli::forward` gives a command the workers' values of them.

use std::collections::BTreeSet;
use std::path::Path;

use super::expand::{is_credential, is_variable_name};
use super::text;
use super::tree::{self, SettingNode, SettingValue, inner_key};
use crate::base::Result;

/// Returns the variables that decide what a topology does. A variable that only gives a password or
/// a user name is left out, because it decides who the topology is.
pub(crate) fn deciding_variables(path: &Path, overrides: &[String]) -> Result<BTreeSet<String>> {
    let mut root = tree::parse(&text::read(path)?, path)?;
    for setting in overrides {
        tree::set(&mut root, setting)?;
    }
    let mut names = BTreeSet::new();
    collect(&root, "", &mut names);
    Ok(names)
}

fn collect(node: &SettingNode, key: &str, names: &mut BTreeSet<String>) {
    match &node.value {
        SettingValue::Text(text) if is_credential(key, text) => {}
        SettingValue::Text(text) => names.extend(named_in(text).map(str::to_owned)),
        SettingValue::List(nodes) => nodes.iter().for_each(|node| collect(node, key, names)),
        SettingValue::Table(table) => {
            table.iter().for_each(|(name, node)| collect(node, &inner_key(key, name), names));
        }
    }
}

/// Returns the variables that one value refers to, including those within defaults.
fn named_in(text: &str) -> impl Iterator<Item = &str> {
    let references = text.match_indices("${").filter(|&(start, _)| !text[..start].ends_with('$'));
    references.filter_map(|(start, opening)| {
        let (reference, _) = text[start + opening.len()..].split_once('}')?;
        let name = reference.split_once(":-").map_or(reference, |(name, _)| name);
        is_variable_name(name).then_some(name)
    })
}

#[test]
fn variables_are_found_within_defaults_but_not_in_escapes_or_files() {
    let text = "${A}/${B:-x${C}} $${D} ${file:E} ${F";
    assert_eq!(Vec::from_iter(named_in(text)), ["A", "B", "C"]);
}
