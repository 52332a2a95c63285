//! Refuses field paths in the settings that no record can have.
//!
//! The check is possible only if a format knows the fields of its records in advance, as it does
//! for text, or for Avro with a schema file. The format then returns [`FixedFields`], and the TOML
//! topology runs the check. For other formats, the worker reports paths that have matched no
//! record.

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::bolts::Shape;
use crate::config::Config;
use crate::records::avro::Schema;
use crate::records::decoder::FixedFields;
use crate::records::json::FieldPath;
use crate::records::json::names::nearest;

/// The prefixes of the settings that read a record before `[shape]` has changed it.
const READ_BEFORE_SHAPE: [&str; 3] = ["filter.", "dedup.", "shape."];

/// The settings that apply both to a record's own fields and to the fields that `[shape]` creates.
const READ_BEFORE_AND_AFTER_SHAPE: [&str; 3] = ["shape.mask", "shape.drop", "times.formats"];

/// Checks each field path that the components have read from `config`, so they must be built first.
pub(super) fn check_paths(
    fields: &FixedFields,
    config: &Config,
    shape: Option<&Shape>,
) -> Result<()> {
    let after_shape = |schema: &Arc<Schema>| {
        shape.and_then(|shape| shape.schema_after(schema)).unwrap_or(schema.clone())
    };
    let shaped_schemas = Vec::from_iter(fields.schemas.iter().map(after_shape));

    for (setting, path) in config.root().rules.paths() {
        let exists_before = has_field(&fields.schemas, &path);
        let is_added = shape.is_some_and(|shape| shape.adds(path.names()));
        let exists_after = is_added || has_field(&shaped_schemas, &path);
        let is_read_before = READ_BEFORE_SHAPE.iter().any(|step| setting.starts_with(step));

        let exists = if READ_BEFORE_AND_AFTER_SHAPE.contains(&setting.as_str()) {
            exists_before || exists_after
        } else if is_read_before {
            exists_before
        } else {
            exists_after
        };
        if exists {
            continue;
        }

        let why = if exists_before { "`[shape]` drops or renames" } else { fields.why_absent };
        let schemas = if is_read_before { &fields.schemas } else { &shaped_schemas };
        let similar = nearest(&path.to_string(), schemas.iter().flat_map(|schema| schema.paths()));
        let fix = similar.map(|similar| format!("; did you mean `{similar}`?")).unwrap_or_default();
        return Err(Error::settings(format!(
            "{}: `{setting}` names `{path}`, which {why}{fix}",
            config.path().display()
        )));
    }
    Ok(())
}

fn has_field(schemas: &[Arc<Schema>], path: &FieldPath) -> bool {
    schemas.iter().any(|schema| schema.find(path.names()).is_some())
}
