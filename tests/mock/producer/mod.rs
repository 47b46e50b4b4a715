//! The producer: what it sends, and what it says of it.

mod faults;
mod limits;
mod order;

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use ringpull::{
    Compression, Consumer, Credentials, Driver, Durability, Error, Message, NewMessage, Outcome,
    PendingReceipt, Producer, ProducerBuilder, Receipt, SendErrorKind, StartFrom,
};
use ringpull_mock::model::{Frame, Release, code};
use ringpull_mock::{Action, Mock};
use ringpull_tests::{PATIENCE, numbered_body, sequence_of};

use crate::rig::{GROUP, TOPIC};

fn mock_with(brokers: usize, queues: u32) -> Mock {
    let mock = Mock::builder().brokers(brokers).start().unwrap();
    mock.create_topic(TOPIC, queues).unwrap();
    mock
}

/// It is patient with a busy machine, so that no attempt is repeated unless a test wants that.
fn builder(mock: &Mock) -> ProducerBuilder {
    let builder = Producer::builder().name_server(mock.name_server());
    builder.request_timeout(PATIENCE).send_timeout(PATIENCE)
}

fn numbered(sequence: u64) -> NewMessage<'static, Vec<u8>> {
    NewMessage::new(TOPIC, numbered_body(sequence, 32))
}

fn enqueue_all<'a>(
    producer: &Producer,
    messages: impl Iterator<Item = NewMessage<'a, Vec<u8>>>,
) -> Vec<PendingReceipt> {
    Vec::from_iter(messages.map(|message| producer.enqueue_blocking(message).unwrap()))
}

fn receipts(pending: Vec<PendingReceipt>) -> Vec<Receipt> {
    Vec::from_iter(pending.into_iter().map(|it| it.wait().unwrap()))
}

/// Queue by queue, and in each by offset.
fn stored(mock: &Mock) -> Vec<u64> {
    Vec::from_iter(mock.messages(TOPIC).iter().map(|it| sequence_of(it.body())))
}

fn is_send(request: &Frame) -> bool {
    matches!(request.code, code::SEND | code::SEND_BATCH)
}

/// Applies `action` to every send from now on.
fn on_sends(mock: &Mock, action: Action) {
    mock.intercept(move |_, request| match is_send(request) {
        true => action.clone(),
        false => Action::Pass,
    });
}

fn member(mock: &Mock) -> ringpull::Builder {
    let builder = Consumer::builder(GROUP).name_server(mock.name_server());
    builder.subscribe(TOPIC, "*").start_from(StartFrom::First)
}

#[test]
fn a_consumer_sees_what_was_sent_where_the_receipt_says() {
    let mock = Mock::start().unwrap();
    mock.create_topic("ns%orders", 4).unwrap();
    let (member, (seen, sightings)) = (member(&mock).namespace("ns"), mpsc::channel());
    let producer = member.producer().start().unwrap();
    let message = NewMessage::new(TOPIC, "é").tag("paid").key("a").key("b");
    let message = message.sharding_key("ann").property("region", "e\nu");
    let receipt = producer.send_blocking(message).unwrap();
    assert_eq!(receipt.durability(), Durability::AsConfigured);
    assert!(!receipt.may_be_repeated());

    let _consumer = member.start(move |it: &Message<'_>| {
        let keys = Vec::from_iter(it.keys());
        let label = (it.tag(), keys, it.sharding_key(), it.property("region"));
        let place = (it.id().into_owned(), it.queue().clone(), it.queue_offset());
        seen.send((place, it.body().to_vec(), format!("{label:?}")))
            .unwrap();
        Outcome::Ack
    });
    let (place, body, label) = sightings.recv_timeout(PATIENCE).unwrap();
    let offset = receipt.offset().unwrap();
    assert_eq!(place, (receipt.id(), receipt.queue().clone(), offset));
    assert_eq!(body, "é".as_bytes());
    assert_eq!(
        label,
        r#"(Some("paid"), ["a", "b"], Some("ann"), Some("e\nu"))"#
    );
}

#[test]
fn a_lone_message_goes_alone_and_a_crowd_goes_in_batches_with_a_true_receipt_each() {
    for driver in [Driver::Auto, Driver::Epoll] {
        let mock = mock_with(2, 2);
        let producer = builder(&mock).driver(driver).start().unwrap();
        let mut given =
            Vec::from_iter((0..8).map(|n| producer.send_blocking(numbered(n)).unwrap()));
        assert_eq!(mock.request_count(code::SEND), 8);
        assert_eq!(
            Vec::from_iter(mock.end_offsets(TOPIC).into_values()),
            [2; 4]
        );

        on_sends(&mock, Action::Delay(Duration::from_millis(20)));
        given.extend(receipts(enqueue_all(&producer, (8..5000).map(numbered))));
        let stats = producer.stats();
        assert_eq!(
            (stats.stored, stats.pending, stats.pending_bytes),
            (5000, 0, 0)
        );
        assert!(stats.requests < 1000, "{stats:?}");

        let mut by_place = Vec::from_iter((0..).zip(&given));
        by_place.sort_by_key(|(_, it)| (it.queue().clone(), it.offset()));
        let messages = mock.messages(TOPIC);
        assert_eq!(messages.len(), 5000);
        for ((sequence, receipt), message) in by_place.into_iter().zip(&messages) {
            assert_eq!(sequence_of(message.body()), sequence);
            assert_eq!(message.property("UNIQ_KEY"), Some(&*receipt.id()));
        }
        assert_eq!(
            BTreeSet::from_iter(given.iter().map(Receipt::id)).len(),
            5000
        );
    }
}

#[test]
fn it_is_awaited_on_tokio_and_on_glommio() {
    let mock = mock_with(1, 2);
    let producer = builder(&mock).memory_budget(64 << 10).start().unwrap();
    let send = |first: u64| {
        let producer = producer.clone();
        async move {
            assert_eq!(producer.queues(TOPIC).await.unwrap().len(), 2);
            producer.send(numbered(first)).await.unwrap();
            for sequence in first + 1..first + 1000 {
                producer.enqueue(numbered(sequence)).await.unwrap();
            }
            producer.flush().await.unwrap();
        }
    };
    let tokio = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    for task in [0, 1000].map(|first| tokio.spawn(send(first))) {
        tokio.block_on(task).unwrap();
    }
    glommio::LocalExecutor::default().run(send(2000));
    tokio.block_on(producer.shutdown_async(PATIENCE)).unwrap();
    assert_eq!(
        BTreeSet::from_iter(stored(&mock)),
        BTreeSet::from_iter(0..3000)
    );
}

#[test]
fn handlers_block_on_it_on_workers_and_inline() {
    for is_inline in [false, true] {
        let mock = mock_with(1, 2);
        mock.create_topic("results", 2).unwrap();
        let producer = builder(&mock).start().unwrap();
        enqueue_all(&producer, (0..200).map(numbered));
        let member = if is_inline {
            member(&mock).inline()
        } else {
            member(&mock)
        };
        let _consumer = member.start(move |message: &Message<'_>| {
            let result = NewMessage::new("results", message.body());
            producer
                .send_blocking(result)
                .map_or(Outcome::Retry, |_| Outcome::Ack)
        });
        assert!(mock.wait_until(PATIENCE, |mock| mock.messages("results").len() == 200));
    }
}

#[test]
fn large_bodies_are_compressed_and_small_or_dense_ones_are_not() {
    let dense = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(5000));
    let bodies = [vec![b'a'; 5000], vec![b'b'; 100], dense, vec![b'c'; 5000]];
    for codec in [Compression::Zlib, Compression::Lz4, Compression::Zstd] {
        let mock = mock_with(1, 1);
        let producer = builder(&mock).compression(codec).start().unwrap();
        let keyed = |body: &Vec<u8>| NewMessage::new(TOPIC, body.clone()).sharding_key("k");
        receipts(enqueue_all(&producer, bodies.iter().map(keyed)));
        let sizes = Vec::from_iter(mock.messages(TOPIC).iter().map(|it| it.body().len()));
        assert!(matches!(sizes[..], [..200, 100, 5000, ..200]), "{sizes:?}");

        let (seen, sightings) = mpsc::channel();
        let _consumer = member(&mock).workers(1).start(move |it: &Message<'_>| {
            seen.send(it.body().to_vec()).unwrap();
            Outcome::Ack
        });
        for body in &bodies {
            assert_eq!(sightings.recv_timeout(PATIENCE).as_ref(), Ok(body));
        }
    }
}

#[test]
fn delayed_messages_go_alone_and_have_no_offset_yet() {
    let (mock, (seen, requests)) = (mock_with(1, 1), mpsc::channel());
    mock.intercept(move |_, request| {
        if is_send(request) {
            seen.send(request.field("i").unwrap_or("").to_owned())
                .unwrap();
        }
        Action::Pass
    });
    let producer = builder(&mock).start().unwrap();
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1234);
    let messages = [
        numbered(0).delay(Duration::from_secs(2)).delay_level(3),
        numbered(1).delay_level(3).delay(Duration::from_secs(2)),
        numbered(2).deliver_at(time),
        numbered(3).property("DELAY", "1"),
    ];
    let keyed = messages.into_iter().map(|it| it.sharding_key("k"));
    let given = receipts(enqueue_all(&producer, keyed));
    assert!(given.iter().all(|it| it.offset().is_none()));
    let is_delay = |pair: &&str| pair.starts_with("DELAY") || pair.starts_with("TIMER");
    let delay_of = |all: String| String::from_iter(all.split('\u{2}').filter(is_delay));
    assert_eq!(
        Vec::from_iter(requests.try_iter().map(delay_of))
            .join(" ")
            .replace('\u{1}', "="),
        "DELAY=3 TIMER_DELAY_MS=2000 TIMER_DELIVER_MS=1234 DELAY=1"
    );
}

#[test]
fn a_broker_without_timers_gets_no_timed_message() {
    let mock = mock_with(1, 1);
    mock.change_settings(|settings| settings.release = Release::V4_9);
    let producer = builder(&mock).start().unwrap();
    let error = (producer.send_blocking(numbered(0).delay(PATIENCE))).unwrap_err();
    assert_eq!(
        (error.kind(), error.may_be_stored()),
        (SendErrorKind::Unsupported, false)
    );
    assert!(error.to_string().contains("5.x"), "{error}");
    producer.send_blocking(numbered(1)).unwrap();
    assert_eq!(stored(&mock), [1]);
}

#[test]
fn a_missing_topic_is_an_error_unless_it_is_to_be_created() {
    let mock = Mock::builder().brokers(2).start().unwrap();
    let producer = builder(&mock).start().unwrap();
    for pending in enqueue_all(&producer, (0..2000).map(|n| numbered(n).sharding_key("k"))) {
        let error = pending.wait().unwrap_err();
        assert_eq!(
            (error.kind(), error.may_be_stored()),
            (SendErrorKind::TopicMissing, false)
        );
        assert!(error.to_string().contains("\"orders\"") && !error.is_retryable());
    }
    assert!(mock.end_offsets(TOPIC).is_empty());

    // The route is asked for again while only one broker has the topic, and the other still gets it.
    let refresh = Duration::from_millis(100);
    let creator = builder(&mock)
        .create_topics(3)
        .route_refresh(refresh)
        .start()
        .unwrap();
    let queues = creator.queues_blocking(TOPIC).unwrap();
    for queue in &queues {
        creator.send_blocking(numbered(0).queue(queue)).unwrap();
        std::thread::sleep(refresh);
    }
    assert_eq!(
        Vec::from_iter(mock.end_offsets(TOPIC).into_values()),
        [1; 6]
    );
    assert_eq!(producer.queues_blocking(TOPIC).unwrap(), queues);

    mock.change_settings(|settings| settings.auto_create_topics = false);
    let error = creator
        .send_blocking(NewMessage::new("other", "x"))
        .unwrap_err();
    assert!(error.to_string().contains("no broker creates"), "{error}");
}

#[test]
fn a_bad_message_is_refused_by_name_and_spoils_no_other() {
    let mock = mock_with(1, 1);
    mock.create_topic("other", 1).unwrap();
    let producer = builder(&mock).max_message_size(100).start().unwrap();
    let foreign = &producer.queues_blocking("other").unwrap()[0];
    let bad = [
        (NewMessage::new("a b", vec![1]), "contains ' '"),
        (NewMessage::new("", vec![1]), "name is empty"),
        (NewMessage::new(TOPIC, vec![]), "body is empty"),
        (NewMessage::new(TOPIC, vec![1; 101]), "limit of 100 bytes"),
        (numbered(0).tag("a\u{1}b"), "\"TAGS\""),
        (numbered(0).property("p", ""), "\"p\""),
        (numbered(0).property("TRAN_MSG", "true"), "reserved"),
        (numbered(0).key("k".repeat(32_768)), "32,767"),
        (numbered(0).queue(foreign), "other/broker-a/0"),
    ];
    let count = bad.len() as u64;
    for (sequence, (message, cause)) in (0..).zip(bad) {
        let error = producer.try_enqueue(message).unwrap_err();
        assert!(
            error.kind() == SendErrorKind::Invalid && error.to_string().contains(cause),
            "{error}"
        );
        producer
            .try_enqueue(numbered(sequence).sharding_key("k"))
            .unwrap();
    }
    producer.flush_blocking().unwrap();
    assert_eq!(stored(&mock), Vec::from_iter(0..count));
}

#[test]
fn bad_settings_fail_the_start() {
    let good = || Producer::builder().name_server("127.0.0.1:1");
    for (builder, name) in [
        (Producer::builder().name_server("no-port"), "name server"),
        (good().namespace("a%b"), "namespace"),
        (good().create_topics(0), "create_topics"),
        (good().memory_budget(1), "memory_budget"),
        (good().send_timeout(Duration::MAX), "send_timeout in ms"),
        (
            good().request_timeout(Duration::ZERO),
            "request_timeout in ms",
        ),
    ] {
        let error = builder.start().unwrap_err();
        assert!(
            matches!(error, Error::Invalid { setting, .. } if setting == name),
            "{error}"
        );
    }
}

#[test]
fn a_send_names_its_broker_its_instance_and_the_latest_keys() {
    let (mock, (seen, requests)) = (mock_with(1, 1), mpsc::channel());
    mock.intercept(move |_, request| {
        let fields = ["n", "ns", "AccessKey"].map(|name| request.field(name).unwrap_or(""));
        seen.send(fields.join(" ")).unwrap();
        Action::Pass
    });
    let builder = builder(&mock).namespace_v2("cloud");
    let producer = builder
        .credentials(Credentials::new("old", "s"))
        .start()
        .unwrap();
    producer.send_blocking(numbered(0)).unwrap();
    producer.set_credentials(Credentials::new("new", "s"));
    producer.send_blocking(numbered(1)).unwrap();
    let wanted = [" cloud old", "broker-a cloud old", "broker-a cloud new"];
    assert_eq!(Vec::from_iter(requests.try_iter()), wanted);
}

#[test]
fn a_retry_topic_gets_no_batch() {
    let mock = Mock::start().unwrap();
    mock.create_topic("%RETRY%g", 1).unwrap();
    let producer = builder(&mock).start().unwrap();
    receipts(enqueue_all(
        &producer,
        (0..100).map(|_| NewMessage::new("%RETRY%g", vec![1])),
    ));
    assert_eq!(mock.request_count(code::SEND_BATCH), 0);
}

#[test]
fn a_consumers_traces_are_stored_by_the_end_of_its_shutdown() {
    let mock = mock_with(1, 1);
    let producer = builder(&mock).start().unwrap();
    let id = producer.send_blocking(numbered(0)).unwrap().id();
    let consumer = member(&mock).trace(true).start(|_| Outcome::Ack).unwrap();
    assert!(mock.wait_until(PATIENCE, |mock| mock.backlog(GROUP, TOPIC) == 0));
    consumer.shutdown(PATIENCE).unwrap();
    let traces = mock.messages("RMQ_SYS_TRACE_TOPIC");
    let keys = Vec::from_iter(traces.iter().map(|it| it.property("KEYS")));
    assert_eq!(keys, [Some(&*id)]);
}
