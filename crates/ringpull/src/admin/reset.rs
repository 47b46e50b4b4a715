//! Moving a group's offsets on one broker: first the plan, then the change.

use std::collections::BTreeMap;
use std::ops::Range;

use ringpull_core::unstable::wire::code::response;

use super::code;
use super::json::items;
use super::progress::progress;
use super::requests::{Admin, json_of};
use super::route::Queue;
use crate::transport::blocking::access::TOOLS_GROUP;
use crate::transport::blocking::client::Response;
use crate::transport::blocking::endpoint::Endpoint;
use crate::transport::blocking::error::{Error, ErrorKind, Result};
use crate::transport::blocking::route::Broker;

/// As a reset's time: the end of each queue.
const END_MS: i64 = -1;

/// Where a group is to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// At the oldest message.
    First,
    /// After the newest.
    Last,
    /// At the first message stored at or after this time, in epoch milliseconds.
    Time(i64),
    /// At this offset.
    Offset(u64),
}

/// How offsets are moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The broker stores them, and tells the next pull of each queue. 5.x does this by default.
    OnBroker,
    /// We store them, as a member would. A running member would overwrite them.
    Commit,
    /// The broker searches every queue for this time and tells the members, which store the offsets.
    Push(i64),
}

/// What a reset does to one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// The queue.
    pub queue: Queue,
    /// The offsets that it holds.
    pub held: Range<u64>,
    /// The stored offset, if there is one.
    pub from: Option<u64>,
    /// The new offset.
    pub to: u64,
    /// Whether the broker has taken it.
    pub is_done: bool,
}

impl Move {
    /// How many waiting messages the group will not get.
    pub fn skipped(&self) -> u64 {
        self.to.saturating_sub(self.position())
    }

    /// How many it will get again.
    pub fn repeated(&self) -> u64 {
        self.position().saturating_sub(self.to)
    }

    /// The first message that waits, as lag counts them.
    fn position(&self) -> u64 {
        let valid = self.from.filter(|&offset| offset <= self.held.end);
        valid.unwrap_or(0).max(self.held.start)
    }
}

/// A reset of one group in one topic, on one broker.
#[derive(Debug)]
pub struct Reset {
    address: Endpoint,
    group: String,
    topic: String,
    method: Method,
    moves: Vec<Move>,
}

impl Reset {
    /// Changes nothing. `only` picks one queue, and `is_read` says whether a live member subscribes
    /// to the topic.
    pub fn plan(
        admin: &mut Admin,
        broker: &Broker,
        (group, topic): (&str, &str),
        only: Option<u32>,
        target: Target,
        is_read: bool,
    ) -> Result<Self> {
        let name = &broker.name;
        let address = broker.master().ok_or_else(|| {
            let text = format!("{name} has no master, and a slave takes no reset");
            Error::new(ErrorKind::Unreachable, text)
        })?;
        let method = match (target, only) {
            _ if address.is_proxy() && is_read => {
                return Err(Error::beyond_proxy(
                    "reset a running group; stop its members first, or give a name server's address",
                ));
            }
            _ if broker.is_static() && is_read => {
                let text = "a broker resets only the physical queues of a static topic; stop the group's members first";
                return Err(Error::new(ErrorKind::Other, text));
            }
            _ if address.is_proxy() || broker.is_static() => Method::Commit,
            _ if resets_on_broker(admin, address)? => Method::OnBroker,
            _ if !is_read => Method::Commit,
            (Target::First, None) => Method::Push(0),
            (Target::Last, None) => Method::Push(END_MS),
            // 4.9 picks any one of the messages of a millisecond, so we name the one before.
            (Target::Time(time_ms), None) => Method::Push((time_ms - 1).max(0)),
            _ => {
                let text = format!(
                    "the group is running, and {name} can then reset only a whole topic, to first, last or a time \
                     (it is 4.9, or is not known to have useServerSideResetOffset); stop the group's members first"
                );
                return Err(Error::new(ErrorKind::Other, text));
            }
        };
        let mut reset = Self {
            address: address.to_owned(),
            group: group.to_owned(),
            topic: topic.to_owned(),
            method,
            moves: Vec::new(),
        };
        let known = progress(admin, address, group, Some(topic))?;
        let known = BTreeMap::from_iter(known.iter().map(|it| (it.queue.id, it.committed)));
        for id in broker
            .queue_ids()
            .into_iter()
            .filter(|&id| only.is_none_or(|only| only == id))
        {
            let queue = Queue::new(topic, broker.name_in_queues(), id);
            // 4.9 leaves out a topic to which the group's members do not subscribe.
            let from = match known.get(&id) {
                Some(&from) => from,
                None => admin.stored_offset(address, group, &queue)?,
            };
            let held = admin.held(address, &queue)?;
            reset.moves.push(Move {
                to: reset.find(admin, &queue, &held, target)?,
                queue,
                held,
                from,
                is_done: false,
            });
        }
        Ok(reset)
    }

    /// How it is carried out.
    pub fn method(&self) -> Method {
        self.method
    }

    /// One for each queue, in order.
    pub fn moves(&self) -> &[Move] {
        &self.moves
    }

    /// Makes the change. After an error, the moves say which were made.
    pub fn apply(&mut self, admin: &mut Admin) -> Result<()> {
        match self.method {
            Method::OnBroker => self.assign(admin),
            Method::Commit => self.commit(admin),
            Method::Push(time_ms) => self.push(admin, time_ms),
        }
    }

    fn find(
        &self,
        admin: &mut Admin,
        queue: &Queue,
        held: &Range<u64>,
        target: Target,
    ) -> Result<u64> {
        match target {
            Target::First => Ok(held.start),
            Target::Last => Ok(held.end),
            Target::Offset(offset) if (held.start..=held.end).contains(&offset) => Ok(offset),
            Target::Offset(offset) => {
                let cause = format!("{queue} takes offsets {} to {}", held.start, held.end);
                Err(Error::invalid("offset", &offset.to_string(), cause))
            }
            Target::Time(_) if held.is_empty() => Ok(held.end),
            Target::Time(time_ms) => {
                if !matches!(self.method, Method::Push(_)) {
                    // Not in the group's name: our pull could take the notice of an earlier reset.
                    match admin.offset_at(&self.address, TOOLS_GROUP, queue, held.clone(), time_ms)
                    {
                        Err(error) if error.kind() == ErrorKind::Denied => {}
                        exact => return exact,
                    }
                }
                // The broker's own answer may repeat a few older messages, and skips none.
                let offset = admin.offset_before(&self.address, queue, time_ms)?;
                Ok(offset.clamp(held.start, held.end))
            }
        }
    }

    fn assign(&mut self, admin: &mut Admin) -> Result<()> {
        for index in 0..self.moves.len() {
            let Move { queue, to, .. } = &self.moves[index];
            let place = [
                ("queueId", &*queue.id.to_string()),
                ("offset", &to.to_string()),
            ];
            let mut answer = self.request(admin, 0, &place)?;
            if answer.reply.code == response::GROUP_NOT_FOUND {
                admin.check_access(&self.address, &self.group, &self.topic)?;
                answer = self.request(admin, 0, &place)?;
            }
            answer.success()?;
            self.moves[index].is_done = true;
        }
        Ok(())
    }

    fn commit(&mut self, admin: &mut Admin) -> Result<()> {
        let (address, group) = (&self.address, &*self.group);
        for change in &mut self.moves {
            let mut committed = admin.commit(address, group, &change.queue, change.to);
            if matches!(&committed, Err(error) if error.kind() == ErrorKind::NotFound) {
                admin.check_access(address, group, &self.topic)?;
                committed = admin.commit(address, group, &change.queue, change.to);
            }
            committed?;
            if admin.stored_offset(address, group, &change.queue)? != Some(change.to) {
                let why = match change.queue.broker == address.broker() {
                    true => "",
                    false => "; a static topic's queue cannot go back to before its last move",
                };
                let text = format!("{} did not keep its new offset{why}", change.queue);
                return Err(Error::new(ErrorKind::Other, text));
            }
            change.is_done = true;
        }
        let view = admin.group(address, group)?;
        if view.subscriptions.iter().any(|it| it.topic == self.topic) {
            let text = "a member joined meanwhile, and may overwrite the new offsets";
            return Err(Error::new(ErrorKind::Other, text));
        }
        Ok(())
    }

    fn push(&mut self, admin: &mut Admin, time_ms: i64) -> Result<()> {
        // The broker refuses the whole topic if one queue has no offset.
        for change in self.moves.iter().filter(|it| it.from.is_none()) {
            admin.commit(&self.address, &self.group, &change.queue, change.to)?;
        }
        let answer = self.request(admin, time_ms, &[])?;
        if answer.reply.code == response::CONSUMER_NOT_ONLINE {
            self.method = Method::Commit;
            return self.commit(admin);
        }
        for pair in items(&json_of(answer)?["offsetTable"]) {
            let is_it = |it: &&mut Move| pair[0]["queueId"] == it.queue.id;
            if let (Some(change), Some(to)) = (self.moves.iter_mut().find(is_it), pair[1].as_u64())
            {
                (change.to, change.is_done) = (to.max(change.held.start), true);
            }
        }
        match self.moves.iter().find(|it| !it.is_done) {
            None => Ok(()),
            Some(Move { queue, .. }) => {
                let text = format!(
                    "the broker left out {queue}, which is not writable; stop the group to reset it"
                );
                Err(Error::new(ErrorKind::Other, text))
            }
        }
    }

    fn request(&self, admin: &mut Admin, time_ms: i64, more: &[(&str, &str)]) -> Result<Response> {
        let fields = [
            ("topic", &*admin.access().topic(&self.topic)?),
            ("group", &admin.access().group(&self.group)?),
            ("timestamp", &time_ms.to_string()),
            ("isForce", "true"),
        ];
        admin.call_raw(&self.address, code::RESET, &[&fields, more].concat())
    }
}

/// A broker that does not would ignore the queue and the offset in our request, and move every queue
/// to the request's time. The other methods work on either kind, so they serve if we may not ask.
fn resets_on_broker(admin: &mut Admin, broker: &Endpoint) -> Result<bool> {
    match admin.switch(broker, "useServerSideResetOffset") {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(false),
        answer => Ok(answer? == Some(true)),
    }
}
