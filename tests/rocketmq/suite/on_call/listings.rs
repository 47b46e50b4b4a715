//! What exists: `topics`, `groups` and `lag -t`.

use std::{collections::BTreeMap, fs, time::Instant};

use ringpull_tests::{Cluster, PATIENCE, wait_until};
use serde_json::{Value, json};

use super::{column, command, json_of, mqadmin_rows};
use crate::{
    rig::{Rig, secured, stop},
    tools::objects,
};

const ALL_TOPICS: i32 = 21;
const ALL_GROUPS: i32 = 201;

#[test]
fn topics_and_groups_agree_with_mqadmin() {
    let rig = Rig::new("listed", 2);
    let live = rig.another_group();
    rig.send(0..40);
    // mqadmin finds a group's brokers through its retry topic, which the first member creates.
    rig.finish(rig.seen.start(rig.builder()), 0..40);
    wait_until("the retry topic's route", PATIENCE, || {
        rig.cluster.queues(&rig.retry_topic()).len() == 2
    });
    for (queue, offset) in rig.cluster.queues(&rig.topic).iter().zip([1, 2, 3, 10]) {
        rig.cluster.store_offset(&rig.group, queue, offset);
    }
    let consumer = live.seen.start(live.builder());
    live.wait_until_committed();

    let find = |arguments: &str, key: &str, name: &str| {
        (json_of(&rig, arguments).into_iter()).find(|row| row[key] == name)
    };
    let topic = find("topics", "topic", &rig.topic).unwrap();
    let theirs = mqadmin_rows(&rig, &["topicStatus", "-t", &rig.topic], "broker-");
    let number = |word: &String| word.parse::<u64>().unwrap();
    let held: u64 = theirs
        .iter()
        .map(|row| number(&row[3]) - number(&row[2]))
        .sum();
    assert_eq!(
        json!([topic["queues"], topic["messages"], topic["brokers"]]),
        json!([theirs.len(), held, ["broker-a", "broker-b"]])
    );
    assert_eq!(held, 40);

    let group = find("groups", "group", &rig.group).unwrap();
    let theirs = mqadmin_rows(&rig, &["consumerProgress", "-g", &rig.group], &rig.topic);
    let lag: u64 = theirs.iter().map(|row| number(&row[5])).sum();
    assert_eq!(
        json!([group["lag"], group["members"], group["topics"], lag]),
        json!([24, [], [rig.topic], 24])
    );
    let group = find("groups", "group", &live.group).unwrap();
    assert_eq!(
        json!([group["lag"], group["members"]]),
        json!([0, [consumer.client_id()]])
    );
    let rows = json_of(&rig, "lag -t $T");
    assert_eq!(column(&rows, "lag"), json!([0, 0, 0, 0, 9, 8, 7, 0]));
    assert_eq!(
        json!([rows[0]["group"], rows[4]["group"]]),
        json!([live.group, rig.group])
    );

    let own_topics = [
        "TBW102",
        "SCHEDULE_TOPIC_XXXX",
        "broker-b",
        "test-cluster",
        &rig.retry_topic(),
    ];
    for (listing, key, hidden) in [
        ("topics", "topic", &own_topics[..]),
        ("groups", "group", &["TOOLS_CONSUMER", "CID_ONSAPI_PULL"]),
    ] {
        let count = |options| {
            let rows = json_of(&rig, &format!("{listing} {options}"));
            (rows
                .iter()
                .filter(|row| hidden.iter().any(|name| row[key] == *name)))
            .count()
        };
        assert_eq!((count(""), count("--all")), (0, hidden.len()));
    }
    stop(consumer);
}

#[test]
fn only_5x_lists_are_read_page_by_page() {
    let rig = Rig::on(secured(), "paged", 1);
    rig.cluster.create_group(&rig.group, &[]);
    rig.cluster.set("broker-a", "splitMetadataSize", "2");
    for (listing, code, name) in [
        ("topics", ALL_TOPICS, &rig.topic),
        ("groups", ALL_GROUPS, &rig.group),
    ] {
        // Other tests change the lists, after which they are asked for whole.
        wait_until("a list that stays as it is", PATIENCE, || {
            let route = rig.cluster.proxied();
            let mut command = command(&rig, &format!("{listing} --all"));
            let rows = objects(command.env("NAMESRV_ADDR", route.name_server()));
            assert!(rows.iter().any(|row| row[&listing[..5]] == **name));
            rows.len() > 6
                && route.broker("broker-a").requests(code) == rows.len().div_ceil(2) as u64
        });
    }
}

/// Requests would take minutes to make so many, so they are written into the broker's files.
#[test]
fn only_full_five_thousand_topics_and_groups_are_listed() {
    const COUNT: usize = 5000;
    let cluster = Cluster::builder().start();
    let rig = Rig::on(&cluster, "many", 8);
    rig.send(0..80);
    cluster.kill("broker-a");
    let (mut topics, mut groups, mut offsets) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for name in (1..COUNT)
        .map(|it| format!("t{it}"))
        .chain([rig.topic.clone()])
    {
        let topic = json!({"topicName": name, "perm": 6, "readQueueNums": 8, "writeQueueNums": 8});
        topics.insert(name, topic);
    }
    for number in 0..COUNT {
        let name = format!("g{number}");
        offsets.insert(format!("{}@{name}", rig.topic), json!({"0": 10, "1": 4}));
        offsets.insert(format!("t{}@{name}", number.max(1)), json!({"0": 0}));
        groups.insert(name.clone(), json!({ "groupName": name }));
    }
    let folder = cluster.store_dir("broker-a").join("config");
    for (file, key, table) in [
        ("topics.json", "topicConfigTable", topics),
        ("subscriptionGroup.json", "subscriptionGroupTable", groups),
        ("consumerOffset.json", "offsetTable", offsets),
    ] {
        fs::write(folder.join(file), json!({ key: table }).to_string()).unwrap();
    }
    cluster.start("broker-a");

    let timed = |listing: &str| -> Vec<Value> {
        let began = Instant::now();
        let rows = json_of(&rig, listing);
        println!("{listing}: {} rows in {:.1?}", rows.len(), began.elapsed());
        rows
    };
    let topics = timed("topics");
    assert_eq!((topics.len(), &topics[0]["messages"]), (COUNT, &json!(80)));
    let groups = timed("groups");
    assert!(groups.len() == COUNT && groups.iter().all(|row| row["lag"] == 66));
}
