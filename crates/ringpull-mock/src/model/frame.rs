//! A request or response that owns its parts.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use ringpull_core::unstable::wire;
use ringpull_core::unstable::wire::{Format, FrameWriter, Head, Language, Str};
use serde::de::DeserializeOwned;

use super::{Refusal, Release, code};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Request,
    Oneway,
    Response,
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
    /// A request with `code`, until [`answering`](Self::answering) makes it a response.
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
    pub fn oneway(self) -> Self {
        let kind = Kind::Oneway;
        Self { kind, ..self }
    }

    /// Makes it the response to the request with `opaque`.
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
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_slice(&self.body).map_err(|error| unreadable(format!("body: {error}")))
    }

    /// Reads one whole frame, length included.
    pub fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        let whole = Self::decode_front(bytes)?.filter(|(_, len)| *len == bytes.len());
        let whole = whole.map(|(frame, _)| frame);
        whole.ok_or_else(|| unreadable("the bytes are not exactly one frame"))
    }

    /// Reads the frame at the front of `bytes` and gives its size, or `None` if it is incomplete.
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
            language: header.language(),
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
    pub fn encode(&self, binary: bool) -> Result<Vec<u8>, Refusal> {
        let format = if binary { Format::Binary } else { Format::Json };
        let head = match self.kind {
            Kind::Response => Head::response(format, self.code, self.opaque),
            _ => Head::request(format, self.code, self.opaque).oneway(self.is_oneway()),
        };
        let head = head.sender(self.language, self.version);
        let mut bytes = Vec::with_capacity(self.body.len() + 320);
        let mut writer = FrameWriter::new(&mut bytes, head.remark(&self.remark));
        for (name, value) in &self.fields {
            writer.field(name, value);
        }
        writer.body(&self.body);
        writer.finish().map_err(unreadable)?;
        Ok(bytes)
    }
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
