//! Starts a consumer whose loops share their executors with async handlers.

use std::fs::File;
use std::sync::{Arc, mpsc};

use super::handles::Runtime;
use super::launch::launch_with;
use super::options::{Hooks, Options, Placing};
use crate::base::config::Driver;
use crate::base::cpus;
use crate::base::error::{Error, failed};
use crate::handoff::pool::Pool;
use crate::local::handler::LocalHandler;
use crate::local::lanes::{LaneSettings, Lanes};
use crate::reactor::uring::executor::{Occupancy, register_while_alone};
use crate::reactor::uring::reactor::Uring;
use crate::reactor::uring::shared;
use crate::reactor::uring::threads::Host;

/// Returns once every loop has opened its handler, and every thread runs.
pub(crate) fn launch_local<H: LocalHandler>(
    mut options: Options,
    make: impl Fn(usize) -> H + Send + Sync + 'static,
) -> Result<Arc<Runtime>, Error> {
    if let Some(placing) = options.placing.replace(Placing::Local) {
        let reason = "the handlers of start_local run on the loops' executors";
        return Err(Error::invalid("setting", placing.setting(), reason));
    }
    register_while_alone();
    let make = Arc::new(make);
    launch_with(&options, None, |runtime| {
        (0..runtime.config.cores.len()).try_for_each(|index| {
            let make = make.clone();
            start_loop(runtime, index, options.hooks.clone(), move || make(index))
        })
    })
}

fn start_loop<H: LocalHandler>(
    runtime: &Arc<Runtime>,
    index: usize,
    hooks: Hooks,
    make: impl FnOnce() -> H + Send + 'static,
) -> Result<(), Error> {
    let doorbell = runtime.mail.loops[index].inbox().connect();
    let (doorbell, (is_ready, readiness)) = (doorbell.map_err(failed)?, mpsc::channel());
    let name = format!("ringpull-loop{index}");
    runtime.spawn_loop(&name, Occupancy::Shared, move |runtime, host| {
        let refuse = |error: &Error| drop(is_ready.send(Err(error.clone())));
        let reactor = prepare_thread(runtime, index, host, &doorbell).inspect_err(refuse)?;
        let pool = Arc::new(Pool::new(0, 1));
        let settings = LaneSettings {
            pool: pool.clone(),
            common_pool: runtime.pool.clone(),
            concurrency: runtime.config.workers.unwrap_or(1),
            consume_timeout: runtime.config.consume_timeout,
        };
        host.run(async {
            let unopened = |cause| failed(format!("opening the handler of core {index}: {cause}"));
            let lanes = Lanes::open(make, settings).await;
            let lanes = lanes.map_err(unopened).inspect_err(refuse)?;
            let mut engine = runtime.pull_loop_into(pool, index, hooks, None);
            let _ = is_ready.send(Ok(()));
            let epoch = runtime.registry.epoch();
            let outcome =
                shared::run(reactor, &mut engine, epoch, |now| lanes.after_turn(now)).await;
            lanes.close().await;
            outcome.map_err(failed)
        })
    })?;
    let panicked = |_| Err(failed("a pull loop panicked while starting"));
    readiness.recv().unwrap_or_else(panicked)
}

fn prepare_thread(
    runtime: &Runtime,
    index: usize,
    host: &mut Host,
    doorbell: &File,
) -> Result<Uring, Error> {
    runtime.config.cores[index]
        .map(cpus::pin_this_thread)
        .transpose()?;
    match runtime.config.driver {
        Driver::Epoll => Err("the epoll driver was chosen".to_owned()),
        _ => host.reactor(doorbell, shared::LEVEL),
    }
    .map_err(|reason| Error::IoUring(format!("{reason}; start_local needs it")))
}
