//! Declares the settings of `[parse]` that the Avro format reads. These are keys of the settings
//! file, and not message keys, which `decoder` reads.

use crate::config::keys::Keys;
use crate::formats::registry::keys::{CREDENTIALS, REGISTRY, SCHEMA_FILES, TOKEN};

pub(super) const TABLES: &[Keys] = &[REGISTRY, SCHEMA_FILES, CREDENTIALS, TOKEN];
