//! The bolts that parse Avro messages: [`CheckAvro`] keeps the bytes with their schema, and
//! [`ParseAvro`] deserializes them. Both use an [`AvroDecoder`] to find each message's schema.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::AvroInput;
use super::decoder::{AvroDecoder, KeyOrValue};
use crate::api::{Bolt, Context, Emitter};
use crate::base::Result;
use crate::config::Section;
use crate::formats::keys;
use crate::records::avro::{Avro, Schema, WriterSchema};
use crate::tuple::{Message, Record, Tuple};

/// Checks that each message is Avro, and keeps it as an [`Avro`]. A message whose schema is not in
/// the registry is rejected. While the registry is down, messages wait if their schema has not been
/// fetched yet.
///
/// Clones of the bolt share the schemas that they have fetched, so pass a factory that clones it.
/// Sinks and expressions that are built from the same settings file use its schemas to decode Avro
/// keys.
#[derive(Clone)]
pub struct CheckAvro {
    decoder: Arc<AvroDecoder>,
    /// The schemas that this clone has used. Looking one up here takes no lock.
    used_schemas: Vec<UsedSchema>,
}

/// The registry's schema for an id in the values of a topic.
#[derive(Clone)]
struct UsedSchema {
    topic: Arc<str>,
    id: u32,
    schema: Arc<WriterSchema>,
}

impl CheckAvro {
    /// Creates the bolt from a `[parse]` section that has a `registry` or a `schema`.
    pub fn new(settings: Section) -> Result<Self> {
        settings.allow_declared(&keys::of_format(&AvroInput))?;
        settings.choice("format", &[("avro", ())])?;
        let decoder = Arc::new(AvroDecoder::new(&settings)?);
        settings.rules.set_key_decoder(decoder.clone());
        settings.rules.set_value_codec(decoder.clone());
        Ok(Self { decoder, used_schemas: Vec::new() })
    }

    /// Returns the schemas that its records can have, or `None` if a registry can supply new ones.
    pub(crate) fn fixed_schemas(&self) -> Option<&[Arc<Schema>]> {
        self.decoder.fixed_schemas()
    }

    fn read(&mut self, input: Tuple<'_, Message>) -> Result<Avro> {
        let Self { decoder, used_schemas } = self;
        decoder.read_value(input.shared_value(), |id| {
            let is_match = |used: &UsedSchema| used.id == id && *used.topic == *input.topic();
            let index = match used_schemas.iter().position(is_match) {
                Some(index) => index,
                None => {
                    let schema = decoder.fetch(input.topic(), KeyOrValue::Value, id)?;
                    used_schemas.push(UsedSchema { topic: input.shared_topic(), id, schema });
                    used_schemas.len() - 1
                }
            };
            Ok(&*used_schemas[index].schema)
        })
    }
}

impl Bolt<Message> for CheckAvro {
    type Out = Avro;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<Avro>) -> Result<()> {
        out.emit(self.read(input)?);
        Ok(())
    }

    fn check(&self, context: &Context) -> Result<()> {
        if context.has_servers() { self.decoder.check_registry() } else { Ok(()) }
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.decoder.set_has_servers(context.has_servers());
        Ok(())
    }
}

/// Parses each Avro message into a `T`. It is [`CheckAvro`] followed by [`Avro::read`].
///
/// ```
/// use rainband::{Config, KafkaSpout, ParseAvro, Result, Topology};
///
/// #[derive(serde::Deserialize)]
/// struct Order {
///     id: i64,
///     coupon: Option<String>,
/// }
///
/// fn orders(config: &Config) -> Result<Topology> {
///     let t = Topology::builder("orders");
///     let parse = ParseAvro::<Order>::new(config.section("parse")?)?;
///     t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
///         .bolt("parse", move || parse.clone())
///         .map("print", |order| println!("{} {:?}", order.id, order.coupon));
///     t.build()
/// }
/// ```
pub struct ParseAvro<T>(CheckAvro, PhantomData<fn() -> T>);

impl<T> ParseAvro<T> {
    /// Creates the bolt from a `[parse]` section that has a `registry` or a `schema`.
    pub fn new(settings: Section) -> Result<Self> {
        Ok(Self(CheckAvro::new(settings)?, PhantomData))
    }
}

impl<T> Clone for ParseAvro<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: DeserializeOwned + Record> Bolt<Message> for ParseAvro<T> {
    type Out = T;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<T>) -> Result<()> {
        out.emit(self.0.read(input)?.read()?);
        Ok(())
    }

    fn check(&self, context: &Context) -> Result<()> {
        self.0.check(context)
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0.open(context)
    }
}
