//! Parses the URL of a store (`file://`, `hdfs://` or `s3://`), and opens the store. Settings and
//! commands normalize their URLs here, so that different spellings of a path give one URL. Host names
//! and symbolic links are not resolved. A new kind of store is added to [`Location`] and [`open`].

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::disk::Disk;
use super::map_errors;
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result, needs_feature};
use crate::config::{Section, units};
use crate::stores::{OpenStore, Store, StoreAccess};

/// A parsed URL. Each `root` is empty, or has a slash before each name, as in `/data/raw`.
pub(crate) enum Location {
    Disk(PathBuf),
    Hdfs { authority: String, root: String },
    S3 { bucket: String, root: String },
}

impl Location {
    /// The error says how to fix the URL.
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
                let root = normalize_root(&decode(path)?, |c| c == ':');
                Ok(Self::Hdfs {
                    authority,
                    root: root.ok_or("an HDFS path cannot hold `:`, `.` or `..`")?,
                })
            }
            // `s3a` is Hadoop's scheme for S3.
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
                let root = normalize_root(&decode(path)?, |c| c.is_ascii_control());
                let root = root.ok_or("an S3 path cannot hold a control character, `.` or `..`")?;
                Ok(Self::S3 { bucket: bucket.to_owned(), root })
            }
            _ => Err(fix.to_owned()),
        }
    }

    /// Returns the canonical URL of the place, which [`parse`](Self::parse) reads back.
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
        // `parse` trims white space, so white space at the end has to be escaped.
        let (kept, end) = url.split_at(url.trim_end().len());
        format!("{kept}{}", utf8_percent_encode(end, NON_ALPHANUMERIC))
    }
}

/// Returns `path` with exactly one slash before each name, or `None` if a name is `.` or `..` or has a
/// forbidden character.
fn normalize_root(path: &str, is_forbidden: fn(char) -> bool) -> Option<String> {
    let is_valid = |name: &str| !matches!(name, "." | "..") && !name.contains(is_forbidden);
    let names = path.split('/').filter(|name| !name.is_empty());
    names.map(|name| is_valid(name).then(|| format!("/{name}"))).collect()
}

/// Reads a setting that is a URL, and returns its canonical form. A relative path is resolved against
/// the settings file.
pub(crate) fn read_url(settings: &Section, key: &str) -> Result<Option<String>> {
    match settings.parse(key, Location::parse)? {
        Some(Location::Disk(path)) => disk_url(settings, key, &path.to_string_lossy()).map(Some),
        Some(remote) => Ok(Some(remote.url())),
        None => Ok(None),
    }
}

/// Returns the absolute `file://` URL of `path`, which is the value of the setting `key`.
pub(crate) fn disk_url(settings: &Section, key: &str, path: &str) -> Result<String> {
    let path = std::path::absolute(settings.resolve(path))
        .map_err(|error| settings.error(key, format!("has no absolute form: {error}")))?;
    Ok(Location::Disk(path).url())
}

/// Returns the canonical form of a URL from the command line.
pub(crate) fn parse_url(url: &str) -> Result<String, String> {
    Ok(match Location::parse(url)? {
        Location::Disk(path) => {
            Location::Disk(std::path::absolute(path).map_err(|e| e.to_string())?).url()
        }
        remote => remote.url(),
    })
}

/// Checks a file sink's settings against the limits of the store at `url`. Returns the most bytes
/// that the path of a folder may have there.
pub(crate) fn check_sink_limits(
    settings: &Section,
    url: &str,
    access: &StoreAccess,
    roll_size: u64,
) -> Result<usize> {
    match Location::parse(url) {
        #[cfg(feature = "s3")]
        Ok(Location::S3 { root, .. }) => {
            super::s3::check_sink_limits(settings, &root, access, roll_size)
        }
        _ => Ok(usize::MAX),
    }
}

/// Returns the store at `url`, without waiting for its server.
pub(crate) fn open(url: &str, access: StoreAccess) -> Result<Arc<dyn Store>> {
    let client = ClientId::Store(url.into());
    let inner: Box<dyn Store> = match Location::parse(url).map_err(Error::fatal)? {
        Location::Disk(root) => Box::new(Disk::new(root)),
        #[cfg(feature = "hdfs")]
        Location::Hdfs { authority, root } => {
            Box::new(super::hdfs::Hdfs::new(&authority, root, access, &client))
        }
        #[cfg(feature = "s3")]
        Location::S3 { bucket, root } => super::s3::open(bucket, root, &access, &client)?,
        #[allow(unreachable_patterns, reason = "parsing refuses what is not built")]
        _ => {
            return Err(Error::fatal(
                "this program is built without support for that kind of store",
            ));
        }
    };
    Ok(map_errors(inner.into(), move |_, error| error.of_client(&client)))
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
        access.kerberos = given.kerberos.clone().or(access.kerberos.take());
    }
    let opened: Mutex<BTreeMap<String, Arc<dyn Store>>> = Mutex::default();
    Arc::new(move |url| {
        let mut opened = opened.lock();
        if let Some(store) = opened.get(url) {
            return Ok(store.clone());
        }
        let store = open(url, nearest_access(url, &known).cloned().unwrap_or_default())?;
        opened.insert(url.to_owned(), store.clone());
        Ok(store)
    })
}

/// Returns the access settings of the known URL on the same server that shares the longest prefix with
/// `url`. All S3 buckets count as one server, so a replay into another bucket keeps the sink's endpoint.
fn nearest_access<'a>(
    url: &str,
    known: &'a BTreeMap<String, StoreAccess>,
) -> Option<&'a StoreAccess> {
    // Split at slashes, `hdfs://host` is `hdfs:`, an empty part and the host.
    let server_parts = if url.starts_with("s3:") { 2 } else { 3 };
    let shared_parts =
        |own: &str| own.split('/').zip(url.split('/')).take_while(|(a, b)| a == b).count();
    let on_same_server = known.iter().filter(|(own, _)| shared_parts(own) >= server_parts);
    let nearest = on_same_server.max_by_key(|(own, _)| (shared_parts(own), Reverse(own.len())));
    nearest.map(|(_, access)| access)
}
