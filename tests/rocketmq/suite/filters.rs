//! Tags and SQL92.

use ringpull::tools::Outgoing;
use ringpull::{Error, Outcome};
use ringpull_tests::numbered_body;

use crate::rig::{BODY_BYTES, Rig, stop};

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
        let properties = [("n", &*number)];
        producer
            .send(&Outgoing {
                properties: &properties,
                ..Outgoing::new(&body)
            })
            .unwrap();
    }
    producer.flush().unwrap();
    rig.wait_until_stored(&rig.topic, 100);

    let bad = rig.member().subscribe_sql(&rig.topic, "n >>= 1");
    let error = bad.start(|_| Outcome::Ack).unwrap_err();
    assert!(
        matches!(&error, Error::FilterRefused { expression, .. } if expression == "n >>= 1"),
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
