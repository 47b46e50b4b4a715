//! Groups in POP mode.

use crate::Mock;

impl Mock {
    /// Sets `group` to POP on `topic`, or back to pull, as `mqadmin setConsumeMode` does on every broker.
    pub fn set_pop(&self, group: &str, topic: &str, is_pop: bool) {
        self.change(|model, _| model.set_pop(group, topic, is_pop));
    }

    /// How many messages `group` has popped that are neither acknowledged nor back in a retry topic. The
    /// [backlog](Self::backlog) does not count them.
    pub fn hidden_messages(&self, group: &str) -> usize {
        self.read(|model| model.hidden_messages(group))
    }
}
