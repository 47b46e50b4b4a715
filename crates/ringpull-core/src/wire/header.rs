use super::{
    Error, Format, HAS_OS, Str,
    cursor::Cursor,
    json::{Token, Tokenizer},
};

pub(super) const RESPONSE_FLAG: i32 = 1;
pub(super) const ONEWAY_FLAG: i32 = 2;

/// The language that a peer says it is written in, by its code in a binary header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language(pub u8);

impl Language {
    /// Brokers, name servers and the Java client.
    pub const JAVA: Self = Self(0);
    /// Any language without a code, and a header that names none.
    pub const OTHER: Self = Self(7);
    /// This crate.
    pub const RUST: Self = Self(12);

    const NAMES: [&str; 14] = [
        "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO",
        "PHP", "OMS", "RUST", "NODE_JS",
    ];

    /// The language of the header's sender.
    pub fn of(header: &Header<'_>) -> Self {
        header.language
    }

    /// The name in a JSON header.
    pub fn name(self) -> &'static str {
        Self::NAMES.get(usize::from(self.0)).unwrap_or(&"OTHER")
    }

    fn from_name(name: Str<'_>) -> Self {
        let code = Self::NAMES.iter().position(|known| name.is(known));
        code.map_or(Self::OTHER, |code| Self(code as u8))
    }
}

/// A frame's header in either format. Its fields are checked once and read on demand.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    format: Format,
    language: Language,
    code: i32,
    version: i32,
    opaque: i32,
    flag: i32,
    remark: Str<'a>,
    fields: &'a [u8],
}

impl<'a> Header<'a> {
    /// Reads the header that fills `bytes`. Keys that a JSON header leaves out read as zero.
    pub fn parse(format: Format, bytes: &'a [u8]) -> Result<Self, Error> {
        match format {
            Format::Binary => Self::parse_binary(Cursor(bytes)).ok_or(Error::HeaderTruncated),
            Format::Json => Self::parse_json(bytes),
        }
    }

    fn parse_binary(mut bytes: Cursor<'a>) -> Option<Self> {
        let header = Self {
            format: Format::Binary,
            code: i16::from_be_bytes(bytes.array()?).into(),
            language: Language(u8::from_be_bytes(bytes.array()?)),
            version: i16::from_be_bytes(bytes.array()?).into(),
            opaque: bytes.i32()?,
            flag: bytes.i32()?,
            remark: Str::new(bytes.bytes32()?, false),
            fields: bytes.bytes32()?,
        };
        let mut fields = Cursor(header.fields);
        while !fields.0.is_empty() {
            fields.bytes16()?;
            fields.bytes32()?;
        }
        Some(header)
    }

    fn parse_json(mut bytes: &'a [u8]) -> Result<Self, Error> {
        let mut header = Self {
            format: Format::Json,
            language: Language::OTHER,
            code: 0,
            version: 0,
            opaque: 0,
            flag: 0,
            remark: Str::default(),
            fields: &[],
        };
        let mut tokens = Tokenizer::new();
        if !matches!(tokens.next(&mut bytes)?, Some(Token::ObjectStart)) {
            return Err(Error::NotAnObject);
        }
        let mut key = Str::default();
        loop {
            let before = bytes;
            let Some(token) = tokens.next(&mut bytes)? else {
                return tokens
                    .is_complete()
                    .then_some(header)
                    .ok_or(Error::JsonTruncated);
            };
            match (tokens.depth(), token) {
                (1, Token::Key(name)) => key = name,
                (1, Token::KeyEnd) => key = Str::default(),
                (1, Token::String(value) | Token::Number(value)) => header.set(key, value)?,
                (2, Token::ObjectStart) if key.is("extFields") => {
                    // From the brace on: `Fields` stops at its partner.
                    header.fields = before
                        .get(before.len() - bytes.len() - 1..)
                        .unwrap_or_default();
                }
                _ => {}
            }
        }
    }

    fn set(&mut self, key: Str<'a>, value: Str<'a>) -> Result<(), Error> {
        const NAMES: [&str; 4] = ["code", "flag", "opaque", "version"];
        if let Some(index) = NAMES.iter().position(|name| key.is(name)) {
            let numbers = [
                &mut self.code,
                &mut self.flag,
                &mut self.opaque,
                &mut self.version,
            ];
            *numbers[index] = value.required_number()?;
        } else if key.is("remark") {
            self.remark = value;
        } else if HAS_OS && key.is("language") {
            self.language = Language::from_name(value);
        }
        Ok(())
    }

    /// How the header was serialized.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The request or response [code](super::code).
    pub fn code(&self) -> i32 {
        self.code
    }

    /// The id of the request, which its response repeats.
    pub fn opaque(&self) -> i32 {
        self.opaque
    }

    /// The sender's release, as a position in RocketMQ's list of versions.
    pub fn version(&self) -> i32 {
        self.version
    }

    /// Whether the frame answers a request.
    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE_FLAG != 0
    }

    /// Whether the frame is a request that must not be answered.
    pub fn is_oneway(&self) -> bool {
        self.flag & ONEWAY_FLAG != 0
    }

    /// The sender's comment, or empty text.
    pub fn remark(&self) -> Str<'a> {
        self.remark
    }

    /// The names and values of the fields, in the order sent.
    pub fn fields(&self) -> Fields<'a> {
        Fields {
            rest: self.fields,
            json: (self.format == Format::Json).then(Tokenizer::new),
        }
    }

    /// The value of a field. If it was sent twice, the last one.
    pub fn field(&self, name: &str) -> Option<Str<'a>> {
        self.fields()
            .filter(|(key, _)| key.is(name))
            .last()
            .map(|(_, value)| value)
    }

    /// The value of a field that holds an integer.
    pub fn number(&self, name: &str) -> Option<i64> {
        self.field(name)?.number()
    }
}

/// The fields of a [`Header`]. JSON nulls and empty binary values count as absent.
#[derive(Clone, Debug)]
pub struct Fields<'a> {
    rest: &'a [u8],
    json: Option<Tokenizer>,
}

impl<'a> Iterator for Fields<'a> {
    type Item = (Str<'a>, Str<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let Some(tokens) = &mut self.json else {
            let mut rest = Cursor(self.rest);
            loop {
                let (name, value) = (rest.bytes16()?, rest.bytes32()?);
                if !value.is_empty() {
                    self.rest = rest.0;
                    return Some((Str::new(name, false), Str::new(value, false)));
                }
            }
        };
        let mut name = None;
        while !tokens.is_complete() {
            let token = tokens.next(&mut self.rest).ok()??;
            if let (Some(name), Some(value)) = (name, token.scalar()) {
                return Some((name, value));
            }
            name = match token {
                Token::Key(key) if tokens.depth() == 1 => Some(key),
                _ => None,
            };
        }
        None
    }
}
