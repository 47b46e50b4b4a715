//! What containers do to a process: a seccomp filter, a memory-lock limit, a CPU mask and a quota.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::mpsc;
use std::{env, fs, thread};

use ringpull::{Builder, Driver, Error, Message, Outcome};
use ringpull_tests::{Child, PATIENCE};
use rustix::process::{Resource, Rlimit, getpid, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::rig::Rig;

const IS_CHILD: &str = "RINGPULL_TEST_CHILD";

/// Runs `body` in a new process, begun through `wrapper`, and gives its log to `check`.
pub(crate) fn in_own_process(wrapper: &[&str], body: impl FnOnce(), check: impl FnOnce(&str)) {
    if env::var_os(IS_CHILD).is_some() {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .init();
        return body();
    }
    let child = Child::spawn(
        Command::new("env")
            .args(wrapper)
            .arg(env::current_exe().unwrap())
            .args([
                "--exact",
                "--nocapture",
                "--include-ignored",
                thread::current().name().unwrap(),
            ])
            .env(IS_CHILD, "1")
            .env_remove("RINGPULL_DRIVER"),
    );
    child.wait_for_success(PATIENCE);
    assert!(child.stdout_lines().concat().contains(" 1 passed"));
    check(&child.stderr());
}

/// As the default profiles of Docker and containerd do, for this thread and those that it starts.
pub(crate) fn forbid_io_uring(errno: i32) {
    let calls = [
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
    ];
    let filter = SeccompFilter::new(
        BTreeMap::from(calls.map(|call| (call, Vec::new()))),
        SeccompAction::Allow,
        SeccompAction::Errno(errno.unsigned_abs()),
        env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

pub(crate) fn allowed_cpus() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| mask.is_set(cpu))
        .collect()
}

fn drains_on_two_loops() {
    let rig = Rig::new(4);
    rig.publish(0..2000);
    let consumer = rig.record(rig.builder().cores(allowed_cpus().into_iter().take(2)));
    rig.wait_until_committed();
    consumer.shutdown(PATIENCE).unwrap();
    rig.ledger.assert_exactly_once(0..2000);
}

fn says_once(log: &str, cause: &str) {
    let lines: Vec<_> = log
        .lines()
        .filter(|line| line.contains("io_uring"))
        .collect();
    assert!(
        matches!(lines[..], [line] if line.contains("using epoll") && line.contains(cause)),
        "{log}"
    );
    assert!(!log.contains("panicked"), "{log}");
}

#[test]
fn under_a_seccomp_filter_it_falls_back_to_epoll() {
    let body = || {
        forbid_io_uring(libc::EPERM);
        drains_on_two_loops();
    };
    in_own_process(&[], body, |log| says_once(log, "Operation not permitted"));
}

#[test]
fn with_little_lockable_memory_it_falls_back_to_epoll() {
    let body = || {
        let (current, maximum) = (Some(64 * 1024), Some(64 * 1024));
        setrlimit(Resource::Memlock, Rlimit { current, maximum }).unwrap();
        drains_on_two_loops();
    };
    in_own_process(&[], body, |log| says_once(log, "`ulimit -l` is 64 KiB"));
}

#[test]
fn io_uring_that_is_demanded_and_forbidden_fails_the_start() {
    let body = || {
        forbid_io_uring(libc::ENOSYS);
        let rig = Rig::new(1);
        let started = rig
            .builder()
            .driver(Driver::IoUring)
            .start(|_: &Message<'_>| Outcome::Ack);
        let error = started.unwrap_err();
        assert!(matches!(error, Error::IoUring(_)), "{error}");
        assert!(
            error
                .to_string()
                .ends_with("(os error 38); choose the epoll driver"),
            "{error}"
        );
    };
    thread::spawn(body).join().unwrap();
}

/// The CPUs on which the handler may run.
fn cpus_of_handler(configure: impl FnOnce(Builder) -> Builder) -> Result<Vec<usize>, Error> {
    let (rig, (sender, receiver)) = (Rig::new(1), mpsc::channel());
    rig.publish(0..1);
    let _consumer = configure(rig.builder()).start(move |_: &Message<'_>| {
        sender.send(allowed_cpus()).unwrap();
        Outcome::Ack
    })?;
    Ok(receiver.recv_timeout(PATIENCE).unwrap())
}

#[test]
fn threads_stay_within_the_affinity_mask() {
    let body = || {
        let all = allowed_cpus();
        let last = *all.last().unwrap();
        assert_eq!(
            cpus_of_handler(|builder| builder.inline().cores([last])).unwrap(),
            [last]
        );
        assert_eq!(
            cpus_of_handler(|builder| builder.inline().pin(false)).unwrap(),
            all
        );
        assert_eq!(
            cpus_of_handler(|builder| builder.cores([last])).unwrap(),
            all
        );

        let mut mask = CpuSet::new();
        mask.set(last);
        sched_setaffinity(None, &mask).unwrap();
        sched_setaffinity(Some(getpid()), &mask).unwrap();
        // Successive consumers take successive CPUs.
        for _ in 0..3 {
            assert_eq!(cpus_of_handler(Builder::inline).unwrap(), [last]);
        }
        let error = cpus_of_handler(|builder| builder.cores([last ^ 1])).unwrap_err();
        assert!(
            error
                .to_string()
                .ends_with(&format!("may run only on CPUs [{last}]")),
            "{error}"
        );
    };
    in_own_process(&[], body, |_| {});
}

#[test]
fn a_pinned_thread_starts_a_consumer_on_any_cpu_of_the_process() {
    let body = || {
        let all = allowed_cpus();
        let (first, last) = (all[0], *all.last().unwrap());
        let mut mask = CpuSet::new();
        mask.set(first);
        sched_setaffinity(None, &mask).unwrap();
        let on_loop = cpus_of_handler(|builder| builder.inline().cores([last]));
        assert_eq!(on_loop.unwrap(), [last]);
        assert_eq!(cpus_of_handler(|builder| builder).unwrap(), all);
        assert_eq!(allowed_cpus(), [first]);
    };
    thread::spawn(body).join().unwrap();
}

/// The quota is written to a stand-in for the cgroup tree, which only the child process sees.
#[test]
#[ignore = "needs two CPUs, and the right to make a user and mount namespace"]
fn under_a_cpu_quota_the_loop_is_not_pinned() {
    let private_tree = "mount -t tmpfs none /sys/fs/cgroup && exec \"$@\"";
    let wrapper = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        private_tree,
        "sh",
    ];
    let body = || {
        assert_eq!(
            fs::read_dir("/sys/fs/cgroup").unwrap().count(),
            0,
            "this is the real tree"
        );
        let all = allowed_cpus();
        assert!(all.len() > 1);
        assert_eq!(cpus_of_handler(Builder::inline).unwrap().len(), 1);
        for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            let (dir, files) = match controllers {
                "" => (
                    format!("/sys/fs/cgroup{path}"),
                    [("cgroup.controllers", "cpu"), ("cpu.max", "100000 100000")],
                ),
                _ if controllers.split(',').any(|name| name == "cpu") => (
                    format!("/sys/fs/cgroup/cpu{path}"),
                    [
                        ("cpu.cfs_quota_us", "100000"),
                        ("cpu.cfs_period_us", "100000"),
                    ],
                ),
                _ => continue,
            };
            fs::create_dir_all(&dir).unwrap();
            for (name, text) in files {
                fs::write(format!("{dir}/{name}"), text).unwrap();
            }
        }
        assert_eq!(cpus_of_handler(Builder::inline).unwrap(), all);
    };
    in_own_process(&wrapper, body, |_| {});
}
