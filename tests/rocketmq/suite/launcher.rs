//! The launcher and the kit, checked with Apache's own client at both ends.

use std::collections::BTreeSet;

use ringpull_tests::{
    Cluster, JavaConsumer, JavaProducer, Ledger, PATIENCE, Queue, Tls, numbered_body, unique_name,
    wait_until,
};

#[test]
fn java_consumer_gets_what_java_producer_sent() {
    let cluster = Cluster::shared();
    let (topic, group) = (cluster.topic("smoke", 2), unique_name("smoke"));
    let options = ["--batch", "10", "--size", "64", "--tags", "even,odd"];
    let sent = JavaProducer::send(cluster, &topic, 200, &options);

    let ledger = Ledger::new();
    let consumer = JavaConsumer::start_recording(cluster, &group, &topic, &[], &ledger);
    ledger.wait_for_all(sent.range(), PATIENCE);
    assert_eq!(cluster.members(&group), [consumer.client_id()]);
    wait_until("a report of all four queues", PATIENCE, || {
        consumer.assigned(&topic) == cluster.queues(&topic)
    });

    for message in consumer.stop() {
        let sequence = message.sequence.unwrap();
        let body = numbered_body(sequence, 64);
        assert_eq!(message.body_crc, crc32fast::hash(&body));
        assert_eq!(message.tag.unwrap(), ["even", "odd"][sequence as usize % 2]);
    }
    ledger.assert_exactly_once(0..200);
    assert_eq!(ledger.tally(0..200).checksum, sent.checksum);
    cluster.wait_until_committed(&group, &topic);
    assert_eq!(
        cluster
            .end_offsets(&topic)
            .into_values()
            .collect::<Vec<_>>(),
        [50; 4]
    );
    wait_until("an empty group", PATIENCE, || {
        cluster.members(&group).is_empty()
    });
}

/// Options that the product's own tests rely on, checked apart from the product.
mod only_full {
    use super::*;

    #[test]
    fn every_kind_of_message_arrives_in_a_namespace_through_a_proxy() {
        let cluster = Cluster::shared();
        let (topic, group) = (unique_name("kinds"), unique_name("kinds"));
        cluster.create_topic(&format!("ns%{topic}"), 1, &["--broker", "broker-b"]);
        let mut kinds = vec![
            ["--transaction", "rollback"],
            ["--transaction", "commit"],
            ["--compression", "zlib"],
            ["--compression", "lz4"],
            ["--compression", "zstd"],
            ["--delay-level", "3"],
            ["--sharding-keys", "2"],
            ["--batch", "2"],
        ];
        kinds.extend(cluster.is_5x().then_some(["--timer-ms", "500"]));
        for (number, kind) in kinds.iter().enumerate() {
            let first = number.to_string();
            let common = ["--namespace", "ns", "--text", "--first", &first];
            JavaProducer::send(cluster, &topic, 1, &[&common[..], kind].concat());
        }

        let route = cluster.proxied();
        let options = ["--namespace", "ns", "--name-server", &route.name_server()];
        let ledger = Ledger::new();
        let consumer = JavaConsumer::start_recording(cluster, &group, &topic, &options, &ledger);
        ledger.wait_for_all(1..kinds.len() as u64, PATIENCE);
        assert!(consumer.kill().iter().all(|message| message.topic == topic));
        ledger.assert_exactly_once(1..kinds.len() as u64);
        assert!(route.broker("broker-b").accepted_connections() > 0);
    }

    #[test]
    fn consumers_filter_fail_broadcast_and_are_reset() {
        let cluster = Cluster::shared();
        let (topic, group) = (cluster.topic("modes", 1), unique_name("modes"));
        let sent = JavaProducer::send(cluster, &topic, 6, &["--property", "n={n}", "--receipts"]);
        assert_eq!(sent.receipts[5].offset, 2);

        let filtered = ["--broadcast", "--sql", "n >= 4"];
        let consumer = JavaConsumer::start(cluster, &unique_name("all"), &topic, &filtered);
        let messages = consumer.wait_for_messages(2);
        let numbers: BTreeSet<_> = messages.iter().flat_map(|each| each.sequence).collect();
        assert_eq!(numbers, BTreeSet::from([4, 5]));
        drop(consumer);

        let failing = ["--orderly", "--fail-every", "5"];
        let consumer = JavaConsumer::start(cluster, &group, &topic, &failing);
        let calls = consumer.wait_for_messages(8);
        assert_eq!(calls.iter().filter(|call| !call.acknowledged).count(), 2);
        cluster.wait_until_committed(&group, &topic);
        let progress = cluster.mqadmin(&["consumerProgress", "-g", &group]);
        assert!(progress.contains(&topic), "{progress}");

        cluster.reset_offsets(&group, &topic, 0);
        wait_until("both queues to rewind", PATIENCE, || {
            consumer.messages().len() == 16
                || cluster
                    .stored_offsets(&group, &topic)
                    .values()
                    .all(|&offset| offset == 0)
        });
    }

    #[test]
    fn an_account_reads_its_own_topic_alone() {
        let cluster = crate::rig::secured();
        let (open, closed) = (cluster.topic("open", 1), cluster.topic("closed", 1));
        cluster.create_account("reader-key", "former-secret", &[&open], &["readers"]);
        cluster.create_account("reader-key", "reader-secret", &[&open], &["readers"]);
        JavaProducer::send(cluster, &open, 1, &[]);

        let reader = [
            "--access-key",
            "reader-key",
            "--secret-key",
            "reader-secret",
        ];
        JavaConsumer::start(cluster, "readers", &open, &reader).wait_for_messages(1);
        let mut send = cluster.java("Producer");
        let refused = send
            .args(["--topic", &closed])
            .args(reader)
            .output()
            .unwrap();
        let reason = String::from_utf8_lossy(&refused.stderr);
        assert!(reason.contains("permission"), "{reason}");
        assert_eq!(cluster.end_offset(&cluster.queues(&closed)[0]), 0);
        let status = cluster.mqadmin(&["topicStatus", "-t", &open]);
        assert!(status.contains("broker-a"), "{status}");
    }

    #[test]
    fn mutual_tls_carries_messages() {
        let cluster = Cluster::builder().tls(Tls::Mutual).start();
        let topic = cluster.topic("secret", 1);
        JavaProducer::send(&cluster, &topic, 1, &[]);
        JavaConsumer::start(&cluster, "readers", &topic, &[]).wait_for_messages(1);
    }

    #[test]
    fn a_slave_copies_its_master() {
        let cluster = Cluster::builder().slave().start();
        let topic = cluster.topic("copied", 1);
        JavaProducer::send(&cluster, &topic, 5, &[]);
        let mut copy: Queue = cluster.queues(&topic).remove(0);
        copy.broker = "broker-a-slave".to_owned();
        wait_until("the copy", PATIENCE, || cluster.end_offset(&copy) == 5);
    }

    #[test]
    fn messages_survive_restarts_under_load() {
        let cluster = Cluster::builder().start();
        let topic = cluster.topic("kept", 2);
        let load = ["--until-stopped", "--rate", "50", "--resend-seconds", "300"];
        let producer = JavaProducer::start(&cluster, &topic, &load);
        let stored = || cluster.end_offsets(&topic).values().sum::<u64>();
        wait_until("some messages", PATIENCE, || stored() > 10);
        cluster.stop("broker-a");
        cluster.start("broker-a");
        let sent = producer.finish();
        assert!(sent.resent > 0);

        let old_address = cluster.address("broker-a");
        cluster.kill("namesrv");
        cluster.kill("broker-a");
        cluster.start_on_new_port("broker-a");
        cluster.start("namesrv");
        assert_ne!(cluster.address("broker-a"), old_address);
        let ledger = Ledger::new();
        let _consumer = JavaConsumer::start_recording(&cluster, "readers", &topic, &[], &ledger);
        ledger.wait_for_all(sent.range(), PATIENCE);
    }
}
