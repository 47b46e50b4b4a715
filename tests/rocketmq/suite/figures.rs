//! The figures of `lag` and `bench`.

use std::time::Instant;

use ringpull_tests::{Cluster, PATIENCE, numbered_body, unique_name, wait_until};
use serde_json::{Value, json};

use crate::{
    rig::Rig,
    tools::{lines, objects, ringpull},
};

/// These values of each queue, in order.
fn lag(rig: &Rig<'_>, keys: &[&str]) -> Value {
    let arguments = format!("lag -g {} -t {}", rig.group, rig.topic);
    let rows = objects(&mut ringpull(rig.cluster, &arguments));
    Value::from_iter(
        rows.iter()
            .map(|row| Value::from_iter(keys.iter().map(|&key| row[key].clone()))),
    )
}

#[test]
fn lag_tells_no_offset_from_a_stored_zero() {
    let rig = Rig::without_topic(Cluster::shared(), "zero");
    rig.cluster
        .create_topic(&rig.topic, 4, &["--broker", "broker-a"]);
    rig.cluster.create_group(&rig.group, &[]);
    let queues = rig.cluster.queues(&rig.topic);
    for index in [0, 1] {
        let arguments = format!("produce -t {} --queue {index}", rig.topic);
        lines(&mut ringpull(rig.cluster, &arguments), "a\nb\n");
    }
    rig.wait_until_stored(&rig.topic, 4);
    for index in [0, 2] {
        rig.cluster.store_offset(&rig.group, &queues[index], 0);
    }
    assert_eq!(
        lag(&rig, &["committed", "lag"]),
        json!([[0, 2], [null, 2], [0, 0], [null, 0]])
    );
}

/// A broker deletes nothing in its first minute.
#[test]
fn only_full_lag_leaves_out_deleted_messages_and_marks_a_slave() {
    let every_hour: Vec<_> = (0..24).map(|hour| format!("{hour:02}")).collect();
    let cluster = Cluster::builder()
        .slave()
        .set("fileReservedTime", "0")
        .set("deleteWhen", &every_hour.join(";"))
        .set("mappedFileSizeCommitLog", "1048576")
        .set("cleanResourceInterval", "1000")
        .start();
    let rig = Rig::without_topic(&cluster, "deleted");
    cluster.create_topic(&rig.topic, 1, &[]);
    cluster.create_group(&rig.group, &[]);
    let queue = &cluster.queues(&rig.topic)[0];
    // Ten fit a file, and the last file is never deleted.
    (0..25).for_each(|sequence| rig.send_raw(0, "", &numbered_body(sequence, 100_000)));
    cluster.store_offset(&rig.group, queue, 2);
    wait_until("the old files to go", PATIENCE, || {
        cluster.min_offset(queue) == 20
    });
    let keys = ["committed", "end", "lag", "deleted", "from_slave"];
    assert_eq!(lag(&rig, &keys), json!([[2, 25, 5, 18, false]]));

    cluster.wait_for_copy(queue, 25);
    cluster.stop("broker-a");
    assert_eq!(lag(&rig, &["end", "from_slave"]), json!([[25, true]]));
}

#[test]
fn bench_reports_a_rate_that_it_did_not_reach() {
    let arguments = "--count 0 --rate 10000000 --duration 0.002 --queues 1 --hgrm /dev/null";
    let mut bench = ringpull(
        Cluster::shared(),
        &format!("bench -t {} {arguments}", unique_name("rate")),
    );
    let began = Instant::now();
    let report = lines(&mut bench, "").join("\n");
    let (_, reached) = report
        .split_once("10000000 a second offered, ")
        .expect(&report);
    let reached: f64 = reached.split(' ').next().unwrap().parse().unwrap();
    let least = 20_000.0 / began.elapsed().as_secs_f64();
    assert!((least.floor()..10_000_000.0).contains(&reached), "{report}");
}
