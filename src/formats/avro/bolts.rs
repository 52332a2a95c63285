use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::AvroFormat;
use super::decoder::{AvroDecoder, Part};
use crate::api::{Bolt, Context, Emitter};
use crate::base::Result;
use crate::config::Section;
use crate::formats::keys;
use crate::records::avro::{Avro, Schema, WriterSchema};
use crate::tuple::{Message, Record, Tuple};

/// Checks that each message is Avro, and keeps it as an [`Avro`]. While the registry is down, it
/// waits. A message whose schema the registry does not have is rejected.
///
/// Its clones share the schemas that they have fetched, so give a factory that clones it. The sinks and
/// expressions of the same settings file decode Avro keys through it.
#[derive(Clone)]
pub struct CheckAvro {
    decoder: Arc<AvroDecoder>,
    /// The schemas that this copy has used, by topic and id, so that it needs no lock for them.
    known: Vec<(Arc<str>, u32, Arc<WriterSchema>)>,
}

impl CheckAvro {
    /// From a `[parse]` section with a `registry` or a `schema`.
    pub fn new(settings: Section) -> Result<Self> {
        settings.allow_declared(&keys::of_format(&AvroFormat))?;
        settings.choice("format", &[("avro", ())])?;
        let decoder = Arc::new(AvroDecoder::new(&settings)?);
        settings.rules.set_decoder(decoder.clone());
        Ok(Self { decoder, known: Vec::new() })
    }

    /// The schemas of all its records, if no registry can bring others.
    pub(crate) fn fixed_schemas(&self) -> Option<&[Arc<Schema>]> {
        self.decoder.fixed_schemas()
    }

    fn read(&mut self, input: Tuple<'_, Message>) -> Result<Avro> {
        let Self { decoder, known } = self;
        decoder.read_value(input.shared_value(), |id| {
            let index = match known
                .iter()
                .position(|(topic, own, _)| *own == id && **topic == *input.topic())
            {
                Some(index) => index,
                None => {
                    known.push((
                        input.shared_topic(),
                        id,
                        decoder.fetch(input.topic(), Part::Value, id)?,
                    ));
                    known.len() - 1
                }
            };
            Ok(&*known[index].2)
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

/// Parses each Avro message into a `T`, as [`CheckAvro`] and [`Avro::read`] do.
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
    /// From a `[parse]` section with a `registry` or a `schema`.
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
