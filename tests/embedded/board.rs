//! A firmware under QEMU, seen through its console.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{ChildStdin, Command};
use std::{env, thread};

use ringpull_tests::{Child, Cluster, PATIENCE, Signal};

use crate::backlog::TOPIC;

pub(crate) fn variable(name: &str) -> String {
    env::var(name).expect("run this with tests/embedded/run")
}

/// The path of a firmware's ELF file.
pub(crate) fn image(firmware: &str) -> String {
    format!("{}/{firmware}", variable("RINGPULL_FIRMWARES"))
}

pub(crate) struct Board {
    group: &'static str,
    qemu: Child,
    console: ChildStdin,
}

impl Board {
    pub(crate) fn boot(group: &'static str, qemu: &mut Command) -> Self {
        let qemu = Child::spawn(qemu);
        let console = qemu.take_stdin().unwrap();
        Self {
            group,
            qemu,
            console,
        }
    }

    pub(crate) fn group(&self) -> &'static str {
        self.group
    }

    pub(crate) fn type_in(&mut self, text: &str) {
        self.console.write_all(text.as_bytes()).unwrap();
    }

    /// The rest of each line that starts with `start`.
    pub(crate) fn lines(&self, start: &str) -> Vec<String> {
        let lines = self.qemu.stdout_lines();
        let rests = lines.iter().filter_map(|line| line.strip_prefix(start));
        rests.map(|rest| rest.trim().to_owned()).collect()
    }

    pub(crate) fn crcs(&self) -> Vec<u32> {
        let crc = |line: &String| line.split(' ').next().unwrap().parse().unwrap();
        self.lines("message").iter().map(crc).collect()
    }

    pub(crate) fn wait_until(&self, what: &str, mut is_done: impl FnMut() -> bool) {
        self.qemu
            .wait_for(what, PATIENCE, || is_done().then_some(()));
    }

    pub(crate) fn wait_until_it_holds(&self, queues: usize) {
        self.wait_until(&format!("{queues} queues on the board"), || {
            self.lines("taken commands").len() == self.lines("released commands").len() + queues
        });
    }

    pub(crate) fn wait_for_more_messages(&self) {
        let before = self.crcs().len();
        self.wait_until("messages on the board", || self.crcs().len() >= before + 10);
    }

    /// Returns the stack's high-water mark.
    pub(crate) fn leave(&mut self, cluster: &Cluster) -> usize {
        self.type_in("q");
        self.qemu.wait_for_success(PATIENCE);
        for warning in BTreeSet::from_iter(self.lines("warning:")) {
            println!("{} warned: {warning}", self.group);
        }
        assert_eq!(self.lines("error:"), [""; 0]);
        assert_eq!(cluster.members(self.group), [""; 0]);
        let committed = cluster.stored_offsets(self.group, TOPIC);
        assert_eq!(committed, cluster.end_offsets(TOPIC));
        self.lines("stack")[0].parse().unwrap()
    }
}

impl Drop for Board {
    /// A killed bridge would leave QEMU behind.
    fn drop(&mut self) {
        self.qemu.signal(Signal::TERM);
        self.qemu.wait(PATIENCE);
        if thread::panicking() {
            let mut lines = self.qemu.stdout_lines();
            lines.retain(|line| !line.starts_with("message"));
            println!(
                "{} had {} messages, and said {lines:#?}",
                self.group,
                self.crcs().len()
            );
        }
    }
}
