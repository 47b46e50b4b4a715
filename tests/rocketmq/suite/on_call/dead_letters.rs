//! `dlq list` and `dlq redrive`.

use std::{collections::BTreeSet, time::Duration};

use ringpull::{Order, Outcome};
use ringpull_tests::{Child, PATIENCE, Signal, wait_until};
use serde_json::json;

use super::{column, command, json_of, mqadmin_rows, say};
use crate::rig::{Rig, admin, stop};

/// Sends `count` messages, which a member gives up.
pub(super) fn bury(rig: &Rig<'_>, count: u64) {
    rig.send(0..count);
    let builder = rig.builder().credentials(admin());
    let member = builder.start(|_: &ringpull::Message<'_>| Outcome::DeadLetter);
    rig.wait_until_committed();
    stop(member.unwrap());
    rig.wait_until_stored(&rig.dead_letter_topic(), count);
    wait_until("the retry topic's route", PATIENCE, || {
        !rig.cluster.queues(&rig.retry_topic()).is_empty()
    });
}

#[test]
fn javas_dead_letters_go_back_to_their_group_alone_and_once() {
    let rig = Rig::new("redrive", 1);
    let options = [
        "--tags",
        "paid",
        "--keys",
        "99",
        "--property",
        "n={n}",
        "--compression",
        "lz4",
    ];
    rig.send_from_java(0..12, &options);
    let failing = rig.java_member(&[
        "--fail-every",
        "3",
        "--fail-times",
        "9",
        "--max-reconsume",
        "1",
    ]);
    // Until the member has joined, no broker knows its group.
    failing.wait_for_messages(1);
    wait_until("the dead letters", PATIENCE, || {
        json_of(&rig, "dlq list -g $G").len() == 4
    });
    rig.wait_until_committed();
    rig.cluster
        .wait_until_committed(&rig.group, &rig.retry_topic());
    let failed = Vec::from_iter(failing.stop().into_iter().filter(|it| !it.acknowledged));

    let letters = json_of(&rig, "dlq list -g $G");
    let ids = BTreeSet::from_iter(letters.iter().map(|it| it["id"].as_str().unwrap()));
    assert_eq!(ids, failed.iter().map(|it| &*it.id).collect());
    assert_eq!(column(&letters, "first_topic"), json!(vec![&rig.topic; 4]));
    let theirs = mqadmin_rows(
        &rig,
        &["topicStatus", "-t", &rig.dead_letter_topic()],
        "broker-",
    );
    assert_eq!(
        theirs
            .iter()
            .map(|row| row[3].parse::<u64>().unwrap())
            .sum::<u64>(),
        4
    );
    assert_eq!(json_of(&rig, "lag -g $G")[0]["dead_letters"], 4);
    say(&rig, "doctor -g $G").assert(0, "has 4 dead letters waiting");

    let retried = rig.stored_in(&rig.retry_topic());
    say(&rig, "dlq redrive -g $G").assert(0, "to repeat: 4");
    let last = letters[3]["id"].as_str().unwrap();
    say(&rig, &format!("dlq redrive -g $G --yes --id {last}")).assert(0, "redriven: 1");
    say(&rig, "dlq redrive -g $G --yes").assert(0, "redriven: 3");
    say(&rig, "dlq redrive -g $G --yes").assert(0, "no dead letter to redrive");
    say(&rig, "dlq list -g $G").assert(0, "waiting: 0, redriven: 4");

    let mended = rig.java_member(&[]);
    let again = mended.wait_for_messages(4);
    for message in &again {
        let first = failed.iter().find(|it| it.id == message.id).unwrap();
        assert_eq!((&message.topic, message.reconsume_times), (&rig.topic, 0));
        assert_eq!(
            (
                message.body_crc,
                &message.tag,
                &message.keys,
                &message.properties["n"]
            ),
            (
                first.body_crc,
                &first.tag,
                &first.keys,
                &first.properties["n"]
            )
        );
    }
    assert_eq!(ids, again.iter().map(|it| &*it.id).collect());
    assert_eq!(rig.stored_in(&rig.retry_topic()), retried + 4);
    assert_eq!(rig.stored_in(&rig.topic), 12);
    // The marks do not show as the group's lag.
    let topics = column(&json_of(&rig, "lag -g $G"), "topic");
    assert!(!topics.to_string().contains("%DLQ%"), "{topics}");
    mended.kill();
}

#[test]
fn a_redrive_that_is_interrupted_or_killed_loses_none() {
    const COUNT: u64 = 300;
    let rig = Rig::single("interrupted");
    bury(&rig, COUNT);
    let route = rig.cluster.proxied();
    route.broker("broker-a").delay(Duration::from_millis(20));
    for signal in [Signal::INT, Signal::KILL] {
        let before = rig.stored_in(&rig.retry_topic());
        let mut slow = command(&rig, "dlq redrive -g $G --yes");
        let child = Child::spawn(slow.env("NAMESRV_ADDR", route.name_server()));
        rig.wait_until_stored(&rig.retry_topic(), before + 40);
        child.signal(signal);
        assert!(!child.wait(PATIENCE).success());
    }
    say(&rig, "dlq redrive -g $G --yes").assert(0, "done: ");

    let member = rig.seen.start(rig.builder());
    rig.seen.wait_for(0..COUNT);
    stop(member);
    assert!(rig.stored_in(&rig.retry_topic()) <= COUNT + 32);
    let calls = rig.seen.calls();
    assert!(
        calls
            .iter()
            .all(|it| it.message.topic == rig.topic && it.message.reconsume_times == 0)
    );
}

#[test]
fn queue_locks_make_5x_refuse_and_do_not_matter_to_4x() {
    let rig = Rig::single("locked");
    bury(&rig, 3);
    let member = rig.seen.start(rig.builder().order(Order::Orderly));
    rig.wait_until_reading(&member, 1);
    let said = say(&rig, "dlq redrive -g $G --yes");
    if !rig.cluster.is_5x() {
        said.assert(0, "redriven: 3");
        return rig.finish(member, 0..3);
    }
    said.assert(1, "would send each copy straight back");
    stop(member);
    assert_eq!(rig.stored_in(&rig.dead_letter_topic()), 3);

    // Nobody tells of the lock of a member that was killed.
    assert!(rig.can_lock(&rig.group, &rig.first_queue()));
    say(&rig, "dlq redrive -g $G --yes").assert(1, "sent 1 straight back");
    wait_until("the copy to wait in its place", PATIENCE, || {
        say(&rig, "dlq list -g $G").has(0, "waiting: 3, redriven: 1")
    });
    assert_eq!(rig.stored_in(&rig.retry_topic()), 0);
}
