//! The lowest latency: the handler runs on a pinned pull loop, which spins instead of sleeping.
//!
//! `cargo run --release -p ringpull --example inline [NAME_SERVER]`

mod cluster;

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ringpull::{Message, Outcome};

static BYTES: AtomicUsize = AtomicUsize::new(0);

fn main() -> Result<(), Box<dyn Error>> {
    let (builder, _mock) = cluster::orders()?;
    // `cores([2, 3])` would choose the CPUs, with one loop on each.
    let builder = builder.inline().spin(Duration::from_millis(5));
    let consumer = builder.start(|message: &Message<'_>| {
        // Nothing here may block: every queue of this loop would wait.
        BYTES.fetch_add(message.body().len(), Ordering::Relaxed);
        Outcome::Ack
    })?;

    let monitor = consumer.monitor();
    monitor.wait(Duration::from_secs(3)).transpose()?;
    consumer.shutdown(Duration::from_secs(1))?;
    println!("{} bytes in 3 s", BYTES.load(Ordering::Relaxed));
    println!(
        "from arrival to the handler: {:?}",
        monitor.stats().times.wait
    );
    Ok(())
}
