//! Who takes part, and with which settings.

use std::collections::BTreeMap;
use std::str::FromStr;

/// A program that speaks the contestants' protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    Ringpull,
    Floor,
    Decompressor,
    Java,
    Go,
    Rust,
}

impl Client {
    /// The client behind a contestant's name.
    pub(crate) fn of(name: &str) -> Option<Self> {
        match name.split(['-', ':']).next()? {
            "ringpull" => Some(Self::Ringpull),
            "floor" => Some(Self::Floor),
            "decompressor" => Some(Self::Decompressor),
            "java" => Some(Self::Java),
            "go" => Some(Self::Go),
            "rust" => Some(Self::Rust),
            _ => None,
        }
    }

    /// The name that `perf/peers/build` knows a peer by.
    pub(crate) fn peer(self) -> Option<&'static str> {
        match self {
            Self::Java => Some("java"),
            Self::Go => Some("go"),
            Self::Rust => Some("rust"),
            Self::Ringpull | Self::Floor | Self::Decompressor => None,
        }
    }
}

/// What a workload rewards, and so what the peers are tuned for.
#[derive(Clone, Copy)]
pub(crate) enum Aim {
    /// Messages a second, from a server that gives at most `cap` a pull.
    Throughput {
        cap: u32,
    },
    /// As `Throughput` at the default cap, with work enough for two CPUs.
    TwoCpus,
    Latency,
    /// Sixteen handlers at once, each of which sleeps 10 ms.
    SlowHandler,
    /// Messages a second through Apache's proxy, which drops replies if too many bytes wait. A peer
    /// asks for `batch` at a time.
    Proxied {
        batch: u32,
    },
    Pop,
    /// Receipts a second.
    Send,
    /// The time to one message's receipt.
    LoneSend,
}

pub(crate) const NAMES: [&str; 20] = [
    "ringpull",
    "ringpull-inline",
    "ringpull-spin",
    "ringpull-epoll",
    "ringpull-inline-epoll",
    "ringpull-stream",
    "ringpull-local",
    "ringpull-two-loops",
    "ringpull-two-workers",
    "ringpull-per-key",
    "ringpull-orderly",
    "java",
    "java-lists",
    "java-default",
    "go",
    "go-default",
    "rust",
    "rust-default",
    "floor",
    "decompressor",
];

/// `perf/README.md` explains each setting.
fn settings(name: &str, aim: Aim) -> String {
    use Aim::*;
    let bulk = |cap: u32| format!("pull-batch={cap} consume-batch={cap} threads=1");
    match (name, aim) {
        ("ringpull", SlowHandler) => "threads=16".into(),
        ("ringpull-inline", _) => "inline=true".into(),
        ("ringpull-spin", _) => "inline=true spin-us=5000".into(),
        ("ringpull-epoll", _) => "epoll=true".into(),
        ("ringpull-inline-epoll", _) => "inline=true epoll=true".into(),
        ("ringpull-two-loops", _) => "inline=true loops=2".into(),
        ("ringpull-two-workers", _) => "threads=2".into(),
        ("ringpull-local", _) => "await-us=200".into(),
        ("ringpull-stream", _) => "stream=true".into(),
        ("ringpull-per-key", _) => "threads=16 keys=1000".into(),
        ("ringpull-orderly", _) => "threads=16 orderly=true".into(),
        ("floor", Throughput { cap }) => format!("pull-batch={cap}"),
        ("java" | "go", TwoCpus) => settings(name, Throughput { cap: 32 }),
        ("rust", TwoCpus) => settings(name, Throughput { cap: 32 }) + " io-threads=2",
        ("java", Latency) => settings(name, Throughput { cap: 32 }) + " callback-threads=1",
        ("go", Latency) => settings(name, Throughput { cap: 32 }) + " gc-percent=-1",
        ("rust", Latency) => settings(name, Throughput { cap: 32 }),
        ("java", Throughput { cap }) => format!("{} threshold=65535 {JVM}", bulk(cap)),
        ("go", Throughput { cap }) => {
            let threshold = (128 * cap).min(65_535);
            format!("{} threshold={threshold} gc-percent=800", bulk(cap))
        }
        ("rust", Throughput { cap }) => {
            format!("{} threshold=65535 lane=1 io-threads=1 shards=8", bulk(cap))
        }
        ("java", Proxied { batch }) => settings(name, Throughput { cap: batch }),
        // A binary header has no room for the codes of POP's requests.
        ("java", Pop) => format!("consume-batch=32 threads=1 threshold=4096 {JVM} headers=JSON"),
        ("java", Send) => format!("batch-bytes=65536 window-bytes=4194304 {JVM}"),
        ("java-lists", Send) => format!("list-bytes=65536 window-bytes=4194304 {JVM}"),
        ("java", LoneSend) => JVM.into(),
        ("java", SlowHandler) => format!("threads=16 {JVM}"),
        ("go", SlowHandler) => "threads=16".into(),
        ("rust", SlowHandler) => "threads=16 lane=16".into(),
        _ => String::new(),
    }
}

const JVM: &str = "gc=Parallel young=512m headers=ROCKETMQ";

/// An item of `--contestants`: a name, then any number of `:key=value` to try other settings.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    text: String,
    pub(crate) client: Client,
}

impl FromStr for Entry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(':');
        let known = parts.next().filter(|name| NAMES.contains(name));
        let client = known.and_then(Client::of);
        let client = client.ok_or_else(|| format!("choose from {}", NAMES.join(", ")))?;
        if let Some(part) = parts.find(|part| !part.contains('=')) {
            return Err(format!("`{part}` is not key=value"));
        }
        Ok(Self {
            text: text.to_owned(),
            client,
        })
    }
}

impl Entry {
    pub(crate) fn name(&self) -> &str {
        self.text.split(':').next().unwrap_or_default()
    }

    /// A change with an empty value goes back to the client's default.
    pub(crate) fn tuned_for(&self, aim: Aim) -> Contestant {
        let base = settings(self.name(), aim);
        let pairs = base.split(' ').chain(self.text.split(':').skip(1));
        let mut settings: BTreeMap<_, _> = pairs
            .filter_map(|pair| pair.split_once('='))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        settings.retain(|_, value| !value.is_empty());
        Contestant {
            name: self.text.clone(),
            client: self.client,
            settings,
        }
    }
}

/// A client with the settings for one case.
pub(crate) struct Contestant {
    pub(crate) name: String,
    pub(crate) client: Client,
    settings: BTreeMap<String, String>,
}

impl Contestant {
    pub(crate) fn describe_settings(&self) -> String {
        let pairs = self
            .settings
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        pairs.collect::<Vec<_>>().join(" ")
    }

    /// The settings that are flags of the JVM, and those that go into the job.
    pub(crate) fn flags_and_arguments(&self) -> (Vec<String>, Vec<String>) {
        let (mut flags, mut arguments) = (Vec::new(), Vec::new());
        for (key, value) in &self.settings {
            match (self.client, key.as_str()) {
                (Client::Java, "gc") => flags.push(format!("-XX:+Use{value}GC")),
                (Client::Java, "young") => flags.push(format!("-Xmn{value}")),
                (Client::Java, "receive-buffer") => {
                    flags.push(format!(
                        "-Dcom.rocketmq.remoting.socket.rcvbuf.size={value}"
                    ));
                }
                (Client::Java, "headers") => {
                    flags.push(format!("-Drocketmq.serialize.type={value}"));
                }
                _ => arguments.push(format!("{key}={value}")),
            }
        }
        (flags, arguments)
    }
}
