//! Routes and cluster information.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    CLUSTER, DEFAULT_TOPIC, Frame, Model, Refusal, ServerId, TopicConfig, code, unsupported,
};

/// Every broker makes this topic for itself.
const OWN_TOPIC: &str = "SELF_TEST_TOPIC";
/// Older clients get routes with bare integer keys.
const STANDARD_JSON_VERSION: i32 = 401;

/// `host:port` by replica id.
type Addresses = BTreeMap<u64, String>;

impl Model {
    pub(super) fn answer_as_name_server(
        &mut self,
        server: ServerId,
        request: &Frame,
        now_ms: u64,
    ) -> Result<Frame, Refusal> {
        if request.code == code::DELETE_ROUTE {
            let topic = request.text("topic")?;
            for store in self.stores.values_mut() {
                store.delete_route(topic, now_ms);
            }
            return Ok(Frame::success());
        }
        let mut brokers = BTreeMap::<&str, Addresses>::new();
        let informed = self.servers[server.0].registered;
        for broker in self.servers.iter().filter(|s| informed && s.registered) {
            if let Some(replica) = &broker.replica {
                let addresses = brokers.entry(&replica.name).or_default();
                addresses.insert(replica.id, broker.address.to_string());
            }
        }
        let body = match request.code {
            code::ROUTE => self.route(request, &brokers, now_ms)?,
            code::CLUSTER_INFO => cluster_info(&brokers),
            _ => return Err(unsupported(request)),
        };
        Ok(Frame::success().with_body(body))
    }

    fn route(
        &self,
        request: &Frame,
        all: &BTreeMap<&str, Addresses>,
        now_ms: u64,
    ) -> Result<String, Refusal> {
        let topic = request.text("topic")?;
        let standard = request.version >= STANDARD_JSON_VERSION
            || request.field("acceptStandardJsonOnly") == Some("true");
        let template = TopicConfig {
            perm: 7,
            ..TopicConfig::new(8)
        };
        let offered =
            topic == OWN_TOPIC || (topic == DEFAULT_TOPIC && self.settings.auto_create_topics);
        let (mut brokers, mut queues) = (Vec::new(), Vec::new());
        for (&name, addresses) in all {
            let config = self.stores[name].route(topic, now_ms);
            if let Some(config) = config.or(offered.then_some(template)) {
                brokers.push(broker_data(name, addresses, standard));
                queues.push(json!({
                    "brokerName": name,
                    "perm": config.perm,
                    "readQueueNums": config.read_queues,
                    "topicSysFlag": 0,
                    "writeQueueNums": config.write_queues,
                }));
            }
        }
        if brokers.is_empty() {
            let remark = format!("No topic route info in name server for the topic: {topic}");
            return Err(Refusal::new(code::TOPIC_NOT_FOUND, remark));
        }
        let (brokers, queues) = (brokers.join(","), Value::from(queues));
        Ok(format!(
            r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}},"queueDatas":{queues}}}"#
        ))
    }
}

fn cluster_info(brokers: &BTreeMap<&str, Addresses>) -> String {
    let table = brokers
        .iter()
        .map(|(&name, addresses)| (json!(name), broker_data(name, addresses, false)));
    let names: Vec<_> = brokers.keys().collect();
    let clusters = (!names.is_empty()).then(|| (json!(CLUSTER), json!(names)));
    format!(
        r#"{{"brokerAddrTable":{},"clusterAddrTable":{}}}"#,
        loose_map(table),
        loose_map(clusters)
    )
}

fn broker_data(name: &str, addresses: &Addresses, standard: bool) -> String {
    let addresses = if standard {
        json!(addresses).to_string()
    } else {
        loose_map(addresses.iter().map(|(id, address)| (id, json!(address))))
    };
    let name = json!(name);
    format!(
        r#"{{"brokerAddrs":{addresses},"brokerName":{name},"cluster":"{CLUSTER}","enableActingMaster":false}}"#
    )
}

/// Writes a map whose keys need not be strings, as RocketMQ's JSON library does.
pub(super) fn loose_map(
    pairs: impl IntoIterator<Item = (impl std::fmt::Display, impl std::fmt::Display)>,
) -> String {
    let pairs = pairs.into_iter().map(|(k, v)| format!("{k}:{v}"));
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
}
