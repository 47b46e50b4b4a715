//! Lists that a strategy reads by index, so that callers need not build them in memory.

#[cfg(feature = "alloc")]
extern crate alloc;

use super::Queue;

/// A list of queues. Arrays, slices and (with the `alloc` feature) vectors of [`AsQueue`] serve.
pub trait Queues {
    /// How many queues there are.
    fn len(&self) -> usize;

    /// The queue at `index`, or `None` past the end.
    fn get(&self, index: usize) -> Option<Queue<'_>>;

    /// Whether there are none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A list of names. Arrays, slices and (with the `alloc` feature) vectors of strings serve.
pub trait Members {
    /// How many names there are.
    fn len(&self) -> usize;

    /// The name at `index`, or `None` past the end.
    fn get(&self, index: usize) -> Option<&str>;

    /// Whether there are none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Something that names a queue: a [`Queue`], or a `(topic, broker, id)` that may own its strings.
pub trait AsQueue {
    /// The queue that it names.
    fn as_queue(&self) -> Queue<'_>;
}

impl AsQueue for Queue<'_> {
    fn as_queue(&self) -> Queue<'_> {
        *self
    }
}

impl<T: AsRef<str>, B: AsRef<str>> AsQueue for (T, B, u32) {
    fn as_queue(&self) -> Queue<'_> {
        Queue::new(self.0.as_ref(), self.1.as_ref(), self.2)
    }
}

macro_rules! impl_lists {
    ($list:ty $(, $length:ident)?) => {
        impl<T: AsQueue $(, const $length: usize)?> Queues for $list {
            fn len(&self) -> usize {
                <[T]>::len(&self[..])
            }

            fn get(&self, index: usize) -> Option<Queue<'_>> {
                <[T]>::get(&self[..], index).map(T::as_queue)
            }
        }

        impl<T: AsRef<str> $(, const $length: usize)?> Members for $list {
            fn len(&self) -> usize {
                <[T]>::len(&self[..])
            }

            fn get(&self, index: usize) -> Option<&str> {
                <[T]>::get(&self[..], index).map(T::as_ref)
            }
        }
    };
}

impl_lists!(&[T]);
impl_lists!([T; N], N);
#[cfg(feature = "alloc")]
impl_lists!(alloc::vec::Vec<T>);
