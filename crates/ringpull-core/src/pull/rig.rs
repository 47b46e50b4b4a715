//! A driver for unit tests, which records what a part of the machine does.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::caller::{Caller, Opaques};
use super::effects::{Context, Effects, Event, Lane, Uncopied};
use crate::call::{MASTER, Millis, Unsent, Wake};
use crate::settings::Settings;
use crate::wire::code::response;
use crate::wire::{Reply, Request, RetryCopy, Subscription, TopicKind};

#[derive(Default)]
pub(super) struct Log {
    /// Each request in a few words, such as `commit 7`.
    sent: Vec<String>,
    /// Of the latest request.
    pub(super) opaque: i32,
    pub(super) events: Vec<Event>,
    pub(super) uncopied: Option<Uncopied>,
    pub(super) is_link_busy: bool,
}

pub(super) struct Rig {
    pub(super) now: Millis,
    pub(super) settings: Settings,
    pub(super) topic: &'static str,
    pub(super) replica: u8,
    log: Log,
    opaques: Opaques,
}

impl Rig {
    pub(super) fn new() -> Self {
        Self {
            now: 1000,
            settings: Settings::default(),
            topic: "t",
            replica: MASTER,
            log: Log::default(),
            opaques: Opaques::new(0),
        }
    }

    pub(super) fn log(&mut self) -> &mut Log {
        &mut self.log
    }

    /// Lends what a part needs for one step.
    pub(super) fn with<T>(&mut self, step: impl FnOnce(&mut Caller<'_, Log>, &mut Wake) -> T) -> T {
        let context = Context {
            now: self.now,
            settings: &self.settings,
            client_id: "c",
            group: "g",
            retry_topic: "%RETRY%g",
            subscription: Subscription {
                topic: self.topic,
                expression: "*",
                sql: false,
                version: 0,
            },
            kind: TopicKind::Plain,
            has_acting_master: false,
            queue_id: 0,
            broker: "b",
            replicas: [self.replica].into_iter().collect(),
            retry_queues: Some(1),
        };
        step(
            &mut Caller::new(&context, &mut self.log, &mut self.opaques),
            &mut Wake::new(self.now),
        )
    }

    /// The requests since the last call.
    pub(super) fn sent(&mut self) -> String {
        core::mem::take(&mut self.log.sent).join(", ")
    }
}

/// A reply of a 5.x broker.
pub(super) fn reply(code: i32) -> Reply {
    Reply {
        code,
        server_version: 500,
        ..Reply::default()
    }
}

pub(super) fn offset_reply(offset: u64) -> Reply {
    Reply {
        offset: Some(offset),
        ..reply(response::SUCCESS)
    }
}

pub(super) fn pull_reply(code: i32, next: u64, (min, max): (u64, u64)) -> Reply {
    Reply {
        next_offset: Some(next),
        min_offset: Some(min),
        max_offset: Some(max),
        ..reply(code)
    }
}

impl Effects for Log {
    fn send(&mut self, _: u8, opaque: i32, request: &Request<'_>) -> Result<(), Unsent> {
        self.opaque = opaque;
        self.sent.push(match request {
            Request::Pull {
                offset,
                subscription,
                ..
            } if subscription.expression != "*" => format!("probe {offset}"),
            Request::Pull { offset, .. } => format!("pull {offset}"),
            Request::Commit { offset, .. } => format!("commit {offset}"),
            Request::SearchOffset { time_ms, .. } => format!("search {time_ms}"),
            Request::Lock(locks) => format!("lock {}", locks.group),
            Request::Unlock(_) => "unlock".into(),
            Request::QueryOffset { .. } => "query".into(),
            Request::MinOffset { .. } => "min".into(),
            Request::MaxOffset { .. } => "max".into(),
            Request::ConsumeTimeSpan { .. } => "time span".into(),
            Request::SendBack { .. } => "send back".into(),
            _ => "other".into(),
        });
        Ok(())
    }

    fn send_copy(&mut self, opaque: i32, copy: &RetryCopy<'_>) -> Result<(), Uncopied> {
        self.uncopied.map_or(Ok(()), Err)?;
        self.opaque = opaque;
        self.sent
            .push(format!("copy {:?} at {:?}", copy.extent, copy.delay_level));
        Ok(())
    }

    fn report(&mut self, event: Event) {
        self.events.push(event);
    }

    fn is_delayed(&self, _: u8, _: Millis) -> bool {
        self.is_link_busy
    }

    fn begin_drain(&mut self) -> u64 {
        0
    }

    fn is_quiet(&self) -> bool {
        true
    }

    fn suspect(&mut self, _: u8, _: Lane, _: Millis) {}
    fn open(&mut self, _: u32) {}
    fn abort(&mut self) {}
    fn redeliver(&mut self, _: u64, _: i32) {}
    fn forget(&mut self, _: u64) {}
    fn released(&mut self) {}
    fn want_heartbeat(&mut self) {}
}
