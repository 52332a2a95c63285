//! The bolts that parse Avro messages: [`CheckAvro`] keeps the bytes with their schema, and
//! [`ParseAvro`] deserializes them. Both read messages with [`AvroValues`].

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::AvroInput;
use super::values::AvroValues;
use crate::api::{Bolt, Context, Emitter};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::formats::recognize::explain_for;
use crate::formats::{elements, keys, pipeline};
use crate::records::avro::Avro;
use crate::records::decoder::{Decoded, Decoder, Part, Payload};
use crate::records::{Body, Parsed};
use crate::tuple::{Message, Record, Tuple};

/// Checks that each message is Avro, and keeps it as an [`Avro`]. A message whose schema is not in
/// the registry is rejected. While the registry is down, messages wait if their schema has not been
/// fetched yet. For a message that is a container, the bolt emits each of its records.
///
/// Clones of the bolt share the schemas that they have fetched, so pass a factory that clones it.
/// Sinks and expressions that are built from the same settings file use its schemas to decode Avro
/// keys.
#[derive(Clone)]
pub struct CheckAvro {
    values: AvroValues,
    /// The bolt's context, if it was opened by the `replay` command.
    replay: Option<Context>,
}

impl CheckAvro {
    /// Creates the bolt from a `[parse]` section. Only containers need no `registry` or `schema`.
    pub fn new(settings: Section) -> Result<Self> {
        settings.allow_declared(&keys::of_format(&AvroInput))?;
        settings.choice("format", &[("avro", ())])?;
        if settings.choice("compression", &[("none", ())]).is_err() {
            return Err(settings.error("compression", "needs the bolt `Parse` or `ParseInto`"));
        }
        let values = AvroValues::new(&settings)?;
        pipeline::register(&settings, values.decoders())?;
        Ok(Self { values, replay: None })
    }

    fn decode(&mut self, input: Tuple<'_, Message>) -> Result<Decoded> {
        let value = Payload {
            topic: input.topic(),
            part: Part::Value,
            bytes: input.shared_value(),
            headers: input.record(),
        };
        self.values.decode(value).map_err(|error| explain_for("avro", error, &input))
    }
}

impl Bolt<Message> for CheckAvro {
    type Out = Avro;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<Avro>) -> Result<()> {
        let body = |record: Parsed| match record.body {
            Body::Avro(avro) => Ok(avro),
            Body::Json(_) => Err(Error::fatal("the Avro format has produced a JSON record")),
        };
        elements::emit(self.decode(input), input, self.replay.as_ref(), body, out)
    }

    fn check(&self, context: &Context) -> Result<()> {
        if context.has_servers() { self.values.check() } else { Ok(()) }
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.replay = context.replay_hooks.is_some().then(|| context.clone());
        self.values.set_has_servers(context.has_servers());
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
    /// Creates the bolt from a `[parse]` section. Only containers need no `registry` or `schema`.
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
        elements::emit(
            self.0.decode(input),
            input,
            self.0.replay.as_ref(),
            |record| record.read(),
            out,
        )
    }

    fn check(&self, context: &Context) -> Result<()> {
        self.0.check(context)
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0.open(context)
    }
}
