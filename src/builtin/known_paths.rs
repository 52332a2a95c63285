//! Refuses field paths that no record can have, where one schema file gives all records their fields.

use std::sync::Arc;

use crate::avro::Schema;
use crate::json::names::nearest;
use crate::{Config, Error, Result, Shape};

/// `schemas` are those of `parse.schema`.
pub(super) fn check_paths(
    config: &Config,
    schemas: &[Arc<Schema>],
    shape: Option<&Shape>,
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
        let is_there = match comes_before {
            true => is_in(schemas) || (setting == "shape.mask" && is_there_after),
            false => is_there_after,
        };
        if is_there {
            continue;
        }
        let known = if comes_before { schemas } else { &shaped };
        let lack =
            if is_in(schemas) { "`[shape]` drops or renames" } else { "`parse.schema` lacks" };
        let near = nearest(&path.to_string(), known.iter().flat_map(|schema| schema.paths()));
        let fix = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        return Err(Error::settings(format!(
            "{}: `{setting}` names `{path}`, which {lack}{fix}",
            config.path().display()
        )));
    }
    Ok(())
}
