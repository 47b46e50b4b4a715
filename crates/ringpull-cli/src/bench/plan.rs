//! What a measurement sends.

use std::time::Duration;

use crate::exit::Usage;

/// Bounds the record of which messages arrived, at a bit for each.
pub(super) const MESSAGES_MAX: u64 = 1_000_000_000;
const RATE_MAX: u64 = 10_000_000;
/// Each keeps a histogram of about 300 KiB.
const RATES_MAX: usize = 100;
/// More than this needs `--force`: a full disk stops a broker for everyone.
const STORED_BYTES_MAX: u64 = 4 << 30;
/// What a broker stores beside a body, roughly.
const RECORD_OVERHEAD_BYTES: u64 = 256;

pub(crate) struct Plan {
    pub(crate) size: usize,
    /// How many messages to drain.
    pub(crate) backlog: u64,
    /// Messages a second, each of which is offered for `duration`.
    pub(crate) rates: Vec<u64>,
    pub(crate) duration: Duration,
    pub(crate) senders: usize,
}

impl Plan {
    pub(super) fn messages_at(&self, rate: u64) -> u64 {
        (self.duration.as_nanos() * u128::from(rate)).div_ceil(1_000_000_000) as u64
    }

    pub(super) fn messages(&self) -> u64 {
        let timed = self.rates.iter().map(|&rate| self.messages_at(rate));
        timed.fold(self.backlog, u64::saturating_add)
    }

    pub(super) fn check(&self, is_forced: bool) -> Result<(), Usage> {
        let messages = self.messages();
        if !(1..=MESSAGES_MAX).contains(&messages) {
            return Err(Usage(format!(
                "--count, --rate and --duration come to {messages} messages; a run has 1 to {MESSAGES_MAX}"
            )));
        }
        let bytes = messages * (self.size as u64 + RECORD_OVERHEAD_BYTES);
        if bytes > STORED_BYTES_MAX && !is_forced {
            let mebibytes = bytes >> 20;
            return Err(Usage(format!(
                "the run would store about {mebibytes} MiB; send less, or pass --force"
            )));
        }
        Ok(())
    }
}

/// The value of `--rate`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Rates(pub(super) Vec<u64>);

impl Rates {
    pub(super) fn parse(list: &str) -> Result<Self, String> {
        let mut rates = Vec::new();
        for item in list
            .split(',')
            .map(str::trim)
            .filter(|_| list.trim() != "0")
        {
            // The end of "20,000" must not pass for a rate of its own.
            let rate = item.parse().ok().filter(|_| !item.starts_with('0'));
            match rate.filter(|rate| (1..=RATE_MAX).contains(rate)) {
                Some(rate) if rates.contains(&rate) => return Err(format!("{rate} comes twice")),
                Some(_) if rates.len() == RATES_MAX => {
                    return Err(format!("over {RATES_MAX} rates"));
                }
                Some(rate) => rates.push(rate),
                None => {
                    return Err(format!(
                        "{item:?} is no rate from 1 to {RATE_MAX}; commas separate rates, as in 1000,5000"
                    ));
                }
            }
        }
        Ok(Self(rates))
    }
}

#[test]
fn rates_are_a_list_or_zero() {
    assert_eq!(Rates::parse("5000, 1000"), Ok(Rates(vec![5000, 1000])));
    assert_eq!(Rates::parse("0"), Ok(Rates(Vec::new())));
    for list in [
        "", "1,", "20,000", "1,050", "0,5", "5,5", "-1", "5k", "10000001",
    ] {
        assert!(Rates::parse(list).is_err(), "{list}");
    }
}
