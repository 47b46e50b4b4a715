//! Group membership, which belongs to connections, and each group's one table of subscriptions.

use std::collections::{BTreeMap, BTreeSet};

use ringpull_core::unstable::wire::Language;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Broker, ConnectionId, Frame, Refusal, Replica, code, retry_topic};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Subscription {
    class_filter_mode: bool,
    pub code_set: Vec<i32>,
    pub expression_type: String,
    pub sub_string: String,
    pub sub_version: i64,
    tags_set: Vec<String>,
    topic: String,
}

#[derive(Deserialize)]
struct Heartbeat {
    #[serde(rename = "clientID")]
    client_id: String,
    #[serde(default, rename = "consumerDataSet")]
    consumers: Vec<Consumer>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Consumer {
    group_name: String,
    consume_type: String,
    message_model: String,
    consume_from_where: String,
    subscription_data_set: Vec<Subscription>,
}

#[derive(Debug)]
struct Member {
    client_id: String,
    language: Language,
    version: i32,
    beat_ms: u64,
}

#[derive(Debug, Default)]
pub(super) struct Group {
    members: BTreeMap<ConnectionId, Member>,
    pub subscriptions: BTreeMap<String, Subscription>,
    /// The latest heartbeat, from any member.
    latest: Consumer,
}

impl Group {
    pub(super) fn is_broadcasting(&self) -> bool {
        self.latest.message_model == "BROADCASTING"
    }

    /// Takes the topics of a heartbeat, and says whether any came or went.
    fn subscribe(&mut self, consumer: Consumer) -> bool {
        let mut table = BTreeMap::new();
        for offered in &consumer.subscription_data_set {
            let known = self.subscriptions.get(&offered.topic);
            let newest = known.filter(|known| known.sub_version >= offered.sub_version);
            table.insert(offered.topic.clone(), newest.unwrap_or(offered).clone());
        }
        let changed = !table.keys().eq(self.subscriptions.keys());
        (self.subscriptions, self.latest) = (table, consumer);
        changed
    }
}

impl Replica {
    /// The kind and the expression of a group's filter.
    pub(in crate::model) fn subscription(&self, group: &str, topic: &str) -> Option<(&str, &str)> {
        let known = self.groups.get(group)?.subscriptions.get(topic)?;
        Some((&known.expression_type, &known.sub_string))
    }

    pub(in crate::model) fn members(&self, of: &str) -> impl Iterator<Item = (ConnectionId, &str)> {
        let members = self.groups.get(of).into_iter().flat_map(|g| &g.members);
        members.map(|(&connection, member)| (connection, member.client_id.as_str()))
    }
}

impl Broker<'_> {
    pub(super) fn heartbeat(
        &mut self,
        connection: ConnectionId,
        request: &Frame,
    ) -> Result<Frame, Refusal> {
        let heartbeat: Heartbeat = request.json()?;
        for consumer in heartbeat.consumers {
            let name = consumer.group_name.clone();
            // A group that cannot be created is passed over, and the answer is still success.
            let Ok(config) = self.group_config(&name) else {
                continue;
            };
            self.store
                .ensure_topic(&retry_topic(&name), config.retry_queue_nums)?;
            let member = Member {
                client_id: heartbeat.client_id.clone(),
                language: request.language,
                version: request.version,
                beat_ms: self.now_ms,
            };
            let group = self.replica.groups.entry(name.clone()).or_default();
            let joined = group.members.insert(connection, member).is_none();
            if group.subscribe(consumer) || joined {
                self.notify(&name);
            }
        }
        Ok(Frame::success()
            .with("IS_SUPPORT_HEART_BEAT_V2", true)
            .with("IS_SUB_CHANGE", true))
    }

    pub(super) fn unregister(
        &mut self,
        connection: ConnectionId,
        request: &Frame,
    ) -> Result<Frame, Refusal> {
        if let Some(group) = request.field("consumerGroup") {
            self.leave(connection, Some(group));
        }
        Ok(Frame::success())
    }

    /// Takes a connection out of one group, or out of all.
    pub(in crate::model) fn leave(&mut self, connection: ConnectionId, only: Option<&str>) {
        let mut left = Vec::new();
        self.replica.groups.retain(|name, group| {
            if only.is_none_or(|only| only == name) && group.members.remove(&connection).is_some() {
                left.push(name.clone());
            }
            !group.members.is_empty()
        });
        left.iter().for_each(|group| self.notify(group));
    }

    pub(in crate::model) fn silent_members(&self) -> impl Iterator<Item = ConnectionId> {
        let members = self.replica.groups.values().flat_map(|g| &g.members);
        members
            .filter(|(_, m)| self.now_ms.saturating_sub(m.beat_ms) > self.settings.silence_ms)
            .map(|(&connection, _)| connection)
    }

    fn notify(&mut self, group: &str) {
        if self.settings.notify_members {
            let notice = Frame::new(code::MEMBERS_CHANGED).with("consumerGroup", group);
            self.tell_members(group, &notice.oneway());
        }
    }

    /// Says whether there were any.
    pub(super) fn tell_members(&mut self, group: &str, frame: &Frame) -> bool {
        let members: Vec<_> = self.replica.members(group).map(|(to, _)| to).collect();
        members.iter().for_each(|&to| self.send(to, frame.clone()));
        !members.is_empty()
    }

    pub(super) fn consumer_ids(&self, request: &Frame) -> Result<Frame, Refusal> {
        let group = request.text("consumerGroup")?;
        let mut ids: Vec<_> = self.replica.members(group).map(|(_, id)| id).collect();
        if ids.is_empty() {
            let remark = format!("no consumer for this group, {group}");
            return Err(Refusal::new(code::SYSTEM_ERROR, remark));
        }
        // The real order is arbitrary. This one exposes a client that forgets to sort.
        ids.sort_unstable_by(|a, b| b.cmp(a));
        Ok(Frame::success().with_body(json!({ "consumerIdList": ids }).to_string()))
    }

    pub(super) fn consumer_connections(&self, request: &Frame) -> Result<Frame, Refusal> {
        let name = request.text("consumerGroup")?;
        let group = self.replica.groups.get(name).ok_or_else(|| offline(name))?;
        let connections = group.members.iter().map(|(connection, member)| {
            json!({
                "clientAddr": format!("127.0.0.1:{}", connection.0 % 65_536),
                "clientId": member.client_id,
                "language": member.language.name(),
                "version": member.version,
            })
        });
        let body = json!({
            "connectionSet": connections.collect::<Vec<_>>(),
            "consumeFromWhere": group.latest.consume_from_where,
            "consumeType": group.latest.consume_type,
            "messageModel": group.latest.message_model,
            "subscriptionTable": group.subscriptions,
        });
        Ok(Frame::success().with_body(body.to_string()))
    }

    /// The groups that subscribe to a topic, or have offsets in it.
    pub(super) fn readers(&self, request: &Frame) -> Result<Frame, Refusal> {
        let topic = request.text("topic")?;
        let live = self.replica.groups.iter();
        let live = live.filter(|(_, group)| group.subscriptions.contains_key(topic));
        let stored = self
            .replica
            .offsets
            .stored
            .keys()
            .filter(|key| key.1 == topic);
        let groups: BTreeSet<_> = (live.map(|(name, _)| name))
            .chain(stored.map(|key| &key.0))
            .collect();
        Ok(Frame::success().with_body(json!({ "groupList": groups }).to_string()))
    }

    /// Passes an operator's question on to the member that it names.
    pub(super) fn relay(&mut self, asker: ConnectionId, request: &Frame) -> Result<(), Refusal> {
        let (group, id) = (request.text("consumerGroup")?, request.text("clientId")?);
        let found = self.replica.members(group).find(|(_, known)| *known == id);
        let (member, _) = found.ok_or_else(|| {
            Refusal::new(code::SYSTEM_ERROR, format!("{id} of {group} is not online"))
        })?;
        let mut question = request.clone();
        question.opaque = self.network.remember_asker(asker, request.opaque);
        self.send(member, question);
        Ok(())
    }

    pub(super) fn check_config(&self, request: &Frame) -> Result<Frame, Refusal> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            subscription_data: Subscription,
        }
        let body: Body = request.json()?;
        self.is_tag_filter(&body.subscription_data.expression_type)?;
        Ok(Frame::success())
    }

    /// Refuses other kinds of filter unless they are switched on.
    pub(super) fn is_tag_filter(&self, kind: &str) -> Result<bool, Refusal> {
        let by_tag = matches!(kind, "" | "TAG");
        if by_tag || self.settings.property_filter {
            return Ok(by_tag);
        }
        let remark = format!("The broker does not support consumer to filter message by {kind}");
        Err(Refusal::new(code::SYSTEM_ERROR, remark))
    }
}

pub(super) fn offline(group: &str) -> Refusal {
    let remark = format!("the consumer group[{group}] not online");
    Refusal::new(code::CONSUMER_NOT_ONLINE, remark)
}
