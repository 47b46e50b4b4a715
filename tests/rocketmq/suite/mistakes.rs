//! Filters, addresses and keys as people get them wrong.

use ringpull::{Credentials, Error, Outcome};
use ringpull_tests::unique_name;

use crate::rig::{Rig, secured, stop};
use crate::tools::{finish, lines, ringpull};

#[test]
fn a_mistyped_tag_filter_commits_nothing() {
    let rig = Rig::single("mistyped");
    rig.send_tagged(0..10, |number| ["paid", "a,b"][number as usize % 2]);
    let (group, topic) = (&rig.group, &rig.topic);
    let consume = format!("consume -g {group} -t {topic} --from first --idle-exit 1");
    for (filter, in_library, in_command) in [
        ("paid|refunded", "`||`", "`||`"),
        ("paid,refunded", "`||`", "`||`"),
        ("TAGS = 'paid'", "subscribe_sql", "--sql"),
    ] {
        let member = rig.member().subscribe(topic, filter);
        let error = member.start(|_| Outcome::Ack).unwrap_err().to_string();
        assert!(error.contains(in_library), "{error}");
        let mut command = ringpull(rig.cluster, &consume);
        let (code, run) = finish(command.args(["--filter", filter]), "");
        assert_eq!(code, Some(2));
        assert!(run.stderr().contains(in_command), "{}", run.stderr());
    }
    let stored = rig.cluster.stored_offsets(group, topic);
    assert!(stored.values().all(|&offset| offset == 0), "{stored:?}");

    for (filter, count) in [("* ", 10), ("||a,b", 5)] {
        let mut tail = ringpull(rig.cluster, &format!("tail -t {topic} --format json"));
        assert_eq!(lines(tail.args(["--filter", filter]), "").len(), count);
    }
    let consumer = rig.seen.start(rig.member().subscribe(topic, "* "));
    rig.finish(consumer, 0..10);
}

#[test]
fn a_broker_given_as_the_name_server_is_called_one() {
    let rig = Rig::single("port");
    for cluster in [rig.cluster, secured()] {
        let broker = cluster.address("broker-a").to_string();
        let member = rig.member_via(&broker).subscribe("T", "*");
        let error = member.start(|_| Outcome::Ack).unwrap_err();
        assert!(matches!(error, Error::NameServerUnreachable(_)), "{error}");
        let is_clear = |text: &str| text.contains("a broker") && text.contains("usually 9876");
        assert!(is_clear(&error.to_string()), "{error}");
        for (arguments, expected) in [
            ("consume -g g -t T", 3),
            ("lag -g g", 3),
            ("tail -t T", 3),
            ("produce -t T", 3),
            ("doctor", 1),
        ] {
            let mut command = ringpull(cluster, arguments);
            let (code, run) = finish(command.args(["-n", &broker]), "x\n");
            let said = run.stdout_lines().concat() + &run.stderr();
            assert!(is_clear(&said), "{arguments}: {said}");
            assert_eq!(code, Some(expected), "{arguments}: {said}");
        }
    }
}

#[test]
fn keys_work_as_people_save_them() {
    let rig = Rig::on(secured(), "saved", 1);
    let (key, secret) = (unique_name("reader"), "c2VjcmV0IQ==");
    rig.cluster
        .create_account(&key, secret, &[&rig.topic], &[&rig.group]);
    let keys = Credentials::new(format!("{key}\n"), format!("{secret}\r\n"));
    let member = rig.builder().credentials(keys).fenced_handover(false);
    stop(rig.seen.start(member));

    let consume = format!("consume -g {} -t {} --idle-exit 0.1", rig.group, rig.topic);
    let mut command = ringpull(rig.cluster, &consume);
    command.env("ROCKETMQ_ACCESS_KEY", &key);
    lines(
        command.env("ROCKETMQ_SECRET_KEY", format!("{secret}\n")),
        "",
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    let gbk_comment = b"# \xc3\xdc\xd4\xbf\n";
    for text in [
        format!("accessKey={key}\nsecretKey={}", secret.replace('=', "\\=")),
        format!("NAMESRV_ADDR=mq:9876\nROCKETMQ_ACCESS_KEY={key}\nROCKETMQ_SECRET_KEY={secret}"),
        format!("accessKey: {key}\nsecretKey: |\n  {secret}\n"),
    ] {
        std::fs::write(&file, [gbk_comment, text.as_bytes()].concat()).unwrap();
        let mut command = ringpull(rig.cluster, &consume);
        lines(command.arg("--credentials").arg(file.path()), "");
    }
}
