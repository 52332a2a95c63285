//! Reads `shape.lift` and `shape.flatten`, which move nested fields to the top of a record, and maps a
//! field's path across those moves. Through that mapping a mask, a drop, a kept field or a time format
//! holds under the field's old path and under its new one. `Shape` moves the values themselves.

use std::collections::BTreeSet;

use super::field_origins::{Names, RenamedField};
use super::settings::field_path;
use crate::base::Result;
use crate::config::Section;
use crate::records::json::FieldPath;
use crate::records::json::names::{Case, is_within, rest_after};

/// The most separators at which a flattened name is split. Each doubles the name's possible old paths.
const MAX_SEPARATORS: usize = 8;

/// The moves of one shape. It lifts first, and then flattens.
#[derive(Clone, Default)]
pub(super) struct Moves {
    pub lift: Option<FieldPath>,
    /// Set if the shape flattens.
    pub separator: Option<String>,
}

impl Moves {
    pub fn from_section(settings: &Section, renames: &[RenamedField]) -> Result<Self> {
        let lift = settings.parse("lift", field_path)?.map(|path| settings.watch("lift", path));
        let is_renamed = |path: &&FieldPath| {
            renames.iter().any(|rename| is_within(path.names(), rename.old_path.names()))
        };
        if let Some(path) = lift.as_ref().filter(is_renamed) {
            let why = format!("has `{path}`, which `rename` moves first; remove that rename");
            return Err(settings.error("lift", why));
        }

        let flattens = settings.flag("flatten")?.unwrap_or(false);
        let separator = settings.text("separator")?;
        if separator.is_some_and(|text| text.is_empty() || text.contains(char::is_alphanumeric)) {
            return Err(settings.error("separator", "must be punctuation, such as \"__\" or \".\""));
        }
        if separator.is_some() && !flattens {
            return Err(settings.error("separator", "has no effect; add `flatten = true`"));
        }
        Ok(Self { lift, separator: flattens.then(|| separator.unwrap_or("_").to_owned()) })
    }

    pub fn is_empty(&self) -> bool {
        self.lift.is_none() && self.separator.is_none()
    }

    /// Returns `path` from the setting `key`, followed by the other paths from which its field may be
    /// moved there. A match of any of them counts for `path`.
    pub fn with_old_paths(
        &self,
        settings: &Section,
        key: &str,
        path: &FieldPath,
    ) -> Result<Vec<FieldPath>> {
        if let (Some(separator), Some(name)) = (&self.separator, path.member())
            && name.matches(separator.as_str()).count() > MAX_SEPARATORS
        {
            let why = format!(
                "has `{path}`, which has over {MAX_SEPARATORS} separators, so its path before `flatten` cannot be found; use a `separator` that names seldom have"
            );
            return Err(settings.error(key, why));
        }
        Ok(self
            .paths_before(path.names())
            .into_iter()
            .map(|names| path.with_names(names))
            .collect())
    }

    /// Returns each path that the field at `path` may have had before the moves, beginning with `path`.
    pub fn paths_before(&self, path: &[String]) -> Vec<Names> {
        let mut paths = self.unflattened(path);
        if let Some(lift) = &self.lift {
            paths.extend(Vec::from_iter(paths.iter().map(|path| [lift.names(), path].concat())));
        }
        paths
    }

    /// Returns `path` with its first name split in each way: `a_b` may have been `a_b` or `a.b`.
    fn unflattened(&self, path: &[String]) -> Vec<Names> {
        let (Some(separator), Some(name)) = (&self.separator, path.first()) else {
            return vec![path.to_vec()];
        };
        let mut paths = vec![path.to_vec()];
        // Each round splits the first name of every path so far, further to the left.
        let starts = (1..name.len())
            .filter(|&at| name.get(at..).is_some_and(|end| end.starts_with(separator.as_str())));
        for at in Vec::from_iter(starts.take(MAX_SEPARATORS)).into_iter().rev() {
            let split = |path: &Names| {
                let after =
                    path[0].get(at + separator.len()..).filter(|after| !after.is_empty())?;
                Some([&[name[..at].to_owned(), after.to_owned()], &path[1..]].concat())
            };
            paths.extend(Vec::from_iter(paths.iter().filter_map(split)));
        }
        paths
    }

    /// Returns each path that the field at `path` may have after the moves. Flattening stops at an
    /// array, and a path does not show where one is.
    pub fn paths_after(&self, path: &[String]) -> Vec<Names> {
        let lifted = self
            .lift
            .as_ref()
            .and_then(|lift| rest_after(&lift.names().join("."), path, Case::Any));
        let path = lifted.filter(|rest| !rest.is_empty()).unwrap_or(path);
        let Some(separator) = &self.separator else { return vec![path.to_vec()] };
        let joined = |count: usize| [&[path[..count].join(separator)], &path[count..]].concat();
        (1..=path.len()).map(joined).collect()
    }

    /// Returns the old and the new paths of the field at `path`, which may be either.
    pub fn all_paths(&self, path: &[String]) -> BTreeSet<Names> {
        let after = self.paths_after(path);
        let before = Vec::from_iter(after.iter().flat_map(|path| self.paths_before(path)));
        after.into_iter().chain(before).collect()
    }
}
