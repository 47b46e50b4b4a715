//! What the workloads share: the servers, and the taking of turns.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::launcher::{Builds, Launcher, Seat};
use crate::results::{Case, Metric, Round, Standing};
use crate::roster::{Aim, Client, Contestant};
use crate::selection::{Plan, Selection};
use crate::servers::broker::Broker;
use crate::servers::replay::Replay;
use crate::servers::shaper::OwnNetwork;
use crate::{system, tables};

/// Stalls are slow, so a contestant leaves a case after this many failures.
const MAX_FAILURES: usize = 2;
/// A JVM that spends more of its CPU time than this on compiling is not warm yet.
const WARM_JIT_PERCENT: f64 = 10.0;

/// One case, before it is run.
pub(crate) struct Heat<'a> {
    pub(crate) name: &'a str,
    /// Who runs unless the user says otherwise, separated by spaces.
    pub(crate) lineup: &'a str,
    pub(crate) aim: Aim,
    pub(crate) seat: Seat,
    /// Whether a run's size follows from the contestant's speed, which a first run must then find.
    pub(crate) paced: bool,
}

pub(crate) struct Bench<'a> {
    selection: &'a Selection,
    pub(crate) plan: Plan,
    pub(crate) launcher: Launcher,
    pub(crate) replay: Replay,
    pub(crate) network: Option<OwnNetwork>,
    broker: Option<Broker>,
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
            network,
            broker: None,
            workload: "",
            cases: Vec::new(),
            started: Instant::now(),
        })
    }

    /// Runs a workload, and gives the cases that it held.
    pub(crate) fn run(
        &mut self,
        name: &'static str,
        needs_broker: bool,
        workload: fn(&mut Self) -> Result<()>,
    ) -> Result<Vec<Case>> {
        (self.workload, self.plan) = (name, self.selection.plan());
        if !needs_broker {
            // Even at rest, a broker takes CPU time from the replay server and the contestant.
            self.broker = None;
        }
        workload(self)?;
        Ok(std::mem::take(&mut self.cases))
    }

    /// For the rest of this workload, runs at most so many rounds by default, and discards no run.
    pub(crate) fn be_brief(&mut self, most_rounds: usize) {
        self.plan = self.selection.brief_plan(most_rounds);
    }

    /// The real broker, which starts when first needed.
    pub(crate) fn broker(&mut self) -> Result<&mut Broker> {
        let broker = self.broker.take().map_or_else(Broker::start, Ok)?;
        Ok(self.broker.insert(broker))
    }

    fn broker_jit_time(&self) -> Duration {
        self.broker
            .as_ref()
            .map_or(Duration::ZERO, |broker| system::jit_time(broker.pid))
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
        let entrants = self.entrants(heat);
        let mut standings = self.open(heat, &entrants);
        let mut cold_runs_left = vec![self.plan.cold_runs; entrants.len()];
        let mut broker_runs_left = self.plan.cold_runs;
        let mut rates = vec![None; entrants.len()];
        for round in 0..self.plan.rounds {
            // Each round begins with another contestant, so that none always follows the same one.
            for index in (0..entrants.len()).map(|turn| (turn + round) % entrants.len()) {
                let (contestant, standing) = (&entrants[index], &mut standings[index]);
                while standing.failures.len() < MAX_FAILURES {
                    let (since, compiled) = (Instant::now(), self.broker_jit_time());
                    let outcome = trial(self, contestant, rates[index]);
                    let compiling = self.broker_jit_time().saturating_sub(compiled);
                    let broker_is_cold =
                        compiling.div_duration_f64(since.elapsed()) * 100.0 > WARM_JIT_PERCENT;
                    let figure = |metric| outcome.as_ref().ok()?.figures.get(&metric).copied();
                    let found_pace = heat.paced && rates[index].is_none() && outcome.is_ok();
                    rates[index] = outcome
                        .as_ref()
                        .ok()
                        .and_then(|round| round.pace)
                        .or(rates[index]);
                    if found_pace {
                        continue;
                    }
                    if broker_is_cold && broker_runs_left > 0 && outcome.is_ok() {
                        broker_runs_left -= 1;
                        continue;
                    }
                    let cold = heat.seat != Seat::Fresh
                        && figure(Metric::JitPercent) > Some(WARM_JIT_PERCENT);
                    if !cold || cold_runs_left[index] == 0 {
                        standing.add(outcome);
                        break;
                    }
                    cold_runs_left[index] -= 1;
                }
            }
        }
        self.close(heat, standings);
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
