//! Asking the user where a queue starts, on threads that may block.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ringpull_core::unstable::pull::GivenStart;
use ringpull_core::unstable::{Millis, NEVER};

use crate::base::cpus;
use crate::base::error::AnyError;
use crate::base::queue::MessageQueue;
use crate::base::sync::lock;
use crate::mail::{LoopCommand, Mailbox, QueueSpec};

/// Each call has a thread, so that one which blocks holds up no other. Beyond this many they queue.
const MAX_THREADS: usize = 256;
/// The pause after a call that failed.
const RETRY_MS: Millis = 1000;

type Function = dyn Fn(&MessageQueue) -> Result<Option<u64>, Box<AnyError>> + Send + Sync;
type Answer = OnceLock<Result<Option<u64>, String>>;

struct Call {
    queue: MessageQueue,
    slot: u16,
    /// Gone if the queue was given up meanwhile.
    answer: Weak<Answer>,
    mailbox: Arc<Mailbox<LoopCommand>>,
}

#[derive(Default)]
struct Calls {
    waiting: VecDeque<Call>,
    threads: usize,
}

/// The user's function. Its threads end when no call waits, and a shutdown does not wait for them.
pub(crate) struct StartHook {
    function: Box<Function>,
    calls: Mutex<Calls>,
}

impl StartHook {
    pub(crate) fn new(function: Box<Function>) -> Arc<Self> {
        Arc::new(Self {
            function,
            calls: Mutex::default(),
        })
    }

    fn ask(self: &Arc<Self>, call: Call) -> std::io::Result<()> {
        let calls = &mut *lock(&self.calls);
        if calls.threads < MAX_THREADS {
            let hook = self.clone();
            let thread = std::thread::Builder::new().name("ringpull-start".into());
            thread.spawn(move || hook.serve())?;
            calls.threads += 1;
        }
        calls.waiting.retain(|it| it.answer.strong_count() > 0);
        calls.waiting.push_back(call);
        Ok(())
    }

    fn serve(&self) {
        cpus::unpin_this_thread();
        while let Some(call) = self.next_call() {
            let answer = match catch_unwind(AssertUnwindSafe(|| (self.function)(&call.queue))) {
                Ok(answer) => answer.map_err(|error| error.to_string()),
                Err(_) => Err("it panicked".to_owned()),
            };
            if let Some(place) = call.answer.upgrade() {
                place.get_or_init(|| answer);
                call.mailbox.post(LoopCommand::Touch(call.slot));
            }
        }
    }

    fn next_call(&self) -> Option<Call> {
        let calls = &mut *lock(&self.calls);
        let call = calls.waiting.pop_front();
        calls.threads -= usize::from(call.is_none());
        call
    }
}

/// How far one assignment of a queue has come with the hook.
pub(super) enum StartQuestion {
    Due(Millis),
    Asked(Arc<Answer>),
}

impl Default for StartQuestion {
    fn default() -> Self {
        Self::Due(0)
    }
}

impl StartQuestion {
    /// Asks, and asks again after a failure: any other start might skip what the user has not stored.
    pub(super) fn poll(
        &mut self,
        hook: &Arc<StartHook>,
        spec: &QueueSpec,
        mailbox: &Arc<Mailbox<LoopCommand>>,
        now: Millis,
    ) -> GivenStart {
        let answer = match self {
            Self::Due(time) if now < *time => return GivenStart::Awaited(*time),
            Self::Due(_) => {
                let answer = Arc::<Answer>::default();
                let call = Call {
                    queue: spec.queue.clone(),
                    slot: spec.slot,
                    answer: Arc::downgrade(&answer),
                    mailbox: mailbox.clone(),
                };
                let asked = hook.ask(call);
                *self = Self::Asked(answer);
                (asked.err()).map(|error| Err(format!("cannot start a thread: {error}")))
            }
            Self::Asked(answer) => answer.get().cloned(),
        };
        let Some(answer) = answer else {
            return GivenStart::Awaited(NEVER);
        };
        let cause = answer
            .as_ref()
            .err()
            .map(|it| it.escape_debug().to_string());
        let former = std::mem::replace(&mut *lock(&spec.metrics.start_failure), cause.clone());
        if let Some(cause) = cause.filter(|_| former.is_none()) {
            tracing::warn!(queue = %spec.queue, "the start hook failed, and will be asked again: {cause}");
        }
        match answer {
            Ok(offset) => offset.map_or(GivenStart::None, GivenStart::At),
            Err(_) => {
                *self = Self::Due(now + RETRY_MS);
                GivenStart::Awaited(now + RETRY_MS)
            }
        }
    }
}
