//! The same subcommands under access control.

use ringpull_tests::{Cluster, unique_name};
use serde_json::json;

use super::{Said, command, dead_letters::bury, json_of, say};
use crate::rig::{Rig, secured};

#[test]
fn an_administrator_can_do_all_and_a_consumers_account_still_sees_its_lag() {
    let rig = Rig::on(secured(), "guarded", 1);
    bury(&rig, 2);
    let (key, secret) = (unique_name("reader"), "a-secret");
    rig.cluster
        .create_account(&key, secret, &[&rig.topic], &[&rig.group]);
    let as_consumer = |arguments: &str| {
        let mut command = command(&rig, arguments);
        command.env("ROCKETMQ_ACCESS_KEY", &key);
        Said::by(command.env("ROCKETMQ_SECRET_KEY", secret))
    };
    as_consumer("offsets reset -g $G -t $T --to -1h").assert(0, "to repeat: 2");
    as_consumer("lag -g $G -t $T").assert(0, "total lag: 0");
    // ACL 1.0 lets anyone read an offset.
    let letters = ["2 dead letters waiting", "go uncounted"][usize::from(rig.cluster.is_5x())];
    as_consumer("doctor -g $G").assert(0, letters);
    as_consumer("dlq redrive -g $G --yes").assert(4, "");
    assert_eq!(rig.stored_in(&rig.retry_topic()), 0);

    let tls = format!("--tls-ca {}", rig.cluster.tls_file("ca.pem").display());
    let id = json_of(&rig, "dlq list -g $G")[1]["id"].clone();
    let found = json_of(
        &rig,
        &format!("get -t $T --id {} {tls}", id.as_str().unwrap()),
    );
    assert_eq!(json!([found.len(), found[0]["id"]]), json!([1, id]));
    for (arguments, words) in [
        ("topics", &*rig.topic),
        ("groups", &rig.group),
        ("dlq redrive -g $G --yes", "redriven: 2"),
        ("offsets reset -g $G -t $T --to first --yes", "done: "),
        ("lag -t $T", "total lag: 2"),
    ] {
        say(&rig, &format!("{arguments} {tls}")).assert(0, words);
    }
    let mut wrong = command(&rig, "topics");
    Said::by(wrong.env(
        "ROCKETMQ_SECRET_KEY",
        format!("not-{}", Cluster::ADMIN_SECRET),
    ))
    .assert(4, "");
}
