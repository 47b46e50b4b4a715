//! Whether this process could run a consumer at full speed.

use std::{fs, path::Path, thread};

use super::Report;

/// The default budget of 64 MiB, and room for the rest of the process.
const MEMORY_BYTES_MIN: u64 = 96 << 20;

pub(super) fn check(report: &mut Report<'_>) {
    match ringpull::admin::io_uring_support() {
        Ok(()) => report.ok("io_uring is allowed, and the limit on locked memory suffices"),
        Err(cause) => report.warn(
            format_args!("io_uring cannot be used, so ringpull uses epoll: {cause}"),
            "for io_uring, raise `ulimit -l` to 512 or more, and allow it in the seccomp profile \
             and in the sysctl kernel.io_uring_disabled",
        ),
    }
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    match memory_limit(Path::new("/sys/fs/cgroup"), &membership) {
        Some(bytes) if bytes < MEMORY_BYTES_MIN => report.warn(
            format_args!("the cgroup limits memory to {} MiB", bytes >> 20),
            "raise the limit to 96 MiB or more, or lower the consumer's memory budget from 64 MiB",
        ),
        Some(bytes) => report.ok(format_args!(
            "the cgroup limits memory to {} MiB",
            bytes >> 20
        )),
        None => report.ok("no cgroup limit on memory was found"),
    }
    if let Ok(cpus) = thread::available_parallelism() {
        report.ok(format_args!(
            "CPUs within the affinity mask and the quota: {cpus}"
        ));
    }
}

/// The lowest limit of our cgroup and those above it, in either version of cgroups.
fn memory_limit(root: &Path, membership: &str) -> Option<u64> {
    let files = membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        Some(groups.map(move |group| mount.join(group).join(file)))
    });
    (files.flatten())
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        // The first version writes "unlimited" as a huge number.
        .filter(|&bytes: &u64| bytes < 1 << 60)
        .min()
}

#[test]
fn the_lowest_limit_above_us_counts() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("pod/app")).unwrap();
    fs::write(root.path().join("pod/app/memory.max"), "max\n").unwrap();
    assert_eq!(memory_limit(root.path(), "0::/pod/app\n"), None);
    fs::write(root.path().join("pod/memory.max"), "2000\n").unwrap();
    fs::write(root.path().join("memory.max"), "3000\n").unwrap();
    assert_eq!(memory_limit(root.path(), "0::/pod/app\n"), Some(2000));
}
