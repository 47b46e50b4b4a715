use ringpull_mock::{
    Action,
    model::{Frame, code},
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
