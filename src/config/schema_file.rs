//! Reads a schema file as one text that needs no other file. `submit` stores that text, the
//! fingerprint of the settings hashes it, and the Protobuf format compiles it.
//!
//! An Avro schema is such a text already. A `.proto` file with imports becomes a *bundle*: its own
//! text, then each imported file after a line with its import path, and then a last line that marks
//! the bundle as complete.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::text;
use crate::base::Result;

const IMPORT_MARK: &str = "\n//// bundled import: ";
const END_MARK: &str = "\n//// end of bundle\n";

/// Returns the text of a schema file, with all files that it imports. An import that is not found is
/// left out, because the compiler may have it built in or may not need it.
pub(crate) fn read(path: &Path) -> Result<String> {
    let mut bundle = text::read(path)?;
    let imports = imports_of(&bundle);
    if imports.is_empty() || bundle.ends_with(END_MARK) {
        return Ok(bundle);
    }

    let path = std::path::absolute(path)?;
    let mut found = BTreeMap::new();
    // Each import, with the file that imports it.
    let mut pending = Vec::from_iter(imports.into_iter().map(|name| (name, path.clone())));
    while let Some((name, importer)) = pending.pop() {
        if found.contains_key(&name) {
            continue;
        }
        let Some(file) = find(&name, &importer).or_else(|| find(&name, &path)) else { continue };
        let text = text::read(&file)?;
        pending.extend(imports_of(&text).into_iter().map(|name| (name, file.clone())));
        found.insert(name, text);
    }
    for (name, text) in found {
        bundle += &format!("{IMPORT_MARK}{name}\n{text}");
    }
    Ok(bundle + END_MARK)
}

/// Splits what [`read`] has returned into the file's own text, and its imports by import path.
pub(crate) fn split(bundle: &str) -> (&str, BTreeMap<&str, &str>) {
    let Some(files) = bundle.strip_suffix(END_MARK) else { return (bundle, BTreeMap::new()) };
    let mut files = files.split(IMPORT_MARK);
    let own = files.next().unwrap_or_default();
    (own, files.filter_map(|file| file.split_once('\n')).collect())
}

/// Whether a schema file is a `.proto` file. The content decides, because `submit` stores the file
/// under a name without an extension.
pub(crate) fn is_proto(path: &Path) -> bool {
    let has_extension =
        |wanted: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(wanted));
    match text::read(path) {
        Ok(text) if !has_extension("avsc") => !is_json(&text),
        _ => has_extension("proto"),
    }
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"'])
}

/// Returns the import paths of a `.proto` file. Any other text has none.
fn imports_of(text: &str) -> Vec<String> {
    if is_json(text) {
        return Vec::new();
    }
    let file = protox::file::File::from_source("", text);
    file.map(|file| file.file_descriptor_proto().dependency.clone()).unwrap_or_default()
}

/// Looks for an import beside `importer`, and then in each folder above. Import paths usually start at
/// the root of a tree of `.proto` files, which is one of those folders.
fn find(name: &str, importer: &Path) -> Option<PathBuf> {
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    if !is_plain || !name.ends_with(".proto") || name.contains('\n') {
        return None;
    }
    importer.ancestors().skip(1).map(|folder| folder.join(name)).find(|path| path.is_file())
}
