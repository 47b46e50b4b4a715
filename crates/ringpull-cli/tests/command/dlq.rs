use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use ringpull_mock::{Action, Frame, Message, Mock, QueueId, code, model::Release};
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};
use serde_json::json;

use crate::support::*;

fn mock_with_letters(count: u64) -> Mock {
    let mock = mock_with(1, 0);
    dead_letters(&mock, "g", 0..count);
    mock
}

fn redrive(mock: &Mock, options: &str) -> Run {
    run(&mut against(mock, &format!("dlq redrive -g g {options}")))
}

/// The numbers in the retry topic, in order.
fn copies(mock: &Mock) -> Vec<u64> {
    let number = |it: &Message| str::from_utf8(it.body()).unwrap().parse().unwrap();
    mock.messages("%RETRY%g").iter().map(number).collect()
}

fn waiting(mock: &Mock) -> Vec<u64> {
    let letters = json_of(mock, "dlq list -g g");
    let bodies = letters.iter().map(|it| it["body"].as_str().unwrap());
    bodies.map(|body| body.parse().unwrap()).collect()
}

#[test]
fn each_letter_goes_back_once_in_turn_or_out_of_it() {
    for release in [Release::V5_5, Release::V4_9] {
        let mock = mock_with_letters(6);
        mock.change_settings(|settings| settings.release = release);
        redrive(&mock, "").succeeds().prints("to repeat: 6\n");
        assert_eq!(
            (copies(&mock).len(), mock.request_count(code::COMMIT)),
            (0, 0)
        );

        redrive(&mock, "--id ID4 --id ID2 --yes").succeeds();
        let repeated = redrive(&mock, "--id ID4 --yes").succeeds();
        assert!(
            repeated.stderr.contains("ID4 was redriven before"),
            "{repeated:?}"
        );
        redrive(&mock, "--id ID0 --id typo --yes").fails(1, "no dead letter with the id \"typo\"");
        assert_eq!(
            (copies(&mock), waiting(&mock)),
            (vec![2, 4], vec![0, 1, 3, 5])
        );
        assert_eq!(json_of(&mock, "groups")[0]["dead_letters"], 4);

        for _ in 0..2 {
            redrive(&mock, "--yes").succeeds();
            assert_eq!(
                (copies(&mock), waiting(&mock)),
                (vec![2, 4, 0, 1, 3, 5], vec![])
            );
        }
        dead_letters(&mock, "g", 6..9);
        redrive(&mock, "--id ID7 --yes").succeeds();
        redrive(&mock, "--id ID1 --again --yes").succeeds();
        assert_eq!(
            (&copies(&mock)[6..], waiting(&mock)),
            (&[7, 1][..], vec![6, 8])
        );

        let got = json_of(&mock, "consume -g g -t T --count 1").remove(0);
        let seen = ["topic", "id", "reconsume_times", "tag"].map(|key| &got[key]);
        assert_eq!(json!(seen), json!(["T", "ID2", 0, "paid"]));
        assert!(mock.messages("T").is_empty());
    }
}

#[test]
fn a_redrive_that_fails_or_is_killed_loses_nothing() {
    let mock = mock_with_letters(200);
    let sends = Arc::new(AtomicU32::new(0));
    let counted = sends.clone();
    mock.intercept(move |_, request| {
        match (request.code == code::SEND).then(|| counted.fetch_add(1, Ordering::Relaxed)) {
            Some(10) => Action::Reply(Frame::new(code::BUSY)),
            Some(41) => Action::Close,
            Some(100) => Action::Drop,
            _ => Action::Pass,
        }
    });
    redrive(&mock, "--yes").fails(3, "stopped with 40 of 200 redriven");
    assert_eq!(waiting(&mock), Vec::from_iter(40..200));

    let child = Child::spawn(&mut against(&mock, "dlq redrive -g g --yes"));
    wait_until("the lost send", PATIENCE, || {
        sends.load(Ordering::Relaxed) > 100
    });
    child.signal(Signal::KILL);
    child.wait(PATIENCE);
    redrive(&mock, "--yes").succeeds();
    // What the killed run sent of its last page comes twice.
    assert_eq!(copies(&mock), Vec::from_iter((0..98).chain(73..200)));
}

#[test]
fn a_signal_stops_a_redrive_between_two_letters() {
    let mock = mock_with_letters(200);
    mock.intercept(|_, request| match request.code {
        code::SEND => Action::Delay(std::time::Duration::from_millis(50)),
        _ => Action::Pass,
    });
    let child = Child::spawn(&mut against(&mock, "dlq redrive -g g --yes"));
    wait_until("some copies", PATIENCE, || copies(&mock).len() > 2);
    child.signal(Signal::INT);
    assert_eq!(child.wait(PATIENCE).code(), Some(1));
    assert!(child.stderr().contains("the rest still wait: interrupted"));
    mock.stop_intercepting();
    redrive(&mock, "--yes").succeeds();
    assert_eq!(copies(&mock), Vec::from_iter(0..200));
}

#[test]
fn queue_locks_are_a_reason_to_refuse() {
    let mock = mock_with_letters(3);
    mock.publish("T", &Message::new("first")).unwrap();
    let member = Child::spawn(&mut consume(&mock, "--orderly"));
    assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") == 0));
    redrive(&mock, "--yes").fails(1, "would send each copy straight back");
    assert_eq!(mock.request_count(code::SEND), 0);

    // Its locks outlive it, and nobody is left to tell of them.
    member.signal(Signal::KILL);
    assert!(mock.wait_until(PATIENCE, |mock| mock.members("g").is_empty()));
    redrive(&mock, "--yes").fails(1, "sent 1 straight back");
    assert_eq!((copies(&mock), waiting(&mock)), (vec![], vec![1, 2, 0]));
}

#[test]
fn nothing_is_sent_that_the_group_could_not_read_or_that_could_not_be_noted() {
    let mock = mock_with_letters(2);
    mock.intercept_once(code::COMMIT, Action::Reply(Frame::new(code::NO_PERMISSION)));
    redrive(&mock, "--yes").fails(4, "TOOLS_CONSUMER");
    mock.create_topic("%RETRY%g", 0).unwrap();
    redrive(&mock, "--yes").fails(1, "has no queue that can be written and read");
    assert_eq!(
        (mock.request_count(code::SEND), waiting(&mock)),
        (0, vec![0, 1])
    );
    run(&mut against(&mock, "dlq list -g typo")).fails(1, "no broker knows the group \"typo\"");
}

#[test]
fn marks_do_not_outlive_their_topic() {
    let mock = mock_with_letters(4);
    // 4.9 keeps the offsets of a deleted topic.
    mock.change_settings(|settings| settings.release = Release::V4_9);
    redrive(&mock, "--id ID0 --id ID2 --yes").succeeds();
    mock.delete_topic("%DLQ%g");
    dead_letters(&mock, "g", 10..15);
    assert_eq!(waiting(&mock), [10, 11, 12, 13, 14]);
    redrive(&mock, "--id ID13 --yes").succeeds();
    assert_eq!(waiting(&mock), [10, 11, 12, 14]);
}

#[test]
fn marks_do_not_hide_new_letters_at_offsets_that_a_crash_freed() {
    for options in ["", "--id ID3"] {
        let mock = mock_with_letters(4);
        redrive(&mock, &format!("{options} --yes")).succeeds();
        mock.truncate_queue("%DLQ%g", &QueueId::new("broker-a", 0), 2);
        dead_letters(&mock, "g", 10..13);
        assert_eq!(waiting(&mock), [0, 1, 10, 11, 12], "{options}");
        redrive(&mock, "--yes").succeeds().prints("redriven: 5\n");
        assert!(waiting(&mock).is_empty());
    }
}

#[test]
fn letters_that_the_broker_passes_over_are_reported() {
    let mock = mock_with_letters(8);
    mock.lose_index("%DLQ%g", &QueueId::new("broker-a", 0), 2..5);
    run(&mut against(&mock, "dlq list -g g"))
        .fails(1, "3 dead letters have expired or were lost")
        .prints("ID7");
    redrive(&mock, "--yes")
        .fails(1, "3 dead letters have expired or were lost")
        .fails(1, "offsets 2 to 4 of %DLQ%g/broker-a/0");
    assert_eq!(copies(&mock), [0, 1, 5, 6, 7]);
}

#[test]
fn a_listing_that_a_broker_cuts_short_shows_what_it_has() {
    let mock = mock_with_letters(40);
    mock.intercept_once(code::PULL, Action::Pass);
    mock.intercept_once(code::PULL, Action::Reply(Frame::new(code::SYSTEM_ERROR)));
    run(&mut against(&mock, "dlq list -g g"))
        .fails(1, "broker-a")
        .prints("ID0 ");
}

#[test]
fn a_letter_that_is_not_its_message_is_listed_and_never_sent() {
    let mock = mock_with_letters(1);
    let origin = "T broker-a 0 7";
    for letter in [
        Message::new(origin).with_property("RINGPULL_ORIGIN", origin),
        Message::new("damaged").with_bad_crc(),
    ] {
        mock.publish("%DLQ%g", &letter).unwrap();
    }
    dead_letters(&mock, "g", 1..2);
    run(&mut against(&mock, "dlq list -g g"))
        .succeeds()
        .prints("(unreadable: its body does not match");
    let refused = redrive(&mock, "--yes").fails(1, "2 dead letters cannot be redriven");
    assert!(refused.stderr.contains(origin), "{refused:?}");
    assert_eq!(copies(&mock), [0, 1]);
}

#[test]
fn the_table_shows_a_harmless_start_of_each_letter() {
    let mock = mock_with_letters(1);
    let hostile = Message::new([b"\x1b[2J\xff\n", &[b'x'; 500][..]].concat()).with_tag("\u{9b}");
    mock.publish("%DLQ%g", &hostile).unwrap();
    let listed = run(&mut against(&mock, "dlq list -g g"))
        .succeeds()
        .prints(r"\u{9b}  -     \u{1b}[2J\xff\nxxxxxxxxxxxxxxxxxxxxxxxxx…")
        .prints("\nwaiting: 2, redriven: 0\n");
    assert_eq!(listed.stdout.lines().count(), 4);
    run(&mut against(&mock, "dlq list -g g --count 1")).prints("; 1 are shown");
    let letter = &json_of(&mock, "dlq list -g g")[0];
    assert_eq!(
        json!([letter["first_topic"], letter["redriven"]]),
        json!(["T", false])
    );
}

#[test]
fn a_namespace_names_the_same_letters_and_marks_as_the_full_name() {
    let mock = mock_with(1, 0);
    dead_letters(&mock, "shop%g", 0..3);
    redrive(&mock, "--namespace shop --id ID1 --yes").succeeds();
    let rest = run(&mut against(&mock, "dlq redrive -g shop%g --yes"));
    rest.succeeds().prints("redriven: 2\n");
    assert_eq!(mock.messages("%RETRY%shop%g").len(), 3);
    let groups = json_of(&mock, "groups --namespace shop");
    assert_eq!(
        json!([groups[0]["group"], groups[0]["dead_letters"]]),
        json!(["g", 0])
    );
}
