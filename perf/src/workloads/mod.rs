//! The workloads, in the order in which they run.

mod command;
mod compressed;
mod footprint;
mod latency;
mod network;
mod pop;
mod produce;
mod scaling;
mod system_calls;
mod throughput;

use anyhow::Result;

use crate::bench::Bench;
use crate::servers::broker::Setup;
pub(crate) use compressed::TWO_CPUS;
pub(crate) use footprint::{BUDGET_MIB, STALLED};
pub(crate) use latency::ALONE;
pub(crate) use pop::{POP_FAR, POP_NEAR};
pub(crate) use produce::LONE_SEND;
pub(crate) use scaling::smaller_case;
pub(crate) use throughput::IDEAL_SLOW_RATE;

/// What a workload uses beside the replay server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Nothing,
    /// The classes of `perf/peers/java`, even if Java is no contestant.
    JavaTools,
    Broker(Setup),
}

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) needs: Needs,
    pub(crate) run: fn(&mut Bench<'_>) -> Result<()>,
}

impl Workload {
    pub(crate) fn setup(&self) -> Option<Setup> {
        match self.needs {
            Needs::Broker(setup) => Some(setup),
            Needs::Nothing | Needs::JavaTools => None,
        }
    }
}

const fn real(
    name: &'static str,
    run: fn(&mut Bench<'_>) -> Result<()>,
    about: &'static str,
) -> Workload {
    Workload {
        name,
        about,
        needs: Needs::Broker(Setup::Plain),
        run,
    }
}

const fn replayed(
    name: &'static str,
    run: fn(&mut Bench<'_>) -> Result<()>,
    about: &'static str,
) -> Workload {
    Workload {
        needs: Needs::Nothing,
        ..real(name, run, about)
    }
}

/// Those on the replay server come first, so that each kind of cluster is started only once.
pub(crate) static WORKLOADS: &[Workload] = &[
    replayed(
        "ceiling",
        throughput::ceiling,
        "A backlog on 16 queues of the replay server. Cases are body size × messages a pull.",
    ),
    replayed(
        "growth",
        throughput::growth,
        "As ceiling at 128 B × 32, with more and more queues.",
    ),
    Workload {
        needs: Needs::JavaTools,
        ..replayed(
            "compressed",
            compressed::compressed,
            "As ceiling, with JSON bodies of 16 KiB that Java's producer has compressed.",
        )
    },
    replayed(
        "tls-replay",
        throughput::tls_on_replay,
        "As ceiling, over TLS.",
    ),
    replayed(
        "filter-replay",
        throughput::filter_on_replay,
        "As ceiling, with a tag filter that passes a tenth. Only the messages that pass are counted.",
    ),
    replayed(
        "system-calls",
        system_calls::lone_message,
        "The system calls of all threads, routine work included, while messages come one by one.",
    ),
    replayed(
        "latency-replay",
        latency::replayed,
        "An open loop over 4 queues of the replay server, from intended send time to handler entry.",
    ),
    replayed(
        "missed-wake-up",
        latency::missed_wake_up,
        "On each of 16 queues a message lands just after a pull parks, and wakes nothing. \
         The replay server notices after 1 s; a real broker takes up to 5 s.",
    ),
    replayed(
        "failing-topic",
        latency::failing_topic,
        "In orderly mode, the latency of 200 messages a second over 4 queues of the replay server: \
         alone, and beside a backlog on 64 queues whose handler always fails.",
    ),
    real(
        "drain",
        throughput::drain,
        "A backlog on 16 queues of the real broker. Cases are body size × messages a pull.",
    ),
    real(
        "far",
        throughput::far,
        "A backlog on one queue of the real broker, behind a delay.",
    ),
    real(
        "tls-real",
        throughput::tls_on_broker,
        "As drain at 128 B × 32 and as far, over TLS.",
    ),
    real(
        "filter-real",
        throughput::filter_on_broker,
        "As drain at 128 B × 32 and as far, with a tag filter that passes a tenth. \
         Only the messages that pass are counted.",
    ),
    real(
        "thin-link",
        network::thin_link,
        "A backlog on 8 queues of the real broker, behind a delay and a limit on the rate. \
         Bodies have 1 KiB unless stated.",
    ),
    real(
        "slow-handler",
        throughput::slow_handler,
        "One queue of the real broker, and 16 workers whose handler sleeps 10 ms.",
    ),
    real(
        "per-key",
        throughput::per_key,
        "As slow-handler, in order for each of 1,000 keys, and in order for the whole queue.",
    ),
    real(
        "command",
        command::into_file,
        "`ringpull consume` into a file, beside a Java consumer that writes the same lines.",
    ),
    real("memory", footprint::memory, "Peak RSS of a new process."),
    real(
        "start",
        footprint::start,
        "The time to a sole member's first message.",
    ),
    real(
        "latency-real",
        latency::real,
        "An open loop over 4 queues of the real broker, from intended send time to handler entry.",
    ),
    real(
        "broker-load",
        network::broker_load,
        "What a client costs the real broker, while single messages come at a steady rate. \
         The broker's CPU time includes storing them.",
    ),
    real(
        "scaling",
        scaling::scaling,
        "ringpull's CPU time as its work grows: messages of the real broker that each fail once, \
         and empty topics of the replay server.",
    ),
    real(
        "idle",
        footprint::idle,
        "Empty queues on the real broker, all contestants at once. A round is a window of time.",
    ),
    real(
        "produce",
        produce::produce,
        "Sending to 16 queues of the real broker. A message counts when its receipt comes.",
    ),
    Workload {
        needs: Needs::Broker(Setup::Proxy),
        ..real(
            "proxy",
            throughput::through_proxy,
            "A backlog of the real broker, through Apache's proxy at its default settings. \
             The server's CPU time is the proxy's.",
        )
    },
    Workload {
        needs: Needs::Broker(Setup::Timers),
        ..real(
            "pop",
            pop::pop,
            "A backlog on 16 queues of the real broker, for a group that is set to POP.",
        )
    },
];
