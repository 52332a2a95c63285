//! Builds the upload spout from its settings section. The scheme of `uploads` selects the kind of
//! folder, and with it the further keys that the section may have. `UploadSpout::new` is the caller.
//! No file is listed here, and FTP and SFTP connect only at their first use.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Uploads;
use super::folder::{DiskFolder, StoreFolder, UploadFolder};
use super::remote::Remote;
use crate::base::Result;
use crate::config::keys::Keys;
use crate::config::{Section, units};
use crate::connectors::file_spouts::keys;
use crate::stores::StoreAccess;
use crate::stores::location::Location;

impl Uploads {
    pub(super) fn from_section(section: &Section) -> Result<Self> {
        let (folder, is_remote) = open_folder(section)?;
        let marker = section.parse("marker", |text| {
            Some(text.to_owned())
                .filter(|text| !text.is_empty() && !text.contains('/'))
                .ok_or("write an ending such as \".done\"")
        })?;
        let quiet = section.parse("quiet", units::duration_or_zero)?;
        Ok(Self {
            pattern: section.parse("glob", |text| {
                glob::Pattern::new(text)
                    .map_err(|error| format!("write a glob such as \"*.jsonl\" ({})", error.msg))
            })?,
            quiet: quiet.unwrap_or(Duration::from_secs(30)),
            poll: section.duration("poll")?.unwrap_or(Duration::from_secs(5)),
            waiting: BTreeMap::new(),
            folder,
            is_remote,
            marker,
        })
    }
}

/// Opens the folder that `uploads` names. Also returns whether the folder is on a server.
fn open_folder(section: &Section) -> Result<(Box<dyn UploadFolder>, bool)> {
    let location =
        section.text("uploads")?.ok_or_else(|| section.missing("uploads", "\"incoming\""))?;
    let allow = |recorded: &[Keys]| {
        section.allow_declared(&[&[keys::UPLOADS, keys::POLL], recorded].concat())
    };
    let scheme = location.trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    let remote: Box<dyn UploadFolder> = match scheme.as_deref() {
        None => {
            return allow(&[])
                .map(|()| (Box::new(DiskFolder(section.resolve(location))) as _, false));
        }
        Some("ftp") => {
            allow(&[keys::FTP])?;
            let _remote = Remote::from_section(section, "ftp", cfg!(feature = "ftp"), 21)?;
            cfg_select! {
                feature = "ftp" => Box::new(super::ftp::Ftp::new(_remote)),
                _ => unreachable!("`Remote::from_section` refuses a scheme that is not built"),
            }
        }
        Some("sftp") => {
            allow(&[keys::FTP, keys::SFTP])?;
            let _remote = Remote::from_section(section, "sftp", cfg!(feature = "sftp"), 22)?;
            cfg_select! {
                feature = "sftp" => Box::new(super::sftp::Sftp::new(_remote, section)?),
                _ => unreachable!("`Remote::from_section` refuses a scheme that is not built"),
            }
        }
        Some(_) => {
            allow(&[crate::stores::keys::STORE])?;
            let url = crate::stores::location::read_url(section, "uploads")?.unwrap_or_default();
            if let Ok(Location::Disk(path)) = Location::parse(&url) {
                return Ok((Box::new(DiskFolder(path)), false));
            }
            Box::new(StoreFolder(
                crate::stores::location::open(&url, StoreAccess::read(section, &url)?)
                    .map_err(|why| section.error("properties", format!("cannot be used: {why}")))?,
            ))
        }
    };
    Ok((remote, true))
}
