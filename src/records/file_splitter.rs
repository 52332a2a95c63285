//! [`FileSplitter`], through which a format tells `local` and `produce` where each message of an input
//! file ends. Without one, each line is a message.

/// A line or a message of an input file, with the number of its first line.
pub(crate) type NumberedText = (usize, Vec<u8>);

/// The lines or the messages of an input file. An error has the number of its line.
pub(crate) type NumberedTexts<'a> =
    Box<dyn Iterator<Item = Result<NumberedText, (usize, String)>> + Send + 'a>;

/// Splits an input file into messages, for a format in which a line is not always one message.
pub(crate) trait FileSplitter: Send + Sync {
    /// Returns the values of the messages. `lines` has blank lines too, and each has its line end.
    fn messages<'a>(&self, lines: NumberedTexts<'a>) -> NumberedTexts<'a>;
}
