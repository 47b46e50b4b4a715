//! The label that tells apart the consumers of one group in one process.

use std::collections::BTreeSet;
use std::sync::Mutex;

use metrics::Label;

use crate::base::sync::lock;

/// The group and the name of each consumer that is publishing.
static IN_USE: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());

/// A name within a group, which is free again when this is dropped.
pub(crate) struct Member((String, String));

impl Member {
    /// Takes the instance name, or else the lowest free number. The random client id would not do:
    /// it would begin new series at every restart.
    pub(crate) fn claim(group: &str, instance: Option<&str>) -> Self {
        let mut in_use = lock(&IN_USE);
        let mut key = (group.to_owned(), instance.unwrap_or("0").to_owned());
        let mut number = 0;
        while !in_use.insert(key.clone()) {
            key.1 = number.to_string();
            number += 1;
        }
        Self(key)
    }

    pub(super) fn labels(&self) -> Vec<Label> {
        let (group, name) = self.0.clone();
        vec![Label::new("group", group), Label::new("member", name)]
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        lock(&IN_USE).remove(&self.0);
    }
}
