//! Settings that are loaded with serde.

use ringpull::{Builder, Message, Outcome};
use ringpull_tests::numbered_body;
use serde_json::json;

use crate::rig::{GROUP, Rig, TOPIC};

/// The manual's example names every key that needs no file.
#[test]
fn the_manual_s_settings_consume() {
    let manual = include_str!("../../docs/services.md");
    let example = manual
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let rig = Rig::new(2);
    for (sequence, tag) in (0..).zip(["paid", "refunded", "browsed"]) {
        let message = ringpull_mock::Message::new(numbered_body(sequence, 32)).with_tag(tag);
        rig.mock.publish(TOPIC, &message).unwrap();
    }
    let text = example.replace("namesrv:9876", &rig.mock.name_server());
    assert_ne!(text, example);
    assert!(toml::from_str::<Builder>(&text).is_ok());
    // With a byte order mark, a comment in GBK and Windows' line ends.
    let text = text.replace('\n', "\r\n");
    let saved = [b"\xef\xbb\xbf# \xc5\xe4\xd6\xc3\r\n", text.as_bytes()];
    let builder = Builder::from_toml(saved.concat()).unwrap();
    assert!(!format!("{builder:?}").contains("hunter2"));
    let consumer = rig.record(builder);
    rig.wait_until_committed();
    rig.ledger.assert_exactly_once(0..2);
    assert!(consumer.client_id().ends_with("billing-0"));
}

fn error_of(mut settings: serde_json::Value) -> String {
    settings["group"] = GROUP.into();
    serde_json::from_value::<Builder>(settings)
        .unwrap_err()
        .to_string()
}

#[test]
fn a_mistake_is_named() {
    for (settings, expected) in [
        (json!({"wrokers": 4}), "unknown field `wrokers`"),
        (
            json!({"subscribe": [{"topic": "a", "tag": "b"}]}),
            "unknown field `tag`",
        ),
        (
            json!({"subscribe": [{"topic": "a", "tags": "b", "sql": "c"}]}),
            "both `tags` and `sql`",
        ),
        (
            json!({"order": "fifo"}),
            "expected one of `concurrent`, `serial`, `orderly`, `per_key`",
        ),
        (json!({"suspend": "soon"}), "\"soon\" is not a time such as"),
        (json!({"suspend": 5}), "expected a time with its unit"),
        (
            json!({"start_from": "yesterday"}),
            "\"yesterday\" is not \"first\"",
        ),
        (json!({"memory_budget": "plenty"}), "a size such as"),
        (json!({"inline": true, "workers": 2}), "exclude each other"),
        (
            json!({"tls": {"ca_file": "no-such.pem"}}),
            "cannot read no-such.pem",
        ),
        (
            json!({"tls": {"key_file": "key.pem", "dangerous_without_verification": true}}),
            "go together",
        ),
    ] {
        let error = error_of(settings);
        assert!(error.contains(expected), "{expected} is not in {error}");
    }
}

#[test]
fn a_value_out_of_range_fails_the_start() {
    let rig = Rig::new(1);
    let settings =
        json!({"group": GROUP, "name_server": rig.mock.name_server(), "memory_budget": "4 KiB"});
    let builder: Builder = serde_json::from_value(settings).unwrap();
    let error = builder.start(|_: &Message<'_>| Outcome::Ack).unwrap_err();
    assert_eq!(
        error.to_string(),
        "invalid memory_budget \"4096\": the least is 1048576"
    );
}

#[test]
fn no_error_shows_a_secret() {
    for credentials in [
        json!("app:271828"),
        json!({"access_key": "app", "secret_key": 271_828}),
        json!({"app": "271828"}),
        json!({"271828": "app"}),
    ] {
        let error = error_of(json!({"credentials": credentials}));
        assert!(
            error.contains("`secret_key`") && !error.contains("271828"),
            "{error}"
        );
    }
}

#[test]
fn no_error_quotes_a_line_of_a_toml_file() {
    let keys = "credentials = { access_key = 'app271828', secret_key = '271828' }";
    for (line, cause) in [
        ("wrokers = 4", "unknown field `wrokers`"),
        ("secret_key = '271828'", "unknown field `secret_key`"),
        ("credentials = { access_key = 'app271828' }", "`secret_key`"),
        ("credentials.secret_key = 271828", "`secret_key`"),
        ("tls = '-----BEGIN PRIVATE KEY----- 271828'", "is a table"),
        ("tls.ca_file = '-----BEGIN 271828'", "paths of files"),
    ] {
        let keys = if line.starts_with("cred") { "" } else { keys };
        let text = format!("group = 'g'\n{line}\n{keys}");
        let theirs = toml::from_str::<Builder>(&text).unwrap_err();
        let ours = Builder::from_toml(&text).unwrap_err();
        for shown in [format!("{theirs} {theirs:?}"), format!("{ours} {ours:?}")] {
            assert!(
                shown.contains(cause) && !shown.contains("271828"),
                "{shown}"
            );
        }
    }
    for line in [
        &b"credentials.secret_key = x271828"[..],
        b"credentials.secret_key = '271828",
        b"credentials.secret_key = \"\\x271828\\q\"",
        b"credentials = { secret_key: '271828' }",
        b"credentials = { access_key = 'a', secret_key = '271828\xc5\xe4' }",
        b"workers = 'many' # 271828",
    ] {
        let error = Builder::from_toml([b"group = 'g'\n", line].concat()).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains("line 2:") && !shown.contains("271828"),
            "{shown}"
        );
    }
}

#[test]
fn a_character_that_only_looks_like_toml_is_named() {
    for text in ["group =\u{a0}'g'", "group = “g”"] {
        let error = Builder::from_toml(text).unwrap_err().to_string();
        assert!(error.contains("curly quote"), "{error}");
    }
}
