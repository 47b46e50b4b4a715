//! Every message that the engine holds: in its topic's buckets, or released under a token.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ringpull_core::unstable::send::{Handling, Parcel, Sender, Target};
use ringpull_core::unstable::{Host, Millis, NEVER};

use super::accumulator::{Accumulator, BucketKey, Released};
use super::batch::{Age, Batch};
use super::intake::{Intake, Question};
use super::outcome::{Ending, SendError, SendErrorKind};
use super::tray::Tray;

/// What the machine knows by a token.
pub(super) enum Job {
    Send(Arc<str>, Released),
    List(Question),
}

impl Job {
    /// With its namespace.
    pub(super) fn topic(&self) -> &Arc<str> {
        match self {
            Self::Send(topic, _) => topic,
            Self::List(question) => &question.topic,
        }
    }
}

pub(super) struct Outbox {
    intake: Arc<Intake>,
    /// Only those that have messages.
    topics: BTreeMap<Arc<str>, Accumulator>,
    /// Jobs for which the machine has had no room yet, the oldest first.
    ready: VecDeque<Job>,
    jobs: BTreeMap<u32, Job>,
    last_token: u32,
    /// Those that the machine has given back since the last `advance`.
    returned: Vec<(Arc<str>, Released)>,
    /// A job has ended since then, so a bucket may have something to release.
    has_news: bool,
}

impl Outbox {
    pub(super) fn new(intake: Arc<Intake>) -> Self {
        Self {
            intake,
            topics: BTreeMap::new(),
            ready: VecDeque::new(),
            jobs: BTreeMap::new(),
            last_token: 0,
            returned: Vec::new(),
            has_news: false,
        }
    }

    /// Whether nothing was left at the last `advance`.
    pub(super) fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.jobs.is_empty() && self.ready.is_empty()
    }

    pub(super) fn has_news(&self) -> bool {
        self.has_news
    }

    /// Puts a tray's messages in their buckets.
    pub(super) fn sort(&mut self, tray: &mut Tray, sender: &Sender<Host>, now: Millis) {
        let age = Age::new(now);
        tray.drain(|topic, letters| {
            let accumulator = self.topics.entry(topic.clone());
            let accumulator = accumulator.or_insert_with(|| Accumulator::new(sender.shape(topic)));
            accumulator.add(letters, age);
        });
    }

    pub(super) fn ask(&mut self, question: Question) {
        self.ready.push_back(Job::List(question));
    }

    /// Gives the machine all that may go. Returns when more may, if no reply comes.
    pub(super) fn advance(&mut self, sender: &mut Sender<Host>, now: Millis) -> Millis {
        self.has_news = false;
        for (topic, Released { batch, bucket, .. }) in std::mem::take(&mut self.returned) {
            self.accumulator(&topic)
                .returned(&bucket, batch, sender.shape(&topic));
        }
        let mut next = NEVER;
        self.topics.retain(|topic, accumulator| {
            let take = |released| self.ready.push_back(Job::Send(topic.clone(), released));
            next = next.min(accumulator.release(now, take));
            !accumulator.is_idle()
        });
        while let Some(job) = self.ready.pop_front_if(|_| sender.has_room()) {
            self.submit(job, sender, now);
        }
        next
    }

    fn submit(&mut self, job: Job, sender: &mut Sender<Host>, now: Millis) {
        const LISTING: Parcel = Parcel {
            target: Target::Listing,
            handling: Handling::Plain,
            messages: 0,
            bytes: 0,
        };
        let (since, parcel, broker) = match &job {
            Job::List(_) => (now, LISTING, None),
            Job::Send(_, it) => {
                let broker = match &it.bucket {
                    BucketKey::Queue(_, queue) => Some(queue.broker()),
                    _ => None,
                };
                (it.since, it.batch.parcel(it.target), broker)
            }
        };
        self.last_token = self.last_token.wrapping_add(1);
        match sender.submit_parcel(since, self.last_token, job.topic(), parcel, broker) {
            Ok(()) => drop(self.jobs.insert(self.last_token, job)),
            Err(fault) => {
                let error = SendError::new(SendErrorKind::Full, job.topic(), fault);
                self.fail(job, error, now);
            }
        }
    }

    pub(super) fn batch(&self, token: u32) -> Option<&Batch> {
        match self.jobs.get(&token)? {
            Job::Send(_, released) => Some(&released.batch),
            Job::List(_) => None,
        }
    }

    /// Takes out a job that the machine has ended.
    pub(super) fn take(&mut self, token: u32) -> Option<Job> {
        self.has_news = true;
        let job = self.jobs.remove(&token);
        debug_assert!(job.is_some(), "a job is kept until its send ends");
        job
    }

    pub(super) fn give_back(&mut self, topic: Arc<str>, released: Released) {
        self.returned.push((topic, released));
    }

    pub(super) fn end(&mut self, topic: &str, released: Released, ending: &Ending, now: Millis) {
        (self.accumulator(topic)).ended(&released.bucket, ending.as_ref().err(), now);
        released.batch.end(&self.intake, ending);
    }

    /// Ends a job, and the batches behind it that would only meet the same error one after another.
    /// Returns the error that its senders got.
    pub(super) fn fail(&mut self, job: Job, error: SendError, now: Millis) -> SendError {
        let (topic, released) = match job {
            Job::Send(topic, released) => (topic, released),
            Job::List(question) => {
                question.answer(Err(error.clone()));
                return error;
            }
        };
        let may_be_stored = error.may_be_stored() || released.batch.class().may_be_stored;
        let accumulator = self.accumulator(&topic);
        let (error, doomed) = match error.kind() {
            SendErrorKind::TimedOut => (
                accumulator.failure(&released.bucket).unwrap_or(error),
                Vec::new(),
            ),
            SendErrorKind::TopicMissing => (error, accumulator.take_waiting(None)),
            SendErrorKind::Denied => (error, accumulator.take_waiting(Some(&released.bucket))),
            _ => (error, Vec::new()),
        };
        let error = error.with_doubt(may_be_stored);
        self.end(&topic, released, &Err(error.clone()), now);
        self.fail_waiting(doomed, &error);
        error
    }

    /// Ends all that the machine does not hold, since the producer stops.
    pub(super) fn abandon(&mut self, now: Millis) {
        let returned = (self.returned.drain(..)).map(|(topic, it)| Job::Send(topic, it));
        for job in Vec::from_iter(returned.chain(self.ready.drain(..))) {
            let error = SendError::stopped(job.topic());
            self.fail(job, error, now);
        }
        for (topic, mut accumulator) in std::mem::take(&mut self.topics) {
            self.fail_waiting(accumulator.take_waiting(None), &SendError::stopped(&topic));
        }
    }

    fn fail_waiting(&self, batches: Vec<Batch>, error: &SendError) {
        for batch in batches {
            let error = error.clone().with_doubt(batch.class().may_be_stored);
            batch.end(&self.intake, &Err(error));
        }
    }

    fn accumulator(&mut self, topic: &str) -> &mut Accumulator {
        let accumulator = self.topics.get_mut(topic);
        accumulator.expect("a topic stays while it has a batch under way")
    }
}
