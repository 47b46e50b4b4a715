//! The broker settings that change what a client sees.

/// The release of RocketMQ that the servers answer as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// 4.9.7.
    V4_9,
    /// 5.5.0.
    V5_5,
}

impl Release {
    /// The number in a frame's header.
    pub(super) fn version(self) -> i32 {
        match self {
            Self::V4_9 => 407,
            Self::V5_5 => 513,
        }
    }
}

/// Which of its two implementations of POP a broker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PopService {
    /// The default. It pops from the stored offset, and stores the end of each pop.
    Classic,
    /// It pops from where the last pull or pop ended, and stores the start of each pop.
    Kv,
}

impl PopService {
    /// How long after its invisible time a message is back.
    pub(super) fn return_lag_ms(self) -> u64 {
        match self {
            Self::Classic => 2000,
            Self::Kv => 100,
        }
    }
}

/// Shared by every server. The defaults are those of RocketMQ 5.5.0 unless a field says otherwise.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Whose rules hold where the releases differ.
    pub release: Release,
    /// Answer with binary headers instead of JSON.
    pub binary_replies: bool,
    /// The most messages in one pull reply.
    pub max_pull_messages: u32,
    /// The most bytes in one pull reply. The first record is returned whatever its size.
    pub max_pull_bytes: usize,
    /// The largest body that a send may carry.
    pub max_body_bytes: usize,
    /// What one broker stores before it deletes its oldest messages, read or not. 256 MiB.
    pub retention_bytes: usize,
    /// When off, a pull is held for one second and no message wakes it.
    pub long_polling: bool,
    /// When on, a new message wakes no held pull; only the sweep finds it.
    pub miss_wake_ups: bool,
    /// How often held pulls are checked for expiry.
    pub sweep_ms: u64,
    /// One delay for all 18 levels, 100 ms by default. `None` gives the real levels, 1 s to 2 h.
    pub retry_delay_ms: Option<u64>,
    /// How long a queue lock lasts.
    pub lock_ms: u64,
    /// How long a member may go without a heartbeat, and a connection without traffic.
    pub silence_ms: u64,
    /// Tell members when their group changes.
    pub notify_members: bool,
    /// Offer the topic `TBW102`, through which a send creates its topic.
    pub auto_create_topics: bool,
    /// Create a group on first use.
    pub auto_create_groups: bool,
    /// Answer offset 0, not "none stored", to a new group whose queue still has its first message.
    pub young_queues_start_at_zero: bool,
    /// Accept SQL92 filters. The model does not evaluate them: every message matches.
    pub property_filter: bool,
    /// Let slaves serve pulls.
    pub slave_reads: bool,
    /// The replica that pull replies suggest while slaves serve pulls.
    pub suggested_replica: u64,
    /// How long a slave takes to learn of a message.
    pub slave_lag_ms: u64,
    /// Reset offsets in the broker, instead of pushing request 220 to members. 4.9 always pushes.
    pub server_side_reset: bool,
    /// Refuse sends and send-backs, as with a full disk. Delayed messages wait meanwhile, and a
    /// test can still publish.
    pub refuse_stores: bool,
    /// Whose rules hold for POP.
    pub pop_service: PopService,
    /// Take acknowledgements in batches, which early 5.x releases do not.
    pub batch_acks: bool,
    /// Refuse commits. Those that ride on a pull are dropped.
    pub refuse_commits: bool,
    /// How long a proxy keeps a route, or the answer that there is none.
    pub proxy_cache_ms: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            release: Release::V5_5,
            binary_replies: false,
            max_pull_messages: 32,
            max_pull_bytes: 256 << 10,
            max_body_bytes: 4 << 20,
            retention_bytes: 256 << 20,
            long_polling: true,
            miss_wake_ups: false,
            sweep_ms: 5_000,
            retry_delay_ms: Some(100),
            lock_ms: 60_000,
            silence_ms: 120_000,
            notify_members: true,
            auto_create_topics: true,
            auto_create_groups: true,
            young_queues_start_at_zero: true,
            property_filter: false,
            slave_reads: false,
            suggested_replica: 0,
            slave_lag_ms: 0,
            server_side_reset: true,
            refuse_stores: false,
            pop_service: PopService::Classic,
            batch_acks: true,
            refuse_commits: false,
            proxy_cache_ms: 20_000,
        }
    }
}

impl Settings {
    /// The delay of `level`, which counts from 1.
    pub(super) fn delay_ms(&self, level: usize) -> u64 {
        const SECONDS: [u64; 18] = [
            1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200,
        ];
        let real = SECONDS[level.clamp(1, SECONDS.len()) - 1] * 1000;
        self.retry_delay_ms.unwrap_or(real)
    }
}
