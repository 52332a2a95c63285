//! Converts records to JSON for the `tap` command and the web UI. The engine also uses it to quote a
//! rejected tuple in its dead letter, if the tuple derives from a bolt's state.
//!
//! A batch's record type is erased, so only registered types can be shown. The built-in record
//! types are always registered, and [`Stream::tappable`] adds others.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;

use super::Stream;
use crate::base::{Error, Result};
use crate::records::View;
use crate::records::avro::Avro;
use crate::records::json::Json;
use crate::tuple::Record;
use crate::tuple::batch::{Batch, Item};

/// Returns the JSON of one record of a batch.
type SerializeFn = fn(&Batch, Item) -> Result<String>;

/// The serializer of each registered type, by the `TypeId` of a `Vec` of that type.
#[derive(Clone)]
pub(crate) struct TapSerializers(HashMap<TypeId, SerializeFn>);

impl Default for TapSerializers {
    fn default() -> Self {
        let mut tap_serializers = Self(HashMap::new());
        tap_serializers.add::<Json>();
        tap_serializers.add::<Avro>();
        tap_serializers.add::<String>();
        tap_serializers.add::<serde_json::Value>();
        tap_serializers
    }
}

impl TapSerializers {
    fn add<T: Serialize + Record>(&mut self) {
        self.0.insert(TypeId::of::<Vec<T>>(), |batch, item| {
            let record = &batch.records::<Vec<T>>()[item.record as usize];
            Ok(View::of(record, &mut Vec::new())?.text.to_owned())
        });
    }

    /// Whether the type of the batch's records is registered.
    pub fn can_show(&self, batch: &Batch) -> bool {
        self.0.contains_key(&<dyn Any>::type_id(&*batch.records))
    }

    /// Returns a record as JSON, or `None` if its type is not registered.
    pub fn show(&self, batch: &Batch, item: Item) -> Option<Result<String>> {
        let serialize = self.0.get(&<dyn Any>::type_id(&*batch.records))?;
        // The user's `Serialize` implementation may panic.
        let serialized = catch_unwind(AssertUnwindSafe(|| serialize(batch, item)));
        Some(
            serialized
                .unwrap_or_else(|_| Err(Error::reject("serializing the record has panicked"))),
        )
    }
}

impl<T: Serialize + Record, G> Stream<'_, T, G> {
    /// Lets the `tap` command and the web UI show records of this type.
    ///
    /// Otherwise they show the message that a record derives from. A type that also goes into a
    /// built-in sink or a repartition is shown without this call.
    pub fn tappable(self) -> Self {
        self.builder.tap_serializers.borrow_mut().add::<T>();
        self
    }
}
