//! Exactly once into a database: each queue's offset is kept in the same transaction as its rows.
//!
//! `sqlite_offsets NAME_SERVER DATABASE GROUP TOPIC`
//!
//! Any number of these may share the database, and any may be killed at any time. The broker's
//! offsets then only show the lag.

use std::error::Error;
use std::time::Duration;

use ringpull::{Batch, Consumer, Handler, MessageQueue, Order, Outcome, StartFrom};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// `messages` has no unique key, to show that none is needed.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS messages (queue TEXT NOT NULL, position INTEGER NOT NULL, body BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS offsets (queue TEXT PRIMARY KEY, next INTEGER NOT NULL);";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let Ok([name_server, path, group, topic]) = <[String; 4]>::try_from(arguments) else {
        return Err("usage: sqlite_offsets NAME_SERVER DATABASE GROUP TOPIC".into());
    };
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    open(&path)?.execute_batch(SCHEMA)?;

    let consumer = Consumer::builder(group)
        .name_server(name_server)
        .subscribe(&topic, "*")
        .start_from(StartFrom::First)
        // One offset can stand for a queue's progress only if its messages are written in order.
        .order(Order::Serial)
        // SQLite has one writer at a time anyway.
        .workers(1)
        // This is also how long a queue waits for the fence of a member that was killed.
        .drain_timeout(Duration::from_secs(2))
        .start_offset({
            let path = path.clone();
            move |queue| Ok(Some(next_offset(&open(&path)?, queue)?))
        })
        .start_with(move || Writer {
            path: path.clone(),
            connection: None,
        })?;
    println!("{}", consumer.health());

    // A consumer that fails for good ends the wait for a signal, and the shutdown gives the cause.
    let (monitor, waiting) = (consumer.monitor(), signals.handle());
    std::thread::spawn(move || {
        let _ = monitor.wait(Duration::MAX);
        waiting.close();
    });
    signals.forever().next();
    Ok(consumer.shutdown(Duration::from_secs(20))?)
}

fn open(path: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    Ok(connection)
}

/// A queue that the database does not know is read from its oldest message.
fn next_offset(connection: &Connection, queue: &MessageQueue) -> rusqlite::Result<u64> {
    let query = "SELECT next FROM offsets WHERE queue = ?";
    let next = connection.query_row(query, [queue.to_string()], |row| row.get::<_, i64>(0));
    Ok(next.optional()?.map_or(0, i64::cast_unsigned))
}

struct Writer {
    path: String,
    /// `None` before the first batch, and after an error.
    connection: Option<Connection>,
}

impl Writer {
    fn write(&mut self, batch: &Batch<'_>) -> rusqlite::Result<()> {
        let mut connection = self
            .connection
            .take()
            .map_or_else(|| open(&self.path), Ok)?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for message in batch {
            let (queue, offset) = (message.queue(), message.queue_offset());
            // A member that was frozen or cut off may not know yet that another has its queue, and
            // an operator may reset the group. So only the transaction can tell what is new.
            if offset < next_offset(&transaction, queue)? {
                continue;
            }
            let (queue, offset) = (queue.to_string(), offset.cast_signed());
            let row = params![queue, offset, message.body()];
            transaction.execute("INSERT INTO messages VALUES (?, ?, ?)", row)?;
            transaction.execute(
                "REPLACE INTO offsets VALUES (?, ?)",
                params![queue, offset + 1],
            )?;
        }
        transaction.commit()?;
        self.connection = Some(connection);
        Ok(())
    }
}

impl Handler for Writer {
    fn batch_size(&self) -> usize {
        100
    }

    fn handle(&mut self, batch: &Batch<'_>) -> Outcome {
        match self.write(batch) {
            Ok(()) => Outcome::Ack,
            // The queue waits for these. `Retry` would send them round the retry topic, out of order.
            Err(error) => {
                eprintln!("cannot write, and will try again: {error}");
                Outcome::Release
            }
        }
    }
}
