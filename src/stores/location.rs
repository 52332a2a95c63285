//! From a URL to a store.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::disk::Disk;
use crate::base::{Error, Result, needs_feature};
use crate::config::{Section, units};
use crate::stores::{OpenStore, Store, StoreAccess};

pub(crate) enum Location {
    Disk(PathBuf),
    Hdfs { authority: String, root: String },
    S3 { bucket: String, root: String },
}

impl Location {
    pub fn parse(url: &str) -> Result<Self, String> {
        let fix = "write a URL such as \"hdfs://localhost:8020/data\", \"s3://bucket/data\" or \"file:///var/data\"";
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
                needs_feature("hdfs", cfg!(feature = "hdfs"))?;
                let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
                if authority.contains('@') {
                    return Err("leave the user out, and set HADOOP_USER_NAME instead".to_owned());
                }
                let authority = units::address(authority)
                    .map_err(|_| "name the NameNode with its port, or a nameservice")?;
                let root = root_of(&decode(path)?, |c| c == ':');
                Ok(Self::Hdfs {
                    authority,
                    root: root.ok_or("an HDFS path cannot hold `:`, `.` or `..`")?,
                })
            }
            // The second is Hadoop's name for the same.
            "s3" | "s3a" => {
                needs_feature("s3", cfg!(feature = "s3"))?;
                let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
                let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
                if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
                    || !bucket.chars().all(is_legal)
                {
                    return Err(
                        "name only the bucket, and put the endpoint and the keys in `properties`"
                            .to_owned(),
                    );
                }
                let root = root_of(&decode(path)?, |c| c.is_ascii_control());
                let root = root.ok_or("an S3 path cannot hold a control character, `.` or `..`")?;
                Ok(Self::S3 { bucket: bucket.to_owned(), root })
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
            Self::S3 { bucket, root } => format!("s3://{bucket}{root}"),
        }
        .replace('%', "%25")
        .replace('?', "%3F");
        // Reading trims white space.
        let (kept, end) = url.split_at(url.trim_end().len());
        format!("{kept}{}", utf8_percent_encode(end, NON_ALPHANUMERIC))
    }
}

/// Empty, or with a slash before each name.
fn root_of(path: &str, is_forbidden: fn(char) -> bool) -> Option<String> {
    let is_sound = |name: &str| !matches!(name, "." | "..") && !name.contains(is_forbidden);
    let names = path.split('/').filter(|name| !name.is_empty());
    names.map(|name| is_sound(name).then(|| format!("/{name}"))).collect()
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

/// It waits for no server.
pub(crate) fn open(url: &str, access: StoreAccess) -> Result<Arc<dyn Store>> {
    match Location::parse(url).map_err(Error::fatal)? {
        Location::Disk(root) => Ok(Arc::new(Disk::new(root))),
        #[cfg(feature = "hdfs")]
        Location::Hdfs { authority, root } => {
            Ok(Arc::new(super::hdfs::Hdfs::new(&authority, root, access)))
        }
        #[cfg(feature = "s3")]
        Location::S3 { bucket, root } => {
            Ok(Arc::new(super::s3::S3::new(bucket, root, &access.properties)?))
        }
        #[allow(unreachable_patterns, reason = "parsing refuses what is not built")]
        _ => Err(Error::fatal("this program cannot reach it")),
    }
}

/// Returns a function that opens each URL once. `configured` has the URLs that the settings name,
/// each with its access settings.
pub(crate) fn opener<'a>(
    configured: impl IntoIterator<Item = (&'a str, &'a StoreAccess)>,
) -> OpenStore {
    let mut known: BTreeMap<String, StoreAccess> = BTreeMap::new();
    for (url, given) in configured {
        let access = known.entry(url.to_owned()).or_default();
        access.properties.extend(given.properties.clone());
        access.login = given.login.clone().or(access.login.take());
    }
    let opened: Mutex<BTreeMap<String, Arc<dyn Store>>> = Mutex::default();
    Arc::new(move |url| {
        let mut opened = opened.lock();
        if let Some(store) = opened.get(url) {
            return Ok(store.clone());
        }
        let store = open(url, access_to(url, &known).cloned().unwrap_or_default())?;
        opened.insert(url.to_owned(), store.clone());
        Ok(store)
    })
}

/// That of the sink with the nearest URL on the same server. Any bucket counts as the same S3, so
/// that a replay into another does not go to another endpoint.
fn access_to<'a>(url: &str, known: &'a BTreeMap<String, StoreAccess>) -> Option<&'a StoreAccess> {
    // In `hdfs://host`, the host is the third name.
    let least = if url.starts_with("s3:") { 2 } else { 3 };
    let shared = |own: &str| own.split('/').zip(url.split('/')).take_while(|(a, b)| a == b).count();
    let near = known.iter().filter(|(own, _)| shared(own) >= least);
    near.max_by_key(|(own, _)| (shared(own), Reverse(own.len()))).map(|(_, access)| access)
}
