//! Compiles a schema and its imports to descriptors. Each file is `.proto` text, or a descriptor in
//! Base64, as Confluent's Python client registers it.
//!
//! Options, extensions and services are removed first, because they do not affect how a message's
//! fields are read. A schema therefore compiles without the imports that only its options need.
//! Confluent's registry accepts such schemas, and its converter for Kafka Connect writes them.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumOptions, FileDescriptorProto, MessageOptions,
};
use prost_reflect::{DescriptorPool, FileDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::known_files;
use super::params::{self, Params};
use super::wire::occurrences;

/// The most bytes in one file.
const MAX_FILE_SIZE: usize = 4 << 20;
/// The longest chain of imports, since they are followed recursively.
const MAX_IMPORT_DEPTH: usize = 100;

// The numbers of some fields in `descriptor.proto`.
const FILE_MESSAGES: u32 = 4;
const MESSAGE_FIELDS: u32 = 2;
const MESSAGE_NESTED: u32 = 3;

/// A compiled schema.
pub(super) struct Linked {
    pub file: FileDescriptor,
    /// The parameters of each field that has any, by the field's full name.
    pub params: BTreeMap<String, Params>,
    /// The full names of the entry types that the compiler has made for `map<...>` in a text.
    pub generated_entries: BTreeSet<String>,
}

/// Compiles `text`, which errors call `name`. `imports` are the texts of other files, by import path.
pub(super) fn link(
    name: &str,
    text: &str,
    imports: &BTreeMap<&str, &str>,
) -> Result<Linked, String> {
    let mut linker = Linker {
        imports,
        pool: DescriptorPool::new(),
        importers: Vec::new(),
        missing: Vec::new(),
        params: BTreeMap::new(),
        generated_entries: BTreeSet::new(),
    };
    let file = linker.parse(name, text)?;
    linker.add(file)?;
    let file = linker.pool.get_file_by_name(name).ok_or("the schema has no file")?;
    Ok(Linked { file, params: linker.params, generated_entries: linker.generated_entries })
}

/// The state of compiling one schema.
struct Linker<'a> {
    imports: &'a BTreeMap<&'a str, &'a str>,
    pool: DescriptorPool,
    /// The files whose imports are being added, outermost first.
    importers: Vec<String>,
    /// The imports that were not found. Each is replaced by an empty file.
    missing: Vec<String>,
    params: BTreeMap<String, Params>,
    generated_entries: BTreeSet<String>,
}

impl Linker<'_> {
    /// Adds a file to the pool, after its imports.
    fn add(&mut self, file: FileDescriptorProto) -> Result<(), String> {
        if self.importers.len() >= MAX_IMPORT_DEPTH {
            return Err(format!("its imports nest more than {MAX_IMPORT_DEPTH} deep"));
        }
        self.importers.push(file.name().to_owned());
        for name in &file.dependency {
            if self.importers.contains(name) {
                return Err(format!("{name} imports itself, directly or through other files"));
            }
            if self.pool.get_file_by_name(name).is_none() {
                let imported = self.import(name)?;
                self.add(imported)?;
            }
        }
        self.importers.pop();

        // The errors of both libraries have the file and the line only in their `Debug` form.
        self.pool.add_file_descriptor_proto(file).map_err(|error| match &self.missing[..] {
            [] => format!("{error:?}"),
            missing => format!("{error:?}; these imports were not found: {}", missing.join(", ")),
        })
    }

    fn import(&mut self, name: &str) -> Result<FileDescriptorProto, String> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file.into());
        }
        if let Some(text) = self.imports.get(name).copied() {
            return self.parse(name, text);
        }
        if let Some(text) = known_files::source(name) {
            return self.parse(name, &text);
        }
        self.missing.push(name.to_owned());
        Ok(FileDescriptorProto { name: Some(name.to_owned()), ..FileDescriptorProto::default() })
    }

    /// Parses one file, and removes all from it that is not needed to read messages.
    fn parse(&mut self, name: &str, text: &str) -> Result<FileDescriptorProto, String> {
        if text.len() > MAX_FILE_SIZE {
            return Err(format!("{name} is larger than {} MiB", MAX_FILE_SIZE >> 20));
        }
        // A text that declares anything has characters that Base64 lacks.
        let encoded = BASE64_STANDARD.decode(text.trim()).ok();
        let mut file = match &encoded {
            Some(encoded) => FileDescriptorProto::decode(&encoded[..])
                .map_err(|error| format!("{name} is Base64, but no descriptor: {error}"))?,
            None => parse_text(name, text)?,
        };
        if file.syntax() == "editions" {
            return Err(editions_error(name));
        }
        file.name = Some(name.to_owned());
        file.options = None;
        file.service.clear();
        file.extension.clear();
        file.enum_type.iter_mut().for_each(strip_enum);
        let package = file.package().to_owned();
        let messages = encoded.as_deref().map(|file| encoded_parts(file, FILE_MESSAGES));
        self.strip_messages(&mut file.message_type, &package, messages);
        Ok(file)
    }

    /// Removes the options of the messages in `scope`, and notes what is needed of them. `encoded` has
    /// the descriptor of each message, unless the messages were parsed from text.
    fn strip_messages(
        &mut self,
        messages: &mut [DescriptorProto],
        scope: &str,
        encoded: Option<Vec<&[u8]>>,
    ) {
        for (index, message) in messages.iter_mut().enumerate() {
            let name = format!("{scope}.{}", message.name()).trim_start_matches('.').to_owned();
            let encoded = encoded.as_ref().and_then(|encoded| encoded.get(index));

            let options = message.options.take().unwrap_or_default();
            if options.map_entry() && encoded.is_none() {
                self.generated_entries.insert(name.clone());
            }
            if options.map_entry() || is_declared_map_entry(&options) {
                message.options =
                    Some(MessageOptions { map_entry: Some(true), ..Default::default() });
            }

            let fields = encoded.map(|message| encoded_parts(message, MESSAGE_FIELDS));
            for (index, field) in message.field.iter_mut().enumerate() {
                let params = match fields.as_ref().and_then(|fields| fields.get(index)) {
                    _ if field.options.is_none() => continue,
                    Some(encoded) => params::from_descriptor(encoded),
                    None => params::from_text(field),
                };
                self.params.insert(format!("{name}.{}", field.name()), params);
                field.options = None;
            }

            message.extension.clear();
            message.extension_range.iter_mut().for_each(|range| range.options = None);
            message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
            message.enum_type.iter_mut().for_each(strip_enum);
            let nested = encoded.map(|message| encoded_parts(message, MESSAGE_NESTED));
            self.strip_messages(&mut message.nested_type, &name, nested);
        }
    }
}

fn parse_text(name: &str, text: &str) -> Result<FileDescriptorProto, String> {
    File::from_source(name, text).map(Into::into).map_err(|error| {
        if text.lines().any(|line| line.split(['=', ' ']).next() == Some("edition")) {
            editions_error(name)
        } else if text.trim_start().starts_with('{') {
            format!("{name} is JSON, and not a `.proto` file")
        } else {
            format!("{error:?}")
        }
    })
}

fn editions_error(name: &str) -> String {
    format!("{name} uses Protobuf Editions; only proto2 and proto3 can be read")
}

fn encoded_parts(descriptor: &[u8], number: u32) -> Vec<&[u8]> {
    occurrences(descriptor, number).unwrap_or_default()
}

/// Whether a text has `option map_entry = true`. That is how Confluent's registry prints a map of a
/// schema that was registered as a descriptor.
fn is_declared_map_entry(options: &MessageOptions) -> bool {
    options.uninterpreted_option.iter().any(|option| {
        let is_named = matches!(&option.name[..], [name] if name.name_part == "map_entry");
        is_named && option.identifier_value() == "true"
    })
}

fn strip_enum(enumeration: &mut EnumDescriptorProto) {
    enumeration.options = Some(EnumOptions { allow_alias: Some(true), ..Default::default() });
    enumeration.value.iter_mut().for_each(|value| value.options = None);
}
