use std::fmt::{self, Display};

use crate::base::Error;

pub(crate) type AvroResult<T> = Result<T, SchemaMismatch>;

/// Why a value does not fit its schema, and where.
#[derive(Debug)]
pub(crate) struct SchemaMismatch(Box<MismatchDetails>);

#[derive(Debug)]
struct MismatchDetails {
    /// The innermost name first.
    path: Vec<String>,
    why: String,
}

impl SchemaMismatch {
    /// `why` goes on from the field's name: "is missing".
    #[cold]
    pub fn new(why: impl Display) -> Self {
        Self(Box::new(MismatchDetails { path: Vec::new(), why: why.to_string() }))
    }

    #[cold]
    pub fn within(mut self, name: impl Display) -> Self {
        self.0.path.push(format!("{name:.60}"));
        self
    }

    /// How far into the value it was found.
    pub fn depth(&self) -> usize {
        self.0.path.len()
    }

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
