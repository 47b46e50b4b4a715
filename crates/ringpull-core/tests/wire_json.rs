//! The JSON dialect against `serde_json`, and the readers of bodies.

mod wire_support;

use proptest::{collection::vec, prelude::*};
use ringpull_core::unstable::wire::json::{Token, Tokenizer, Writer};
use ringpull_core::unstable::wire::{Error, FactReader, MembersReader, Str, TopicKind};
use serde_json::Value;
use wire_support::{
    Buffer, damaged,
    invariants::{self, Outcome},
    seeded, text,
};

const ROUTE: &str = r#"{"brokerDatas":[{"brokerAddrs":{"0":"[::1]:10911","1":"0:0:0:0:0:0:0:1:10921"},
    "brokerName":"b","cluster":"c"}],"filterServerTable":{},
    "queueDatas":[{"brokerName":"b","perm":6,"readQueueNums":8,"topicSysFlag":0,"writeQueueNums":4}]}"#;
const BARE_ROUTE: &str = r#"{"x":{"brokerDatas":[{"brokerName":"no"}]},"brokerDatas":[{"brokerName":"\u0062",
    "more":{"brokerName":"no","deep":[[[{"perm":1}]]]},"zoneName":null,"enableActingMaster":false,
    "brokerAddrs":{0:"\u005b::1]:10911",1:"0:0:0:0:0:0:0:1:10921"}}],"rate":-1.5E3,
    "queueDatas":[{"writeQueueNums":4,"readQueueNums":8,"perm":6,"brokerName":"b"}]}"#;
const CLUSTER: &str = r#"{"brokerAddrTable":{"perm":{"brokerAddrs":{0:"h:1"},"brokerName":"perm"}},
    "clusterAddrTable":{"c":["perm"]}}"#;
const MEMBERS: &str = r#"{"other":["no"],"consumerIdList":["10.0.0.1@a","主机@\ud83d\ude00"]}"#;
const LOCKS: &str =
    r#"{"lockOKMQSet":[{"brokerName":"b","queueId":0,"topic":"T"},{"queueId":1}],"x":[{}]}"#;
const RESET_MAP: &str = r#"{"offsetTable":{{"brokerName":"b","queueId":0,"topic":"T"}:123,
    {"topic":"U","queueId":7,"brokerName":"c"}:0}}"#;
const RESET_LIST: &str = r#"{"offsetTable":[{"brokerName":"b","offset":123,"queueId":0,"topic":"T"},
    {"offset":0,"topic":"U","queueId":7,"brokerName":"c"}]}"#;
const STATS: &str = r#"{"consumeTps":0.0,"offsetTable":{{"brokerName":"b","queueId":1,"topic":"T"}:
    {"brokerOffset":9,"consumerOffset":5,"lastTimestamp":77,"pullOffset":6}}}"#;
const CONNECTIONS: &str = r#"{"connectionSet":[{"clientId":"c"}],"subscriptionTable":{
    "topic":{"codeSet":[97],"subString":"a > 1","expressionType":"SQL92","subVersion":3,"topic":"topic"},
    "%RETRY%g":{"subString":"*","tagsSet":[]}}}"#;
const BODIES: &[&str] = &[
    ROUTE,
    BARE_ROUTE,
    CLUSTER,
    MEMBERS,
    LOCKS,
    RESET_MAP,
    RESET_LIST,
    STATS,
    CONNECTIONS,
];

#[track_caller]
fn assert_reads(read: fn(&[u8]) -> Outcome, body: &str, items: &[&str]) {
    let (seen, end) = read(body.as_bytes());
    assert_eq!(seen, items);
    assert_eq!(end, Ok(true));
    assert_eq!(read(&body.as_bytes()[..body.len() - 1]).1, Ok(false));
}

#[test]
fn a_route_is_the_same_with_bare_keys_other_order_and_unknown_fields() {
    for body in [ROUTE, BARE_ROUTE] {
        assert_reads(
            invariants::route,
            body,
            &[
                r#"Address { replica: 0, address: "[::1]:10911" }"#,
                r#"Address { replica: 1, address: "0:0:0:0:0:0:0:1:10921" }"#,
                r#"Broker { name: "b" }"#,
                r#"Queues { broker: "b", read: 8, write: 4, perm: 6 }"#,
            ],
        );
    }
}

#[test]
fn a_cluster_lists_its_brokers() {
    let items = [
        r#"Address { replica: 0, address: "h:1" }"#,
        r#"Broker { name: "perm" }"#,
    ];
    assert_reads(invariants::route, CLUSTER, &items);
}

#[test]
fn both_forms_of_a_reset_agree() {
    for body in [RESET_MAP, RESET_LIST] {
        assert_reads(
            invariants::reset,
            body,
            &[
                r#"ResetItem { topic: "T", broker: "b", queue_id: 0, offset: 123 }"#,
                r#"ResetItem { topic: "U", broker: "c", queue_id: 7, offset: 0 }"#,
            ],
        );
    }
}

#[test]
fn members_and_subscriptions_are_read() {
    assert_reads(
        invariants::members,
        MEMBERS,
        &[r#""10.0.0.1@a""#, r#""主机@😀""#],
    );
    assert_reads(
        invariants::subscriptions,
        CONNECTIONS,
        &[
            r#"Subscription { topic: "topic", expression: "a > 1", sql: true, version: 3 }"#,
            r#"Subscription { topic: "%RETRY%g", expression: "*", sql: false, version: 0 }"#,
        ],
    );
}

#[test]
fn bad_bodies_name_their_cause() {
    let route = |body: &str| invariants::route(body.as_bytes()).1;
    assert_eq!(route("[]"), Err(Error::NotAnObject));
    assert_eq!(
        route(r#"{"queueDatas":[{"brokerName":"b"},{"perm":6}]}"#),
        Err(Error::IncompleteEntry)
    );
    assert_eq!(
        route(&ROUTE.replace(":8,", ":4294967296,")),
        Err(Error::BadNumber)
    );
    assert_eq!(
        route(&ROUTE.replace("\"b\"", &format!("{:?}", "b".repeat(65)))),
        Err(Error::Full)
    );
    let reset = |body: String| invariants::reset(body.as_bytes()).1;
    assert_eq!(reset(RESET_MAP.replace("123", "-1")), Err(Error::BadNumber));
    assert_eq!(
        reset(RESET_LIST.replace("\"offset\":0,", "")),
        Err(Error::IncompleteEntry)
    );
    let refused = MembersReader::default().feed(&mut MEMBERS.as_bytes(), |_| Err(Error::Full));
    assert_eq!(refused, Err(Error::Full));
}

#[test]
fn bad_syntax_names_its_cause() {
    let end = |json: &str| invariants::json(json.as_bytes()).1;
    for (json, byte) in [
        ("[1,]", b']'),
        ("[}", b'}'),
        ("{]", b']'),
        ("{1}", b'}'),
        ("[1 2]", b'2'),
        ("[nil]", b'n'),
        ("{[", b'['),
    ] {
        assert_eq!(end(json), Err(Error::JsonSyntax(byte)), "{json}");
    }
    assert_eq!(end(r#""\x""#), Err(Error::JsonEscape));
    assert_eq!(end(r#""\u12g4""#), Err(Error::JsonEscape));
    assert_eq!(end(&("[".repeat(32) + &"]".repeat(32))), Ok(true));
    assert_eq!(end(&"[".repeat(33)), Err(Error::JsonTooDeep));
}

fn string(mut json: &[u8]) -> Str<'_> {
    Tokenizer::new()
        .next(&mut json)
        .unwrap()
        .unwrap()
        .scalar()
        .unwrap()
}

#[test]
fn strings_resolve_escapes_and_replace_what_is_invalid() {
    let escaped = string(br#""a\/\ud83d\ude00\ud83d\n\ude00""#);
    assert!(escaped.is("a/😀\u{FFFD}\n\u{FFFD}") && escaped.as_str().is_none());
    assert!(escaped.contains("/😀") && !escaped.contains("ud83d"));
    assert_eq!(
        string(b"\"a\xff\xe4\xb8z\"").to_string(),
        "a\u{FFFD}\u{FFFD}z"
    );
    assert_eq!(string(br#""\u002d12""#).number(), Some(-12));
    for text in [
        "",
        "-",
        "1 ",
        "1.0",
        "9223372036854775808",
        "-9223372036854775809",
        "99999999999999999999",
    ] {
        assert_eq!(Str::from(text).number(), None, "{text}");
    }
    assert_eq!(Str::from("-9223372036854775808").number(), Some(i64::MIN));
}

#[test]
fn the_writer_makes_keys_of_objects_and_numbers() {
    let mut out = Buffer::new();
    let mut json = Writer::new(&mut out);
    json.begin_object()
        .begin_object()
        .member("a", "\"\x01")
        .end_object()
        .colon()
        .bool(true);
    json.number(0).colon().raw("1.5").end_object();
    json.finish().unwrap();
    assert_eq!(&*out, br#"{{"a":"\"\u0001"}:true,0:1.5}"#);
}

fn document() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    let value = leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    });
    value.prop_map(|value| vec![value].into())
}

/// Passes a document through the tokenizer and the writer.
fn rewrite(mut input: &[u8]) -> Buffer {
    let (mut tokens, mut out) = (Tokenizer::new(), Buffer::new());
    let mut json = Writer::new(&mut out);
    while let Some(token) = tokens.next(&mut input).unwrap() {
        match token {
            Token::ObjectStart | Token::KeyStart => json.begin_object(),
            Token::ObjectEnd => json.end_object(),
            Token::KeyEnd => json.end_object().colon(),
            Token::ArrayStart => json.begin_array(),
            Token::ArrayEnd => json.end_array(),
            Token::Key(key) => json.key(&key.to_string()),
            Token::String(text) => json.string(&text.to_string()),
            Token::Number(number) => json.number(number.number().unwrap()),
            Token::Bool(value) => json.bool(value),
            Token::Null => json.raw("null"),
        };
    }
    json.finish().unwrap();
    out
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn standard_json_survives_reading_and_writing(value in document()) {
        for written in [format!("{value}"), format!("{value:#}")] {
            prop_assert_eq!(invariants::json(written.as_bytes()).1, Ok(true));
            prop_assert_eq!(&serde_json::from_slice::<Value>(&rewrite(written.as_bytes())).unwrap(), &value);
        }
    }

    #[test]
    fn damaged_json_is_refused_only_if_serde_refuses_it(
        bytes in damaged(document().prop_map(|value| value.to_string().into_bytes())),
    ) {
        let (_, end) = invariants::json(&bytes);
        prop_assert!(end.is_ok() || serde_json::from_slice::<Value>(&bytes).is_err());
    }

    #[test]
    fn damaged_bodies_keep_the_invariants(bytes in damaged(prop::sample::select(BODIES).prop_map(Vec::from))) {
        invariants::bodies(&bytes);
    }
}

#[test]
fn locks_kinds_of_topics_and_missing_offsets_are_read() {
    let read = |mut reader: FactReader, body: &str| {
        invariants::bodies(body.as_bytes());
        reader.feed(&mut body.as_bytes()).unwrap();
        reader.facts().unwrap()
    };
    let facts = |body: &str| read(FactReader::default(), body);
    assert!(facts(LOCKS).is_locked && !facts(r#"{"lockOKMQSet":[]}"#).is_locked);

    for (attributes, kind) in [
        ("", TopicKind::Plain),
        (r#""queue.type":"SimpleCQ""#, TopicKind::Plain),
        (r#""queue.type":"BatchCQ""#, TopicKind::Batched),
        (
            r#""cleanup.policy":"COMPACTION","queue.type":"BatchCQ""#,
            TopicKind::Compacted,
        ),
    ] {
        let body = format!(r#"{{"attributes":{{{attributes}}},"topicName":"BatchCQ"}}"#);
        assert_eq!(facts(&body).kind, kind);
    }

    let spans = r#"{"consumeTimeSpanSet":[
        {"delayTime":1798610869415,"messageQueue":{"brokerName":"b","queueId":0,"topic":"T"}},
        {"delayTime":555,"messageQueue":{"brokerName":"b","queueId":1,"topic":"T"}}]}"#;
    let offsets = |reader| {
        let facts = read(reader, spans);
        (facts.has_offset, facts.lacks_offset)
    };
    assert_eq!(offsets(FactReader::default()), (true, true));
    assert_eq!(offsets(FactReader::about_queue(0)), (false, true));
    assert_eq!(offsets(FactReader::about_queue(1)), (true, false));
    assert_eq!(offsets(FactReader::about_queue(2)), (false, false));
}
