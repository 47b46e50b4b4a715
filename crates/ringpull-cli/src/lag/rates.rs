//! How fast queues fill and drain, from one look to the next.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use ringpull::admin::Queue;
use serde::Serialize;

use super::rows::Row;
use crate::{table, time};

/// Java commits every 5 s, so a rate between two close looks would swing between 0 and too much.
const WINDOW: Duration = Duration::from_secs(20);
/// Bounds the looks that are kept, however short the interval.
const SPACING: Duration = Duration::from_millis(250);

/// Messages a second. All are `None` at the first look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(super) struct Flow {
    pub(super) in_per_s: Option<f64>,
    pub(super) out_per_s: Option<f64>,
    /// Also `None` if the lag does not shrink.
    catch_up_s: Option<f64>,
}

impl Flow {
    pub(super) fn new(in_per_s: f64, out_per_s: f64, lag: f64) -> Self {
        let gain = out_per_s - in_per_s;
        Self {
            in_per_s: Some(in_per_s),
            out_per_s: Some(out_per_s),
            catch_up_s: match lag {
                0.0 => Some(0.0),
                _ => (gain > 0.0).then_some(lag / gain),
            },
        }
    }

    pub(super) fn show_in(self) -> String {
        table::or_unknown(self.in_per_s.map(|rate| format!("{rate:.1}")))
    }

    pub(super) fn show_out(self) -> String {
        table::or_unknown(self.out_per_s.map(|rate| format!("{rate:.1}")))
    }

    pub(super) fn show_catch_up(self) -> String {
        match (self.in_per_s, self.catch_up_s) {
            (None, _) => "?".into(),
            (_, None) => "never".into(),
            (_, Some(seconds)) => time::show_duration((seconds.ceil() * 1000.0) as u64),
        }
    }
}

#[derive(Clone, Copy)]
struct Look {
    at: Instant,
    end: u64,
    /// The first offset that waits.
    position: u64,
}

/// The recent looks at each queue of each group, the oldest first.
#[derive(Default)]
pub(super) struct Rates(BTreeMap<(String, Queue), VecDeque<Look>>);

impl Rates {
    /// Notes this look, and fills in each row's flow.
    pub(super) fn add(&mut self, rows: &mut [Row<'_>], at: Instant) {
        let mut before = std::mem::take(&mut self.0);
        for row in rows {
            let queue = Queue::new(row.topic, row.broker, row.queue_id);
            let key = (row.group.to_owned(), queue);
            let mut looks = before.remove(&key).unwrap_or_default();
            let (end, position) = (row.end, row.end.saturating_sub(row.lag));
            row.flow = flow(&mut looks, Look { at, end, position });
            self.0.insert(key, looks);
        }
    }
}

fn flow(looks: &mut VecDeque<Look>, now: Look) -> Flow {
    // After a rewind, or in a queue that was made again, the old looks say nothing.
    if (looks.back()).is_some_and(|last| now.end < last.end || now.position < last.position) {
        looks.clear();
    }
    while looks.get(1).is_some_and(|next| now.at - next.at >= WINDOW) {
        looks.pop_front();
    }
    let flow = looks.front().map(|first| {
        let seconds = (now.at - first.at).as_secs_f64().max(1e-3);
        Flow::new(
            (now.end - first.end) as f64 / seconds,
            (now.position - first.position) as f64 / seconds,
            (now.end - now.position) as f64,
        )
    });
    if looks.back().is_none_or(|last| now.at - last.at >= SPACING) {
        looks.push_back(now);
    }
    flow.unwrap_or_default()
}

#[test]
fn rates_cover_the_last_window_and_begin_anew_after_a_rewind() {
    let (start, mut looks) = (Instant::now(), VecDeque::new());
    let mut look = |seconds, end, position| {
        let at = start + Duration::from_secs(seconds);
        let flow = flow(&mut looks, Look { at, end, position });
        [flow.show_in(), flow.show_out(), flow.show_catch_up()]
    };
    assert_eq!(look(0, 1000, 0), ["?", "?", "?"]);
    assert_eq!(look(10, 1100, 0), ["10.0", "0.0", "never"]);
    assert_eq!(look(20, 1200, 400), ["10.0", "20.0", "1m20s"]);
    assert_eq!(look(30, 1300, 1300), ["10.0", "65.0", "0s"]);
    assert_eq!(look(40, 1400, 5), ["?", "?", "?"]);
}
