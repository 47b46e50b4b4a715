//! From a builder to a running consumer: check the settings, then start the threads.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use ringpull_core::unstable::{FENCE_MARKER, Identity, MAX_TOPICS, name};

use crate::api::builder::Builder;
use crate::api::consumer::Consumer;
use crate::base::config::Driver;
use crate::base::cpus;
use crate::base::error::Error;
use crate::base::subscription::{Subscription, in_namespace};
use crate::control::Control;
use crate::handoff::{MAX_WORKERS, RunnerFactory, spawn_worker};
use crate::offset_file::OffsetDirectory;
use crate::offset_file::store::OffsetStore;
use crate::pull_loop::PullLoop;
use crate::reactor::epoll::Epoll;
use crate::reactor::uring;
use crate::runtime::shared::{NextMillisecond, Shared};
use crate::transport::address::parse_name_servers;

const MAX_NAME_SERVERS: usize = 32;

/// Without a factory, the one worker's slot is left to a stream.
pub(crate) fn launch(
    mut builder: Builder,
    factory: Option<RunnerFactory>,
) -> Result<Consumer, Error> {
    let began = NextMillisecond::new();
    let (identity, subscriptions) = check(&mut builder)?;
    if builder.config.driver != Driver::Epoll {
        uring::register_while_alone();
    }
    let offsets = builder
        .config
        .machine
        .broadcast
        .then(|| open_offsets(&builder, &identity.group))
        .transpose()?;
    let (store, requests) = offsets.is_some().then(OffsetStore::new).unzip();
    let shared = Arc::new(Shared::new(builder.config, identity, store));
    // From here on, an early return drops the consumer, which stops what has started.
    let consumer = Consumer::new(shared.clone());
    if let Some((offsets, requests)) = offsets.zip(requests) {
        shared.spawn("ringpull-store", move |_| requests.serve(offsets))?;
    }
    if let Some(tracer) = shared.tracer.clone() {
        shared.spawn("ringpull-trace", move |shared| tracer.serve(shared))?;
    }
    #[cfg(feature = "metrics")]
    if let Some(interval) = shared.config.metrics_interval {
        let instance = builder.instance_name.as_deref();
        let member = crate::observe::metrics::Member::claim(&shared.identity.group, instance);
        shared.spawn("ringpull-metric", move |shared| {
            crate::observe::metrics::export_until_stopped(shared, member, interval);
            Ok(())
        })?;
    }
    for index in 0..shared.loops.len() {
        start_loop(
            &shared,
            index,
            factory.clone().filter(|_| shared.config.workers == 0),
        )?;
    }
    start_workers(&shared, factory.as_ref())?;
    let mut control = Control::new(shared.clone(), factory, &subscriptions, began.wait());
    let reactor = shared
        .control
        .connect()
        .and_then(Epoll::new)
        .map_err(failed)?;
    shared.spawn("ringpull-group", move |shared| {
        reactor.run(&mut control, shared.epoch).map_err(failed)
    })?;
    shared.life.begin();
    Ok(consumer)
}

pub(crate) fn failed(error: impl Display) -> Error {
    Error::Failed(error.to_string())
}

/// Completes the builder's `config`, and returns the names and subscriptions for the wire.
pub(crate) fn check(builder: &mut Builder) -> Result<(Identity<String>, Vec<Subscription>), Error> {
    let config = &mut builder.config;
    if !config.namespace.is_empty() {
        name::validate_namespace(&config.namespace)
            .map_err(|reason| Error::invalid("namespace", &config.namespace, reason))?;
    }
    let group = in_namespace(&config.namespace, &builder.group);
    for name in [&builder.group, &group] {
        name::validate_group(name).map_err(|reason| Error::invalid("group", name, reason))?;
    }
    within(
        "number of topics",
        builder.subscriptions.len(),
        0..=MAX_TOPICS - 1,
    )?;
    let resolved = builder
        .subscriptions
        .drain(..)
        .map(|subscription| subscription.resolve(&config.namespace));
    let subscriptions = resolved.collect::<Result<_, _>>()?;

    let listed = match config.name_servers.is_empty() {
        true => std::env::var("NAMESRV_ADDR")
            .map_err(|_| Error::invalid("name server", "", "give one, or set NAMESRV_ADDR"))?,
        false => config.name_servers.join(";"),
    };
    config.name_servers = parse_name_servers(&listed)
        .map_err(|reason| Error::invalid("name server", &listed, reason))?;
    within(
        "number of name servers",
        config.name_servers.len(),
        1..=MAX_NAME_SERVERS,
    )?;

    let workers = builder
        .workers
        .unwrap_or_else(|| cpus::parallelism().clamp(4, 20));
    config.workers = if builder.is_inline {
        0
    } else {
        within("workers", workers, 1..=MAX_WORKERS)?
    };
    config.cores = cpus::place(builder.cores.as_deref(), builder.is_pinned)?;
    config.driver = choose_driver(config.driver)?;
    within(
        "memory_budget",
        config.memory_budget,
        1 << 20..=usize::MAX / 2,
    )?;
    within("max_message_size", config.max_message_size, 1..=128 << 20)?;
    within(
        "consume_timeout in ms",
        config.consume_timeout.as_millis(),
        1..=u128::MAX,
    )?;
    #[cfg(feature = "metrics")]
    if let Some(interval) = config.metrics_interval {
        within(
            "publish_metrics in ms",
            interval.as_millis(),
            10..=u128::MAX,
        )?;
    }
    let machine = &config.machine;
    within("pull_batch", machine.pull_batch, 1..=65_535)?;
    within("max_buffered", machine.max_buffered, 1..=u64::MAX)?;
    within("max_span", machine.max_span, 1..=u64::MAX)?;
    within("suspend in ms", machine.suspend_ms, 1..=u64::MAX)?;
    within("lock_renewal in ms", machine.lock_renewal_ms, 100..=20_000)?;
    within(
        "request_timeout in ms",
        machine.request_timeout_ms,
        100..=600_000,
    )?;
    if let Some(path) = builder
        .offset_dir
        .iter()
        .chain(&builder.java_offsets)
        .find(|_| !machine.broadcast)
    {
        return Err(Error::invalid(
            "offset path",
            path.display(),
            "only a broadcasting consumer keeps offsets in a file",
        ));
    }
    let identity =
        Identity::new(&client_id(builder.instance_name.as_deref())?, &group).map_err(failed)?;
    Ok((identity, subscriptions))
}

fn within<T: PartialOrd + Display>(
    setting: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, Error> {
    if value < *range.start() {
        Err(Error::invalid(
            setting,
            value,
            format_args!("the least is {}", range.start()),
        ))
    } else if value > *range.end() {
        Err(Error::invalid(
            setting,
            value,
            format_args!("the most is {}", range.end()),
        ))
    } else {
        Ok(value)
    }
}

fn choose_driver(driver: Driver) -> Result<Driver, Error> {
    match (
        driver,
        std::env::var("RINGPULL_DRIVER")
            .unwrap_or_default()
            .as_str(),
    ) {
        (Driver::Auto, "io_uring") => Ok(Driver::IoUring),
        (Driver::Auto, "epoll") => Ok(Driver::Epoll),
        (Driver::Auto, named) if !matches!(named, "" | "auto") => Err(Error::invalid(
            "RINGPULL_DRIVER",
            named,
            "it is auto, io_uring or epoll",
        )),
        _ => Ok(driver),
    }
}

/// Containers may share an address, a host name and a pid, so the default name is random.
fn client_id(instance: Option<&str>) -> Result<String, Error> {
    use std::hash::{BuildHasher, RandomState};
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let instance = match instance {
        Some(name) if (1..=100).contains(&name.len()) && name.chars().all(is_plain) => {
            name.to_owned()
        }
        Some(name) => {
            return Err(Error::invalid(
                "instance name",
                name,
                "use 1 to 100 letters, digits, '-', '_' or '.'",
            ));
        }
        None => format!(
            "{}-{:012x}",
            std::process::id(),
            RandomState::new().hash_one(()) >> 16
        ),
    };
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .replace(|c| !is_plain(c), "_");
    Ok(format!("{host}{FENCE_MARKER}{instance}"))
}

fn open_offsets(builder: &Builder, group: &str) -> Result<OffsetDirectory, Error> {
    let root = builder
        .offset_dir
        .clone()
        .map_or_else(OffsetDirectory::default_root, Ok)?;
    let instance = builder.instance_name.as_deref();
    let mut offsets = OffsetDirectory::open(&root, group, instance, &builder.config.name_servers)?;
    if let Some(path) = &builder.java_offsets {
        offsets.import_java(path)?;
    }
    Ok(offsets)
}

/// Returns once every worker has its handler, so that one which cannot be made fails the start.
fn start_workers(shared: &Arc<Shared>, factory: Option<&RunnerFactory>) -> Result<(), Error> {
    let mut signals = Vec::new();
    for worker in std::iter::from_fn(|| shared.pool.add_worker()).take(shared.config.workers) {
        // A stream takes its slot without a thread.
        let Some(factory) = factory.cloned() else {
            continue;
        };
        let (is_made, signal) = mpsc::channel();
        let announcing: RunnerFactory = Arc::new(move || {
            let runner = factory();
            let _ = is_made.send(());
            runner
        });
        spawn_worker(shared, &announcing, worker)?;
        signals.push(signal);
    }
    let made = signals.iter().try_for_each(mpsc::Receiver::recv);
    made.map_err(|_| failed("making a handler panicked"))
}

/// Returns once the loop has its CPU and its reactor, or says why it cannot have them.
fn start_loop(
    shared: &Arc<Shared>,
    index: usize,
    inline: Option<RunnerFactory>,
) -> Result<(), Error> {
    let doorbell = shared.loops[index].connect().map_err(failed)?;
    let (is_ready, readiness) = mpsc::channel();
    shared.spawn(&format!("ringpull-loop{index}"), move |shared| {
        let outcome = run_loop(shared, index, inline, doorbell, || {
            let _ = is_ready.send(Ok(()));
        });
        outcome.inspect_err(|error| drop(is_ready.send(Err(error.clone()))))
    })?;
    readiness
        .recv()
        .unwrap_or_else(|_| Err(failed("a pull loop panicked while starting")))
}

fn run_loop(
    shared: &Arc<Shared>,
    index: usize,
    inline: Option<RunnerFactory>,
    doorbell: UnixStream,
    on_ready: impl FnOnce(),
) -> Result<(), Error> {
    let config = &shared.config;
    config.cores[index].map(cpus::pin_this_thread).transpose()?;
    let executor = match (config.driver != Driver::Epoll)
        .then(uring::executor)
        .transpose()
    {
        Ok(executor) => executor,
        Err(reason) if config.driver == Driver::IoUring => return Err(Error::IoUring(reason)),
        Err(reason) if index == 0 => {
            tracing::info!("using epoll, since io_uring cannot be used: {reason}");
            None
        }
        Err(_) => None,
    };
    let mut engine = PullLoop::new(shared.clone(), index, inline.map(|factory| factory()));
    on_ready();
    match executor {
        Some(executor) => uring::run(&executor, &mut engine, doorbell, shared.epoch),
        None => Epoll::new(doorbell)
            .and_then(|reactor| reactor.run(&mut engine, shared.epoch))
            .map_err(failed)?,
    }
    Ok(())
}
