//! Fuzzing of the crate's own parsers. A [`FuzzTarget`] is a parser's property that must hold for any
//! input. A parser may refuse an input: only a panic is a failure. The test in this file checks the
//! properties on seeded mutations of valid samples.
//!
//! - `targets` has most of the targets. The input formats, the Cassandra sink and the file sink
//!   have more in their own folders.
//! - `framings` has those for Avro's containers and JSON encoding, and for JSON Schema.
//! - `split` has those for `parse.split`.
//! - `guided` runs a target under libFuzzer, for `scripts/fuzz`.

mod csv_and_packing;
mod envelopes;
mod framings;
#[cfg(feature = "libfuzzer")]
mod guided;
mod split;
mod targets;

use crate::base::scheduler::seeded::seeds;
use crate::tuple::batch::Block;
use crate::tuple::message::{MessageAtOffset, OwnedMessage, copy_messages};

/// A parser's property, with valid inputs to start from.
pub(crate) struct FuzzTarget {
    pub name: &'static str,
    /// Panics unless the property holds. Returns whether the parser accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that the parser accepts.
    pub samples: &'static [&'static [u8]],
}

fn all() -> impl Iterator<Item = &'static FuzzTarget> {
    let connectors = [
        #[cfg(feature = "cassandra")]
        crate::connectors::cassandra::fuzz::TARGETS,
        crate::formats::fuzz::TARGETS,
        crate::formats::protobuf::fuzz::TARGETS,
        crate::lake::encoders::rows::inferred::fuzz::TARGETS,
        crate::lake::sink::fuzz::TARGETS,
        envelopes::TARGETS,
        framings::TARGETS,
        csv_and_packing::TARGETS,
        split::TARGETS,
    ];
    targets::TARGETS.iter().chain(connectors.into_iter().flatten())
}

/// Splits an input at its first line break, for a property that needs two texts.
pub(crate) fn two_texts(input: &[u8]) -> Option<(&str, &str)> {
    str::from_utf8(input).ok()?.split_once('\n')
}

/// Returns a block with one message, at offset 7 of partition 0 of the topic `in`.
pub(crate) fn block_of(message: OwnedMessage) -> Block {
    let raw = [MessageAtOffset(7, message)];
    let messages = copy_messages(&raw, |_| true, &mut Default::default(), i64::MAX / 2).into();
    Block {
        topic: "in".into(),
        partition: 0,
        first_root: 0,
        messages,
        end: 8,
        origins: None,
        tick: None,
        attempts: Default::default(),
        _charge: None,
    }
}

/// Replaces a few bytes of `input` with nothing, a random byte, a troublesome token, many copies of
/// those bytes, or a piece of a sample.
fn mutate(input: &mut Vec<u8>, samples: &[&[u8]], rng: &mut fastrand::Rng) {
    const TROUBLESOME: [&str; 12] = [
        "\\",
        "\"",
        "é",
        "\0",
        "9223372036854775807",
        "-",
        "1e999999999",
        "[",
        "{",
        "\\ud800",
        "/..",
        "%",
    ];
    let start = rng.usize(..=input.len());
    let range = start..input.len().min(start + rng.usize(..6));
    let other = samples[rng.usize(..samples.len())];
    let piece: Vec<u8> = match rng.u8(..5) {
        0 => Vec::new(),
        1 => vec![rng.u8(..)],
        2 => TROUBLESOME[rng.usize(..TROUBLESOME.len())].into(),
        3 => input[range.clone()].repeat(rng.usize(..200)),
        _ => other[rng.usize(..other.len())..].iter().take(rng.usize(..20)).copied().collect(),
    };
    input.splice(range, piece);
}

#[test]
fn each_parser_keeps_its_property_on_mutated_samples() {
    for FuzzTarget { name, check, samples } in all() {
        for sample in *samples {
            assert!(check(sample), "{name} refuses {}", sample.escape_ascii());
        }
    }
    for seed in seeds(40) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for FuzzTarget { name, check, samples } in all().flat_map(|target| [target; 25]) {
            let mut input = samples[rng.usize(..samples.len())].to_vec();
            (0..rng.u8(1..4)).for_each(|_| mutate(&mut input, samples, &mut rng));
            assert!(
                std::panic::catch_unwind(|| check(&input)).is_ok(),
                "{name}: {}",
                input.escape_ascii()
            );
        }
    }
}
