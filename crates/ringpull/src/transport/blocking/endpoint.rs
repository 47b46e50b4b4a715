//! Where a blocking request goes.

use std::fmt;

/// A name server or a broker's replica. Behind a proxy all of them have one address, so a broker is
/// also known by its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    address: String,
    broker: String,
    is_proxy: bool,
}

impl Endpoint {
    pub(super) fn of_broker(broker: &str, address: &str, is_proxy: bool) -> Self {
        Self {
            address: address.to_owned(),
            broker: broker.to_owned(),
            is_proxy,
        }
    }

    /// As `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The broker's name, or empty text for a name server.
    pub fn broker(&self) -> &str {
        &self.broker
    }

    /// Whether the address is that of a proxy, which passes only a few kinds of request on.
    pub fn is_proxy(&self) -> bool {
        self.is_proxy
    }
}

impl From<&str> for Endpoint {
    /// The name server at this address.
    fn from(address: &str) -> Self {
        Self::of_broker("", address, false)
    }
}

impl From<&Self> for Endpoint {
    fn from(endpoint: &Self) -> Self {
        endpoint.clone()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_proxy {
            true => write!(f, "{} behind {}", self.broker, self.address),
            false => f.write_str(&self.address),
        }
    }
}
