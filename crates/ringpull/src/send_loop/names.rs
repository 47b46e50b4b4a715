//! The topics that a producer is given, checked once and put in its namespace.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringpull_core::unstable::{MAX_TOPICS, name};

use super::outcome::{SendError, SendErrorKind};
use crate::base::subscription::in_namespace;

#[derive(Default)]
pub(super) struct TopicNames(BTreeMap<Box<str>, Arc<str>>);

impl TopicNames {
    /// The topic as brokers name it.
    #[inline]
    pub(super) fn resolve(&mut self, namespace: &str, bare: &str) -> Result<&Arc<str>, SendError> {
        if !self.0.contains_key(bare) {
            self.learn(namespace, bare)?;
        }
        Ok(&self.0[bare])
    }

    #[cold]
    fn learn(&mut self, namespace: &str, bare: &str) -> Result<(), SendError> {
        let invalid = |cause| SendError::new(SendErrorKind::Invalid, bare, cause);
        let full = in_namespace(namespace, bare);
        name::validate_topic(&full).map_err(invalid)?;
        if self.0.len() >= MAX_TOPICS {
            self.0.clear();
        }
        self.0.insert(bare.into(), full.into());
        Ok(())
    }
}
