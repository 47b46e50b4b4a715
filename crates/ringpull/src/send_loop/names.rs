//! The topics that a producer is given, checked once and put in its namespace.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringpull_core::unstable::{MAX_TOPICS, name};

use super::outcome::{SendError, SendErrorKind};
use crate::base::subscription::in_namespace;

#[derive(Default)]
pub(super) struct TopicNames {
    known: BTreeMap<Arc<str>, Arc<str>>,
    /// The pair that was asked for last, since most messages go where the one before did.
    last: Option<(Arc<str>, Arc<str>)>,
}

impl TopicNames {
    /// The topic as brokers name it.
    #[inline]
    pub(super) fn resolve(&mut self, namespace: &str, bare: &str) -> Result<&Arc<str>, SendError> {
        let pair = match self.last.take().filter(|last| *last.0 == *bare) {
            Some(last) => last,
            None => match self.known.get_key_value(bare) {
                Some((bare, full)) => (bare.clone(), full.clone()),
                None => self.learn(namespace, bare)?,
            },
        };
        Ok(&self.last.insert(pair).1)
    }

    #[cold]
    fn learn(&mut self, namespace: &str, bare: &str) -> Result<(Arc<str>, Arc<str>), SendError> {
        let invalid = |cause| SendError::new(SendErrorKind::Invalid, bare, cause);
        let full = in_namespace(namespace, bare);
        name::validate_topic(&full).map_err(invalid)?;
        if self.known.len() >= MAX_TOPICS {
            self.known.clear();
        }
        let (bare, full): (Arc<str>, Arc<str>) = (bare.into(), full.into());
        self.known.insert(bare.clone(), full.clone());
        Ok((bare, full))
    }
}
