//! The model's servers: what is published to them, and what members ask of them.

use std::net::SocketAddr;

use ringpull_mock::model::{Frame, code};
use ringpull_mock::{Message, QueueId};

use crate::ledger::{Queue, id_of};
use crate::network::describe;
use crate::plan::pick;
use crate::world::{GROUP, RETRY_TOPIC, TOPIC, World, trace};

pub(crate) const BROKERS: [&str; 2] = ["broker-a", "broker-b"];
pub(crate) const NAME_SERVERS: usize = 2;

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
    /// `servers` becomes the name servers, then the masters, then the slave of the first.
    pub(crate) fn build_cluster(&mut self) {
        for port in 1..=NAME_SERVERS as u16 {
            self.servers.push(self.model.add_name_server(address(port)));
        }
        for (port, name) in (10..).zip(&BROKERS[..self.plan.brokers]) {
            self.servers
                .push(self.model.add_broker(name, 0, address(port)));
        }
        if self.plan.has_slave {
            self.servers
                .push(self.model.add_broker(BROKERS[0], 1, address(20)));
        }
        self.model
            .create_topic(TOPIC, self.plan.queues_per_broker)
            .unwrap();
    }

    pub(crate) fn queues(&self) -> Vec<Queue> {
        let ids = 0..self.plan.queues_per_broker;
        let of = |broker| {
            ids.clone().map(move |id| Queue {
                is_retry: false,
                broker,
                id,
            })
        };
        (0..self.plan.brokers).flat_map(of).collect()
    }

    pub(crate) fn publish(&mut self, queue: Queue) {
        let mut body = (self.ledger.published.len() as u64).to_be_bytes().to_vec();
        body.resize(self.rng.usize(8..=self.plan.max_body), b'.');
        // "Aa" and "BB" have one hash, so only the client can tell them apart.
        let (tag, key) = (
            pick(&mut self.rng, &["Aa", "Aa", "BB", "other"]),
            self.rng.char('a'..='d'),
        );
        let message = Message::new(body)
            .with_tag(tag)
            .with_property("__SHARDINGKEY", &key.to_string());
        let offset = self
            .model
            .publish_to(TOPIC, &queue.into(), &message, self.now_ms())
            .unwrap();
        trace!(self, "publish {queue} @{offset} {tag} {key}");
        self.ledger.publish(
            queue,
            offset,
            key,
            !self.plan.is_filtered || tag == "Aa",
            self.now,
        );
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
        for topic in [TOPIC, RETRY_TOPIC] {
            for (id, end) in self
                .model
                .end_offsets(topic)
                .into_iter()
                .filter(|(_, end)| *end > 0)
            {
                let on_disk = |host: usize| {
                    let mut offsets = self.disks[host].iter();
                    offsets
                        .find(|(at, _)| QueueId::new(at.broker(), at.id()) == id)
                        .map(|(_, at)| *at)
                };
                let stored = match self.plan.is_broadcast {
                    true => self
                        .running()
                        .iter()
                        .map(|&process| on_disk(self.processes[process].host))
                        .min()
                        .flatten(),
                    false => self.model.committed(GROUP, topic, &id),
                };
                if stored != Some(end) {
                    lagging.push(format!("{topic} {id:?} is at {stored:?} of {end}"));
                }
            }
        }
        lagging
    }

    pub(crate) fn serve(&mut self, socket: usize, bytes: &[u8]) {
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
        let index = self
            .servers
            .iter()
            .position(|&known| known == server)
            .unwrap();
        let broker = index.saturating_sub(NAME_SERVERS) % self.plan.brokers;
        match request.code {
            code::COMMIT => {
                let is_retry = request.field("topic") == Some(RETRY_TOPIC);
                let queue = Queue {
                    is_retry,
                    broker,
                    id: request.number("queueId").unwrap(),
                };
                self.ledger
                    .check_commit(0, queue, request.number("commitOffset").unwrap());
            }
            code::SEND_BACK => self
                .ledger
                .send_back(broker, request.number("offset").unwrap()),
            code::SEND => self.ledger.copy(id_of(&request.body)),
            _ => {}
        }
        let locked = match request.code {
            code::LOCK | code::UNLOCK if self.plan.takes_locks() => {
                Some(locked_queue(&request, broker))
            }
            _ => None,
        };
        let was_holder = locked.is_some_and(|queue| self.lock_holder(queue) == Some(process));
        self.model.handle(connection, &request, now_ms);
        match locked {
            Some(queue) if self.lock_holder(queue) == Some(process) && !is_abandoned => {
                self.ledger.grant(process, queue)
            }
            // The member gave up on this request long ago, and may have locked the queue again.
            Some(queue) if was_holder && is_abandoned => self.ledger.forget_lock(process, queue),
            Some(queue) if was_holder => self.ledger.check_unlock(process, queue),
            _ => {}
        }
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

fn locked_queue(request: &Frame, broker: usize) -> Queue {
    let body: serde_json::Value = request.json().unwrap();
    let [queue] = &body["mqSet"].as_array().unwrap()[..] else {
        panic!("the ledger follows one lock to a request: {body}");
    };
    let id = queue["queueId"].as_u64().unwrap() as u32;
    Queue {
        is_retry: queue["topic"] == RETRY_TOPIC,
        broker,
        id,
    }
}
