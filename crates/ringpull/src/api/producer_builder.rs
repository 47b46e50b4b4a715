//! A producer's settings, as users give them.

use std::fmt;
use std::time::Duration;

use ringpull_core::wire::Compression;

use super::builder::Builder;
use super::connection::connection_methods;
use super::producer::Producer;
use crate::base::config::Driver;
use crate::base::cpus::with_process_mask;
use crate::base::error::Error;
use crate::runtime::cluster::ClusterOptions;
use crate::runtime::producer::{ProducerOptions, launch_producer};
use crate::transport::connection::Dialer;

/// The settings of a [`Producer`]. They are checked together when it starts.
#[derive(Clone)]
#[must_use = "there is no producer until `start` is called"]
pub struct ProducerBuilder {
    options: ProducerOptions,
}

impl Producer {
    /// Begins the settings of a producer. [`Builder::producer`] begins them from a consumer's.
    pub fn builder() -> ProducerBuilder {
        let options = ProducerOptions::default();
        ProducerBuilder { options }
    }
}

impl Builder {
    /// Begins the settings of a producer with this builder's name servers, namespaces, credentials,
    /// TLS and driver. So one settings file serves both.
    pub fn producer(&self) -> ProducerBuilder {
        let options = ProducerOptions {
            cluster: self.options.cluster.clone(),
            dialer: self.options.hooks.dialer.clone(),
            driver: self.options.driver,
            ..ProducerOptions::default()
        };
        ProducerBuilder { options }
    }
}

impl ProducerBuilder {
    connection_methods!();

    fn connection(&mut self) -> (&mut ClusterOptions, &mut Dialer) {
        (&mut self.options.cluster, &mut self.options.dialer)
    }

    /// Creates a topic that is missing, with this many queues on each broker that has
    /// `autoCreateTopicEnable`. A broker gives at most its `defaultTopicQueueNums`, by default 8.
    /// Without this call a missing topic is an error.
    pub fn create_topics(mut self, queues: u8) -> Self {
        self.options.new_topic_queues = Some(queues);
        self
    }

    /// Compresses large bodies, on the thread that sends them. One that gets no smaller goes as it
    /// is. Java reads LZ4 and zstd from 4.9.4 on. By default nothing is compressed.
    pub fn compression(mut self, codec: Compression) -> Self {
        self.options.compression = Some(codec);
        self
    }

    /// The smallest body that is compressed. The default is 4 KiB, as in Java.
    pub fn compress_from(mut self, bytes: usize) -> Self {
        self.options.compress_from = bytes;
        self
    }

    /// The memory for messages that await their receipts. When it is used up, senders wait. The
    /// default is 16 MiB, the least 64 KiB.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.options.memory_budget = bytes;
        self
    }

    /// The largest body that is accepted, before compression. The default is 4 MiB, which is also that
    /// of a broker's `maxMessageSize`. The most is 128 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.options.max_message_size = bytes;
        self
    }

    /// For how long a message is tried, 30 s by default. An attempt that has begun is waited for.
    /// Time spent behind messages that are being stored does not count.
    pub fn send_timeout(mut self, timeout: Duration) -> Self {
        self.options.send_timeout = timeout;
        self
    }

    /// How long a broker may take to answer one attempt, 3 s by default, and 1 ms more for each KiB.
    /// A name server gets a third of it.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.options.request_timeout = timeout;
        self
    }

    /// How often a topic's route is asked for while it has messages, 30 s by default, as in Java.
    /// After a failure it is asked for within a second.
    pub fn route_refresh(mut self, interval: Duration) -> Self {
        self.options.route_refresh = interval;
        self
    }

    /// How the producer's thread waits for its sockets.
    pub fn driver(mut self, driver: Driver) -> Self {
        self.options.driver = driver;
        self
    }

    /// Checks the settings, and starts the producer's thread.
    ///
    /// It connects to nothing until there is a message, so async code may call it. Only a
    /// [`name_server_url`](Self::name_server_url) is fetched now, which takes up to 3 s. To find a wrong
    /// address or a missing topic at the start, ask for the topic's [`queues`](Producer::queues).
    pub fn start(self) -> Result<Producer, Error> {
        with_process_mask(|| launch_producer(self.options)).map(Producer::new)
    }
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder")
            .field("name_servers", &self.options.cluster.name_servers)
            .finish_non_exhaustive()
    }
}
