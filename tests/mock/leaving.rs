//! A shutdown that crosses a rebalance.

use std::time::Duration;

use ringpull_core::unstable::wire::code::request;
use ringpull_mock::Action;
use ringpull_tests::{PATIENCE, wait_until};

use crate::rig::Rig;

#[test]
fn a_member_list_that_arrives_during_shutdown_brings_no_queue_back() {
    let rig = Rig::new(8);
    let [first, second] = [(); 2].map(|()| rig.record(rig.builder()));
    wait_until("each member to have its share", PATIENCE, || {
        [&first, &second]
            .map(|member| member.stats().queues.len())
            .iter()
            .all(|count| (4..=5).contains(count))
    });
    rig.mock.intercept(|_, frame| match frame.code {
        request::MEMBERS => Action::Delay(Duration::from_millis(500)),
        request::UNLOCK => Action::Delay(Duration::from_secs(1)),
        _ => Action::Pass,
    });

    let asked = rig.mock.request_count(request::MEMBERS);
    first.shutdown(PATIENCE).unwrap();
    wait_until("the other to ask who is left", PATIENCE, || {
        rig.mock.request_count(request::MEMBERS) > asked
    });
    second.shutdown(Duration::from_secs(10)).unwrap();
    rig.wait_until_left();
}
