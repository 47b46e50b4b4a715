//! What `mqadmin`, and so a dashboard, sees of a ringpull member.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringpull::{Consumer, Message, Outcome, StartFrom};
use ringpull_tests::{
    Cluster, JavaProducer, PATIENCE, sequence_of, unique_name, wait_for, wait_until,
};

const COUNT: u64 = 200;
const FAILS_ONCE: u64 = 3;

struct Seen {
    sequence: u64,
    id: String,
    offset_id: String,
}

#[test]
fn mqadmin_shows_and_drives_a_member() {
    let cluster = Cluster::shared();
    let (topic, group) = (cluster.topic("watched", 2), unique_name("watched"));
    JavaProducer::send(cluster, &topic, COUNT, &[]);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let began = Instant::now();
    let consumer = Consumer::builder(&group)
        .name_server(cluster.name_server())
        .subscribe(&topic, "*")
        .start_from(StartFrom::First)
        .trace(true)
        .start(move |message: &Message<'_>| {
            let (sequence, id, offset_id) = (
                sequence_of(message.body()),
                message.id().into(),
                message.offset_id(),
            );
            let mut log = log.lock().unwrap();
            let is_first = !log.iter().any(|seen: &Seen| seen.sequence == sequence);
            log.push(Seen {
                sequence,
                id,
                offset_id,
            });
            std::thread::sleep(Duration::from_millis(2));
            if sequence == FAILS_ONCE && is_first {
                Outcome::Retry
            } else {
                Outcome::Ack
            }
        })
        .unwrap();
    let client = consumer.client_id();
    wait_until("every message, and the retry", PATIENCE, || {
        seen.lock().unwrap().len() as u64 == COUNT + 1
    });
    cluster.wait_until_committed(&group, &topic);

    // The broker relays 307 as it is. The rate is over the member's life, or its last minute.
    let fields = [
        ("consumerGroup", &*group),
        ("clientId", client),
        ("jstackEnable", "false"),
    ];
    let info = String::from_utf8(
        cluster
            .request("broker-a", 307, &fields, &[])
            .success()
            .body,
    )
    .unwrap();
    let status = info.split_once(&format!("\"{topic}\":{{")).unwrap().1;
    let number = |key: &str| -> f64 {
        let value = status.split_once(&format!("\"{key}\":")).unwrap().1;
        value[..value.find([',', '}']).unwrap()].parse().unwrap()
    };
    assert_eq!(number("consumeFailedMsgs"), 1.0);
    if began.elapsed() < Duration::from_secs(55) {
        assert!(
            number("consumeOKTPS") * began.elapsed().as_secs_f64() >= (COUNT - 2) as f64,
            "{status}"
        );
        assert!(
            number("consumeRT") >= 2.0 && number("pullRT") > 0.0,
            "{status}"
        );
    }

    let connections = cluster.mqadmin(&["consumerConnection", "-g", &group]);
    for expected in [client, "RUST", &topic, "CONSUME_PASSIVELY", "CLUSTERING"] {
        assert!(
            connections.contains(expected),
            "{expected} is not in {connections}"
        );
    }

    let status = cluster.mqadmin(&["consumerStatus", "-g", &group, "-i", client]);
    for (queue, end) in cluster.end_offsets(&topic) {
        let names_it = |line: &&str| {
            line.split_whitespace().take(4).eq([
                &*topic,
                &*queue.broker,
                &queue.queue_id.to_string(),
                &end.to_string(),
            ])
        };
        assert_eq!(
            status.lines().filter(names_it).count(),
            1,
            "{queue:?} in {status}"
        );
    }
    assert!(
        status.contains("#Consumer RT&TPS#") && status.contains("ringpull"),
        "{status}"
    );

    let progress = cluster.mqadmin(&["consumerProgress", "-g", &group, "-s", "true"]);
    let host = client.split('@').next().unwrap();
    let is_ours =
        |line: &&str| line.starts_with(&*topic) && line.split_whitespace().any(|word| word == host);
    assert_eq!(progress.lines().filter(is_ours).count(), 4, "{progress}");

    let fields = [
        ("topic", &*topic),
        ("group", &*group),
        ("clientAddr", client),
    ];
    let offsets = String::from_utf8(
        cluster
            .request("broker-a", 223, &fields, &[])
            .success()
            .body,
    )
    .unwrap();
    assert_eq!(
        offsets.matches(&format!("}}:{}", COUNT / 4)).count(),
        4,
        "{offsets}"
    );

    let find = |sequence: u64| {
        let log = seen.lock().unwrap();
        log.iter()
            .find(|seen| seen.sequence == sequence)
            .map(|seen| (seen.id.clone(), seen.offset_id.clone()))
            .unwrap()
    };
    let offset_id = find(9).1;
    let mut direct = vec!["queryMsgById", "-i", &offset_id, "-g", &group, "-d", client];
    if cluster.is_5x() {
        direct.extend(["-t", &topic]);
    }
    let result = cluster.mqadmin(&direct);
    assert!(result.contains("CR_SUCCESS"), "{result}");
    assert_eq!(
        seen.lock()
            .unwrap()
            .iter()
            .filter(|seen| seen.sequence == 9)
            .count(),
        2
    );

    let id = find(FAILS_ONCE).0;
    let rows = wait_for("the traces of both attempts", PATIENCE, || {
        let shown = cluster.mqadmin(&["queryMsgTraceById", "-i", &id]);
        let rows: Vec<_> = shown
            .lines()
            .filter(|line| line.contains(&*group))
            .map(str::to_owned)
            .collect();
        (rows.len() == 2).then_some(rows)
    });
    for result in ["failed", "success"] {
        assert!(rows.iter().any(|row| row.contains(result)), "{rows:?}");
    }
    consumer.shutdown(PATIENCE).unwrap();
}
