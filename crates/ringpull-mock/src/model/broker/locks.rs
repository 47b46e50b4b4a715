//! Queue locks: held by client id, not by connection, until they expire.

use serde::Deserialize;
use serde_json::json;

use super::{Broker, Frame, Key, MessageQueue, Refusal};

/// Past these bounds a lock is simply not granted.
const MAX_LOCKS: usize = 100_000;
const MAX_NAME_BYTES: usize = 1024;

/// A group's lock on one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    /// Who holds it.
    pub client_id: String,
    /// The last moment at which it holds.
    pub expires_ms: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    consumer_group: String,
    client_id: String,
    #[serde(default)]
    mq_set: Vec<MessageQueue>,
}

impl Body {
    fn key(&self, queue: &MessageQueue) -> Option<Key> {
        let names = self.consumer_group.len() + self.client_id.len() + queue.topic.len();
        let group = &self.consumer_group;
        (names <= MAX_NAME_BYTES).then(|| (group.clone(), queue.topic.clone(), queue.queue_id))
    }
}

impl Broker<'_> {
    pub(super) fn lock(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let body: Body = request.json()?;
        let mut granted = Vec::new();
        for (queue, key) in body.mq_set.iter().filter_map(|q| Some((q, body.key(q)?))) {
            let free = match self.replica.locks.get(&key) {
                Some(lock) => lock.client_id == body.client_id || lock.expires_ms < self.now_ms,
                None => self.replica.locks.len() < MAX_LOCKS,
            };
            if free {
                let lock = Lock {
                    client_id: body.client_id.clone(),
                    expires_ms: self.now_ms.saturating_add(self.settings.lock_ms),
                };
                self.replica.locks.insert(key, lock);
                granted.push(queue);
            }
        }
        Ok(Frame::success().with_body(json!({ "lockOKMQSet": granted }).to_string()))
    }

    pub(super) fn unlock(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let body: Body = request.json()?;
        for key in body.mq_set.iter().filter_map(|queue| body.key(queue)) {
            let lock = self.replica.locks.get(&key);
            if lock.is_some_and(|lock| lock.client_id == body.client_id) {
                self.replica.locks.remove(&key);
            }
        }
        Ok(Frame::success())
    }

    pub(super) fn holds_any_lock(&self, group: &str) -> bool {
        let mut locks = self.replica.locks.iter();
        locks.any(|(key, lock)| key.0 == group && lock.expires_ms >= self.now_ms)
    }

    pub(in crate::model) fn forget_old_locks(&mut self) {
        let locks = &mut self.replica.locks;
        locks.retain(|_, lock| lock.expires_ms >= self.now_ms);
    }
}
