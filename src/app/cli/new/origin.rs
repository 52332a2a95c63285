//! Decides where a crate made by `topology new` gets rainband from. By default that is where this
//! program was installed from, so that the two match.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::base::{Error, Result};

/// The source of the `rainband` dependency in the new crate's `Cargo.toml`.
pub(super) enum DependencySource {
    Folder(String),
    Git { url: String, commit: String },
    Registry,
}

impl DependencySource {
    /// Uses the folder `given` by `--source`. Without that flag, uses the source that `cargo
    /// install` recorded, or else the folder that this program was built in.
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

    /// Returns `None` unless `path` holds the rainband package.
    fn folder(path: &Path) -> Option<Self> {
        let manifest: toml::Table =
            fs::read_to_string(path.join("Cargo.toml")).ok()?.parse().ok()?;
        let is_rainband =
            manifest.get("package")?.get("name")?.as_str() == Some(env!("CARGO_PKG_NAME"));
        let path = fs::canonicalize(path).ok()?.into_os_string().into_string().ok()?;
        is_rainband.then_some(Self::Folder(path))
    }

    /// Reads this program's git or registry source from the `.crates.toml` that `cargo install`
    /// keeps. Cargo's cached copy of the source cannot be used, because Cargo eventually deletes
    /// it.
    fn installed() -> Option<Self> {
        let list = std::env::current_exe().ok()?.parent()?.with_file_name(".crates.toml");
        let list: toml::Table = fs::read_to_string(list).ok()?.parse().ok()?;
        let prefix = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"), " (");
        let mut packages = list.get("v1")?.as_table()?.keys();
        let source =
            packages.find_map(|package| package.strip_prefix(prefix)?.strip_suffix(')'))?;
        match source.split_once('+')? {
            ("git", url) => {
                let mut url = url::Url::parse(url).ok()?;
                let commit = url.fragment()?.to_owned();
                url.set_fragment(None);
                url.set_query(None);
                // Remove credentials, because the new crate will be shared. Over HTTP, the user
                // name may be a token too.
                _ = url.set_password(None);
                if url.scheme().starts_with("http") {
                    _ = url.set_username("");
                }
                Some(Self::Git { url: url.into(), commit })
            }
            ("registry" | "sparse", _) => Some(Self::Registry),
            _ => None,
        }
    }

    /// Returns the dependency's value in `Cargo.toml` syntax.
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
