//! Every subcommand through Apache's proxy: it works, or says what a proxy cannot do.

use ringpull::Outcome;
use ringpull_tests::{PATIENCE, unique_name, wait_until};
use serde_json::json;

use super::dead_letters::bury;
use super::{Said, column, command, json_of, say};
use crate::proxy_only_5x::{SECRET, behind_proxy, member};
use crate::rig::{Rig, numbered, stop};
use crate::tools::lines;

#[test]
fn lag_gives_the_brokers_own_figures_and_a_stopped_group_can_be_reset() {
    let rig = Rig::on(behind_proxy(), "lagging", 2);
    rig.send(0..40);
    say(&rig, "offsets reset -g $G -t $T --to first --yes").assert(0, "done: queues: 4");
    (rig.cluster).store_offset(&rig.group, &rig.first_queue(), 3);

    let direct = format!("lag -g $G -t $T -n {}", rig.cluster.direct_name_server());
    let (ours, theirs) = (json_of(&rig, "lag -g $G -t $T"), json_of(&rig, &direct));
    for key in [
        "broker",
        "queue_id",
        "committed",
        "end",
        "lag",
        "dead_letters",
    ] {
        assert_eq!(column(&ours, key), column(&theirs, key), "{key}");
    }
    assert_eq!(
        ours.iter().flat_map(|it| it["lag"].as_u64()).sum::<u64>(),
        37
    );
    assert!(
        ours.iter()
            .all(|it| it["lag"] == 0 || it["age_ms"].is_u64())
    );
    say(&rig, "lag -g $G").assert(1, "a proxy cannot tell which topics");
    say(&rig, "lag -t $T").assert(1, "a proxy cannot tell which groups");

    let consumer = rig.seen.start(member(&rig));
    rig.wait_until_committed();
    say(&rig, "lag -g $G")
        .assert(0, "total lag: 0, live members: 1")
        .assert(0, "a proxy cannot ask members");
    assert_eq!(
        column(&json_of(&rig, "lag -g $G"), "owners"),
        json!(vec![(); 4])
    );
    say(&rig, "offsets reset -g $G -t $T --to first --yes")
        .assert(1, "a proxy cannot reset a running group");
    stop(consumer);
    assert_eq!(rig.seen.numbers().len(), 37);
}

#[test]
fn doctor_checks_what_it_can_finds_a_stuck_queue_and_names_the_rest() {
    let rig = Rig::on(behind_proxy(), "examined", 1);
    let consumer = (rig.seen).start_with(member(&rig), |_, _| Outcome::Release);
    say(&rig, "doctor -g $G -t $T")
        .assert(0, "leads to broker-a, broker-b")
        .assert(0, "broker broker-b (master) behind")
        .assert(0, "every member has an id of its own")
        .assert(0, "a proxy cannot ask members what they read")
        .assert(0, "no queue is stuck");

    rig.cluster.send(&rig.first_queue(), 0, &numbered(0));
    rig.seen.wait_for_calls(2);
    let stuck = format!("queue {}/broker-a/0 is stuck on offset 0", rig.topic);
    say(&rig, "doctor -g $G --stuck-after 0.5").assert(1, &stuck);

    let key = unique_name("reader");
    (rig.cluster).create_account(&key, SECRET, &[&rig.topic], &[&rig.group]);
    let as_reader = |arguments, secret| {
        let mut command = command(&rig, arguments);
        Said::by(command.envs([
            ("ROCKETMQ_ACCESS_KEY", &*key),
            ("ROCKETMQ_SECRET_KEY", secret),
        ]))
    };
    as_reader("doctor -g $G", SECRET)
        .assert(0, "its brokers go unchecked")
        .assert(0, "has the members");
    as_reader("lag -g $G", SECRET).assert(0, "total lag: 1");
    as_reader("doctor", "wrong-secret").assert(1, "check the access key and the secret key");
    as_reader("lag -g $G", "wrong-secret").assert(4, "check signature failed");
    stop(consumer);
}

#[test]
fn messages_are_produced_consumed_shown_and_found_and_listings_are_refused() {
    let rig = Rig::on(behind_proxy(), "shown", 4);
    // Eight queues' replies of this size would not all get through at once.
    let input = String::from_iter((0..400).map(|number| format!("{number:02000}\n")));
    lines(&mut command(&rig, "produce -t $T --key k1"), &input);
    rig.wait_until_stored(&rig.topic, 400);
    // The proxy gives a broker 3 s, so on a busy machine a batch can be sent and stored twice.
    let stored = rig.stored_in(&rig.topic) as usize;
    for arguments in [
        "consume -g $G -t $T --from first --idle-exit 1",
        "tail -t $T --from first",
        &format!("tail -t $T --from first --follow --count {stored}"),
        "get -t $T --key k1 --from -1h",
    ] {
        let mut shown = lines(&mut command(&rig, arguments), "");
        assert_eq!(shown.len(), stored, "{arguments}");
        shown.sort();
        shown.dedup();
        assert!(shown.iter().eq(input.lines()), "{arguments}");
    }
    for (arguments, what) in [
        ("get -t $T --key k1", "search the brokers' indexes"),
        ("topics", "list the topics"),
        ("groups", "list the groups"),
        (
            "bench -t $T --count 10 --rate 0",
            "tell which groups read a topic",
        ),
        ("bench -t $T-new --count 10 --rate 0", "create a topic"),
    ] {
        say(&rig, arguments).assert(1, &format!("a proxy cannot {what}"));
    }
    say(&rig, "bench -t $T --count 100 --rate 0 --force").assert(0, "left on the brokers");
}

#[test]
fn dead_letters_are_listed_and_go_back_once() {
    let rig = Rig::on(behind_proxy(), "buried", 1);
    bury(&rig, 4);
    assert_eq!(json_of(&rig, "dlq list -g $G").len(), 4);
    // The member asked for the retry topic before it was made, and the proxy remembers that for 20 s.
    wait_until("the redrive", PATIENCE, || {
        say(&rig, "dlq redrive -g $G --yes").has(0, "redriven: 4")
    });
    assert_eq!(json_of(&rig, "dlq list -g $G").len(), 0);
    rig.finish(rig.seen.start(member(&rig)), 0..4);

    // While the group holds a lock the broker turns copies away, and only its queues show that.
    assert!(rig.can_lock(&rig.group, &rig.first_queue()));
    say(&rig, "dlq redrive -g $G --again --yes").assert(1, "holds queue locks");
}
