//! Limits the rate of what one port sends over loopback, with the kernel's own traffic shaping.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Proof that this process is in a network namespace that the harness made, whose loopback is
/// therefore nobody else's.
#[derive(Clone, Copy)]
pub(crate) struct OwnNetwork;

/// The limit holds until this is dropped.
pub(crate) struct Shaper(());

impl Shaper {
    pub(crate) fn limit(_: OwnNetwork, port: u16, megabits_a_second: u32) -> Result<Self> {
        // `htb` only picks the port's packets out. All others pass it by.
        run("tc qdisc add dev lo root handle 1: htb")?;
        let shaper = Self(());
        run("ip link set lo mtu 1500")?;
        run(
            "tc class add dev lo parent 1: classid 1:1 htb rate 10gbit burst 1m cburst 1m quantum 60000",
        )?;
        run(&format!(
            "tc qdisc add dev lo parent 1:1 tbf rate {megabits_a_second}mbit burst 32kb latency 50ms"
        ))?;
        run(&format!(
            "tc filter add dev lo parent 1: protocol ip u32 match ip sport {port} 0xffff flowid 1:1"
        ))?;
        Ok(shaper)
    }
}

impl Drop for Shaper {
    fn drop(&mut self) {
        for line in ["tc qdisc del dev lo root", "ip link set lo mtu 65536"] {
            if let Err(error) = run(line) {
                eprintln!("loopback stays shaped: {error:#}");
            }
        }
    }
}

fn run(line: &str) -> Result<()> {
    let (program, arguments) = line.split_once(' ').context("no arguments")?;
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let mut command = Command::new(program);
    let output = command
        .args(arguments.split(' '))
        .env("PATH", path)
        .output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{line}: {}", errors.trim());
    Ok(())
}
