use ringpull::tools::{Access, Admin};
use ringpull_core::wire::Request;
use ringpull_mock::Mock;
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};

use crate::support::*;

fn commit(mock: &Mock, queue_id: u32, offset: u64) {
    let mut admin = Admin::new(&Access::new(&mock.name_server()).unwrap());
    let broker = mock.address(mock.broker("broker-a")).to_string();
    // A pull creates the group, as a commit does not.
    run(&mut against(mock, "tail -t T -g g")).succeeds();
    let request = Request::Commit {
        group: "g",
        topic: "T",
        queue_id,
        offset,
    };
    admin
        .call(&broker, &request)
        .unwrap()
        .success(&broker)
        .unwrap();
}

#[test]
fn a_group_without_members_has_its_lag() {
    let mock = mock_with(2, 20);
    commit(&mock, 1, 7);
    assert_eq!(
        run(&mut against(&mock, "lag -g g")).succeeds().stdout,
        "TOPIC  BROKER    QUEUE  COMMITTED  END  LAG  OWNER\n\
         T      broker-a      0          0   10   10  -\n\
         T      broker-a      1          7   10    3  -\n\
         total lag: 13, live members: 0\n"
    );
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
