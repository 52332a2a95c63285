//! `topology new`: creates a crate with an example topology, its settings and a test. The folder
//! must be new, or empty except for `.git`, so nothing is overwritten.
//!
//! The files come from `template/` in the repository and are compiled into the program. `origin`
//! decides how the new crate depends on rainband.

mod origin;

use std::fs;
use std::io;

use serde_json::json;

use self::origin::DependencySource;
use super::arguments::NewArgs;
use super::report;
use crate::base::{Error, Result};
use crate::topology::check_name;

/// The path in the new crate and the template of each file.
const FILES: [(&str, &str); 9] = [
    // With rainband's own lock file, the new crate uses the dependency versions that are tested.
    ("Cargo.lock", include_str!("../../../../Cargo.lock")),
    ("Dockerfile", include_str!("../../../../template/Dockerfile")),
    (".dockerignore", include_str!("../../../../template/dockerignore")),
    ("Cargo.toml", include_str!("../../../../template/Cargo.toml.in")),
    (".gitignore", include_str!("../../../../template/gitignore")),
    ("README.md", include_str!("../../../../template/README.md")),
    ("sample.jsonl", include_str!("../../../../template/sample.jsonl")),
    ("topology.toml", include_str!("../../../../template/topology.toml")),
    ("src/main.rs", include_str!("../../../../template/main.rs")),
];

/// Replaced by the crate's name.
const NAME_PLACEHOLDER: &str = "my-topology";
/// Replaced by the value of the `rainband` dependency.
const DEPENDENCY_PLACEHOLDER: &str = "ORIGIN";
/// Replaced by the folder of rainband's source. Without a folder, the whole line is dropped.
const SOURCE_PLACEHOLDER: &str = "\"SOURCE\"";

/// Names that Cargo reserves, or that the new crate depends on.
const RESERVED_NAMES: [&str; 8] =
    ["build", "deps", "examples", "incremental", "test", "std", "rainband", "serde"];

pub(super) fn create(arguments: &NewArgs) -> Result<()> {
    let NewArgs { dir, json, .. } = arguments;
    let name = name(arguments)?;
    let origin = DependencySource::find(arguments.source.as_deref())?;
    let is_free = match fs::read_dir(dir) {
        Ok(mut entries) => entries.all(|entry| entry.is_ok_and(|e| e.file_name() == ".git")),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    if !is_free {
        let why = format!("{} is there already; give a folder that is new or empty", dir.display());
        return Err(Error::settings(why));
    }
    // No template line has two placeholders. Replacing at most one in each line keeps a substituted
    // value from being mistaken for another placeholder.
    let fill = |line: &str| match &origin {
        _ if line.contains(DEPENDENCY_PLACEHOLDER) => {
            line.replace(DEPENDENCY_PLACEHOLDER, &origin.dependency())
        }
        DependencySource::Folder(path) if line.contains(SOURCE_PLACEHOLDER) => {
            line.replace(SOURCE_PLACEHOLDER, &json!(path).to_string())
        }
        _ if line.contains(SOURCE_PLACEHOLDER) => String::new(),
        _ => line.replace(NAME_PLACEHOLDER, &name),
    };
    let write = || -> io::Result<()> {
        fs::create_dir_all(dir.join("src"))?;
        for (file, content) in FILES {
            let filled = String::from_iter(content.split_inclusive('\n').map(fill));
            fs::write(dir.join(file), filled)?;
        }
        Ok(())
    };
    write().map_err(|error| {
        Error::fatal(format!("{}: {error}; give another folder", dir.display()))
    })?;
    report::print(if *json {
        json!({ "name": name, "dir": dir.to_string_lossy(), "dependency": origin.dependency() })
            .to_string()
    } else {
        format!(
            "Made `{name}` in {}, with `rainband = {}`.\n\
             Its topology is in src/main.rs. In that folder:\n\n  \
             cargo test          tests it, with no servers\n  \
             topology local .    runs it on sample.jsonl",
            dir.display(),
            origin.dependency()
        )
    });
    Ok(())
}

/// Returns the crate's name, from `--name` or else from the folder.
fn name(arguments: &NewArgs) -> Result<String> {
    let dir = fs::canonicalize(&arguments.dir).unwrap_or(arguments.dir.clone());
    let name = arguments
        .name
        .clone()
        .unwrap_or(dir.file_name().unwrap_or_default().to_string_lossy().into());
    let refuse = |why| Error::settings(format!("the {why}; choose another with --name"));
    check_name(&name).map_err(refuse)?;
    if name.starts_with(|c: char| c.is_ascii_digit()) || RESERVED_NAMES.contains(&&*name) {
        return Err(refuse(format!("name {name:?} cannot be a crate's name")));
    }
    Ok(name)
}
