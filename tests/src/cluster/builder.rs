//! The options of a test's own cluster.

use std::{env, process};

use super::{Cluster, output_of};
use crate::unique_name;

/// How servers treat TLS. Their certificate is for `127.0.0.1` and `localhost`.
///
/// The raw requests of [`Cluster`], such as those for offsets, are plain text: they need `Permissive`.
#[derive(Clone, Copy, Debug)]
pub enum Tls {
    /// TLS and plain text on the same port.
    Permissive,
    /// TLS alone.
    Enforcing,
    /// TLS alone, with a client certificate.
    Mutual,
}

/// A cluster yet to start: one name server and `broker-a`, unless told otherwise.
#[must_use]
pub struct ClusterBuilder {
    options: Vec<String>,
}

impl ClusterBuilder {
    /// For a given version, without a shared cluster. Tests of the suite use [`Cluster::builder`].
    pub fn new(version: &str) -> Self {
        let options = vec![format!("--version={version}")];
        Self { options }
    }

    fn with(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// The number of master brokers.
    pub fn brokers(self, count: u32) -> Self {
        self.with(format!("--brokers={count}"))
    }

    /// The number of name servers.
    pub fn name_servers(self, count: u32) -> Self {
        self.with(format!("--name-servers={count}"))
    }

    /// Adds `broker-a-slave`, and switches `slaveReadEnable` on.
    pub fn slave(self) -> Self {
        self.with("--slave")
    }

    /// Has a controller in the name server elect the masters, which 5.x can. A send is confirmed only
    /// once the slave has it, if that is in step.
    pub fn controller(self) -> Self {
        self.with("--controller")
    }

    /// Adds Apache's proxy, which 5.x has. Called twice, it adds `proxy-2` too.
    ///
    /// [`Cluster::name_server`] and the Java drivers then lead through it. Raw requests and
    /// `mqadmin` still go straight to the servers.
    pub fn apache_proxy(self) -> Self {
        self.with("--proxy")
    }

    /// Switches on ACL: 1.0 on 4.9, 2.0 on 5.x. The Java drivers sign as the administrator by default.
    pub fn acl(self) -> Self {
        self.with("--acl")
    }

    /// Serves TLS from an own CA: see [`Cluster::tls_file`].
    pub fn tls(self, mode: Tls) -> Self {
        self.with(format!("--tls={mode:?}").to_lowercase())
    }

    /// A setting for every broker.
    pub fn set(self, key: &str, value: &str) -> Self {
        self.with(format!("--set={key}={value}"))
    }

    /// A JVM flag for every server.
    pub fn jvm(self, flag: &str) -> Self {
        self.with(format!("--jvm={flag}"))
    }

    /// Starts the cluster. It goes down when dropped, or when this process dies.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let cluster = Cluster {
            folder: env::temp_dir().join(unique_name("ringpull-cluster")),
            owned: true,
        };
        let owner = format!("--owner={}", process::id());
        output_of(cluster.launcher().args(["up", &owner]).args(self.options));
        cluster
    }
}
