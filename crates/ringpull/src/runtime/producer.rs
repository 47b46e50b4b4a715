//! A producer's settings as the user gave them, their check, and the start of its thread.

use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ringpull_core::unstable::send::Settings;
use ringpull_core::wire::Compression;

use super::cluster::ClusterOptions;
use super::options::{choose_driver, within};
use crate::base::config::Driver;
use crate::base::error::Error;
use crate::base::time::millis;
use crate::reactor::choice::Reactor;
use crate::reactor::uring::executor::Occupancy;
use crate::reactor::uring::threads::{self, Host};
use crate::send_loop::SendLoop;
use crate::send_loop::config::SendConfig;
use crate::send_loop::intake::Intake;
use crate::transport::connection::Dialer;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

/// What the builder's methods write.
#[derive(Clone)]
pub(crate) struct ProducerOptions {
    pub(crate) cluster: ClusterOptions,
    pub(crate) dialer: Dialer,
    pub(crate) driver: Driver,
    pub(crate) new_topic_queues: Option<u8>,
    pub(crate) compression: Option<Compression>,
    pub(crate) compress_from: usize,
    pub(crate) memory_budget: usize,
    pub(crate) max_message_size: usize,
    pub(crate) send_timeout: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) route_refresh: Duration,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            cluster: ClusterOptions::default(),
            dialer: Dialer::default(),
            driver: Driver::default(),
            new_topic_queues: None,
            compression: None,
            compress_from: 4 << 10,
            memory_budget: 16 << 20,
            max_message_size: 4 << 20,
            // It outlasts a failover to a slave, and the 20 s for which a proxy keeps a route.
            send_timeout: Duration::from_secs(30),
            request_timeout: Duration::from_secs(3),
            route_refresh: Duration::from_secs(30),
        }
    }
}

impl ProducerOptions {
    pub(super) fn check(
        &self,
        namespace: String,
        name_servers: Vec<String>,
    ) -> Result<SendConfig, Error> {
        let in_ms =
            |setting, time, most| within(setting, millis(time), 100..=most).map(|it| it as u32);
        let queues = (self.new_topic_queues).map(|it| within("create_topics", it, 1..=u8::MAX));
        let (budget, size) = (self.memory_budget, self.max_message_size);
        Ok(SendConfig {
            machine: Settings {
                request_timeout_ms: in_ms("request_timeout in ms", self.request_timeout, 600_000)?,
                send_timeout_ms: in_ms("send_timeout in ms", self.send_timeout, 30 * DAY_MS)?,
                route_refresh_ms: in_ms("route_refresh in ms", self.route_refresh, DAY_MS)?,
                new_topic_queues: queues.unwrap_or(Ok(0))?,
                first_turn: random() as u32,
            },
            memory_budget: within("memory_budget", budget, 64 << 10..=usize::MAX / 2)?,
            max_message_size: within("max_message_size", size, 1..=128 << 20)?,
            compression: self.compression,
            compress_from: self.compress_from,
            namespace,
            name_servers,
        })
    }
}

/// The system's randomness is behind it, so two processes differ whatever their clocks say.
fn random() -> u64 {
    RandomState::new().hash_one(())
}

pub(crate) fn launch_producer(options: ProducerOptions) -> Result<Arc<Intake>, Error> {
    let config = options.check(
        options.cluster.namespace()?,
        options.cluster.name_servers()?,
    )?;
    start_send_loop(config, options.dialer, choose_driver(options.driver)?)
}

/// Returns once the thread has its reactor, or says why it cannot have it.
pub(super) fn start_send_loop(
    config: SendConfig,
    dialer: Dialer,
    driver: Driver,
) -> Result<Arc<Intake>, Error> {
    let intake = Intake::new(config, random());
    let cannot_start = |cause: std::io::Error| Error::ProducerStart(cause.to_string());
    let doorbell = intake.inbox().connect().map_err(cannot_start)?;
    let ((is_ready, readiness), shared) = (mpsc::channel(), intake.clone());
    let work = move |host: &mut Host| {
        let mut engine = SendLoop::new(shared.clone(), dialer);
        let ran = catch_unwind(AssertUnwindSafe(|| {
            let reactor = Reactor::new(driver, host, doorbell, true);
            let _ = is_ready.send(reactor.as_ref().map(drop).map_err(Error::clone));
            reactor.map_or(Ok(()), |it| it.run(host, &mut engine, Instant::now()))
        }));
        match ran.unwrap_or_else(|_| Err(Error::Failed("its thread panicked".to_owned()))) {
            Ok(()) => {}
            Err(Error::Failed(cause)) => shared.fail(&cause),
            Err(error) => shared.fail(&error.to_string()),
        }
        Stop(shared)
    };
    threads::spawn("ringpull-send", Occupancy::Sole, work).map_err(cannot_start)?;
    match readiness.recv() {
        Ok(Ok(())) => Ok(intake),
        Ok(Err(Error::Failed(cause))) => Err(Error::ProducerStart(cause)),
        Ok(Err(error)) => Err(error),
        Err(_) => Err(Error::ProducerStart("its thread panicked".to_owned())),
    }
}

/// Dropped once the thread is free for another use, which is when a shutdown returns.
struct Stop(Arc<Intake>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.stop();
    }
}
