//! All that sending threads and the engine share: the tray, the memory budget, and the line of
//! those who wait for room. A message takes its one lock once, and a request takes it once more.

use std::collections::VecDeque;
use std::fmt::Display;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, Weak, mpsc};
use std::task::Poll;
use std::time::{Duration, Instant};

use ringpull_core::unstable::send::MessageId;

use super::config::SendConfig;
use super::draft::Draft;
use super::names::TopicNames;
use super::outcome::{Ending, FlushError, ProducerStats, SendError, SendErrorKind};
use super::page::{PAGE_SLOTS, Page, PendingReceipt, Unheard};
use super::tray::Tray;
use crate::base::queue::MessageQueue;
use crate::base::sync::lock;
use crate::base::time::millis;
use crate::base::wake::{Alarm, Sleeper};
use crate::handoff::doorbell::Urgency;
use crate::handoff::inbox::Inbox;
use crate::transport::credentials::Credentials;

/// A tray with this much wakes even an engine that is gathering.
const URGENT_MESSAGES: usize = 1024;
const URGENT_BYTES: usize = 1 << 20;

type Queues = Result<Vec<MessageQueue>, SendError>;

/// A sender asks which queues a topic has.
pub(super) struct Question {
    pub(super) topic: Arc<str>,
    answer: mpsc::Sender<Queues>,
    alarm: Alarm,
}

impl Question {
    pub(super) fn answer(self, queues: Queues) {
        // The asker may have stopped waiting.
        let _ = self.answer.send(queues);
    }
}

impl Drop for Question {
    /// The asker takes the first answer. So this one counts only if the producer stopped without any.
    fn drop(&mut self) {
        let _ = self.answer.send(Err(SendError::stopped(&self.topic)));
        self.alarm.ring();
    }
}

/// What the engine is told, beside messages.
pub(super) enum SendCommand {
    Ask(Question),
    Credentials(Credentials),
    /// End once every message has, or at this time.
    Shutdown(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// It takes no more messages.
    Closing,
    /// Every message has ended, and so has the engine.
    Stopped,
}

struct State {
    phase: Phase,
    tray: Tray,
    commands: Vec<SendCommand>,
    topics: TopicNames,
    /// How many messages have been accepted. It numbers their ids and their slots.
    accepted: u64,
    /// The page of the next message.
    page: Arc<Page>,
    /// The full pages that may have open slots.
    pages: Vec<Weak<Page>>,
    /// Those who wait for room, with rising numbers. Nobody overtakes them, so order is kept.
    line: VecDeque<(u64, Alarm)>,
    next_in_line: u64,
    awaiting_stop: Vec<Alarm>,
    stats: ProducerStats,
}

impl State {
    fn is_urgent(&self) -> bool {
        self.tray.len() >= URGENT_MESSAGES || self.tray.bytes() >= URGENT_BYTES
    }

    /// Each page that may have open slots, with how many of its slots are in use.
    fn used_pages(&self) -> Vec<(Arc<Page>, usize)> {
        let full = self.pages.iter().filter_map(Weak::upgrade);
        let last = (self.page.clone(), self.accepted as usize % PAGE_SLOTS);
        Vec::from_iter(full.map(|page| (page, PAGE_SLOTS)).chain([last]))
    }
}

pub(crate) struct Intake {
    config: SendConfig,
    /// Begins each id, so that no two producers give the same.
    seed: u64,
    state: Mutex<State>,
    unheard: Arc<Mutex<Unheard>>,
    inbox: Arc<Inbox>,
}

/// The senders' side.
impl Intake {
    pub(crate) fn new(config: SendConfig, seed: u64) -> Arc<Self> {
        let unheard = Arc::<Mutex<Unheard>>::default();
        let state = State {
            phase: Phase::Open,
            tray: Tray::default(),
            commands: Vec::new(),
            topics: TopicNames::default(),
            accepted: 0,
            page: Page::new(MessageId(seed, 0), unheard.clone()),
            pages: Vec::new(),
            line: VecDeque::new(),
            next_in_line: 0,
            awaiting_stop: Vec::new(),
            stats: ProducerStats::default(),
        };
        Arc::new(Self {
            config,
            seed,
            state: Mutex::new(state),
            unheard,
            inbox: Inbox::new(),
        })
    }

    pub(crate) fn config(&self) -> &SendConfig {
        &self.config
    }

    pub(crate) fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    pub(crate) fn stats(&self) -> ProducerStats {
        lock(&self.state).stats
    }

    /// Accepts or refuses a message, unless it would have to wait for room.
    pub(crate) fn offer(&self, draft: &Draft<'_>) -> Option<Result<PendingReceipt, SendError>> {
        let state = lock(&self.state);
        self.is_turn_of(&state, None)
            .then(|| self.accept(state, draft))
    }

    pub(crate) fn try_enqueue(&self, draft: &Draft<'_>) -> Result<PendingReceipt, SendError> {
        self.offer(draft).unwrap_or_else(|| {
            let cause = "the memory budget is used up by messages that await their receipts";
            Err(SendError::new(
                SendErrorKind::Full,
                draft.label.topic(),
                cause,
            ))
        })
    }

    /// Waits in line for room.
    pub(crate) async fn enqueue(&self, draft: &Draft<'_>) -> Result<PendingReceipt, SendError> {
        if let Some(outcome) = self.offer(draft) {
            return outcome;
        }
        let (mut place, mut sleeper) = (PlaceInLine(self, None), Sleeper::default());
        poll_fn(|context| {
            sleeper.register(context);
            let mut state = lock(&self.state);
            if self.is_turn_of(&state, place.1) {
                return Poll::Ready(self.accept(state, draft));
            }
            if place.1.is_none() {
                let number = state.next_in_line;
                state.line.push_back((number, sleeper.alarm()));
                (state.next_in_line, place.1) = (number + 1, Some(number));
            }
            Poll::Pending
        })
        .await
    }

    /// Waits for every message that has been accepted by now.
    pub(crate) async fn flush(&self) -> Result<(), FlushError> {
        let pages = lock(&self.state).used_pages();
        // The newest mostly ends last, so beginning there saves a wake-up for each page.
        for (page, len) in pages.into_iter().rev() {
            page.ended(len).await;
        }
        lock(&self.unheard).take()
    }

    pub(crate) async fn queues(&self, bare: &str) -> Queues {
        let (mut sleeper, (answer, answered)) = (Sleeper::default(), mpsc::channel());
        let topic = (lock(&self.state)
            .topics
            .resolve(&self.config.namespace, bare))?
        .clone();
        self.post(SendCommand::Ask(Question {
            topic,
            answer,
            alarm: sleeper.alarm(),
        }));
        poll_fn(move |context| {
            sleeper.register(context);
            answered.try_recv().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(crate) fn set_credentials(&self, credentials: Credentials) {
        self.post(SendCommand::Credentials(credentials));
    }

    /// Refuses further messages, and gives those that were accepted this long. A later call can only
    /// shorten that.
    pub(crate) fn close(&self, timeout: Duration) {
        lock(&self.unheard).take_all_from_now();
        self.advance(Phase::Closing);
        let timeout = Duration::from_millis(millis(timeout));
        self.post(SendCommand::Shutdown(Instant::now() + timeout));
    }

    /// Waits until the engine has ended.
    pub(crate) async fn stopped(&self) -> Result<(), FlushError> {
        let mut sleeper = Sleeper::default();
        lock(&self.state).awaiting_stop.push(sleeper.alarm());
        poll_fn(|context| {
            sleeper.register(context);
            match lock(&self.state).phase {
                Phase::Stopped => Poll::Ready(()),
                Phase::Open | Phase::Closing => Poll::Pending,
            }
        })
        .await;
        lock(&self.unheard).take()
    }

    /// Whether the sender with this number in the line, or one that is not in it, gets its answer now.
    /// The last message that is accepted may pass the budget, so that one of any size gets in.
    fn is_turn_of(&self, state: &State, number: Option<u64>) -> bool {
        state.phase != Phase::Open
            || state.stats.pending_bytes < self.config.memory_budget
                && state.line.front().map(|first| first.0) == number
    }

    fn accept(
        &self,
        mut guard: MutexGuard<'_, State>,
        draft: &Draft<'_>,
    ) -> Result<PendingReceipt, SendError> {
        let (state, bare) = (&mut *guard, draft.label.topic());
        if state.phase != Phase::Open {
            return Err(SendError::stopped(bare));
        }
        let invalid = |cause: &dyn Display| SendError::new(SendErrorKind::Invalid, bare, cause);
        let was_urgent = state.is_urgent();
        let topic = state.topics.resolve(&self.config.namespace, bare)?;
        if let Some(queue) = (draft.label.queue()).filter(|it| it.wire_topic() != &**topic) {
            return Err(invalid(&format_args!("{queue} is not one of its queues")));
        }
        let slot = (state.accepted % PAGE_SLOTS as u64) as u8;
        let charge = state.tray.add(topic, draft, (&state.page, slot));
        state.stats.pending_bytes += charge.map_err(|flaw| invalid(&flaw))?;
        state.stats.pending += 1;
        state.accepted += 1;
        let receipt = PendingReceipt::new(state.page.clone(), slot);
        if usize::from(slot) == PAGE_SLOTS - 1 {
            self.turn_page(state);
        }
        let urgency = match state.is_urgent() && !was_urgent {
            true => Some(Urgency::Urgent),
            false => (state.tray.len() == 1).then_some(Urgency::Routine),
        };
        drop(guard);
        if let Some(urgency) = urgency {
            self.inbox.ring(urgency);
        }
        Ok(receipt)
    }

    #[cold]
    fn turn_page(&self, state: &mut State) {
        if state.pages.len() == state.pages.capacity() {
            state.pages.retain(|page| page.strong_count() > 0);
            state.pages.reserve(state.pages.len());
        }
        state.pages.push(Arc::downgrade(&state.page));
        let seed = self.seed.wrapping_add(state.accepted >> 32);
        state.page = Page::new(MessageId(seed, state.accepted as u32), self.unheard.clone());
    }

    fn post(&self, command: SendCommand) {
        let mut state = lock(&self.state);
        if state.phase == Phase::Stopped {
            return drop(state);
        }
        state.commands.push(command);
        drop(state);
        self.inbox.ring(Urgency::Urgent);
    }

    /// Leaves `Open`, and tells all who wait for room.
    fn advance(&self, phase: Phase) {
        let mut state = lock(&self.state);
        if state.phase != Phase::Stopped {
            state.phase = phase;
        }
        let line = std::mem::take(&mut state.line);
        drop(state);
        line.iter().for_each(|(_, alarm)| alarm.ring());
    }

    /// Wakes the first in line if less than `bytes` are held. Waking may run a user's code, so it
    /// follows the unlocking.
    fn call_next(state: MutexGuard<'_, State>, bytes: usize) {
        let first = (state.line.front()).filter(|_| state.stats.pending_bytes < bytes);
        let alarm = first.map(|(_, alarm)| alarm.clone());
        drop(state);
        alarm.iter().for_each(Alarm::ring);
    }
}

/// The engine's side.
impl Intake {
    /// Swaps the tray for an empty one, and returns the commands.
    pub(super) fn collect(&self, empty: &mut Tray) -> Vec<SendCommand> {
        let mut state = lock(&self.state);
        std::mem::swap(&mut state.tray, empty);
        std::mem::take(&mut state.commands)
    }

    /// Arms the doorbell, and returns whether nothing of that urgency came in before that.
    pub(super) fn may_sleep(&self, least: Urgency) -> bool {
        self.inbox.may_sleep(least);
        let state = lock(&self.state);
        state.commands.is_empty()
            && match least {
                Urgency::Routine => state.tray.len() == 0,
                Urgency::Urgent => !state.is_urgent(),
            }
    }

    /// Counts messages that have ended, and frees their charge. It comes before their senders are told.
    pub(super) fn settle(&self, messages: u32, charge: usize, ending: &Ending) {
        let mut state = lock(&self.state);
        state.stats.count(messages.into(), ending);
        state.stats.pending_bytes -= charge;
        // A sender that was woken for each request would use its room up and sleep again at once.
        Self::call_next(state, self.config.memory_budget / 8 * 7);
    }

    /// Ends all messages, since the engine has failed. It must still hold their pages.
    pub(crate) fn fail(&self, cause: &str) {
        let error = SendError::failed(cause);
        tracing::error!("{error}");
        lock(&self.unheard).take_all_from_now();
        self.advance(Phase::Closing);
        let (ending, mut state) = (Err(error), lock(&self.state));
        let (pages, pending) = (state.used_pages(), state.stats.pending);
        state.stats.count(pending, &ending);
        state.stats.pending_bytes = 0;
        drop(state);
        for (page, len) in pages {
            while let Some(slot) = page.last_open(len) {
                page.end(slot..slot + 1, 0, &ending);
            }
        }
    }

    /// The engine has ended, and so has every message.
    pub(crate) fn stop(&self) {
        self.advance(Phase::Stopped);
        drop(self.collect(&mut Tray::default()));
        let alarms = std::mem::take(&mut lock(&self.state).awaiting_stop);
        alarms.iter().for_each(Alarm::ring);
    }
}

/// A sender's number in the line, once it has one. It leaves the line when it is served or gives up.
struct PlaceInLine<'a>(&'a Intake, Option<u64>);

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        let Self(intake, Some(number)) = *self else {
            return;
        };
        let mut state = lock(&intake.state);
        if let Ok(place) = state.line.binary_search_by_key(&number, |it| it.0) {
            state.line.remove(place);
        }
        Intake::call_next(state, intake.config.memory_budget);
    }
}
