//! Refuses field paths that no record can have, where all records have the same known fields.

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::bolts::Shape;
use crate::config::Config;
use crate::records::avro::{Schema, WriterSchema};
use crate::records::json::names::nearest;

/// For `format = "avro"` without a registry. `schemas` are those of `parse.schema`.
pub(super) fn check_avro_paths(
    config: &Config,
    schemas: &[Arc<Schema>],
    shape: Option<&Shape>,
) -> Result<()> {
    check_paths(config, schemas, shape, "`parse.schema` lacks")
}

/// For `format = "text"`.
pub(super) fn check_text_paths(config: &Config, shape: Option<&Shape>) -> Result<()> {
    const LINE: &str =
        r#"{"type": "record", "name": "line", "fields": [{"name": "value", "type": "string"}]}"#;
    let line = WriterSchema::parse(LINE, &[]).map_err(Error::fatal)?;
    check_paths(
        config,
        &line.schemas,
        shape,
        "a line of text lacks, since its one field is `value`",
    )
}

fn check_paths(
    config: &Config,
    schemas: &[Arc<Schema>],
    shape: Option<&Shape>,
    lacked_by: &str,
) -> Result<()> {
    let shaped = Vec::from_iter(
        schemas
            .iter()
            .map(|own| shape.and_then(|shape| shape.schema_after(own)).unwrap_or(own.clone())),
    );
    for (setting, path) in config.root().rules.paths() {
        let is_in = |schemas: &[Arc<Schema>]| {
            schemas.iter().any(|schema| schema.find(path.names()).is_some())
        };
        let is_there_after = is_in(&shaped) || shape.is_some_and(|shape| shape.adds(path.names()));
        let comes_before =
            ["filter.", "dedup.", "shape."].iter().any(|step| setting.starts_with(step));
        let is_there = match &*setting {
            // These three settings also apply to the fields that `[shape]` makes.
            "shape.mask" | "shape.drop" | "times.formats" => is_in(schemas) || is_there_after,
            _ if comes_before => is_in(schemas),
            _ => is_there_after,
        };
        if is_there {
            continue;
        }
        let known = if comes_before { schemas } else { &shaped };
        let lack = if is_in(schemas) { "`[shape]` drops or renames" } else { lacked_by };
        let near = nearest(&path.to_string(), known.iter().flat_map(|schema| schema.paths()));
        let fix = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        return Err(Error::settings(format!(
            "{}: `{setting}` names `{path}`, which {lack}{fix}",
            config.path().display()
        )));
    }
    Ok(())
}
