//! Fuzz targets for folder templates and the URLs of stores. `testing::fuzz` runs them. Each target
//! panics if its property does not hold, and returns whether the input was accepted.

use super::folders::FolderTemplate;
use crate::records::json::Json;
use crate::stores::location::Location;
use crate::testing::fuzz::{FuzzTarget, block_of, two_texts};
use crate::tuple::Tuple;
use crate::tuple::message::OwnedMessage;

pub(crate) const TARGETS: &[FuzzTarget] = &[
    FuzzTarget {
        name: "folder",
        check: folder,
        samples: &[
            b"{topic}/dt={time:%Y-%m-%d/%H}\n{\"at\":\"2031-03-09\"}",
            b"x{field:a}/{field:b.c}\n{\"a\":\"/\",\"b\":{\"c\":\"..\"}}",
        ],
    },
    FuzzTarget {
        name: "url",
        check: url,
        samples: &[
            b"hdfs://nn:8020/a%20b/c",
            b"file:///var/%3F",
            b"file://./out",
            b"s3a://bucket/a%20b//c",
            b"hdfs://n1\r/a%20",
        ],
    },
];

/// Whatever the template and the record, a folder is visible and lies under the root.
fn folder(input: &[u8]) -> bool {
    let Some((template, record)) = two_texts(input) else { return false };
    let (Ok(mut folders), Ok(record)) =
        (FolderTemplate::parse(template), Json::parse(record.to_owned()))
    else {
        return false;
    };
    folders.time.field = "at".parse().ok();
    let block = block_of(OwnedMessage { timestamp: Some(1 << 40), ..OwnedMessage::default() });
    let Ok((folder, _)) = folders.folder_of(Tuple::new(&(), &block, 0), record.view()) else {
        return false;
    };
    let is_valid = |name: &str| {
        (1..=255).contains(&name.len())
            && !name.starts_with(['_', '.'])
            && !name.contains([':', '\0'])
    };
    assert!(folder.is_empty() || folder.split('/').all(is_valid), "{folder:?}");
    true
}

/// Parsing a canonical URL returns the same canonical URL.
fn url(input: &[u8]) -> bool {
    let canonical = |url: &str| Location::parse(url).map(|location| location.url());
    canonical(&String::from_utf8_lossy(input))
        .inspect(|url| assert_eq!(canonical(url).as_ref(), Ok(url)))
        .is_ok()
}
