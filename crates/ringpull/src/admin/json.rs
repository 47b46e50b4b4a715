//! RocketMQ's JSON as a [`Value`], for the rare replies that have no streaming reader.
//!
//! `serde_json` cannot parse it itself, since brokers write bare numbers and whole objects as keys.

use ringpull_core::unstable::wire::Error;
use ringpull_core::unstable::wire::json::{Token, Tokenizer};
use serde_json::Value;

/// Bounds the tree, whose nodes are far larger than their text.
const MAX_NODES: usize = 1 << 20;

/// A map with objects for keys becomes a list of `[key, value]` pairs. Numbers other than integers,
/// which nothing reads, become null.
pub(super) fn parse(mut input: &[u8]) -> Result<Value, Error> {
    let mut tokenizer = Tokenizer::new();
    // The children of each open container. In a map, keys and values alternate.
    let mut open: Vec<Vec<Value>> = Vec::new();
    for _ in 0..MAX_NODES {
        let value = match tokenizer.next(&mut input)?.ok_or(Error::JsonTruncated)? {
            Token::ObjectStart | Token::KeyStart | Token::ArrayStart => {
                open.push(Vec::new());
                continue;
            }
            Token::ArrayEnd => open.pop().into(),
            Token::ObjectEnd | Token::KeyEnd => map(open.pop().unwrap_or_default()),
            Token::Key(text) | Token::String(text) => text.to_string().into(),
            Token::Number(text) => text.number().into(),
            Token::Bool(value) => value.into(),
            Token::Null => Value::Null,
        };
        match open.last_mut() {
            Some(children) => children.push(value),
            None => return Ok(value),
        }
    }
    Err(Error::Full)
}

fn map(halves: Vec<Value>) -> Value {
    let has_text_keys = halves.iter().step_by(2).all(Value::is_string);
    let mut halves = halves.into_iter();
    let pairs = std::iter::from_fn(|| halves.next().zip(halves.next()));
    match has_text_keys {
        true => pairs
            .map(|(key, value)| (text(&key).to_owned(), value))
            .collect(),
        false => pairs.map(|(key, value)| vec![key, value]).collect(),
    }
}

/// What is missing reads as empty.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const TEXT: &[u8] = br#"{"t":{{"id":1}:{"on":true}},"l":["\u00e9",null]}"#;

    #[test]
    fn objects_serve_as_keys() {
        let json = parse(TEXT).unwrap();
        assert_eq!(
            json,
            json!({"t": [[{"id": 1}, {"on": true}]], "l": ["é", null]})
        );
        assert_eq!(items(&json["none"]["deeper"]).count(), 0);
    }

    #[test]
    fn truncation_and_deep_nesting_are_errors() {
        assert!((0..TEXT.len()).all(|len| parse(&TEXT[..len]).is_err()));
        assert!(parse(("[".repeat(1000) + &"]".repeat(1000)).as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_gives_an_error_or_no_more_entries(at in 0..TEXT.len(), byte: u8) {
            let mut bytes = TEXT.to_vec();
            bytes[at] = byte;
            let json = parse(&bytes).unwrap_or_default();
            prop_assert!(json.as_object().is_none_or(|entries| entries.len() <= 2));
        }
    }
}
