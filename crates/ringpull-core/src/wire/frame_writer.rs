use super::{
    Digits, Error, Format, Language, Prefix, SIGNATURE_BYTES, Signer,
    append::Appender,
    header::{ONEWAY_FLAG, RESPONSE_FLAG},
    sign::SIGNATURE_FIELD,
    target::decimal,
};
use crate::storage::List;

/// The version that we announce: 5.3.1, the last that is never answered with `GO_AWAY`.
pub const PROTOCOL_VERSION: i32 = 475;

const MAX_HEADER_BYTES: usize = (1 << 24) - 1;

/// The part of a header that comes before its fields.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Head<'a> {
    format: Format,
    language: Language,
    code: i32,
    version: i32,
    opaque: i32,
    flag: i32,
    remark: &'a str,
}

impl<'a> Head<'a> {
    /// A request with this [code](super::code::request). Its response repeats the `opaque`.
    pub const fn request(format: Format, code: i32, opaque: i32) -> Self {
        let (language, version) = (Language::RUST, PROTOCOL_VERSION);
        Self {
            format,
            language,
            code,
            version,
            opaque,
            flag: 0,
            remark: "",
        }
    }

    /// The response to the request with this `opaque`.
    pub const fn response(format: Format, code: i32, opaque: i32) -> Self {
        Self {
            flag: RESPONSE_FLAG,
            ..Self::request(format, code, opaque)
        }
    }

    /// Says whether the request must go unanswered.
    pub const fn oneway(self, oneway: bool) -> Self {
        Self {
            flag: self.flag & !ONEWAY_FLAG | if oneway { ONEWAY_FLAG } else { 0 },
            ..self
        }
    }

    /// Adds a comment.
    pub const fn remark(self, remark: &'a str) -> Self {
        Self { remark, ..self }
    }
}

/// `head` as another kind of peer would send it.
pub const fn sent_by(head: Head<'_>, language: Language, version: i32) -> Head<'_> {
    Head {
        language,
        version,
        ..head
    }
}

/// Appends one frame to a buffer: first the fields, then the body.
///
/// Errors wait for [`finish`](Self::finish). Unless that succeeds, the buffer is left as it was.
///
/// ```
/// use ringpull_core::storage::FixedList;
/// use ringpull_core::wire::{Format, Frame, FrameWriter, Head, code};
///
/// let mut out = FixedList::<u8, 128>::new();
/// let mut writer = FrameWriter::new(&mut out, Head::request(Format::Json, code::request::ROUTE, 1));
/// writer.field("topic", "orders");
/// writer.finish()?;
///
/// let (frame, _) = Frame::parse(&out, 128)?.unwrap();
/// assert!(frame.header.field("topic").unwrap().is("orders"));
/// # Ok::<(), ringpull_core::wire::Error>(())
/// ```
#[must_use = "the frame is taken back unless `finish` is called"]
pub struct FrameWriter<'b, B: List<u8>> {
    out: Appender<'b, B>,
    format: Format,
    fields_at: usize,
    in_body: bool,
    /// Who signs, and where the signature goes once the body is known.
    signature: Option<(&'b dyn Signer, usize)>,
}

// On a host, inlining turns the copies of names into plain stores. Firmware has no room for it.
impl<'b, B: List<u8>> FrameWriter<'b, B> {
    /// Starts a frame at the end of `out`.
    #[inline]
    pub fn new(out: &'b mut B, head: Head<'_>) -> Self {
        let mut out = Appender::new(out);
        out.put(&[0; Prefix::BYTES]);
        match head.format {
            Format::Binary => binary_head(&mut out, &head),
            Format::Json => json_head(&mut out, &head),
        }
        let fields_at = out.out.len();
        Self {
            out,
            format: head.format,
            fields_at,
            in_body: false,
            signature: None,
        }
    }

    /// Adds a field, unless `value` is empty: a broker would drop it and then refuse the signature.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn field(&mut self, name: &str, value: &str) -> &mut Self {
        self.bytes(name, value.as_bytes())
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn bytes(&mut self, name: &str, value: &[u8]) -> &mut Self {
        if !value.is_empty() {
            let value_at = self.begin_field(name);
            self.value(value);
            self.end_field(value_at);
        }
        self
    }

    /// Adds a field that holds an integer.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn number(&mut self, name: &str, value: i64) -> &mut Self {
        self.bytes(name, decimal(&mut Digits::new(), value))
    }

    /// Adds a field that holds an offset, which the protocol limits to 63 bits.
    pub fn offset(&mut self, name: &str, value: u64) -> &mut Self {
        if i64::try_from(value).is_err() {
            self.out.fail(Error::BadNumber);
        }
        self.number(name, value.cast_signed())
    }

    /// Starts a field whose value comes in pieces, and says where the value begins.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn begin_field(&mut self, name: &str) -> usize {
        if self.in_body {
            self.out.fail(Error::FieldAfterBody);
        }
        match self.format {
            Format::Binary => {
                self.out.put_sized(2, name.as_bytes());
                self.out.put(&[0; 4]);
            }
            Format::Json => {
                let is_first = self.out.out.len() == self.fields_at;
                self.out.put(if is_first { b"\"" } else { b",\"" });
                self.value(name.as_bytes());
                self.out.put(b"\":\"");
            }
        }
        self.out.out.len()
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn value(&mut self, piece: &[u8]) {
        match self.format {
            Format::Binary => self.out.put(piece),
            Format::Json => self.out.put_escaped(piece),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn end_field(&mut self, value_at: usize) {
        match self.format {
            Format::Binary => self.patch_len_before(value_at),
            Format::Json => self.out.put(b"\""),
        }
    }

    fn patch_len_before(&mut self, at: usize) {
        // After a failed write the placeholder may be missing, and `at - 4` another frame's.
        if self.out.result.is_ok() {
            self.out.patch_len(at - 4, at);
        }
    }

    /// Appends to the body.
    pub fn body(&mut self, bytes: &[u8]) -> &mut Self {
        self.end_header();
        self.out.put(bytes);
        self
    }

    /// Lets `append` add to the body, for example with a [`json::Writer`](super::json::Writer).
    pub(super) fn body_with(
        &mut self,
        append: impl FnOnce(&mut B) -> Result<(), Error>,
    ) -> &mut Self {
        self.end_header();
        self.out.result = self.out.result.and_then(|()| append(self.out.out));
        self
    }

    fn end_header(&mut self) {
        if core::mem::replace(&mut self.in_body, true) {
            return;
        }
        match self.format {
            Format::Binary => self.patch_len_before(self.fields_at),
            Format::Json => self.out.put(b"}}"),
        }
        let header_at = self.out.start + Prefix::BYTES;
        if self.out.out.len() > header_at + MAX_HEADER_BYTES {
            self.out.fail(Error::TooLong);
        }
        self.patch_len_before(header_at);
        self.out.patch(header_at - 4, &[self.format as u8]);
    }

    /// Keeps the frame, or reports the first error.
    pub fn finish(mut self) -> Result<(), Error> {
        self.end_header();
        self.patch_len_before(self.out.start + 4);
        self.out.result?;
        if let Some((signer, at)) = self.signature {
            let written = self.out.out.get(self.out.start..).unwrap_or_default();
            let signature = signer.sign_encoded(written)?;
            self.out.patch(at, &signature);
        }
        self.out.finish()
    }
}

/// Adds the fields of access control. The signature is filled in when the frame is finished.
pub fn sign_frame<'b>(frame: &mut FrameWriter<'b, impl List<u8>>, signer: &'b dyn Signer) {
    frame.field("AccessKey", signer.access_key());
    frame.field("SecurityToken", signer.security_token().unwrap_or_default());
    let value_at = frame.begin_field(SIGNATURE_FIELD);
    frame.value(&[b'='; SIGNATURE_BYTES]);
    frame.end_field(value_at);
    frame.signature = Some((signer, value_at));
}

fn binary_head(out: &mut Appender<'_, impl List<u8>>, head: &Head<'_>) {
    let (Ok(code), Ok(version)) = (i16::try_from(head.code), i16::try_from(head.version)) else {
        return out.fail(Error::BadNumber);
    };
    out.put(&code.to_be_bytes());
    out.put(&[head.language.0]);
    out.put(&version.to_be_bytes());
    out.put(&head.opaque.to_be_bytes());
    out.put(&head.flag.to_be_bytes());
    out.put_sized(4, head.remark.as_bytes());
    out.put(&[0; 4]);
}

fn json_head(out: &mut Appender<'_, impl List<u8>>, head: &Head<'_>) {
    for (key, number) in [
        (r#"{"code":"#, head.code),
        (r#","flag":"#, head.flag),
        (r#","opaque":"#, head.opaque),
        (r#","version":"#, head.version),
    ] {
        out.put(key.as_bytes());
        out.put_number(number.into());
    }
    out.put(br#","language":""#);
    out.put(head.language.name().as_bytes());
    if !head.remark.is_empty() {
        out.put(br#"","remark":""#);
        out.put_escaped(head.remark.as_bytes());
    }
    out.put(br#"","extFields":{"#);
}
