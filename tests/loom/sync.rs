//! loom's atomics, which note each step that the client takes and can weaken one of them.

use std::cell::{Cell, RefCell};
use std::panic::Location;
pub(crate) use std::sync::atomic::Ordering;

/// One atomic operation in the client's source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Step {
    pub(crate) place: &'static Location<'static>,
    pub(crate) name: &'static str,
    pub(crate) ordering: Ordering,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Weakness {
    /// It orders nothing. A fence is left out.
    Relaxed,
    /// A read-modify-write is a load and then a store.
    Split,
}

impl Step {
    pub(crate) fn weaknesses(self) -> impl Iterator<Item = Weakness> {
        let orders = self.ordering != Ordering::Relaxed;
        let modifies = !matches!(self.name, "load" | "store" | "fence");
        let relaxed = orders.then_some(Weakness::Relaxed);
        relaxed
            .into_iter()
            .chain(modifies.then_some(Weakness::Split))
    }
}

// All threads of a loom model run on the thread of its test.
thread_local! {
    static TAKEN: RefCell<Vec<Step>> = const { RefCell::new(Vec::new()) };
    static WEAKENED: Cell<Option<(Step, Weakness)>> = const { Cell::new(None) };
}

/// The steps since the last call.
pub(crate) fn steps_taken() -> Vec<Step> {
    TAKEN.take()
}

pub(crate) fn weaken(step: Step, weakness: Weakness) {
    WEAKENED.set(Some((step, weakness)));
}

#[track_caller]
fn take(name: &'static str, ordering: Ordering) -> Option<Weakness> {
    let step = Step {
        place: Location::caller(),
        name,
        ordering,
    };
    TAKEN.with_borrow_mut(|taken| {
        if !taken.contains(&step) {
            taken.push(step);
        }
    });
    let (weakened, weakness) = WEAKENED.get()?;
    (weakened == step).then_some(weakness)
}

#[track_caller]
pub(crate) fn fence(ordering: Ordering) {
    if take("fence", ordering).is_none() {
        loom::sync::atomic::fence(ordering);
    }
}

macro_rules! atomic {
    ($name:ident, $value:ty) => {
        #[derive(Debug, Default)]
        pub(crate) struct $name(loom::sync::atomic::$name);

        #[allow(dead_code, reason = "each width needs only some operations")]
        impl $name {
            #[track_caller]
            pub(crate) fn load(&self, ordering: Ordering) -> $value {
                self.0
                    .load(take("load", ordering).map_or(ordering, |_| Ordering::Relaxed))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, ordering: Ordering) {
                self.0.store(
                    value,
                    take("store", ordering).map_or(ordering, |_| Ordering::Relaxed),
                );
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $value, ordering: Ordering) -> $value {
                self.modify(
                    "swap",
                    ordering,
                    |_| value,
                    |ordering| self.0.swap(value, ordering),
                )
            }

            #[track_caller]
            pub(crate) fn fetch_add(&self, value: $value, ordering: Ordering) -> $value {
                let whole = |ordering| self.0.fetch_add(value, ordering);
                self.modify("fetch_add", ordering, |old| old + value, whole)
            }

            #[track_caller]
            pub(crate) fn fetch_max(&self, value: $value, ordering: Ordering) -> $value {
                let whole = |ordering| self.0.fetch_max(value, ordering);
                self.modify("fetch_max", ordering, |old| old.max(value), whole)
            }

            #[track_caller]
            pub(crate) fn fetch_or(&self, value: $value, ordering: Ordering) -> $value {
                let whole = |ordering| self.0.fetch_or(value, ordering);
                self.modify("fetch_or", ordering, |old| old | value, whole)
            }

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self,
                from: $value,
                to: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                match take("compare_exchange", success) {
                    None => {
                        let result = self.0.compare_exchange(from, to, success, failure);
                        // loom takes `SeqCst` accesses for `AcqRel`. This puts a `SeqCst` load that
                        // follows in its place in their total order.
                        if success == Ordering::SeqCst {
                            loom::sync::atomic::fence(success);
                        }
                        result
                    }
                    Some(Weakness::Relaxed) => {
                        self.0
                            .compare_exchange(from, to, Ordering::Relaxed, Ordering::Relaxed)
                    }
                    Some(Weakness::Split) => {
                        let old = self.0.load(Ordering::Acquire);
                        if old != from {
                            return Err(old);
                        }
                        self.0.store(to, Ordering::Release);
                        Ok(old)
                    }
                }
            }

            #[track_caller]
            fn modify(
                &self,
                name: &'static str,
                ordering: Ordering,
                change: impl Fn($value) -> $value,
                in_one_step: impl Fn(Ordering) -> $value,
            ) -> $value {
                match take(name, ordering) {
                    None => in_one_step(ordering),
                    Some(Weakness::Relaxed) => in_one_step(Ordering::Relaxed),
                    Some(Weakness::Split) => {
                        let old = self.0.load(Ordering::Acquire);
                        self.0.store(change(old), Ordering::Release);
                        old
                    }
                }
            }
        }
    };
}

/// loom's own has no arithmetic, which the macro needs.
#[derive(Debug, Default)]
pub(crate) struct AtomicBool(AtomicU8);

impl AtomicBool {
    #[track_caller]
    pub(crate) fn load(&self, ordering: Ordering) -> bool {
        self.0.load(ordering) != 0
    }

    #[track_caller]
    pub(crate) fn store(&self, value: bool, ordering: Ordering) {
        self.0.store(value.into(), ordering);
    }

    #[track_caller]
    pub(crate) fn swap(&self, value: bool, ordering: Ordering) -> bool {
        self.0.swap(value.into(), ordering) != 0
    }
}

atomic!(AtomicU8, u8);
atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);
