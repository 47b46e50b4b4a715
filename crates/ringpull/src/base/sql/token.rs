//! The tokens of an SQL92 filter. They are cut one at a time, since a broker does not look at what
//! lies beyond the token that ends the condition.

use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, eof, opt, repeat};
use winnow::error::EmptyError;
use winnow::token::{one_of, take_till, take_until, take_while};
use winnow::{Parser, Result};

const KEYWORDS: [&str; 12] = [
    "AND",
    "BETWEEN",
    "CONTAINS",
    "ENDSWITH",
    "FALSE",
    "IN",
    "IS",
    "NOT",
    "NULL",
    "OR",
    "STARTSWITH",
    "TRUE",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    /// An operator, or a keyword in capitals.
    Symbol(&'a str),
    Name,
    Text,
    Integer(&'a str),
    Decimal(f64),
    End,
}

pub(super) struct Tokens<'a> {
    /// It begins with a token, or with a mistake.
    rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub(super) fn new(mut rest: &'a str) -> Self {
        skip_blanks(&mut rest);
        Self { rest }
    }

    pub(super) fn rest(&self) -> &'a str {
        self.rest
    }

    pub(super) fn peek(&self) -> Result<Token<'a>, &'static str> {
        token(&mut { self.rest }).map_err(|_| match self.rest.chars().next() {
            Some('!') => "write <> for !=",
            Some('"') => "text goes in single quotes",
            Some('\'') => "a quote is not closed",
            Some('&' | '|') => "write AND and OR",
            _ => "this character cannot be used",
        })
    }

    /// Passes the token that `peek` gave.
    pub(super) fn advance(&mut self) {
        let _ = token(&mut self.rest);
        skip_blanks(&mut self.rest);
    }

    /// Passes the next token if it is this symbol, and returns whether it was.
    pub(super) fn accept(&mut self, symbol: &str) -> Result<bool, &'static str> {
        self.accept_any(&[symbol])
    }

    pub(super) fn accept_any(&mut self, symbols: &[&str]) -> Result<bool, &'static str> {
        let is_next = matches!(self.peek()?, Token::Symbol(next) if symbols.contains(&next));
        if is_next {
            self.advance();
        }
        Ok(is_next)
    }
}

fn skip_blanks(input: &mut &str) {
    const LINE_ENDS: [char; 2] = ['\n', '\r'];
    let blank = alt((
        one_of([' ', '\t', '\n', '\r', '\x0c']).void(),
        ("--", take_till(0.., LINE_ENDS), one_of(LINE_ENDS)).void(),
        ("/*", take_until(0.., "*/"), "*/").void(),
    ));
    let _: Result<(), EmptyError> = repeat(0.., blank).parse_next(input);
}

fn token<'a>(input: &mut &'a str) -> Result<Token<'a>, EmptyError> {
    let exponent = || (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
    let decimal = alt((
        (digit1, '.', digit0, opt(exponent())).void(),
        ('.', digit1, opt(exponent())).void(),
        (digit1, exponent()).void(),
    ));
    let long = (one_of('1'..='9'), digit0, opt(one_of(['l', 'L'])));
    let integer = alt(("0", long.take())).map(|it: &str| it.trim_end_matches(['l', 'L']));
    let is_in_name = |char: char| char.is_ascii_alphanumeric() || matches!(char, '_' | '$');
    let word = take_while(1.., is_in_name).map(|word: &str| {
        let keyword = KEYWORDS.iter().find(|it| it.eq_ignore_ascii_case(word));
        keyword.map_or(Token::Name, |keyword| Token::Symbol(keyword))
    });
    // A quote within text is doubled, which looks like one text right behind another.
    let text = repeat(1.., ('\'', take_till(0.., '\''), '\'')).map(|()| Token::Text);
    let single = one_of(['=', '<', '>', '(', ')', ',', '+', '-']).take();
    alt((
        decimal.take().parse_to().map(Token::Decimal),
        integer.map(Token::Integer),
        word,
        text,
        alt(("<>", "<=", ">=", single)).map(Token::Symbol),
        eof.value(Token::End),
    ))
    .parse_next(input)
}
