//! The example firmwares under QEMU, against a real broker. `tests/embedded/run` builds and runs them.

mod backlog;
mod board;
mod ethernet;
mod producer;
mod proxy;
mod uart;

use std::{fs, thread};

use ringpull_tests::ClusterBuilder;

use board::{image, variable};

/// One test, because the firmwares' groups and topics are fixed.
#[test]
fn each_firmware_consumes_what_apache_s_producer_sent() {
    let version = variable("RINGPULL_VERSION");
    // A proxy starts only while the namespace has no TAP device.
    let proxied =
        (!version.starts_with("4.")).then(|| ClusterBuilder::new(&version).apache_proxy().start());
    let proxied = proxied.map(|cluster| thread::spawn(move || proxy::consume_and_retry(&cluster)));
    let cluster = ClusterBuilder::new(&version).start();
    for topic in [backlog::TOPIC, ethernet::REPORTS] {
        cluster.create_topic(topic, 4, &[]);
    }
    producer::publish_from_the_host(&cluster);
    backlog::store(&cluster);
    let alone = uart::consume_alone(&cluster);
    let (beside_linux, shared) = uart::share_with_linux(&cluster);
    let on_ethernet = ethernet::consume_through_faults(&cluster, shared);
    proxied.into_iter().for_each(|it| it.join().unwrap());
    for (firmware, stack) in [("uart", alone.max(beside_linux))]
        .iter()
        .chain(&on_ethernet)
    {
        fs::write(image(firmware) + ".stack", stack.to_string()).unwrap();
    }
}
