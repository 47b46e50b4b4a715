//! Apache's proxy in cluster mode, as a client sees it on the remoting port. It keeps routes and members
//! itself, and passes the rest to the master that a request names. The replies that it drops are
//! modelled in `network`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::Value;

use super::broker::{Broker, Replica};
use super::store::Store;
use super::{ConnectionId, Frame, Model, Refusal, ServerId, Settings, code, unsupported};

/// The answer to a request that names no broker.
const NO_BROKER_NAME: i32 = 15;
/// A pull's flag: it carries its filter.
const OWN_FILTER: u32 = 4;
/// Beyond so many cached routes, all are forgotten.
const ROUTES_MAX: usize = 20_000;

#[derive(Debug)]
pub(super) struct Proxy {
    /// Its members are kept as a broker keeps them, on a store that no client sees.
    pub members: Replica,
    store: Store,
    /// By topic: the last answer of the name server, and when it came.
    routes: BTreeMap<String, (Result<Frame, Refusal>, u64)>,
    /// It numbers its own requests to brokers.
    calls: i32,
}

impl Model {
    /// Starts a proxy, whose address a client takes for a name server's.
    pub fn add_proxy(&mut self, address: SocketAddr) -> ServerId {
        let server = self.add_name_server(address);
        let proxy = Proxy {
            members: Replica::default(),
            store: Store::default(),
            routes: BTreeMap::new(),
            calls: 0,
        };
        self.proxies.insert(server, proxy);
        server
    }

    /// The broker that a proxy passes a request to, if it passes it on and the request names one.
    pub fn addressee(request: &Frame) -> Option<String> {
        match request.code {
            code::SEND | code::SEND_BATCH => request.field("n").map(str::to_owned),
            code::LOCK | code::UNLOCK => {
                let body: Value = request.json().ok()?;
                body["mqSet"][0]["brokerName"].as_str().map(str::to_owned)
            }
            other if is_passed_on(other) => request.field("bname").map(str::to_owned),
            _ => None,
        }
    }

    /// Whether a proxy can pass a request on to the broker with this name.
    pub fn is_within_reach(&self, broker: &str) -> bool {
        let master = self.master(broker).map(|it| &self.servers[it.0]);
        master.is_some_and(|it| it.running && it.registered)
    }

    /// How many replies proxies have thrown away.
    pub fn dropped_replies(&self) -> u64 {
        self.network.dropped
    }

    /// Notes that so many bytes of output have left for the client. A proxy drops replies while too many
    /// have not.
    pub fn note_written(&mut self, connection: ConnectionId, bytes: usize) {
        self.network.note_written(connection, bytes);
    }

    /// Sends what a proxy sends when its call to a broker fails: an error with the `opaque` of that call.
    fn send_stray(&mut self, connection: ConnectionId, error: Refusal, now_ms: u64) {
        let server = self.server_of(connection);
        if let Some(proxy) = server.and_then(|server| self.proxies.get_mut(&server)) {
            proxy.calls = proxy.calls.wrapping_add(1);
            let stray = Frame::from(error).answering(proxy.calls);
            self.send(connection, stray, now_ms);
        }
    }

    pub(super) fn answer_as_proxy(
        &mut self,
        (server, connection): (ServerId, ConnectionId),
        request: &Frame,
        now_ms: u64,
    ) -> Result<Option<Frame>, Refusal> {
        match request.code {
            code::ROUTE => self.cached_route(server, request, now_ms).map(Some),
            code::CHECK_FILTER => Ok(Some(Frame::success())),
            code::HEARTBEAT | code::UNREGISTER | code::MEMBERS | code::CONNECTIONS => self
                .with_members(server, now_ms, |it| it.handle(connection, request))
                .unwrap_or(Ok(None)),
            code::PULL if request.number::<u32>("sysFlag")? & OWN_FILTER == 0 => {
                let filtered = self.with_filter(server, request)?;
                self.pass_on(connection, &filtered, now_ms)
            }
            other if is_passed_on(other) => self.pass_on(connection, request, now_ms),
            _ => Err(unsupported(request)),
        }
    }

    /// Acts on the members of a broker or a proxy. A proxy sends them no notices.
    pub(super) fn with_members<T>(
        &mut self,
        server: ServerId,
        now_ms: u64,
        act: impl FnOnce(&mut Broker<'_>) -> T,
    ) -> Option<T> {
        let Some(proxy) = self.proxies.get_mut(&server) else {
            return self.broker(server, now_ms).as_mut().map(act);
        };
        let settings = Settings {
            notify_members: false,
            auto_create_groups: true,
            ..self.settings.clone()
        };
        Some(act(&mut Broker {
            settings: &settings,
            address: self.servers[server.0].address,
            store: &mut proxy.store,
            replica: &mut proxy.members,
            network: &mut self.network,
            now_ms,
        }))
    }

    /// The pulls that a broker held for proxies fail when it stops.
    pub fn fail_held_pulls(&mut self, broker: ServerId, now_ms: u64) {
        let server = &self.servers[broker.0];
        let remark = format!("send request to <{}> failed", server.address);
        let held = server.replica.iter().flat_map(|it| it.held.connections());
        for connection in Vec::from_iter(held) {
            self.send_stray(
                connection,
                Refusal::new(code::SYSTEM_ERROR, &*remark),
                now_ms,
            );
        }
    }

    /// Even "no such topic" is kept.
    fn cached_route(
        &mut self,
        server: ServerId,
        request: &Frame,
        now_ms: u64,
    ) -> Result<Frame, Refusal> {
        let topic = request.text("topic")?;
        let known = self.proxies[&server].routes.get(topic);
        if let Some((answer, since_ms)) = known
            && now_ms < since_ms + self.settings.proxy_cache_ms
        {
            return answer.clone();
        }
        let standard = request.clone().with("acceptStandardJsonOnly", true);
        let answer = (self.answer_as_name_server(server, &standard, now_ms))
            .and_then(|route| through(self.servers[server.0].address, &route));
        if let Some(proxy) = self.proxies.get_mut(&server) {
            if proxy.routes.len() >= ROUTES_MAX {
                proxy.routes.clear();
            }
            (proxy.routes).insert(topic.to_owned(), (answer.clone(), now_ms));
        }
        answer
    }

    /// A pull without a filter is given the group's, so the broker applies none of its bans to it.
    fn with_filter(&self, server: ServerId, pull: &Frame) -> Result<Frame, Refusal> {
        let (group, topic) = (pull.text("consumerGroup")?, pull.text("topic")?);
        let filter = self.proxies[&server].members.subscription(group, topic);
        let remark = "the consumer's subscription not latest";
        let (kind, expression) = filter.ok_or(Refusal::new(code::SUBSCRIPTION_STALE, remark))?;
        Ok((pull.clone())
            .with("sysFlag", pull.number::<u32>("sysFlag")? | OWN_FILTER)
            .with("expressionType", kind)
            .with("subscription", expression))
    }

    fn pass_on(
        &mut self,
        connection: ConnectionId,
        request: &Frame,
        now_ms: u64,
    ) -> Result<Option<Frame>, Refusal> {
        let nameless = || Refusal::new(NO_BROKER_NAME, "Request doesn't have field bname");
        let name = Self::addressee(request).ok_or_else(nameless)?;
        let master = self.master(&name).map(|it| (it, &self.servers[it.0]));
        let failure = match master {
            Some((master, _)) if self.is_within_reach(&name) => {
                let broker = self.broker(master, now_ms);
                return broker.map_or(Ok(None), |mut it| it.handle(connection, request));
            }
            Some((_, server)) if server.registered => {
                let remark = format!("connect to {} failed", server.address);
                Refusal::new(code::SYSTEM_ERROR, remark)
            }
            _ => {
                let remark = format!("No topic route info in name server for the topic: {name}");
                Refusal::new(code::TOPIC_NOT_FOUND, remark)
            }
        };
        if !request.is_oneway() {
            self.send_stray(connection, failure, now_ms);
        }
        Ok(None)
    }
}

fn is_passed_on(request: i32) -> bool {
    [
        code::PULL,
        code::QUERY_OFFSET,
        code::COMMIT,
        code::SEARCH_OFFSET,
        code::MAX_OFFSET,
        code::MIN_OFFSET,
        code::SEND,
        code::SEND_BATCH,
        code::SEND_BACK,
        code::LOCK,
        code::UNLOCK,
    ]
    .contains(&request)
}

/// A route in which every replica has the proxy's address.
fn through(proxy: SocketAddr, route: &Frame) -> Result<Frame, Refusal> {
    let mut body: Value = route.json()?;
    let brokers = body["brokerDatas"].as_array_mut().into_iter().flatten();
    let replicas = brokers.filter_map(|it| it["brokerAddrs"].as_object_mut());
    for address in replicas.flat_map(|it| it.values_mut()) {
        *address = proxy.to_string().into();
    }
    Ok(Frame::success().with_body(body.to_string()))
}
