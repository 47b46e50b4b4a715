//! Keeps one member under load and churn, and fails if it grows or a message is lost.
//!
//! `tests/rocketmq/soak` runs it, with the arguments `MEMBER_PROGRAM VERSION MINUTES`.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ringpull_tests::{ClusterBuilder, JavaProducer, Journal, Member, Proxy, unique_name};

const LOAD: &str = "--until-stopped --rate 120 --batch 3 --size 256";
const STEP: Duration = Duration::from_secs(2);
const MAX_VISITORS: usize = 3;

/// Something that a process holds, and how far its median may rise over the run.
struct Gauge {
    name: &'static str,
    read: fn(u32) -> u64,
    slack: u64,
}

const GAUGES: [Gauge; 3] = [
    Gauge {
        name: "RSS in KiB",
        read: |pid| status_field(pid, "VmRSS:"),
        slack: 1024,
    },
    Gauge {
        name: "descriptors",
        read: |pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64,
        slack: 1,
    },
    Gauge {
        name: "threads",
        read: |pid| status_field(pid, "Threads:"),
        slack: 0,
    },
];

fn status_field(pid: u32, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let rest = status.lines().find_map(|line| line.strip_prefix(name));
    let value = rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    value.unwrap_or_else(|| panic!("process {pid} has no {name}"))
}

impl Gauge {
    /// Prints the median of each fifth of the run. The first fifth is the warm-up.
    fn stays_flat(&self, samples: &[u64]) -> bool {
        let medians = [0, 1, 2, 3, 4].map(|fifth| {
            let range = samples.len() * fifth / 5..samples.len() * (fifth + 1) / 5;
            let mut part = samples[range].to_vec();
            part.sort_unstable();
            part[part.len() / 2]
        });
        let peak = samples.iter().max().unwrap();
        println!("{}: medians {medians:?}, peak {peak}", self.name);
        medians[4] <= medians[1] + self.slack
    }
}

/// Does one thing to the group, and names it.
fn disturb(
    random: &mut fastrand::Rng,
    visitors: &mut Vec<Member>,
    join: impl Fn() -> Member,
    proxy: &Proxy,
) -> &'static str {
    match random.u8(..10) {
        0 => {
            proxy.cut();
            "cuts"
        }
        1 => {
            proxy.cut_mid_frame(1000);
            "cuts in mid-frame"
        }
        _ if random.usize(..MAX_VISITORS) >= visitors.len() => {
            visitors.push(join());
            "joins"
        }
        roll => {
            let visitor = visitors.swap_remove(random.usize(..visitors.len()));
            if roll < 6 {
                visitor.kill();
                "kills"
            } else {
                visitor.stop();
                "clean leaves"
            }
        }
    }
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [program, version, minutes] = &arguments[..] else {
        panic!("usage: soak MEMBER_PROGRAM VERSION MINUTES");
    };
    let length = Duration::from_secs(60) * minutes.parse().expect("whole minutes");

    let cluster = ClusterBuilder::new(version).start();
    let (topic, group) = (cluster.topic("soak", 8), unique_name("soak"));
    let (route, journal) = (cluster.proxied(), Journal::default());
    let join = |name_server: String| {
        let mut command = Command::new(program);
        command.args(["--name-server", &name_server]);
        command.args(["--group", &group, "--topic", &topic]);
        journal.start(command.args(["--sleep-ms", "1", "--fail-every", "100"]))
    };
    let load: Vec<_> = LOAD.split(' ').collect();
    let producer = JavaProducer::start(&cluster, &topic, &load);
    let resident = join(route.name_server());
    resident.wait_for_more(100);

    let proxy = route.broker("broker-a");
    let mut random = fastrand::Rng::with_seed(1);
    let mut visitors = Vec::new();
    let mut events = BTreeMap::<_, u32>::new();
    let mut samples = GAUGES.map(|_| Vec::new());
    let began = Instant::now();
    while began.elapsed() < length {
        let visit = || join(cluster.name_server());
        let event = disturb(&mut random, &mut visitors, visit, proxy);
        *events.entry(event).or_default() += 1;
        thread::sleep(STEP);
        // A member that has stopped reading would be flat too.
        resident.wait_for_more(1);
        let now = GAUGES.map(|gauge| (gauge.read)(resident.child().id()));
        if samples[0].len().is_multiple_of(30) {
            let names = GAUGES.map(|gauge| gauge.name).join(", ");
            println!("{:>5} s: {names}: {now:?}", began.elapsed().as_secs());
        }
        for (series, value) in samples.iter_mut().zip(now) {
            series.push(value);
        }
    }

    println!("{minutes} minutes on RocketMQ {version}: {events:?}");
    let judged = GAUGES.iter().zip(&samples);
    let grown = judged.filter(|(gauge, series)| !gauge.stays_flat(series));
    let grown: Vec<_> = grown.map(|(gauge, _)| gauge.name).collect();
    let sent = producer.finish();
    journal.wait_for_all(sent.range());
    cluster.wait_until_committed(&group, &topic);
    visitors.iter().for_each(Member::stop);
    resident.stop();
    let tally = journal.ledger().tally(sent.range());
    println!(
        "{} sent, {} lost, {} repeated",
        sent.count, tally.lost, tally.repeated
    );
    assert_eq!((tally.lost, tally.unexpected), (0, 0));
    assert!(grown.is_empty(), "not flat: {grown:?}");
    println!("passed");
}
