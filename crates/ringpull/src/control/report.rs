//! Turns what the group machine reports into errors and log lines.

use ringpull_core::unstable::group::{Event, Peer, Refusal};
use ringpull_core::unstable::{Group, MAX_BROKERS, MAX_MEMBERS, MAX_QUEUES, Millis, wire};
use tracing::{error, info, warn};

use super::effects::GroupEffects;
use crate::base::error::Error;
use ringpull_core::unstable::Host;

/// A condition that stands is logged again after this long.
const REPEAT_WARNING_MS: Millis = 600_000;
const MAX_REMEMBERED_WARNINGS: usize = 1024;
const SQL_ON_BATCHES: &str = "the topic has queue.type=BatchCQ, where the broker would skip whole batches without looking at their messages; filter by tags, or in the handler";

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

impl GroupEffects {
    pub(super) fn tell_user(&mut self, event: Event<'_>) {
        match event {
            Event::Started => {
                let identity = &self.shared.identity;
                info!(
                    group = identity.group,
                    client_id = identity.client_id,
                    "started"
                );
                self.has_started = true;
            }
            Event::NoNameServer => self.lack_name_server(),
            Event::Failed {
                peer,
                request,
                code: None,
            } => {
                let server = self.describe(peer);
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
                    server = self.address(peer),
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
                    self.address(peer)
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
                client_id = self.shared.identity.client_id,
                "our client id is listed twice, so we take both shares; unless an old connection is about to expire, give each member its own instance name"
            ),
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
            Event::Left => self.has_left = true,
        }
    }

    pub(super) fn log_refusal(&mut self, error: &Error) {
        let text = error.to_string();
        if self.is_fresh(&text) {
            error!("{text}");
        }
    }

    pub(super) fn describe_name_servers(&self) -> String {
        let servers = (0..self.shared.config.name_servers.len() as u8)
            .map(|index| self.describe(Peer::NameServer(index)));
        servers.collect::<Vec<_>>().join("; ")
    }

    fn lack_name_server(&mut self) {
        let error = Error::NameServerUnreachable(self.describe_name_servers());
        if self.shared.config.retries_start {
            warn!("{error}; waiting for one");
            self.starts_anyway = true;
        } else {
            self.shared.stop(Err(error));
        }
    }

    fn warn_once(&mut self, text: String) {
        if self.is_fresh(&text) {
            warn!("{text}");
        }
    }

    fn is_fresh(&mut self, text: &str) -> bool {
        if self.now >= self.warned_until {
            self.warned_until = self.now + REPEAT_WARNING_MS;
            self.warned.clear();
        }
        self.warned.len() < MAX_REMEMBERED_WARNINGS
            && self.warned.insert(text.chars().take(500).collect())
    }

    fn address(&self, peer: Peer) -> String {
        self.links.get(&peer).map_or_else(String::new, |peer| {
            peer.link.address().escape_debug().to_string()
        })
    }

    fn describe(&self, peer: Peer) -> String {
        let cause = self.links.get(&peer).map_or("it left the route", |peer| {
            peer.refusal.as_deref().unwrap_or(peer.link.last_error())
        });
        format!("{}: {cause}", self.address(peer))
    }
}
