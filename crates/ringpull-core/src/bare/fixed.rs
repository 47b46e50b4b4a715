//! Tables whose sizes are known when firmware is built.

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use heapless::String;

use super::buffer::PerLink;
use super::driver::Place;
use super::inbound::Inbound;
use super::links::Outbound;
use crate::send::SendStorage;
use crate::storage::{FixedList, Full, List};
use crate::tables::Storage;

/// Holds a route's header. Its body streams through.
const NAME_SERVER_RECEIVE: usize = 384;
/// Holds one request for a route, with the longest name of a retry topic.
const NAME_SERVER_SEND: usize = 304;

/// Room for `Q` queues or sends, `B` brokers, `M` members, `T` topics, and names of `N` bytes.
pub(super) struct Fixed<
    const Q: usize,
    const B: usize,
    const M: usize,
    const T: usize,
    const N: usize,
>;

impl<const Q: usize, const B: usize, const M: usize, const T: usize, const N: usize> Storage
    for Fixed<Q, B, M, T, N>
{
    const IS_HOST: bool = false;
    type OnHost<I> = NoList<I>;
    type Name = String<N>;
    type Topics<I> = FixedList<I, T>;
    type Brokers<I> = FixedList<I, B>;
    /// The master, or else the first slave, so that one connection serves a broker.
    type Replicas<I> = FixedList<I, 1>;
    type Members<I> = FixedList<I, M>;
    type Queues<I> = FixedList<I, Q>;
    /// The handler runs inline, so only failed messages stay unfinished.
    type Ranges<I> = FixedList<I, 2>;
    type Pulls<I> = FixedList<I, 2>;
    type Failures<I> = FixedList<I, 2>;
}

impl<const Q: usize, const B: usize, const M: usize, const T: usize, const N: usize> SendStorage
    for Fixed<Q, B, M, T, N>
{
    type Sends<I> = FixedList<I, Q>;
}

/// A list with no room. Unlike a `FixedList` it has no length to keep, or for code to look at.
pub(super) struct NoList<T>(PhantomData<T>);

impl<T> Default for NoList<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T> Deref for NoList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &[]
    }
}

impl<T> DerefMut for NoList<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut []
    }
}

impl<T> List<T> for NoList<T> {
    fn limit(&self) -> usize {
        0
    }

    fn try_insert(&mut self, _: usize, _: T) -> Result<(), Full> {
        Err(Full)
    }

    fn try_extend(&mut self, items: &[T]) -> Result<(), Full> {
        items.is_empty().then_some(()).ok_or(Full)
    }

    fn remove(&mut self, _: usize) -> T {
        unreachable!("no index is below a length of 0")
    }

    fn truncate(&mut self, _: usize) {}
}

/// Each link's receive buffer. The name server's is smaller than the brokers'.
pub(super) struct Inbounds<R, const BYTES: usize, const BROKERS: usize>(
    Inbound<R, [u8; NAME_SERVER_RECEIVE]>,
    [Inbound<R, [u8; BYTES]>; BROKERS],
);

impl<R: Place, const BYTES: usize, const BROKERS: usize> Inbounds<R, BYTES, BROKERS> {
    pub(super) const fn new() -> Self {
        Self(Inbound::new(), [const { Inbound::new() }; BROKERS])
    }
}

impl<R, const N: usize, const B: usize> PerLink<Inbound<R>> for Inbounds<R, N, B> {
    fn get(&mut self, link: usize) -> Option<&mut Inbound<R>> {
        match link.checked_sub(1) {
            None => Some(&mut self.0),
            Some(broker) => Some(self.1.get_mut(broker)?),
        }
    }
}

/// Each link's state and send buffer.
pub(super) struct Outbounds<const BYTES: usize, const BROKERS: usize>(
    Outbound<[u8; NAME_SERVER_SEND]>,
    [Outbound<[u8; BYTES]>; BROKERS],
);

impl<const BYTES: usize, const BROKERS: usize> Outbounds<BYTES, BROKERS> {
    pub(super) const fn new() -> Self {
        Self(Outbound::new(), [const { Outbound::new() }; BROKERS])
    }

    /// Has the next poll close what an earlier user of the memory left open.
    pub(super) fn abandon_all(&mut self) {
        for link in 0..=BROKERS {
            self.get(link).into_iter().for_each(Outbound::abandon);
        }
    }
}

impl<const N: usize, const B: usize> PerLink<Outbound> for Outbounds<N, B> {
    fn get(&mut self, link: usize) -> Option<&mut Outbound> {
        match link.checked_sub(1) {
            None => Some(&mut self.0),
            Some(broker) => Some(self.1.get_mut(broker)?),
        }
    }
}

/// Spares each `impl` of a memory its many parameters.
macro_rules! for_sizes {
    ($memory:ident<$($size:ident),*>) => {};
    ($memory:ident<$($size:ident),*> impl $($name:path)? { $($items:tt)* } $($rest:tt)*) => {
        impl<$(const $size: usize),*> $($name for)? $memory<$($size),*> {
            $($items)*
        }
        for_sizes! { $memory<$($size),*> $($rest)* }
    };
}
pub(super) use for_sizes;
