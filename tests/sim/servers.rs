//! The model's servers: what is published to them, and what members ask of them.

use std::net::SocketAddr;

use ringpull_mock::Message;
use ringpull_mock::model::{Frame, Model, ServerId, code};

use crate::audit::Envelope;
use crate::ledger::Content;
use crate::network::describe;
use crate::plan::pick;
use crate::queue::Queue;
use crate::world::{GROUP, Micros, RETRY_TOPIC, TOPIC, World, trace};

pub(crate) const BROKERS: [&str; 3] = ["broker-a", "broker-b", "broker-c"];
pub(crate) const NAME_SERVERS: usize = 2;
/// With the other properties this fits the limit of 32,767 bytes, and a retry copy does not.
const BULK_BYTES: usize = 32_700;

/// How every request of one code is answered, until `times` runs out.
pub(crate) struct Refusal {
    pub(crate) request: i32,
    pub(crate) reply: Frame,
    pub(crate) times: u32,
}

pub(crate) fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

impl World {
    /// `servers` becomes the name servers, then the brokers, with the master of the first in front.
    pub(crate) fn build_cluster(&mut self) {
        for port in 1..=NAME_SERVERS as u16 {
            self.servers.push(match self.plan.has_proxy && port == 1 {
                true => self.model.add_proxy(address(port)),
                false => self.model.add_name_server(address(port)),
            });
        }
        (0..self.plan.brokers).for_each(|broker| self.start_master(broker));
        if self.plan.has_slave {
            self.servers
                .push(self.model.add_broker(BROKERS[0], 1, address(20)));
        }
        self.make_topic();
        if self.plan.retry_queues != 1 {
            self.set_retry_queues(self.plan.retry_queues);
        }
    }

    pub(crate) fn start_master(&mut self, broker: usize) {
        let at = address(10 + broker as u16);
        self.servers
            .push(self.model.add_broker(BROKERS[broker], 0, at));
    }

    /// Gives every broker the topic as the plan has it.
    pub(crate) fn make_topic(&mut self) {
        let config = self.plan.topic_config();
        self.model.configure_topic(TOPIC, config).unwrap();
    }

    /// The broker whose master `server` is.
    pub(crate) fn broker_led_by(&self, server: ServerId) -> Option<usize> {
        BROKERS
            .iter()
            .position(|name| self.model.master(name) == Some(server))
    }

    /// The topic's queues. While it is deleted there are none.
    pub(crate) fn queues(&self) -> Vec<Queue> {
        self.queues_of(TOPIC)
    }

    /// The queues of the topic and of the retry topic.
    pub(crate) fn all_queues(&self) -> Vec<Queue> {
        [self.queues(), self.queues_of(RETRY_TOPIC)].concat()
    }

    fn queues_of(&self, topic: &str) -> Vec<Queue> {
        let ids = self.model.end_offsets(topic).into_keys();
        ids.map(|id| Queue::new(topic, &id)).collect()
    }

    pub(crate) fn end_of(&self, queue: Queue) -> u64 {
        let ends = self.model.end_offsets(queue.topic());
        ends.get(&queue.into()).copied().unwrap_or(0)
    }

    /// The group's offset on the master.
    pub(crate) fn stored(&self, queue: Queue) -> Option<u64> {
        self.model.committed(GROUP, queue.topic(), &queue.into())
    }

    /// Gives two queues several messages each.
    pub(crate) fn publish_burst(&mut self) {
        for _ in 0..2 {
            if let Some(queue) = self.rng.choice(self.queues()) {
                (0..self.rng.usize(1..16)).for_each(|_| self.publish(queue));
            }
        }
    }

    /// Gives each queue a few messages, or more than it is likely to have had, or none.
    pub(crate) fn publish_everywhere(&mut self) {
        for queue in self.queues() {
            (0..pick(&mut self.rng, &[0, 1, 4, 20])).for_each(|_| self.publish(queue));
        }
    }

    pub(crate) fn publish(&mut self, queue: Queue) {
        let mut body = (self.ledger.published.len() as u64).to_be_bytes().to_vec();
        body.resize(self.rng.usize(8..=self.plan.max_body), b'.');
        // "Aa" and "BB" have one hash, so only the client can tell them apart.
        let (tag, key) = (
            pick(&mut self.rng, &["Aa", "Aa", "BB", "other"]),
            self.rng.char('a'..='d'),
        );
        let mut message = Message::new(body)
            .with_tag(tag)
            .with_property("__SHARDINGKEY", &key.to_string())
            .with_keys(&self.rng.lowercase().to_string());
        let is_bulky = self.happens(self.plan.bulky_rate);
        if is_bulky {
            message = message.with_property("bulk", &".".repeat(BULK_BYTES));
        }
        let offset = self
            .model
            .publish_to(TOPIC, &queue.into(), &message, self.now_ms())
            .unwrap();
        trace!(self, "publish {queue} @{offset} {tag} {key}");
        let content = Content {
            key,
            is_wanted: !self.plan.is_filtered || tag == "Aa",
            is_bulky,
        };
        self.ledger.publish(queue, offset, content, self.now);
    }

    /// The process whose lock on `queue` the broker honours.
    pub(crate) fn lock_holder(&self, queue: Queue) -> Option<usize> {
        let lock = self.model.lock(GROUP, queue.topic(), &queue.into())?;
        let holder = self
            .processes
            .iter()
            .rposition(|process| process.client_id == lock.client_id);
        holder.filter(|_| self.now_ms() <= lock.expires_ms)
    }

    /// The queues whose stored offset is not at their end.
    pub(crate) fn lagging(&self) -> Vec<String> {
        let mut lagging = Vec::new();
        for queue in self.all_queues() {
            let on_disk = |&process: &usize| {
                let mut offsets = self.disks[self.processes[process].host].iter();
                offsets.find_map(|(at, &offset)| (Queue::of(at) == queue).then_some(offset))
            };
            let offsets = match self.plan.is_broadcast {
                true => self.running().iter().map(on_disk).collect(),
                false => vec![self.stored(queue)],
            };
            let end = self.end_of(queue);
            if let Some(stored) = offsets.iter().find(|stored| stored.unwrap_or(0) != end) {
                lagging.push(format!("{queue} is at {stored:?} of {end}"));
            }
        }
        lagging
    }

    pub(crate) fn serve(&mut self, socket: usize, bytes: &[u8], sent_at: Micros) {
        let state = &self.network.sockets[socket];
        let (process, is_abandoned, now_ms) =
            (state.process, state.is_closed_by_client, self.now_ms());
        let Some((connection, server)) = state
            .connection
            .and_then(|id| Some((id, self.model.server_of(id)?)))
        else {
            return;
        };
        trace!(self, "m{process} #{socket} > {}", describe(bytes));
        let request = Frame::decode(bytes).unwrap();
        if let Some(reply) = self.refuse(&request) {
            return self
                .model
                .send(connection, reply.answering(request.opaque), now_ms);
        }
        let mut led = self.broker_led_by(server);
        if let Some(name) = Model::addressee(&request).filter(|_| self.plan.has_proxy) {
            led = BROKERS.iter().position(|known| *known == name);
            // The proxy fails by itself if it cannot pass the request on.
            if !self.model.is_within_reach(&name) {
                return self.model.handle(connection, &request, now_ms);
            }
        }
        let from = Envelope {
            process,
            // Only the first broker has a slave.
            broker: led.unwrap_or(0),
            is_to_master: led.is_some(),
            sent_at,
            is_abandoned,
        };
        self.audit(from, &request, |world| {
            world.model.handle(connection, &request, now_ms)
        });
    }

    fn refuse(&mut self, request: &Frame) -> Option<Frame> {
        if let Some(refusal) = &mut self.refusal
            && refusal.request == request.code
            && refusal.times > 0
        {
            refusal.times -= 1;
            return Some(refusal.reply.clone());
        }
        let is_resend = matches!(request.code, code::SEND_BACK | code::SEND);
        let rate = self.weather.refusals * if is_resend { 10 } else { 1 };
        (!request.is_oneway() && self.strikes(rate))
            .then(|| match request.code {
                code::PULL => pick(
                    &mut self.rng,
                    &[
                        code::BUSY,
                        code::SUBSCRIPTION_NOT_FOUND,
                        code::SUBSCRIPTION_STALE,
                    ],
                ),
                code::COMMIT | code::QUERY_OFFSET | code::SEND_BACK | code::MEMBERS => {
                    code::SYSTEM_ERROR
                }
                _ => code::BUSY,
            })
            .map(Frame::new)
    }
}
