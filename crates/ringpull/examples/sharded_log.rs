//! Thread per core: each loop keeps its own state, and appends to its own file through glommio.
//!
//! `cargo run -p ringpull --example sharded_log [NAME_SERVER]`

mod cluster;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use glommio::io::BufferedFile;
use glommio::sync::Semaphore;
use ringpull::{LocalHandler, Message, Outcome};
use rustix::thread::{CpuSet, sched_getaffinity};

/// One core's share. Nothing in it is shared, so it has no atomic and no mutex.
struct Shard {
    path: PathBuf,
    file: Option<BufferedFile>,
    /// Where the next record goes. It moves only when one is whole, so a failure leaves no hole.
    end: Cell<u64>,
    /// Appends take turns, and their waits for the disk overlap.
    appending: Semaphore,
    counts: RefCell<BTreeMap<String, u64>>,
}

impl Shard {
    /// A record is its body's length in four bytes, and then the body.
    async fn append(&self, body: &[u8]) -> io::Result<()> {
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let record = [&(body.len() as u32).to_be_bytes(), body].concat();
        let (len, turn) = (record.len(), self.appending.acquire_permit(1).await?);
        if file.write_at(record, self.end.get()).await? < len {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.end.set(self.end.get() + len as u64);
        drop(turn);
        Ok(file.fdatasync().await?)
    }
}

impl LocalHandler for Shard {
    async fn open(&mut self) -> io::Result<()> {
        self.file = Some(BufferedFile::create(&self.path).await?);
        Ok(())
    }

    async fn handle(&self, message: &Message<'_>) -> Outcome {
        if let Err(error) = self.append(message.body()).await {
            eprintln!("{}: {error}", self.path.display());
            return Outcome::Retry;
        }
        let mut counts = self.counts.borrow_mut();
        *counts.entry(message.queue().to_string()).or_default() += 1;
        Outcome::Ack
    }

    async fn close(&mut self) {
        let (path, counts) = (self.path.display(), self.counts.get_mut());
        println!("{path}: {} bytes from {counts:?}", self.end.get());
        if let Some(file) = self.file.take()
            && let Err(error) = file.close().await
        {
            eprintln!("{path}: {error}");
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (builder, _mock) = cluster::orders()?;
    let allowed = sched_getaffinity(None)?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    // It is kept, since acknowledged messages are in it.
    let folder = tempfile::Builder::new()
        .prefix("sharded-log-")
        .tempdir()?
        .keep();

    let consumer = builder.cores(cpus.take(4)).start_local(move |core| Shard {
        path: folder.join(format!("core-{core}.log")),
        file: None,
        end: Cell::new(0),
        appending: Semaphore::new(1),
        counts: RefCell::default(),
    })?;
    consumer
        .monitor()
        .wait(Duration::from_secs(3))
        .transpose()?;
    Ok(consumer.shutdown(Duration::from_secs(5))?)
}
