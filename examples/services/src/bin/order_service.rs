//! An order service: it consumes, enriches, writes and publishes, stops one topic while that topic's
//! database is down, and ends cleanly on SIGTERM or Ctrl-C.
//!
//! `order_service NAME_SERVER DIRECTORY [NAMESPACE]`
//!
//! A message on `orders` or `refunds` reads `ID CUSTOMER CENTS`. Files stand for the databases:
//! `DIRECTORY/customers` has a line `CUSTOMER REGION` for each customer, and each topic has a folder
//! there for its rows. Move a folder away, and its database is down. Results go to `results`.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use ringpull::{Consumer, Handle, Message, NewMessage, Outcome, Producer, StartFrom};
use signal_hook::consts::{SIGINT, SIGTERM};

const PROBE_EVERY: Duration = Duration::from_millis(200);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

struct Service {
    directory: PathBuf,
    producer: Producer,
    /// Set once the consumer has started, which may be just after its first message.
    handle: OnceLock<Handle>,
    /// The topics whose circuit is open.
    broken: Mutex<BTreeSet<String>>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name_server, directory, rest @ ..] = &arguments[..] else {
        return Err("usage: order_service NAME_SERVER DIRECTORY [NAMESPACE]".into());
    };
    let namespace = rest.first().map_or("", String::as_str);
    let should_stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, should_stop.clone())?;
    }

    let builder = Consumer::builder("order-service")
        .name_server(name_server)
        .namespace(namespace);
    let service = Arc::new(Service {
        directory: directory.into(),
        producer: builder.producer().start()?,
        handle: OnceLock::new(),
        broken: Mutex::default(),
    });
    let consumer = builder
        .subscribe("orders", "*")
        .subscribe("refunds", "*")
        .start_from(StartFrom::First)
        .max_retries(100)
        .start({
            let service = service.clone();
            move |message: &Message<'_>| service.handle(message)
        })?;
    service.handle.get_or_init(|| consumer.handle());
    println!("{}", consumer.health());

    // The wait ends early only if the consumer fails, and the shutdown then gives the cause.
    while !should_stop.load(Ordering::Relaxed) && consumer.monitor().wait(PROBE_EVERY).is_none() {
        service.probe();
    }
    // Handlers publish until the drain is over, so the consumer goes first.
    consumer.shutdown(SHUTDOWN_TIMEOUT)?;
    Ok(service.producer.shutdown(SHUTDOWN_TIMEOUT)?)
}

impl Service {
    fn handle(&self, message: &Message<'_>) -> Outcome {
        let Some((id, customer, cents)) = parse(message.body()) else {
            return Outcome::DeadLetter;
        };
        // A new customer may be known a moment later.
        let Some(region) = self.region_of(customer) else {
            return Outcome::Retry;
        };
        let (topic, row) = (message.topic(), format!("{id} {customer} {cents} {region}"));
        if let Err(error) = self.write(topic, id, &row) {
            self.break_circuit(topic, &error);
            // It is not the message's fault, so no attempt is counted.
            return Outcome::Release;
        }
        // The message is acknowledged only once its result is stored. After a crash or a failed send
        // the result may be published again, and its key tells readers so.
        let key = id.to_string();
        let result = NewMessage::new("results", &row).tag(topic).key(&key);
        match self.producer.send_blocking(result) {
            Ok(_) => Outcome::Ack,
            Err(error) => {
                eprintln!("order {id}: {error}");
                Outcome::Retry
            }
        }
    }

    fn region_of(&self, customer: &str) -> Option<String> {
        let customers = fs::read(self.directory.join("customers")).ok()?;
        let customers = String::from_utf8_lossy(&customers);
        let lines = customers.trim_start_matches('\u{feff}').lines();
        let mut entries = lines.filter_map(|line| line.trim().split_once(' '));
        let (_, region) = entries.find(|entry| entry.0 == customer)?;
        Some(region.trim().to_owned())
    }

    /// A row is named by its order, so writing it again changes nothing.
    fn write(&self, topic: &str, id: u64, row: &str) -> io::Result<()> {
        let mut file = File::create(self.directory.join(topic).join(id.to_string()))?;
        file.write_all(row.as_bytes())?;
        file.sync_all()
    }

    fn break_circuit(&self, topic: &str, cause: &io::Error) {
        // Under the lock, a probe cannot resume the topic between these two steps.
        let mut broken = self.broken.lock().unwrap();
        self.handle.wait().pause_topic(topic);
        if broken.insert(topic.to_owned()) {
            println!("paused {topic}: {cause}");
        }
    }

    /// Resumes the topics whose database takes a write again.
    fn probe(&self) {
        let is_up =
            |topic: &String| fs::write(self.directory.join(topic).join("probe"), "?").is_ok();
        for topic in self.broken.lock().unwrap().extract_if(.., is_up) {
            self.handle.wait().resume_topic(&topic);
            println!("resumed {topic}");
        }
    }
}

fn parse(body: &[u8]) -> Option<(u64, &str, u64)> {
    match Vec::from_iter(str::from_utf8(body).ok()?.split_whitespace())[..] {
        [id, customer, cents] => Some((id.parse().ok()?, customer, cents.parse().ok()?)),
        _ => None,
    }
}
