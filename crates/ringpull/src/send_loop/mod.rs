//! The producer's engine: it drives the core's `Sender`, whose sends are whole batches.
//!
//! ```text
//! a sending thread                 the engine
//! NewMessage → Draft → Tray  ═══▶  Accumulator → Batch → Sender → link → broker
//!    PendingReceipt ◀── Page ◀────────────────────────── its ending ◀──────┘
//! ```

mod accumulator;
mod batch;
pub(crate) mod config;
pub(crate) mod draft;
mod effects;
pub(crate) mod intake;
mod links;
pub(crate) mod message;
mod names;
mod outbox;
pub(crate) mod outcome;
pub(crate) mod page;
mod reception;
mod tray;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringpull_core::unstable::send::Sender;
use ringpull_core::unstable::{Host, Millis, NEVER};

use self::accumulator::PROMPT_REQUESTS;
use self::effects::SendEffects;
use self::intake::{Intake, SendCommand};
use self::links::Links;
use self::tray::Tray;
use crate::base::time::millis;
use crate::handoff::doorbell::Urgency;
use crate::reactor::{Engine, Net, Next, SocketId, Wanted};
use crate::transport::connection::Dialer;
use crate::transport::peers::Contact;

/// The longest sleep, which keeps far deadlines out of the reactor's arithmetic.
const MAX_SLEEP_MS: Millis = 60_000;
/// Under load, senders do not wake the engine: replies do, or else this time after its last messages.
const BUSY_MS: Millis = 2;

pub(crate) struct SendLoop {
    sender: Sender<Host>,
    effects: SendEffects,
    intake: Arc<Intake>,
    /// Empty between turns.
    tray: Tray,
    /// When a tray last held a message.
    collected_at: Millis,
    /// When a shutdown gives up the messages that are left.
    stop_at: Option<Millis>,
}

impl SendLoop {
    pub(crate) fn new(intake: Arc<Intake>, dialer: Dialer) -> Self {
        let config = intake.config();
        let links = Links::new(dialer, &config.name_servers);
        Self {
            sender: Sender::new(config.machine, config.name_servers.len() as u8),
            effects: SendEffects::new(intake.clone(), links),
            intake,
            tray: Tray::default(),
            collected_at: 0,
            stop_at: None,
        }
    }

    /// Takes what senders have left since the last turn.
    fn collect(&mut self) {
        let (now, effects) = (self.effects.now, &mut self.effects);
        let commands = self.intake.collect(&mut self.tray);
        if self.tray.len() > 0 {
            effects.outbox.sort(&mut self.tray, &self.sender, now);
            self.collected_at = now;
        }
        for command in commands {
            match command {
                SendCommand::Ask(question) => effects.outbox.ask(question),
                SendCommand::Credentials(credentials) => effects.links.set_credentials(credentials),
                SendCommand::Shutdown(deadline) => {
                    let left = millis(deadline.saturating_duration_since(Instant::now()));
                    self.stop_at = Some(self.stop_at.unwrap_or(NEVER).min(now + left));
                }
            }
        }
    }

    /// Lets the buckets, the machine and the links do what is due. Returns when the next thing is.
    fn poll(&mut self, net: &mut dyn Net) -> Millis {
        let (now, sender, effects) = (self.effects.now, &mut self.sender, &mut self.effects);
        let (name_servers, discover_at) = effects.links.peers.discover(now, sender.is_cut_off());
        if let Some(count) = name_servers {
            sender.handle_name_servers(count);
        }
        let release_at = effects.outbox.advance(sender, now);
        let poll_at = sender.poll(now, effects);
        let flush_at = (effects.links).flush(net, now, |peer| sender.handle_disconnect(peer));
        match effects.outbox.has_news() {
            true => now,
            false => discover_at.min(release_at).min(poll_at).min(flush_at),
        }
    }
}

impl Engine for SendLoop {
    fn begin_turn(&mut self, _: &mut dyn Net, now: Duration) -> bool {
        self.effects.now = millis(now);
        self.intake.inbox().stay_awake();
        true
    }

    fn on_data(&mut self, socket: SocketId, bytes: &[u8]) -> io::Result<Wanted> {
        reception::receive(&mut self.sender, &mut self.effects, socket, bytes).map(|()| Wanted::Any)
    }

    fn on_error(&mut self, net: &mut dyn Net, socket: SocketId, cause: io::Error) {
        if let Some((peer, link)) = self.effects.links.peers.of(socket) {
            link.close(net, &cause, self.effects.now);
            self.sender.handle_disconnect(peer);
        }
    }

    fn end_turn(&mut self, net: &mut dyn Net, _: Duration, has_more: bool) -> Next {
        let now = self.effects.now;
        self.collect();
        let stop_at = self.stop_at.unwrap_or(NEVER);
        if now >= stop_at {
            self.effects.is_abandoning = true;
            self.sender.abandon(&mut self.effects);
            self.effects.outbox.abandon(now);
            return Next::Done;
        }
        let mut deadline = self.poll(net).min(stop_at);
        if self.stop_at.is_some() && self.effects.outbox.is_empty() {
            return Next::Done;
        }
        let (mut least, calm_at) = (Urgency::Routine, self.collected_at + BUSY_MS);
        if now < calm_at && self.effects.under_way() >= PROMPT_REQUESTS {
            (least, deadline) = (Urgency::Urgent, deadline.min(calm_at));
        }
        if has_more || deadline <= now || !self.intake.may_sleep(least) {
            return Next::Again;
        }
        Next::Until(Duration::from_millis(deadline.min(now + MAX_SLEEP_MS)))
    }
}
