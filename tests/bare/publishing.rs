//! A device's producer.

use std::collections::{BTreeMap, BTreeSet};

use ringpull_core::bare::{
    NewMessage, Producer, ProducerConfig, ProducerMemory, Receipt, SendError, SendFault,
};
use ringpull_mock::model::ConnectionId;
use ringpull_tests::{numbered_body, sequence_of};

use crate::rig::{Fate, NAME_SERVER, Rig, TOPIC, Wires, address, rigs};

/// A producer with room for 8 messages and 2 brokers, in a cluster.
struct Sensor {
    rig: Rig,
    producer: Producer<'static>,
    links: BTreeMap<usize, Option<ConnectionId>>,
}

impl Sensor {
    fn new(rig: Rig) -> Self {
        let memory = Box::leak(Box::<ProducerMemory<256, 8, 2>>::default());
        let config = ProducerConfig::new(&[NAME_SERVER], 7);
        Self {
            producer: Producer::new(memory, config, rig.uptime()).unwrap(),
            links: BTreeMap::new(),
            rig,
        }
    }

    fn submit(&mut self, message: NewMessage<'_>) -> Result<(), SendFault> {
        let id = self.producer.send(self.rig.uptime(), &message);
        id.map(drop).map_err(|error| error.cause)
    }

    /// Polls only when asked to or when bytes wait, until every message has its result.
    fn finish(&mut self) -> Vec<Result<Receipt, SendError>> {
        let mut results = Vec::new();
        for _ in 0..100_000 {
            let (now, cluster, links) = (self.rig.uptime(), &mut self.rig.cluster, &mut self.links);
            let wires = &mut Wires { cluster, links };
            let due = self
                .producer
                .poll(now, wires, |_, result| results.push(result));
            if self.producer.pending() == 0 {
                return results;
            }
            cluster.carry_outputs();
            if !cluster.has_input(links) {
                assert_ne!(due, u64::MAX);
                cluster.now += due - now;
            }
        }
        panic!("no result");
    }

    fn publish(&mut self, message: NewMessage<'_>) -> Result<Receipt, (SendFault, bool)> {
        self.submit(message).unwrap();
        self.finish()[0].map_err(|error| (error.cause, error.may_be_stored))
    }
}

const READING: NewMessage<'_> = NewMessage::new(TOPIC, b"21.5");

#[test]
fn messages_are_stored_where_their_receipts_say_though_the_send_buffer_holds_only_two() {
    for mut sensor in rigs().map(Sensor::new) {
        for number in 0..8 {
            let body = numbered_body(number, 100);
            let message = NewMessage::new(TOPIC, &body)
                .tag("t")
                .properties(&[("unit", "°C")]);
            assert_eq!(sensor.submit(message), Ok(()));
        }
        assert_eq!(sensor.submit(READING), Err(SendFault::Backlog));
        let receipts = sensor.finish().into_iter().map(Result::unwrap);
        let places = BTreeSet::from_iter(receipts.map(|it| (it.queue_id, it.offset.unwrap())));
        let stored = sensor.rig.cluster.model.messages(TOPIC);
        assert_eq!(
            places,
            stored
                .iter()
                .map(|(queue, at, _)| (queue.id(), *at))
                .collect()
        );
        let ids = BTreeSet::from_iter(stored.iter().map(|(.., it)| it.property("UNIQ_KEY")));
        assert_eq!((places.len(), ids.len()), (8, 8));
        let (.., last) = &stored[7];
        assert_eq!((last.tag(), last.property("unit")), (Some("t"), Some("°C")));
    }
}

#[test]
fn keyed_messages_stay_in_order_while_requests_are_lost() {
    for mut sensor in rigs().map(Sensor::new) {
        let mut requests = 0;
        sensor.rig.cluster.intercept = Box::new(move |_| {
            requests += 1;
            if [3, 6].contains(&requests) {
                Fate::Drop
            } else {
                Fate::Pass
            }
        });
        for number in 0..8 {
            let body = numbered_body(number, 16);
            sensor
                .submit(NewMessage::new(TOPIC, &body).sharding_key("k"))
                .unwrap();
        }
        let results = sensor.finish();
        assert_eq!(
            results
                .iter()
                .filter(|it| it.unwrap().may_be_repeated)
                .count(),
            2
        );
        let stored = sensor.rig.cluster.model.messages(TOPIC);
        let numbers = stored
            .iter()
            .map(|(queue, _, it)| (queue.id(), sequence_of(it.body())));
        // Java's hash of "k" is 107.
        assert!(numbers.eq((0..8).map(|number| (107 % 4, number))));
    }
}

#[test]
fn a_broker_that_is_down_is_passed_over_and_then_followed_to_its_new_address() {
    let mut sensor = Sensor::new(Rig::new(0));
    let (model, a) = (&mut sensor.rig.cluster.model, sensor.rig.broker);
    let b = model.add_broker("broker-b", 0, address(10921));
    model.create_topic(TOPIC, 4).unwrap();
    sensor.publish(READING).unwrap();
    for down in [a, b] {
        sensor.rig.cluster.model.crash(down, sensor.rig.cluster.now);
        for _ in 0..8 {
            sensor.publish(READING).unwrap();
        }
        if down == a {
            sensor.rig.cluster.model.start(a, address(20911));
        }
    }
}

#[test]
fn an_error_names_its_cause_and_says_whether_the_message_may_be_stored() {
    let mut sensor = Sensor::new(Rig::new(0));
    let too_long = NewMessage::new(TOPIC, &[1; 256 - 41]);
    assert_eq!(sensor.submit(too_long), Err(SendFault::TooSmall("MESSAGE")));
    let long_name = "t".repeat(65);
    let misnamed = NewMessage::new(&long_name, b"1");
    assert_eq!(sensor.submit(misnamed), Err(SendFault::TooSmall("NAME")));
    for topic in ["a", "b", "c"] {
        let missing = NewMessage::new(topic, b"1");
        assert_eq!(
            sensor.publish(missing),
            Err((SendFault::TopicMissing, false))
        );
    }
    // The largest message fits the smallest send buffer that the memory allows.
    sensor
        .rig
        .cluster
        .model
        .create_topic(&long_name[1..], 1)
        .unwrap();
    let memory = Box::leak(Box::<ProducerMemory<256, 1, 1, 1, 64, 524>>::default());
    let config = ProducerConfig::new(&[NAME_SERVER], 7).wall_clock_ms(1_800_000_000_000);
    let mut other = Sensor::new(sensor.rig);
    other.producer = Producer::new(memory, config, 0).unwrap();
    other
        .publish(NewMessage::new(&long_name[1..], &[1; 256 - 42]))
        .unwrap();

    let mut sensor = Sensor::new(Rig::new(0));
    sensor.publish(READING).unwrap();
    sensor.rig.cluster.intercept = Box::new(|_| Fate::Drop);
    assert_eq!(sensor.publish(READING), Err((SendFault::NoAnswer, true)));
    sensor.rig.cluster.takes_writes = false;
    assert_eq!(sensor.publish(READING), Err((SendFault::NoAnswer, false)));
}

#[test]
fn a_deleted_topic_is_not_made_again() {
    let mut sensor = Sensor::new(Rig::new(0));
    sensor.publish(READING).unwrap();
    sensor.rig.cluster.model.delete_topic(TOPIC);
    assert_eq!(
        sensor.publish(READING),
        Err((SendFault::TopicMissing, false))
    );
    assert!(
        sensor
            .rig
            .cluster
            .model
            .topic_config("broker-a", TOPIC)
            .is_none()
    );
}
