//! From a builder's options to a running consumer: starts the threads, from the lowest part up.

use std::sync::{Arc, mpsc};

use super::handles::Runtime;
use super::options::{Hooks, Options};
use super::traces::TraceProducer;
use crate::base::config::Config;
use crate::base::cpus;
use crate::base::error::{Error, failed};
use crate::base::time::NextMillisecond;
use crate::delivery::runner::RunnerFactory;
use crate::offset_file::directory::OffsetDirectory;
use crate::offset_file::store::OffsetStore;
use crate::reactor::choice::Reactor;
use crate::reactor::epoll::Epoll;
use crate::reactor::uring::executor::Occupancy;

/// Returns once every thread runs. Without a factory, the one worker's place is left to a stream.
pub(crate) fn launch(
    options: &Options,
    factory: Option<RunnerFactory>,
) -> Result<Arc<Runtime>, Error> {
    launch_with(options, factory.clone(), |runtime| {
        let inline = factory.clone().filter(|_| runtime.config.workers.is_none());
        for index in 0..runtime.config.cores.len() {
            start_loop(runtime, index, options.hooks.clone(), inline.clone())?;
        }
        start_workers(runtime, factory.as_ref())
    })
}

/// `start_handlers` starts the loops, and any other threads that handlers run on. `factory` makes
/// the handler of a worker that replaces another.
pub(super) fn launch_with(
    options: &Options,
    factory: Option<RunnerFactory>,
    start_handlers: impl FnOnce(&Arc<Runtime>) -> Result<(), Error>,
) -> Result<Arc<Runtime>, Error> {
    let began = NextMillisecond::new();
    let config = options.check()?;
    let offsets = config
        .machine
        .broadcast
        .then(|| open_offsets(options, &config))
        .transpose()?;
    let (store, questions) = offsets.is_some().then(OffsetStore::new).unzip();
    let runtime = Runtime::new(config, store);
    let start = || {
        if let Some((offsets, questions)) = offsets.zip(questions) {
            runtime.spawn("ringpull-store", move |_| questions.serve(offsets))?;
        }
        start_observers(&runtime, options)?;
        start_handlers(&runtime)?;
        let mut control = runtime.control(options.hooks.clone(), factory, began.wait());
        let doorbell = runtime.mail.control.inbox().connect();
        let reactor = doorbell.and_then(Epoll::new).map_err(failed)?;
        runtime.spawn("ringpull-group", move |runtime| {
            reactor
                .run(&mut control, runtime.registry.epoch())
                .map_err(failed)
        })
    };
    if let Err(error) = start() {
        runtime.stop(Ok(()));
        runtime.life.await_threads();
        return Err(error);
    }
    Ok(runtime)
}

fn open_offsets(options: &Options, config: &Config) -> Result<OffsetDirectory, Error> {
    let root = options.offset_dir.clone();
    let root = root.map_or_else(OffsetDirectory::default_root, Ok)?;
    let (group, instance) = (&config.identity.group, options.instance_name.as_deref());
    let mut offsets = OffsetDirectory::open(&root, group, instance, &config.name_servers)?;
    if let Some(path) = &options.java_offsets {
        offsets.import_java(path)?;
    }
    Ok(offsets)
}

/// Starts the threads for traces and for metrics, if they are wanted.
fn start_observers(runtime: &Arc<Runtime>, options: &Options) -> Result<(), Error> {
    if let Some(tracer) = runtime.tracer.clone() {
        let name_servers = runtime.config.name_servers.clone();
        let producer = TraceProducer::start(name_servers, options.hooks.dialer.clone())?;
        runtime.spawn("ringpull-trace", move |runtime| {
            tracer.serve(&runtime.life, &producer);
            Ok(())
        })?;
    }
    #[cfg(feature = "metrics")]
    if let Some(interval) = options.metrics_interval {
        use crate::observe::metrics::{export_until_stopped, member};
        let instance = options.instance_name.as_deref();
        let member = member::Member::claim(&runtime.config.identity.group, instance);
        runtime.spawn("ringpull-metric", move |runtime| {
            let health = || runtime.health();
            export_until_stopped(&runtime.registry, &runtime.life, health, member, interval);
            Ok(())
        })?;
    }
    Ok(())
}

/// Returns once every worker has its handler, so that one which cannot be made fails the start.
fn start_workers(runtime: &Arc<Runtime>, factory: Option<&RunnerFactory>) -> Result<(), Error> {
    let (mut signals, count) = (Vec::new(), runtime.config.workers.unwrap_or(0));
    for worker in std::iter::from_fn(|| runtime.pool.roster().add()).take(count) {
        // A stream takes a worker's place without a thread.
        let Some(factory) = factory.cloned() else {
            continue;
        };
        let (is_made, signal) = mpsc::channel();
        let announcing = Arc::new(move || {
            let runner = factory();
            let _ = is_made.send(());
            runner
        });
        runtime.spawn_worker(announcing, worker)?;
        signals.push(signal);
    }
    let made = signals.iter().try_for_each(mpsc::Receiver::recv);
    made.map_err(|_| failed("making a handler panicked"))
}

/// Returns once the loop has its CPU and its reactor, or says why it cannot have them.
fn start_loop(
    runtime: &Arc<Runtime>,
    index: usize,
    hooks: Hooks,
    inline: Option<RunnerFactory>,
) -> Result<(), Error> {
    let doorbell = runtime.mail.loops[index]
        .inbox()
        .connect()
        .map_err(failed)?;
    let (is_ready, readiness) = mpsc::channel();
    let name = format!("ringpull-loop{index}");
    runtime.spawn_loop(&name, Occupancy::Sole, move |runtime, host| {
        let config = &runtime.config;
        let reactor = (config.cores[index].map(cpus::pin_this_thread).transpose())
            .and_then(|_| Reactor::new(config.driver, host, doorbell, index == 0))
            .inspect_err(|error| drop(is_ready.send(Err(error.clone()))))?;
        let mut engine = runtime.pull_loop(index, hooks, inline.map(|factory| factory()));
        let _ = is_ready.send(Ok(()));
        reactor.run(host, &mut engine, runtime.registry.epoch())
    })?;
    let panicked = |_| Err(failed("a pull loop panicked while starting"));
    readiness.recv().unwrap_or_else(panicked)
}
