//! What all subcommands share.

use std::{
    fs,
    process::Command,
    sync::{Arc, Mutex},
};

use ringpull_mock::{
    Action,
    model::{Frame, code},
};
use ringpull_tests::{Child, PATIENCE, Signal};

use crate::support::*;

#[test]
fn help_states_the_exit_codes_and_completions_know_the_options() {
    run(&mut ringpull("--help")).succeeds().prints("Exit codes");
    run(&mut ringpull("completions bash"))
        .succeeds()
        .prints("--tls-ca");
}

#[test]
fn bad_values_are_named() {
    let mock = mock_with(1, 0);
    for (arguments, cause) in [
        ("tail -t a.b", "\"a.b\""),
        ("lag -g a/b", "\"a/b\""),
        ("doctor -g a/b", "\"a/b\""),
        ("tail -t T --filter ||", "names no tag"),
        ("consume -g g -t T --filter a,b", "only `||` separates"),
        ("consume -g g -t T --filter TAGS='a'", "--sql"),
        ("tail -t T --from yesterday", "yesterday"),
        ("tail -t T --namespace a%b", "\"a%b\""),
        ("produce -t T -n localhost", "\"localhost\""),
        ("produce -t T --queue 7", "no writable queue 7"),
        ("produce -t T --credentials no-such-file", "no-such-file"),
        ("produce -t T --tls-ca Cargo.toml", "Cargo.toml"),
    ] {
        run(&mut against(&mock, arguments)).fails(2, cause);
    }
    run(&mut ringpull("tail -t T")).fails(2, "--name-server");
}

#[test]
fn a_silent_name_server_is_named_and_another_is_used() {
    let (mock, (_listener, silent)) = (mock_with(1, 1), silent_server());
    run(&mut ringpull(&format!("tail -t T -n {silent}"))).fails(3, &silent);

    let empty = mock.add_name_server().unwrap();
    mock.with_model(|model, _| model.set_registered(empty, false));
    let all = format!("{silent};{};{}", mock.address(empty), mock.name_server());
    assert_eq!(
        run(&mut ringpull(&format!("tail -t T -n {all}")))
            .succeeds()
            .stdout,
        "0\n"
    );
}

#[test]
fn credentials_sign_requests_and_stay_out_of_errors() {
    let mock = mock_with(1, 0);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    mock.intercept(move |_, request| {
        if request.code != code::SEND {
            return Action::Pass;
        }
        let fields = ["AccessKey", "SecurityToken"].map(|name| request.fields[name].clone());
        assert!(request.field("Signature").is_some());
        log.lock().unwrap().push(fields);
        Action::Reply(Frame::new(code::NO_PERMISSION).with_remark("not you"))
    });
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("tools.yml");
    fs::write(
        &file,
        "accessKey: filed\nsecretKey: hunter2\nsecurityToken: t2\n",
    )
    .unwrap();
    let refused = |command: &mut Command| {
        let run = run_with_input(command, b"x\n").fails(4, "not you");
        assert!(!run.stderr.contains("hunter2"));
    };

    let mut command = against(&mock, "produce -t T -vvv");
    command.env("ROCKETMQ_ACCESS_KEY", "me");
    run(&mut command).fails(2, "ROCKETMQ_SECRET_KEY");
    refused(command.envs([
        ("ROCKETMQ_SECRET_KEY", "hunter2"),
        ("ROCKETMQ_SECURITY_TOKEN", "t1"),
    ]));
    refused(command.arg("--credentials").arg(file));
    assert_eq!(*seen.lock().unwrap(), [["me", "t1"], ["filed", "t2"]]);
}

#[test]
fn the_mock_serves_until_a_signal() {
    let mock = Child::spawn(&mut ringpull("mock --listen 127.0.0.1:0 -t T --queues 2"));
    let address = ringpull_tests::wait_for("an address", PATIENCE, || mock.stdout_lines().pop());
    run(&mut ringpull(&format!("mock --listen {address}"))).fails(1, &address);
    run_with_input(
        &mut ringpull(&format!("produce -t T -n {address}")),
        b"1\n2\n",
    )
    .succeeds();
    assert_eq!(
        run(&mut ringpull(&format!("tail -t T -n {address}"))).numbers(),
        [1, 2]
    );
    mock.signal(Signal::TERM);
    mock.wait_for_success(PATIENCE);
}
