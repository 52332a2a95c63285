//! The error for a value that does not fit its schema. It collects the path of the field as it is
//! passed up, and prints as "the field `user.id` is missing". The Avro modules, `[shape]` and the
//! file encoders return it, also for Avro data that is damaged or too large. The caller decides whether
//! it rejects the record.

use std::fmt::{self, Display};

use crate::base::Error;

/// The result of reading, writing or converting Avro.
pub(crate) type AvroResult<T> = Result<T, SchemaMismatch>;

/// Why a value does not fit its schema, and in which field. Boxed, to keep results small.
#[derive(Debug)]
pub(crate) struct SchemaMismatch(Box<MismatchDetails>);

/// The contents of a [`SchemaMismatch`].
#[derive(Debug)]
struct MismatchDetails {
    /// The names that lead to the field, innermost first.
    path: Vec<String>,
    why: String,
}

impl SchemaMismatch {
    /// Creates an error from a phrase that follows the field's name, such as "is missing".
    #[cold]
    pub fn new(why: impl Display) -> Self {
        Self(Box::new(MismatchDetails { path: Vec::new(), why: why.to_string() }))
    }

    /// Adds the name of the enclosing field, or an array's index, to the path. The path is stored
    /// innermost name first.
    #[cold]
    pub fn within(mut self, name: impl Display) -> Self {
        self.0.path.push(format!("{name:.60}"));
        self
    }

    /// Returns the length of the path.
    pub fn depth(&self) -> usize {
        self.0.path.len()
    }

    /// Converts the mismatch to the error that rejects a record.
    pub fn reject(self) -> Error {
        Error::reject(self)
    }
}

impl Display for SchemaMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        let MismatchDetails { path, why } = &*self.0;
        let names = Vec::from_iter(path.iter().rev().take(SHOWN).map(String::as_str));
        match names.len() {
            0 => write!(f, "the record {why}"),
            _ => write!(f, "the field `{}` {why}", names.join(".")),
        }
    }
}

impl std::error::Error for SchemaMismatch {}

impl serde::de::Error for SchemaMismatch {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(format!("is not as expected: {message}"))
    }
}
