//! Behind a proxy, which the device takes for a name server.

use ringpull_core::bare::{Config, Outcome, StartFrom};
use ringpull_mock::model::ServerId;
use ringpull_mock::{Frame, code};

use crate::rig::{Fate, GROUP, Rig, TOPIC, address, rigs};

/// Two brokers with two queues each, and a proxy.
fn behind_proxy(rig: &mut Rig) -> ServerId {
    let model = &mut rig.cluster.model;
    model.add_broker("broker-b", 0, address(10921));
    model.create_topic(TOPIC, 2).unwrap();
    model.add_proxy(address(8080))
}

fn config(device: &'static str) -> Config<'static> {
    Config::new(GROUP, device, &["127.0.0.1:8080"]).start_from(StartFrom::Last)
}

#[test]
fn devices_start_at_the_end_share_within_3_s_and_retry() {
    for mut rig in rigs() {
        let proxy = behind_proxy(&mut rig);
        rig.publish(1000..1008);
        rig.join(config("a"), "*").log.decide =
            Box::new(|number, attempts| match (number, attempts) {
                (0, 0) => Outcome::Retry,
                _ => Outcome::Ack,
            });
        rig.run_until("the start", |rig| rig.devices[0].held() == 4);
        rig.publish(0..8);
        rig.run_until("the retry", |rig| rig.acknowledged().len() == 8);

        rig.join(config("b"), "*");
        rig.run_for(3000);
        assert_eq!(
            Vec::from_iter(rig.devices.iter().map(|it| it.held())),
            [2, 2]
        );
        assert_eq!(rig.cluster.model.members(proxy, GROUP).len(), 2);
        rig.publish(8..40);
        rig.devices[0].leave();
        rig.run_for(3000);
        assert_eq!(rig.devices[1].held(), 4);
        rig.drain();
        rig.assert_exactly_once(0..40);
        rig.assert_no_fault();
    }
}

#[test]
fn a_stray_that_matches_the_last_commit_does_not_pass_for_a_deleted_topic() {
    let mut rig = Rig::new(0);
    behind_proxy(&mut rig);
    rig.join(config("a").request_timeout_ms(500), "*");
    rig.run_until("the start", |rig| rig.devices[0].held() == 4);
    let mut is_first = true;
    rig.cluster.intercept = Box::new(move |request| {
        let remark = "No topic route info in name server for the topic: broker-a";
        match request.code == code::COMMIT && std::mem::take(&mut is_first) {
            true => Fate::Reply(Frame::new(code::TOPIC_NOT_FOUND).with_remark(remark)),
            false => Fate::Pass,
        }
    });
    rig.publish(0..8);
    rig.drain();
    rig.assert_exactly_once(0..8);
    assert_eq!(rig.events("Some(17)"), [""; 0]);
    assert!(!rig.events("commit").is_empty(), "the commit timed out");
}
