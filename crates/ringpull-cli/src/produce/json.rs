//! A message from a line of JSON, as `consume` and `tail` print it.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use ringpull_core::unstable::wire::property;
use serde_json::{Map, Value};

use crate::connect::BODY_BYTES_MAX;

/// JSON may take six bytes for each of a body's, and of the properties'.
pub(super) const LINE_BYTES_MAX: usize = 6 * (BODY_BYTES_MAX + (128 << 10));
/// A parsed value takes up to a hundred times its text. A message that brokers take has under 50,000.
const VALUES_MAX: usize = 100_000;
/// Bounds the warnings, and what is kept to give each once.
const WARNINGS_MAX: usize = 16;

/// What we print of a stored message, and a copy does not take over.
const DESCRIPTIVE_FIELDS: [&str; 8] = [
    "topic",
    "offset",
    "id",
    "reconsume_times",
    "born_ms",
    "store_ms",
    "first_topic",
    "redriven",
];

/// RocketMQ's own properties. They tell of the original's way, and would misdirect a copy.
const SYSTEM_PROPERTIES: &[&str] = &[
    property::UNIQ_KEY,
    property::DELAY,
    property::RETRY_TOPIC,
    property::ORIGIN_MESSAGE_ID,
    property::ORIGIN,
    property::REAL_TOPIC,
    property::TRANSACTION,
    "1ST_POP_TIME",
    "BORN_TIMESTAMP",
    "CHECK_IMMUNITY_TIME_IN_SECONDS",
    "CLUSTER",
    "CONSUME_START_TIME",
    "DLQ_ORIGIN_MESSAGE_ID",
    "DLQ_ORIGIN_TOPIC",
    "DUP_INFO",
    "INNER_BASE",
    "INNER_MULTI_DISPATCH",
    "INNER_MULTI_QUEUE_OFFSET",
    "INNER_NUM",
    "MAX_OFFSET",
    "MAX_RECONSUME_TIMES",
    "MIN_OFFSET",
    "MSG_REGION",
    "PGROUP",
    "POP_CK",
    "POP_CK_OFFSET",
    "REAL_QID",
    "RECONSUME_TIME",
    "TIMER_DELAY_LEVEL",
    property::TIMER_DELAY_MS,
    property::TIMER_DELAY_SEC,
    property::TIMER_DELIVER_MS,
    "TIMER_DEL_UNIQKEY",
    "TIMER_DEQUEUE_MS",
    "TIMER_ENQUEUE_MS",
    "TIMER_OUT_MS",
    "TIMER_ROLL_TIMES",
    "TRACE_ON",
    "TRANSACTION_CHECK_TIMES",
    "TRAN_PREPARED_QUEUE_OFFSET",
    "WAIT",
    "__BORNHOST",
    "__CRC32#",
    "__transactionId__",
];

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Parsed {
    pub(super) body: Vec<u8>,
    pub(super) tag: String,
    /// Separated by spaces.
    pub(super) keys: String,
    pub(super) properties: BTreeMap<String, String>,
    /// The broker and the queue id that it came from.
    pub(super) source: Option<(String, u32)>,
}

#[derive(Default)]
pub(super) struct Parser {
    warned: BTreeSet<String>,
}

impl Parser {
    pub(super) fn parse(&mut self, line: &[u8]) -> Result<Parsed, String> {
        if line.len() > LINE_BYTES_MAX {
            return Err(format!("it is over {LINE_BYTES_MAX} bytes"));
        }
        if line.len() > VALUES_MAX && count_values(line) > VALUES_MAX {
            return Err(format!(
                "it has over {VALUES_MAX} values; a body goes in a string"
            ));
        }
        let mut object: Map<String, Value> = serde_json::from_slice(line).map_err(|error| {
            let place = format!(" at line {} column", error.line());
            let cause = error.to_string().replace(&place, " at column");
            let hint = if line.trim_ascii() == b"{" {
                "; jq needs -c"
            } else {
                ""
            };
            format!("expected one JSON object on each line: {cause}{hint}")
        })?;
        let mut take = |name: &str| object.remove(name);
        let body = match [take("body"), take("body_base64")].map(|it| it.filter(|it| !it.is_null()))
        {
            [Some(Value::String(text)), None] => text.into_bytes(),
            [None, Some(Value::String(text))] => (STANDARD.decode(text))
                .map_err(|cause| format!("\"body_base64\" is not Base64: {cause}"))?,
            _ => return Err("expected a string in either \"body\" or \"body_base64\"".into()),
        };
        if body.is_empty() {
            return Err("the body is empty, which brokers refuse".into());
        }
        let mut properties = self.properties(take("properties"))?;
        let (old_tag, old_keys) = (
            properties.remove(property::TAGS),
            properties.remove(property::KEYS),
        );
        // The fields come first, so that `jq '.tag = "x"'` does what it seems to.
        let tag = take("tag").map(|tag| text("\"tag\"", tag)).transpose()?;
        let keys = take("keys").map(keys).transpose()?;
        let source = match (take("broker"), take("queue_id")) {
            (Some(Value::String(broker)), Some(id)) => {
                (id.as_u64()).and_then(|id| Some((broker, id.try_into().ok()?)))
            }
            _ => None,
        };
        for name in object
            .keys()
            .filter(|it| !DESCRIPTIVE_FIELDS.contains(&it.as_str()))
        {
            let name = crate::text::shorten(name, 100);
            self.warn_once(format!(
                "the field {name:?} is ignored; a message has body or body_base64, tag, keys and properties"
            ));
        }
        Ok(Parsed {
            body,
            tag: tag.or(old_tag).unwrap_or_default(),
            keys: keys.or(old_keys).unwrap_or_default(),
            properties,
            source,
        })
    }

    fn properties(&mut self, field: Option<Value>) -> Result<BTreeMap<String, String>, String> {
        let object = match field {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(object)) => object,
            Some(_) => return Err("\"properties\" is not an object".into()),
        };
        let mut properties = BTreeMap::new();
        for (name, value) in object {
            let value = text(&format!("the property {name:?}"), value)?;
            let is_delay = match &*name {
                property::DELAY => value.parse().is_ok_and(|level: u32| level > 0),
                name => name.starts_with("TIMER_DELAY_") || name == property::TIMER_DELIVER_MS,
            };
            if !SYSTEM_PROPERTIES.contains(&&*name) {
                // Brokers store no empty value.
                properties.extend((!value.is_empty()).then_some((name, value)));
            } else if is_delay {
                self.warn_once(format!(
                    "{name} is not copied, so the messages come at once; --property sets a delay"
                ));
            }
        }
        Ok(properties)
    }

    fn warn_once(&mut self, warning: String) {
        if self.warned.len() < WARNINGS_MAX && !self.warned.contains(&warning) {
            tracing::warn!("{warning}");
            self.warned.insert(warning);
        }
    }
}

/// Roughly, by the punctuation outside strings, since serde_json has no such limit.
fn count_values(line: &[u8]) -> usize {
    let (mut bytes, mut is_in_string, mut count) = (line.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' | b',' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// A fraction is refused, since it would not come out as it was written.
fn text(what: &str, value: Value) -> Result<String, String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text),
        Value::Bool(value) => Ok(value.to_string()),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err(format!("{what} is not a string")),
    }
}

fn keys(value: Value) -> Result<String, String> {
    let Value::Array(keys) = value else {
        return text("\"keys\"", value);
    };
    let keys = keys.into_iter().map(|key| match text("a key", key)? {
        key if key.contains(' ') => Err(format!(
            "the key {key:?} holds a space, which separates keys"
        )),
        key => Ok(key),
    });
    Ok(keys.collect::<Result<Vec<_>, _>>()?.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Parsed, String> {
        Parser::default().parse(line.as_bytes())
    }

    #[test]
    fn fields_come_before_properties_and_the_brokers_own_are_dropped() {
        let properties =
            r#""properties":{"TAGS":"old","KEYS":"k","UNIQ_KEY":"1","DELAY":"3","n":7,"e":""}"#;
        let kept = parse(&format!(r#"{{"body":"x",{properties}}}"#)).unwrap();
        assert_eq!((&*kept.tag, &*kept.keys), ("old", "k"));
        assert_eq!(kept.properties, [("n".into(), "7".into())].into());

        let line = format!(r#"{{"body_base64":"/w==","tag":null,"keys":["a",2],{properties}}}"#);
        let edited = parse(&line).unwrap();
        assert_eq!((&*edited.tag, &*edited.keys), ("", "a 2"));
        assert_eq!(edited.body, [0xff]);
    }

    #[test]
    fn countless_values_are_refused_unless_they_are_in_the_body() {
        let values = format!("[{}0]", r#"{"":0},"#.repeat(VALUES_MAX));
        let error = parse(&format!(r#"{{"body":"x","more":{values}}}"#)).unwrap_err();
        assert!(error.contains("over 100000 values"), "{error}");

        let line = serde_json::json!({ "body": format!("\"{values}") }).to_string();
        assert_eq!(parse(&line).unwrap().body.len(), values.len() + 1);
    }

    #[test]
    fn each_mistake_is_named() {
        for (line, cause) in [
            ("plain text", "one JSON object"),
            ("{", "jq needs -c"),
            ("[1]", "one JSON object"),
            (r#"{"body":"a"} {"body":"b"}"#, "at column 14"),
            ("{}", "either \"body\""),
            (r#"{"body":{"a":1}}"#, "expected a string"),
            (r#"{"body":"a","body_base64":"YQ=="}"#, "either"),
            (r#"{"body":""}"#, "empty"),
            (r#"{"body_base64":"*"}"#, "not Base64"),
            (r#"{"body":"a","keys":["b c"]}"#, "\"b c\" holds a space"),
            (r#"{"body":"a","properties":{"p":1.10}}"#, "\"p\" is not"),
        ] {
            let error = parse(line).unwrap_err();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
