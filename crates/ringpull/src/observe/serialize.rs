//! How statistics look when they are serialized, where that is not their fields as they stand.

use std::time::Duration;

use ringpull_core::Stall;
use serde::{Serialize, Serializer};

use super::timing::Histogram;

/// A summary: the count, and times in seconds, which are `None` without a sample.
impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Summary {
            count: u64,
            mean: Option<f64>,
            p50: Option<f64>,
            p90: Option<f64>,
            p99: Option<f64>,
            p999: Option<f64>,
            max: Option<f64>,
        }
        let at = |share| self.quantile(share).map(|time| time.as_secs_f64());
        let summary = Summary {
            count: self.count(),
            mean: self.mean().map(|time| time.as_secs_f64()),
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        };
        summary.serialize(serializer)
    }
}

pub(super) fn blocked_at<S: Serializer>(
    blocked: &Option<(u64, Duration)>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Blocked {
        offset: u64,
        seconds: f64,
    }
    let blocked = blocked.map(|(offset, time)| Blocked {
        offset,
        seconds: time.as_secs_f64(),
    });
    blocked.serialize(serializer)
}

pub(super) fn stall<S: Serializer>(
    stall: &Option<Stall>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Reason {
        kind: String,
        text: String,
    }
    let reason = stall.map(|stall| Reason {
        // The variant's name, without its code or offset.
        kind: format!("{stall:?}")
            .chars()
            .take_while(|&it| it != '(')
            .collect(),
        text: stall.to_string(),
    });
    reason.serialize(serializer)
}
