//! Where a cluster is, as the user gave it. Consumers and producers find theirs alike.

use ringpull_core::unstable::name;

use crate::base::error::Error;
use crate::transport::address::{namespace_in, parse_name_servers};
use crate::transport::connection::Dialer;
use crate::transport::discovery::NameServerUrl;

/// What the builders' methods write.
#[derive(Clone, Default)]
pub(crate) struct ClusterOptions {
    /// Each may be a list.
    pub(crate) name_servers: Vec<String>,
    /// With the reason, if it cannot be used.
    pub(crate) name_server_url: Option<Result<NameServerUrl, &'static str>>,
    pub(crate) namespace: String,
}

impl ClusterOptions {
    /// Engines refresh their lists through the `dialer`, so that gets the URL too.
    pub(crate) fn set_url(&mut self, url: &str, dialer: &mut Dialer) {
        let parsed = NameServerUrl::parse(url);
        dialer.name_server_url = parsed.clone().ok();
        self.name_server_url = Some(parsed);
    }

    /// The namespace that was given, or else the one that a name server's address names.
    pub(crate) fn namespace(&self) -> Result<String, Error> {
        let listed = self.listed().unwrap_or_default();
        let namespace = match &*self.namespace {
            "" => namespace_in(&listed).unwrap_or_default(),
            given => given,
        };
        if !namespace.is_empty() {
            name::validate_namespace(namespace)
                .map_err(|reason| Error::invalid_by("namespace", namespace, reason))?;
        }
        Ok(namespace.to_owned())
    }

    /// The URL that lists the name servers, if one was given.
    fn url(&self) -> Result<Option<NameServerUrl>, Error> {
        let parsed = match &self.name_server_url {
            None => return Ok(None),
            Some(_) if !self.name_servers.is_empty() => Err("give it or `name_server`, not both"),
            Some(url) => url.clone(),
        };
        (parsed.map(Some)).map_err(|reason| Error::invalid("name_server_url", "", reason))
    }

    /// One `host:port` each. With a URL this waits for its reply, and fails with
    /// [`Error::NameServerUnreachable`] if that gives no list.
    pub(crate) fn name_servers(&self) -> Result<Vec<String>, Error> {
        if let Some(url) = self.url()? {
            return url.fetch().map_err(Error::NameServerUnreachable);
        }
        let missing = || Error::invalid("name server", "", "give one, or set NAMESRV_ADDR");
        let listed = self.listed().ok_or_else(missing)?;
        parse_name_servers(&listed)
            .map_err(|reason| Error::invalid_by("name server", &listed, reason))
    }

    fn listed(&self) -> Option<String> {
        match (&*self.name_servers, &self.name_server_url) {
            ([], None) => std::env::var("NAMESRV_ADDR").ok(),
            (given, _) => Some(given.join(";")),
        }
    }
}
