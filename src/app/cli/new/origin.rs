//! Where a new crate gets rainband: from where this program has come.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::base::{Error, Result};

pub(super) enum DependencySource {
    Folder(String),
    Git { url: String, commit: String },
    Registry,
}

impl DependencySource {
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let installed = given.is_none().then(Self::installed).flatten();
        let given = given.unwrap_or(Path::new(env!("CARGO_MANIFEST_DIR")));
        installed.or_else(|| Self::folder(given)).ok_or_else(|| {
Error::settings(format!(
                "the source of rainband is not in {}, or that path is not UTF-8; say where it is with --source",
                given.display()
            ))
        })
    }

    fn folder(path: &Path) -> Option<Self> {
        let manifest: toml::Table =
            fs::read_to_string(path.join("Cargo.toml")).ok()?.parse().ok()?;
        let is_ours =
            manifest.get("package")?.get("name")?.as_str() == Some(env!("CARGO_PKG_NAME"));
        let path = fs::canonicalize(path).ok()?.into_os_string().into_string().ok()?;
        is_ours.then_some(Self::Folder(path))
    }

    /// By the list that `cargo install` keeps. Its own copy of the source will not do, since it deletes that in time.
    fn installed() -> Option<Self> {
        let list = std::env::current_exe().ok()?.parent()?.with_file_name(".crates.toml");
        let list: toml::Table = fs::read_to_string(list).ok()?.parse().ok()?;
        let own = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"), " (");
        let mut packages = list.get("v1")?.as_table()?.keys();
        let source = packages.find_map(|package| package.strip_prefix(own)?.strip_suffix(')'))?;
        match source.split_once('+')? {
            ("git", url) => {
                let mut url = url::Url::parse(url).ok()?;
                let commit = url.fragment()?.to_owned();
                url.set_fragment(None);
                url.set_query(None);
                // The new crate will be shared, and over HTTP a user's name may be a token too.
                _ = url.set_password(None);
                _ = url.scheme().starts_with("http").then(|| url.set_username(""));
                Some(Self::Git { url: url.into(), commit })
            }
            ("registry" | "sparse", _) => Some(Self::Registry),
            _ => None,
        }
    }

    /// As `Cargo.toml` has it.
    pub fn dependency(&self) -> String {
        match self {
            Self::Folder(path) => format!("{{ path = {} }}", json!(path)),
            Self::Git { url, commit } => {
                format!("{{ git = {}, rev = {} }}", json!(url), json!(commit))
            }
            Self::Registry => json!(env!("CARGO_PKG_VERSION")).to_string(),
        }
    }
}
