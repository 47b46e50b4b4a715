//! What a user decides before the start.

use core::fmt;

use crate::allocation::{Average, Strategy};
use crate::options::{StartFrom, Undeliverable};
use crate::settings::Settings;
use crate::wire;
use crate::wire::Signer;

/// Why a consumer, a producer or a subscription was not set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// Brokers would refuse the group's name.
    #[error("a group's name is 1 to 255 of A-Z a-z 0-9 _ - | %, and not DEFAULT_CONSUMER")]
    BadGroup,
    /// Brokers would refuse the topic's name.
    #[error("a topic's name is 1 to 127 of A-Z a-z 0-9 _ - | %")]
    BadTopic,
    /// The tag expression names no tag, or looks like a mistake, as `a,b` and `a*` do.
    #[error("a tag expression is `*`, or whole tags separated by `||`")]
    BadFilter,
    /// A setting is empty, zero or out of range.
    #[error("`{0}` is empty, zero or out of range")]
    BadSetting(&'static str),
    /// This parameter of [`Memory`](super::Memory) is too small.
    #[error("the memory's {0} is too small")]
    TooSmall(&'static str),
}

/// The keys that sign requests, under ACL 1.0 and 2.0. `Debug` shows none of them.
#[derive(Clone, Copy)]
#[must_use]
pub struct Credentials<'a>(wire::Credentials<'a>);

impl<'a> Credentials<'a> {
    /// Under ACL 2.0 the access key is the user name, and the secret key the password.
    ///
    /// A line end after a key or a token, as `include_str!` brings one along, is not part of it.
    pub const fn new(access_key: &'a str, secret_key: &'a str) -> Self {
        Self(wire::Credentials {
            access_key: wire::without_line_end(access_key),
            secret_key: wire::without_line_end(secret_key),
            security_token: None,
        })
    }

    /// Adds the token of temporary credentials.
    pub const fn with_security_token(mut self, token: &'a str) -> Self {
        self.0.security_token = Some(wire::without_line_end(token));
        self
    }

    pub(super) const fn signer(&self) -> &dyn Signer {
        &self.0
    }
}

impl fmt::Debug for Credentials<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// A consumer's settings.
#[derive(Clone, Copy)]
#[must_use]
pub struct Config<'a> {
    pub(super) group: &'a str,
    pub(super) device: &'a str,
    pub(super) name_servers: &'a [&'a str],
    pub(super) wall_clock_ms: Option<i64>,
    strategy: &'a dyn Strategy,
    signer: Option<&'a dyn Signer>,
    pub(super) start_from: StartFrom,
    undeliverable: Undeliverable,
    max_retries: u32,
    pull_batch: u32,
    request_timeout_ms: u32,
    pub(super) answer_timeout_ms: u32,
}

impl<'a> Config<'a> {
    /// A member of `group` that finds its brokers through `name_servers`, each as `host:port`.
    ///
    /// `device` must differ from that of every other member: use a serial number. Brokers list the
    /// member as `<device>@ringpull-bare`.
    pub const fn new(group: &'a str, device: &'a str, name_servers: &'a [&'a str]) -> Self {
        Self {
            group,
            device,
            name_servers,
            wall_clock_ms: None,
            strategy: &Average,
            signer: None,
            start_from: StartFrom::Last,
            undeliverable: Undeliverable::DeadLetter,
            max_retries: 16,
            pull_batch: 16,
            request_timeout_ms: 3000,
            answer_timeout_ms: 900_000,
        }
    }

    /// Where a group that is new to a topic begins. The default is [`StartFrom::Last`].
    pub const fn start_from(mut self, start_from: StartFrom) -> Self {
        self.start_from = start_from;
        self
    }

    /// The time of day at [`Consumer::new`](super::Consumer::new), in milliseconds since the Unix
    /// epoch. It dates subscriptions: of two members' filters, a broker gives Java members the newer.
    /// It has no effect on where a queue starts.
    pub const fn wall_clock_ms(mut self, epoch_ms: i64) -> Self {
        self.wall_clock_ms = Some(epoch_ms);
        self
    }

    /// What becomes of a record that has a [`Defect`](super::Defect). The default is
    /// [`Undeliverable::DeadLetter`].
    pub const fn undeliverable(mut self, undeliverable: Undeliverable) -> Self {
        self.undeliverable = undeliverable;
        self
    }

    /// How often a message is retried before it is dead-lettered. The default is 16.
    pub const fn max_retries(mut self, max_retries: u32) -> Self {
        self.max_retries = max_retries;
        self
    }

    /// The most messages in one reply. The default is 16. It costs no memory, but other replies
    /// wait behind it on the connection.
    pub const fn pull_batch(mut self, pull_batch: u32) -> Self {
        self.pull_batch = pull_batch;
        self
    }

    /// How long a broker's reply may take. The default is 3,000. A name server gets a third.
    ///
    /// It must exceed the time to receive and handle one full reply for each queue.
    pub const fn request_timeout_ms(mut self, request_timeout_ms: u32) -> Self {
        self.request_timeout_ms = request_timeout_ms;
        self
    }

    /// How long a message may wait for its [late answer](super::Outcome::Later) before it is retried.
    /// The default is 15 minutes.
    pub const fn answer_timeout_ms(mut self, answer_timeout_ms: u32) -> Self {
        self.answer_timeout_ms = answer_timeout_ms;
        self
    }

    /// How queues are divided. All members must agree. The default is [`Average`], as in Java.
    pub const fn strategy(mut self, strategy: &'a dyn Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// Signs requests to brokers. Firmware that never calls this links no hash function.
    pub const fn credentials(mut self, credentials: &'a Credentials<'a>) -> Self {
        self.signer = Some(credentials.signer());
        self
    }

    #[inline(always)]
    pub(super) fn validate(&self) -> Result<(), Error> {
        crate::name::validate_group(self.group).map_err(|_| Error::BadGroup)?;
        require(!self.device.is_empty(), "device")?;
        require(self.pull_batch > 0, "pull_batch")?;
        require(
            !matches!(self.start_from, StartFrom::Offset(_)),
            "start_from",
        )?;
        require(self.answer_timeout_ms > 0, "answer_timeout_ms")?;
        validate_connections(self.name_servers, self.request_timeout_ms)
    }

    #[inline(always)]
    pub(super) fn for_poll(&self) -> PollConfig<'a> {
        PollConfig {
            name_servers: self.name_servers,
            strategy: self.strategy,
            signer: self.signer,
            request_timeout_ms: self.request_timeout_ms,
            answer_timeout_ms: self.answer_timeout_ms,
        }
    }

    #[inline(always)]
    pub(super) fn settings(&self) -> Settings {
        Settings {
            start_from: self.start_from,
            undeliverable: Some(self.undeliverable),
            max_retries: Some(self.max_retries),
            pull_batch: self.pull_batch,
            request_timeout_ms: self.request_timeout_ms.into(),
            ..Settings::FIRMWARE
        }
    }
}

/// Checks the settings that a consumer and a producer share.
pub(super) fn validate_connections(name_servers: &[&str], timeout_ms: u32) -> Result<(), Error> {
    let has_servers = (1..=usize::from(u8::MAX)).contains(&name_servers.len())
        && name_servers.iter().all(|server| !server.is_empty());
    require(has_servers, "name_servers")?;
    require(timeout_ms >= 3, "request_timeout_ms")
}

pub(super) fn require(is_valid: bool, setting: &'static str) -> Result<(), Error> {
    is_valid.then_some(()).ok_or(Error::BadSetting(setting))
}

/// The settings that a poll reads.
#[derive(Clone, Copy)]
pub(super) struct PollConfig<'a> {
    pub(super) name_servers: &'a [&'a str],
    pub(super) strategy: &'a dyn Strategy,
    pub(super) signer: Option<&'a dyn Signer>,
    pub(super) request_timeout_ms: u32,
    pub(super) answer_timeout_ms: u32,
}

impl fmt::Debug for Config<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("group", &self.group)
            .field("device", &self.device)
            .field("name_servers", &self.name_servers)
            .finish_non_exhaustive()
    }
}
