//! Tags and SQL92.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use ringpull::{Consumer, Error, Outcome};
use ringpull_tests::{ProxiedRoute, numbered_body};

use crate::rig::{BODY_BYTES, Rig, admin, secured, stop, wait_until_degraded};

const BAD_SQL: &str = "n >>= 1";
/// It passes our own check, and is refused by the secured cluster, which has SQL92 off.
const UNWANTED_SQL: &str = "n >= 1";

#[test]
fn tags_match_exactly_though_the_broker_compares_hashes() {
    // "Aa" and "BB" have the same hash.
    const TAGS: [&str; 5] = ["Aa", "BB", "", "已付", "other"];
    let rig = Rig::new("tags", 1);
    rig.send_tagged(0..10, |sequence| TAGS[sequence as usize % TAGS.len()]);
    let consumer = rig
        .seen
        .start(rig.member().subscribe(&rig.topic, "Aa || 已付"));
    rig.wait_until_committed();
    stop(consumer);
    assert_eq!(rig.seen.numbers(), [0, 3, 5, 8]);
}

#[test]
fn the_offset_passes_a_long_run_that_matches_no_tag() {
    let rig = Rig::single("unmatched");
    rig.send_tagged(0..100_000, |_| "unwanted");
    let consumer = rig.seen.start(rig.member().subscribe(&rig.topic, "wanted"));
    rig.wait_until_committed();
    rig.send_tagged(0..1, |_| "wanted");
    rig.finish(consumer, 0..1);
}

#[test]
fn sql_selects_and_a_bad_expression_is_refused() {
    let rig = Rig::new("sql", 1);
    let mut producer = rig.producer();
    for sequence in 0..100 {
        let (body, number) = (numbered_body(sequence, BODY_BYTES), sequence.to_string());
        producer.send_with(&body, |message| message.property("n", number));
    }
    producer.flush();
    rig.wait_until_stored(&rig.topic, 100);

    let bad = rig.member().subscribe_sql(&rig.topic, BAD_SQL);
    let error = bad.start(|_| Outcome::Ack).unwrap_err();
    assert!(
        matches!(&error, Error::FilterRefused { expression, .. } if expression == BAD_SQL),
        "{error}"
    );

    // A retry comes through the retry topic, which has no filter.
    let good = rig.member().subscribe_sql(&rig.topic, "n >= 20 AND n < 30");
    let consumer = rig.seen.start_with(good, |sequence, message| {
        match (sequence, message.reconsume_times()) {
            (25, 0) => Outcome::Retry,
            _ => Outcome::Ack,
        }
    });
    let error = consumer.subscribe_sql(&rig.topic, "n <").unwrap_err();
    assert!(matches!(error, Error::FilterRefused { .. }), "{error}");
    rig.finish(consumer, 20..30);
}

/// A member that reads the tag `paid` through proxies, and has read message 0.
fn reading_paid(stem: &str) -> (Rig<'static>, ProxiedRoute, Consumer) {
    let rig = Rig::on(secured(), stem, 1);
    let route = rig.cluster.proxied();
    // A change of filter waits this long for its verdict.
    let member = rig
        .member_via(&route.name_server())
        .credentials(admin())
        .request_timeout(Duration::from_secs(5));
    let consumer = rig.seen.start(member.subscribe(&rig.topic, "paid"));
    assert_paid_is_served(&rig, 0..1);
    (rig, route, consumer)
}

#[track_caller]
fn assert_paid_is_served(rig: &Rig<'_>, numbers: Range<u64>) {
    rig.send_tagged(1000..1001, |_| "refunded");
    rig.send_tagged(numbers.clone(), |_| "paid");
    rig.seen.wait_for(numbers.clone());
    rig.seen.ledger.assert_exactly_once(0..numbers.end);
}

/// Runs `change`, and asserts that the broker's table never has another filter than `paid`. Java
/// members pull by that table, so even a moment of a bad one fails them.
#[track_caller]
fn keeping_the_table(rig: &Rig<'_>, change: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let change = scope.spawn(change);
        loop {
            let is_over = change.is_finished();
            let filter = rig.cluster.registered_filter(&rig.group, &rig.topic);
            assert!(
                matches!(filter.as_deref(), None | Some("paid")),
                "{filter:?}"
            );
            if is_over {
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
    });
}

/// The verdict on a change comes from the call, or else from `health`.
#[track_caller]
fn assert_refused(consumer: &Consumer, result: Result<(), Error>) {
    match result {
        Ok(()) => wait_until_degraded(consumer, "SQL92"),
        Err(error) => assert!(matches!(error, Error::SqlDisabled(_)), "{error}"),
    }
}

#[test]
fn a_refused_filter_never_reaches_the_group_s_table() {
    let (rig, route, consumer) = reading_paid("proposed");
    route.broker("broker-a").delay(Duration::from_millis(100));
    keeping_the_table(&rig, || {
        assert_refused(&consumer, consumer.subscribe_sql(&rig.topic, UNWANTED_SQL));
        assert_paid_is_served(&rig, 1..10);
    });

    keeping_the_table(&rig, || {
        let newcomer = rig
            .member()
            .credentials(admin())
            .subscribe_sql(&rig.topic, UNWANTED_SQL);
        let error = newcomer.start(|_| Outcome::Ack).unwrap_err();
        assert!(matches!(error, Error::SqlDisabled(_)), "{error}");
        assert_paid_is_served(&rig, 10..20);
    });
    stop(consumer);
}

#[test]
fn a_refusal_that_comes_after_the_call_has_returned_is_reported() {
    let (rig, route, consumer) = reading_paid("late-verdict");
    keeping_the_table(&rig, || {
        route.broker("broker-a").stall();
        let result = consumer.subscribe_sql(&rig.topic, UNWANTED_SQL);
        route.broker("broker-a").resume();
        assert_refused(&consumer, result);
        assert_paid_is_served(&rig, 1..10);
    });
    stop(consumer);
}

#[test]
fn the_old_filter_serves_through_a_refused_change_with_no_name_server() {
    let (rig, route, consumer) = reading_paid("unrouted-change");
    route.name_server_proxy().stall();
    keeping_the_table(&rig, || {
        let result = consumer.subscribe_sql(&rig.topic, UNWANTED_SQL);
        assert_paid_is_served(&rig, 1..10);
        route.name_server_proxy().resume();
        assert_refused(&consumer, result);
    });
    stop(consumer);
}
