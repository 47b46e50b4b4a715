//! The load harness behind `perf/run`. `perf/README.md` describes the method.

mod bench;
mod body;
pub mod connection;
pub mod contestant;
pub mod documents;
mod launcher;
mod options;
mod process;
mod report;
mod results;
mod roster;
mod selection;
mod servers;
mod spread;
mod system;
mod tables;
mod workloads;

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use bench::Bench;
pub use body::digits;
use launcher::Builds;
pub use options::Options;
use servers::shaper::OwnNetwork;
use workloads::Needs;

/// Carries the peers' builds into the network namespace, where nothing can be downloaded.
const BUILDS_VARIABLE: &str = "RINGPULL_PERF_BUILDS";

/// Runs the chosen workloads, and writes the report. A missed target is no error; a run of ringpull
/// or the floor that does not count is, and with `--ci` so is a peer's. Neither keeps
/// the rest from running.
pub fn run(options: &Options) -> Result<()> {
    let folder = options.folder();
    std::fs::create_dir_all(folder.join("logs"))?;
    let folder = folder.canonicalize()?;
    let mut failed = Vec::new();
    if !options.report {
        let (builds, network) = match std::env::var(BUILDS_VARIABLE) {
            Ok(builds) => (serde_json::from_str(&builds)?, Some(OwnNetwork)),
            Err(_) => (isolate(prepare(options)?)?, None),
        };
        let provenance = format!(
            "{} run of {}",
            options.selection.plan().name,
            system::provenance()
        );
        let mut bench = Bench::new(&options.selection, builds, folder.join("logs"), network)?;
        for workload in options.workloads() {
            let name = workload.name;
            let mut sheet = bench.run(name, workload.setup(), workload.run);
            if let Some(cause) = &sheet.failure {
                eprintln!("{name} ended early: {cause}");
                failed.push(name.to_owned());
            } else if sheet.cases.is_empty() {
                continue;
            }
            sheet.provenance.clone_from(&provenance);
            sheet.save(&folder)?;
            let ours = sheet
                .standings()
                .filter(|standing| options.selection.ci || !standing.is_peer());
            let faulty = ours.filter(|standing| !standing.failures.is_empty());
            failed.extend(faulty.map(|standing| format!("{} on {name}", standing.contestant)));
        }
    }
    println!(
        "\n## Targets\n\n{}\n{}",
        report::write(&folder)?,
        folder.join("report.md").display()
    );
    ensure!(failed.is_empty(), "runs failed: {}", failed.join(", "));
    Ok(())
}

/// Does everything that may need the network.
fn prepare(options: &Options) -> Result<Builds> {
    let mut setups: Vec<_> = options.workloads().filter_map(|it| it.setup()).collect();
    setups.dedup();
    setups
        .into_iter()
        .try_for_each(servers::broker::fetch_jars)?;
    let mut builds = Builds::new();
    let entries = options.selection.entries();
    let peers = entries.iter().filter_map(|entry| entry.client.peer());
    let tools = options
        .workloads()
        .filter(|it| it.needs == Needs::JavaTools);
    for peer in peers.chain(tools.map(|_| "java")) {
        let build = || launcher::build_peer(peer).map_err(|error| format!("{error:#}"));
        builds.entry(peer.to_owned()).or_insert_with(build);
    }
    Ok(builds)
}

/// Starts the harness again in a network namespace that has only loopback. Returns only where the
/// system allows none.
fn isolate(builds: Builds) -> Result<Builds> {
    let unshare = || {
        let mut command = Command::new("unshare");
        let script = r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#;
        command.args(["--map-root-user", "--net", "sh", "-c", script, "sh"]);
        command
    };
    let probe = unshare().arg("true").stderr(Stdio::null()).status();
    if !probe.is_ok_and(|status| status.success()) {
        eprintln!("warning: no network namespace can be made; using this host's loopback");
        return Ok(builds);
    }
    let mut again = unshare();
    again
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1));
    Err(again
        .env(BUILDS_VARIABLE, serde_json::to_string(&builds)?)
        .exec()
        .into())
}
