//! What is known of the position in one queue, and of a held pull that may yet move it.

use core::ops::Range;

#[derive(Clone, Copy, Debug)]
struct Haunt {
    /// Everything below this has been popped.
    popped: u64,
    /// Where a held pull would wait.
    end: u64,
    /// The position has reached or passed `end`, and we were not given all that lies before it.
    is_skipped: bool,
    /// We have gone back from `end` once, so only a position past it is news.
    is_renewed: bool,
}

impl Haunt {
    fn new(popped: u64, end: u64) -> Self {
        Self {
            popped: popped.min(end),
            end,
            is_skipped: false,
            is_renewed: false,
        }
    }

    /// A held pull that expires moves the position to `end`, and one that is woken moves it past.
    fn note_position(&mut self, position: u64) {
        let has_expired = position == self.end && self.popped < self.end && !self.is_renewed;
        self.is_skipped |= has_expired || position > self.end;
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct QueuePosition {
    pub(super) stored: Option<u64>,
    /// Where the last pull or pop ended.
    pub(super) pulled: Option<u64>,
    pub(super) end: Option<u64>,
    /// The start and end of our last pop.
    pub(super) taken: Option<(u64, u64)>,
    haunt: Option<Haunt>,
    /// Its haunt begins when the reply to a rewind tells a blind member where the queue ends.
    awaits_haunt: bool,
    /// What we have been given past a haunted place, and would get again after the rewind.
    given: Range<u64>,
    pub(super) rewind_to: Option<u64>,
    /// Where we went back to after a skip, until a pop has followed.
    undone_to: Option<u64>,
    pub(super) commit: Option<u64>,
}

impl QueuePosition {
    pub(super) fn may_have_gap(&self, is_blind: bool) -> bool {
        self.stored.is_some() && (is_blind || self.pulled > self.stored)
    }

    pub(super) fn is_haunted(&self) -> bool {
        self.haunt.is_some()
    }

    pub(super) fn is_skipped(&self) -> bool {
        self.haunt.is_some_and(|haunt| haunt.is_skipped)
    }

    /// A queue with no gap may have a held pull too: the pull that ended last need not be the one that
    /// went furthest.
    pub(super) fn begin_haunt(&mut self, is_blind: bool) {
        let popped = self.rewind_to.or(self.stored.max(self.pulled));
        self.haunt = self.end.map(|end| Haunt::new(popped.unwrap_or(end), end));
        self.awaits_haunt = is_blind && self.rewind_to.is_some();
    }

    /// Notes what a pop took. Returns the offsets among which we have had every message already.
    pub(super) fn note_taken(&mut self, pop: Range<u64>, may_be_held: bool) -> Range<u64> {
        self.taken = self.taken.max(Some((pop.start, pop.end)));
        self.forget_undone_skip();
        if !may_be_held {
            self.given = 0..0;
        }
        let Some(haunt) = &mut self.haunt else {
            return self.given.clone();
        };
        if pop.start < haunt.end || pop.start == haunt.popped {
            haunt.popped = haunt.popped.max(pop.end);
            // Once no pull can be held, a pop that began in the right place shows that none skipped.
            if haunt.popped > haunt.end || !(may_be_held || haunt.is_skipped) {
                (self.haunt, self.given) = (None, 0..0);
            }
        } else if self.given.is_empty() {
            (haunt.is_skipped, self.given) = (true, pop);
        } else if self.given.end == pop.start {
            self.given.end = pop.end;
        }
        0..0
    }

    pub(super) fn note_rewound(&mut self, to: u64, end: Option<u64>) {
        (self.rewind_to, self.pulled, self.taken) = (None, Some(to), None);
        if core::mem::take(&mut self.awaits_haunt) {
            self.haunt = end.map(|end| Haunt::new(to, end));
        }
    }

    /// Looks for a gap that our own pop has left, and for messages that a held pull has skipped.
    pub(super) fn review(&mut self, is_outdated: bool, is_last: bool) {
        let is_ours =
            |&(start, end): &(u64, u64)| self.stored == Some(start) && self.pulled >= Some(end);
        // While we go on popping, the next pop closes it.
        let own = self.taken.filter(is_ours).filter(|_| !is_outdated);
        self.commit = own.map(|(_, end)| end);
        if let (Some(haunt), Some(position)) = (&mut self.haunt, self.stored.max(self.pulled)) {
            haunt.note_position(position);
        }
        self.haunt.take_if(|haunt| is_last && !haunt.is_skipped);
    }

    /// The same from the stored offset alone, which shows a skip only once a pop has followed it. So
    /// at the last look, a queue that is still haunted is taken as skipped.
    pub(super) fn review_blindly(&mut self, is_leaving: bool, is_last: bool) {
        let own = self.taken.take_if(|_| is_leaving);
        self.commit = own.and_then(|(start, end)| (self.stored == Some(start)).then_some(end));
        if is_leaving {
            self.commit_undone_skip();
        }
        let (Some(haunt), Some(stored)) = (&mut self.haunt, self.stored) else {
            self.haunt = None;
            return;
        };
        if stored < haunt.end {
            haunt.popped = haunt.popped.max(stored);
        }
        haunt.note_position(stored);
        haunt.is_skipped |= is_last;
    }

    /// Goes back to what was skipped.
    pub(super) fn undo_skip(&mut self, may_be_held: bool) {
        let Some(haunt) = self.haunt.take() else {
            return;
        };
        (self.rewind_to, self.undone_to) = (Some(haunt.popped), Some(haunt.popped));
        // A filter or another member may have brought the position to the end, with the pull still held.
        if may_be_held && self.given.is_empty() && self.stored.max(self.pulled) <= Some(haunt.end) {
            self.haunt = Some(Haunt {
                is_skipped: false,
                is_renewed: true,
                ..haunt
            });
        }
    }

    /// Takes the skip for another member's pop.
    pub(super) fn dismiss_skip(&mut self) {
        (self.haunt, self.given) = (None, 0..0);
    }

    /// Whether no pop has followed the rewind that undid a skip.
    pub(super) fn has_undone_skip(&self) -> bool {
        self.undone_to.is_some()
    }

    /// A rewind that has yet to be made is kept, since no pop can have followed it.
    pub(super) fn forget_undone_skip(&mut self) {
        self.undone_to.take_if(|_| self.rewind_to.is_none());
    }

    /// The stored offset stays past a skip until the next pop, and a blind successor would begin there.
    pub(super) fn commit_undone_skip(&mut self) {
        let to = self.undone_to.take();
        self.commit = to.filter(|_| self.stored > to).or(self.commit);
    }
}
