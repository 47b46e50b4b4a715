use ringpull_mock::{
    Message,
    model::{TopicConfig, code},
};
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

#[test]
fn the_last_matches_are_found_within_the_scan() {
    let mock = mock_with(1, 0);
    for number in 0..3000 {
        let tag = if number < 1500 && number % 100 == 0 {
            "refunded"
        } else {
            "paid"
        };
        mock.publish("T", &Message::new(number.to_string()).with_tag(tag))
            .unwrap();
    }
    let tail = |options: &str| {
        let run = run(&mut against(
            &mock,
            &format!("tail -t T --filter refunded {options}"),
        ))
        .succeeds();
        (run.numbers(), run.stderr)
    };
    let hundreds = |range: std::ops::Range<u64>| Vec::from_iter(range.map(|it| it * 100));
    assert_eq!(tail(""), (hundreds(5..15), String::new()));
    assert_eq!(tail("--last 99"), (hundreds(0..15), String::new()));
    assert_eq!(tail("--last 0"), (vec![], String::new()));
    let (numbers, warning) = tail("--scan 1800");
    assert_eq!(numbers, hundreds(12..15));
    assert!(
        warning.contains("fewer than 10 of the last 1800 messages match"),
        "{warning}"
    );
}

#[test]
fn the_gaps_of_a_compacted_queue_do_not_count_as_messages() {
    let mock = mock_with(1, 0);
    mock.configure_topic("C", TopicConfig::compacted(1))
        .unwrap();
    for number in 0..50 {
        let message = Message::new(number.to_string()).with_keys(&number.min(5).to_string());
        mock.publish("C", &message).unwrap();
    }
    mock.compact("C");
    let run = run(&mut against(&mock, "tail -t C --last 3")).succeeds();
    assert_eq!(run.numbers(), [3, 4, 49]);
}

#[test]
fn one_queue_is_read_from_an_offset_until_a_time() {
    let mock = mock_with(2, 20);
    std::thread::sleep(std::time::Duration::from_millis(2));
    for number in 20..30 {
        mock.publish("T", &Message::new(number.to_string()))
            .unwrap();
    }
    let until = &json_of(&mock, "tail -t T --queue 0 --offset 10 --count 1")[0]["store_ms"];
    let tail = |options: &str| run(&mut against(&mock, &format!("tail -t T {options}")));
    let one = tail(&format!("--queue broker-a/1 --offset 7 --until {until}"));
    assert_eq!(one.succeeds().numbers(), [15, 17, 19]);
    assert_eq!(
        tail(&format!("--last 1 --until {until}")).numbers(),
        [18, 19]
    );
    assert_eq!(tail("--queue 1 --last 2").numbers(), [27, 29]);
    tail("--queue 1 --offset 16").fails(2, "T/broker-a/1 ends at offset 15");
    tail("--from -1h --until -2h").fails(2, "--until is not after --from");
}

#[test]
fn the_zone_of_a_time_that_names_none_is_said() {
    let mock = mock_with(1, 0);
    let mut command = against(&mock, "tail -t T --from 20260131080000");
    let said = run(command.env("TZ", "CST-8")).stderr;
    assert!(said.contains("as 2026-01-31T08:00:00+08:00"), "{said}");
}

#[test]
fn a_signal_ends_the_search_for_where_to_begin() {
    let mock = mock_with(1, 3);
    mock.intercept_once(code::MAX_OFFSET, ringpull_mock::Action::Drop);
    let child = Child::spawn(&mut against(&mock, "tail -t T"));
    wait_until("the request", PATIENCE, || {
        mock.request_count(code::MAX_OFFSET) > 0
    });
    child.signal(Signal::INT);
    child.wait_for_success(PATIENCE);
}
