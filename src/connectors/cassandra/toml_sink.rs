//! Builds the sink of a `[cassandra]` section for the TOML topology. The connector catalog calls it.
//! This file is compiled even without the cargo feature `cassandra`, to report that the feature is missing.

use crate::base::Result;
use crate::config::Section;
use crate::connectors::toml_sink::{SinkContext, SinkRecord, TomlSink};

/// The sink is told which fields `[shape]` removes, so that a replay can delete their old values.
#[cfg(feature = "cassandra")]
pub(crate) fn build<T: SinkRecord>(
    section: Section,
    context: &SinkContext<'_>,
) -> Result<TomlSink<T>> {
    let removed_fields = context.shapes.iter().flat_map(|shape| shape.removed_fields()).collect();
    let bolt = super::CassandraBolt::new(section).with_removed_fields(removed_fields);
    Ok(TomlSink::new(bolt))
}

#[cfg(not(feature = "cassandra"))]
pub(crate) fn build<T: SinkRecord>(_: Section, context: &SinkContext<'_>) -> Result<TomlSink<T>> {
    let why = "cannot be used; that needs a program built with the cargo feature `cassandra`";
    Err(context.config.root().error("cassandra", why))
}
