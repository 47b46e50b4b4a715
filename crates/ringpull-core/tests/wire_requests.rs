//! The fields and bodies of requests, their signatures, and the names and tags in them.

mod wire_support;

use proptest::prelude::*;
use ringpull_core::storage::List;
use ringpull_core::unstable::name::NameError;
use ringpull_core::unstable::wire::*;
use ringpull_core::unstable::{filter, name};
use serde_json::{Value, json};
use wire_support::{Buffer, invariants, seeded};

const TAGGED: Subscription<'_> = Subscription {
    topic: "T",
    expression: "TagA || b",
    sql: false,
    version: 9,
};
const SQL: Subscription<'_> = Subscription {
    expression: "a > 1",
    sql: true,
    ..TAGGED
};
const KEYS: Credentials<'_> = Credentials {
    access_key: "ak",
    secret_key: "secret",
    security_token: None,
};

fn encode(request: Request<'_>, signer: Option<&dyn Signer>) -> Buffer {
    let mut out = Buffer::new();
    request
        .encode(
            Envelope {
                opaque: 5,
                signer,
                ..Envelope::default()
            },
            &mut out,
        )
        .unwrap();
    out
}

fn frame(bytes: &[u8]) -> Frame<'_> {
    Frame::parse(bytes, bytes.len()).unwrap().unwrap().0
}

/// Compares `code name=value ...`, with the separators of properties shown as `:` and `;`.
#[track_caller]
fn assert_header(request: Request<'_>, expected: &str) -> Vec<u8> {
    let bytes = encode(request, None);
    let Frame { header, body } = frame(&bytes);
    let fields = header
        .fields()
        .fold(header.code().to_string(), |all, (name, value)| {
            format!("{all} {name}={value}")
        });
    assert_eq!(fields.replace('\x01', ":").replace('\x02', ";"), expected);
    body.to_vec()
}

#[track_caller]
fn assert_body(request: Request<'_>, code: &str, expected: Value) {
    assert_eq!(
        serde_json::from_slice::<Value>(&assert_header(request, code)).unwrap(),
        expected
    );
}

#[test]
fn a_request_is_binary_rust_475() {
    let expected = b"\0\0\0\x19\x01\0\0\x15\0\x6a\x0c\x01\xdb\0\0\0\x05\0\0\0\0\0\0\0\0\0\0\0\0";
    assert_eq!(&*encode(Request::ClusterInfo, None), expected);
}

#[test]
fn requests_without_a_body_have_their_fields() {
    let (group, topic, queue_id) = ("g", "T", 3);
    let check = |request, expected| assert!(assert_header(request, expected).is_empty());
    check(Request::Route { topic }, "105 topic=T");
    check(
        Request::Unregister {
            client_id: "c",
            group,
        },
        "35 consumerGroup=g clientID=c",
    );
    check(Request::Members { group }, "38 consumerGroup=g");
    check(Request::Connections { group }, "203 consumerGroup=g");
    check(
        Request::ConsumeStats { group, topic: "" },
        "208 consumerGroup=g",
    );
    check(
        Request::MaxOffset { topic, queue_id },
        "30 topic=T queueId=3",
    );
    check(
        Request::MinOffset { topic, queue_id },
        "31 topic=T queueId=3",
    );
    check(
        Request::SearchOffset {
            topic,
            queue_id,
            time_ms: 8,
        },
        "29 topic=T queueId=3 timestamp=8",
    );
    check(
        Request::QueryOffset {
            group,
            topic,
            queue_id,
        },
        "14 consumerGroup=g topic=T queueId=3 setZeroIfNotFound=false",
    );
    check(
        Request::Commit {
            group,
            topic,
            queue_id,
            offset: 7,
        },
        "15 consumerGroup=g topic=T queueId=3 commitOffset=7",
    );
    check(
        Request::SendBack {
            group,
            origin_topic: topic,
            commit_log_offset: 7,
            delay_level: -1,
            max_reconsume_times: 16,
        },
        "36 group=g originTopic=T offset=7 delayLevel=-1 maxReconsumeTimes=16",
    );
    check(
        Request::CreateTopic {
            topic,
            queues: 2,
            attributes: "",
        },
        "17 topic=T defaultTopic=TBW102 readQueueNums=2 writeQueueNums=2 perm=6 \
        topicFilterType=SINGLE_TAG order=false",
    );
}

#[test]
fn a_pull_carries_its_filter_and_never_a_commit() {
    for (subscription, hold_ms, flag, kind) in [(TAGGED, 0, 4, "TAG"), (SQL, 15_000, 6, "SQL92")] {
        let pull = Request::Pull {
            group: "g",
            subscription,
            queue_id: 1,
            offset: 7,
            max_messages: 32,
            hold_ms,
        };
        let expected = format!(
            "11 consumerGroup=g topic=T queueId=1 queueOffset=7 maxMsgNums=32 sysFlag={flag} \
            commitOffset=0 suspendTimeoutMillis={hold_ms} subVersion=9 subscription={} \
            expressionType={kind}",
            subscription.expression
        );
        assert_header(pull, &expected);
    }
}

#[test]
fn an_offset_beyond_63_bits_is_refused() {
    let mut out = Buffer::new();
    let commit = Request::Commit {
        group: "g",
        topic: "T",
        queue_id: 0,
        offset: 1 << 63,
    };
    assert_eq!(
        commit.encode(Envelope::default(), &mut out),
        Err(Error::BadNumber)
    );
    assert!(out.is_empty());
}

#[test]
fn bodies_are_plain_json() {
    let (group, client_id) = ("g", "c\"1");
    let tagged = json!({"topic": "T", "subString": "TagA || b", "expressionType": "TAG",
        "subVersion": 9, "tagsSet": ["TagA", "b"], "codeSet": [2_598_919, 98]});
    let sql = json!({"topic": "T", "subString": "a > 1", "expressionType": "SQL92",
        "subVersion": 9, "tagsSet": [], "codeSet": []});
    assert_body(
        Request::Heartbeat {
            client_id,
            group,
            broadcast: true,
            from: ConsumeFrom::First,
            subscriptions: &[TAGGED, SQL],
        },
        "34",
        json!({"clientID": client_id, "consumerDataSet": [{"groupName": "g",
            "consumeType": "CONSUME_PASSIVELY", "messageModel": "BROADCASTING",
            "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET", "subscriptionDataSet": [tagged, sql]}]}),
    );
    assert_body(
        Request::CheckFilter {
            client_id,
            group,
            subscription: SQL,
        },
        "46",
        json!({"clientId": client_id, "group": "g", "subscriptionData": sql}),
    );
    let (topic, broker, queue_ids) = ("T", "b", (2, 2));
    let queues = [2, 3].map(|id| json!({"topic": "T", "brokerName": "b", "queueId": id}));
    let body = json!({"consumerGroup": "g", "clientId": client_id, "mqSet": queues});
    let locks = Locks {
        group,
        client_id,
        topic,
        broker,
        queue_ids,
    };
    assert_body(Request::Lock(locks), "41", body.clone());
    assert_body(Request::Unlock(locks), "42", body);
}

#[test]
fn a_send_is_single_or_a_batch() {
    for (batch, properties, expected) in [
        (
            false,
            &b"k\x01v"[..],
            "310 i=k:v b=T a=g c=TBW102 d=4 e=1 f=2 g=3 h=4",
        ),
        (true, b"", "320 b=T a=g c=TBW102 d=4 e=1 f=2 g=3 h=4 m=true"),
    ] {
        let properties = Properties::new(properties);
        let send = Request::Send {
            group: "g",
            topic: "T",
            queue_id: 1,
            sys_flag: 2,
            born_ms: 3,
            flag: 4,
            properties,
            body: b"x",
            batch,
        };
        assert_eq!(assert_header(send, expected), b"x");
    }
}

/// Checks the copy of a message with this body and these properties, and returns the copy's body.
fn assert_copy(
    (body, properties): (&[u8], &str),
    adjust: impl Fn(&mut RetryCopy<'_>),
    expected: &str,
) -> Vec<u8> {
    let mut stored = Buffer::new();
    let record = NewRecord {
        born_ms: 8,
        commit_log_offset: 1,
        ..NewRecord::default()
    };
    record.encode(&mut stored).unwrap();
    let properties = properties.replace(':', "\x01").replace(';', "\x02");
    let mut copy = RetryCopy {
        group: "g",
        retry_queue: Some(3),
        origin: Origin {
            topic: "T",
            broker: "b",
            queue_id: 1,
            offset: 40,
            has_offset_id: false,
        },
        content: Some(Content {
            record: Record::parse(&stored).unwrap(),
            flag: 7,
            body,
            properties: Properties::new(properties.as_bytes()),
            sys_flag: 0x1F9,
        }),
        extent: Extent::Whole,
        reconsume_times: 2,
        delay_level: Some(4),
    };
    adjust(&mut copy);
    assert_header(Request::RetryCopy(&copy), expected).to_vec()
}

#[test]
fn a_retry_copy_drops_stale_properties_and_keeps_its_origin() {
    for (before, after) in [
        (
            "",
            "RETRY_TOPIC:T;ORIGIN_MESSAGE_ID:7F000001000000000000000000000001;DELAY:4;",
        ),
        (
            "UNIQ_KEY:u;TRAN_MSG:true;INNER_NUM:2;TIMER_OUT_MS:1;TIMER_NAME:mine;REAL_QID:0",
            "RETRY_TOPIC:T;ORIGIN_MESSAGE_ID:u;DELAY:4;UNIQ_KEY:u;TIMER_NAME:mine;",
        ),
        (
            "DELAY:3;RETRY_TOPIC:first;ORIGIN_MESSAGE_ID:id;REAL_TOPIC:r;",
            "DELAY:4;RETRY_TOPIC:first;ORIGIN_MESSAGE_ID:id;",
        ),
    ] {
        let expected =
            format!("310 i={after} b=%RETRY%g a=g c=TBW102 d=1 e=3 f=257 g=8 h=7 j=2 l=2147483647");
        assert_eq!(assert_copy((b"x", before), |_| {}, &expected), b"x");
    }
}

#[test]
fn a_reduced_copy_keeps_what_fits_and_says_where_the_original_lies() {
    let properties = format!("big:{};UNIQ_KEY:u;TAGS:paid", "x".repeat(32_000));
    let kept = "RINGPULL_ORIGIN:T b 1 40;RETRY_TOPIC:T;ORIGIN_MESSAGE_ID:u;UNIQ_KEY:u;TAGS:paid;";
    for (extent, body, sys_flag, sent) in [
        (Extent::Reduced, "x", 257, "x"),
        (Extent::Reduced, "", 0, "T b 1 40"),
        (Extent::Notice, "x", 0, "T b 1 40"),
    ] {
        let expected =
            format!("310 i={kept} b=%RETRY%g a=g c=TBW102 d=1 e=3 f={sys_flag} g=8 h=7 j=2 l=0");
        let reduce = |copy: &mut RetryCopy<'_>| (copy.extent, copy.delay_level) = (extent, None);
        let body = assert_copy((body.as_bytes(), &properties), reduce, &expected);
        assert_eq!(body, sent.as_bytes());
    }

    let unheld = |copy: &mut RetryCopy<'_>| {
        (copy.extent, copy.delay_level) = (Extent::Notice, None);
        (copy.content, copy.retry_queue) = (None, None);
    };
    let expected = "310 i=RINGPULL_ORIGIN:T b 1 40;RETRY_TOPIC:T; \
        b=%DLQ%g a=g c=TBW102 d=1 e=0 f=0 g=0 h=0 j=2 l=0";
    assert_eq!(assert_copy((b"x", ""), unheld, expected), b"T b 1 40");
}

#[test]
fn the_signature_is_javas() {
    let bytes = encode(Request::Members { group: "g1" }, Some(&KEYS));
    let header = frame(&bytes).header;
    assert_eq!(
        header.field("Signature"),
        Some("gavWyb5whs6Wpxym02tViAJQ2DA=".into())
    );
    assert_eq!(
        (header.field("AccessKey"), header.fields().count()),
        (Some("ak".into()), 3)
    );
    assert!(!format!("{KEYS:?}").contains("secret"));
}

#[test]
fn the_signature_covers_sorted_values_then_the_body_in_either_format() {
    let keys = Credentials {
        security_token: Some("token"),
        ..KEYS
    };
    for format in [Format::Binary, Format::Json] {
        let mut out = Buffer::new();
        out.try_extend(b"earlier").unwrap();
        let mut writer = FrameWriter::new(&mut out, Head::request(format, 1, 1));
        writer.field("z", "\"é").field("a", "1");
        sign_frame(&mut writer, &keys);
        writer.body(b"body");
        writer.finish().unwrap();
        // HMAC-SHA1 of `aktoken1"ébody`, by Python's `hmac`.
        let signature = frame(&out[7..]).header.field("Signature").unwrap();
        assert_eq!(signature.to_string(), "N1dShopiHLiUTEB4AbeW+2W0DL4=");
    }
}

#[test]
fn tags_follow_javas_rules() {
    assert!(filter::matches("*", None) && filter::matches("", Some(b"a")));
    assert!(filter::matches(" a ||\tb||", Some(b"b")) && !filter::matches("a", None));
    assert!(!filter::matches(" * ", Some(b"a")) && filter::matches("a || *", Some(b"*")));
    assert_eq!(
        (filter::java_hash("Aa"), filter::java_hash("BB")),
        (2112, 2112)
    );
    assert!(!filter::matches("Aa", Some(b"BB")));
    assert_eq!(filter::java_hash("😀"), 0xD83D * 31 + 0xDE00);
    assert_eq!(filter::java_hash("polygenelubricants"), i32::MIN);
}

#[test]
fn bad_names_name_their_cause() {
    let long = "t".repeat(128);
    assert_eq!(name::validate_topic(&long[1..]), Ok(()));
    assert_eq!(
        name::validate_topic(&long),
        Err(NameError::TooLong { max_bytes: 127 })
    );
    assert_eq!(name::validate_topic(&format!("%DLQ%{long}")), Ok(()));
    assert_eq!(name::validate_topic("a.b"), Err(NameError::Character('.')));
    assert_eq!(name::validate_group("ns%a|b_c-1"), Ok(()));
    assert_eq!(name::validate_group(""), Err(NameError::Empty));
    assert_eq!(
        name::validate_group("DEFAULT_CONSUMER"),
        Err(NameError::Reserved)
    );
    assert_eq!(
        name::validate_namespace("a%b"),
        Err(NameError::Character('%'))
    );
}

#[test]
fn namespaces_wrap_all_but_system_names() {
    let wrap = |namespace, name| name::with_namespace::<invariants::Name>(namespace, name).unwrap();
    for (bare, wrapped) in [
        ("T", "ns%T"),
        ("nsT", "ns%nsT"),
        ("%RETRY%g", "%RETRY%ns%g"),
        ("%DLQ%g", "%DLQ%ns%g"),
    ] {
        assert_eq!(wrap("ns", bare), wrapped);
        assert_eq!(wrap("ns", wrapped), wrapped);
        assert_eq!(wrap("", bare), bare);
    }
    for system in [
        "TBW102",
        "RMQ_SYS_TRACE_TOPIC",
        "rmq_sys_x",
        "CID_RMQ_SYS_x",
    ] {
        assert_eq!(wrap("ns", system), system);
    }
    assert_eq!(name::without_namespace("ns", "ns%T"), "T");
    assert_eq!(name::without_namespace("ns", "ns2%T"), "ns2%T");
    assert_eq!(name::without_namespace("", "%DLQ%g"), "%DLQ%g");
    assert!(name::with_namespace::<heapless::String<3>>("ns", "T").is_err());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn tags_agree_with_a_plain_split(expression in "[|| \t*aé]{0,12}") {
        invariants::tags(expression.as_bytes());
    }
}
