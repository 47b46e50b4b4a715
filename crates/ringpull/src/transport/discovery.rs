//! Name servers found over HTTP, at a URL whose reply lists them on its first line.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use ringpull_core::unstable::Millis;
use ureq::Agent;
use ureq::http::Uri;

use super::address::parse_name_servers;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPLY_BYTES: u64 = 64 * 1024;
const REFRESH_MS: Millis = 30_000;
/// While no name server of the list answers, they may all have been replaced.
const CUT_OFF_REFRESH_MS: Millis = 2000;
/// The thread that fetches cannot wake an engine, so the engine checks on it this often.
const FETCH_POLL_MS: Millis = 20;

/// A URL that lists name servers.
#[derive(Clone, Debug)]
pub(crate) struct NameServerUrl(Uri);

impl NameServerUrl {
    /// The error says what is wrong, without quoting a URL that may hold a password.
    pub(crate) fn parse(url: &str) -> Result<Self, &'static str> {
        let uri = url.trim().parse::<Uri>().ok();
        let uri = uri.filter(|uri| uri.scheme_str() == Some("http"));
        match uri.ok_or("write it as http://HOST:PORT/PATH")? {
            uri if uri.authority().is_some_and(|it| it.as_str().contains('@')) => {
                Err("it cannot hold a user name or a password")
            }
            uri => Ok(Self(uri)),
        }
    }

    /// With its query, which `Display` leaves out.
    #[cfg(feature = "admin")]
    pub(crate) fn whole(&self) -> String {
        self.0.to_string()
    }

    /// Blocks for up to 3 s. The error names the URL and the cause.
    pub(crate) fn fetch(&self) -> Result<Vec<String>, String> {
        // A proxy that the environment names is for the Internet, and the list lies beside the brokers.
        let config = Agent::config_builder().proxy(None);
        let agent = Agent::from(config.timeout_global(Some(TIMEOUT)).build());
        let text = agent.get(&self.0).call().and_then(|reply| {
            let body = reply.into_body().into_with_config();
            body.limit(MAX_REPLY_BYTES).read_to_string()
        });
        let text = text.map_err(|cause| format!("{self}: {cause}"))?;
        let mut lines = text.trim_start_matches('\u{feff}').lines();
        parse_name_servers(lines.next().unwrap_or_default())
            .map_err(|cause| format!("{self} gives no list of name servers: {cause}"))
    }
}

impl std::fmt::Display for NameServerUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A query may carry a token.
        let authority = self.0.authority().map_or("", |it| it.as_str());
        write!(f, "http://{authority}{}", self.0.path())
    }
}

/// Keeps an engine's name servers up to date. The engine never waits for a fetch.
pub(crate) struct Discovery {
    url: NameServerUrl,
    known: Vec<String>,
    fetched_at: Millis,
    fetch: Option<JoinHandle<Result<Vec<String>, String>>>,
    /// Why the last fetch failed.
    failure: Option<String>,
}

impl Discovery {
    /// `known` is the list that the engine starts with.
    pub(crate) fn new(url: NameServerUrl, known: Vec<String>) -> Self {
        Self {
            url,
            known,
            fetched_at: 0,
            fetch: None,
            failure: None,
        }
    }

    /// Returns the list if it has changed, and when to be called again. `is_cut_off` says that no
    /// name server answers. After a failed fetch the former list stays.
    pub(crate) fn poll(&mut self, now: Millis, is_cut_off: bool) -> (Option<&[String]>, Millis) {
        let mut has_changed = false;
        if let Some(fetch) = self.fetch.take_if(|fetch| fetch.is_finished()) {
            let panicked = |_| Err(format!("{}: the fetch panicked", self.url));
            has_changed = self.note(fetch.join().unwrap_or_else(panicked));
        }
        let interval = match is_cut_off {
            true => CUT_OFF_REFRESH_MS,
            false => REFRESH_MS,
        };
        if self.fetch.is_none() && now >= self.fetched_at + interval {
            let url = self.url.clone();
            let thread = thread::Builder::new().name("ringpull-http".into());
            match thread.spawn(move || url.fetch()) {
                Ok(fetch) => self.fetch = Some(fetch),
                Err(cause) => _ = self.note(Err(format!("{}: {cause}", self.url))),
            }
            self.fetched_at = now;
        }
        let next = match self.fetch {
            Some(_) => now + FETCH_POLL_MS,
            None => self.fetched_at + interval,
        };
        (has_changed.then_some(&self.known), next)
    }

    /// Why the list may be out of date.
    pub(crate) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Returns whether the list has changed. A new order of the same servers is no change.
    fn note(&mut self, fetched: Result<Vec<String>, String>) -> bool {
        let listed = match fetched {
            Ok(listed) => listed,
            Err(cause) => {
                if self.failure.is_none() {
                    tracing::warn!("cannot refresh the list of name servers: {cause}");
                }
                self.failure = Some(cause);
                return false;
            }
        };
        self.failure = None;
        if listed.len() == self.known.len() && listed.iter().all(|it| self.known.contains(it)) {
            return false;
        }
        tracing::info!(name_servers = listed.join(";"), "the name servers changed");
        self.known = listed;
        true
    }
}
