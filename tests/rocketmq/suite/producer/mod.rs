//! The producer, judged by what real brokers store and by what Java reads.

mod faults;
mod proxy_only_5x;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use ringpull::{
    Compression, Credentials, Durability, NewMessage, Producer, ProducerBuilder, Receipt,
    SendErrorKind, Tls,
};
use ringpull_tests::{
    Cluster, JavaConsumer, PATIENCE, Queue, StoredRecord, numbered_body, sequence_of, unique_name,
    wait_until,
};

use crate::recorder::named;
use crate::rig::{BATCH_QUEUE, BODY_BYTES, READ_WRITE, Rig, admin, secured};

type Numbered<'a> = NewMessage<'a, Vec<u8>>;

/// It is patient with a busy machine, so that no attempt is repeated unless a test wants that.
fn builder(cluster: &Cluster) -> ProducerBuilder {
    let builder = Producer::builder().name_server(cluster.name_server());
    (builder.request_timeout(Duration::from_secs(60))).send_timeout(PATIENCE)
}

fn numbered<'a>(rig: &'a Rig<'_>, sequence: u64) -> Numbered<'a> {
    NewMessage::new(&rig.topic, numbered_body(sequence, BODY_BYTES))
}

/// Enqueues all, and only then waits.
#[track_caller]
fn send_all<'a>(producer: &Producer, messages: impl Iterator<Item = Numbered<'a>>) -> Vec<Receipt> {
    let pending = Vec::from_iter(messages.map(|it| producer.enqueue_blocking(it).unwrap()));
    Vec::from_iter(pending.into_iter().map(|it| it.wait().unwrap()))
}

/// Asserts that the message with number `n` lies where receipt `n` says. Returns the topic's records.
#[track_caller]
fn assert_receipts_hold(rig: &Rig<'_>, receipts: &[Receipt]) -> BTreeMap<Queue, Vec<StoredRecord>> {
    let mut ends = BTreeMap::new();
    for receipt in receipts {
        let end = ends.entry(named(receipt.queue())).or_default();
        *end = (receipt.offset().unwrap() + 1).max(*end);
    }
    let read = |(queue, end): (Queue, u64)| {
        wait_until("the index", PATIENCE, || {
            rig.cluster.end_offset(&queue) >= end
        });
        let records = rig.cluster.records(&queue);
        (queue, records)
    };
    let records = BTreeMap::from_iter(ends.into_iter().map(read));
    for (sequence, receipt) in (0..).zip(receipts) {
        let record = &records[&named(receipt.queue())][receipt.offset().unwrap() as usize];
        assert_eq!(record.properties["UNIQ_KEY"], receipt.id(), "{receipt:?}");
        assert_eq!(sequence_of(&record.body), sequence);
    }
    records
}

#[test]
fn java_reads_lone_batched_and_compressed_messages_as_the_receipts_say() {
    const EACH: u64 = 300;
    let rig = Rig::new("published", 2);
    let size_of = |sequence: u64| [BODY_BYTES, 5000][(sequence / 50 % 2) as usize];
    let message = |sequence: u64| {
        NewMessage::new(&rig.topic, numbered_body(sequence, size_of(sequence)))
            .tag(["paid", "已付"][sequence as usize % 2])
            .key(format!("o-{sequence}"))
            .key("all")
            .sharding_key(["ann", "", "bo"][sequence as usize % 3])
            .property("n", format!("é={sequence}"))
    };
    let (began, mut receipts) = (crate::rig::moment(), Vec::new());
    let codecs = [Compression::Zlib, Compression::Lz4, Compression::Zstd];
    for codec in codecs.map(Some).into_iter().chain([None]) {
        let builder = codec
            .into_iter()
            .fold(builder(rig.cluster), ProducerBuilder::compression);
        let (producer, first) = (builder.start().unwrap(), receipts.len() as u64);
        receipts.extend((first..first + 60).map(|n| producer.send_blocking(message(n)).unwrap()));
        receipts.extend(send_all(&producer, (first + 60..first + EACH).map(message)));
        assert!(producer.stats().requests < EACH, "nothing was batched");
    }

    let java = JavaConsumer::start(rig.cluster, &rig.group, &rig.topic, &[]);
    let messages = java.wait_for_messages(receipts.len());
    assert_eq!(messages.len(), receipts.len());
    for read in messages {
        let sequence = read.sequence.unwrap();
        let (receipt, n) = (&receipts[sequence as usize], sequence as usize);
        let place = (
            receipt.queue().broker(),
            receipt.queue().id(),
            receipt.offset(),
        );
        assert_eq!((&*read.broker, read.queue_id, Some(read.offset)), place);
        assert_eq!(
            (&read.id, receipt.durability()),
            (&receipt.id(), Durability::AsConfigured)
        );
        assert_eq!(
            read.body_crc,
            crc32fast::hash(&numbered_body(sequence, size_of(sequence)))
        );
        assert_eq!(read.tag.as_deref(), Some(["paid", "已付"][n % 2]));
        assert_eq!(read.keys, Some(format!("o-{sequence} all")));
        assert_eq!(read.properties["n"], format!("é={sequence}"));
        let sharding_key = read.properties.get("__SHARDINGKEY").map_or("", |it| it);
        assert_eq!(sharding_key, ["ann", "", "bo"][n % 3]);
        assert!((began..=read.store_ms).contains(&read.born_ms));
    }
    let queues = rig.cluster.queues(&rig.topic).into_iter();
    let records = queues.flat_map(|queue| rig.cluster.records(&queue));
    let is_packed = |it: &StoredRecord| ![BODY_BYTES, 5000].contains(&it.body.len());
    assert_eq!(records.filter(is_packed).count() as u64, 3 * EACH / 2);
}

#[test]
fn a_sharding_key_picks_the_queue_that_javas_selector_picks() {
    const KEYS: u64 = 60;
    let rig = Rig::new("selected", 3);
    rig.configure_topic("broker-b", 4, READ_WRITE);
    let options = ["--sharding-keys", "60", "--by-hash", "--receipts"];
    let javas = rig.send_from_java(0..KEYS, &options).receipts;
    let producer = builder(rig.cluster).start().unwrap();
    let keyed = |n| numbered(&rig, n).sharding_key(format!("key-{n}"));
    let ours = send_all(&producer, (0..KEYS).map(keyed));
    assert_eq!(
        Vec::from_iter(ours.iter().map(|it| (it.queue().broker(), it.queue().id()))),
        Vec::from_iter(javas.iter().map(|it| (&*it.broker, it.queue_id)))
    );
}

#[test]
fn delayed_and_timed_messages_wait_and_a_broker_without_timers_is_given_none() {
    let rig = Rig::single("delayed");
    let producer = builder(rig.cluster).start().unwrap();
    let (began, delay) = (crate::rig::moment(), Duration::from_secs(2));
    let mut receipts = vec![
        producer
            .send_blocking(numbered(&rig, 0).delay_level(2))
            .unwrap(),
    ];
    let timed = [
        numbered(&rig, 1).delay(delay),
        numbered(&rig, 2).deliver_at(SystemTime::now() + delay),
    ];
    for outcome in timed.map(|message| producer.send_blocking(message)) {
        match rig.cluster.is_5x() {
            true => receipts.push(outcome.unwrap()),
            false => assert_eq!(outcome.unwrap_err().kind(), SendErrorKind::Unsupported),
        }
    }
    if rig.cluster.is_5x() {
        let too_far = numbered(&rig, 3).delay(Duration::from_secs(400 * 24 * 3600));
        let error = producer.send_blocking(too_far).unwrap_err();
        assert!(
            error.to_string().contains("max delay") && !error.may_be_stored(),
            "{error}"
        );
    }
    rig.wait_until_stored(&rig.topic, receipts.len() as u64);
    let records = rig.cluster.records(&rig.first_queue());
    assert_eq!(records.len(), receipts.len());
    for record in records {
        let sequence = sequence_of(&record.body) as usize;
        assert_eq!(record.properties["UNIQ_KEY"], receipts[sequence].id());
        assert_eq!(receipts[sequence].offset(), None);
        // Every level of these brokers is 1 s, and their timers may be 100 ms early.
        assert!(record.store_ms >= began + [1000, 1800, 1800][sequence]);
    }
}

#[test]
fn a_missing_topic_is_created_only_if_that_is_asked_for() {
    let rig = Rig::without_topic(Cluster::shared(), "created");
    let producer = builder(rig.cluster).start().unwrap();
    let error = producer.send_blocking(numbered(&rig, 0)).unwrap_err();
    assert_eq!(
        (error.kind(), error.may_be_stored()),
        (SendErrorKind::TopicMissing, false)
    );

    let creator = builder(rig.cluster).create_topics(3).start().unwrap();
    let receipts =
        Vec::from_iter((0..6).map(|n| creator.send_blocking(numbered(&rig, n)).unwrap()));
    assert_eq!(assert_receipts_hold(&rig, &receipts).len(), 6);
    wait_until("the route", PATIENCE, || {
        !rig.cluster.queues(&rig.topic).is_empty()
    });
    producer.send_blocking(numbered(&rig, 6)).unwrap();

    // A route that is out of date must not bring the topic back.
    rig.cluster.delete_topic(&rig.topic);
    let error = producer.send_blocking(numbered(&rig, 7)).unwrap_err();
    assert_eq!(
        (error.kind(), error.may_be_stored()),
        (SendErrorKind::TopicMissing, false)
    );
}

#[test]
fn sends_are_signed_and_encrypted_and_a_refusal_is_typed() {
    let rig = Rig::on(secured(), "signed", 2);
    let ca = std::fs::read(rig.cluster.tls_file("ca.pem")).unwrap();
    let encrypted = || builder(rig.cluster).tls(Tls::with_ca_pem(&ca).unwrap());
    let reader = unique_name("reader");
    (rig.cluster).create_account(&reader, "reader-secret", &[&rig.topic], &[&rig.group]);
    let producer = encrypted().start().unwrap();
    for credentials in [
        None,
        Some(Credentials::new(Cluster::ADMIN_KEY, "wrong-secret")),
        Some(Credentials::new(reader, "reader-secret")),
    ] {
        credentials
            .into_iter()
            .for_each(|it| producer.set_credentials(it));
        let error = producer.send_blocking(numbered(&rig, 0)).unwrap_err();
        assert_eq!(
            (error.kind(), error.may_be_stored()),
            (SendErrorKind::Denied, false),
            "{error}"
        );
        assert!(!format!("{error:?}").contains("-secret"));
    }
    producer.set_credentials(admin());
    let mut receipts = vec![producer.send_blocking(numbered(&rig, 0).tag("é")).unwrap()];
    receipts.extend(send_all(&producer, (1..2000).map(|n| numbered(&rig, n))));
    assert_receipts_hold(&rig, &receipts);
    assert_eq!(rig.stored_in(&rig.topic), 2000);

    let timed = producer.send_blocking(numbered(&rig, 0).delay(PATIENCE));
    assert_eq!(timed.is_ok(), rig.cluster.is_5x(), "{timed:?}");
}

#[test]
fn a_small_budget_pushes_back_and_a_shutdown_flushes() {
    const BUDGET: usize = 128 << 10;
    let rig = Rig::new("flushed", 2);
    let producer = builder(rig.cluster).memory_budget(BUDGET).start().unwrap();
    let pending = Vec::from_iter((0..5000).map(|sequence| {
        assert!(producer.stats().pending_bytes < BUDGET + 300);
        producer.enqueue_blocking(numbered(&rig, sequence)).unwrap()
    }));
    producer.shutdown(PATIENCE).unwrap();
    assert!(pending.iter().all(ringpull::PendingReceipt::is_ready));
    assert_receipts_hold(
        &rig,
        &Vec::from_iter(pending.into_iter().map(|it| it.wait().unwrap())),
    );
    assert_eq!(rig.stored_in(&rig.topic), 5000);
}

#[test]
fn only_5x_a_batch_queue_gives_each_message_its_offset() {
    let rig = Rig::with_attributes(Cluster::shared(), "batch-queue", BATCH_QUEUE);
    let producer = builder(rig.cluster).start().unwrap();
    let receipts = send_all(&producer, (0..600).map(|n| numbered(&rig, n)));
    assert_receipts_hold(&rig, &receipts);
}
