//! Tags and SQL92.

use ringpull::{Error, Outcome};
use ringpull_mock::{Mock, code};

use crate::rig::wire::refusal;
use crate::rig::{Rig, TOPIC, numbered};

#[test]
fn sql_that_we_or_the_broker_refuse_fails_the_start_before_any_delivery() {
    let mock = Mock::builder().settings(|settings| settings.property_filter = true);
    let rig = Rig::with(mock.start().unwrap(), 1);
    rig.publish(0..10);
    let verdict = refusal(code::BAD_SUBSCRIPTION, "Invalid MessageSelector");
    rig.mock.intercept_once(code::CHECK_FILTER, verdict);
    for (filter, cause) in [("price >", "character 8"), ("price > 2", "MessageSelector")] {
        let builder = rig.member().subscribe_sql(TOPIC, filter);
        let error = builder.start(|_| Outcome::Ack).unwrap_err();
        assert!(matches!(error, Error::FilterRefused { .. }), "{error}");
        let text = error.to_string();
        assert!(text.contains(filter) && text.contains(cause), "{text}");
    }
    assert_eq!(rig.committed(), None);

    let builder = rig.member().subscribe_sql(TOPIC, "price > 1");
    rig.finish(rig.record(builder), 0..10);
}

#[test]
fn the_commit_reaches_the_end_of_100_000_messages_that_match_no_tag() {
    let rig = Rig::new(2);
    let other = numbered(0).with_tag("other");
    (0..100_000).for_each(|_| rig.send(&other));
    let consumer = rig.record(rig.member().subscribe(TOPIC, "paid"));
    rig.wait_until_committed();
    rig.finish(consumer, 0..0);
}

#[test]
fn only_the_named_tags_arrive_even_when_hashes_collide() {
    let rig = Rig::new(2);
    for sequence in 0..100 {
        // Java's hash is the same for "Aa" and "BB".
        rig.send(&numbered(1000).with_tag("BB"));
        rig.send(&numbered(1001));
        rig.send(&numbered(sequence).with_tag(["Aa", "paid"][sequence as usize % 2]));
    }
    let consumer = rig.record(rig.member().subscribe(TOPIC, "Aa || paid"));
    rig.wait_until_committed();
    rig.finish(consumer, 0..100);
}

#[test]
fn a_mistyped_change_of_filter_is_refused_and_a_padded_star_selects_all() {
    let rig = Rig::new(1);
    let consumer = rig.record(rig.member().subscribe(TOPIC, "* "));
    let error = consumer.subscribe(TOPIC, "paid,refunded").unwrap_err();
    assert!(error.to_string().contains("`||`"), "{error}");
    rig.publish(0..10);
    rig.wait_until_committed();
    rig.ledger.assert_exactly_once(0..10);
}
