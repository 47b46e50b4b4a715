use std::io::Write;

use ringpull_mock::{
    Action, Message, Mock,
    model::{Frame, code},
};
use ringpull_tests::{Child, PATIENCE, Signal};

use crate::support::*;

fn bodies(mock: &Mock, topic: &str) -> Vec<String> {
    let messages = mock.messages(topic);
    let text = messages.iter().map(|m| String::from_utf8_lossy(m.body()));
    text.map(String::from).collect()
}

fn numbered(count: u32) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn lines_are_spread_evenly_over_brokers_and_queues_with_their_metadata() {
    let mock = Mock::builder().brokers(2).start().unwrap();
    let mut command = against(
        &mock,
        "produce -t new --namespace ns --tag paid --key a --key b --property p=x=y",
    );
    let run = run_with_input(&mut command, numbered(4000).as_bytes()).succeeds();
    assert!(
        run.stderr
            .contains("\"new\" does not exist, so sending creates it"),
        "{run:?}"
    );

    assert_eq!(
        Vec::from_iter(mock.end_offsets("ns%new").into_values()),
        [500; 8]
    );
    let messages = mock.messages("ns%new");
    let ids =
        std::collections::BTreeSet::from_iter(messages.iter().map(|m| m.property("UNIQ_KEY")));
    assert_eq!(ids.len(), 4000);
    for message in &messages {
        let properties = ["TAGS", "KEYS", "p"].map(|name| message.property(name).unwrap());
        assert_eq!(properties, ["paid", "a b", "x=y"]);
    }
}

#[test]
fn one_queue_keeps_its_order_past_a_busy_broker_and_a_lost_connection() {
    let mock = mock_with(3, 0);
    for action in [
        Action::Reply(Frame::new(code::BUSY)),
        Action::Pass,
        Action::Close,
    ] {
        mock.intercept_once(code::SEND_BATCH, action);
    }
    let input = numbered(2000);
    run_with_input(
        &mut against(&mock, "produce -t T --queue 1"),
        input.as_bytes(),
    )
    .succeeds();
    assert_eq!(
        Vec::from_iter(mock.end_offsets("T").into_values()),
        [0, 2000, 0]
    );
    assert_eq!(bodies(&mock, "T"), Vec::from_iter(input.lines()));
}

#[test]
fn windows_text_and_an_unfinished_last_line_are_understood() {
    let mock = mock_with(1, 0);
    let input = "\u{feff}a\r\n\r\n b \nc".as_bytes();
    let run = run_with_input(&mut against(&mock, "produce -t T"), input).succeeds();
    assert_eq!(bodies(&mock, "T"), ["a", " b ", "c"]);
    assert!(run.stderr.contains("skipped 1 empty"), "{run:?}");
}

#[test]
fn a_line_is_sent_without_waiting_for_the_next() {
    let mock = mock_with(1, 0);
    let child = Child::spawn(&mut against(&mock, "produce -t T"));
    let mut stdin = child.take_stdin().unwrap();
    stdin.write_all(b"first\nhalf").unwrap();
    assert!(mock.wait_until(PATIENCE, |mock| bodies(mock, "T") == ["first"]));
    drop(stdin);
    child.wait_for_success(PATIENCE);
    assert_eq!(bodies(&mock, "T"), ["first", "half"]);
}

#[test]
fn an_oversized_line_is_named_and_those_before_it_are_stored() {
    let mock = mock_with(1, 0);
    let input = format!("a\n{}\n{}\nb\n", "x".repeat(4 << 20), "y".repeat(5 << 20));
    run_with_input(&mut against(&mock, "produce -t T"), input.as_bytes())
        .fails(2, "2 messages stored: at line 3");
    assert_eq!(mock.messages("T").len(), 2);
}

#[test]
fn a_topic_that_cannot_be_created_is_named() {
    let builder = Mock::builder().settings(|settings| settings.auto_create_topics = false);
    let mock = builder.start().unwrap();
    run_with_input(&mut against(&mock, "produce -t absent"), b"x\n").fails(1, "\"absent\"");
}

#[test]
fn messages_that_are_not_flushed_or_replicated_are_counted_and_fail_the_run() {
    let mock = mock_with(1, 0);
    for code in [
        code::FLUSH_DISK_TIMEOUT,
        code::SLAVE_NOT_AVAILABLE,
        code::FLUSH_SLAVE_TIMEOUT,
    ] {
        mock.intercept_once(code::SEND, Action::Reply(Frame::new(code)));
    }
    // Delayed messages go one to a request.
    let mut produce = against(&mock, "produce -t T --property DELAY=1");
    run_with_input(&mut produce, numbered(10).as_bytes()).fails(
        1,
        "10 messages are stored, but 1 were not flushed to disk and 2 were not replicated",
    );
    // They were not sent again.
    assert_eq!(mock.request_count(code::SEND), 10);
}

#[test]
fn a_refusal_stops_it_with_its_exit_code() {
    let mock = mock_with(2, 0);
    mock.intercept(|_, request| match request.code {
        code::ROUTE => Action::Pass,
        _ => Action::Reply(Frame::new(code::NO_PERMISSION).with_remark("not yours")),
    });
    run_with_input(
        &mut against(&mock, "produce -t T"),
        numbered(1000).as_bytes(),
    )
    .fails(4, "not yours");
}

#[test]
fn json_lines_copy_bytes_tags_keys_the_users_properties_and_each_queues_order() {
    let mock = mock_with(3, 0);
    mock.create_topic("copy", 3).unwrap();
    mock.create_topic("narrow", 2).unwrap();
    for number in 0..30_u8 {
        let message = Message::new([b'\r', number, number.wrapping_mul(9), b'\n'])
            .with_tag("paid")
            .with_keys("a b")
            .with_property("region", "é\n")
            .with_property("UNIQ_KEY", "OLD")
            .with_property("DELAY", "3")
            .with_property("RETRY_TOPIC", "other");
        mock.publish("T", &message).unwrap();
    }
    let dump = run(&mut against(&mock, "tail -t T --from first --format json")).stdout;
    for topic in ["copy", "narrow"] {
        let mut produce = against(&mock, &format!("produce -t {topic} --format json"));
        run_with_input(&mut produce, dump.as_bytes()).succeeds();
    }
    for (original, copy) in mock.messages("T").iter().zip(mock.messages("copy")) {
        assert_eq!(original.body(), copy.body());
        let names = ["TAGS", "KEYS", "region", "DELAY", "RETRY_TOPIC"];
        let expected = [Some("paid"), Some("a b"), Some("é\n"), None, None];
        assert_eq!(names.map(|name| copy.property(name)), expected);
        assert_ne!(copy.property("UNIQ_KEY"), Some("OLD"));
    }
    assert_eq!(mock.end_offsets("copy"), mock.end_offsets("T"));
    let narrow = Vec::from_iter(mock.messages("narrow").iter().map(|it| it.body()[1]));
    for queue in 0..3 {
        let from_it = narrow.iter().copied().filter(|number| number % 3 == queue);
        assert!(from_it.eq((queue..30).step_by(3)), "{narrow:?}");
    }
}

#[test]
fn json_lines_are_read_as_people_save_them() {
    let saved = "\u{feff}{\"body\":\"é\"}\r\n\r\n \t\n\u{feff}{\"body\":\"b\",\"tags\":\"x\"}";
    let utf_16 = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    for input in [saved.as_bytes(), &utf_16] {
        let mock = mock_with(1, 0);
        let mut produce = against(&mock, "produce -t T --format json --tag t");
        let run = run_with_input(&mut produce, input).succeeds();
        assert_eq!(bodies(&mock, "T"), ["é", "b"]);
        assert_eq!(mock.messages("T")[1].tag(), Some("t"));
        assert!(run.stderr.contains("\"tags\" is ignored") && run.stderr.lines().count() == 1);
    }
}

#[test]
fn a_bad_json_line_is_named_with_the_count_stored_before_it() {
    let mock = mock_with(1, 0);
    let input = b"{\"body\":\"a\"}\n\n{\"body\":\"b\"}\n{\"body\":\"c\n{\"body\":\"d\"}\n";
    run_with_input(&mut against(&mock, "produce -t T --format json"), input)
        .fails(2, "2 messages stored: at line 4: expected one JSON object");
    assert_eq!(bodies(&mock, "T"), ["a", "b"]);
}

#[test]
fn a_signal_gives_the_count_and_sends_no_half_line() {
    let mock = mock_with(2, 0);
    let child = Child::spawn(&mut against(&mock, "produce -t T --queue broker-a/1"));
    let mut stdin = child.take_stdin().unwrap();
    stdin.write_all(b"first\nhalf").unwrap();
    assert!(mock.wait_until(PATIENCE, |mock| bodies(mock, "T") == ["first"]));
    child.signal(Signal::INT);
    assert_eq!(child.wait(PATIENCE).code(), Some(1));
    assert!(child.stderr().contains("1 messages stored: interrupted"));
    assert_eq!(Vec::from_iter(mock.end_offsets("T").into_values()), [0, 1]);
}
