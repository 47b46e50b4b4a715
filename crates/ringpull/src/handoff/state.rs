//! Where one delivery stands. A handler's side and the loop's take turns to move it.

use super::sync::{AtomicU32, Ordering};

/// A delivery's stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Not started.
    Waiting,
    /// Not started, and the subject of a job of its own.
    Queued,
    /// With the handler of this worker.
    Running(u16),
    /// Answered for by a ticket.
    Deferred,
    Acked,
    /// To be retried at this delay level.
    Retry(u8),
    DeadLetter,
    Released,
    /// Claimed while paused, and so not started.
    Held,
    /// Failed and collected. The engine will deliver it again, or forget it.
    Parked,
    /// Finished and collected.
    Done,
}

/// A stage in bits 0 to 15, and above them the number of the attempt, so that an answer which
/// comes after its time-out cannot settle the next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot(u32);

impl Snapshot {
    /// A stage of the first attempt.
    #[inline]
    pub(crate) fn first(stage: Stage) -> Self {
        Self(0).with(stage)
    }

    #[inline]
    pub(crate) fn stage(self) -> Stage {
        let detail = (self.0 >> 4) as u16 & 0xFFF;
        match self.0 & 0xF {
            0 => Stage::Waiting,
            1 => Stage::Queued,
            2 => Stage::Running(detail),
            3 => Stage::Deferred,
            4 => Stage::Acked,
            5 => Stage::Retry(detail as u8),
            6 => Stage::DeadLetter,
            7 => Stage::Released,
            8 => Stage::Parked,
            10 => Stage::Held,
            _ => Stage::Done,
        }
    }

    /// Cheaper than decoding the stage.
    #[inline]
    pub(crate) fn is(self, stage: Stage) -> bool {
        self.with(stage) == self
    }

    #[inline]
    fn with(self, stage: Stage) -> Self {
        let bits = match stage {
            Stage::Waiting => 0,
            Stage::Queued => 1,
            Stage::Running(worker) => 2 | u32::from(worker & 0xFFF) << 4,
            Stage::Deferred => 3,
            Stage::Acked => 4,
            Stage::Retry(level) => 5 | u32::from(level) << 4,
            Stage::DeadLetter => 6,
            Stage::Released => 7,
            Stage::Parked => 8,
            Stage::Done => 9,
            Stage::Held => 10,
        };
        Self(self.0 & 0xFFFF_0000 | bits)
    }
}

/// The loop writes it while the message is waiting or answered for, and the claiming thread from
/// the claim to the answer. Writes release and reads acquire, so each side sees all that the other
/// did during its turn.
#[derive(Debug, Default)]
pub(crate) struct State(AtomicU32);

impl State {
    #[inline]
    pub(crate) fn get(&self) -> Snapshot {
        Snapshot(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub(crate) fn stage(&self) -> Stage {
        self.get().stage()
    }

    /// For the side whose turn it is.
    #[inline]
    pub(crate) fn set(&self, stage: Stage) {
        self.0.store(self.get().with(stage).0, Ordering::Release);
    }

    /// For a started delivery, where an answer and a time-out compete. Only one of them wins.
    /// It is `SeqCst` because a ticket reads `Streaming` next.
    #[inline]
    pub(crate) fn advance(&self, from: Snapshot, stage: Stage) -> Option<Snapshot> {
        let to = from.with(stage);
        self.0
            .compare_exchange(from.0, to.0, Ordering::SeqCst, Ordering::Acquire)
            .ok()
            .map(|_| to)
    }

    pub(crate) fn begin_attempt(&self) {
        let next = Snapshot(self.get().0.wrapping_add(1 << 16));
        self.0.store(next.with(Stage::Waiting).0, Ordering::Release);
    }
}
