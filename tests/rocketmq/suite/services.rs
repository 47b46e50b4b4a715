//! The programs of `examples/services`, run as their users would.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ringpull_tests::{
    Child, Cluster, Ledger, PATIENCE, Payload, sequence_of, unique_name, wait_until,
};
use rusqlite::Connection;
use rustix::process::Signal;

use crate::rig::{Rig, long_or_short, numbered};

fn start(program: &str, arguments: &[&str]) -> Child {
    let child = Child::spawn(Command::new(program).args(arguments));
    wait_for_line(&child, "");
    child
}

#[track_caller]
fn wait_for_line(child: &Child, start: &str) {
    let has_it = || {
        child
            .stdout_lines()
            .iter()
            .any(|line| line.starts_with(start))
    };
    child.wait_for(&format!("the line {start:?}"), PATIENCE, || {
        has_it().then_some(())
    });
}

#[track_caller]
fn terminate(child: Child) {
    child.signal(Signal::TERM);
    child.wait_for_success(PATIENCE);
}

/// Calls `send` with the next few numbers, again and again while `body` runs. Returns all that it sent.
fn under_load(step: u64, send: impl Fn(Range<u64>) + Sync, body: impl FnOnce()) -> Range<u64> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut sent = 0;
            while !is_over.load(Relaxed) {
                send(sent..sent + step);
                sent += step;
                thread::sleep(Duration::from_millis(100));
            }
            sent
        });
        let stop = Stop(&is_over);
        body();
        drop(stop);
        0..sender.join().unwrap()
    })
}

/// Even orders go to `orders`, and odd ones to `refunds`. One customer in five is unknown at first, so
/// the retry topic holds messages of both when one of them is paused.
#[test]
fn the_order_service_loses_and_repeats_nothing_through_restarts_and_an_outage() {
    let (cluster, namespace) = (Cluster::shared(), unique_name("shop"));
    let [orders, refunds, results] = ["orders", "refunds", "results"].map(|name| {
        let mut rig = Rig::without_topic(cluster, name);
        (rig.topic, rig.group) = (
            format!("{namespace}%{name}"),
            format!("{namespace}%order-service"),
        );
        rig.create_topic(1);
        rig
    });
    let queues = [&orders, &refunds].map(|rig| cluster.queues(&rig.topic));
    let send = |ids: Range<u64>| {
        for id in ids {
            let customer = if id % 5 == 0 { "zoe" } else { "ann" };
            let queue = &queues[id as usize % 2][id as usize / 2 % 2];
            cluster.send(queue, 0, &Payload::new(format!("{id} {customer} 250")));
        }
    };
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    let rows = |topic: &str| fs::read_dir(path(topic)).unwrap().count();
    let wait_for_more = |topic: &str| {
        let wanted = rows(topic) + 10;
        wait_until(&format!("more {topic}"), PATIENCE, || rows(topic) >= wanted);
    };
    ["orders", "refunds"]
        .map(path)
        .iter()
        .for_each(|it| fs::create_dir(it).unwrap());
    fs::write(path("customers"), "ann eu\n").unwrap();
    let arguments = [
        &cluster.name_server(),
        directory.path().to_str().unwrap(),
        &namespace,
    ];
    let service = || start(env!("CARGO_BIN_EXE_example_order_service"), &arguments);

    let mut members = vec![service()];
    let sent = under_load(8, send, || {
        wait_for_more("refunds");
        members.push(service());
        orders.wait_until_stored(&orders.retry_topic(), 4);

        fs::rename(path("refunds"), path("down")).unwrap();
        members
            .iter()
            .for_each(|it| wait_for_line(it, "paused refunds"));
        fs::write(path("customers"), "ann eu\nzoe us\n").unwrap();
        wait_until("a retried order", PATIENCE, || path("orders/0").exists());
        for _ in 0..long_or_short(10, 2) {
            terminate(members.remove(0));
            members.push(service());
            wait_for_more("orders");
        }

        fs::rename(path("down"), path("refunds")).unwrap();
        wait_for_line(&members[0], "resumed refunds");
        for _ in 0..long_or_short(10, 2) {
            members.iter().for_each(|_| wait_for_more("refunds"));
            terminate(members.remove(0));
            members.push(service());
        }
    });
    results.wait_until_stored(&results.topic, sent.end);
    for topic in [&orders.topic, &refunds.topic, &orders.retry_topic()] {
        cluster.wait_until_committed(&orders.group, topic);
    }
    members.into_iter().for_each(terminate);

    let ledger = Ledger::new();
    for record in cluster
        .queues(&results.topic)
        .iter()
        .flat_map(|it| cluster.records(it))
    {
        let id: u64 = record.properties["KEYS"].parse().unwrap();
        let topic = ["orders", "refunds"][id as usize % 2];
        let row = format!(
            "{id} {}",
            if id.is_multiple_of(5) {
                "zoe 250 us"
            } else {
                "ann 250 eu"
            }
        );
        assert_eq!(
            (&*record.properties["TAGS"], &*record.body),
            (topic, row.as_bytes())
        );
        assert_eq!(
            fs::read_to_string(path(topic).join(id.to_string())).unwrap(),
            row
        );
        ledger.record(id);
    }
    ledger.assert_exactly_once(sent);
}

fn open(path: &Path) -> Connection {
    let connection = Connection::open(path).unwrap();
    connection.busy_timeout(PATIENCE).unwrap();
    connection
}

#[test]
fn the_sqlite_example_writes_each_row_once_under_kills_and_rebalances() {
    let rig = Rig::new("sqlite", 2);
    let (queues, directory) = (rig.cluster.queues(&rig.topic), tempfile::tempdir().unwrap());
    let (path, backup) = (
        directory.path().join("rows.db"),
        directory.path().join("backup.db"),
    );
    let arguments = [
        &rig.cluster.name_server(),
        path.to_str().unwrap(),
        &rig.group,
        &rig.topic,
    ];
    let member = || start(env!("CARGO_BIN_EXE_example_sqlite_offsets"), &arguments);
    let number = |query: &str| {
        open(&path)
            .query_row(query, [], |row| row.get::<_, i64>(0))
            .unwrap() as u64
    };
    let send = |numbers: Range<u64>| {
        let messages = Vec::from_iter(numbers.map(numbered));
        for (queue, batch) in queues.iter().zip(messages.chunks(10)) {
            rig.cluster.send_batch(queue, 0, batch);
        }
    };
    // Every queue gets as many, so this waits for each, whoever holds it now.
    let catch_up = || {
        let end = rig.cluster.end_offset(&queues[0]) + 10;
        let query = format!("SELECT count(*) FROM offsets WHERE next >= {end}");
        wait_until("every queue to move on", PATIENCE, || number(&query) == 4);
    };
    let assert_exactly_once = |sent: Range<u64>| {
        let (connection, ledger) = (open(&path), Ledger::new());
        let mut query = connection.prepare("SELECT body FROM messages").unwrap();
        let bodies = query.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap();
        bodies.for_each(|body| ledger.record(sequence_of(&body.unwrap())));
        ledger.assert_exactly_once(sent);
    };
    let wait_for_all = |end| {
        wait_until("every row", PATIENCE, || {
            number("SELECT coalesce(sum(next), 0) FROM offsets") == end
        });
    };

    let (mut members, mut outran_the_broker) = (vec![member(), member()], 0);
    let sent = under_load(40, send, || {
        catch_up();
        open(&path)
            .execute("VACUUM INTO ?", [backup.to_str()])
            .unwrap();
        for round in 0..long_or_short(12, 3) {
            let victim = members.remove(0);
            // In turn: in a steady group, and in the middle of a rebalance.
            members.extend((round % 2 == 1).then(member));
            victim.signal(Signal::KILL);
            victim.wait(PATIENCE);
            let written = number("SELECT sum(next) FROM offsets");
            let committed = rig
                .cluster
                .stored_offsets(&rig.group, &rig.topic)
                .into_values()
                .sum();
            outran_the_broker += u32::from(written > committed);
            catch_up();
            members.push(member());
            if members.len() > 2 {
                terminate(members.remove(0));
            }
            catch_up();
        }
    });
    wait_for_all(sent.end);
    members.into_iter().for_each(terminate);
    assert_exactly_once(sent.clone());
    assert!(
        outran_the_broker > 0,
        "no kill fell between a transaction and its commit"
    );

    // Now the broker's offsets are ahead of the database's, and only the start hook knows.
    rig.wait_until_committed();
    fs::rename(backup, &path).unwrap();
    assert!(number("SELECT count(*) FROM messages") < sent.end);
    let restored = member();
    wait_for_all(sent.end);
    terminate(restored);
    assert_exactly_once(sent);
}
