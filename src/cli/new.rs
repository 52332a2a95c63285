//! `topology new`: a crate that builds, runs and passes its tests.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::arguments::New;
use super::report;
use crate::component::{Error, Result};
use crate::topology::check_name;

const FILES: [(&str, &str); 8] = [
    ("Dockerfile", include_str!("../../template/Dockerfile")),
    (".dockerignore", include_str!("../../template/dockerignore")),
    ("Cargo.toml", include_str!("../../template/Cargo.toml.in")),
    (".gitignore", include_str!("../../template/gitignore")),
    ("README.md", include_str!("../../template/README.md")),
    ("sample.jsonl", include_str!("../../template/sample.jsonl")),
    ("topology.toml", include_str!("../../template/topology.toml")),
    ("src/main.rs", include_str!("../../template/main.rs")),
];

/// What the template has in place of the crate's name, and of the path to this one.
const NAME: &str = "my-topology";
const SOURCE: &str = "\"SOURCE\"";

/// Cargo keeps these for itself, or the crate depends on them.
const TAKEN: [&str; 8] =
    ["build", "deps", "examples", "incremental", "test", "std", "rainband", "serde"];

pub(super) fn create(arguments: &New) -> Result<()> {
    let New { dir, json, .. } = arguments;
    let (name, source) = (name(arguments)?, source(arguments)?);
    let is_free = match fs::read_dir(dir) {
        Ok(mut entries) => entries.all(|entry| entry.is_ok_and(|e| e.file_name() == ".git")),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    if !is_free {
        let why = format!("{} is there already; give a folder that is new or empty", dir.display());
        return Err(Error::settings(why));
    }
    let path = source
        .to_str()
        .ok_or_else(|| Error::settings("the source's path is not UTF-8; move it"))?;
    let path = json!(path).to_string();
    let write = || -> io::Result<()> {
        fs::create_dir_all(dir.join("src"))?;
        for (file, content) in FILES {
            fs::write(dir.join(file), content.replace(NAME, &name).replace(SOURCE, &path))?;
        }
        // So the crate builds with the versions that this one is tested with.
        fs::read(source.join("Cargo.lock"))
            .map_or(Ok(()), |lock| fs::write(dir.join("Cargo.lock"), lock))
    };
    write().map_err(|error| {
        Error::fatal(format!("{}: {error}; give another folder", dir.display()))
    })?;
    report::print(if *json {
        json!({ "name": name, "dir": dir.to_string_lossy(), "source": source }).to_string()
    } else {
        format!(
            "Made `{name}` in {}. Its topology is in src/main.rs. In that folder:\n\n  \
             cargo test          tests it, with no servers\n  \
             topology local .    runs it on sample.jsonl",
            dir.display()
        )
    });
    Ok(())
}

fn name(arguments: &New) -> Result<String> {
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

fn source(arguments: &New) -> Result<PathBuf> {
    let source = arguments.source.as_deref().unwrap_or(Path::new(env!("CARGO_MANIFEST_DIR")));
    let is_ours = |source: &PathBuf| {
        let manifest = fs::read_to_string(source.join("Cargo.toml")).unwrap_or_default();
        manifest.contains(concat!("name = \"", env!("CARGO_PKG_NAME"), "\""))
    };
    fs::canonicalize(source).ok().filter(is_ours).ok_or_else(|| {
        Error::settings(format!(
            "the source of rainband is not in {}; say where it is with --source",
            source.display()
        ))
    })
}
