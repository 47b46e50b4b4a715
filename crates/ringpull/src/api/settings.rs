//! A [`Builder`] from a settings file. Each key is the method of the same name.

mod discreet;
#[cfg(feature = "toml")]
mod toml_file;

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::api::builder::Builder;
use crate::api::consumer::Consumer;
use crate::base::config::Driver;
use crate::transport::credentials::Credentials;
use ringpull_core::allocation::{Average, Circle, ConsistentHash};
use ringpull_core::{Mode, Order, StartFrom, Undeliverable};

/// Loads settings in any format that describes itself. `docs/services.md` lists the keys.
///
/// An unknown key is an error. TLS files are read while loading. No error of ours shows a secret,
/// but a parser may quote a line that it cannot parse. For TOML, `Builder::from_toml` does not.
///
/// ```
/// let builder: ringpull::Builder = toml::from_str(r#"
///     group = "billing"
///     name_server = "namesrv:9876"
///     subscribe = [{ topic = "orders", tags = "paid || refunded" }]
///     memory_budget = "16 MiB"
///     consume_timeout = "2m 30s"
/// "#)?;
/// # Ok::<(), toml::de::Error>(())
/// ```
impl<'de> Deserialize<'de> for Builder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        discreet::deserialize::<Settings, D>(deserializer)?
            .into_builder()
            .map_err(D::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    group: String,
    name_server: Option<String>,
    name_server_url: Option<String>,
    namespace: Option<String>,
    namespace_v2: Option<String>,
    instance_name: Option<String>,
    #[serde(default)]
    subscribe: Vec<Topic>,
    start_from: Option<Start>,
    order: Option<OrderName>,
    mode: Option<ModeName>,
    invisible_time: Option<Time>,
    strategy: Option<StrategyName>,
    #[serde(default)]
    broadcast: bool,
    offset_dir: Option<PathBuf>,
    import_java_offsets: Option<PathBuf>,
    #[serde(default, deserialize_with = "keys")]
    credentials: Option<Keys>,
    #[serde(default, deserialize_with = "tls_files")]
    tls: Option<TlsFiles>,
    cores: Option<Vec<usize>>,
    pin: Option<bool>,
    workers: Option<usize>,
    concurrency: Option<usize>,
    #[serde(default)]
    inline: bool,
    spin: Option<Time>,
    driver: Option<DriverName>,
    memory_budget: Option<Size>,
    max_message_size: Option<Size>,
    undeliverable: Option<PolicyName>,
    pull_batch: Option<u32>,
    max_buffered: Option<u64>,
    max_span: Option<u64>,
    max_retries: Option<u32>,
    suspend: Option<Time>,
    consume_timeout: Option<Time>,
    commit_interval: Option<Time>,
    drain_timeout: Option<Time>,
    fenced_handover: Option<bool>,
    lock_renewal: Option<Time>,
    request_timeout: Option<Time>,
    retry_start: Option<bool>,
    trace: Option<bool>,
    publish_metrics: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Topic {
    topic: String,
    tags: Option<String>,
    sql: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    access_key: String,
    secret_key: String,
    security_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(
    not(feature = "tls"),
    expect(dead_code, reason = "read only to say that the feature is off")
)]
struct TlsFiles {
    ca_file: Option<PathBuf>,
    certificate_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    server_name: Option<String>,
    #[serde(default)]
    dangerous_without_verification: bool,
}

/// Declares the names under which the variants of one of our enums are read.
macro_rules! names {
    ($names:ident for $target:ident: $($variant:ident),+) => {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum $names {
            $($variant),+
        }

        impl From<$names> for $target {
            fn from(name: $names) -> Self {
                match name {
                    $($names::$variant => Self::$variant),+
                }
            }
        }
    };
}

names!(OrderName for Order: Concurrent, Serial, Orderly, PerKey);
names!(ModeName for Mode: Broker, Pull, Pop);
names!(DriverName for Driver: Auto, IoUring, Epoll);
names!(PolicyName for Undeliverable: DeadLetter, Stop, Skip);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum StrategyName {
    Average,
    Circle,
    ConsistentHash,
}

/// A bare number is refused, since its unit would be a guess.
#[derive(Clone, Copy)]
struct Time(Duration);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_| D::Error::custom("expected a time with its unit, such as \"250ms\""))?;
        let explain =
            |error| format!("{text:?} is not a time such as \"250ms\" or \"2m 30s\": {error}");
        humantime::parse_duration(&text)
            .map(Self)
            .map_err(explain)
            .map_err(D::Error::custom)
    }
}

/// One that does not fit becomes the largest, which the start then refuses.
struct Size(usize);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let explain =
            |_| D::Error::custom("expected a number of bytes, or a size such as \"16 MiB\"");
        let size = ByteSize::deserialize(deserializer).map_err(explain)?;
        Ok(Self(size.as_u64().try_into().unwrap_or(usize::MAX)))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Start(StartFrom);

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let start = crate::base::start::parse_start(&text).map(Self);
        start.map_err(|_| {
            format!(
                "{text:?} is not \"first\", \"last\" or a time such as \"2026-01-31T08:00:00Z\""
            )
        })
    }
}

/// serde's own errors quote the value, which here may be a secret.
fn keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Keys>, D::Error> {
    Option::deserialize(deserializer).map_err(|_| {
        D::Error::custom("`credentials` takes the strings `access_key`, `secret_key` and perhaps `security_token`")
    })
}

/// The value may be a private key, pasted in by mistake.
fn tls_files<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<TlsFiles>, D::Error> {
    Option::deserialize(deserializer).map_err(|_| {
        D::Error::custom("`tls` is a table with any of `ca_file`, `certificate_file`, `key_file`, `server_name` and `dangerous_without_verification`")
    })
}

impl Settings {
    fn into_builder(self) -> Result<Builder, String> {
        let mut builder = Consumer::builder(self.group);
        macro_rules! set {
            ($convert:expr => $($key:ident),+) => {$(
                if let Some(value) = self.$key {
                    builder = builder.$key($convert(value));
                }
            )+};
        }
        set!(std::convert::identity => name_server, namespace, instance_name, offset_dir, import_java_offsets);
        set!(std::convert::identity => name_server_url, namespace_v2);
        set!(std::convert::identity => cores, pin, workers, pull_batch, max_buffered, max_span, max_retries);
        set!(std::convert::identity => concurrency, fenced_handover, retry_start, trace);
        set!(Into::into => order, mode, driver, undeliverable, credentials);
        set!(|it: Time| it.0 => spin, suspend, consume_timeout, commit_interval, drain_timeout);
        set!(|it: Time| it.0 => lock_renewal, request_timeout, invisible_time);
        set!(|it: Size| it.0 => memory_budget, max_message_size);
        set!(|it: Start| it.0 => start_from);
        #[cfg(feature = "metrics")]
        set!(|it: Time| it.0 => publish_metrics);
        #[cfg(feature = "tls")]
        if let Some(files) = &self.tls {
            builder = builder.tls(files.load()?);
        }
        if self.publish_metrics.is_some() && !cfg!(feature = "metrics") {
            return Err("`publish_metrics` needs ringpull's feature `metrics`".into());
        } else if self.tls.is_some() && !cfg!(feature = "tls") {
            return Err("`tls` needs ringpull's feature `tls`".into());
        } else if self.inline && self.workers.is_some() {
            return Err("`inline` and `workers` exclude each other".into());
        }
        for Topic { topic, tags, sql } in self.subscribe {
            builder = match (tags, sql) {
                (tags, None) => builder.subscribe(&topic, tags.as_deref().unwrap_or("*")),
                (None, Some(sql)) => builder.subscribe_sql(&topic, &sql),
                _ => return Err(format!("topic {topic:?} has both `tags` and `sql`")),
            };
        }
        if self.inline {
            builder = builder.inline();
        }
        if self.broadcast {
            builder = builder.broadcast();
        }
        builder.options.end_file();
        Ok(match self.strategy {
            None | Some(StrategyName::Average) => builder.strategy(Average),
            Some(StrategyName::Circle) => builder.strategy(Circle),
            Some(StrategyName::ConsistentHash) => builder.strategy(ConsistentHash::default()),
        })
    }
}

impl From<Keys> for Credentials {
    fn from(keys: Keys) -> Self {
        let credentials = Self::new(keys.access_key, keys.secret_key);
        match keys.security_token {
            Some(token) => credentials.with_security_token(token),
            None => credentials,
        }
    }
}

#[cfg(feature = "tls")]
impl TlsFiles {
    fn load(&self) -> Result<crate::transport::tls::Tls, String> {
        use crate::transport::tls::Tls;
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| match path.to_string_lossy() {
                text if text.contains("-----BEGIN") => {
                    "`tls` takes the paths of files, not their content".to_owned()
                }
                text => format!("cannot read {text}: {error}"),
            })
        };
        let tls = match (&self.ca_file, self.dangerous_without_verification) {
            (None, false) => Tls::new(),
            (None, true) => Tls::dangerous_without_verification(),
            (Some(path), false) => Tls::with_ca_pem(&read(path)?),
            (Some(_), true) => {
                return Err(
                    "`ca_file` and `dangerous_without_verification` exclude each other".into(),
                );
            }
        };
        let tls = match (&self.certificate_file, &self.key_file) {
            (None, None) => tls,
            (Some(chain), Some(key)) => {
                let (chain, key) = (read(chain)?, read(key)?);
                tls.and_then(|tls| tls.client_certificate_pem(&chain, &key))
            }
            _ => return Err("`certificate_file` and `key_file` go together".into()),
        };
        let tls = match &self.server_name {
            Some(name) => tls.and_then(|tls| tls.server_name(name)),
            None => tls,
        };
        tls.map_err(|error| error.to_string())
    }
}
