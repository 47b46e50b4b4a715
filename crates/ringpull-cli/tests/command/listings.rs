//! `topics` and `groups`.

use std::time::Duration;

use ringpull_mock::{
    Action, Frame, Message, Mock, QueueId, code,
    model::{GroupConfig, Release},
};
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};
use serde_json::json;

use crate::support::*;

#[test]
fn topics_add_up_their_brokers_and_hide_those_of_the_system() {
    let mock = Mock::builder().brokers(2).start().unwrap();
    for topic in ["T", "shop%orders", "%RETRY%g", "%DLQ%g", "TBW102"] {
        mock.create_topic(topic, 2).unwrap();
    }
    for _ in 0..12 {
        mock.publish("T", &Message::new("x")).unwrap();
    }
    mock.set_min_offset("T", &QueueId::new("broker-b", 0), 2);
    let names = |options: &str| {
        let rows = json_of(&mock, &format!("topics {options}"));
        json!(Vec::from_iter(rows.iter().map(|row| &row["topic"])))
    };
    assert_eq!(names(""), json!(["T", "shop%orders"]));
    assert_eq!(names("--namespace shop"), json!(["orders"]));
    assert_eq!(
        names("--all"),
        json!(["%DLQ%g", "%RETRY%g", "T", "TBW102", "shop%orders"])
    );
    run(&mut against(&mock, "topics"))
        .succeeds()
        .prints("TOPIC        BROKERS  QUEUES  MESSAGES  NEWEST\nT                  2       4        10  20")
        .prints("shop%orders        2       4         0  -\n");
}

#[test]
fn groups_show_members_lag_and_dead_letters() {
    let mock = mock_with(2, 20);
    set_committed(&mock, "idle", 1, 7);
    dead_letters(&mock, "idle", 0..3);
    let member = Child::spawn(&mut consume(&mock, ""));
    assert!(mock.wait_until(PATIENCE, |mock| mock.backlog("g", "T") == 0));
    run(&mut against(&mock, "tail -t T")).succeeds();
    assert_eq!(
        run(&mut against(&mock, "groups")).succeeds().stdout,
        "GROUP  MEMBERS  TOPICS  QUEUES  LAG  DEAD-LETTERS\n\
         g            1       1       3    0             0\n\
         idle         0       1       2   13             3\n"
    );
    assert_eq!(
        json_of(&mock, "groups")[0]["members"],
        json!(mock.members("g"))
    );
    assert_eq!(json_of(&mock, "groups --all")[0]["group"], "TOOLS_CONSUMER");
    member.signal(Signal::TERM);
}

fn crowded(release: Release) -> Mock {
    let mock = mock_with(1, 3);
    mock.change_settings(|settings| settings.release = release);
    for number in 1..5000 {
        mock.create_topic(&format!("t{number}"), 1).unwrap();
    }
    for number in 0..5000 {
        let group = format!("g{number}");
        mock.configure_group(&group, GroupConfig::default())
            .unwrap();
        set_committed(&mock, &group, 0, 1);
    }
    mock
}

#[test]
fn five_thousand_are_listed_with_or_without_pages() {
    for (release, pages) in [(Release::V5_5, 3), (Release::V4_9, 1)] {
        let mock = crowded(release);
        assert_eq!(json_of(&mock, "topics").len(), 5000);
        let groups = json_of(&mock, "groups");
        assert!(groups.len() == 5000 && groups.iter().all(|row| row["lag"] == 2));
        let asked = [code::ALL_TOPICS, code::ALL_GROUPS, code::CONSUME_STATS];
        assert_eq!(asked.map(|it| mock.request_count(it)), [pages, pages, 0]);
    }
}

#[test]
fn a_list_that_changes_between_pages_is_begun_again() {
    let mock = crowded(Release::V5_5);
    let old = json!({"dataVersion": {"counter": 1}, "topicConfigTable": {"deleted": {}}});
    let page = Frame::success().with("totalTopicNum", 2);
    mock.intercept_once(
        code::ALL_TOPICS,
        Action::Reply(page.with_body(old.to_string())),
    );
    assert_eq!(json_of(&mock, "topics").len(), 5000);
}

#[test]
fn a_closed_pipe_or_a_signal_ends_a_listing_cleanly() {
    let mock = crowded(Release::V5_5);
    let script = r#"{ "$@"; echo "exit $?" >&2; } | head -n 1"#;
    let piped = run(&mut in_shell(script, &against(&mock, "topics")));
    assert_eq!(
        (piped.stdout.lines().count(), &*piped.stderr),
        (1, "exit 0\n")
    );

    mock.intercept_once(code::ALL_GROUPS, Action::Drop);
    let child = Child::spawn(&mut against(&mock, "groups"));
    wait_until("the request", PATIENCE, || {
        mock.request_count(code::ALL_GROUPS) > 0
    });
    child.signal(Signal::INT);
    child.wait_for_success(PATIENCE);
    assert_eq!(child.stderr().trim(), "note: interrupted");
}

#[test]
fn a_broker_that_fails_is_named_beside_the_rest_and_its_words_stay_text() {
    let mock = Mock::builder().brokers(2).start().unwrap();
    mock.create_topic("T", 1).unwrap();
    let other = mock.broker("broker-b");
    mock.intercept(move |server, request| match request.code {
        code::ALL_TOPICS if server != other => {
            let table = json!({"topicConfigTable": {"T": {}, "\u{1b}[2J\u{9b}": {}}});
            Action::Reply(Frame::success().with_body(table.to_string()))
        }
        _ if server == other => Action::Close,
        _ => Action::Pass,
    });
    run(&mut against(&mock, "topics"))
        .fails(3, "no figures from broker-b")
        .prints("\n\\u{1b}[2J\\u{9b}  ");
    run(&mut against(&mock, "topics --format json")).prints(r#""\u001b[2J\u009b""#);
}

#[test]
fn a_topic_that_is_refused_leaves_only_its_own_groups_unknown() {
    let mock = mock_with(1, 5);
    for group in ["a", "b"] {
        set_committed(&mock, group, 0, 1);
    }
    mock.intercept(|_, request| match request.field("topic") {
        Some("%DLQ%b") => Action::Reply(Frame::new(code::NO_PERMISSION)),
        _ => Action::Pass,
    });
    let rows = run(&mut against(&mock, "groups --format json"))
        .fails(4, "broker-a")
        .objects();
    let figures = rows.iter().map(|row| [&row["lag"], &row["dead_letters"]]);
    assert_eq!(json!(Vec::from_iter(figures)), json!([[4, 0], [4, null]]));
}

#[test]
fn a_terminal_is_shown_progress_which_is_then_wiped() {
    let mock = crowded(Release::V5_5);
    mock.intercept_once(code::TOPIC_STATS, Action::Delay(Duration::from_secs(1)));
    let on_a_terminal = r#"TERM=xterm script -qec "'$1' $2 >/dev/null" /dev/null"#;
    let shown = run(&mut in_shell(on_a_terminal, &against(&mock, "topics"))).succeeds();
    assert!(shown.prints(" of 5,000 topics").stdout.ends_with("\x1b[2K"));
}
