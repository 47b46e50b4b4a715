//! A tree of RocketMQ's JSON, for the rare replies that have no streaming reader.

use ringpull_core::unstable::wire::json::{Token, Tokenizer};

/// Bounds the tree, whose nodes are far larger than their text.
const NODES_MAX: usize = 1 << 20;

/// A key may be an object, so both halves of an entry are values.
#[derive(Debug, PartialEq)]
pub(super) enum Json {
    Scalar(String),
    List(Vec<Json>),
    Map(Vec<(Json, Json)>),
}

static MISSING: Json = Json::Scalar(String::new());

impl Json {
    pub(super) fn parse(mut input: &[u8]) -> Result<Self, String> {
        let mut tokenizer = Tokenizer::new();
        // The children of each open container.
        let mut open: Vec<Vec<Self>> = Vec::new();
        for _ in 0..NODES_MAX {
            let token = tokenizer.next(&mut input).map_err(|why| why.to_string())?;
            let value = match token.ok_or("its JSON is cut short")? {
                Token::ObjectStart | Token::KeyStart | Token::ArrayStart => {
                    open.push(Vec::new());
                    continue;
                }
                Token::ArrayEnd => Self::List(open.pop().unwrap_or_default()),
                Token::ObjectEnd | Token::KeyEnd => {
                    let mut halves = open.pop().unwrap_or_default().into_iter();
                    Self::Map(std::iter::from_fn(|| halves.next().zip(halves.next())).collect())
                }
                Token::Key(text) => Self::Scalar(text.to_string()),
                other => Self::Scalar(other.scalar().unwrap_or_default().to_string()),
            };
            match open.last_mut() {
                Some(children) => children.push(value),
                None => return Ok(value),
            }
        }
        Err(format!("its JSON has more than {NODES_MAX} parts"))
    }

    /// The value of `key`. What is missing reads as empty.
    pub(super) fn get(&self, key: &str) -> &Self {
        let found = self.entries().iter().find(|(name, _)| name.text() == key);
        found.map_or(&MISSING, |(_, value)| value)
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Scalar(text) => text,
            _ => "",
        }
    }

    pub(super) fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    pub(super) fn entries(&self) -> &[(Self, Self)] {
        match self {
            Self::Map(entries) => entries,
            _ => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: &[u8] = br#"{"t":{{"id":1}:{"on":true}},"l":["\u00e9",null]}"#;

    #[test]
    fn objects_serve_as_keys() {
        let json = Json::parse(TEXT).unwrap();
        let (key, value) = &json.get("t").entries()[0];
        assert_eq!(
            (key.get("id").text(), value.get("on").text()),
            ("1", "true")
        );
        assert_eq!(json.get("l").items()[0].text(), "é");
        assert_eq!(json.get("none").get("deeper").items(), []);
    }

    #[test]
    fn truncation_and_deep_nesting_are_errors() {
        assert!((0..TEXT.len()).all(|len| Json::parse(&TEXT[..len]).is_err()));
        assert!(Json::parse(("[".repeat(1000) + &"]".repeat(1000)).as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_gives_an_error_or_no_more_entries(at in 0..TEXT.len(), byte: u8) {
            let mut bytes = TEXT.to_vec();
            bytes[at] = byte;
            prop_assert!(Json::parse(&bytes).map_or(true, |json| json.entries().len() <= 2));
        }
    }
}
