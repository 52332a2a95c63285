//! The bolts that read every input format: [`Parse`], which is the parse bolt of a TOML topology, and
//! [`ParseInto`], which deserializes its records. They choose a decoder by each message's topic.
//! `pipeline` builds the decoders.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::recognize::Recognizer;
use super::{elements, pipeline};
use crate::api::{Bolt, Context, Emitter};
use crate::base::Result;
use crate::config::{Config, Section};
use crate::records::Parsed;
use crate::records::decoder::{Decoded, Decoder, Part, Payload};
use crate::records::fields::{FieldRules, TopicFormat};
use crate::records::json::FieldPath;
use crate::tuple::{Message, Record, Tuple};

/// Parses each message as a `[parse]` section says, in any input format, and emits [`Parsed`]
/// records. A message that is not in that format is rejected. If a message has several records, as
/// with `split`, each of them is rejected alone, here or further downstream.
///
/// Clones of the bolt share the schemas that they have fetched, so pass a factory that clones it.
/// Sinks and expressions that are built from the same settings file read keys as the section says.
///
/// ```
/// use rainband::{Config, FileBolt, KafkaSpout, Parse, Result, Topology};
///
/// fn archive(config: &Config) -> Result<Topology> {
///     let t = Topology::builder("archive");
///     let parse = Parse::by_topic(config)?;
///     t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
///         .bolt("parse", move || parse.clone())
///         .sink("files", FileBolt::new(config.section("files")?));
///     t.build()
/// }
/// ```
pub struct Parse {
    /// The last format applies to all topics.
    formats: Arc<[Arc<TopicFormat>]>,
    /// The recognizer for each of `formats`.
    recognizers: Arc<[Recognizer]>,
    rules: Arc<FieldRules>,
    field_hints: Arc<[FieldPath]>,
    /// This instance's decoder for each topic that it has met. A bolt without a grouping meets one.
    decoders: Vec<(Arc<str>, Box<dyn Decoder>)>,
    /// The bolt's context, if it was opened by the `replay` command.
    replay: Option<Context>,
}

impl Parse {
    /// Creates the bolt from a `[parse]` section.
    pub fn new(settings: Section) -> Result<Self> {
        let absent = settings.emptied();
        Self::from_sections(vec![settings], &absent)
    }

    /// Creates the bolt from all `[[parse]]` sections of a file, which may have none. A topic takes the
    /// first section whose `topics` match it. If none does, its messages are read as JSON.
    pub fn by_topic(config: &Config) -> Result<Self> {
        Self::from_sections(config.sections("parse")?, &config.root().inner("parse").emptied())
    }

    /// `absent` is a section without keys, which gives the default format.
    fn from_sections(sections: Vec<Section>, absent: &Section) -> Result<Self> {
        let mut formats: Vec<Arc<TopicFormat>> = Vec::new();
        for section in &sections {
            let format = pipeline::from_section(section)?;
            if formats.iter().any(|earlier| earlier.section == format.section) {
                return Err(
                    section.error("name", "must differ from that of each other `[[parse]]`")
                );
            }
            formats.push(format);
        }
        if !formats.last().is_some_and(|format| format.topics.is_all()) {
            formats.push(pipeline::from_section(absent)?);
        }
        let recognizers = sections.iter().chain([absent]).map(Recognizer::for_section).collect();
        Ok(Self {
            formats: formats.into(),
            recognizers,
            rules: absent.rules.clone(),
            field_hints: Arc::default(),
            decoders: Vec::new(),
            replay: None,
        })
    }

    /// Names fields that later steps read from every record, so that a decoder can locate them while
    /// it parses.
    pub(crate) fn with_field_hints(self, field_hints: Vec<FieldPath>) -> Self {
        Self { field_hints: field_hints.into(), ..self }
    }

    /// Returns the format of each section, in order.
    pub(crate) fn formats(&self) -> &[Arc<TopicFormat>] {
        &self.formats
    }

    pub(crate) fn format_of(&self, topic: &str) -> &TopicFormat {
        let first_match = self.formats.iter().find(|format| format.topics.contains(topic));
        first_match.expect("the last format applies to all topics")
    }

    /// Emits the records of a message, each converted by `convert`.
    #[inline(always)]
    fn parse<T: Record>(
        &mut self,
        input: Tuple<'_, Message>,
        convert: impl Fn(Parsed) -> Result<T>,
        out: &mut Emitter<T>,
    ) -> Result<()> {
        let topic = input.topic();
        // The tuples of a partition share one string for their topic.
        let is_topic = |own: &str| std::ptr::eq(own, topic) || own == topic;
        let index = match self.decoders.iter().position(|(own, _)| is_topic(own)) {
            Some(index) => index,
            None => self.add_decoder(input.shared_topic())?,
        };
        let (_, decoder) = &mut self.decoders[index];
        let bytes = input.shared_value();
        let payload = Payload { topic, part: Part::Value, bytes, headers: &input };
        if input.is_tombstone()
            && let Some(delete) = decoder.decode_tombstone(&payload)
        {
            let delete = delete.map(Decoded::One);
            return elements::emit(delete, input, self.replay.as_ref(), convert, out);
        }
        match decoder.decode(payload) {
            // A record is large, so the usual case passes it on with as few moves as possible.
            Ok(Decoded::One(record)) if self.replay.is_none() => {
                out.emit(convert(record)?);
                Ok(())
            }
            decoded => {
                let decoded = self.explain(decoded, input);
                elements::emit(decoded, input, self.replay.as_ref(), convert, out)
            }
        }
    }

    /// Adds what the message looks like to its error, or to those of its elements if the first is bad.
    fn explain(&self, decoded: Result<Decoded>, input: Tuple<'_, Message>) -> Result<Decoded> {
        match &decoded {
            Ok(Decoded::One(_)) => return decoded,
            Ok(Decoded::Elements(all)) if all.first().is_none_or(Result::is_ok) => return decoded,
            _ => {}
        }
        let mut sections = self.formats.iter().zip(self.recognizers.iter());
        match sections.find(|(format, _)| format.topics.contains(input.topic())) {
            Some((_, recognizer)) => {
                recognizer.explain(decoded, input.value().unwrap_or_default(), &input)
            }
            None => decoded,
        }
    }

    /// Adds the decoder for a topic, and returns its index.
    #[cold]
    fn add_decoder(&mut self, topic: Arc<str>) -> Result<usize> {
        // A topic that a pattern has matched was not known when the settings were checked.
        self.rules.check_masks_of_archive(&topic)?;
        let decoder = self.format_of(&topic).values.fork(&self.field_hints);
        self.decoders.push((topic, decoder));
        Ok(self.decoders.len() - 1)
    }
}

impl Clone for Parse {
    fn clone(&self) -> Self {
        Self {
            formats: self.formats.clone(),
            recognizers: self.recognizers.clone(),
            rules: self.rules.clone(),
            field_hints: self.field_hints.clone(),
            decoders: Vec::new(),
            replay: None,
        }
    }
}

impl Bolt<Message> for Parse {
    type Out = Parsed;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<Parsed>) -> Result<()> {
        self.parse(input, Ok, out)
    }

    fn check(&self, context: &Context) -> Result<()> {
        if !context.has_servers() {
            return Ok(());
        }
        self.formats.iter().try_for_each(|format| format.values.check())
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.replay = context.replay_hooks.is_some().then(|| context.clone());
        for format in self.formats.iter() {
            format.values.set_has_servers(context.has_servers());
            format.keys.iter().for_each(|keys| keys.set_has_servers(context.has_servers()));
        }
        Ok(())
    }
}

/// Parses each message, in any input format, into a `T`. It is [`Parse`] followed by
/// [`Parsed::read`].
///
/// ```
/// use rainband::{Config, KafkaSpout, ParseInto, Result, Topology};
///
/// #[derive(serde::Deserialize)]
/// struct Order {
///     id: i64,
///     coupon: Option<String>,
/// }
///
/// fn orders(config: &Config) -> Result<Topology> {
///     let t = Topology::builder("orders");
///     let parse = ParseInto::<Order>::new(config.section("parse")?)?;
///     t.spout("kafka", KafkaSpout::new(config.section("kafka")?))
///         .bolt("parse", move || parse.clone())
///         .map("print", |order| println!("{} {:?}", order.id, order.coupon));
///     t.build()
/// }
/// ```
pub struct ParseInto<T>(Parse, PhantomData<fn() -> T>);

impl<T> ParseInto<T> {
    /// Creates the bolt from a `[parse]` section.
    pub fn new(settings: Section) -> Result<Self> {
        Ok(Self(Parse::new(settings)?, PhantomData))
    }
}

impl<T> Clone for ParseInto<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: DeserializeOwned + Record> Bolt<Message> for ParseInto<T> {
    type Out = T;

    fn process(&mut self, input: Tuple<'_, Message>, out: &mut Emitter<T>) -> Result<()> {
        self.0.parse(input, |record| record.read(), out)
    }

    fn check(&self, context: &Context) -> Result<()> {
        self.0.check(context)
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.0.open(context)
    }
}
