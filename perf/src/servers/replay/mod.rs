//! A name server and broker in one pinned thread, which answers from prebuilt bytes and stores nothing.

mod frame;
mod records;
mod requests;
mod sockets;
mod stream;
mod topic;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::{Sender, channel};

use anyhow::{Context, Result};
use mio::net::TcpListener;
use mio::{Poll, Waker};

use super::{Schedule, Shape};
use crate::process::Job;
use crate::system;
use requests::State;
use sockets::{Feed, Order, Server, WAKER};
use topic::Topic;

/// The harness's handle on the server.
pub(crate) struct Replay {
    address: SocketAddr,
    orders: Sender<Order>,
    waker: Waker,
    jobs_given: u32,
}

impl Replay {
    pub(crate) fn start(cpu: usize) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = listener.local_addr()?;
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKER)?;
        let (orders, inbox) = channel();
        let mut server = Server::new(poll, listener, State::default())?;
        std::thread::spawn(move || {
            if let Err(error) = system::pin_this_thread(cpu).and_then(|()| server.run(&inbox)) {
                eprintln!("the replay server stopped: {error:#}");
            }
        });
        Ok(Self {
            address,
            orders,
            waker,
            jobs_given: 0,
        })
    }

    /// Runs `order` on the server's thread, and waits for it.
    fn order(&self, order: impl FnOnce(&mut Server) + Send + 'static) -> Result<()> {
        let (done, finished) = channel();
        let order = move |server: &mut Server| {
            order(server);
            let _ = done.send(());
        };
        let sent = self.orders.send(Box::new(order)).ok();
        self.waker.wake()?;
        sent.and_then(|()| finished.recv().ok())
            .context("the replay server has stopped")
    }

    fn add(&self, name: &str, shape: Shape, broker: SocketAddr) -> Result<()> {
        let (name, topic) = (name.to_owned(), Topic::new(name, shape, broker)?);
        self.order(move |server| drop(server.state.topics.insert(name, topic)))
    }

    /// Makes a topic that is no job's own.
    pub(crate) fn add_backlog(&self, topic: &str, shape: Shape) -> Result<()> {
        self.add(topic, shape, self.address)
    }

    /// A job for all of a new topic.
    pub(crate) fn backlog(&mut self, shape: Shape) -> Result<Job> {
        self.jobs_given += 1;
        let topic = format!("canned{:04}", self.jobs_given);
        self.add_backlog(&topic, shape)?;
        let (group, messages) = (
            format!("group{:05}", self.jobs_given),
            shape.depth() * shape.queues,
        );
        Ok(Job::new(
            self.address.to_string(),
            topic,
            group,
            0..messages,
            shape.content,
        ))
    }

    /// Acts only as the name server for `topic`, and gives that name server's address.
    pub(crate) fn redirect(&self, topic: &str, shape: Shape, broker: SocketAddr) -> Result<String> {
        self.add(topic, shape, broker)?;
        Ok(self.address.to_string())
    }

    /// Starts to add timed messages at `rate` a second, taking the queues in turn.
    pub(crate) fn feed(&self, topic: &str, messages: u32, rate: u32) -> Result<()> {
        self.start_feed(topic, messages, rate, false)
    }

    /// As `feed`, but it waits for a client that is held up, so that no two messages come together.
    pub(crate) fn feed_alone(&self, topic: &str, messages: u32, rate: u32) -> Result<()> {
        self.start_feed(topic, messages, rate, true)
    }

    fn start_feed(&self, topic: &str, messages: u32, rate: u32, is_lone: bool) -> Result<()> {
        let topic = topic.to_owned();
        self.order(move |server| {
            let schedule = Schedule::starting_now(rate);
            server.feed = Some(Feed {
                topic,
                schedule,
                pending: 0..messages,
                is_lone,
            });
        })
    }

    /// Adds a timed message to each queue, and another without a wake-up when the next pull parks.
    pub(crate) fn miss_wake_ups(&self, topic: &str) -> Result<()> {
        let topic = topic.to_owned();
        self.order(move |server| {
            if let Some(topic) = server.state.topics.get_mut(&topic) {
                topic.provoke_missed_wake_ups(&mut server.state.woken);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use ringpull_core::unstable::wire::{Records, Request, Subscription};

    use super::*;
    use crate::body::{Content, digits};
    use crate::connection::{Answer, Connection};

    fn serve(messages: u32) -> (Replay, String, Connection) {
        serve_shape(Shape::of(2, messages))
    }

    fn serve_shape(shape: Shape) -> (Replay, String, Connection) {
        let mut replay = Replay::start(system::client_and_server_cpus().unwrap().1).unwrap();
        let job = replay.backlog(shape).unwrap();
        let connection = Connection::open(replay.address).unwrap();
        (replay, job.topic, connection)
    }

    fn pull(
        connection: &mut Connection,
        topic: &str,
        queue_id: i32,
        offset: u64,
        hold_ms: u32,
    ) -> Answer {
        let subscription = Subscription {
            topic,
            expression: "*",
            sql: false,
            version: 0,
        };
        let (group, max_messages) = ("group", 1024);
        let request = Request::Pull {
            group,
            subscription,
            queue_id,
            offset,
            max_messages,
            hold_ms,
        };
        connection.call(request).unwrap()
    }

    #[test]
    fn patched_records_are_what_a_broker_would_have_stored() {
        let (_replay, topic, mut connection) = serve(4_000_000);
        let answer = pull(&mut connection, &topic, 1, 1_234_567, 0);
        assert_eq!(answer.reply.next_offset, Some(1_234_599));
        assert_eq!(Records::new(&answer.body).count(), 32);
        for (offset, record) in (1_234_567..).zip(Records::new(&answer.body)) {
            let record = record.unwrap();
            assert_eq!((record.queue_id(), record.queue_offset()), (1, offset));
            assert_eq!(record.body()[..8], digits(offset as u32 * 2 + 1));
            assert!(record.crc_is_valid());
        }
    }

    #[test]
    fn a_tagged_topic_gives_every_tenth_offset() {
        let (_replay, topic, mut connection) = serve_shape(Shape {
            content: Content::Tagged,
            ..Shape::of(2, 80)
        });
        let answer = pull(&mut connection, &topic, 1, 15, 0);
        assert_eq!(answer.reply.next_offset, Some(330));
        let offsets = Records::new(&answer.body).map(|record| record.unwrap().queue_offset());
        assert!(offsets.eq((19..330).step_by(10)));
        let rest = pull(&mut connection, &topic, 1, 330, 0);
        assert_eq!(rest.reply.next_offset, Some(400));
        assert_eq!(Records::new(&rest.body).count(), 7);
    }

    #[test]
    fn pulls_outside_the_backlog_get_a_brokers_codes() {
        let (_replay, topic, mut connection) = serve(20);
        for (queue, offset, code) in [(0, 10, 19), (0, 11, 21), (-1, 0, 29), (2, 0, 29)] {
            assert_eq!(
                pull(&mut connection, &topic, queue, offset, 0).reply.code,
                code
            );
        }
        assert_eq!(pull(&mut connection, "other", 0, 0, 0).reply.code, 17);
    }

    #[test]
    fn a_message_without_a_wake_up_is_found_by_the_sweep() {
        let (replay, topic, mut connection) = serve(0);
        replay.miss_wake_ups(&topic).unwrap();
        assert_eq!(pull(&mut connection, &topic, 0, 1, 0).reply.code, 19);
        let answer = pull(&mut connection, &topic, 0, 1, 30_000);
        let record = Records::new(&answer.body).next().unwrap().unwrap();
        assert!(record.crc_is_valid());
        let sent_ns = i64::from_be_bytes(record.body()[8..16].try_into().unwrap());
        assert!(crate::contestant::now_ns() - sent_ns > 900_000_000);
    }
}
