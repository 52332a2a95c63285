//! `topology new`: a crate that builds, runs and passes its tests.

mod origin;

use std::fs;
use std::io;

use serde_json::json;

use self::origin::DependencySource;
use super::arguments::NewArgs;
use super::report;
use crate::base::{Error, Result};
use crate::topology::check_name;

const FILES: [(&str, &str); 9] = [
    // So the crate builds with the versions that this one is tested with.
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

/// What the template has in place of the crate's name, of where rainband comes from, and of its folder.
const NAME: &str = "my-topology";
const ORIGIN: &str = "ORIGIN";
const SOURCE: &str = "\"SOURCE\"";

/// Cargo keeps these for itself, or the crate depends on them.
const TAKEN: [&str; 8] =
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
    // No line has two of them, so what takes the place of one is never taken for another.
    let fill = |line: &str| match &origin {
        _ if line.contains(ORIGIN) => line.replace(ORIGIN, &origin.dependency()),
        DependencySource::Folder(path) if line.contains(SOURCE) => {
            line.replace(SOURCE, &json!(path).to_string())
        }
        _ if line.contains(SOURCE) => String::new(),
        _ => line.replace(NAME, &name),
    };
    let write = || -> io::Result<()> {
        fs::create_dir_all(dir.join("src"))?;
        for (file, content) in FILES {
            fs::write(dir.join(file), String::from_iter(content.split_inclusive('\n').map(fill)))?;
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

fn name(arguments: &NewArgs) -> Result<String> {
    let dir = fs::canonicalize(&arguments.dir).unwrap_or(arguments.dir.clone());
    let name = arguments
        .name
        .clone()
        .unwrap_or(dir.file_name().unwrap_or_default().to_string_lossy().into());
    let refuse = |why| Error::settings(format!("the {why}; choose another with --name"));
    check_name(&name).map_err(refuse)?;
    if name.starts_with(|c: char| c.is_ascii_digit()) || TAKEN.contains(&&*name) {
        return Err(refuse(format!("name {name:?} cannot be a crate's")));
    }
    Ok(name)
}
