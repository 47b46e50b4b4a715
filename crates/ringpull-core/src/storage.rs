//! Containers that the caller supplies: fixed ones in firmware, growing ones on a host.

use core::ops::{Deref, DerefMut};

/// A container had no room left. It is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a fixed buffer is full")]
pub struct Full;

/// A bounded sequence: a [`FixedList`], or with the feature `alloc` a `Vec`.
pub trait List<T>: Default + DerefMut<Target = [T]> {
    /// The most items that the list will ever hold.
    fn limit(&self) -> usize;

    /// Puts `item` at `index`, which is at most the length.
    fn try_insert(&mut self, index: usize, item: T) -> Result<(), Full>;

    /// Appends all of `items`, or none.
    fn try_extend(&mut self, items: &[T]) -> Result<(), Full>
    where
        T: Copy;

    /// Takes out the item at `index`, which is below the length, keeping the order of the rest.
    fn remove(&mut self, index: usize) -> T;

    /// Keeps the first `len` items.
    fn truncate(&mut self, len: usize);

    /// Appends `item`.
    fn try_push(&mut self, item: T) -> Result<(), Full> {
        self.try_insert(self.len(), item)
    }
}

/// The default of a large type. Firmware links that code once, and not for each use.
#[cfg_attr(target_os = "none", inline(never))]
pub(crate) fn fresh<T: Default>() -> T {
    T::default()
}

#[cfg_attr(target_os = "none", inline(never))]
pub(crate) fn reset<T: Default>(value: &mut T) {
    *value = fresh();
}

/// `partition_point`. Firmware's lists are short, so it does without the code of a binary search.
#[inline]
pub(crate) fn count_leading<T>(items: &[T], is_leading: impl Fn(&T) -> bool) -> usize {
    if cfg!(target_os = "none") {
        items.iter().take_while(|item| is_leading(item)).count()
    } else {
        items.partition_point(is_leading)
    }
}

/// A [`List`] of up to `N` items that needs no allocator.
// A wrapper, so that the version of `heapless` is no part of the API.
#[derive(Clone, Debug)]
pub struct FixedList<T, const N: usize>(heapless::Vec<T, N>);

impl<T, const N: usize> FixedList<T, N> {
    /// An empty list.
    pub const fn new() -> Self {
        Self(heapless::Vec::new())
    }
}

impl<T, const N: usize> Default for FixedList<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const N: usize> Deref for FixedList<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for FixedList<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

// A view has no `N` in its type, so lists of all sizes share one copy of each method.
impl<T, const N: usize> List<T> for FixedList<T, N> {
    fn limit(&self) -> usize {
        N
    }

    fn try_insert(&mut self, index: usize, item: T) -> Result<(), Full> {
        self.0.as_mut_view().insert(index, item).map_err(|_| Full)
    }

    fn try_push(&mut self, item: T) -> Result<(), Full> {
        self.0.as_mut_view().push(item).map_err(|_| Full)
    }

    fn try_extend(&mut self, items: &[T]) -> Result<(), Full>
    where
        T: Copy,
    {
        self.0
            .as_mut_view()
            .extend_from_slice(items)
            .map_err(|_| Full)
    }

    fn remove(&mut self, index: usize) -> T {
        self.0.as_mut_view().remove(index)
    }

    fn truncate(&mut self, len: usize) {
        self.0.as_mut_view().truncate(len);
    }
}

/// The growing containers of a host. Only this opt-in module uses an allocator.
#[cfg(any(test, feature = "alloc"))]
mod growing {
    use alloc::vec::Vec;

    use super::{Full, List};

    /// Bounded by those who fill it: every machine and parser states its own limits.
    impl<T> List<T> for Vec<T> {
        fn limit(&self) -> usize {
            usize::MAX
        }

        fn try_insert(&mut self, index: usize, item: T) -> Result<(), Full> {
            self.insert(index, item);
            Ok(())
        }

        #[inline]
        fn try_extend(&mut self, items: &[T]) -> Result<(), Full>
        where
            T: Copy,
        {
            // Unlike `extend_from_slice`, this is inlined, so a short constant becomes one store.
            self.extend(items);
            Ok(())
        }

        fn remove(&mut self, index: usize) -> T {
            Vec::remove(self, index)
        }

        fn truncate(&mut self, len: usize) {
            Vec::truncate(self, len);
        }
    }
}
