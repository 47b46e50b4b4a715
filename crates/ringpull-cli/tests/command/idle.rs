//! `consume --idle-exit`.

use std::time::{Duration, Instant};

use ringpull_mock::{
    Action, Message, Mock,
    model::{Frame, code},
};
use ringpull_tests::{Child, PATIENCE};

use crate::support::*;

#[test]
fn idle_exit_ends_a_run_and_a_missing_topic_is_a_warning() {
    let mock = mock_with(2, 100);
    let run = run(&mut consume(&mock, "-t absent --idle-exit 3")).succeeds();
    assert_eq!(
        (run.numbers(), mock.backlog("g", "T")),
        (Vec::from_iter(0..100), 0)
    );
    assert!(run.stderr.contains("absent"), "{run:?}");
}

#[test]
fn a_slow_command_is_not_idleness() {
    let mock = mock_with(1, 2);
    let run = run(consume(&mock, "--idle-exit 2 --exec").arg("sleep 2.5; cat")).succeeds();
    assert_eq!(run.stdout, "01");
}

#[test]
fn a_queue_that_is_slow_to_start_is_waited_for() {
    for slow in [code::MEMBERS, code::QUERY_OFFSET, code::PULL] {
        let (mock, mut first) = (mock_with(2, 100), None);
        mock.intercept(move |_, request| match request.code == slow {
            true => {
                let since = first.get_or_insert_with(Instant::now).elapsed();
                Action::Delay(Duration::from_secs(2).saturating_sub(since))
            }
            false => Action::Pass,
        });
        let run = run(&mut consume(&mock, "--idle-exit 0.1")).succeeds();
        assert_eq!(run.numbers(), Vec::from_iter(0..100), "{slow}");
    }
}

#[test]
fn a_message_that_woke_no_pull_is_waited_for() {
    let builder = Mock::builder().settings(|settings| settings.miss_wake_ups = true);
    let mock = builder.start().unwrap();
    mock.create_topic("T", 1).unwrap();
    let child = Child::spawn(&mut consume(&mock, "--idle-exit 2"));
    let broker = mock.broker("broker-a");
    assert!(mock.wait_until(
        PATIENCE,
        |mock| mock.with_model(|model, _| model.held_pulls(broker)) > 0
    ));
    mock.publish("T", &Message::new("late")).unwrap();
    child.wait_for_success(PATIENCE);
    assert_eq!(child.stdout_lines(), ["late"]);
}

#[test]
fn a_member_with_no_share_and_a_filter_that_drops_all_are_idle() {
    let mock = mock_with(1, 3000);
    run(&mut consume(&mock, "--filter none --idle-exit 0.1")).succeeds();
    assert_eq!(mock.backlog("g", "T"), 0);

    let _owner = Child::spawn(&mut consume(&mock, "--instance a"));
    assert!(mock.wait_until(PATIENCE, |mock| mock.members("g").len() == 1));
    run(&mut consume(&mock, "--instance b --idle-exit 0.1")).succeeds();
}

#[test]
fn a_lasting_fault_ends_the_run_with_its_cause() {
    let refuse_pulls = |mock: &Mock, refusal| {
        mock.intercept(move |_, request| match request.code {
            code::PULL if request.field("queueOffset") == Some("32") => {
                Action::Reply(Frame::new(refusal))
            }
            _ => Action::Pass,
        });
    };
    let mocks = [(); 5].map(|()| mock_with(1, 100));
    let [down, gone, forbidden, broken, empty] = &mocks;
    for mock in [down, gone] {
        mock.stop(mock.broker("broker-a"));
    }
    let broker = down.broker("broker-a");
    down.with_model(|model, _| model.set_registered(broker, true));
    refuse_pulls(forbidden, code::NO_PERMISSION);
    refuse_pulls(broken, code::SYSTEM_ERROR);
    empty.with_model(|model, _| model.delete_topic("T"));

    let children = mocks
        .each_ref()
        .map(|mock| Child::spawn(&mut consume(mock, "--idle-exit 0.1")));
    let verdicts = [
        (3, "broker-a"),
        (3, "know no broker"),
        (4, "refuses"),
        (1, "code 1"),
        (1, "has any of the topics"),
    ];
    for (child, (code, cause)) in children.iter().zip(verdicts) {
        let (status, log) = (child.wait(PATIENCE), child.stderr());
        let error = log.lines().last().unwrap_or_default();
        assert!(
            status.code() == Some(code) && error.contains(cause),
            "{status}: {log}"
        );
    }
}

#[test]
fn a_broker_that_leaves_the_route_is_not_taken_for_drained() {
    let mock = Mock::builder().brokers(2).start().unwrap();
    mock.create_topic("T", 1).unwrap();
    let child = Child::spawn(&mut consume(&mock, "--idle-exit 3"));
    assert!(mock.wait_until(PATIENCE, |mock| mock.committed_offsets("g", "T").len() == 2));
    mock.stop(mock.broker("broker-b"));
    assert_eq!(child.wait(PATIENCE).code(), Some(3), "{}", child.stderr());
}
