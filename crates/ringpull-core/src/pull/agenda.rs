//! Items that wait for a time: a binary heap in a list of the caller's choice.

use crate::call::{Millis, Wake};
use crate::storage::List;

/// Something that waits. Of two that are due together, the one with the lower second number is first.
pub(super) trait Timed {
    fn due(&self) -> (Millis, u64);
}

#[derive(Default)]
pub(super) struct Agenda<L>(L);

impl<L> Agenda<L> {
    /// The items, in no order.
    pub(super) fn items<T>(&self) -> &[T]
    where
        L: List<T>,
    {
        &self.0
    }

    /// The list must have room.
    pub(super) fn add<T: Timed>(&mut self, item: T)
    where
        L: List<T>,
    {
        let (mut at, pushed) = (self.0.len(), self.0.try_push(item));
        debug_assert!(pushed.is_ok(), "only a growing list is used");
        while at > 0 && self.is_before(at, (at - 1) / 2) {
            self.0.swap(at, (at - 1) / 2);
            at = (at - 1) / 2;
        }
    }

    /// Takes the earliest item if its time has come. If not, `wake` learns when it does.
    pub(super) fn take_due<T: Timed>(&mut self, wake: &mut Wake) -> Option<T>
    where
        L: List<T>,
    {
        self.0.first().filter(|first| wake.reached(first.due().0))?;
        let (mut at, last) = (0, self.0.len() - 1);
        self.0.swap(0, last);
        let item = self.0.remove(last);
        loop {
            let child = 2 * at + 1 + usize::from(self.is_before(2 * at + 2, 2 * at + 1));
            if !self.is_before(child, at) {
                return Some(item);
            }
            self.0.swap(child, at);
            at = child;
        }
    }

    pub(super) fn retain<T: Timed>(&mut self, keeps: impl Fn(&T) -> bool)
    where
        L: List<T>,
    {
        let mut former = core::mem::take(&mut self.0);
        while let Some(last) = former.len().checked_sub(1) {
            Some(former.remove(last))
                .filter(&keeps)
                .into_iter()
                .for_each(|item| self.add(item));
        }
    }

    fn is_before<T: Timed>(&self, one: usize, other: usize) -> bool
    where
        L: List<T>,
    {
        let both = self.0.get(one).zip(self.0.get(other));
        both.is_some_and(|(one, other)| one.due() < other.due())
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    impl Timed for Millis {
        fn due(&self) -> (Millis, u64) {
            (*self, 0)
        }
    }

    #[test]
    fn items_come_in_order_and_none_before_its_time() {
        let mut agenda = Agenda::<Vec<Millis>>::default();
        (0..100).for_each(|index| agenda.add(index * 37 % 100));
        agenda.retain(|time| time % 2 == 0);
        let mut wake = Wake::new(50);
        let due = Vec::from_iter(core::iter::from_fn(|| agenda.take_due(&mut wake)));
        assert_eq!(due, Vec::from_iter((0..=50).step_by(2)));
        assert_eq!((wake.next, agenda.items().len()), (52, 24));
    }
}
