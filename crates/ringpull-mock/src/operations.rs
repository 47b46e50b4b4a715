//! What operators and failing disks do to topics and groups.

use std::ops::Range;

#[cfg(feature = "unstable")]
use crate::model::{GroupConfig, Settings, TopicConfig};
use crate::{Mock, QueueId, Refusal};

/// What happens to topics and groups.
impl Mock {
    /// Changes the settings of the running servers, for example to fill their disks.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn change_settings(&self, change: impl FnOnce(&mut Settings)) {
        self.change(|model, _| change(&mut model.settings));
    }

    /// Creates or changes `topic` on every broker, attributes included.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn configure_topic(&self, topic: &str, config: TopicConfig) -> Result<(), Refusal> {
        self.change(|model, _| model.configure_topic(topic, config))
    }

    /// Deletes `topic` and its route. 5.x deletes its stored offsets too.
    pub fn delete_topic(&self, topic: &str) {
        self.change(|model, _| model.delete_topic(topic));
    }

    /// Keeps only the newest message of each key in each queue of a compacted topic.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn compact(&self, topic: &str) {
        self.change(|model, _| model.compact(topic));
    }

    /// Deletes a queue's messages below `offset`, as expiry does.
    pub fn set_min_offset(&self, topic: &str, queue: &QueueId, offset: u64) {
        self.change(|model, _| model.set_min_offset(topic, queue, offset));
    }

    /// Loses a queue's messages from `end` on, or all with 0. Later ones get their offsets.
    pub fn truncate_queue(&self, topic: &str, queue: &QueueId, end: u64) {
        self.change(|model, _| model.truncate_queue(topic, queue, end));
    }

    /// Loses the file of a queue's index that holds `offsets`.
    pub fn lose_index(&self, topic: &str, queue: &QueueId, offsets: Range<u64>) {
        self.change(|model, _| model.lose_index(topic, queue, offsets));
    }

    /// Creates or changes `group` on every broker.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn configure_group(&self, group: &str, config: GroupConfig) -> Result<(), Refusal> {
        self.change(|model, _| model.configure_group(group, config))
    }

    /// Deletes `group` with its stored offsets. Its retry and dead-letter topics stay.
    pub fn delete_group(&self, group: &str) {
        self.change(|model, _| model.delete_group(group));
    }

    /// Lets `group` read `topic`, or forbids it.
    pub fn set_readable(&self, group: &str, topic: &str, is_readable: bool) -> Result<(), Refusal> {
        self.change(|model, _| model.set_readable(group, topic, is_readable))
    }
}
