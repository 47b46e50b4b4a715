//! What one run is made of.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use ringpull::{Builder, Consumer, Order, StartFrom};
use ringpull_mock::model::{Release, Settings, TopicConfig};

use crate::world::{GROUP, MS, Micros, SECOND, TOPIC, Trouble};

/// How members behave. Rates are in thousandths.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) order: Order,
    pub(crate) is_broadcast: bool,
    /// The group is set to POP at times, so the rules for offsets are not checked.
    pub(crate) may_pop: bool,
    pub(crate) is_filtered: bool,
    pub(crate) starts_at_end: bool,
    /// Applied last, for what one scenario needs.
    pub(crate) adjust: fn(Builder) -> Builder,
    /// Whether client ids say that the member honours fences, which Java's do not.
    pub(crate) is_marked: bool,
    pub(crate) brokers: usize,
    pub(crate) has_slave: bool,
    /// The first name server is a proxy, and members know no other.
    pub(crate) has_proxy: bool,
    pub(crate) queues_per_broker: u32,
    pub(crate) is_compacted: bool,
    /// The group's `retryQueueNums` when its retry topic is made.
    pub(crate) retry_queues: u32,
    pub(crate) servers: Settings,
    /// How far a member's clock may be from the brokers', either way.
    pub(crate) max_skew: Micros,
    pub(crate) loops: usize,
    pub(crate) workers: usize,
    pub(crate) batch_size: usize,
    pub(crate) max_buffered: u64,
    pub(crate) memory_budget: usize,
    pub(crate) max_body: usize,
    pub(crate) consume_timeout: Duration,
    pub(crate) latency: RangeInclusive<Micros>,
    /// Of each member's link, in bytes a second.
    pub(crate) bandwidth: Option<u64>,
    pub(crate) handling: RangeInclusive<Micros>,
    pub(crate) failure_rate: u32,
    /// Every message of the first broker's queues fails, as all of a topic do whose database is down.
    pub(crate) first_broker_fails: bool,
    pub(crate) ticket_rate: u32,
    /// Messages whose properties leave no room for those of a retry copy.
    pub(crate) bulky_rate: u32,
}

/// The most that an operator sets a group's `retryQueueNums` to.
pub(crate) const MAX_RETRY_QUEUES: u32 = 4;

pub(crate) const ORDERS: [Order; 4] = [
    Order::Concurrent,
    Order::Serial,
    Order::Orderly,
    Order::PerKey,
];

pub(crate) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

impl Plan {
    /// Default settings, quick handlers and a local network.
    pub(crate) fn plain(order: Order) -> Self {
        Self {
            order,
            is_broadcast: false,
            may_pop: false,
            is_filtered: false,
            starts_at_end: false,
            adjust: |builder| builder,
            is_marked: true,
            brokers: 2,
            has_slave: false,
            has_proxy: false,
            queues_per_broker: 2,
            is_compacted: false,
            retry_queues: 1,
            servers: Settings::default(),
            max_skew: 0,
            loops: 1,
            workers: 8,
            batch_size: 1,
            max_buffered: 1024,
            memory_budget: 64 << 20,
            max_body: 16,
            consume_timeout: Duration::from_secs(900),
            latency: 100..=MS,
            bandwidth: None,
            handling: 10..=MS,
            first_broker_fails: false,
            failure_rate: 0,
            ticket_rate: 0,
            bulky_rate: 0,
        }
    }

    pub(crate) fn random(rng: &mut Rng, trouble: Trouble) -> Self {
        let mut servers = Settings::default();
        servers.release = pick(rng, &[Release::V5_5, Release::V5_5, Release::V4_9]);
        servers.binary_replies = rng.u8(..8) > 0;
        servers.max_pull_messages = pick(rng, &[1, 3, 8, 32]);
        servers.max_pull_bytes = pick(rng, &[2000, 256 << 10]);
        servers.server_side_reset = rng.bool();
        servers.young_queues_start_at_zero = rng.bool();
        servers.slave_reads = true;
        servers.slave_lag_ms = pick(rng, &[0, 300]);
        let memory_budget = pick(rng, &[8 << 10, 64 << 10, 64 << 20]);
        // Both of these rightly bring warnings, which a run without trouble must not log.
        let is_troubled = trouble != Trouble::None;
        let has_retry_queues = !is_troubled || rng.u8(..12) > 0;
        let has_bulky = is_troubled && memory_budget > 1 << 20 && rng.u8(..3) == 0;
        Self {
            order: pick(rng, &ORDERS),
            is_broadcast: rng.u8(..8) == 0,
            is_filtered: rng.u8(..4) == 0,
            starts_at_end: rng.u8(..3) == 0,
            brokers: rng.usize(1..=2),
            has_slave: rng.u8(..6) == 0,
            queues_per_broker: rng.u32(1..=3),
            is_compacted: servers.release == Release::V5_5 && rng.u8(..5) == 0,
            retry_queues: if has_retry_queues {
                pick(rng, &[1, 1, 1, 2])
            } else {
                0
            },
            servers,
            max_skew: pick(rng, &[0, 600 * SECOND]),
            loops: rng.usize(1..=2),
            workers: rng.usize(1..=4),
            batch_size: pick(rng, &[1, 1, 4]),
            max_buffered: pick(rng, &[2, 16, 1024]),
            memory_budget,
            max_body: pick(rng, &[16, 16, 3000]),
            consume_timeout: Duration::from_secs(2),
            latency: pick(rng, &[50..=200, 100..=3 * MS, MS..=30 * MS]),
            bandwidth: pick(rng, &[None, None, None, Some(400_000)]),
            handling: pick(rng, &[1..=15, 100..=5 * MS, MS..=60 * MS]),
            failure_rate: pick(rng, &[0, 30, 150]),
            ticket_rate: pick(rng, &[0, 0, 300]),
            bulky_rate: if has_bulky { 50 } else { 0 },
            ..Self::plain(Order::Concurrent)
        }
    }

    pub(crate) fn keeps_order(&self) -> bool {
        matches!(self.order, Order::Orderly | Order::PerKey)
    }

    pub(crate) fn takes_locks(&self) -> bool {
        self.keeps_order() && !self.is_broadcast
    }

    pub(crate) fn topic_config(&self) -> TopicConfig {
        match self.is_compacted {
            true => TopicConfig::compacted(self.queues_per_broker),
            false => TopicConfig::new(self.queues_per_broker),
        }
    }

    pub(crate) fn builder(&self) -> Builder {
        let builder = Consumer::builder(GROUP)
            .name_server(if self.has_proxy {
                "127.0.0.1:1"
            } else {
                "127.0.0.1:1;127.0.0.1:2"
            })
            .subscribe(TOPIC, if self.is_filtered { "Aa" } else { "*" })
            .start_from(if self.starts_at_end {
                StartFrom::Last
            } else {
                StartFrom::First
            })
            .order(self.order)
            .pin(false)
            .workers(self.workers)
            .max_buffered(self.max_buffered)
            .memory_budget(self.memory_budget)
            .consume_timeout(self.consume_timeout)
            .suspend(Duration::from_millis(50))
            .retry_start(true);
        (self.adjust)(if self.is_broadcast {
            builder.broadcast()
        } else {
            builder
        })
    }
}
