//! The types that declare settings, and the few keys that belong to no single component.
//!
//! Each component declares its own keys with these types, in the `keys.rs` of its folder. The check
//! for unknown keys ([`Section::allow_declared`](super::Section::allow_declared)), the JSON Schema
//! and the settings reference are all derived from those declarations. A declaration does not parse a
//! value or apply a default: the component does both when it reads its section. A declared kind or
//! default therefore only documents, and must be kept equal to what the component does.

use self::ValueKind::*;

/// The kind of value that a key takes.
#[derive(Clone, Copy)]
pub(crate) enum ValueKind {
    Text,
    Number,
    Flag,
    Duration,
    Size,
    /// A string or a number. An example is an address, which may be a port alone.
    Scalar,
    /// A list of strings, or one string with commas.
    List,
    /// A table whose keys the user chooses.
    Table,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A flag, or a table with these keys.
    FlagOrTable(Keys),
}

/// The declaration of one key.
pub(crate) struct KeySpec {
    pub name: &'static str,
    pub kind: ValueKind,
    /// The default as the user would write it.
    pub default: Option<&'static str>,
    /// Markdown, with links relative to `docs/reference`. Editors show the text as a tooltip, so it
    /// must be understandable alone.
    pub description: &'static str,
}

/// A table of keys that belong together. Several sections may share a table.
pub(crate) type Keys = &'static [KeySpec];

/// Declares a key that has no default.
pub(crate) const fn key(name: &'static str, kind: ValueKind, description: &'static str) -> KeySpec {
    KeySpec { name, kind, default: None, description }
}

impl KeySpec {
    pub const fn with_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }
}

/// The declaration of one section of the settings file.
#[derive(Clone, Copy)]
pub(crate) struct SectionSpec {
    pub name: &'static str,
    /// Whether the section may appear several times, as `[[name]]`.
    pub repeats: bool,
    /// One sentence of Markdown, with links relative to `docs/reference`.
    pub purpose: &'static str,
    /// The keys that the section's component reads.
    pub tables: &'static [Keys],
    /// Whether the section also takes `when`. The TOML topology reads that key, and removes it
    /// before the sink sees the section.
    takes_when: bool,
}

impl SectionSpec {
    /// Declares a section that may appear once.
    pub const fn once(name: &'static str, purpose: &'static str, tables: &'static [Keys]) -> Self {
        Self { name, repeats: false, purpose, tables, takes_when: false }
    }

    /// Declares a section that may appear several times.
    pub const fn repeated(
        name: &'static str,
        purpose: &'static str,
        tables: &'static [Keys],
    ) -> Self {
        Self { repeats: true, ..Self::once(name, purpose, tables) }
    }

    /// Declares the section of a sink, which may appear several times and takes `when`.
    pub const fn sink(name: &'static str, purpose: &'static str, tables: &'static [Keys]) -> Self {
        Self { takes_when: true, ..Self::repeated(name, purpose, tables) }
    }

    /// Returns every key that the section may have.
    pub fn keys(&self) -> impl Iterator<Item = &'static KeySpec> + use<> {
        let when = self.takes_when.then_some(WHEN);
        self.tables.iter().copied().chain(when).flatten()
    }
}

/// The keys that sinks have in common.
pub(crate) const SINK: Keys = &[
    key(
        "name",
        Text,
        "The name of the sink. Required if the section is repeated. The default is the name of \
         the section.",
    ),
    key(
        "topics",
        Text,
        "A regular expression that selects the source topics whose records this sink writes. By \
         default the sink writes the records of all topics.",
    ),
];

/// The condition of a sink.
const WHEN: Keys = &[key(
    "when",
    Text,
    "An [expression](../guide/shaping.md#expressions) that selects the records that this \
         sink writes. Only a TOML topology reads this key.",
)];

/// `[times]` applies to every component that reads a time from a record.
pub(crate) const TIMES_SECTION: SectionSpec = SectionSpec::once(
    "times",
    "Says how [times](../guide/values.md#times) in records are read.",
    &[TIMES],
);

const TIMES: Keys = &[
    key(
        "zone",
        Text,
        "The time zone of dates, of times that have no UTC offset, and of folder names. The \
         default is the `timezone` of the file sinks, or UTC if they have none.",
    ),
    key(
        "formats",
        Table,
        "The time format of each field path: `seconds`, `millis`, `micros`, `nanos`, `days`, \
         `ticks`, `filetime`, or a pattern such as `\"%d/%m/%Y %H:%M\"`.",
    ),
];
