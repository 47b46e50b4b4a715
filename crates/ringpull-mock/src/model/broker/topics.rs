//! An operator's requests about topics and groups.

use serde::Deserialize;
use serde_json::json;

use super::{Broker, Frame, Refusal, code};
use crate::model::{GroupConfig, Release, TopicConfig};

impl Broker<'_> {
    pub(super) fn create_topic(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let topic = request.text("topic")?;
        let attributes = match self.settings.release {
            Release::V4_9 => "",
            Release::V5_5 => request.field("attributes").unwrap_or(""),
        };
        let config = TopicConfig {
            read_queues: request.number("readQueueNums")?,
            write_queues: request.number("writeQueueNums")?,
            perm: request.number("perm")?,
            ..TopicConfig::with_attributes(self.store.config(topic).ok(), attributes)?
        };
        self.store.set_topic(topic, config)?;
        Ok(Frame::success())
    }

    pub(super) fn topic_config(&self, request: &Frame) -> Result<Frame, Refusal> {
        let topic = request.text("topic")?;
        let config = self.store.config(topic).map_err(|_| {
            let remark = format!("No topic in this broker. topic: {topic}");
            Refusal::new(code::TOPIC_NOT_FOUND, remark)
        })?;
        let body = json!({
            "attributes": config.attributes(),
            "order": false,
            "perm": config.perm,
            "readQueueNums": config.read_queues,
            "topicFilterType": "SINGLE_TAG",
            "topicName": topic,
            "topicSysFlag": 0,
            "writeQueueNums": config.write_queues,
        });
        Ok(Frame::success().with_body(body.to_string()))
    }

    /// The route stays until a name server is told too.
    pub(in crate::model) fn delete_topic(&mut self, topic: &str) {
        self.store.delete_topic(topic);
        if self.settings.release == Release::V5_5 {
            self.replica.offsets.remove(|(_, of, _)| of == topic);
        }
    }

    pub(super) fn create_group(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            group_name: String,
            #[serde(flatten)]
            config: GroupConfig,
        }
        let body: Body = request.json()?;
        self.store.set_group(&body.group_name, body.config)?;
        Ok(Frame::success())
    }

    pub(super) fn describe_group(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let group = request.text("group")?;
        let mut body = json!(self.group_config(group)?);
        body["attributes"] = json!({});
        body["groupName"] = json!(group);
        body["groupRetryPolicy"] = json!({"type": "CUSTOMIZED"});
        Ok(Frame::success().with_body(body.to_string()))
    }

    pub(super) fn delete_group(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let group = request.text("groupName")?;
        let flag = match self.settings.release {
            Release::V4_9 => "removeOffset",
            Release::V5_5 => "cleanOffset",
        };
        self.store.delete_group(group);
        if request.field(flag) == Some("true") {
            self.replica.offsets.remove(|(of, ..)| of == group);
        }
        Ok(Frame::success())
    }

    /// Sets whether a group may read a topic, if the request says, and reports it.
    pub(super) fn forbid_group(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let (group, topic) = (request.text("group")?, request.text("topic")?);
        if let Some(is_readable) = request.optional("readable")? {
            self.store.set_readable(group, topic, is_readable)?;
        }
        let is_readable = self.store.is_readable(group, topic);
        let body = json!({"group": group, "readable": is_readable, "topic": topic});
        Ok(Frame::success().with_body(body.to_string()))
    }
}
