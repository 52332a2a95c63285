//! Tests that each top-level module imports only from the modules before it in [`LAYERS`]. The layers
//! in `INDEPENDENT_OF_ENGINE` may not import `engine` either. The test searches the source text, and
//! exempts test code, `src/bin` and the files directly in `src`.
//!
//! The order keeps the parts apart: for example, the engine cannot come to depend on files, and a
//! sink cannot come to depend on an input format. `docs/architecture.md` has a picture of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::Regex;

/// The top-level modules, from the lowest to the highest.
const LAYERS: &[&str] = &[
    "base",
    "tuple",
    "records",
    "config",
    "net",
    "stores",
    "api",
    "tracking",
    "spi",
    "state",
    "dedup",
    "topology",
    "repartition",
    "engine",
    "lake",
    "bolts",
    "formats",
    "connectors",
    "ops",
    "setup",
    "local",
    "app",
    "testing",
];

/// Layers that reach the engine only through the traits of `api` and `spi`, although they come after it.
const INDEPENDENT_OF_ENGINE: &[&str] = &["lake", "bolts", "formats", "connectors"];

/// Returns whether only tests compile the file at this path below `src`. Tests may import from any layer.
fn is_test_code(path: &Path) -> bool {
    let name = path.file_name().unwrap().to_string_lossy();
    let is_in_test_folder = path.starts_with("testing") || path.starts_with("app/cli/manual");
    is_in_test_folder || name.ends_with("tests.rs") || name == "fuzz.rs"
}

fn may_import(layer: &str, imported: &str) -> bool {
    if imported == "engine" && INDEPENDENT_OF_ENGINE.contains(&layer) {
        return false;
    }
    let lower_layers = LAYERS.iter().take_while(|name| **name != layer);
    lower_layers.chain([&layer]).any(|name| *name == imported)
}

/// Returns the names at the crate's root that `source` refers to, outside its comments and its tests.
/// `depth` is the number of `super::` that lead from the module to the root.
fn imported_names(source: &str, depth: usize) -> BTreeSet<String> {
    let comments_and_tests =
        Regex::new(r"(?m)^ *//.*|^#\[cfg\(test\)\]\n.*(?:;$|\{\n(?s:.*?)^\})").unwrap();
    let code = comments_and_tests.replace_all(source, "");
    let root_path = format!(r"\b(?:crate::|(?:super::){{{depth}}})(\w+|\{{|\*)");
    let root_path = Regex::new(&root_path).unwrap();
    root_path.captures_iter(&code).map(|found| found[1].to_owned()).collect()
}

#[test]
fn each_layer_imports_only_from_lower_layers() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let pattern = format!("{}/*/**/*.rs", glob::Pattern::escape(&src.to_string_lossy()));
    let mut seen_layers = BTreeSet::new();
    let mut violations = Vec::new();

    for path in glob::glob(&pattern).unwrap().map(Result::unwrap) {
        let relative = path.strip_prefix(&src).unwrap();
        let parts: Vec<&str> = relative.iter().map(|part| part.to_str().unwrap()).collect();
        let layer = parts[0];
        let file_name = parts[parts.len() - 1];
        if layer == "bin" {
            continue;
        }
        seen_layers.insert(layer.to_owned());
        if is_test_code(relative) {
            continue;
        }

        let depth = parts.len() - usize::from(file_name == "mod.rs");
        for name in imported_names(&fs::read_to_string(&path).unwrap(), depth) {
            if !may_import(layer, &name) {
                violations.push(format!("src/{} imports `crate::{name}`", relative.display()));
            }
        }
    }

    assert_eq!(seen_layers, LAYERS.iter().map(|name| name.to_string()).collect());
    assert!(violations.is_empty(), "against the order of layers:\n{}", violations.join("\n"));
}

#[test]
fn imports_are_found_in_code_but_not_in_comments_or_tests() {
    let source = "\
//! See [`crate::app`].
use crate::base::Result;
use super::sibling::Item;
use super::super::lake::Ledger;
#[cfg(test)]
use crate::local::Broker;
#[cfg(test)]
mod tests {
    use crate::ops::Audit;
}
fn last() -> crate::Error {}
";
    assert_eq!(Vec::from_iter(imported_names(source, 2)), ["Error", "base", "lake"]);
    assert!(may_import("engine", "spi"));
    assert!(!may_import("engine", "lake"));
    assert!(!may_import("lake", "engine"));
    assert!(!may_import("engine", "Error"));
}
