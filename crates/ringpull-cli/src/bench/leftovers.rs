//! What a run has made on the brokers, and removing it.

use std::{thread, time::Duration};

use anyhow::{Context, ensure};
use ringpull::{
    NewMessage,
    admin::{self, Access, Admin},
};

use super::guard::{self, TAG};
use crate::connect;

/// For a broker to answer the pulls that a message has woken.
const WAKING: Duration = Duration::from_millis(500);

pub(super) struct Leftovers {
    topic: String,
    group: String,
    is_topic_ours: bool,
    /// Whether brokers have heard of the group.
    has_group: bool,
    /// How many messages brokers have confirmed.
    stored: u64,
}

impl Leftovers {
    /// `group` is a name that no one has used.
    pub(super) fn new(topic: &str, group: String) -> Self {
        Self {
            topic: topic.to_owned(),
            group,
            is_topic_ours: false,
            has_group: false,
            stored: 0,
        }
    }

    /// The group's name, for a request that makes brokers create it.
    pub(super) fn use_group(&mut self) -> &str {
        self.has_group = true;
        &self.group
    }

    pub(super) fn note_new_topic(&mut self) {
        self.is_topic_ours = true;
    }

    pub(super) fn note_stored(&mut self, messages: u64) {
        self.stored += messages;
    }

    /// Deletes only what this run created.
    pub(super) fn remove(&mut self, admin: &mut Admin) -> anyhow::Result<()> {
        if self.has_group {
            (self.remove_group(admin))
                .with_context(|| format!("cannot delete the group {:?}", self.group))?;
        }
        if self.is_topic_ours {
            (self.remove_topic(admin))
                .with_context(|| format!("cannot delete the topic {:?}", self.topic))?;
        }
        Ok(())
    }

    fn remove_group(&mut self, admin: &mut Admin) -> anyhow::Result<()> {
        let retry_topic = format!("%RETRY%{}", self.group);
        // With no message stored there was no consumer, and the topic may be somebody else's.
        if self.stored > 0 {
            self.stored += wake_pulls(admin, &self.topic)?;
            wake_pulls(admin, &retry_topic)?;
            thread::sleep(WAKING);
        }
        admin::delete_group(admin, &self.group)?;
        admin::delete_topic(admin, &retry_topic)?;
        self.has_group = false;
        Ok(())
    }

    fn remove_topic(&mut self, admin: &mut Admin) -> anyhow::Result<()> {
        if let Some(route) = guard::find(admin, &self.topic)? {
            let others = guard::other_groups(admin, &route, &self.topic)?;
            ensure!(others.is_empty(), "it is now read by {others:?}");
        }
        admin::delete_topic(admin, &self.topic)?;
        (self.is_topic_ours, self.stored) = (false, 0);
        Ok(())
    }

    pub(super) fn describe(&self, access: &Access) -> anyhow::Result<Vec<String>> {
        let (group, topic) = (access.group(&self.group)?, access.topic(&self.topic)?);
        let items = [
            (self.is_topic_ours).then(|| format!("the new topic {topic} (mqadmin deleteTopic)")),
            (self.stored > 0)
                .then(|| format!("{} messages in {topic}, until they expire", self.stored)),
            (self.has_group).then(|| {
                format!("the group {group} and any retry topic of it (mqadmin deleteSubGroup)")
            }),
        ];
        Ok(items.into_iter().flatten().collect())
    }
}

/// A broker keeps a parked pull although its consumer has gone, and would create the group anew when
/// the pull expires. A message in each queue ends those pulls now. Returns how many were sent.
fn wake_pulls(admin: &Admin, topic: &str) -> anyhow::Result<u64> {
    if guard::find(admin, topic)?.is_none() {
        return Ok(0);
    }
    let producer = connect::producer(admin.access()).start()?;
    for queue in producer.queues_blocking(topic)? {
        drop(producer.enqueue_blocking(NewMessage::new(topic, "end").tag(TAG).queue(&queue))?);
    }
    producer.flush_blocking()?;
    Ok(producer.stats().stored)
}
