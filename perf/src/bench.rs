//! What the workloads share: the servers, and the taking of turns.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::launcher::{Builds, Launcher, Seat};
use crate::results::{Case, Metric, Round, Sheet, Standing};
use crate::roster::{Aim, Client, Contestant};
use crate::selection::{Plan, Selection};
use crate::servers::broker::{Broker, Setup};
use crate::servers::replay::Replay;
use crate::servers::shaper::OwnNetwork;
use crate::{system, tables};

/// Stalls are slow, so a contestant leaves a case after this many failures.
const MAX_FAILURES: usize = 2;
/// A JVM that spends more of its CPU time than this on compiling is not warm yet.
const WARM_JIT_PERCENT: f64 = 10.0;

/// One case, before it is run.
#[derive(Clone, Copy)]
pub(crate) struct Heat<'a> {
    pub(crate) name: &'a str,
    /// Who runs unless the user says otherwise, separated by spaces.
    pub(crate) lineup: &'a str,
    pub(crate) aim: Aim,
    pub(crate) seat: Seat,
    /// Whether a run's size follows from the contestant's speed, which a first run must then find.
    pub(crate) paced: bool,
}

/// One contestant's place in a contest.
struct Lane {
    heat: usize,
    contestant: Contestant,
    standing: Standing,
    rate: Option<f64>,
    cold_runs_left: usize,
}

pub(crate) struct Bench<'a> {
    selection: &'a Selection,
    pub(crate) plan: Plan,
    pub(crate) launcher: Launcher,
    pub(crate) replay: Replay,
    server_cpu: usize,
    pub(crate) network: Option<OwnNetwork>,
    broker: Option<Broker>,
    setup: Setup,
    workload: &'static str,
    cases: Vec<Case>,
    started: Instant,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(
        selection: &'a Selection,
        builds: Builds,
        logs: PathBuf,
        network: Option<OwnNetwork>,
    ) -> Result<Self> {
        let (client_cpu, server_cpu) = system::client_and_server_cpus()?;
        Ok(Self {
            selection,
            plan: selection.plan(),
            launcher: Launcher::new(builds, logs, client_cpu),
            replay: Replay::start(server_cpu)?,
            server_cpu,
            network,
            broker: None,
            setup: Setup::Plain,
            workload: "",
            cases: Vec::new(),
            started: Instant::now(),
        })
    }

    /// Runs a workload. If it fails, the sheet has the cause and the cases that were finished.
    pub(crate) fn run(
        &mut self,
        name: &'static str,
        setup: Option<Setup>,
        workload: fn(&mut Self) -> Result<()>,
    ) -> Sheet {
        let since = Instant::now();
        (self.workload, self.plan) = (name, self.selection.plan());
        // Even at rest, a broker takes CPU time from the replay server and the contestant.
        self.broker.take_if(|broker| Some(broker.setup) != setup);
        self.setup = setup.unwrap_or(Setup::Plain);
        let outcome = despite_panic(|| {
            // No workload inherits another's topics, or a server that a contestant has broken.
            self.replay = Replay::start(self.server_cpu)?;
            workload(self)
        });
        Sheet {
            workload: name.into(),
            cases: std::mem::take(&mut self.cases),
            seconds: since.elapsed().as_secs(),
            failure: outcome.err().map(|error| format!("{error:#}")),
            ..Sheet::default()
        }
    }

    /// From here on in this workload, runs at most so many rounds, and discards no run.
    pub(crate) fn be_brief(&mut self, most_rounds: usize) {
        self.plan = self.selection.brief_plan(most_rounds);
    }

    /// From here on in this workload, runs so many times the usual rounds.
    pub(crate) fn repeat(&mut self, times: usize) {
        self.plan = self.selection.repeated_plan(times);
    }

    /// The real broker, which starts when first needed, and again if it has died.
    pub(crate) fn broker(&mut self) -> Result<&mut Broker> {
        let running = self.broker.take().filter(Broker::is_alive);
        let broker = running.map_or_else(|| Broker::start(self.setup), Ok)?;
        Ok(self.broker.insert(broker))
    }

    fn broker_jit_time(&self) -> Duration {
        self.broker
            .as_ref()
            .map_or(Duration::ZERO, Broker::jit_time)
    }

    /// Who runs in a case: nobody, if the user left it out.
    pub(crate) fn entrants(&self, heat: &Heat<'_>) -> Vec<Contestant> {
        let Selection {
            cases,
            contestants,
            ci,
            quick,
            ..
        } = self.selection;
        let holds = |text: &str| heat.name.contains(text);
        let chosen = match &cases[..] {
            [] => !(*quick && (holds("KiB") || holds("1024"))),
            cases => cases.iter().any(|text| holds(text)),
        };
        if !chosen || (*ci && !self.cases.is_empty()) {
            return Vec::new();
        }
        let mut entries = self.selection.entries();
        entries.retain(|entry| {
            let mut lineup = heat.lineup.split(' ');
            if contestants.is_empty() {
                let tuned = entry.name().strip_suffix("-default").filter(|_| *quick);
                lineup.clone().all(|name| Some(name) != tuned)
                    && lineup.any(|name| name == entry.name())
            } else {
                lineup.any(|name| Client::of(name) == Some(entry.client))
            }
        });
        entries
            .iter()
            .map(|entry| entry.tuned_for(heat.aim))
            .collect()
    }

    /// Runs a case in turns. `trial` also gets the contestant's last rate, if it has one.
    pub(crate) fn contest(
        &mut self,
        heat: &Heat<'_>,
        mut trial: impl FnMut(&mut Self, &Contestant, Option<f64>) -> Result<Round>,
    ) {
        self.contests(&[*heat], |bench, _, contestant, rate| {
            trial(bench, contestant, rate)
        });
    }

    /// Runs cases that are compared with each other. Each round has all of them, so that the machine's
    /// drift does not enter their ratio. `trial` also gets the index of the case.
    pub(crate) fn contests(
        &mut self,
        heats: &[Heat<'_>],
        mut trial: impl FnMut(&mut Self, usize, &Contestant, Option<f64>) -> Result<Round>,
    ) {
        let mut lanes = Vec::new();
        for (index, heat) in heats.iter().enumerate() {
            let entrants = self.entrants(heat);
            let standings = self.open(heat, &entrants);
            let pairs = entrants.into_iter().zip(standings);
            lanes.extend(pairs.map(|(contestant, standing)| Lane {
                heat: index,
                contestant,
                standing,
                rate: None,
                cold_runs_left: self.plan.cold_runs,
            }));
        }
        // A contestant's cases follow each other at once.
        let mut order: Vec<_> = (0..lanes.len()).collect();
        order.sort_by_key(|&lane| {
            let name = &lanes[lane].contestant.name;
            lanes.iter().position(|it| &it.contestant.name == name)
        });
        let mut broker_runs_left = 2 * self.plan.cold_runs;
        for round in 0..self.plan.rounds {
            // Each round begins with another contestant, so that none always follows the same one.
            for &index in order.iter().cycle().skip(round).take(order.len()) {
                let lane = &mut lanes[index];
                self.take_turn(&heats[lane.heat], lane, &mut broker_runs_left, &mut trial);
            }
        }
        for (index, heat) in heats.iter().enumerate() {
            let own = lanes.extract_if(.., |lane| lane.heat == index);
            self.close(heat, own.map(|lane| lane.standing).collect());
        }
    }

    /// Runs a contestant until a run counts or fails.
    fn take_turn(
        &mut self,
        heat: &Heat<'_>,
        lane: &mut Lane,
        broker_runs_left: &mut usize,
        trial: &mut impl FnMut(&mut Self, usize, &Contestant, Option<f64>) -> Result<Round>,
    ) {
        while lane.standing.failures.len() < MAX_FAILURES {
            let (since, compiled) = (Instant::now(), self.broker_jit_time());
            let round = match despite_panic(|| trial(self, lane.heat, &lane.contestant, lane.rate))
            {
                Ok(round) => round,
                Err(error) => return lane.standing.fail(&error),
            };
            let compiling = self.broker_jit_time().saturating_sub(compiled);
            let broker_is_cold =
                compiling.div_duration_f64(since.elapsed()) * 100.0 > WARM_JIT_PERCENT;
            let is_cold = heat.seat != Seat::Fresh
                && round.figures.get(&Metric::JitPercent) > Some(&WARM_JIT_PERCENT);
            let found_pace = heat.paced && lane.rate.is_none() && round.pace.is_some();
            lane.rate = round.pace.or(lane.rate);
            if found_pace {
                continue;
            }
            if broker_is_cold && *broker_runs_left > 0 {
                *broker_runs_left -= 1;
            } else if is_cold && lane.cold_runs_left > 0 {
                lane.cold_runs_left -= 1;
            } else {
                return lane.standing.add(Ok(round));
            }
        }
    }

    /// Announces a case, and gives each entrant an empty standing.
    pub(crate) fn open(&self, heat: &Heat<'_>, entrants: &[Contestant]) -> Vec<Standing> {
        if !entrants.is_empty() {
            let seconds = self.started.elapsed().as_secs();
            eprintln!(
                "\n[{}:{:02}] {}, {}",
                seconds / 60,
                seconds % 60,
                self.workload,
                heat.name
            );
        }
        let standing = |contestant: &Contestant| Standing {
            contestant: contestant.name.clone(),
            settings: contestant.describe_settings(),
            ..Standing::default()
        };
        entrants.iter().map(standing).collect()
    }

    pub(crate) fn close(&mut self, heat: &Heat<'_>, standings: Vec<Standing>) {
        if !standings.is_empty() {
            let case = Case {
                name: heat.name.to_owned(),
                standings,
            };
            print!("{}", tables::table(&case));
            self.cases.push(case);
        }
    }
}

/// What a contestant reports goes into sums and indexes, and must not end a run of half an hour.
fn despite_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the harness panicked")))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;
    use clap::Parser;

    use super::*;
    use crate::Options;

    const HEAT: Heat<'_> = Heat {
        name: "case",
        lineup: "ringpull go floor",
        aim: Aim::Latency,
        seat: Seat::Pinned,
        paced: false,
    };

    fn with_bench(test: impl FnOnce(&mut Bench<'_>)) {
        let options = Options::parse_from(["run", "--rounds=3"]);
        test(&mut Bench::new(&options.selection, Builds::new(), PathBuf::new(), None).unwrap());
    }

    #[test]
    fn a_failure_costs_only_the_contestant_or_the_workload() {
        with_bench(|bench| {
            let sheet = bench.run("test", None, |bench| {
                bench.contest(&HEAT, |_, contestant, _| match contestant.client {
                    Client::Go => bail!("stalled"),
                    Client::Floor => panic!("overflow"),
                    _ => Ok(Round::default()),
                });
                bail!("no broker")
            });
            let counts = sheet
                .standings()
                .map(|it| (it.rounds.len(), it.failures.len()));
            assert_eq!(counts.collect::<Vec<_>>(), [(3, 0), (0, 2), (0, 2)]);
            assert_eq!(sheet.failure.as_deref(), Some("no broker"));
        });
    }

    #[test]
    fn cases_that_are_compared_share_each_round() {
        with_bench(|bench| {
            let heat = Heat {
                lineup: "ringpull",
                ..HEAT
            };
            let mut order = Vec::new();
            bench.contests(&[heat; 3], |_, case, _, _| {
                order.push(case);
                Ok(Round::default())
            });
            assert_eq!(order, [0, 1, 2, 1, 2, 0, 2, 0, 1]);
        });
    }
}
