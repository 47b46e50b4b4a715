//! The strategies that keep traffic inside a machine room (a data centre).

use core::cell::Cell;

use super::{AllocationError, Members, Queue, Queues, Share, Strategy, each_name, java_order};
use crate::text::Text;

/// Divides only the queues of brokers named `<room>@<name>`, for the given rooms. Java's
/// `AllocateMessageQueueByMachineRoom`.
#[derive(Clone, Copy, Debug)]
pub struct MachineRoom<R> {
    rooms: R,
}

impl<R: Members> MachineRoom<R> {
    /// Consumes from the brokers in `rooms`, a list of names in any order.
    pub const fn new(rooms: R) -> Self {
        Self { rooms }
    }

    fn serves(&self, broker: &str) -> bool {
        // Java's `split` drops empty parts at the end.
        let parts = broker.trim_end_matches('@').split_once('@');
        parts.is_some_and(|(room, name)| {
            !name.contains('@') && each_name(&self.rooms).any(|ours| ours == room)
        })
    }
}

impl<R: Members> Strategy for MachineRoom<R> {
    fn name(&self) -> &str {
        "MACHINE_ROOM"
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        if share.checked_id()?.is_none() {
            return Ok(());
        }
        let served = || share.each_queue().filter(|(_, q)| self.serves(q.broker()));
        let (members, own) = (share.members.len().max(1), share.own_index);
        let each = served().count() / members;
        let (block, spare) = (own * each..(own + 1) * each, each * members + own);
        for (position, (index, _)) in served().enumerate() {
            if block.contains(&position) || position == spare {
                take(index);
            }
        }
        Ok(())
    }
}

/// Says where brokers and members run. Java's `MachineRoomResolver`. An empty name is an error.
pub trait Rooms {
    /// The room of the broker that holds `queue`.
    fn of_queue<'a>(&'a self, queue: Queue<'a>) -> &'a str;

    /// The room of the member with this client id.
    fn of_member<'a>(&'a self, id: &'a str) -> &'a str;
}

const NEARBY: &str = "MACHINE_ROOM_NEARBY";

/// Gives a room's queues to the members in that room, or to all members if it has none. Java's
/// `AllocateMachineRoomNearby`.
#[derive(Clone, Debug)]
pub struct NearbyRoom<S, R> {
    inner: S,
    rooms: R,
    /// `None` if the inner strategy's name is too long to append.
    name: Option<heapless::String<64>>,
}

impl<S: Strategy, R: Rooms> NearbyRoom<S, R> {
    /// Divides each room's queues with `inner`.
    pub fn new(inner: S, rooms: R) -> Self {
        let name = Text::try_concat(&[NEARBY, "-", inner.name()]).ok();
        Self { inner, rooms, name }
    }

    /// Runs the inner strategy on the queues in `room`, if there are any.
    fn divide(
        &self,
        room: &str,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        let all = share.queues;
        let inside = |index| all.get(index).map(|q| self.rooms.of_queue(q)) == Some(room);
        let queues = Subset::new(all, all.len(), &inside);
        if queues.len == 0 {
            return Ok(());
        }
        let share = Share::new(share.group, &queues, share.members, share.own_index);
        self.inner.allocate(&share, &mut |position| {
            queues.index_of(position).into_iter().for_each(&mut *take);
        })
    }
}

impl<S: Strategy, R: Rooms> Strategy for NearbyRoom<S, R> {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(NEARBY)
    }

    fn allocate(
        &self,
        share: &Share<'_>,
        take: &mut dyn FnMut(usize),
    ) -> Result<(), AllocationError> {
        let Some(own_id) = share.checked_id()? else {
            return Ok(());
        };
        let queue_rooms = || share.each_queue().map(|(_, q)| self.rooms.of_queue(q));
        let member_rooms = || share.each_member().map(|(_, id)| self.rooms.of_member(id));
        if let Some(index) = queue_rooms().position(str::is_empty) {
            return Err(AllocationError::QueueWithoutRoom(index));
        }
        if let Some(index) = member_rooms().position(str::is_empty) {
            return Err(AllocationError::MemberWithoutRoom(index));
        }

        let (home, all) = (self.rooms.of_member(own_id), share.members);
        let at_home = |index| all.get(index).map(|id| self.rooms.of_member(id)) == Some(home);
        let neighbours = Subset::new(all, all.len(), &at_home);
        let own_index = (0..share.own_index).filter(|&index| at_home(index)).count();
        let local = Share::new(share.group, share.queues, &neighbours, own_index);
        self.divide(home, &local, take)?;

        let mut previous = "";
        while let Some(room) = queue_rooms()
            .filter(|room| java_order(room, previous).is_gt())
            .min_by(|a, b| java_order(a, b))
        {
            if member_rooms().all(|staffed| staffed != room) {
                self.divide(room, share, take)?;
            }
            previous = room;
        }
        Ok(())
    }
}

/// The items of a list that pass a test, without a copy. Reading it in order takes linear time.
struct Subset<'a, L: ?Sized> {
    list: &'a L,
    list_len: usize,
    keeps: &'a dyn Fn(usize) -> bool,
    len: usize,
    /// The last position asked for, and its index in `list`.
    bookmark: Cell<(usize, usize)>,
}

impl<'a, L: ?Sized> Subset<'a, L> {
    fn new(list: &'a L, list_len: usize, keeps: &'a dyn Fn(usize) -> bool) -> Self {
        Self {
            list,
            list_len,
            keeps,
            len: (0..list_len).filter(|&index| keeps(index)).count(),
            bookmark: Cell::new((0, 0)),
        }
    }

    fn index_of(&self, position: usize) -> Option<usize> {
        let (passed, from) = Some(self.bookmark.get())
            .filter(|&(marked, _)| marked <= position)
            .unwrap_or_default();
        let index = (from..self.list_len)
            .filter(|&index| (self.keeps)(index))
            .nth(position - passed)?;
        self.bookmark.set((position, index));
        Some(index)
    }
}

impl<L: Queues + ?Sized> Queues for Subset<'_, L> {
    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, position: usize) -> Option<Queue<'_>> {
        self.list.get(self.index_of(position)?)
    }
}

impl<L: Members + ?Sized> Members for Subset<'_, L> {
    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, position: usize) -> Option<&str> {
        self.list.get(self.index_of(position)?)
    }
}
