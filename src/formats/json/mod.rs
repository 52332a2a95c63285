//! JSON and text messages.

pub(crate) mod bolts;
