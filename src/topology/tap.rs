//! How a tap shows records as JSON. Streams hide their types, so it knows only those that it was told of.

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

type Viewer = fn(&Batch, Item) -> Result<String>;

/// By the type of a batch's records.
#[derive(Clone)]
pub(crate) struct TapSerializers(HashMap<TypeId, Viewer>);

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

    /// `None` for a type that it does not know.
    pub fn show(&self, batch: &Batch, item: Item) -> Option<Result<String>> {
        let viewer = self.0.get(&<dyn Any>::type_id(&*batch.records))?;
        // A `Serialize` of the user's own may panic.
        let visible_messages = catch_unwind(AssertUnwindSafe(|| viewer(batch, item)));
        Some(
            visible_messages
                .unwrap_or_else(|_| Err(Error::reject("serializing the record has panicked"))),
        )
    }
}

impl<T: Serialize + Record, G> Stream<'_, T, G> {
    /// Lets `topology tap` and the page show the records of this type. Otherwise they show the message
    /// that a record stems from, unless its type also goes into a built-in sink or a repartition.
    pub fn tappable(self) -> Self {
        self.builder.tap_serializers.borrow_mut().add::<T>();
        self
    }
}
