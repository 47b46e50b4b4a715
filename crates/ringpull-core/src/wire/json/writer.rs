use crate::wire::target::decimal;
use crate::{
    storage::List,
    wire::{Digits, Error, append::Appender},
};

/// Appends one document to a buffer, placing commas and escaping strings.
///
/// The caller balances the brackets. Errors wait for [`finish`](Self::finish); unless that
/// succeeds, the buffer is left as it was.
#[derive(Debug)]
pub struct Writer<'b, B: List<u8>> {
    out: Appender<'b, B>,
    needs_comma: bool,
}

impl<'b, B: List<u8>> Writer<'b, B> {
    /// Starts a document at the end of `out`.
    pub fn new(out: &'b mut B) -> Self {
        Self {
            out: Appender::new(out),
            needs_comma: false,
        }
    }

    /// Writes bytes that begin a key or a value.
    fn begin(&mut self, bytes: &[u8], is_whole: bool) -> &mut Self {
        if self.needs_comma {
            self.out.put(b",");
        }
        self.end(bytes, is_whole)
    }

    fn end(&mut self, bytes: &[u8], needs_comma: bool) -> &mut Self {
        self.out.put(bytes);
        self.needs_comma = needs_comma;
        self
    }

    /// Opens an object, as a value or as a key.
    pub fn begin_object(&mut self) -> &mut Self {
        self.begin(b"{", false)
    }

    /// Closes an object.
    pub fn end_object(&mut self) -> &mut Self {
        self.end(b"}", true)
    }

    /// Opens an array.
    pub fn begin_array(&mut self) -> &mut Self {
        self.begin(b"[", false)
    }

    /// Closes an array.
    pub fn end_array(&mut self) -> &mut Self {
        self.end(b"]", true)
    }

    /// Writes a quoted key.
    pub fn key(&mut self, name: &str) -> &mut Self {
        self.string(name).colon()
    }

    /// Makes a key of the object or number just written.
    pub fn colon(&mut self) -> &mut Self {
        self.end(b":", false)
    }

    /// Writes a string.
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.begin(b"\"", false).out.put_escaped(text.as_bytes());
        self.end(b"\"", true)
    }

    /// Writes an integer.
    pub fn number(&mut self, number: i64) -> &mut Self {
        self.begin(decimal(&mut Digits::new(), number), true)
    }

    /// Writes `true` or `false`.
    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.raw(if value { "true" } else { "false" })
    }

    /// Writes a value that is already JSON, such as a fraction.
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.begin(json.as_bytes(), true)
    }

    /// Writes fixed JSON that leads from one value to the next, with any commas and keys.
    pub(crate) fn fixed(&mut self, json: &str) -> &mut Self {
        self.end(json.as_bytes(), false)
    }

    /// Writes fixed JSON, and then a string.
    pub(crate) fn string_after(&mut self, json: &str, text: &str) -> &mut Self {
        self.fixed(json).string(text)
    }

    /// Writes a key and its string.
    pub fn member(&mut self, name: &str, text: &str) -> &mut Self {
        self.key(name).string(text)
    }

    /// Keeps the document, or reports the first error.
    pub fn finish(self) -> Result<(), Error> {
        self.out.finish()
    }
}
