//! A process group for commands, which cannot outlive this process.
//!
//! Its leader is a shell that waits on a pipe from us. However we end, SIGKILL included, the kernel
//! closes the pipe, and the leader kills the group. Since we reap the leader last, the group's id
//! cannot have passed to another when we signal it.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use rustix::{
    io::retry_on_intr,
    process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid},
};

pub(super) const SHELL: &str = "/bin/sh";
const LEADER_SCRIPT: &str = "trap '' HUP INT QUIT TERM TTIN TTOU; read -r line; kill -s KILL 0";
/// How often a running command's time is checked.
const TICK: Duration = Duration::from_millis(50);
/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// Dropping it kills whatever its commands left running.
#[derive(Default)]
pub(super) struct ProcessGroup {
    /// Started with the first command, and again after the group was killed.
    leader: Option<Child>,
}

pub(super) enum Ending {
    Exited(ExitStatus),
    /// By us, because it was late.
    Killed,
}

impl ProcessGroup {
    /// Runs `command` with `input` on its stdin, until it ends or `is_late`.
    pub(super) fn run(
        &mut self,
        command: &mut Command,
        input: &[u8],
        is_late: impl Fn() -> bool,
    ) -> io::Result<Ending> {
        let group = self.id()?;
        command.process_group(group.as_raw_pid());
        let mut child = command.stdin(Stdio::piped()).spawn()?;
        let ended = match feed_and_watch(&mut child, input) {
            Ok(ended) => ended,
            Err(error) => return self.kill(&mut child).and(Err(error)),
        };
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            if is_late() {
                self.signal(&child, Signal::TERM);
                let _ = ended.recv_timeout(GRACE);
                return self.kill(&mut child).map(|()| Ending::Killed);
            }
        }
        let status = child.wait()?;
        if status.code().is_none() {
            // The signal may have been sent to the whole group, and taken the leader too.
            self.close();
        }
        Ok(Ending::Exited(status))
    }

    fn id(&mut self) -> io::Result<Pid> {
        let leader = match &mut self.leader {
            Some(leader) => leader,
            none => none.insert(
                Command::new(SHELL)
                    .args(["-c", LEADER_SCRIPT])
                    .env_clear()
                    .stdin(Stdio::piped())
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .process_group(0)
                    .spawn()?,
            ),
        };
        Ok(Pid::from_child(leader))
    }

    /// A command such as `timeout` leaves our group for one of its own, so both are signalled.
    fn signal(&self, child: &Child, signal: Signal) {
        for leader in self.leader.iter().chain([child]) {
            // It fails if there is no such group.
            let _ = kill_process_group(Pid::from_child(leader), signal);
        }
    }

    fn kill(&mut self, child: &mut Child) -> io::Result<()> {
        self.signal(child, Signal::KILL);
        self.close();
        kill_process(Pid::from_child(child), Signal::KILL)?;
        child.wait().map(drop)
    }

    fn close(&mut self) {
        if let Some(mut leader) = self.leader.take() {
            let _ = kill_process_group(Pid::from_child(&leader), Signal::KILL);
            let _ = leader.wait();
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.close();
    }
}

/// Writing to a child and waiting for it take no time-out, so they get a thread. The channel
/// closes when the child has ended. The thread does not reap it, so its id stays ours to signal.
fn feed_and_watch(child: &mut Child, input: &[u8]) -> io::Result<Receiver<()>> {
    let (stdin, pid, input) = (child.stdin.take(), Pid::from_child(child), input.to_vec());
    let (running, ended) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        if let Some(mut stdin) = stdin {
            // The command need not read its input; its exit status alone decides.
            let _ = stdin.write_all(&input);
        }
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), options));
        drop(running);
    })?;
    Ok(ended)
}
