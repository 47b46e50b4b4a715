use ringpull::admin::{Access, Admin};
use ringpull_core::unstable::wire::Request;
use ringpull_mock::{Mock, QueueId, model::Release};
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};

use serde_json::json;

use crate::support::*;

fn commit(mock: &Mock, queue_id: u32, offset: u64) {
    let mut admin = Admin::new(&Access::new(&mock.name_server()).unwrap());
    let broker = admin.route("T").unwrap().brokers[0].address().clone();
    // A pull creates the group, as a commit does not.
    run(&mut against(mock, "tail -t T -g g")).succeeds();
    let request = Request::Commit {
        group: "g",
        topic: "T",
        queue_id,
        offset,
    };
    admin.call(&broker, request).unwrap().success().unwrap();
}

#[test]
fn a_group_without_members_has_its_lag() {
    let mock = mock_with(2, 20);
    commit(&mock, 1, 7);
    run(&mut against(&mock, "lag -g g"))
        .succeeds()
        .prints("TOPIC  BROKER    QUEUE  COMMITTED  END  LAG  OWNER  AGE\n")
        .prints("\nT      broker-a      0       none   10   10  -      ")
        .prints("\nT      broker-a      1          7   10    3  -      ")
        .prints("s\ntotal lag: 13, live members: 0, queues with no offset: 1, oldest: ");
    let rows = run(&mut against(&mock, "lag -g g --format json"))
        .succeeds()
        .objects();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["lag"])), [10, 3]);
    run(&mut against(&mock, "lag -g typo")).fails(1, "\"typo\"");
}

#[test]
fn a_broker_that_is_down_is_named_beside_the_figures_of_the_rest() {
    let mock = mock_with(1, 5);
    commit(&mock, 0, 1);
    let other = mock.add_broker("broker-b", 0).unwrap();
    mock.intercept(move |server, _| match server == other {
        true => ringpull_mock::Action::Close,
        false => ringpull_mock::Action::Pass,
    });
    run(&mut against(&mock, "lag -g g"))
        .fails(3, "broker-b")
        .prints("total lag: 4");
}

#[test]
fn watching_follows_commits() {
    let mock = mock_with(1, 5);
    commit(&mock, 0, 1);
    let child = Child::spawn(&mut against(&mock, "lag -g g --watch 0.05"));
    let shows = |total: &str| {
        child
            .stdout_lines()
            .iter()
            .any(|line| line.starts_with(total))
    };
    wait_until("the first table", PATIENCE, || shows("total lag: 4"));
    commit(&mock, 0, 5);
    wait_until("a later table", PATIENCE, || shows("total lag: 0"));
    child.signal(Signal::INT);
    child.wait_for_success(PATIENCE);
}

#[test]
fn lag_counts_only_messages_that_exist() {
    let mock = mock_with(4, 400);
    for (queue_id, offset) in [(0, 10), (1, 0), (3, 5000)] {
        commit(&mock, queue_id, offset);
    }
    for id in [0, 2, 3] {
        mock.with_model(|model, _| model.set_min_offset("T", &QueueId::new("broker-a", id), 70));
    }
    let rows = run(&mut against(&mock, "lag -g g --format json")).objects();
    let figures = rows
        .iter()
        .map(|row| ["committed", "lag", "deleted"].map(|key| &row[key]));
    assert_eq!(
        json!(Vec::from_iter(figures)),
        json!([[10, 30, 60], [0, 100, 0], [null, 30, 0], [5000, 30, 0]])
    );
    run(&mut against(&mock, "lag -g g")).succeeds().prints(
        "total lag: 190, live members: 0, deleted unread: 60, queues with no offset: 1, offsets past the end: 1, ",
    );
}

#[test]
fn figures_from_a_slave_are_marked() {
    let mock = mock_with(1, 5);
    mock.add_broker("broker-a", 1).unwrap();
    let lag =
        |options: &str| run(&mut against(&mock, &format!("lag -g g -t T {options}"))).succeeds();
    assert_eq!(lag("--format json").objects()[0]["from_slave"], false);
    mock.stop(mock.broker("broker-a"));
    assert_eq!(lag("--format json").objects()[0]["from_slave"], true);
    lag("")
        .prints("broker-a(slave)")
        .prints("queues read from a slave: 1");
    run(&mut against(&mock, "doctor -g g")).prints("on broker-a comes from a slave");
}

#[test]
fn a_zero_that_an_old_broker_makes_up_shows_as_no_offset() {
    let mock = mock_with(2, 20);
    mock.change_settings(|settings| settings.release = Release::V4_9);
    commit(&mock, 1, 0);
    let rows = run(&mut against(&mock, "lag -g g --format json")).objects();
    assert_eq!(
        json!([rows[0]["committed"], rows[1]["committed"]]),
        json!([null, 0])
    );
}

#[test]
fn a_topic_shows_all_its_groups_with_their_ages_and_dead_letters() {
    let mock = mock_with(1, 5);
    set_committed(&mock, "a", 0, 5);
    set_committed(&mock, "b", 0, 1);
    dead_letters(&mock, "b", 0..2);
    let rows = json_of(&mock, "lag -t T");
    let figures = |row: &serde_json::Value| {
        json!([
            row["group"],
            row["lag"],
            row["age_ms"].is_u64(),
            row["dead_letters"]
        ])
    };
    assert_eq!(
        json!(Vec::from_iter(rows.iter().map(figures))),
        json!([["a", 0, false, 0], ["b", 4, true, 2]])
    );
    run(&mut against(&mock, "lag -t T"))
        .succeeds()
        .prints("GROUP  TOPIC  BROKER")
        .prints("\na: total lag: 0, live members: 0\nb: total lag: 4, live members: 0, oldest: ")
        .prints(", dead letters: 2\n");
}

#[test]
fn watching_gives_rates_and_the_time_to_catch_up() {
    let mock = mock_with(1, 100);
    set_committed(&mock, "g", 0, 0);
    let child = Child::spawn(&mut against(&mock, "lag -g g --watch 0.05"));
    let shows = |end: &str| child.stdout_lines().iter().any(|line| line.ends_with(end));
    wait_until("no progress", PATIENCE, || {
        shows("in: 0.0/s, out: 0.0/s, catch-up: never")
    });
    set_committed(&mock, "g", 0, 50);
    wait_until("an estimate", PATIENCE, || {
        let last = child.stdout_lines().pop().unwrap_or_default();
        last.starts_with("total lag: 50") && last.ends_with('s')
    });
}

#[test]
fn a_member_gives_its_own_reason() {
    let mock = mock_with(1, 2);
    let damaged = ringpull_mock::Message::new("x").with_bad_crc();
    mock.publish("T", &damaged).unwrap();
    let _member = Child::spawn(&mut consume(&mock, "--undeliverable stop"));
    wait_until("the halt", PATIENCE, || {
        let rows = json_of(&mock, "lag -g g -t T");
        rows[0]["stall"] == "Halted(2)" && rows[0]["committed"] == 2
    });
    let words = "stopped before the undeliverable record at offset 2";
    run(&mut against(&mock, "lag -g g"))
        .prints("REASON")
        .prints(words);
    run(&mut against(&mock, "doctor -g g"))
        .fails(1, "1 check failed")
        .prints("FAIL  queue T/broker-a/0 is stuck on offset 2 (id ")
        .prints(words)
        .prints("`ringpull offsets reset -g g -t T --queue broker-a/0 --to 3`");
    assert!(mock.messages("%DLQ%g").is_empty());
}
