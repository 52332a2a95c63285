//! The upload spout's [`UploadFolder`] on an SFTP server. The server's key must match a fingerprint
//! in the `host_key` setting, which is checked before any credentials are sent. An unknown key and
//! refused credentials are fatal. `settings` creates it for an `sftp` URL, and it connects at its
//! first use.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::prelude::*;
use ssh2::{ErrorCode, FileStat, HashType, MethodType, Session};

use super::folder::UploadFolder;
use super::remote::Remote;
use crate::base::server_watch::RequestEnd;
use crate::base::{Error, Result};
use crate::config::Section;
use crate::stores::FolderEntry;

const NO_SUCH_FILE: ErrorCode = ErrorCode::SFTP(2);
/// libssh2's error codes for an unusable key file and for refused credentials.
const REFUSALS: [i32; 4] = [-16, -18, -19, -48];
/// The host key types in OpenSSH's order of preference, so that the server presents the key that
/// `ssh` shows.
const HOST_KEYS: &str = "ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521,rsa-sha2-512,rsa-sha2-256";

/// An SFTP server, and the connection to it if one is open.
pub(super) struct Sftp {
    remote: Remote,
    private_key: Option<PathBuf>,
    /// The accepted fingerprints of the server's key.
    host_keys: Vec<String>,
    connection: Option<ssh2::Sftp>,
}

impl Sftp {
    pub fn new(remote: Remote, section: &Section) -> Result<Self> {
        let fingerprint = |text: &str| {
            Some(text.trim().trim_end_matches('=').to_owned())
                .filter(|text| text.starts_with("SHA256:"))
                .ok_or("write a fingerprint as `ssh-keygen -l` prints it: \"SHA256:...\"")
        };
        let host_keys = section.list("host_key", fingerprint)?;
        let host_keys = host_keys.ok_or_else(|| section.error("host_key", "is missing; add the server's fingerprint, which `ssh-keyscan HOST | ssh-keygen -lf -` prints"))?;
        let private_key = section.path("private_key_file")?;
        match (&remote.username, &remote.password, &private_key) {
            (None, ..) => Err(section.missing("username", "\"etl\"")),
            (_, None, None) => {
                Err(section.error("password", "is missing; add it, or a `private_key_file`"))
            }
            _ => Ok(Self { remote, private_key, host_keys, connection: None }),
        }
    }

    fn connect(&self) -> Result<ssh2::Sftp> {
        let Remote { host, port, username, password, .. } = &self.remote;
        let mut session = Session::new()?;
        session.set_tcp_stream(Remote::connect((&**host, *port))?);
        session.set_timeout(Remote::IO_TIMEOUT.as_millis() as u32);
        session.method_pref(MethodType::HostKey, HOST_KEYS)?;
        session.handshake()?;
        let fingerprint = format!(
            "SHA256:{}",
            BASE64_STANDARD_NO_PAD
                .encode(session.host_key_hash(HashType::Sha256).unwrap_or_default())
        );
        if !self.host_keys.contains(&fingerprint) {
            return Err(Error::fatal(format!(
                "the server presents the unknown key {fingerprint}; if that is the right key, put it in `host_key`"
            )));
        }
        let username = username.as_deref().unwrap_or_default();
        let password = password.as_deref();
        let authenticated = match &self.private_key {
            Some(key) => session.userauth_pubkey_file(
                username,
                None,
                key,
                Some(password.unwrap_or_default()),
            ),
            None => session.userauth_password(username, password.unwrap_or_default()),
        };
        match authenticated {
            Err(error) if REFUSALS.map(ErrorCode::Session).contains(&error.code()) => {
                Err(Error::fatal(format!(
                    "{}; check `username`, `password` and `private_key_file`",
                    error.message()
                )))
            }
            authenticated => Ok(authenticated.and_then(|()| session.sftp())?),
        }
    }

    /// Runs `call` with a connection and the full path. The connection is reused only after a
    /// success.
    fn call<T>(
        &mut self,
        path: &str,
        call: impl FnOnce(&ssh2::Sftp, &Path) -> Result<T, ssh2::Error>,
    ) -> Result<T> {
        let path = format!("{}/{path}", self.remote.root);
        let mut pending = self.remote.watch.begin();
        pending.ends_as(RequestEnd::Failed);
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
        let (result, connection) = connection
            .and_then(|sftp| Ok((call(&sftp, path.as_ref())?, sftp)))
            .map_err(|error| {
                error.context(format!("sftp://{}:{}{path}", self.remote.host, self.remote.port))
            })?;
        pending.ends_as(RequestEnd::Answered);
        self.connection = Some(connection);
        Ok(result)
    }
}

fn stamp(attributes: &FileStat) -> (u64, i64) {
    (attributes.size.unwrap_or(0), (attributes.mtime.unwrap_or(0) as i64).saturating_mul(1000))
}

impl UploadFolder for Sftp {
    fn watch_server(&mut self, spout: &str) {
        self.remote.watch_server(spout);
    }

    fn list(&mut self, folder: &str) -> Result<Vec<FolderEntry>> {
        let listed = |(path, attributes): (PathBuf, FileStat)| {
            let name = path.file_name()?.to_str()?.to_owned();
            let (size, modified_ms) = stamp(&attributes);
            (attributes.is_dir() || attributes.is_file()).then(|| FolderEntry {
                name,
                size: attributes.is_file().then_some(size),
                modified_ms,
            })
        };
        Ok(self
            .call(folder, |sftp, path| sftp.readdir(path))?
            .into_iter()
            .filter_map(listed)
            .collect())
    }

    fn stamp(&mut self, path: &str) -> Result<Option<(u64, i64)>> {
        self.call(path, |sftp, path| match sftp.stat(path) {
            Err(error) if error.code() == NO_SUCH_FILE => Ok(None),
            attributes => Ok(Some(stamp(&attributes?))),
        })
    }

    /// Opens a file with a large buffer, since a large read keeps many SFTP requests in flight.
    fn read(&mut self, path: &str) -> Result<Box<dyn Read + Send>> {
        let download = self.call(path, |sftp, path| sftp.open(path))?;
        Ok(Box::new(io::BufReader::with_capacity(1 << 20, self.remote.watched(download))))
    }
}
