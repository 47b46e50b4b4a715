//! One broker with a topic `T` of one queue, on a clock that jumps between deadlines.

use std::net::SocketAddr;

use ringpull_mock::{
    Frame, Message, QueueId,
    model::{ConnectionId, GroupConfig, Model, Output, ServerId, Settings},
};

pub(crate) struct Rig {
    pub model: Model,
    pub now_ms: u64,
    pub broker: ServerId,
    pub client: ConnectionId,
    pub queue: QueueId,
}

pub(crate) fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

impl Rig {
    pub(crate) fn new() -> Self {
        let mut model = Model::new(Settings::default());
        let broker = model.add_broker("broker-a", 0, address(1));
        model.create_topic("T", 1).unwrap();
        Self {
            client: model.connect(address(1), 1_000).unwrap(),
            queue: QueueId::new("broker-a", 0),
            now_ms: 1_000,
            model,
            broker,
        }
    }

    pub(crate) fn connect(&mut self, port: u16) -> ConnectionId {
        self.model.connect(address(port), self.now_ms).unwrap()
    }

    pub(crate) fn publish(&mut self, tags: &[&str]) {
        for tag in tags {
            let message = Message::new("body").with_tag(tag);
            self.model.publish("T", &message, self.now_ms).unwrap();
        }
    }

    /// Sends a request, and returns all that the servers then write, to anyone.
    pub(crate) fn tell(&mut self, from: ConnectionId, request: Frame) -> Vec<Frame> {
        let bytes = request.encode(true).unwrap();
        self.model.receive(from, &bytes, self.now_ms);
        self.written()
    }

    pub(crate) fn call_on(&mut self, from: ConnectionId, request: Frame) -> Frame {
        let mut written = self.tell(from, request).into_iter();
        written.find(Frame::is_response).expect("no reply")
    }

    pub(crate) fn call(&mut self, request: Frame) -> Frame {
        self.call_on(self.client, request)
    }

    pub(crate) fn hold(&mut self, request: Frame) {
        assert_eq!(self.tell(self.client, request), []);
    }

    pub(crate) fn written(&mut self) -> Vec<Frame> {
        let outputs = std::iter::from_fn(|| self.model.poll_output());
        let frame = |output| match output {
            Output::Send(_, bytes) => Some(Frame::decode(&bytes).unwrap()),
            Output::Close(_) => None,
        };
        outputs.filter_map(frame).collect()
    }

    pub(crate) fn run_until(&mut self, end_ms: u64) -> Vec<Frame> {
        while let Some(due_ms) = self.model.next_deadline().filter(|&due| due <= end_ms) {
            self.model.tick(due_ms);
        }
        self.now_ms = end_ms;
        self.written()
    }

    pub(crate) fn ends(&self, topic: &str) -> Vec<u64> {
        self.model.end_offsets(topic).into_values().collect()
    }

    pub(crate) fn set_retry_queues(&mut self, retry_queue_nums: u32) {
        let config = GroupConfig {
            retry_queue_nums,
            ..GroupConfig::default()
        };
        self.model.configure_group("g", config).unwrap();
    }

    pub(crate) fn committed(&self) -> Option<u64> {
        self.model.committed("g", "T", &self.queue)
    }

    pub(crate) fn reset(&mut self, offset: u64) {
        let (queue, now_ms) = (&self.queue, self.now_ms);
        let done = self.model.reset_offset("g", "T", queue, offset, now_ms);
        done.unwrap();
    }
}
