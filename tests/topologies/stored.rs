//! The topology that wrote `tests/fixtures/stored-1` and `stored-logs-1`, and that
//! `end_to_end/stored_formats.rs` resumes from them. Its names and types are stored in those
//! fixtures, so they must not change.

use std::process::ExitCode;
use std::time::Duration;

use rainband::*;

const FOR_EVER: Duration = Duration::from_secs(200 * 365 * 86_400);

fn main() -> ExitCode {
    rainband::main(|config| {
        let t = Topology::builder("stored");
        let lines = match config.optional_section("logs")? {
            Some(logs) => t.spout("in", LogSpout::new(logs)),
            None => t.spout("in", UploadSpout::new(config.section("in")?)),
        };
        let words = lines.bolt("text", ParseText::new).dedup("dedup", |word| word, FOR_EVER);
        let window = match config.optional_section("by_time")? {
            Some(_) => Window::tumbling(FOR_EVER).idle(None),
            None => Window::tumbling_count(3),
        };
        words
            .window("threes", window)
            .list()
            .map("words", |three| three.value.concat())
            .sink("files", FileBolt::new(config.section("files")?));
        t.build()
    })
}
