//! The settings of a blocking client.

use ringpull_core::unstable::name;

use super::error::{Error, ErrorKind, Result};
use crate::transport::address::{namespace_in, parse_name_servers};
use crate::transport::connection::Dialer;
use crate::transport::credentials::Credentials;
use crate::transport::discovery::NameServerUrl;
#[cfg(feature = "tls")]
use crate::transport::tls::Tls;

/// The group that every broker has for tools. It has no members, and belongs to no namespace.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

/// All that it takes to reach a cluster.
#[derive(Clone)]
pub struct Access {
    name_servers: Vec<String>,
    namespace: String,
    dialer: Dialer,
}

impl Access {
    /// Takes addresses separated by `;`. It does not connect.
    pub fn new(name_servers: &str) -> Result<Self> {
        let listed = parse_name_servers(name_servers);
        let listed = listed.map_err(|error| Error::new(ErrorKind::Invalid, error))?;
        let access = Self::checked(listed, Dialer::default());
        match namespace_in(name_servers) {
            Some(namespace) => access.with_namespace(namespace),
            None => Ok(access),
        }
    }

    /// Asks an `http://` URL for the name servers.
    pub fn discover(url: &str) -> Result<Self> {
        let invalid = |why| Error::new(ErrorKind::Invalid, format!("bad name server URL: {why}"));
        let url = NameServerUrl::parse(url).map_err(invalid)?;
        let listed = url.fetch();
        let listed = listed.map_err(|cause| Error::new(ErrorKind::Unreachable, cause))?;
        let dialer = Dialer {
            name_server_url: Some(url),
            ..Dialer::default()
        };
        Ok(Self::checked(listed, dialer))
    }

    pub(crate) fn checked(name_servers: Vec<String>, dialer: Dialer) -> Self {
        let namespace = String::new();
        Self {
            name_servers,
            namespace,
            dialer,
        }
    }

    pub(super) fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// Puts topics and groups in a namespace.
    pub fn with_namespace(mut self, namespace: &str) -> Result<Self> {
        name::validate_namespace(namespace)
            .map_err(|cause| Error::invalid("namespace", namespace, cause))?;
        namespace.clone_into(&mut self.namespace);
        Ok(self)
    }

    /// Names a cloud instance in every request.
    #[must_use]
    pub fn with_namespace_v2(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.dialer.namespace_v2);
        self
    }

    /// Signs every request.
    #[must_use]
    pub fn with_credentials(mut self, credentials: Credentials) -> Self {
        self.dialer.credentials = Some(credentials);
        self
    }

    /// Encrypts every connection.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn with_tls(mut self, tls: Tls) -> Self {
        self.dialer.tls = Some(tls);
        self
    }

    /// The name servers. There is at least one.
    pub fn name_servers(&self) -> &[String] {
        &self.name_servers
    }

    /// The URL that listed them, if one did.
    pub fn name_server_url(&self) -> Option<String> {
        self.dialer
            .name_server_url
            .as_ref()
            .map(NameServerUrl::whole)
    }

    /// The `namespaceV2`, or empty text.
    pub fn namespace_v2(&self) -> &str {
        &self.dialer.namespace_v2
    }

    /// The namespace, or empty text.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The keys, if there are any.
    pub fn credentials(&self) -> Option<&Credentials> {
        self.dialer.credentials.as_ref()
    }

    /// The TLS settings, if there are any.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Option<&Tls> {
        self.dialer.tls.as_ref()
    }

    /// A topic as brokers name it.
    pub fn topic(&self, topic: &str) -> Result<String> {
        self.qualify("topic", topic, name::validate_readable_topic)
    }

    /// A group as brokers name it.
    pub fn group(&self, group: &str) -> Result<String> {
        match group {
            TOOLS_GROUP => Ok(group.to_owned()),
            _ => self.qualify("group", group, name::validate_group),
        }
    }

    /// Whether a broker's name for a topic or group is one that our namespace can reach.
    pub fn reaches(&self, name: &str) -> bool {
        name::with_namespace(&self.namespace, name).is_ok_and(|full: String| full == name)
    }

    /// A broker's name for a topic or group, without our namespace.
    pub fn bare<'a>(&self, name: &'a str) -> &'a str {
        name::without_namespace(&self.namespace, name)
    }

    fn qualify(
        &self,
        what: &str,
        bare: &str,
        validate: fn(&str) -> Result<(), name::NameError>,
    ) -> Result<String> {
        let full: String = name::with_namespace(&self.namespace, bare)
            .map_err(|cause| Error::invalid(what, bare, cause))?;
        validate(&full).map_err(|cause| Error::invalid(what, &full, cause))?;
        Ok(full)
    }
}
