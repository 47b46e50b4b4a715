//! A real Apache RocketMQ, run by `tests/rocketmq/cluster`.

mod builder;
mod records;
mod requests;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde::Deserialize;

pub use self::builder::{ClusterBuilder, Tls};
pub use self::records::{Payload, StoredRecord};
pub use self::requests::Reply;
use crate::proxy::listen;
use crate::{PATIENCE, ProxiedRoute, ThinLink, unique_name, wait_for};

const LAUNCHER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/rocketmq/cluster");

/// A queue's name. It sorts as Java's does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Queue {
    /// The topic, with its namespace if it has one.
    pub topic: String,
    /// The broker's name.
    pub broker: String,
    /// The queue's number on that broker.
    pub queue_id: u32,
}

/// Name servers and brokers on loopback. Every method panics if it fails.
///
/// The servers are called `namesrv`, `namesrv-2`, `broker-a`, `broker-b`, `broker-a-slave`, `proxy`,
/// and so on.
pub struct Cluster {
    folder: PathBuf,
    owned: bool,
}

/// The launcher's record, read afresh for each use because a broker can move.
#[derive(Deserialize)]
struct Record {
    version: String,
    acl: bool,
    servers: Vec<Server>,
}

#[derive(Deserialize)]
struct Server {
    name: String,
    role: String,
    port: u16,
}

impl Server {
    fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }
}

impl Cluster {
    /// The access key that may do everything on a cluster with ACL.
    pub const ADMIN_KEY: &str = "admin-key";
    /// The secret of [`ADMIN_KEY`](Self::ADMIN_KEY).
    pub const ADMIN_SECRET: &str = "admin-secret";

    /// The cluster that `RINGPULL_CLUSTER` names: `broker-a` and `broker-b`, at default settings.
    ///
    /// Other tests use it at the same time, so it refuses to be stopped or reconfigured.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Option<Cluster>> = LazyLock::new(|| {
            env::var_os("RINGPULL_CLUSTER").map(|folder| Cluster {
                folder: folder.into(),
                owned: false,
            })
        });
        let shared = SHARED.as_ref().expect(
            "no cluster: use tests/rocketmq/run, or set RINGPULL_CLUSTER to the folder of one",
        );
        let masters = shared.masters();
        assert!(masters.len() == 2, "start it with `cluster up --brokers 2`");
        shared
    }

    /// Describes a cluster for one test alone, of the shared cluster's version.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::new(&Self::shared().version())
    }

    fn record(&self) -> Record {
        let path = self.folder.join("cluster.json");
        let text = fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        serde_json::from_slice(&text).expect("the launcher's record parses")
    }

    fn with_role(&self, role: &str) -> impl Iterator<Item = Server> {
        let servers = self.record().servers.into_iter();
        servers.filter(move |server| server.role == role)
    }

    /// `5.5.0` or `4.9.7`.
    pub fn version(&self) -> String {
        self.record().version
    }

    /// For where the versions answer differently. A test of a feature that 4.9 lacks has `only_5x`
    /// in its name instead.
    pub fn is_5x(&self) -> bool {
        self.version().starts_with("5.")
    }

    /// What a client is given as its name server: the addresses of Apache's proxies if the cluster
    /// has any, and else those of the name servers.
    pub fn name_server(&self) -> String {
        match self.addresses("proxy") {
            proxies if proxies.is_empty() => self.direct_name_server(),
            proxies => proxies,
        }
    }

    /// The name servers' addresses, separated by `;`. They lead past Apache's proxy.
    pub fn direct_name_server(&self) -> String {
        self.addresses("namesrv")
    }

    fn addresses(&self, role: &str) -> String {
        let servers = self.with_role(role);
        let addresses: Vec<_> = servers.map(|each| each.address().to_string()).collect();
        addresses.join(";")
    }

    /// The names of the master brokers.
    pub fn masters(&self) -> Vec<String> {
        self.with_role("master").map(|server| server.name).collect()
    }

    /// Where one server listens. A `controller` runs in the name server, on the next port.
    pub fn address(&self, server: &str) -> SocketAddr {
        if server == "controller" {
            let name_server = self.address("namesrv");
            return SocketAddr::new(name_server.ip(), name_server.port() + 1);
        }
        let servers = self.record().servers;
        let found = servers.iter().find(|each| each.name == server);
        found.unwrap_or_else(|| panic!("no {server}")).address()
    }

    /// With TLS: `ca.pem`, `client.pem` or `client.key`.
    pub fn tls_file(&self, name: &str) -> PathBuf {
        self.folder.join("tls").join(name)
    }

    /// The folder in which a broker keeps its commit log and queues.
    pub fn store_dir(&self, broker: &str) -> PathBuf {
        self.folder.join(broker).join("store")
    }

    /// Puts a proxy before the first name server and each broker, for clients that use the result.
    pub fn proxied(&self) -> ProxiedRoute {
        ProxiedRoute::new(self.address("namesrv"), self.brokers())
    }

    /// The same for clients inside `link`, whose traffic all crosses it.
    pub fn proxied_over(&self, link: &ThinLink) -> ProxiedRoute {
        ProxiedRoute::listening(
            || link.inside(listen),
            self.address("namesrv"),
            self.brokers(),
        )
    }

    fn brokers(&self) -> impl Iterator<Item = (String, SocketAddr)> {
        let brokers = self.with_role("master").chain(self.with_role("slave"));
        brokers.map(|server| (server.name.clone(), server.address()))
    }

    /// The launcher, aimed at this cluster, for what has no method here.
    pub fn launcher(&self) -> Command {
        let mut command = Command::new(LAUNCHER);
        command.arg("--dir").arg(&self.folder);
        command
    }

    /// Runs the launcher to its end, and returns its stdout.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        output_of(self.launcher().args(arguments))
    }

    /// The command for a driver class in `tests/rocketmq/java`.
    pub fn java(&self, class: &str) -> Command {
        let mut command = self.launcher();
        command.args(["java", class]);
        command
    }

    /// Runs mqadmin and returns its stdout and stderr. Read them: a failed command can exit with 0.
    #[track_caller]
    pub fn mqadmin(&self, arguments: &[&str]) -> String {
        wait_for("mqadmin to reach the name server", PATIENCE, || {
            let output = self.launcher().arg("mqadmin").args(arguments).output();
            let output = output.expect("the launcher starts");
            let text =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            // Its first look-up has a fixed time-out, which a cold JVM on a busy machine can miss.
            let found = |names: [&str; 2]| names.iter().any(|name| text.contains(name));
            let missed = found(["RemotingTimeoutException", "RemotingConnectException"])
                && found(["getTopicRouteInfoFromNameServer", "getBrokerClusterInfo"]);
            (!missed).then_some(text)
        })
    }

    /// Creates a topic with a unique name and `queues` queues on each broker, and returns the name.
    #[track_caller]
    pub fn topic(&self, stem: &str, queues: u32) -> String {
        let name = unique_name(stem);
        self.create_topic(&name, queues, &[]);
        name
    }

    /// Creates or resizes a topic, and waits for its route. The options are those of `cluster topic`:
    /// `--broker NAME` and `--attributes TEXT`.
    #[track_caller]
    pub fn create_topic(&self, name: &str, queues: u32, options: &[&str]) {
        self.run(&[&["topic", name, "--queues", &queues.to_string()], options].concat());
    }

    /// Creates or replaces a group, with settings such as `retryMaxTimes=2`.
    #[track_caller]
    pub fn create_group(&self, name: &str, settings: &[&str]) {
        let mut command = self.launcher();
        command.args(["group", name]);
        output_of(command.args(repeated("--set", settings)));
    }

    /// With ACL: creates an account that may consume `topics` in `groups` and do nothing else, or
    /// changes its secret. Key and secret need 7 characters.
    #[track_caller]
    pub fn create_account(&self, key: &str, secret: &str, topics: &[&str], groups: &[&str]) {
        let mut command = self.launcher();
        command.args(["account", key, secret]);
        command.args(repeated("--topic", topics));
        output_of(command.args(repeated("--group", groups)));
    }

    #[track_caller]
    fn assert_owned(&self) {
        assert!(
            self.owned,
            "this would disturb other tests: use Cluster::builder()"
        );
    }

    /// Stops a server with SIGTERM, which saves its state and can take many seconds.
    #[track_caller]
    pub fn stop(&self, server: &str) {
        self.assert_owned();
        self.run(&["stop", server]);
    }

    /// Stops a server with `kill -9`. Offsets of the last 5 s may be lost.
    #[track_caller]
    pub fn kill(&self, server: &str) {
        self.assert_owned();
        self.run(&["stop", "--kill", server]);
    }

    /// Stops a server with SIGSTOP. Its kernel still accepts connections and bytes.
    #[track_caller]
    pub fn freeze(&self, server: &str) {
        self.assert_owned();
        self.run(&["freeze", server]);
    }

    /// Lets a frozen server go on.
    #[track_caller]
    pub fn thaw(&self, server: &str) {
        self.run(&["thaw", server]);
    }

    /// Starts a stopped server, and waits until the name servers list every running broker.
    #[track_caller]
    pub fn start(&self, server: &str) {
        self.run(&["start", server]);
    }

    /// Starts a stopped broker at a new address.
    #[track_caller]
    pub fn start_on_new_port(&self, broker: &str) {
        self.run(&["start", "--new-port", broker]);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.owned {
            let _ = self.launcher().arg("down").status();
        }
    }
}

fn repeated(option: &str, values: &[&str]) -> impl Iterator<Item = String> {
    values.iter().map(move |value| format!("{option}={value}"))
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the launcher starts");
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{stderr}");
    eprint!("{stderr}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
