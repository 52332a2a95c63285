//! The error for a setting that needs a cargo feature which this program was built without.
//! The stores, the file formats and the connectors report it while they read their settings.

/// Fails unless `is_built`. The error is a clause that follows the name of the setting.
pub(crate) fn needs_feature(feature: &str, is_built: bool) -> Result<(), String> {
    if is_built {
        return Ok(());
    }
    Err(format!("that needs a program built with the cargo feature `{feature}`"))
}
