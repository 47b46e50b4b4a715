//! A request or response that owns its parts.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use ringpull_core::unstable::wire;
use ringpull_core::unstable::wire::{Format, FrameWriter, Head, Language, Str, sent_by};
use serde::{Serialize, de::DeserializeOwned};

use super::{Refusal, Release, code};

/// The values are those of the header's `flag`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Request = 0,
    Response = 1,
    Oneway = 2,
}

/// A request or a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// What is asked, or how it ended.
    pub code: i32,
    /// Pairs a response with its request.
    pub opaque: i32,
    /// The sender's release.
    pub version: i32,
    /// The sender's language.
    #[doc(hidden)]
    pub language: Language,
    /// The sender's comment.
    pub remark: String,
    /// The header's fields.
    pub fields: BTreeMap<String, String>,
    /// The body.
    pub body: Vec<u8>,
    kind: Kind,
}

impl Frame {
    /// A frame with this request or response code.
    pub fn new(code: i32) -> Self {
        Self {
            code,
            opaque: 0,
            version: Release::V5_5.version(),
            language: Language::JAVA,
            remark: String::new(),
            fields: BTreeMap::new(),
            body: Vec::new(),
            kind: Kind::Request,
        }
    }

    /// A frame with code 0.
    pub fn success() -> Self {
        Self::new(code::SUCCESS)
    }

    /// Sets a field.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.insert(name.to_owned(), value.to_string());
        self
    }

    /// Sets the remark.
    pub fn with_remark(self, remark: impl Into<String>) -> Self {
        let remark = remark.into();
        Self { remark, ..self }
    }

    /// Sets the body.
    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { body, ..self }
    }

    /// Makes it a request that gets no response.
    #[doc(hidden)]
    pub fn oneway(self) -> Self {
        let kind = Kind::Oneway;
        Self { kind, ..self }
    }

    /// Makes it the response to the request with `opaque`.
    #[doc(hidden)]
    pub fn answering(mut self, opaque: i32) -> Self {
        (self.kind, self.opaque) = (Kind::Response, opaque);
        self
    }

    /// Whether it answers a request.
    pub fn is_response(&self) -> bool {
        self.kind == Kind::Response
    }

    /// Whether it is a request that gets no response.
    pub fn is_oneway(&self) -> bool {
        self.kind == Kind::Oneway
    }

    /// The value of a field.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }

    /// The value of a field that must be there.
    pub fn text(&self, name: &str) -> Result<&str, Refusal> {
        let missing = || unreadable(format_args!("the field {name} is missing"));
        self.field(name).ok_or_else(missing)
    }

    /// The number in a field that must be there.
    pub fn number<T: FromStr>(&self, name: &str) -> Result<T, Refusal> {
        let text = self.text(name)?;
        let illegal = |_| unreadable(format_args!("the field {name} cannot be {text:?}"));
        text.parse().map_err(illegal)
    }

    pub(super) fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.field(name).map(|_| self.number(name)).transpose()
    }

    /// The body, read as standard JSON.
    #[doc(hidden)]
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_slice(&self.body).map_err(|error| unreadable(format!("body: {error}")))
    }

    /// Reads one whole frame, length included.
    #[doc(hidden)]
    pub fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        let whole = Self::decode_front(bytes)?.filter(|(_, len)| *len == bytes.len());
        let whole = whole.map(|(frame, _)| frame);
        whole.ok_or_else(|| unreadable("the bytes are not exactly one frame"))
    }

    /// Reads the frame at the front of `bytes` and gives its size, or `None` if it is incomplete.
    #[doc(hidden)]
    pub fn decode_front(bytes: &[u8]) -> Result<Option<(Self, usize)>, Refusal> {
        let parsed = wire::Frame::parse(bytes, wire::MAX_FRAME_BYTES).map_err(unreadable)?;
        let Some((wire::Frame { header, body }, len)) = parsed else {
            return Ok(None);
        };
        let own = |text: Str<'_>| text.as_str().map_or_else(|| text.to_string(), Into::into);
        let frame = Self {
            code: header.code(),
            opaque: header.opaque(),
            version: header.version(),
            language: Language::of(&header),
            remark: own(header.remark()),
            fields: header.fields().map(|(k, v)| (own(k), own(v))).collect(),
            body: body.to_vec(),
            kind: match (header.is_response(), header.is_oneway()) {
                (true, _) => Kind::Response,
                (_, true) => Kind::Oneway,
                _ => Kind::Request,
            },
        };
        Ok(Some((frame, len)))
    }

    /// Writes the frame with a binary or a JSON header.
    #[doc(hidden)]
    pub fn encode(&self, binary: bool) -> Result<Vec<u8>, Refusal> {
        match binary {
            true => self.encode_binary(),
            false => self.encode_json(),
        }
    }

    fn encode_binary(&self) -> Result<Vec<u8>, Refusal> {
        let head = match self.kind {
            Kind::Response => Head::response(Format::Binary, self.code, self.opaque),
            _ => Head::request(Format::Binary, self.code, self.opaque).oneway(self.is_oneway()),
        };
        let head = sent_by(head, self.language, self.version);
        let mut bytes = Vec::with_capacity(self.body.len() + 320);
        let mut writer = FrameWriter::new(&mut bytes, head.remark(&self.remark));
        for (name, value) in &self.fields {
            writer.field(name, value);
        }
        writer.body(&self.body);
        writer.finish().map_err(unreadable)?;
        Ok(bytes)
    }

    fn encode_json(&self) -> Result<Vec<u8>, Refusal> {
        let header = JsonHeader {
            code: self.code,
            ext_fields: &self.fields,
            flag: self.kind as i32,
            language: self.language.name(),
            opaque: self.opaque,
            remark: &self.remark,
            serialize_type: "JSON",
            version: self.version,
        };
        let header = serde_json::to_vec(&header).map_err(unreadable)?;
        // The high byte of the header's length names its format, and 0 is JSON.
        let header_len = u32::try_from(header.len())
            .ok()
            .filter(|len| len >> 24 == 0);
        let frame_len = u32::try_from(4 + header.len() + self.body.len()).ok();
        let lengths = frame_len.zip(header_len).map(<[u32; 2]>::from);
        let lengths = lengths.ok_or_else(|| unreadable("the frame is too long"))?;
        Ok([
            lengths.map(u32::to_be_bytes).as_flattened(),
            &header,
            &self.body,
        ]
        .concat())
    }
}

/// A JSON header as Apache's servers write it: keys in alphabetical order, and no empty ones.
///
/// The client has a fast path for exactly this layout, so tests would miss it with any other.
#[derive(Serialize)]
struct JsonHeader<'a> {
    code: i32,
    #[serde(rename = "extFields", skip_serializing_if = "BTreeMap::is_empty")]
    ext_fields: &'a BTreeMap<String, String>,
    flag: i32,
    language: &'a str,
    opaque: i32,
    #[serde(skip_serializing_if = "str::is_empty")]
    remark: &'a str,
    #[serde(rename = "serializeTypeCurrentRPC")]
    serialize_type: &'a str,
    version: i32,
}

impl From<Refusal> for Frame {
    fn from(refusal: Refusal) -> Self {
        let frame = Self::new(refusal.code).with_remark(refusal.remark);
        match refusal.forbidden_type {
            Some(rule) => frame.with("forbiddenType", rule),
            None => frame,
        }
    }
}

fn unreadable(cause: impl Display) -> Refusal {
    Refusal::new(code::SYSTEM_ERROR, cause.to_string())
}
