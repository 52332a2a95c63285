//! Records what a sink would have sent. In local mode and in the test driver there are no servers, so
//! the Kafka, SQL, REST, live-view and DRPC sinks write each record here, as a line of JSON. Local
//! mode writes the lines to a file, which each run starts anew. The test driver discards them.

use std::fs::{self, File};
use std::io::Write;

use parking_lot::Mutex;

use crate::api::Context;
use crate::base::{Error, Result};

/// The subfolder of local mode's output folder that holds these files.
pub(crate) const SENT: &str = "sent";

/// The file `sent/COMPONENT.jsonl`. The test driver has no output folder, so lines are discarded.
pub(super) struct SentRecords(Option<Mutex<File>>);

impl SentRecords {
    /// Creates the file. Returns `None` if the sink should write to its real server.
    pub fn open(context: &Context) -> Result<Option<Self>> {
        let create = |out: &std::path::Path| {
            let path = out.join(SENT).join(format!("{}.jsonl", context.component()));
            let file = fs::create_dir_all(out.join(SENT)).and_then(|()| File::create(&path));
            file.map(Mutex::new)
                .map_err(|error| Error::fatal(format!("{}: {error}", path.display())))
        };
        let file = context.local_dir().map(create).transpose()?;
        Ok((!context.has_servers()).then_some(Self(file)))
    }

    pub fn add(&self, json: &str) -> Result<()> {
        let Some(file) = &self.0 else { return Ok(()) };
        let written = file.lock().write_all((one_line(json) + "\n").as_bytes());
        written.map_err(|error| Error::fatal(format!("the output cannot be written: {error}")))
    }
}

/// Removes line breaks from JSON. That is safe, since a raw line break in JSON is always white
/// space.
pub(super) fn one_line(json: &str) -> String {
    json.replace(['\r', '\n'], "")
}
