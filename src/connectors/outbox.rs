//! What a writer leaves in local mode, in place of what it would have sent.

use std::fs::{self, File};
use std::io::Write;

use parking_lot::Mutex;

use crate::api::Context;
use crate::base::{Error, Result};

pub(crate) const SENT: &str = "sent";

/// `sent/COMPONENT.jsonl`. In a test, lines go nowhere.
pub(super) struct Outbox(Option<Mutex<File>>);

impl Outbox {
    /// `None` where the servers are real.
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

/// In JSON, a line break is only ever white space.
pub(super) fn one_line(json: &str) -> String {
    json.replace(['\r', '\n'], "")
}
