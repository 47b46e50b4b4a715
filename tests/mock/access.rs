//! Refusals, credentials and namespaces.

use ringpull::{Credentials, Error, Outcome};
use ringpull_mock::model::TopicConfig;
use ringpull_mock::{Action, Mock, code};
use ringpull_tests::{PATIENCE, wait_until};

use crate::rig::sync::{Notes, pair};
use crate::rig::wire::refusal;
use crate::rig::{Rig, TOPIC, log, number, numbered, retry_if};

const SECRET: &str = "hunter2-secret";
const TOKEN: &str = "hunter2-token";

fn credentials(access_key: &str) -> Credentials {
    Credentials::new(access_key, SECRET).with_security_token(TOKEN)
}

/// The error from `start`, which must hold no secret.
fn refused(builder: ringpull::Builder) -> Error {
    let builder = builder.credentials(credentials("billing"));
    let settings = format!("{builder:?}");
    let error = builder.start(|_| Outcome::Ack).unwrap_err();
    assert!(!format!("{error} {error:?} {settings}").contains("hunter2"));
    assert!(!log::has_line(&["hunter2"]));
    error
}

#[test]
fn a_wrong_secret_has_its_own_error() {
    for (code, remark) in [
        (code::NO_PERMISSION, "check signature failed."),
        (code::SYSTEM_ERROR, "AclException: Check signature failed"),
    ] {
        let rig = Rig::new(1);
        rig.mock.intercept(move |_, request| match request.code {
            code::ROUTE => Action::Pass,
            _ => refusal(code, remark),
        });
        let error = refused(rig.builder());
        assert!(matches!(&error, Error::CredentialsRefused(text) if text == remark));
    }
}

#[test]
fn a_denied_group_has_its_own_error() {
    let mock = Mock::builder().settings(|settings| settings.auto_create_groups = false);
    let rig = Rig::with(mock.start().unwrap(), 1);
    let error = refused(rig.builder());
    let is_named = matches!(&error, Error::GroupRefused { group, .. } if group == "billing");
    assert!(is_named, "{error}");
}

#[test]
fn a_denied_topic_has_its_own_error() {
    let rig = Rig::new(1);
    let write_only = TopicConfig {
        perm: 2,
        ..TopicConfig::new(1)
    };
    rig.mock
        .with_model(|model, _| model.set_topic("broker-a", "audit", write_only))
        .unwrap();
    let error = refused(rig.builder().subscribe("audit", "*"));
    let is_named = matches!(&error, Error::TopicRefused { topic, .. } if topic == "audit");
    assert!(is_named, "{error}");
}

#[test]
fn sql_that_is_switched_off_has_its_own_error() {
    let rig = Rig::new(1);
    let error = refused(rig.member().subscribe_sql(TOPIC, "price > 1"));
    assert!(matches!(&error, Error::SqlDisabled(topic) if topic == TOPIC));
}

#[test]
fn new_credentials_revive_a_member_whose_keys_were_revoked() {
    let rig = Rig::logged(2);
    let accept_only = |key: &'static str| {
        rig.mock.intercept(move |_, request| {
            assert!(!format!("{request:?}").contains(SECRET));
            let is_signed = request.field("Signature").is_some()
                && request.field("SecurityToken") == Some(TOKEN);
            match is_signed && request.field("AccessKey") == Some(key) {
                true => Action::Pass,
                false => refusal(code::NO_PERMISSION, "the token has expired"),
            }
        });
    };
    accept_only("old");
    let consumer = rig.record(rig.builder().credentials(credentials("old")));
    rig.publish(0..10);
    rig.wait_until_committed();

    accept_only("new");
    rig.publish(10..200);
    log::wait_for_line(&["the token has expired"]);
    consumer.set_credentials(credentials("new"));
    rig.wait_until_committed();
    rig.finish(consumer, 0..200);
    assert!(!log::has_line(&["hunter2"]));
}

#[test]
fn a_refused_fence_is_reported_and_consumption_goes_on() {
    let rig = Rig::new(2);
    rig.mock.intercept(|_, request| match request.code {
        code::LOCK => refusal(code::NO_PERMISSION, "no permission for the fence"),
        _ => Action::Pass,
    });
    rig.publish(0..10);
    rig.finish(rig.record(rig.builder()), 0..10);
    log::wait_for_line(&["fence is refused", "no permission for the fence"]);
}

#[test]
fn a_namespace_is_on_the_wire_and_hidden_from_the_handler() {
    let rig = Rig::new(1);
    rig.publish(100..101);
    rig.mock.create_topic("shop%orders", 1).unwrap();
    for sequence in 0..2 {
        (rig.mock.publish("shop%orders", &numbered(sequence))).unwrap();
    }
    let (topics, note) = pair::<Notes<String>>();
    let builder = rig.builder().namespace("shop").max_retries(2);
    let consumer = rig.start(builder, move |message| {
        note.push(message.topic().to_owned());
        retry_if(number(message) == 0)
    });
    wait_until("the dead letter", PATIENCE, || {
        rig.numbers_in("%DLQ%shop%billing") == [0]
    });
    rig.finish(consumer, 1..2);
    assert_eq!(topics.all(), [TOPIC; 4]);
    assert_eq!(rig.numbers_in("%RETRY%shop%billing"), [0, 0]);
    assert_eq!(rig.mock.backlog("shop%billing", "shop%orders"), 0);
}
