use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::cache::Registry;
use super::client::Settings;
use crate::avro::{Avro, Misfit, Writer};
use crate::component::{Bolt, Context, Emitter, Error, Message, Record, Result, Tuple};
use crate::config::keys;
use crate::config::{Section, text};

/// A zero, and the id of the schema.
const FRAME: usize = 5;

/// Checks that each message is Avro, and keeps it as an [`Avro`]. While the registry is down, it
/// waits. A message whose schema the registry does not have is rejected.
///
/// Its clones share the schemas that they have fetched, so give a factory that clones it.
#[derive(Clone)]
pub struct CheckAvro {
    registry: Option<Arc<Registry>>,
    file: Option<Arc<Writer>>,
    framing: Framing,
    has_servers: bool,
    /// By id.
    known: BTreeMap<u32, Arc<Writer>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Auto,
    Confluent,
    None,
}

impl CheckAvro {
    /// From a `[parse]` section with a `registry` or a `schema`.
    pub fn new(settings: Section) -> Result<Self> {
        settings.allow_declared(&[keys::PARSE, keys::AVRO, keys::LOGIN, keys::TOKEN])?;
        settings.choice("format", &[("avro", ())])?;
        let registry = Settings::read(&settings)?.map(|own| Arc::new(Registry::new(own)));
        let read = |path: std::path::PathBuf| {
            let text = text::read(&path).map_err(|error| error.to_string())?;
            Writer::parse(&text, &[])
                .map(Arc::new)
                .map_err(|why| format!("{}: {why}", path.display()))
        };
        let file = settings.path("schema")?.map(read).transpose();
        let file =
            file.map_err(|why| settings.error("schema", format!("cannot be used: {why}")))?;
        let framings =
            [("auto", Framing::Auto), ("confluent", Framing::Confluent), ("none", Framing::None)];
        let framing = settings.choice("framing", &framings)?.unwrap_or(Framing::Auto);
        match (&registry, &file) {
            (None, None) => {
                Err(settings
                    .missing("registry", "\"http://localhost:8081\"` or `schema = \"x.avsc\""))
            }
            (Some(_), _) if framing == Framing::None => Err(settings
                .error("framing", "cannot be \"none\" with a `registry`, which needs the id")),
            _ => Ok(Self { registry, file, framing, has_servers: true, known: BTreeMap::new() }),
        }
    }

    fn read(&mut self, message: &Message) -> Result<Avro> {
        let value = message.shared_value();
        let frame = value.first_chunk::<FRAME>().filter(|frame| frame[0] == 0);
        let id = frame.map(|&[_, id @ ..]| u32::from_be_bytes(id));
        let registry = match (&self.registry, &self.file) {
            (Some(registry), file) if self.has_servers || file.is_none() => registry,
            (_, Some(file)) => return read_by_file(file, self.framing, value, id.is_some()),
            (_, None) => return Err(Error::fatal("it has neither a registry nor a schema")),
        };
        let id = id.ok_or_else(no_frame)?;
        let writer = match self.known.get(&id) {
            Some(writer) => writer,
            None => match registry.schema(id, !self.has_servers) {
                // Local mode has an end to come to.
                Err(error) if error.is_unavailable() && !self.has_servers => {
                    return Err(Error::fatal(format!(
                        "{error}. With `parse.schema`, local mode needs none"
                    )));
                }
                found => self.known.entry(id).or_insert(found?),
            },
        };
        writer
            .read(unframed(value))
            .map_err(|why| Error::reject(format!("the value is not Avro of schema {id}: {why}")))
    }
}

fn unframed(mut value: Bytes) -> Bytes {
    bytes::Buf::advance(&mut value, FRAME);
    value
}

fn no_frame() -> Error {
    Error::reject(
        "the value does not begin with a zero and a schema's id, as Confluent's serializers write",
    )
}

fn read_by_file(file: &Writer, framing: Framing, value: Bytes, has_frame: bool) -> Result<Avro> {
    let misfit =
        |why: Misfit| Error::reject(format!("the value is not Avro of `parse.schema`: {why}"));
    match (framing, has_frame) {
        (Framing::None, _) | (Framing::Auto, false) => file.read(value).map_err(misfit),
        (Framing::Confluent, false) => Err(no_frame()),
        (Framing::Confluent, true) => file.read(unframed(value)).map_err(misfit),
        (Framing::Auto, true) => match (file.read(unframed(value.clone())), file.read(value)) {
            (Ok(_), Ok(_)) => Err(Error::reject(
                "the value can be read with and without Confluent's frame; set `parse.framing`",
            )),
            (Ok(record), _) | (_, Ok(record)) => Ok(record),
            (Err(why), Err(_)) => Err(misfit(why)),
        },
    }
}

impl Bolt<Message> for CheckAvro {
    type Out = Avro;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<Avro>) -> Result<()> {
        out.emit(self.read(input.message())?);
        Ok(())
    }

    fn check(&self, context: &Context) -> Result<()> {
        self.registry
            .iter()
            .filter(|_| context.has_servers())
            .try_for_each(|registry| registry.check())
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.has_servers = context.has_servers();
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
        out.emit(self.0.read(input.message())?.read()?);
        Ok(())
    }

    fn check(&self, context: &Context) -> Result<()> {
        self.0.check(context)
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0.open(context)
    }
}
