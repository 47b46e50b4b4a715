use ringpull_mock::{Message, model::code};
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};
use serde_json::json;

use crate::support::*;

#[test]
fn it_shows_the_end_of_each_queue_and_leaves_no_trace() {
    let mock = mock_with(2, 200);
    let tail = |options: &str| run(&mut against(&mock, &format!("tail -t T {options}"))).succeeds();
    assert_eq!(tail("").numbers(), Vec::from_iter(180..200));
    assert_eq!(tail("--from first").numbers(), Vec::from_iter(0..200));
    assert_eq!(
        tail("--from 2020-01-01T00:00:00Z --count 7")
            .numbers()
            .len(),
        7
    );
    assert_eq!(tail("--from 2999-01-01T00:00:00Z").stdout, "");
    assert_eq!(
        [code::HEARTBEAT, code::COMMIT].map(|code| mock.request_count(code)),
        [0, 0]
    );
    assert!(mock.committed_offsets("TOOLS_CONSUMER", "T").is_empty());
}

#[test]
fn tags_are_compared_exactly_and_json_describes_the_message() {
    let mock = mock_with(1, 0);
    // These two tags have the same hash.
    for tag in ["Aa", "BB"] {
        let message = Message::new([0xff]).with_tag(tag).with_keys("k1 k2");
        mock.publish("T", &message).unwrap();
    }
    let objects = run(&mut against(&mock, "tail -t T --filter BB --format json")).objects();
    let keys = ["topic", "broker", "offset", "tag", "keys", "body_base64"];
    assert_eq!(objects.len(), 1);
    assert_eq!(
        json!(keys.map(|key| &objects[0][key])),
        json!(["T", "broker-a", 1, "BB", ["k1", "k2"], "/w=="])
    );
}

#[test]
fn a_corrupt_record_is_reported_and_batches_are_opened() {
    let mock = mock_with(1, 1);
    mock.publish("T", &Message::new("bad").with_bad_crc())
        .unwrap();
    let batch = Message::inner_batch(&["1", "2", "3"].map(Message::new));
    mock.publish("T", &batch).unwrap();
    let all = run(&mut against(&mock, "tail -t T")).fails(1, "offset 1 of queue 0");
    assert_eq!(all.stdout, "0\n1\n2\n3\n");
    assert_eq!(
        run(&mut against(&mock, "tail -t T --last 2"))
            .succeeds()
            .stdout,
        "2\n3\n"
    );
}

#[test]
fn following_shows_new_messages_until_a_signal() {
    let mock = mock_with(1, 3);
    let child = Child::spawn(&mut against(&mock, "tail -t T --last 1 --follow"));
    wait_until("the last message", PATIENCE, || {
        child.stdout_lines() == ["2"]
    });
    mock.publish("T", &Message::new("new")).unwrap();
    wait_until("the new message", PATIENCE, || {
        child.stdout_lines() == ["2", "new"]
    });
    child.signal(Signal::INT);
    child.wait_for_success(PATIENCE);
}

#[test]
fn a_missing_topic_is_named() {
    run(&mut against(&mock_with(1, 0), "tail -t absent")).fails(1, "\"absent\" does not exist");
}
