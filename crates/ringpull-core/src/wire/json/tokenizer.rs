use crate::wire::target::find_either;
use crate::wire::{Error, Str, cursor::Cursor, string::escape_unit};

/// How many containers may be open at once.
pub const MAX_DEPTH: usize = 32;

/// One step through a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// The `{` of a value.
    ObjectStart,
    /// The `}` of a value.
    ObjectEnd,
    /// `[`.
    ArrayStart,
    /// `]`.
    ArrayEnd,
    /// The `{` of an object that serves as a key.
    KeyStart,
    /// The `}` of an object that serves as a key. Its value comes next.
    KeyEnd,
    /// A key, quoted or bare.
    Key(Str<'a>),
    /// A quoted value.
    String(Str<'a>),
    /// A number as written. [`Str::number`] reads it if it is an integer.
    Number(Str<'a>),
    /// `true` or `false`.
    Bool(bool),
    /// `null`.
    Null,
}

impl<'a> Token<'a> {
    /// The text of a string, number or boolean.
    #[inline]
    pub fn scalar(self) -> Option<Str<'a>> {
        match self {
            Self::String(text) | Self::Number(text) => Some(text),
            Self::Bool(value) => Some(if value { "true" } else { "false" }.into()),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    Value,
    ValueOrEnd,
    Key,
    KeyOrEnd,
    Colon,
    CommaOrEnd,
    Nothing,
}

/// A [streaming](crate::wire#streaming) pull parser for one document.
///
/// Each string or number must fit the caller's buffer whole.
#[derive(Clone, Debug, Default)]
pub struct Tokenizer {
    /// One bit for each open container, innermost lowest: it is an object.
    objects: u32,
    /// Likewise: it serves as a key.
    keys: u32,
    depth: u8,
    expect: Expect,
}

impl Tokenizer {
    /// Starts a document.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many containers are open.
    #[inline]
    pub fn depth(&self) -> usize {
        self.depth.into()
    }

    /// Whether the document has ended. Only white space may follow.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.expect == Expect::Nothing
    }

    /// Takes the next token from `input`, or `None` if it holds no whole token.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Token<'a>>, Error> {
        use Expect::{Colon, CommaOrEnd, Key, KeyOrEnd, Value, ValueOrEnd};
        while let Some((&byte, rest)) = input.split_first() {
            let in_object = self.objects & 1 != 0;
            let (token, rest) = match (byte, self.expect) {
                (b' ' | b'\t' | b'\n' | b'\r', _) => (None, rest),
                (b':', Colon) => {
                    self.expect = Value;
                    (None, rest)
                }
                (b',', CommaOrEnd) => {
                    self.expect = if in_object { Key } else { Value };
                    (None, rest)
                }
                (b'{', Key | KeyOrEnd) => (Some(self.open(Token::KeyStart)?), rest),
                (b'{', Value | ValueOrEnd) => (Some(self.open(Token::ObjectStart)?), rest),
                (b'[', Value | ValueOrEnd) => (Some(self.open(Token::ArrayStart)?), rest),
                (b'}', KeyOrEnd | CommaOrEnd) if in_object => (Some(self.close()), rest),
                (b']', ValueOrEnd | CommaOrEnd) if !in_object => (Some(self.close()), rest),
                (_, Key | KeyOrEnd | Value | ValueOrEnd) => return self.scalar(input),
                _ => return Err(Error::JsonSyntax(byte)),
            };
            *input = rest;
            if token.is_some() {
                return Ok(token);
            }
        }
        Ok(None)
    }

    fn open(&mut self, token: Token<'static>) -> Result<Token<'static>, Error> {
        if self.depth() == MAX_DEPTH {
            return Err(Error::JsonTooDeep);
        }
        let is_object = !matches!(token, Token::ArrayStart);
        self.depth += 1;
        self.objects = self.objects << 1 | u32::from(is_object);
        self.keys = self.keys << 1 | u32::from(matches!(token, Token::KeyStart));
        self.expect = if is_object {
            Expect::KeyOrEnd
        } else {
            Expect::ValueOrEnd
        };
        Ok(token)
    }

    fn close(&mut self) -> Token<'static> {
        let (is_object, is_key) = (self.objects & 1 != 0, self.keys & 1 != 0);
        self.depth -= 1;
        self.objects >>= 1;
        self.keys >>= 1;
        self.passed(is_key);
        match (is_key, is_object) {
            (true, _) => Token::KeyEnd,
            (false, true) => Token::ObjectEnd,
            (false, false) => Token::ArrayEnd,
        }
    }

    /// Notes the end of a key or a value.
    #[inline]
    fn passed(&mut self, is_key: bool) {
        self.expect = match (is_key, self.depth) {
            (true, _) => Expect::Colon,
            (false, 0) => Expect::Nothing,
            (false, _) => Expect::CommaOrEnd,
        };
    }

    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    fn scalar<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Token<'a>>, Error> {
        let is_key = matches!(self.expect, Expect::Key | Expect::KeyOrEnd);
        let (token, rest) = if let [b'"', inside @ ..] = *input {
            let Some((text, rest)) = quoted(inside)? else {
                return Ok(None);
            };
            (
                if is_key {
                    Token::Key(text)
                } else {
                    Token::String(text)
                },
                rest,
            )
        } else {
            let ends_word = |byte: &u8| {
                !byte.is_ascii_alphanumeric() && !matches!(byte, b'+' | b'-' | b'.' | b'_')
            };
            let end = input.iter().position(ends_word);
            let Some((word, rest)) = end.and_then(|end| input.split_at_checked(end)) else {
                return Ok(None);
            };
            let token = match word {
                [_, ..] if is_key => Token::Key(Str::new(word, false)),
                b"true" => Token::Bool(true),
                b"false" => Token::Bool(false),
                b"null" => Token::Null,
                [b'-' | b'0'..=b'9', ..] => Token::Number(Str::new(word, false)),
                _ => {
                    return Err(Error::JsonSyntax(
                        input.first().copied().unwrap_or_default(),
                    ));
                }
            };
            (token, rest)
        };
        *input = rest;
        self.passed(is_key);
        Ok(Some(token))
    }
}

/// Splits what follows an opening quote into the string and what follows its closing quote.
#[inline]
fn quoted(inside: &[u8]) -> Result<Option<(Str<'_>, &[u8])>, Error> {
    let mut rest = Cursor(inside);
    let mut escaped = false;
    while let Some(at) = find_either(b'"', b'\\', rest.0) {
        rest.take(at);
        let len = inside.len() - rest.0.len();
        if rest.array() == Some([b'"']) {
            return Ok(inside
                .get(..len)
                .map(|raw| (Str::new(raw, escaped), rest.0)));
        }
        escaped = true;
        if escape_unit(&mut rest)?.is_none() {
            break;
        }
    }
    Ok(None)
}
