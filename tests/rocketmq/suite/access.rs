//! ACL 1.0 on 4.9 and 2.0 on 5.x, TLS, and namespaces.

use std::time::Duration;
use std::{fs, thread};

use ringpull::{Builder, Credentials, Error, Outcome, Stall, Tls};
use ringpull_tests::{Cluster, PATIENCE, unique_name, wait_until};

use crate::compaction::ten_compacted_messages;
use crate::log;
use crate::rig::{Rig, SHORT_LOCK, admin, fail_once, secured, stop};

const SECRET: &str = "first-secret";

/// A rig on the secured cluster, and the key of an account that may read its topic in its group.
fn with_account(stem: &str) -> (Rig<'static>, String) {
    let (rig, key) = (Rig::on(secured(), stem, 2), unique_name("reader"));
    rig.cluster
        .create_account(&key, SECRET, &[&rig.topic], &[&rig.group]);
    (rig, key)
}

/// An account with the least that Java runs on: `Sub` on the topic and the group, and no `Get`.
fn subscriber(rig: &Rig<'_>) -> Credentials {
    let key = unique_name("subscriber");
    let rights = ["--topic", &rig.topic, "--group", &rig.group, "--no-get"];
    rig.cluster
        .run(&[&["account", &key, SECRET][..], &rights].concat());
    Credentials::new(key, SECRET)
}

#[track_caller]
fn refusal(builder: Builder) -> Error {
    let error = builder.start(|_| Outcome::Ack).unwrap_err();
    eprintln!("refused: {error}");
    assert!(!format!("{error} {error:?}").contains("-secret"), "{error}");
    error
}

fn pem(cluster: &Cluster, name: &str) -> Vec<u8> {
    fs::read(cluster.tls_file(name)).unwrap()
}

fn trusting(cluster: &Cluster) -> Tls {
    Tls::with_ca_pem(&pem(cluster, "ca.pem")).unwrap()
}

#[test]
fn each_refusal_has_its_own_error() {
    let (rig, key) = with_account("refusals");
    let closed = Rig::on(rig.cluster, "closed", 1);
    let reader = || Credentials::new(&key, SECRET);

    let (token, dir) = ("token-secret", tempfile::tempdir().unwrap());
    let errors = [
        rig.builder(),
        rig.builder()
            .credentials(Credentials::new("unknown-key", SECRET)),
        rig.builder()
            .credentials(Credentials::new(&key, "wrong-secret").with_security_token(token)),
        closed
            .member()
            .subscribe(&rig.topic, "*")
            .credentials(reader()),
        closed
            .member()
            .subscribe(&rig.topic, "*")
            .credentials(reader())
            .broadcast()
            .offset_dir(dir.path()),
        rig.builder()
            .subscribe(&closed.topic, "*")
            .credentials(reader()),
        rig.member()
            .subscribe_sql(&rig.topic, "n > 1")
            .credentials(reader()),
    ]
    .map(refusal);
    let [
        unsigned,
        unknown,
        wrong,
        group,
        broadcasting_group,
        topic,
        sql,
    ] = &errors;
    for error in [unsigned, unknown, wrong] {
        assert!(matches!(error, Error::CredentialsRefused(_)), "{error}");
    }
    for error in [group, broadcasting_group] {
        assert!(
            matches!(error, Error::GroupRefused { group, .. } if *group == closed.group),
            "{error}"
        );
    }
    assert!(
        matches!(topic, Error::TopicRefused { topic, .. } if *topic == closed.topic),
        "{topic}"
    );
    assert!(
        matches!(sql, Error::SqlDisabled(topic) if *topic == rig.topic),
        "{sql}"
    );

    // A refusal while running leaves the other subscriptions as they were.
    let consumer = rig.seen.start(rig.builder().credentials(reader()));
    let error = consumer.subscribe(&closed.topic, "*").unwrap_err();
    assert!(matches!(error, Error::TopicRefused { .. }), "{error}");
    rig.send(0..10);
    rig.finish(consumer, 0..10);
    assert_eq!(log::lines_with(&["-secret"]), [""; 0]);
}

#[test]
fn a_group_that_an_operator_disabled_is_refused() {
    let rig = Rig::new("disabled", 1);
    rig.cluster
        .create_group(&rig.group, &["consumeEnable=false"]);
    let error = refusal(rig.builder());
    assert!(matches!(error, Error::GroupRefused { .. }), "{error}");
}

#[test]
fn the_least_rights_suffice_over_tls_and_a_secret_is_replaced_while_running() {
    let (rig, key) = with_account("rotation");
    let first = Credentials::new(&key, SECRET).with_security_token("first-token-secret");
    let builder = rig.builder().credentials(first).tls(trusting(rig.cluster));
    let consumer = rig.seen.start_with(builder, |sequence, message| {
        match (sequence % 100, message.reconsume_times()) {
            (7, 0) => Outcome::Retry,
            _ => Outcome::Ack,
        }
    });
    rig.send(0..100);
    rig.seen.wait_for(0..100);
    rig.wait_until_committed();

    rig.cluster
        .create_account(&key, "second-secret", &[&rig.topic], &[&rig.group]);
    rig.send(100..300);
    wait_until("the old secret to be refused", PATIENCE, || {
        let mut queues = consumer.stats().queues.into_iter();
        queues.any(|queue| matches!(queue.stall, Some(Stall::Refused(_))))
    });
    let second = Credentials::new(&key, "second-secret").with_security_token("second-token-secret");
    consumer.set_credentials(second);
    rig.finish(consumer, 0..300);
    assert_eq!(log::lines_with(&["-secret"]), [""; 0]);
}

#[test]
fn the_rights_that_java_needs_suffice_for_handovers_that_repeat_nothing() {
    let rig = Rig::on(secured(), "least", 4);
    let credentials = subscriber(&rig);
    let join = || {
        let builder = rig.builder().credentials(credentials.clone());
        rig.seen
            .start_with(builder.lock_renewal(SHORT_LOCK / 4), |_, _| {
                // Long enough that every handover finds messages in progress.
                thread::sleep(Duration::from_millis(100));
                Outcome::Ack
            })
    };
    let first = join();
    let load = rig.load();
    rig.wait_until_reading(&first, 4);
    rig.seen.wait_for_more(20);
    assert!(
        !rig.can_lock(&rig.retry_topic(), &rig.first_queue()),
        "no fence is held under the retry topic's name"
    );

    let second = join();
    rig.wait_for_one_owner_each(|| vec![rig.held_by(&first), rig.held_by(&second)]);
    rig.seen.wait_for_more(20);
    stop(first);
    rig.finish(second, load.finish());
    assert_eq!(log::lines_with(&["no permission", &rig.group]), [""; 0]);
}

/// Without `Get`, the broker does not say that a topic is compacted.
#[test]
fn only_5x_the_rights_that_java_needs_suffice_to_retry_a_compacted_topic() {
    let rig = ten_compacted_messages(secured(), "least-compacted");
    let builder = rig.builder().credentials(subscriber(&rig));
    rig.finish(rig.seen.start_with(builder, fail_once), 0..10);
}

#[test]
fn a_server_is_verified_unless_that_is_switched_off() {
    let rig = Rig::on(secured(), "verified", 1);
    let with = |tls| rig.builder().credentials(admin()).tls(tls);
    let foreign_ca = Tls::with_ca_pem(&pem(rig.cluster, "client.pem")).unwrap();
    let other_name = trusting(rig.cluster).server_name("other.test").unwrap();
    for tls in [foreign_ca, other_name] {
        let error = refusal(with(tls));
        assert!(error.to_string().contains("certificate"), "{error}");
    }

    rig.send(0..10);
    let unverified = Tls::dangerous_without_verification().unwrap();
    rig.finish(rig.seen.start(with(unverified)), 0..10);
}

#[test]
fn only_full_a_client_certificate_is_presented() {
    let cluster = Cluster::builder().tls(ringpull_tests::Tls::Mutual).start();
    let rig = Rig::without_topic(&cluster, "mutual");
    cluster.create_topic(&rig.topic, 2, &[]);
    rig.send_from_java(0..100, &["--size", "100000"]);
    for builder in [rig.builder(), rig.builder().tls(trusting(&cluster))] {
        let error = refusal(builder);
        assert!(matches!(error, Error::NameServerUnreachable(_)), "{error}");
    }

    let (chain, key) = (pem(&cluster, "client.pem"), pem(&cluster, "client.key"));
    let tls = trusting(&cluster)
        .client_certificate_pem(&chain, &key)
        .unwrap();
    let consumer = rig.seen.start(rig.builder().tls(tls));
    rig.seen.wait_for(0..100);
    stop(consumer);
    rig.seen.ledger.assert_exactly_once(0..100);
}

#[test]
fn a_namespace_is_shared_with_java() {
    const DOOMED: u64 = 3;
    let bare = Rig::without_topic(Cluster::shared(), "spaced");
    let prefixed = Rig {
        cluster: bare.cluster,
        topic: format!("shop%{}", bare.topic),
        group: format!("shop%{}", bare.group),
        seen: bare.seen.clone(),
    };
    prefixed.create_topic(1);
    bare.send_from_java(0..10, &["--namespace", "shop"]);

    let builder = bare.builder().namespace("shop").max_retries(1);
    let consumer = bare.seen.start_with(builder, |sequence, _| match sequence {
        DOOMED => Outcome::Retry,
        _ => Outcome::Ack,
    });
    assert_eq!(prefixed.dead_letters(1), [DOOMED]);
    assert_eq!(prefixed.stored_in(&prefixed.retry_topic()), 1);
    assert_eq!(bare.seen.attempts(DOOMED), [0, 1]);
    assert!(
        bare.seen
            .calls()
            .iter()
            .all(|call| call.message.topic == bare.topic)
    );
    assert_eq!(
        bare.cluster.members(&prefixed.group),
        [consumer.client_id()]
    );
    prefixed.wait_until_committed();
    stop(consumer);

    prefixed.send(10..20);
    let java = bare.java_member(&["--namespace", "shop"]);
    bare.seen.wait_for(10..20);
    assert_eq!(java.kill().len(), 10);
}
