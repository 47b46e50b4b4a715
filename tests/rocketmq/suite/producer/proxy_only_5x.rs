//! The producer through Apache's proxy.

use std::time::Duration;

use ringpull::{Credentials, Producer, Receipt, SendErrorKind};
use ringpull_tests::Cluster;

use super::{assert_receipts_hold, builder, numbered, send_all};
use crate::proxy_only_5x::behind_proxy;
use crate::rig::{Rig, admin, side_by_side};

fn signed() -> Producer {
    builder(behind_proxy())
        .credentials(admin())
        .start()
        .unwrap()
}

fn typed(kind: &str) -> Rig<'static> {
    Rig::with_attributes(behind_proxy(), kind, &format!("+message.type={kind}"))
}

#[test]
fn a_flood_gets_a_true_receipt_for_each_message() {
    let rig = Rig::on(behind_proxy(), "flood", 8);
    let producer = signed();
    assert_eq!(producer.queues_blocking(&rig.topic).unwrap().len(), 16);
    let receipts = send_all(&producer, (0..20_000).map(|n| numbered(&rig, n)));
    let used = assert_receipts_hold(&rig, &receipts).len();
    // On a busy machine the proxy gives a broker up after 3 s, and the other then gets all.
    let repeated = receipts.iter().filter(|it| it.may_be_repeated()).count();
    eprintln!("{used} queues were used, and {repeated} of 20000 messages were sent again");
    assert!(used > 8 || repeated > 0);
}

/// A lone keyed message looks `FIFO` to the proxy, and a batch looks `NORMAL`.
fn keys_pass_alone_and_in_crowds(kind: &str) {
    let rig = typed(kind);
    let producer = signed();
    let keyed = |n| numbered(&rig, n).sharding_key(format!("key-{}", n % 5));
    let mut receipts = vec![producer.send_blocking(keyed(0)).unwrap()];
    receipts.extend(send_all(&producer, (1..200).map(keyed)));
    receipts.push(producer.send_blocking(keyed(200)).unwrap());
    assert!(receipts.is_sorted_by_key(Receipt::offset));
    let records = &assert_receipts_hold(&rig, &receipts)[&rig.first_queue()];
    for (n, receipt) in receipts.iter().enumerate() {
        let record = &records[receipt.offset().unwrap() as usize];
        assert_eq!(record.properties["__SHARDINGKEY"], format!("key-{}", n % 5));
    }
}

#[test]
fn keyed_messages_pass_on_plain_and_fifo_topics_whatever_the_load() {
    side_by_side(["NORMAL", "FIFO"], keys_pass_alone_and_in_crowds);
}

#[test]
fn wrong_keys_are_denied() {
    let rig = Rig::on(behind_proxy(), "denied", 1);
    let (knows_route, is_new) = (signed(), signed());
    knows_route.send_blocking(numbered(&rig, 0)).unwrap();
    for producer in [knows_route, is_new] {
        producer.set_credentials(Credentials::new(Cluster::ADMIN_KEY, "wrong-secret"));
        let error = producer.send_blocking(numbered(&rig, 1)).unwrap_err();
        assert_eq!(
            (error.kind(), error.may_be_stored()),
            (SendErrorKind::Denied, false),
            "{error}"
        );
    }
}

#[test]
fn a_message_of_another_type_is_refused() {
    let [normal, fifo, delay] = ["NORMAL", "FIFO", "DELAY"].map(typed);
    let producer = signed();
    let later = Duration::from_millis(500);
    let timed = [
        numbered(&delay, 0).delay(later),
        numbered(&delay, 1).delay_level(1),
    ];
    send_all(&producer, timed.into_iter());
    delay.wait_until_stored(&delay.topic, 2);
    for wrong in [
        numbered(&normal, 0).delay(later),
        numbered(&fifo, 0),
        numbered(&delay, 0),
    ] {
        let pending = [(); 20].map(|()| producer.enqueue_blocking(wrong.clone()).unwrap());
        for error in pending.map(|it| it.wait().unwrap_err()) {
            assert_eq!(
                (error.kind(), error.may_be_stored()),
                (SendErrorKind::Refused(13), false)
            );
            assert!(error.to_string().contains("expected type is"), "{error}");
        }
    }
}
