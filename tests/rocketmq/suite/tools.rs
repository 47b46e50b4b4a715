//! `produce`, `tail`, `lag` and `doctor`, beside Apache's own clients.

use std::{io::Write, ops::Range, process::Command};

use ringpull_tests::{
    Child, Cluster, JavaConsumer, JavaProducer, PATIENCE, ringpull_binary, unique_name, wait_for,
    wait_until,
};
use serde_json::Value;

use crate::rig::Rig;

/// The command with these space-separated arguments.
pub(crate) fn ringpull(cluster: &Cluster, arguments: &str) -> Command {
    let mut command = Command::new(ringpull_binary());
    command.env("NAMESRV_ADDR", cluster.name_server());
    command.args(arguments.split_whitespace());
    command
}

/// Runs to the end, and gives the exit code and the process's output.
pub(crate) fn finish(command: &mut Command, input: &str) -> (Option<i32>, Child) {
    let child = Child::spawn(command);
    // A run that fails early leaves its input unread.
    let _ = child.take_stdin().unwrap().write_all(input.as_bytes());
    (child.wait(PATIENCE).code(), child)
}

#[track_caller]
pub(crate) fn lines(command: &mut Command, input: &str) -> Vec<String> {
    let (code, child) = finish(command, input);
    assert_eq!(
        code,
        Some(0),
        "{:#?}\n{}",
        child.stdout_lines(),
        child.stderr()
    );
    child.stdout_lines()
}

#[track_caller]
pub(crate) fn objects(command: &mut Command) -> Vec<Value> {
    let lines = lines(command.args(["--format", "json"]), "");
    lines
        .iter()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Sends each number as text, and waits until all can be pulled.
#[track_caller]
pub(crate) fn produce_numbers(rig: &Rig<'_>, numbers: Range<u64>, options: &str) {
    let expected = rig.stored_in(&rig.topic) + (numbers.end - numbers.start);
    let input = String::from_iter(numbers.map(|number| format!("{number}\n")));
    let arguments = format!("produce -t {} {options}", rig.topic);
    lines(&mut ringpull(rig.cluster, &arguments), &input);
    rig.wait_until_stored(&rig.topic, expected);
}

#[test]
fn java_reads_what_produce_sends_to_a_new_topic() {
    let cluster = Cluster::shared();
    let (topic, group) = (unique_name("new"), unique_name("g"));
    let input: String = (0..5000).map(|number| format!("{number}\n")).collect();
    let produce = format!("produce -t {topic} --tag paid --key k --property p=é");
    lines(&mut ringpull(cluster, &produce), &input);
    lines(
        &mut ringpull(cluster, &format!("{produce} --property DELAY=1")),
        "5000\n5001\n",
    );

    wait_until("the whole route", PATIENCE, || {
        let (_, child) = finish(
            &mut ringpull(cluster, &format!("tail -t {topic} --from first")),
            "",
        );
        child.stdout_lines().len() == 5002
    });
    let messages =
        JavaConsumer::start(cluster, &group, &topic, &["--filter", "paid"]).wait_for_messages(5002);
    let mut checksums = Vec::from_iter(messages.iter().map(|message| message.body_crc));
    let mut expected = Vec::from_iter((0..5002).map(|n| crc32fast::hash(n.to_string().as_bytes())));
    checksums.sort_unstable();
    expected.sort_unstable();
    assert_eq!(checksums, expected);
    assert!(
        messages
            .iter()
            .all(|m| m.keys.as_deref() == Some("k") && m.properties["p"] == "é")
    );
}

#[test]
fn tail_expands_and_filters_what_java_sends() {
    let cluster = Cluster::shared();
    let topic = cluster.topic("tail", 2);
    for (codec, first) in [("zlib", "0"), ("lz4", "10"), ("zstd", "20")] {
        let options = [
            "--compression",
            codec,
            "--first",
            first,
            "--text",
            "--size",
            "100000",
            "--property",
            "n={n}",
        ];
        JavaProducer::send(cluster, &topic, 10, &options);
    }
    let tail = || ringpull(cluster, &format!("tail -t {topic} --from first"));
    let all = objects(&mut tail());
    assert_eq!(all.len(), 30);
    for message in &all {
        let (body, number) = (
            message["body"].as_str().unwrap(),
            &message["properties"]["n"],
        );
        assert!(body.len() == 100_000 && body.starts_with(number.as_str().unwrap()));
    }
    assert_eq!(objects(tail().args(["--sql", "n >= 25"])).len(), 5);
    let (code, child) = finish(tail().args(["--sql", "n >>> 25"]), "");
    assert!(
        code == Some(2) && child.stderr().contains("n >>> 25"),
        "{}",
        child.stderr()
    );

    let since = |time| {
        lines(
            &mut ringpull(cluster, &format!("tail -t {topic} --from {time}")),
            "",
        )
    };
    assert_eq!(
        [
            since("2020-01-01T00:00:00Z").len(),
            since("2999-01-01T00:00:00Z").len()
        ],
        [30, 0]
    );
    assert!(cluster.members("TOOLS_CONSUMER").is_empty());
}

#[test]
fn lag_and_doctor_see_into_a_java_group() {
    let cluster = Cluster::shared();
    let (topic, group) = (cluster.topic("lag", 2), unique_name("g"));
    let send = || {
        lines(
            &mut ringpull(cluster, &format!("produce -t {topic}")),
            &"x\n".repeat(40),
        )
    };
    let lag = || {
        objects(&mut ringpull(
            cluster,
            &format!("lag -g {group} -t {topic}"),
        ))
    };
    let doctor = || {
        let (code, child) = finish(&mut ringpull(cluster, &format!("doctor -g {group}")), "");
        (code, child.stdout_lines().join("\n"))
    };
    send();
    let first = JavaConsumer::start(cluster, &group, &topic, &[]);
    first.wait_for_messages(40);
    cluster.wait_until_committed(&group, &topic);
    let rows = lag();
    assert_eq!(rows.len(), 4);
    assert!(
        rows.iter()
            .all(|row| row["lag"] == 0 && row["owners"][0] == first.client_id()),
        "{rows:?}"
    );
    let (code, findings) = doctor();
    assert!(
        code == Some(0) && findings.contains("subscribe alike"),
        "{findings}"
    );

    let second = JavaConsumer::start(cluster, &group, &topic, &["--filter", "other"]);
    let findings = wait_for("the mismatch", PATIENCE, || {
        Some(doctor())
            .filter(|(code, text)| *code == Some(1) && text.contains("subscribe differently"))
    });
    assert!(findings.1.contains(&format!(
        "{} to {topic} (tags \"other\")",
        second.client_id()
    )));
    second.stop();
    first.stop();

    send();
    let rows = objects(&mut ringpull(cluster, &format!("lag -g {group}")));
    let ours = Vec::from_iter(rows.iter().filter(|row| row["topic"] == *topic));
    assert_eq!(Vec::from_iter(ours.iter().map(|row| &row["lag"])), [10; 4]);
    assert!(
        ours.iter()
            .all(|row| row["owners"] == serde_json::json!([]))
    );
}

#[test]
fn tools_pass_tls_and_access_control() {
    let cluster = crate::rig::secured();
    let topic = cluster.topic("secure", 1);
    let signed = |arguments: &str, secret: &str| {
        let mut command = ringpull(cluster, arguments);
        command
            .env("ROCKETMQ_ACCESS_KEY", Cluster::ADMIN_KEY)
            .env("ROCKETMQ_SECRET_KEY", secret);
        command.arg("--tls-ca").arg(cluster.tls_file("ca.pem"));
        command
    };
    let (produce, good) = (format!("produce -t {topic}"), Cluster::ADMIN_SECRET);
    lines(&mut signed(&produce, good), "a\nb\n");
    assert_eq!(
        lines(&mut signed(&format!("tail -t {topic}"), good), ""),
        ["a", "b"]
    );
    assert_eq!(
        lines(
            &mut signed(
                &format!("consume -g g -t {topic} --from first --count 2"),
                good
            ),
            ""
        ),
        ["a", "b"]
    );
    assert!(
        lines(&mut signed("doctor", good), "")
            .concat()
            .contains("takes our signed requests")
    );

    for arguments in [&produce, &format!("consume -g g -t {topic}")] {
        let (code, child) = finish(&mut signed(arguments, "wrong-secret"), "c\n");
        assert!(
            code == Some(4) && !child.stderr().contains("wrong-secret"),
            "{}",
            child.stderr()
        );
    }
    for (mut doctor, advice) in [
        (signed("doctor", "wrong-secret"), "check the access key"),
        (
            ringpull(cluster, "doctor --tls-insecure"),
            "give --credentials",
        ),
        (
            signed("doctor --tls-server-name other.test", good),
            "other.test",
        ),
    ] {
        let (code, child) = finish(&mut doctor, "");
        let findings = child.stdout_lines().join("\n");
        assert!(code == Some(1) && findings.contains(advice), "{findings}");
    }
}
