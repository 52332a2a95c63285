//! The upload spout's [`UploadFolder`] on an FTP server. It uses one control connection, in passive
//! mode and without TLS, and only lists and reads. `settings` creates it for an `ftp` URL. Refused
//! credentials are fatal, and any other failure is an outage.

use std::io::{self, Read};

use suppaftp::list::{File, ListParser};
use suppaftp::types::FileType;
use suppaftp::{FtpError, FtpResult, FtpStream, Mode, Status};

use super::folder::UploadFolder;
use super::remote::Remote;
use crate::base::server_watch::RequestEnd;
use crate::base::{Error, Result};
use crate::stores::FolderEntry;

/// An FTP server, and the connection to it if one is open.
pub(super) struct Ftp {
    remote: Remote,
    connection: Option<FtpStream>,
}

fn is_missing(error: &FtpError) -> bool {
    matches!(error, FtpError::UnexpectedResponse(answer) if answer.status == Status::FileUnavailable)
}

impl Ftp {
    pub fn new(remote: Remote) -> Self {
        Self { remote, connection: None }
    }

    fn connect(&self) -> FtpResult<FtpStream> {
        let Remote { host, port, username, password, .. } = &self.remote;
        let stream = Remote::connect((&**host, *port)).map_err(FtpError::ConnectionError)?;
        let server = stream.peer_addr().map_err(FtpError::ConnectionError)?.ip();
        // The data address that the server announces may be unreachable, or belong to another host.
        // So only the announced port is used.
        let mut ftp =
            FtpStream::connect_with_stream(stream)?.passive_stream_builder(move |named| {
                Remote::connect((server, named.port())).map_err(FtpError::ConnectionError)
            });
        ftp.set_mode(if server.is_ipv4() { Mode::Passive } else { Mode::ExtendedPassive });
        ftp.login(
            username.as_deref().unwrap_or("anonymous"),
            password.as_deref().unwrap_or("anonymous"),
        )?;
        ftp.transfer_type(FileType::Binary).map(|()| ftp)
    }

    /// Runs `call` with a connection and the full path. The connection is reused only after a
    /// success.
    fn call<T>(
        &mut self,
        path: &str,
        call: impl FnOnce(&mut FtpStream, &str) -> FtpResult<T>,
    ) -> Result<T> {
        let path = format!("{}/{path}", self.remote.root);
        let mut pending = self.remote.watch.begin();
        pending.ends_as(RequestEnd::Failed);
        let alive = self.connection.take().and_then(|mut ftp| ftp.noop().ok().map(|()| ftp));
        let (ftp, result) = alive
            .map_or_else(|| self.connect(), Ok)
            .and_then(|mut ftp| call(&mut ftp, &path).map(|result| (ftp, result)))
            .map_err(|error| {
                let message = format!(
                    "ftp://{}:{}{path}: {}",
                    self.remote.host,
                    self.remote.port,
                    error.to_string().trim_end()
                );
                match error {
                    FtpError::UnexpectedResponse(answer)
                        if answer.status == Status::NotLoggedIn =>
                    {
                        Error::fatal(format!("{message}; check `username` and `password`"))
                    }
                    _ => Error::unavailable(message),
                }
            })?;
        pending.ends_as(RequestEnd::Answered);
        self.connection = Some(ftp);
        Ok(result)
    }
}

fn modified_ms(ftp: &mut FtpStream, path: &str) -> FtpResult<i64> {
    Ok(jiff::tz::Offset::UTC
        .to_timestamp(ftp.mdtm(path)?)
        .map_err(|_| FtpError::BadResponse)?
        .as_millisecond())
}

/// Parses a line of `LIST` output, in the Unix or the DOS format.
fn parse_line(line: &str) -> Option<File> {
    // The permissions may end in a character for an ACL or a security label, which the parser does
    // not accept.
    let plain = match line.split_at_checked(10) {
        Some((mode, rest)) if rest.starts_with(['+', '.', '@']) => [mode, &rest[1..]].concat(),
        _ => line.to_owned(),
    };
    ListParser::parse_posix(&plain).or_else(|_| ListParser::parse_dos(line)).ok()
}

impl UploadFolder for Ftp {
    fn watch_server(&mut self, spout: &str) {
        self.remote.watch_server(spout);
    }

    /// Lists a folder, and asks for each file's time separately: `LIST` omits the time of day for
    /// files older than six months.
    fn list(&mut self, folder: &str) -> Result<Vec<FolderEntry>> {
        let watch = self.remote.watch.clone();
        self.call(folder, |ftp, path| {
            ftp.cwd(path)?;
            let mut listed = Vec::new();
            for line in ftp.list(None)?.iter().filter(|line| !line.starts_with("total ")) {
                let file = parse_line(line).ok_or_else(|| {
                    FtpError::ConnectionError(io::Error::other(format!(
                        "the server's listing has a line in an unknown format: {line:?}"
                    )))
                })?;
                let name = file.name().to_owned();
                // A name goes into FTP commands, where a control character could start another command.
                if name.contains(char::is_control) || name.contains('/') || file.is_symlink() {
                    continue;
                }
                let full_path = format!("{}/{name}", path.trim_end_matches('/'));
                let modified = file.is_file().then(|| modified_ms(ftp, &full_path));
                if let Some(Ok(_)) = modified {
                    watch.note_answer();
                }
                match modified {
                    None => listed.push(FolderEntry { name, size: None, modified_ms: 0 }),
                    Some(Err(error)) if is_missing(&error) => {}
                    Some(time) => listed.push(FolderEntry {
                        name,
                        size: Some(file.size() as u64),
                        modified_ms: time?,
                    }),
                }
            }
            Ok(listed)
        })
    }

    fn stamp(&mut self, path: &str) -> Result<Option<(u64, i64)>> {
        self.call(path, |ftp, path| {
            match ftp.size(path).and_then(|size| Ok((size as u64, modified_ms(ftp, path)?))) {
                Err(error) if is_missing(&error) => Ok(None),
                stamp => stamp.map(Some),
            }
        })
    }

    fn read(&mut self, path: &str) -> Result<Box<dyn Read + Send>> {
        let download = self.call(path, |ftp, path| ftp.retr_as_stream(path))?;
        Ok(Box::new(self.remote.watched(download)))
    }
}
