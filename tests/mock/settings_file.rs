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
    let builder: Builder = toml::from_str(&text).unwrap();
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
        (json!({"memory_budget": "plenty"}), "plenty"),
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
