//! The addresses by which an offset file recognises its cluster, kept beside it.
//!
//! RocketMQ gives a cluster no id, and most are called `DefaultCluster` with a `broker-a`. So one
//! address in common makes it the same cluster, and each run notes the present ones.

use std::collections::BTreeSet;
use std::fmt;

const NAME_SERVER: &str = "name-server ";
const BROKER: &str = "broker ";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Cluster {
    name_servers: BTreeSet<String>,
    brokers: BTreeSet<String>,
}

impl Cluster {
    pub(super) fn new(name_servers: &[String], brokers: &[String]) -> Self {
        let set = |addresses: &[String]| addresses.iter().map(|at| at.to_lowercase()).collect();
        Self {
            name_servers: set(name_servers),
            brokers: set(brokers),
        }
    }

    /// The inverse of `Display`. Other lines are left out.
    pub(super) fn parse(text: &str) -> Self {
        let after = |prefix| {
            let lines = text.lines().filter_map(|line| line.strip_prefix(prefix));
            Vec::from_iter(lines.map(|address| address.trim().to_owned()))
        };
        Self::new(&after(NAME_SERVER), &after(BROKER))
    }

    /// Until a route has come, the name servers may be a typing error, which must not lay claim
    /// to anyone's positions.
    pub(super) fn was_reached(&self) -> bool {
        !self.brokers.is_empty()
    }

    /// How many name servers, and how many brokers, it has in common with `other`.
    pub(super) fn likeness(&self, other: &Self) -> (usize, usize) {
        (
            self.name_servers.intersection(&other.name_servers).count(),
            self.brokers.intersection(&other.brokers).count(),
        )
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (prefix, addresses) in [(NAME_SERVER, &self.name_servers), (BROKER, &self.brokers)] {
            for address in addresses {
                writeln!(f, "{prefix}{address}")?;
            }
        }
        Ok(())
    }
}
