//! What each process has paused, so that no message of it starts.

use std::collections::BTreeSet;

use crate::queue::Queue;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    All,
    /// The one topic, which is also where all that lies in the retry topic comes from.
    Topic,
    Queue(Queue),
}

#[derive(Default)]
pub(super) struct Pauses {
    /// By process.
    standing: BTreeSet<(usize, Scope)>,
    /// A seek holds its queue until it ends.
    seeks: BTreeSet<(usize, Queue)>,
    steered: BTreeSet<usize>,
}

impl Pauses {
    pub(super) fn set(&mut self, process: usize, scope: Scope, is_paused: bool) {
        self.steered.insert(process);
        match is_paused {
            true => self.standing.insert((process, scope)),
            false => self.standing.remove(&(process, scope)),
        };
    }

    pub(super) fn set_seeking(&mut self, process: usize, queue: Queue, is_seeking: bool) {
        self.steered.insert(process);
        match is_seeking {
            true => self.seeks.insert((process, queue)),
            false => self.seeks.remove(&(process, queue)),
        };
    }

    /// Whether the process has ever paused or sought.
    pub(super) fn has_steered(&self, process: usize) -> bool {
        self.steered.contains(&process)
    }

    pub(super) fn check_start(&self, process: usize, queue: Queue) {
        let mut scopes = [Scope::All, Scope::Topic, Scope::Queue(queue)].into_iter();
        let pause = scopes.find(|&scope| self.standing.contains(&(process, scope)));
        assert!(
            pause.is_none(),
            "m{process} starts {queue} in a pause of {pause:?}"
        );
        let is_seeking = self.seeks.contains(&(process, queue));
        assert!(!is_seeking, "m{process} starts {queue} during a seek");
    }
}
