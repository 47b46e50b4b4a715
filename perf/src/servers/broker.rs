//! The real Apache broker: starting it, filling it, and placing a group on its backlog.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringpull_core::unstable::wire::{
    Envelope, Format, FrameWriter, Head, Properties, Records, Request, Subscription, code,
    encode_batch_entry,
};
use serde_json::json;
use tempfile::TempDir;

use super::{BROKER_NAME, DEFAULT_CAP, Schedule, Shape};
use crate::body::{PROPERTIES, body};
use crate::connection::Connection;
use crate::contestant::now_ns;
use crate::process::{Job, PATIENCE};
use crate::system;

const UPDATE_CONFIG: i32 = 25;
const SET_MODE: i32 = 401;
const OWN_GROUP: &str = "harness";

fn cluster(folder: Option<&Path>, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(system::root().join("tests/rocketmq/cluster"));
    if let Some(folder) = folder {
        command.arg("--dir").arg(folder);
    }
    let output = command
        .args(arguments)
        .output()
        .context("cannot run the cluster's launcher")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// What a cluster has beside a name server and a broker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setup {
    Plain,
    /// The timers that POP needs. They take CPU time at rest, so no other workload has them.
    Timers,
    /// Apache's proxy, through which every job then goes.
    Proxy,
}

pub(crate) fn fetch_jars(setup: Setup) -> Result<()> {
    cluster(None, &["classpath"])?;
    if setup == Setup::Proxy {
        cluster(None, &["classpath", "--proxy"])?;
    }
    Ok(())
}

/// Polls until `condition` holds, or patience runs out.
fn eventually(mut condition: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + PATIENCE;
    while !condition()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        sleep(Duration::from_millis(5));
    }
    Ok(true)
}

fn send<'a>(topic: &'a str, queue_id: u32, body: &'a [u8], batch: bool) -> Request<'a> {
    let properties = Properties::new(if batch { &[] } else { PROPERTIES });
    let (group, born_ms) = (OWN_GROUP, now_ns() / 1_000_000);
    Request::Send {
        group,
        topic,
        queue_id,
        sys_flag: 0,
        born_ms,
        flag: 0,
        properties,
        body,
        batch,
    }
}

/// A name server and one broker, which end when this is dropped.
pub(crate) struct Broker {
    folder: TempDir,
    pub(crate) setup: Setup,
    name_server: SocketAddr,
    /// The address and the process of Apache's proxy.
    proxy: Option<(SocketAddr, u32)>,
    pub(crate) address: SocketAddr,
    pub(crate) pid: u32,
    cap: u32,
    /// The topics that runs share, by queues, body size and stride.
    backlogs: HashMap<(u32, usize, u32), String>,
    names_given: u32,
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = cluster(Some(self.folder.path()), &["down"]) {
            eprintln!("cannot stop the broker: {error:#}");
        }
    }
}

impl Broker {
    pub(crate) fn start(setup: Setup) -> Result<Self> {
        eprintln!("starting the broker");
        let folder = tempfile::tempdir()?;
        let owner = format!("--owner={}", std::process::id());
        let more = match setup {
            Setup::Plain => "--tls=permissive",
            Setup::Timers => "--set=timerWheelEnable=true",
            Setup::Proxy => "--proxy",
        };
        cluster(Some(folder.path()), &["up", "--bench", more, &owner])?;
        let status = cluster(Some(folder.path()), &["status"])?;
        let find = |server: &str| -> Option<(SocketAddr, u32)> {
            let line = status.lines().find_map(|line| line.strip_prefix(server))?;
            let (address, pid) = line.trim().split_once(' ')?;
            address.parse().ok().zip(pid.parse().ok())
        };
        let servers = find("namesrv").zip(find(BROKER_NAME));
        let ((name_server, _), (address, pid)) = servers.with_context(|| status.clone())?;
        let backlogs = HashMap::new();
        Ok(Self {
            folder,
            setup,
            proxy: find("proxy"),
            name_server,
            address,
            pid,
            cap: DEFAULT_CAP,
            backlogs,
            names_given: 0,
        })
    }

    pub(crate) fn is_alive(&self) -> bool {
        Connection::open(self.address).is_ok()
    }

    /// The process that contestants talk to.
    pub(crate) fn front(&self) -> u32 {
        self.proxy.map_or(self.pid, |(_, pid)| pid)
    }

    /// The time of the broker's compiler, and the proxy's.
    pub(crate) fn jit_time(&self) -> Duration {
        let proxy = self.proxy.map(|(_, pid)| system::jit_time(pid));
        system::jit_time(self.pid) + proxy.unwrap_or_default()
    }

    pub(crate) fn set_to_pop(&self, job: &Job) -> Result<()> {
        let mode = json!({
            "topic": job.topic, "consumerGroup": job.group, "mode": "POP", "popShareQueueNum": 0,
        });
        self.call(SET_MODE, &mode.to_string())
    }

    /// Makes the kernel write the store out now, and not during somebody's turn.
    pub(crate) fn sync(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(std::fs::File::open(
            self.folder.path(),
        )?)?)
    }

    /// Its CPU time, less its compiler's.
    pub(crate) fn serving_time(&self) -> Result<Duration> {
        Ok(system::cpu_time(self.pid)?.saturating_sub(system::jit_time(self.pid)))
    }

    fn new_name(&mut self, kind: &str) -> String {
        self.names_given += 1;
        format!("{kind}{:05}", self.names_given)
    }

    fn call(&self, code: i32, body: &str) -> Result<()> {
        let mut frame = Vec::new();
        let mut writer = FrameWriter::new(&mut frame, Head::request(Format::Binary, code, 0));
        writer.body(body.as_bytes());
        writer.finish()?;
        let mut broker = Connection::open(self.address)?;
        broker.send(&frame)?;
        broker.receive()?.success().map(drop)
    }

    /// A job for the last `messages` of a backlog, which is filled only the first time.
    pub(crate) fn tail(&mut self, shape: Shape, messages: u32) -> Result<Job> {
        let key = (shape.queues, shape.body, shape.content.stride());
        if !self.backlogs.contains_key(&key) {
            let topic = self.fill(shape)?;
            self.backlogs.insert(key, topic);
        }
        let topic = self.backlogs[&key].clone();
        self.set_cap(&topic, shape.cap)?;
        let skipped = shape.depth().saturating_sub(messages / shape.queues);
        self.new_group(
            &topic,
            shape,
            skipped * shape.queues..shape.depth() * shape.queues,
        )
    }

    /// A job for all of a new topic.
    pub(crate) fn fresh_backlog(&mut self, shape: Shape) -> Result<Job> {
        let topic = self.fill(shape)?;
        self.new_group(&topic, shape, 0..shape.depth() * shape.queues)
    }

    /// A job for a new group, whose stored offsets lie at the first of `messages`.
    pub(crate) fn new_group(
        &mut self,
        topic: &str,
        shape: Shape,
        messages: Range<u32>,
    ) -> Result<Job> {
        let group = self.new_name("group");
        self.call(
            code::request::CREATE_GROUP,
            &format!(r#"{{"groupName":"{group}"}}"#),
        )?;
        let mut broker = Connection::open(self.address)?;
        let offset = (messages.start / shape.queues * shape.content.stride()).into();
        for queue_id in 0..shape.queues {
            broker
                .call(Request::Commit {
                    group: &group,
                    topic,
                    queue_id,
                    offset,
                })?
                .success()?;
        }
        Ok(Job::new(
            (self.proxy.map_or(self.name_server, |(address, _)| address)).to_string(),
            topic.to_owned(),
            group,
            messages,
            shape.content,
        ))
    }

    fn set_cap(&mut self, topic: &str, cap: u32) -> Result<()> {
        if cap == self.cap {
            return Ok(());
        }
        // At 32 a pull this is the broker's default of 256 KiB.
        let bytes = cap * 8192;
        let settings = format!(
            "maxTransferCountOnMessageInMemory={cap}\nmaxTransferBytesOnMessageInMemory={bytes}"
        );
        self.call(UPDATE_CONFIG, &settings)?;
        let given = Records::new(&self.first_records(topic, 2 * cap)?).count();
        ensure!(
            given == cap as usize,
            "the broker gives {given} messages a pull, not {cap}"
        );
        self.cap = cap;
        Ok(())
    }

    /// The size of a topic's first record, as it is stored and sent.
    pub(crate) fn record_bytes(&self, topic: &str) -> Result<usize> {
        Ok(self.first_records(topic, 1)?.len())
    }

    fn first_records(&self, topic: &str, max_messages: u32) -> Result<Vec<u8>> {
        let subscription = Subscription {
            topic,
            expression: "*",
            sql: false,
            version: 0,
        };
        let pull = Request::Pull {
            group: OWN_GROUP,
            subscription,
            queue_id: 0,
            offset: 0,
            max_messages,
            hold_ms: 0,
        };
        Ok(Connection::open(self.address)?.call(pull)?.success()?.body)
    }

    fn fill(&mut self, shape: Shape) -> Result<String> {
        let topic = self.new_name("topic");
        let mut broker = Connection::open(self.address)?;
        let create = Request::CreateTopic {
            topic: &topic,
            queues: shape.queues,
            attributes: "",
        };
        broker.call(create)?.success()?;
        let mut name_server = Connection::open(self.name_server)?;
        let routed = || {
            Ok(name_server
                .call(Request::Route { topic: &topic })?
                .reply
                .code
                == 0)
        };
        ensure!(
            eventually(routed)?,
            "the name server has no route for {topic}"
        );

        // One batch in flight for each queue keeps the messages in order.
        let step = ((64 << 10) / shape.body as u32).max(1);
        let stride = shape.content.stride();
        let end = shape.depth() * stride;
        let properties = [false, true].map(|counts| shape.content.properties(counts));
        let (mut entries, mut frames) = (Vec::new(), Vec::new());
        for first in (0..end).step_by(step as usize) {
            frames.clear();
            for queue in 0..shape.queues {
                entries.clear();
                for offset in first..end.min(first + step) {
                    let body = body(offset / stride * shape.queues + queue, shape.body, None);
                    let counts = (offset + 1).is_multiple_of(stride);
                    encode_batch_entry(&mut entries, 0, &body, &properties[usize::from(counts)])?;
                }
                send(&topic, queue, &entries, true).encode(Envelope::default(), &mut frames)?;
            }
            broker.send(&frames)?;
            (0..shape.queues).try_for_each(|_| broker.receive()?.success().map(drop))?;
        }
        self.await_stored(&topic, shape.queues, end * shape.queues)?;
        if shape.messages > 10_000 {
            self.sync()?;
        }
        Ok(topic)
    }

    /// Sends `messages` one by one at `rate` a second, each stamped with its intended time.
    pub(crate) fn feed(
        &self,
        topic: &str,
        shape: Shape,
        messages: Range<u32>,
        rate: u32,
    ) -> Result<()> {
        system::sleep_precisely()?;
        let mut broker = Connection::open(self.address)?;
        let oneway = Envelope {
            oneway: true,
            ..Envelope::default()
        };
        let (schedule, mut frames) = (Schedule::starting_now(rate), Vec::new());
        for (index, sequence) in (0..).zip(messages.clone()) {
            let due_ns = schedule.due_ns(index);
            if due_ns > now_ns() {
                broker.send(&frames)?;
                frames.clear();
                sleep(Duration::from_nanos((due_ns - now_ns()).max(0) as u64));
            }
            let body = body(sequence, shape.body, Some(due_ns));
            send(topic, sequence % shape.queues, &body, false).encode(oneway, &mut frames)?;
        }
        broker.send(&frames)?;
        self.await_stored(topic, shape.queues, messages.end)
    }

    /// Makes sure that a contestant is not blamed for a message that the broker never stored.
    pub(crate) fn await_stored(&self, topic: &str, queues: u32, wanted: u32) -> Result<()> {
        let mut broker = Connection::open(self.address)?;
        let mut end = |queue_id| -> Result<u64> {
            let answer = broker
                .call(Request::MaxOffset { topic, queue_id })?
                .success()?;
            answer.reply.offset.context("no offset")
        };
        let mut stored = 0;
        while stored != u64::from(wanted) {
            let before = stored;
            let advances = || {
                stored = (0..queues).map(&mut end).sum::<Result<u64>>()?;
                Ok(stored != before)
            };
            ensure!(
                eventually(advances)?,
                "the broker stored {stored} messages, not {wanted}"
            );
            sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub(crate) fn gains_member(&self, group: &str) -> Result<bool> {
        let mut broker = Connection::open(self.address)?;
        eventually(|| Ok(broker.call(Request::Members { group })?.reply.code == 0))
    }
}
