//! Records in memory, and the one way in which the rest of the crate reads their fields.
//!
//! A record is the Rust value that a tuple carries: a [`Json`](json::Json), an
//! [`Avro`](avro::Avro), a [`Parsed`], which holds either of these, or any type of the user's that
//! implements `Serialize`. Filters, keys, folders and columns do not depend on which of these they
//! get. Each reads a record in two steps:
//!
//! - [`View::of`] presents the record as the text of a JSON object. A `Json` is borrowed as it is,
//!   an `Avro` is written as JSON (only the wanted fields, with [`View::of_part`]), and any other
//!   type goes through serde.
//! - [`FieldPath::find`](json::FieldPath::find) looks up a path such as `user.id` in that view.
//!
//! This is why a new input format touches no sink. Its decoder, in `formats`, only has to make a
//! `Json` or an `Avro`, and every sink and bolt can read that through the view.
//!
//! Three things go beyond the view:
//!
//! - Parquet and Avro files take their columns, and times their units, from the schema of an
//!   `Avro`.
//! - The `Shape` bolt changes records, and so is implemented for `Json` and for `Avro`.
//! - To remove masked values from an original message, [`fields`] needs the format's
//!   [`Decoder`](decoder::Decoder).
//!
//! The parts:
//!
//! - `view`: the view of any record.
//! - `parsed`: the record that every input format emits. [`change`] has what it knows of a change
//!   event, and [`decoder`] the trait that makes it from bytes. [`file_splitter`] finds the messages
//!   in an input file.
//! - [`json`]: JSON records, field paths, and the parsing of numbers and times.
//! - [`avro`]: Avro records, schemas and conversions.
//! - [`key`]: the key of a record, for a dedup or a repartition.
//! - [`fields`]: the rules about fields that all components of a topology share, such as time
//!   formats and masks.

pub(crate) mod avro;
pub(crate) mod change;
pub(crate) mod decoder;
pub(crate) mod fields;
pub(crate) mod file_splitter;
pub(crate) mod json;
pub(crate) mod key;
mod parsed;
mod view;

pub use parsed::Parsed;
pub(crate) use parsed::{Body, avro_of, json_of, parsed_of};
pub(crate) use view::View;
