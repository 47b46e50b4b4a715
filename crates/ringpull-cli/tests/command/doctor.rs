use ringpull_mock::{
    Action,
    model::{Frame, GroupConfig, code},
};

use crate::support::*;

#[test]
fn a_sound_cluster_passes() {
    run(&mut against(&mock_with(4, 0), "doctor -t T -g idle"))
        .succeeds()
        .prints("io_uring")
        .prints("ok    broker broker-a (master)")
        .prints("ok    topic T has 4 readable queues on broker-a")
        .prints("warn  group idle has no live member");
}

#[test]
fn each_fault_is_named_with_advice() {
    let mock = mock_with(1, 0);
    let empty = mock.add_name_server().unwrap();
    mock.with_model(|model, _| model.set_registered(empty, false));
    mock.intercept_once(
        code::UNREGISTER,
        Action::Reply(Frame::new(code::NO_PERMISSION)),
    );
    let (good, empty) = (mock.name_server(), mock.address(empty));
    run(&mut ringpull(&format!(
        "doctor -t absent -n {good};{empty}"
    )))
    .fails(1, "3 checks failed")
    .prints(&format!("FAIL  name server {empty} knows no broker"))
    .prints("FAIL  broker broker-a (master)")
    .prints("-> give --credentials")
    .prints("FAIL  topic absent has no route");
}

#[test]
fn a_group_that_the_broker_would_refuse_fails_and_is_not_created() {
    let mock = mock_with(1, 0);
    let doctor = |group: &str| run(&mut against(&mock, &format!("doctor -t T -g {group}")));
    doctor("new")
        .succeeds()
        .prints("ok    no broker would refuse group new");
    assert!(json_of(&mock, "groups").is_empty());
    doctor(&"g".repeat(121))
        .fails(1, "1 check")
        .prints("its name is over 120 bytes");

    mock.change_settings(|settings| settings.auto_create_groups = false);
    doctor("new")
        .fails(1, "1 check")
        .prints("it does not exist, and the broker creates none");
    let disabled = GroupConfig {
        consume_enable: false,
        ..GroupConfig::default()
    };
    mock.configure_group("off", disabled).unwrap();
    doctor("off")
        .fails(1, "1 check")
        .prints("consumeEnable is false");
    mock.configure_group("banned", GroupConfig::default())
        .unwrap();
    mock.set_readable("banned", "T", false).unwrap();
    doctor("banned")
        .fails(1, "1 check")
        .prints("it is forbidden to read T");
}

#[test]
fn dead_letters_and_retry_queues_outside_the_route_are_found() {
    let mock = mock_with(1, 0);
    dead_letters(&mock, "g", 0..2);
    let findings = json_of(&mock, "doctor -g g");
    let last = findings.last().unwrap();
    assert_eq!(last["level"], "warn");
    assert_eq!(last["finding"], "group g has 2 dead letters waiting");

    let widened = GroupConfig {
        retry_queue_nums: 3,
        ..GroupConfig::default()
    };
    mock.configure_group("g", widened).unwrap();
    run(&mut against(&mock, "doctor -g g"))
        .fails(1, "1 check")
        .prints("FAIL  retry queues 1, 2 of group g on broker-a are outside the route")
        .prints("-t %RETRY%g -r 3 -w 3");
}

#[test]
fn an_account_that_may_not_list_groups_still_learns_that_its_own_is_refused() {
    let mock = mock_with(1, 0);
    let disabled = GroupConfig {
        consume_enable: false,
        ..GroupConfig::default()
    };
    mock.configure_group("g", disabled).unwrap();
    set_committed(&mock, "g", 0, 0);
    mock.intercept_once(
        code::ALL_GROUPS,
        Action::Reply(Frame::new(code::NO_PERMISSION)),
    );
    run(&mut against(&mock, "doctor -g g"))
        .fails(1, "1 check")
        .prints("FAIL  broker-a refuses group g: reading T")
        .prints("go unchecked");
}
