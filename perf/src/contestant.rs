//! The contestant's side of the protocol in `perf/README.md`: a job comes in as `key=value`
//! arguments, and events go out as lines of JSON. Uses only `std`, as the Rust peer shares it.

use std::collections::HashMap;
use std::error::Error;
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// Whatever ends a contestant early.
pub type Failure = Box<dyn Error + Send + Sync>;

/// The arguments of one run.
pub struct Job(HashMap<String, String>);

impl Job {
    /// Reads the process's arguments.
    pub fn from_args() -> Result<Self, Failure> {
        let pairs = std::env::args().skip(1).map(|argument| {
            let (key, value) = argument
                .split_once('=')
                .ok_or_else(|| format!("`{argument}` is not key=value"))?;
            Ok((key.to_owned(), value.to_owned()))
        });
        pairs.collect::<Result<_, Failure>>().map(Self)
    }

    /// Takes an optional argument.
    pub fn take<T: FromStr>(&mut self, key: &str) -> Result<Option<T>, Failure> {
        let parse = |text: String| text.parse().map_err(|_| format!("bad {key} `{text}`"));
        Ok(self.0.remove(key).map(parse).transpose()?)
    }

    /// Takes a required argument.
    pub fn require<T: FromStr>(&mut self, key: &str) -> Result<T, Failure> {
        Ok(self.take(key)?.ok_or_else(|| format!("{key} is missing"))?)
    }

    /// Refuses what nobody took, so that a misspelt setting is not measured as if it applied.
    pub fn finish(self) -> Result<(), Failure> {
        match self.0.keys().next() {
            Some(key) => Err(format!("unknown setting {key}").into()),
            None => Ok(()),
        }
    }
}

/// Nanoseconds since 1970: the one clock that every contestant's language can read cheaply.
pub fn now_ns() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_nanos() as i64
}

/// What a message adds to the tally: a hash of its first eight bytes above, a count of one below.
/// The hash is not linear, so a lost message and a repeated one do not cancel out.
#[inline]
pub fn contribution(sequence: u64) -> u64 {
    const ODD: u64 = 0x5851_F42D_4C95_7F2D;
    let spread = sequence.wrapping_mul(ODD);
    ((spread ^ (spread >> 32)).wrapping_mul(ODD) & !0xFFFF_FFFF) | 1
}

/// The handler's work, the same in every language.
pub struct Tally {
    total: AtomicU64,
    marks: [u32; 3],
    sleep: Duration,
    latencies_ns: Vec<AtomicI64>,
}

impl Tally {
    /// Takes the handler's arguments, and reports that the client is about to be created.
    pub fn begin(job: &mut Job) -> Result<Self, Failure> {
        let count = job.require("count")?;
        let timed = job.take("timed")?.unwrap_or(false);
        let slots = if timed { 0..count } else { 0..0 };
        let tally = Self {
            total: AtomicU64::new(0),
            marks: [1, job.require("warm")?, count],
            sleep: Duration::from_millis(job.take("sleep-ms")?.unwrap_or(0)),
            latencies_ns: slots.map(|_| AtomicI64::new(0)).collect(),
        };
        mark(0);
        Ok(tally)
    }

    /// How many messages the job has.
    pub fn count(&self) -> u32 {
        self.marks[2]
    }

    /// Whether bodies carry the time at which they were meant to be sent.
    pub fn is_timed(&self) -> bool {
        !self.latencies_ns.is_empty()
    }

    /// Handles one message.
    #[inline]
    pub fn record(&self, body: &[u8]) {
        let entered_ns = if self.is_timed() { now_ns() } else { 0 };
        let added = contribution(word(body, 0));
        let earlier = self.total.fetch_add(added, Relaxed) as u32;
        if let Some(slot) = self.latencies_ns.get(earlier as usize) {
            slot.store(entered_ns.wrapping_sub(word(body, 8) as i64), Relaxed);
        }
        let seen = earlier.wrapping_add(1);
        if self.marks.contains(&seen) {
            mark(seen);
        }
        if !self.sleep.is_zero() {
            std::thread::sleep(self.sleep);
        }
    }

    /// Counts messages that were discarded unread, as the floor does.
    pub fn skip(&self, messages: u32) {
        let earlier = self.total.fetch_add(messages.into(), Relaxed) as u32;
        for seen in self.marks {
            if seen > earlier && seen - earlier <= messages {
                mark(seen);
            }
        }
    }

    /// Waits for a line or the end of standard input, then reports the totals.
    pub fn report_when_asked(&self) -> Result<(), Failure> {
        std::io::stdin().read_line(&mut String::new())?;
        let total = self.total.load(Relaxed);
        let (count, checksum) = (total as u32, total >> 32);
        let latencies = &self.latencies_ns;
        println!(r#"{{"count":{count},"checksum":{checksum},"latencies_ns":{latencies:?}}}"#);
        Ok(())
    }
}

#[inline]
fn word(body: &[u8], at: usize) -> u64 {
    let bytes = body.get(at..).and_then(<[u8]>::first_chunk);
    bytes.map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

#[cold]
fn mark(seen: u32) {
    println!(r#"{{"seen":{seen},"at_ns":{}}}"#, now_ns());
}
