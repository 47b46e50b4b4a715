//! A slow network for one client, made with the kernel's own traffic shaping.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;
use std::{env, panic, thread};

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

/// A new network namespace whose loopback has an Ethernet's packets and a limited rate, which both
/// directions share. Nothing outside it is slowed.
///
/// A client that is started [`inside`](Self::inside) reaches its servers through
/// [`Cluster::proxied_over`](crate::Cluster::proxied_over).
pub struct ThinLink {
    namespace: File,
}

impl ThinLink {
    /// It needs `ip`, `tc` and the right to make a namespace, which `tests/rocketmq/run` gives.
    #[track_caller]
    pub fn new(megabits_a_second: u32) -> Self {
        let namespace = on_another_thread(|| {
            // SAFETY: only the network is unshared. The threads keep their one table of descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }
                .expect("a network namespace can be made, as under tests/rocketmq/run");
            run("ip link set lo mtu 1500 up");
            run(&format!(
                "tc qdisc add dev lo root tbf rate {megabits_a_second}mbit burst 32kb latency 50ms"
            ));
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        Self { namespace }
    }

    /// Runs `start` in the namespace. Its sockets, threads and processes stay there.
    pub fn inside<T: Send>(&self, start: impl FnOnce() -> T + Send) -> T {
        on_another_thread(|| {
            move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .expect("the link's namespace can be entered");
            start()
        })
    }
}

/// A namespace belongs to a thread, and the caller's must keep its own.
fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}

fn run(line: &str) {
    let (program, arguments) = line.split_once(' ').unwrap();
    let path = env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    let mut command = Command::new(program);
    let output = command
        .args(arguments.split(' '))
        .env("PATH", path)
        .output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{line}: {stderr}");
}
