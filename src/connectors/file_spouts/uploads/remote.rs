//! The settings and the TCP connection that the upload spout's FTP and SFTP clients share.
//!
//! `settings` reads a `Remote` for an `ftp` or `sftp` URL. A URL with credentials is refused, since
//! they belong in `username` and `password`.

use std::io::{self, Read};
use std::time::Duration;

use crate::base::Result;
use crate::base::needs_feature;
use crate::base::server_watch::{ClientId, RequestEnd, ServerWatch};
use crate::config::Section;

/// The address of a file server, the folder on it, and the credentials.
pub(super) struct Remote {
    pub host: String,
    pub port: u16,
    pub root: String,
    pub username: Option<String>,
    pub password: Option<String>,
    pub watch: ServerWatch,
}

impl Remote {
    pub const IO_TIMEOUT: Duration = Duration::from_secs(30);

    /// Reads the `uploads` URL and the credentials. `scheme` is also the name of a cargo feature,
    /// and `is_built` says whether the program has that feature.
    pub fn from_section(
        section: &Section,
        scheme: &str,
        is_built: bool,
        default_port: u16,
    ) -> Result<Self> {
        let address = |text: &str| {
            needs_feature(scheme, is_built)?;
            let fix = || {
                format!(
                    "write a URL such as \"{}://files.example.com/incoming\", and put the credentials in `username` and `password`",
                    scheme
                )
            };
            let url = url::Url::parse(text.trim())
                .ok()
                .filter(|url| {
                    url.username().is_empty() && url.password().is_none() && url.query().is_none()
                })
                .ok_or_else(fix)?;
            let root = percent_encoding::percent_decode_str(url.path())
                .decode_utf8()
                .ok()
                .filter(|root| !root.contains(char::is_control))
                .ok_or_else(fix)?;
            Ok::<_, String>((
                url.host_str().ok_or_else(fix)?.trim_matches(['[', ']']).to_owned(),
                url.port().unwrap_or(default_port),
                root.trim_end_matches('/').to_owned(),
            ))
        };
        let (host, port, root) = section.parse("uploads", address)?.unwrap_or_default();
        Ok(Self {
            host,
            port,
            root,
            username: section.get("username")?,
            password: section.get("password")?,
            watch: ServerWatch::default(),
        })
    }

    pub fn watch_server(&mut self, spout: &str) {
        let address = format!("{}:{}", self.host, self.port);
        self.watch = ServerWatch::new(ClientId::Component(spout.into()), address);
    }

    /// Counts each read of `download` as a request to the server.
    pub fn watched<R: Read>(&self, download: R) -> WatchedDownload<R> {
        WatchedDownload { download, watch: self.watch.clone() }
    }

    /// Connects to the first reachable address, and sets timeouts for reading and writing.
    pub fn connect(address: impl std::net::ToSocketAddrs) -> io::Result<std::net::TcpStream> {
        let mut attempts = address
            .to_socket_addrs()?
            .map(|address| std::net::TcpStream::connect_timeout(&address, Self::IO_TIMEOUT));
        let first = attempts.next().ok_or(io::ErrorKind::NotFound)?;
        let stream = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
        stream.set_read_timeout(Some(Self::IO_TIMEOUT))?;
        stream.set_write_timeout(Some(Self::IO_TIMEOUT)).map(|()| stream)
    }
}

/// The content of a file that is being read from the server.
pub(super) struct WatchedDownload<R> {
    download: R,
    watch: ServerWatch,
}

impl<R: Read> Read for WatchedDownload<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut pending = self.watch.begin();
        self.download.read(buffer).inspect(|_| pending.ends_as(RequestEnd::Answered))
    }
}
