//! From a URL to a store.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Disk;
use super::hdfs::Hdfs;
use crate::component::store::{OpenStore, Store};
use crate::component::{Error, Result};
use crate::config::{Section, units};
use crate::topology::Topology;

pub(super) enum Location {
    Disk(PathBuf),
    Hdfs { authority: String, root: String },
}

impl Location {
    pub fn parse(url: &str) -> Result<Self, String> {
        let fix = "write a URL such as \"hdfs://localhost:8020/data\" or \"file:///var/data\"";
        let decode = |path| percent_decode_str(path).decode_utf8().map_err(|_| fix.to_owned());
        let (scheme, rest) = url.trim().split_once("://").ok_or(fix)?;
        if rest.contains('?') {
            return Err(
                "put options in `properties`, and write `%3F` for a `?` in a name".to_owned()
            );
        }
        match scheme.to_ascii_lowercase().as_str() {
            "file" => {
                let path = rest.strip_prefix("localhost").filter(|path| path.starts_with('/'));
                let path = path.unwrap_or(rest);
                if !matches!(path.split('/').next(), Some("" | "." | "..")) || path.is_empty() {
                    return Err("write file:///absolute/path, or file://./relative/path".to_owned());
                }
                Ok(Self::Disk(decode(path)?.into_owned().into()))
            }
            "hdfs" => {
                let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
                if authority.contains('@') {
                    return Err("leave the user out, and set HADOOP_USER_NAME instead".to_owned());
                }
                let authority = units::address(authority)
                    .map_err(|_| "name the NameNode with its port, or a nameservice")?;
                let path = decode(path)?;
                let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
                if names.iter().any(|name| matches!(*name, "." | "..") || name.contains(':')) {
                    return Err("an HDFS path cannot hold `:`, `.` or `..`".to_owned());
                }
                let root = names.iter().map(|name| format!("/{name}")).collect();
                Ok(Self::Hdfs { authority, root })
            }
            _ => Err(fix.to_owned()),
        }
    }

    /// One spelling for each place, which [`parse`](Self::parse) reads back.
    pub fn url(&self) -> String {
        let url = match self {
            Self::Disk(path) => {
                format!("file://{}", path.components().collect::<PathBuf>().display())
            }
            Self::Hdfs { authority, root } => format!("hdfs://{authority}{root}"),
        }
        .replace('%', "%25")
        .replace('?', "%3F");
        // Reading trims white space.
        let (kept, end) = url.split_at(url.trim_end().len());
        format!("{kept}{}", utf8_percent_encode(end, NON_ALPHANUMERIC))
    }
}

/// A setting that is a URL, in its one spelling. A relative path is from the settings file.
pub(crate) fn read_url(settings: &Section, key: &str) -> Result<Option<String>> {
    let location = settings.parse(key, Location::parse)?;
    location
        .map(|location| match location {
            Location::Disk(path) => disk_url(settings, key, &path.to_string_lossy()),
            remote => Ok(remote.url()),
        })
        .transpose()
}

pub(crate) fn disk_url(settings: &Section, key: &str, path: &str) -> Result<String> {
    let path = std::path::absolute(settings.resolve(path))
        .map_err(|error| settings.error(key, format!("has no absolute form: {error}")))?;
    Ok(Location::Disk(path).url())
}

/// A URL from the command line, in its one spelling.
pub(crate) fn parse_url(url: &str) -> Result<String, String> {
    Ok(match Location::parse(url)? {
        Location::Disk(path) => {
            Location::Disk(std::path::absolute(path).map_err(|e| e.to_string())?).url()
        }
        remote => remote.url(),
    })
}

/// Opens each URL once, with the properties of the sinks that write there, or else to its server.
pub(crate) fn opener(topology: &Topology) -> OpenStore {
    let mut properties: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    for (_, spec) in topology.file_sinks() {
        properties.entry(spec.url.clone()).or_default().extend(spec.properties.clone());
    }
    let opened: Mutex<BTreeMap<String, Arc<dyn Store>>> = Mutex::default();
    Arc::new(move |url| {
        let mut opened = opened.lock();
        if let Some(store) = opened.get(url) {
            return Ok(store.clone());
        }
        let store: Arc<dyn Store> = match Location::parse(url).map_err(Error::fatal)? {
            Location::Disk(root) => Arc::new(Disk::new(root)),
            Location::Hdfs { authority, root } => {
                let shares_server = |own: &str| own.split('/').nth(2) == Some(&*authority);
                let near = properties.iter().find(|(own, _)| shares_server(own));
                let chosen = properties.get(url).or(near.map(|(_, chosen)| chosen));
                Arc::new(Hdfs::new(&authority, root, chosen.cloned().unwrap_or_default()))
            }
        };
        opened.insert(url.to_owned(), store.clone());
        Ok(store)
    })
}
