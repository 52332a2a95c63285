//! The stored format of a changelog message: a header, followed by a part of one write. A write is
//! what `PartitionChangelog::write` appends in one call, and may take several messages. This is the
//! changelog of bolts' state; dedup's key logs have another format.
//!
//! The header has the version, a byte of flags, the predecessor's offset (or -1), the source offset
//! and the write timestamp. A write is a list of sections. Each section is a bolt's name and its
//! changes, both preceded by a 64-bit length. Integers are little-endian.

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub(super) const VERSION: u8 = 1;
/// The flag that marks the last message of a write.
const ENDS_WRITE: u8 = 1;
const HEADER_BYTES: usize = 26;

/// One decoded message of a changelog.
pub(super) struct ChangelogMessage {
    /// The offset of the previous message in the chain. `None` for the first message of a snapshot.
    pub predecessor: Option<i64>,
    pub ends_write: bool,
    /// The source partition's next offset to read, once the whole write is applied.
    pub source_offset: i64,
    /// The source partition's last write timestamp, once the whole write is applied.
    pub write_timestamp: i64,
    /// A slice of the write's sections, which may begin or end in the middle of a section.
    pub content: Bytes,
}

impl ChangelogMessage {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_BYTES + self.content.len());
        out.put_u8(VERSION);
        out.put_u8(if self.ends_write { ENDS_WRITE } else { 0 });
        out.put_i64_le(self.predecessor.unwrap_or(-1));
        out.put_i64_le(self.source_offset);
        out.put_i64_le(self.write_timestamp);
        out.put_slice(&self.content);
        out
    }

    /// Returns `None` for a message that is not of this format.
    pub fn decode(mut message: Bytes) -> Option<Self> {
        if message.len() < HEADER_BYTES || message.get_u8() != VERSION {
            return None;
        }
        Some(Self {
            ends_write: message.get_u8() & ENDS_WRITE != 0,
            predecessor: Some(message.get_i64_le()).filter(|&offset| offset >= 0),
            source_offset: message.get_i64_le(),
            write_timestamp: message.get_i64_le(),
            content: message,
        })
    }
}

/// Appends a section with a bolt's name and its changes.
pub(super) fn put_section(content: &mut BytesMut, bolt: &str, changes: &[u8]) {
    for field in [bolt.as_bytes(), changes] {
        content.put_u64_le(field.len() as u64);
        content.put_slice(field);
    }
}

/// Takes a bolt's name and its changes from the front of `content`. Returns `None`, and leaves
/// `content` unchanged, if the section is incomplete.
pub(super) fn take_section<'a>(content: &mut &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    let mut rest = *content;
    let mut field = || {
        let length = usize::try_from(rest.try_get_u64_le().ok()?).ok()?;
        rest.split_off(..length)
    };
    let bolt = str::from_utf8(field()?).ok()?;
    let changes = field()?;
    *content = rest;
    Some((bolt, changes))
}

#[cfg(test)]
pub(crate) const SAMPLE: &[u8] = b"\x01\x01\xff\xff\xff\xff\xff\xff\xff\xff0123456789abcdef\x01\0\0\0\0\0\0\0b\x02\0\0\0\0\0\0\0xy";

/// The fuzz target. Checks that the sections and the remainder add up to the whole message.
#[cfg(test)]
pub(crate) fn fuzz(message: &[u8]) -> bool {
    let Some(part) = ChangelogMessage::decode(Bytes::copy_from_slice(message)) else {
        return false;
    };
    let mut rest = &part.content[..];
    let sections = std::iter::from_fn(|| take_section(&mut rest));
    let size: usize = sections.map(|(bolt, changes)| 16 + bolt.len() + changes.len()).sum();
    assert_eq!(HEADER_BYTES + size + rest.len(), message.len());
    rest.is_empty()
}
