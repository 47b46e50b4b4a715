//! `consume` and `bench`, beside Apache's own clients.

use std::time::Duration;

use ringpull_tests::{
    Child, Cluster, JavaConsumer, JavaProducer, Ledger, PATIENCE, Signal, full_run, unique_name,
    wait_until,
};

use crate::tools::{finish, lines, objects, ringpull};

#[test]
fn runs_that_stop_early_print_each_message_once() {
    let cluster = Cluster::shared();
    let (topic, group) = (cluster.topic("count", 4), unique_name("g"));
    let sent = JavaProducer::send(cluster, &topic, 30_000, &["--text", "--batch", "100"]);
    let consume = |options: &str| {
        ringpull(
            cluster,
            &format!("consume -g {group} -t {topic} --from first {options}"),
        )
    };
    let mut printed = lines(&mut consume("--count 7"), "");
    printed.extend(lines(&mut consume("--count 4993 --workers 3"), ""));
    assert_eq!(printed.len(), 5000);

    let child = Child::spawn(&mut consume(""));
    wait_until("a line", PATIENCE, || !child.stdout_lines().is_empty());
    child.signal(Signal::TERM);
    child.wait_for_success(PATIENCE);
    printed.extend(child.stdout_lines());
    printed.extend(lines(
        &mut consume(&format!("--orderly --count {}", 30_000 - printed.len())),
        "",
    ));

    let ledger = Ledger::new();
    printed
        .iter()
        .for_each(|line| ledger.record(line.parse().unwrap()));
    ledger.assert_exactly_once(sent.range());
    assert_eq!(
        cluster.stored_offsets(&group, &topic),
        cluster.end_offsets(&topic)
    );
}

#[test]
fn json_shows_what_java_sees() {
    let cluster = Cluster::shared();
    let (topic, group) = (cluster.topic("json", 1), unique_name("g"));
    let options = [
        "--text",
        "--tags",
        "a,b",
        "--keys",
        "3",
        "--property",
        "n={n}",
        "--compression",
        "zlib",
    ];
    JavaProducer::send(cluster, &topic, 10, &options);
    let java =
        JavaConsumer::start(cluster, &unique_name("java"), &topic, &[]).wait_for_messages(10);

    let mut consume = ringpull(
        cluster,
        &format!("consume -g {group} -t {topic} --from first --count 4"),
    );
    let ours = objects(consume.args(["--sql", "n >= 6"]));
    assert_eq!(ours.len(), 4);
    for ours in &ours {
        let java = java
            .iter()
            .find(|message| ours["id"] == *message.id)
            .unwrap();
        let keys = [
            "topic", "broker", "queue_id", "offset", "tag", "keys", "born_ms", "store_ms",
        ];
        assert_eq!(
            serde_json::json!(keys.map(|key| &ours[key])),
            serde_json::json!([
                java.topic,
                java.broker,
                java.queue_id,
                java.offset,
                java.tag,
                [java.keys],
                java.born_ms,
                java.store_ms
            ])
        );
        assert_eq!(ours["body"], java.properties["n"]);
        assert!(java.properties["n"].parse::<u32>().unwrap() >= 6);
    }
}

#[test]
fn a_failing_command_is_retried_and_then_dead_lettered() {
    let cluster = Cluster::shared();
    let (topic, group) = (cluster.topic("exec", 1), unique_name("g"));
    lines(
        &mut ringpull(cluster, &format!("produce -t {topic}")),
        "poison\n",
    );
    let mut consume = ringpull(
        cluster,
        &format!("consume -g {group} -t {topic} --from first --max-retries 1 --exec"),
    );
    let child =
        Child::spawn(consume.arg(r#"echo "$RINGPULL_TOPIC $RINGPULL_RECONSUME_TIMES"; false"#));
    wait_until("a dead letter", PATIENCE, || {
        let (_, tail) = finish(&mut ringpull(cluster, &format!("tail -t %DLQ%{group}")), "");
        tail.stdout_lines() == ["poison"]
    });
    child.signal(Signal::INT);
    child.wait_for_success(PATIENCE);
    assert_eq!(
        child.stdout_lines(),
        [format!("{topic} 0"), format!("{topic} 1")]
    );
}

#[test]
fn bench_measures_its_own_topic_and_refuses_one_in_use() {
    let cluster = Cluster::shared();
    let topic = unique_name("bench");
    let bench = || {
        ringpull(
            cluster,
            &format!("bench -t {topic} --count 5000 --rate 200 --duration 1 --hgrm /dev/null"),
        )
    };
    for _ in 0..2 {
        let report = lines(&mut bench(), "").join("\n");
        assert!(
            report.contains("received: 5200 of 5200 sent, 0 repeated"),
            "{report}"
        );
    }
    let refusal = || {
        let (code, child) = finish(&mut bench(), "");
        assert_eq!(code, Some(2), "{}", child.stderr());
        child.stderr()
    };
    lines(
        &mut ringpull(cluster, &format!("produce -t {topic}")),
        "an order\n",
    );
    wait_until("the order", PATIENCE, || {
        cluster.end_offsets(&topic).values().sum::<u64>() == 10_401
    });
    assert!(refusal().contains("holds other messages"));
    let group = unique_name("billing");
    lines(
        &mut ringpull(
            cluster,
            &format!("consume -g {group} -t {topic} --from first --count 1 --format json"),
        ),
        "",
    );
    assert!(refusal().contains(&group));
}

#[test]
fn bench_gives_a_curve_and_cleans_up() {
    let cluster = Cluster::shared();
    let topic = unique_name("curve");
    let options = "--count 2000 --rate 100,500 --duration 0.5 --senders 2 --format json --cleanup";
    let printed = lines(
        &mut ringpull(cluster, &format!("bench -t {topic} {options}")),
        "",
    );
    let results: serde_json::Value = serde_json::from_str(&printed.concat()).unwrap();
    assert_eq!(results["received"], 2300, "{results}");
    assert_eq!(results["latency"][1]["messages"], 250, "{results}");
    assert_eq!(results["left"], serde_json::json!([]));

    if full_run() {
        // A pull that was left parked would expire by then, and bring the group back.
        std::thread::sleep(Duration::from_secs(25));
    }
    let group = results["group"].as_str().unwrap();
    // The broker's topics, offsets and groups, and the name server's topics.
    for (server, code) in [
        ("broker-a", 21),
        ("broker-a", 43),
        ("broker-a", 201),
        ("namesrv", 206),
    ] {
        let body = cluster.request(server, code, &[], &[]).success().body;
        let listing = String::from_utf8_lossy(&body);
        assert!(
            !listing.contains(&topic) && !listing.contains(group),
            "{code}: {listing}"
        );
    }
}
