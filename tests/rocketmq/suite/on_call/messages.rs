//! Finding messages with `get` and `tail`, and copying them with `produce`.

use std::collections::{BTreeMap, BTreeSet};

use ringpull_tests::{JavaConsumer, JavaMessage, PATIENCE, numbered_body, wait_for, wait_until};
use serde_json::json;

use super::{column, command, json_of, mqadmin_rows, say};
use crate::{
    rig::{Rig, moment},
    tools::{lines, produce_numbers},
};

#[test]
fn a_key_or_an_id_finds_what_mqadmin_finds() {
    let rig = Rig::new("found", 2);
    let options = [
        "--text",
        "--keys",
        "4",
        "--compression",
        "zlib",
        "--receipts",
    ];
    let sent = rig.send_from_java(0..20, &options);
    rig.wait_until_stored(&rig.topic, 20);
    let found = wait_for("the index", PATIENCE, || {
        Some(json_of(&rig, "get -t $T --key key-1")).filter(|found| found.len() == 5)
    });
    let of = |key: &str| BTreeSet::from_iter(found.iter().map(|it| it[key].as_str().unwrap()));
    assert_eq!(of("body"), ["1", "5", "9", "13", "17"].into());
    let by_key = ["queryMsgByKey", "-t", &rig.topic, "-k", "key-1"];
    let theirs = mqadmin_rows(&rig, &by_key, &sent.receipts[0].id[..8]);
    assert_eq!(of("id"), theirs.iter().map(|row| &*row[0]).collect());

    for receipt in &sent.receipts[..4] {
        for id in [&receipt.id, &receipt.offset_id] {
            let found = json_of(&rig, &format!("get -t $T --id {id}"));
            assert_eq!(
                column(&found, "body"),
                json!([receipt.sequence.to_string()])
            );
        }
    }
    // These two keys have the same hash.
    produce_numbers(&rig, 20..21, "--key Aa");
    say(&rig, "get -t $T --key BB").assert(1, "has no message");
    let elsewhere = format!(
        "get -t RMQ_SYS_TRACE_TOPIC --id {}",
        sent.receipts[0].offset_id
    );
    say(&rig, &elsewhere).assert(1, "has no message");
}

#[test]
fn a_key_finds_more_than_the_index_gives_at_once() {
    let rig = Rig::single("hot");
    for hundreds in 0..3 {
        produce_numbers(&rig, hundreds * 100..hundreds * 100 + 100, "--key hot");
    }
    let between = moment();
    // Together they exceed the largest frame that a Java client takes.
    for sequence in 0..6 {
        rig.send_raw(0, "KEYS\u{1}large\u{2}", &numbered_body(sequence, 3 << 20));
    }
    produce_numbers(&rig, 300..310, "--key hot");
    let get = |options: &str| lines(&mut command(&rig, &format!("get -t $T {options}")), "");
    let numbers = |range: std::ops::Range<u64>| Vec::from_iter(range.map(|it| it.to_string()));
    wait_until("the index", PATIENCE, || {
        get("--key hot") == numbers(0..310)
    });
    assert_eq!(
        get(&format!("--key hot --from {between}")),
        numbers(300..310)
    );
    assert_eq!(
        get(&format!("--key hot --until {between}")),
        numbers(0..300)
    );
    assert_eq!(json_of(&rig, "get -t $T --key large").len(), 6);
}

#[test]
fn tail_reads_one_queue_from_an_offset_until_a_time() {
    let rig = Rig::new("window", 2);
    produce_numbers(&rig, 0..5, "--queue broker-a/1");
    produce_numbers(&rig, 100..110, "--queue broker-b/1");
    moment();
    produce_numbers(&rig, 110..120, "--queue broker-b/1");
    let first_late = json_of(&rig, "tail -t $T --queue broker-b/1 --offset 10 --count 1").remove(0);
    let (until, id) = (&first_late["store_ms"], first_late["id"].as_str().unwrap());
    let window = json_of(
        &rig,
        &format!("tail -t $T --queue broker-b/1 --offset 7 --until {until}"),
    );
    assert_eq!(column(&window, "body"), json!(["107", "108", "109"]));

    let by_offset = [
        "queryMsgByOffset",
        "-t",
        &rig.topic,
        "-b",
        "broker-b",
        "-i",
        "1",
        "-o",
        "10",
    ];
    let theirs = rig.cluster.mqadmin(&by_offset);
    assert!(theirs.contains(id), "{theirs}");
    let found = json_of(&rig, &format!("get -t $T --id {id}"));
    assert_eq!(found, [first_late]);
}

#[test]
fn java_cannot_tell_a_copy_from_its_original() {
    let rig = Rig::new("original", 2);
    let copy = Rig::new("copy", 2);
    let kept = "--tags a,b --sharding-keys 3 --property n={n}é --size 200";
    rig.send_kinds_from_java(&[
        // From 128 on, the number makes a body that is not UTF-8.
        (100..160, &format!("{kept} --compression zstd")),
        (160..161, "--keys 9 --delay-level 1"),
        (161..162, "--keys 9 --transaction commit"),
    ]);
    rig.wait_until_stored(&rig.topic, 62);
    let dump = lines(
        &mut command(
            &rig,
            "consume -g $G -t $T --from first --count 62 --format json",
        ),
        "",
    );
    lines(
        &mut command(&copy, "produce -t $T --format json"),
        &dump.join("\r\n"),
    );

    let reader = rig.another_group();
    let both = JavaConsumer::start(
        rig.cluster,
        &reader.group,
        &rig.topic,
        &["--topic", &copy.topic],
    );
    let messages = both.wait_for_messages(124);
    let describe = |it: &JavaMessage| {
        let own = ["n", "__SHARDINGKEY"].map(|name| it.properties.get(name));
        let place = json!([it.broker, it.queue_id, it.offset]);
        (
            it.sequence,
            json!([it.body_crc, it.tag, it.keys, own, place]),
        )
    };
    let of = |topic: &str| {
        BTreeMap::from_iter(messages.iter().filter(|it| it.topic == topic).map(describe))
    };
    assert_eq!(of(&copy.topic), of(&rig.topic));
    assert_eq!(of(&copy.topic).len(), 62);
}
