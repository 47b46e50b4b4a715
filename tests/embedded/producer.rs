//! What a real broker makes of the sends that no example firmware has. The producer runs on the host.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use ringpull_core::bare::{
    Closed, Network, NewMessage, Producer, ProducerConfig, ProducerMemory, SendFault,
};
use ringpull_tests::{Cluster, PATIENCE, wait_for, wait_until};

#[derive(Default)]
struct Sockets(HashMap<usize, TcpStream>);

impl Network for Sockets {
    fn connect(&mut self, link: usize, address: &str) -> Result<(), Closed> {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nonblocking(true).unwrap();
        self.0.insert(link, stream);
        Ok(())
    }

    fn read(&mut self, link: usize, buffer: &mut [u8]) -> Result<usize, Closed> {
        match (&self.0[&link]).read(buffer) {
            Ok(count @ 1..) => Ok(count),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            _ => Err(Closed),
        }
    }

    fn write(&mut self, link: usize, bytes: &[u8]) -> Result<usize, Closed> {
        (&self.0[&link]).write(bytes).or(Err(Closed))
    }

    fn close(&mut self, link: usize) {
        self.0.remove(&link);
    }
}

pub(crate) fn publish_from_the_host(cluster: &Cluster) {
    let (name_server, began) = (cluster.name_server(), Instant::now());
    let name_servers = [&*name_server];
    // A broker that has just started is slow, and a second attempt would store a second message.
    let config = ProducerConfig::new(&name_servers, 1)
        .request_timeout_ms(60_000)
        .send_timeout_ms(60_000);
    let (mut memory, mut sockets) = (<ProducerMemory>::new(), Sockets::default());
    let mut producer = Producer::new(&mut memory, config, 0).unwrap();
    let now_ms = || began.elapsed().as_millis() as u64;
    let mut publish = |message: NewMessage<'_>| {
        producer.send(now_ms(), &message).unwrap();
        let result = wait_for("a result", PATIENCE, || {
            let mut result = None;
            producer.poll(now_ms(), &mut sockets, |_, ended| result = Some(ended));
            result
        });
        result.map_err(|error| (error.cause, error.may_be_stored))
    };

    let missing = Err((SendFault::TopicMissing, false));
    assert_eq!(publish(NewMessage::new("nowhere", b"1")), missing);

    let topic = cluster.topic("readings", 1);
    let (reading, queue) = (NewMessage::new(&topic, b"21.5"), &cluster.queues(&topic)[0]);
    publish(reading.delay_level(1).properties(&[("unit", "°C")])).unwrap();
    wait_until("the delayed message", PATIENCE, || {
        cluster.end_offset(queue) == 1
    });
    let stored = &cluster.records(queue)[0].properties;
    assert_eq!((&*stored["unit"], &*stored["REAL_TOPIC"]), ("°C", &*topic));

    // The producer still has the route, and this broker makes topics for those who ask.
    cluster.delete_topic(&topic);
    assert_eq!(publish(reading), missing);
    println!("producer: a delay and properties arrive, and no topic is made");
}
