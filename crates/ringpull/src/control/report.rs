//! Turns what the group machine reports into log lines, errors and the phases of the consumer.

use std::collections::BTreeSet;
use std::sync::Arc;

use ringpull_core::unstable::group::{Event, ModeEvent, Obstacle, Refusal};
use ringpull_core::unstable::wire::pop::Mark;
use ringpull_core::unstable::{Group, Host, MAX_BROKERS, MAX_MEMBERS, MAX_QUEUES, Millis, wire};
use tracing::{error, info, warn};

use super::links::Links;
use crate::base::config::Config;
use crate::base::error::Error;
use crate::base::life::Phase;

/// A condition that stands is logged again after this long.
const REPEAT_WARNING_MS: Millis = 600_000;
const MAX_REMEMBERED_WARNINGS: usize = 1024;
const SQL_ON_BATCHES: &str = "the topic has queue.type=BatchCQ, where the broker would skip whole batches without looking at their messages; filter by tags, or in the handler";

/// A refusal that has yet to be matched with whoever waits for it.
pub(super) struct Refused {
    /// `None` if the topic's route is what stands in the way.
    refusal: Option<Refusal>,
    pub(super) topic: Option<String>,
    remark: String,
}

impl Refused {
    pub(super) fn to_error(&self, group: &Group<Host>) -> Error {
        let (identity, remark) = (group.identity(), self.remark.clone());
        let is_concerned = |topic: &str| {
            self.topic
                .as_ref()
                .map_or(topic != identity.retry_topic, |named| named == topic)
        };
        let concerned = || {
            group
                .subscriptions()
                .filter(|subscription| is_concerned(subscription.topic))
        };
        let mut topics: Vec<_> = concerned().map(|subscription| subscription.topic).collect();
        // A heartbeat is refused as a whole, and only the remark says for which topic.
        let is_named = |topic: &&str| remark.split([' ', ',', ':']).any(|word| word == *topic);
        if topics.iter().any(is_named) {
            topics.retain(is_named);
        }
        let topic = topics.join(", ");
        let Some(refusal) = self.refusal else {
            return Error::RouteUnusable {
                topic,
                reason: remark,
            };
        };
        match refusal {
            Refusal::Credentials => Error::CredentialsRefused(remark),
            Refusal::Group => Error::GroupRefused {
                group: identity.group.clone(),
                remark,
            },
            Refusal::Topic => Error::TopicRefused { topic, remark },
            Refusal::Filter | Refusal::SqlOnBatches => {
                let remark = match refusal {
                    Refusal::SqlOnBatches => SQL_ON_BATCHES.to_owned(),
                    _ => remark,
                };
                let expression = concerned()
                    .map(|known| group.proposal(known.topic).unwrap_or(known).expression)
                    .collect();
                Error::FilterRefused {
                    topic,
                    expression,
                    remark,
                }
            }
            Refusal::SqlDisabled => Error::SqlDisabled(topic),
        }
    }
}

fn explain(error: wire::Error) -> String {
    match error {
        wire::Error::Full => format!(
            "it names more than {MAX_QUEUES} queues, {MAX_BROKERS} brokers or {MAX_MEMBERS} members"
        ),
        error => error.to_string(),
    }
}

pub(super) struct Reporter {
    config: Arc<Config>,
    /// How far the machine's reports have brought the consumer: from `Joining` to `Stopped`.
    phase: Phase,
    /// Once it is leaving: the queues that were given up with messages that will be repeated.
    unclean: Option<Vec<String>>,
    /// The remark of the present reply, for the report that may follow.
    remark: String,
    refusals: Vec<Refused>,
    /// Warnings about standing conditions that have been given lately.
    warned: BTreeSet<String>,
    warned_until: Millis,
    has_warned_of_fence: bool,
}

impl Reporter {
    pub(super) fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            phase: Phase::Joining { is_awaited: true },
            unclean: None,
            remark: String::new(),
            refusals: Vec::new(),
            warned: BTreeSet::new(),
            warned_until: 0,
            has_warned_of_fence: false,
        }
    }

    pub(super) fn phase(&self) -> &Phase {
        &self.phase
    }

    /// Ends the consumer at the end of this turn, unless it has an outcome already.
    pub(super) fn stop(&mut self, outcome: Result<(), Error>) {
        self.phase.advance(Phase::Stopped(outcome));
    }

    pub(super) fn report_mode(&mut self, topic: &str, broker: &str, event: ModeEvent) {
        match event {
            ModeEvent::Popping => tracing::info!(topic, broker, "reading in POP mode"),
            ModeEvent::Pulling => tracing::info!(topic, broker, "back in pull mode"),
            ModeEvent::Ignored(why) => self.warn_once(format!(
                "the group is set to POP on {topic:?}, but {why}; beside members that pop, messages are repeated"
            )),
            ModeEvent::Impossible(why @ (Obstacle::Proxy | Obstacle::Unsupported))
                if matches!(self.phase, Phase::Joining { .. }) =>
            {
                self.stop(Err(Error::invalid("mode", "pop", why.to_string())))
            }
            ModeEvent::Impossible(why) => {
                self.warn_once(format!("pulling {topic:?} although the mode is pop: {why}"))
            }
            ModeEvent::Unknown(code) => self.warn_once(format!(
                "{broker:?} does not tell whether the group is set to POP on {topic:?} (code {code}: {}); give the member a mode if it is",
                self.remark
            )),
        }
    }

    pub(super) fn begin_leaving(&mut self) {
        self.unclean.get_or_insert_default();
    }

    /// Returns whether it counts, which it does only during the shutdown.
    pub(super) fn note_unclean(&mut self, problem: String) -> bool {
        self.unclean.as_mut().map(|it| it.push(problem)).is_some()
    }

    pub(super) fn set_remark(&mut self, remark: String) {
        self.remark = remark;
    }

    pub(super) fn take_refusals(&mut self) -> Vec<Refused> {
        std::mem::take(&mut self.refusals)
    }

    /// Every queue of every loop meets the same refusal, so only the first is logged.
    pub(super) fn warn_of_fence(&mut self, code: i32, remark: &str) {
        if !std::mem::replace(&mut self.has_warned_of_fence, true) {
            warn!(
                code,
                "the handover fence is refused, so a rebalance may repeat messages: {remark}"
            );
        }
    }

    pub(super) fn report(&mut self, event: Event<'_>, links: &Links, now: Millis) {
        if now >= self.warned_until {
            self.warned_until = now + REPEAT_WARNING_MS;
            self.warned.clear();
        }
        match event {
            Event::Started => {
                let identity = &self.config.identity;
                info!(
                    group = identity.group,
                    client_id = identity.client_id,
                    "started"
                );
                self.phase.advance(Phase::Running);
            }
            Event::NoNameServer => {
                let error = Error::NameServerUnreachable(links.peers.describe_name_servers());
                if self.config.retries_start {
                    warn!("{error}; waiting for one");
                    self.phase.advance(Phase::Joining { is_awaited: false });
                } else {
                    self.stop(Err(error));
                }
            }

            Event::Failed {
                peer,
                request,
                code: None,
            } => {
                let server = links.peers.describe(peer);
                warn!(
                    request,
                    "a server is unreachable, and will be tried again: {server}"
                );
            }
            Event::Failed {
                peer,
                request,
                code: Some(code),
            } => {
                warn!(
                    server = links.peers.address(peer),
                    request, code, "a request was refused, and will be made again: {}", self.remark
                );
            }
            Event::Malformed {
                peer,
                request,
                error,
            } => {
                let why = explain(error);
                self.warn_once(format!(
                    "the {request} from {} is not used: {why}",
                    links.peers.address(peer)
                ));
            }
            Event::Refused { refusal, topic } => {
                self.refusals.push(Refused {
                    refusal: Some(refusal),
                    topic: topic.map(str::to_owned),
                    remark: self.remark.clone(),
                });
            }
            Event::RouteUnusable { topic, error } => self.refusals.push(Refused {
                refusal: None,
                topic: Some(topic.to_owned()),
                remark: explain(error),
            }),
            Event::TopicMissing { topic } => warn!(
                topic,
                "the topic does not exist; it will be consumed when it appears"
            ),
            Event::EndUnknown { topic } => warn!(
                topic,
                "not every broker said in time where the topic ends; queues in which the group has no offset will be read from their oldest message"
            ),
            Event::NotListed { broker } => {
                warn!(
                    broker,
                    "the broker does not list us as a member; the group may not exist there"
                );
            }
            Event::ListedTwice { broker } => warn!(
                broker,
                client_id = self.config.identity.client_id,
                "our client id is listed twice, so we take both shares; unless an old connection is about to expire, give each member its own instance name"
            ),
            // Whether a member subscribes to that depends on its mode, and on its client.
            Event::Mismatch { topic, .. }
                if Mark::origin(&self.config.identity.group, topic).is_some() => {}
            Event::Mismatch {
                topic,
                ours,
                theirs,
            } => {
                let describe = |filter: Option<&str>| {
                    filter.map_or("no subscription".to_owned(), |filter| format!("{filter:?}"))
                };
                let (ours, theirs) = (describe(ours), describe(theirs));
                self.warn_once(format!(
                    "members of the group subscribe differently to {topic:?}: we have {ours}, another has {theirs}; some messages reach nobody"
                ));
            }
            Event::AllocationFailed { topic, error } => {
                self.warn_once(format!("the strategy fails for {topic:?}: {error}"))
            }
            Event::Full { topic, table } => self.warn_once(format!(
                "part of {topic:?} is not read: the limit on {table:?} is reached"
            )),
            Event::Left => self.stop(match self.unclean.as_deref() {
                None | Some([]) => Ok(()),
                Some(problems) => Err(Error::UncleanShutdown(problems.join("; "))),
            }),
        }
    }

    pub(super) fn log_refusal(&mut self, error: &Error) {
        let text = error.to_string();
        if self.is_fresh(&text) {
            error!("{text}");
        }
    }

    fn warn_once(&mut self, text: String) {
        if self.is_fresh(&text) {
            warn!("{text}");
        }
    }

    fn is_fresh(&mut self, text: &str) -> bool {
        self.warned.len() < MAX_REMEMBERED_WARNINGS
            && self.warned.insert(text.chars().take(500).collect())
    }
}
