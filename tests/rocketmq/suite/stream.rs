//! The async stream, with a tokio task for each message.

use std::time::Duration;

use ringpull::{Consumer, StartFrom, Ticket};
use ringpull_tests::{Cluster, JavaProducer, Ledger, PATIENCE, sequence_of, unique_name};

const COUNT: u64 = 2000;

async fn handle(ticket: Ticket, ledger: Ledger) {
    let sequence = sequence_of(ticket.message().body());
    tokio::time::sleep(Duration::from_millis(sequence % 5)).await;
    match (sequence % 500, ticket.message().reconsume_times()) {
        (1, 0) => drop(ticket),
        (2, 0) => ticket.retry(),
        _ => {
            ledger.record(sequence);
            ticket.ack();
        }
    }
}

#[tokio::test]
async fn tasks_answer_out_of_order_and_dropped_messages_return() {
    let cluster = Cluster::shared();
    let (topic, group) = (cluster.topic("streamed", 4), unique_name("streamed"));
    let sent = JavaProducer::send(cluster, &topic, COUNT, &["--batch", "100"]);
    let builder = Consumer::builder(&group)
        .name_server(cluster.name_server())
        .subscribe(&topic, "*")
        .start_from(StartFrom::First)
        // A send-back that times out on a busy machine would repeat its message.
        .request_timeout(Duration::from_secs(30));
    let (consumer, mut messages) = builder.start_stream().await.unwrap();
    let ledger = Ledger::new();
    let handlers_ledger = ledger.clone();
    let serving = tokio::spawn(async move {
        let mut returned = 0;
        while let Some(ticket) = messages.recv().await {
            returned += u64::from(ticket.message().queue().topic().starts_with("%RETRY%"));
            tokio::spawn(handle(ticket, handlers_ledger.clone()));
        }
        returned
    });
    let (waiters_ledger, range) = (ledger.clone(), sent.range());
    tokio::task::spawn_blocking(move || waiters_ledger.wait_for_all(range, PATIENCE))
        .await
        .unwrap();
    assert!(consumer.stats().times.end_to_end.count() > 0);
    consumer.shutdown_async(PATIENCE).await.unwrap();

    assert_eq!(serving.await.unwrap(), 2 * COUNT / 500);
    ledger.assert_exactly_once(sent.range());
    cluster.wait_until_committed(&group, &topic);
}
