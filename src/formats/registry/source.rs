//! A schema as the registry returns it: its type, its text, and the texts that it references. The
//! [`client`](super::client) assembles a [`SchemaSource`], and each format compiles that to a type of
//! its own.

/// The kinds of schema that a registry stores.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SchemaType {
    Avro,
    Protobuf,
    Json,
}

impl SchemaType {
    /// Parses the registry's `schemaType`, which is absent for Avro.
    pub(super) fn from_registry(name: Option<&str>) -> Option<Self> {
        match name {
            None | Some("AVRO") => Some(Self::Avro),
            Some("PROTOBUF") => Some(Self::Protobuf),
            Some("JSON") => Some(Self::Json),
            Some(_) => None,
        }
    }

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        }
    }

    /// Returns the value of `parse.format` that reads data of this type.
    pub fn format(self) -> &'static str {
        match self {
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
            Self::Json => "json",
        }
    }

    /// Returns what lets local mode read data of this type while the registry is down.
    pub(super) fn advice_for_local_mode(self) -> &'static str {
        match self {
            Self::Avro | Self::Protobuf => {
                "Set `parse.schema` to run local mode without a registry"
            }
            Self::Json => "Remove `parse.registry` to run local mode without a registry",
        }
    }
}

/// The texts of a schema.
pub(crate) struct SchemaSource {
    pub schema_type: SchemaType,
    pub text: String,
    /// The schemas that it references, directly or not. Each follows those that it references itself.
    pub references: Vec<NamedSchema>,
}

/// A schema that another one references.
pub(crate) struct NamedSchema {
    /// The name that the referrer uses: an Avro type's full name, the path in a Protobuf `import`, or
    /// the URL in a JSON Schema's `$ref`.
    pub name: String,
    pub text: String,
}
