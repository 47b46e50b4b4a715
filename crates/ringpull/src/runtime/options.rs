//! A consumer's settings as the user gave them, their defaults, and the check that yields a `Config`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ringpull_core::allocation::{Average, Strategy};
use ringpull_core::unstable::group::Obstacle;
use ringpull_core::unstable::{FENCE_MARKER, Identity, MAX_TOPICS, Settings, name};
use ringpull_core::{Mode, Order, StartFrom};

use super::cluster::ClusterOptions;
use crate::base::config::{Config, Driver};
use crate::base::cpus;
use crate::base::error::{Error, failed};
use crate::base::subscription::{Subscription, in_namespace};
use crate::base::time::millis;
use crate::control::placement::Listener;
use crate::delivery::keys::KeyFunction;
use crate::handoff::pool::MAX_WORKERS;
use crate::local::lanes::MAX_CONCURRENCY;
use crate::pull_loop::start_hook::StartHook;
use crate::transport::connection::Dialer;

/// Where handlers run.
#[derive(Clone, Copy)]
pub(crate) enum Placing {
    Workers(usize),
    Inline,
    /// As tasks of the loops' executors.
    Local,
}

impl Placing {
    /// The method that chooses it.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Workers(_) => "workers",
            Self::Inline => "inline",
            Self::Local => "start_local",
        }
    }
}

/// The user's code and secrets. They need no check, and each goes only to the part that uses it.
#[derive(Clone)]
pub(crate) struct Hooks {
    pub(crate) dialer: Dialer,
    pub(crate) strategy: Arc<dyn Strategy + Send + Sync>,
    pub(crate) key_of: KeyFunction,
    pub(crate) listener: Option<Listener>,
    pub(crate) start: Option<Arc<StartHook>>,
}

impl Default for Hooks {
    fn default() -> Self {
        Self {
            dialer: Dialer::default(),
            strategy: Arc::new(Average),
            key_of: Arc::new(|message| message.sharding_key().map(str::as_bytes)),
            listener: None,
            start: None,
        }
    }
}

/// What tells a conflict from an override. A method overrides what a settings file gave, but two
/// methods that contradict each other are a mistake.
#[derive(Clone, Default)]
pub(crate) struct Choices {
    has_workers: bool,
    has_inline: bool,
    pub(crate) has_key: bool,
    /// The topics of the settings file that no method has subscribed to.
    file_topics: BTreeSet<String>,
}

/// What the builder's methods write. `None` stands for a default that `check` fills in.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) hooks: Hooks,
    pub(crate) choices: Choices,
    pub(crate) machine: Settings,
    pub(crate) group: String,
    pub(crate) subscriptions: Vec<Subscription>,
    pub(crate) cluster: ClusterOptions,
    pub(crate) instance_name: Option<String>,
    pub(crate) driver: Driver,
    pub(crate) cores: Option<Vec<usize>>,
    pub(crate) is_pinned: Option<bool>,
    pub(crate) placing: Option<Placing>,
    pub(crate) concurrency: Option<usize>,
    pub(crate) spin: Duration,
    pub(crate) memory_budget: Option<usize>,
    pub(crate) max_message_size: Option<usize>,
    pub(crate) consume_timeout: Option<Duration>,
    pub(crate) mode: Mode,
    pub(crate) invisible_time: Option<Duration>,
    pub(crate) retries_start: bool,
    pub(crate) traces: bool,
    pub(crate) metrics_interval: Option<Duration>,
    pub(crate) offset_dir: Option<PathBuf>,
    pub(crate) java_offsets: Option<PathBuf>,
}

impl Options {
    pub(crate) fn subscribe(&mut self, subscription: Subscription) {
        if self.choices.file_topics.remove(&subscription.topic) {
            (self.subscriptions).retain(|it| it.topic != subscription.topic);
        }
        self.subscriptions.push(subscription);
    }

    pub(crate) fn place(&mut self, placing: Placing) {
        match placing {
            Placing::Workers(_) => self.choices.has_workers = true,
            Placing::Inline => self.choices.has_inline = true,
            Placing::Local => {}
        }
        self.placing = Some(placing);
    }

    /// All that is set so far came from a settings file.
    #[cfg(feature = "serde")]
    pub(crate) fn end_file(&mut self) {
        self.choices = Choices {
            file_topics: (self.subscriptions.iter().map(|it| it.topic.clone())).collect(),
            ..Choices::default()
        };
    }

    /// `subscriptions` are ours with their namespace, which may have made two of them alike.
    fn check_conflicts(&self, subscriptions: &[Subscription]) -> Result<(), Error> {
        let (choices, order, mut topics) = (&self.choices, self.machine.order, BTreeSet::new());
        if let Some(twice) = subscriptions.iter().find(|it| !topics.insert(&it.topic)) {
            let reason = "it is subscribed twice; subscribe once, with tags joined by `||` or conditions by `OR`";
            Err(Error::invalid("topic", &twice.topic, reason))
        } else if choices.has_workers && choices.has_inline {
            let reason = "`workers` is set too, and handlers run either on workers or inline";
            Err(Error::invalid("setting", "inline", reason))
        } else if self.concurrency.is_some() && !matches!(self.placing, Some(Placing::Local)) {
            let reason = "only start_local takes it; `workers` says how many other handlers run";
            Err(Error::invalid("setting", "concurrency", reason))
        } else if choices.has_key && order != Order::PerKey {
            let reason = "`order_by_key` is set too, whose keys only `Order::PerKey` heeds";
            Err(Error::invalid("order", format_args!("{order:?}"), reason))
        } else if let StartFrom::Offset(offset) = self.machine.start_from {
            let reason = "an offset belongs to one queue; use `start_offset` or `Handle::seek`";
            Err(Error::invalid("start_from", offset, reason))
        } else {
            Ok(())
        }
    }

    /// A start hook keeps positions outside the broker, which POP has no place for.
    fn check_mode(&self) -> Result<Mode, Error> {
        let reason = match self.mode {
            Mode::Pop if self.machine.broadcast => Obstacle::Broadcast.to_string(),
            Mode::Pop if self.machine.keeps_order() => Obstacle::Order.to_string(),
            Mode::Pop if self.hooks.start.is_some() => {
                "a member with a start hook always pulls".into()
            }
            _ if self.hooks.start.is_some() => return Ok(Mode::Pull),
            mode => return Ok(mode),
        };
        Err(Error::invalid("mode", "pop", reason))
    }

    pub(crate) fn check(&self) -> Result<Config, Error> {
        let (namespace, machine) = (&self.cluster.namespace()?, self.machine);
        let group = in_namespace(namespace, &self.group);
        for name in [&self.group, &group] {
            name::validate_group(name)
                .map_err(|reason| Error::invalid_by("group", name, reason))?;
        }
        // The group's retry topic takes one place.
        let (topics, most_topics) = (self.subscriptions.iter(), MAX_TOPICS - 1);
        within("number of topics", topics.len(), 0..=most_topics)?;
        let subscriptions = topics.map(|it| it.resolve(namespace));
        let budget = self.memory_budget.unwrap_or(64 << 20);
        let size = self.max_message_size.unwrap_or(16 << 20);
        let timeout = self.consume_timeout.unwrap_or(Duration::from_secs(15 * 60));
        let invisible = self.invisible_time.unwrap_or(Duration::from_secs(30));
        let config = Config {
            machine,
            subscriptions: subscriptions.collect::<Result<_, _>>()?,
            name_servers: self.name_servers()?,
            namespace: namespace.clone(),
            workers: match self.placing {
                None => Some(cpus::parallelism().clamp(4, 20)),
                Some(Placing::Workers(count)) => Some(within("workers", count, 1..=MAX_WORKERS)?),
                Some(Placing::Inline) => None,
                Some(Placing::Local) => {
                    let calls = self.concurrency.unwrap_or(256);
                    Some(within("concurrency", calls, 1..=MAX_CONCURRENCY)?)
                }
            },
            cores: cpus::place(self.cores.as_deref(), self.is_pinned.unwrap_or(true))?,
            driver: choose_driver(self.driver)?,
            memory_budget: within("memory_budget", budget, 1 << 20..=usize::MAX / 2)?,
            max_message_size: within("max_message_size", size, 1..=128 << 20)?,
            identity: Identity::new(&client_id(self.instance_name.as_deref())?, &group)
                .map_err(failed)?,
            consume_timeout: timeout,
            spin: self.spin,
            mode: self.check_mode()?,
            invisible_ms: within("invisible_time in ms", millis(invisible), 1000..=43_200_000)?
                as u32,
            retries_start: self.retries_start,
            traces: self.traces,
        };
        self.check_conflicts(&config.subscriptions)?;
        within("consume_timeout in ms", millis(timeout), 1..=u64::MAX)?;
        if let Some(interval) = self.metrics_interval {
            within("publish_metrics in ms", millis(interval), 10..=u64::MAX)?;
        }
        within("pull_batch", machine.pull_batch, 1..=65_535)?;
        within("max_buffered", machine.max_buffered, 1..=u64::MAX)?;
        within("max_span", machine.max_span, 1..=u64::MAX)?;
        within("suspend in ms", machine.suspend_ms, 1..=u64::MAX)?;
        within("lock_renewal in ms", machine.lock_renewal_ms, 100..=20_000)?;
        let request_timeout = machine.request_timeout_ms;
        within("request_timeout in ms", request_timeout, 100..=600_000)?;
        match self.offset_dir.as_ref().or(self.java_offsets.as_ref()) {
            Some(path) if !machine.broadcast => {
                let reason = "only a broadcasting consumer keeps offsets in a file";
                Err(Error::invalid("offset path", path.display(), reason))
            }
            _ => Ok(config),
        }
    }

    fn name_servers(&self) -> Result<Vec<String>, Error> {
        match self.cluster.name_servers() {
            // The control thread goes on asking the URL.
            Err(Error::NameServerUnreachable(_)) if self.retries_start => Ok(Vec::new()),
            found => found,
        }
    }
}

pub(super) fn within<T: PartialOrd + Display>(
    setting: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, Error> {
    let reason = match range.into_inner() {
        (least, _) if value < least => format!("the least is {least}"),
        (_, most) if value > most => format!("the most is {most}"),
        _ => return Ok(value),
    };
    Err(Error::invalid(setting, value, reason))
}

pub(super) fn choose_driver(driver: Driver) -> Result<Driver, Error> {
    let named = std::env::var("RINGPULL_DRIVER").unwrap_or_default();
    match (driver, named.as_str()) {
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
