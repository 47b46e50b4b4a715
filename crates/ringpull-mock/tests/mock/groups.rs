//! Routes, membership and locks.

use ringpull_mock::{Frame, code};
use serde_json::{Value, json};

use crate::{
    requests::*,
    rig::{Rig, address},
};

fn member_ids(rig: &mut Rig) -> Value {
    let reply = rig.call(on_queue(code::MEMBERS));
    reply.json::<Value>().unwrap()["consumerIdList"].take()
}

fn is_granted(rig: &mut Rig, id: &str) -> bool {
    let reply = rig.call(locking(code::LOCK, id));
    reply.json::<Value>().unwrap()["lockOKMQSet"] != json!([])
}

#[test]
fn routes_follow_the_brokers() {
    let mut rig = Rig::new();
    let name_server = rig.model.add_name_server(address(9));
    rig.model.add_broker("broker-a", 1, address(2));
    rig.client = rig.connect(9);
    let addresses = |rig: &mut Rig| {
        let mut route: Value = rig.call(route("T")).json().unwrap();
        route["brokerDatas"][0]["brokerAddrs"].take()
    };
    rig.model.stop(rig.broker, rig.now_ms);
    assert_eq!(addresses(&mut rig), json!({"1": "127.0.0.1:2"}));
    rig.model.start(rig.broker, address(3));
    assert_eq!(addresses(&mut rig)["0"], "127.0.0.1:3");

    let info = rig.call(Frame::new(code::CLUSTER_INFO)).body;
    let bare_keys = r#"{0:"127.0.0.1:3",1:"127.0.0.1:2"}"#;
    assert!(String::from_utf8(info).unwrap().contains(bare_keys));
    assert_eq!(rig.call(route("TBW102")).code, 0);
    assert_eq!(rig.call(route("U")).code, 17);
    rig.model.set_registered(name_server, false);
    assert_eq!(rig.call(route("T")).code, 17);
}

#[test]
fn membership_belongs_to_connections() {
    let mut rig = Rig::new();
    let codes = |frames: Vec<Frame>| frames.iter().map(|f| f.code).collect::<Vec<_>>();
    assert_eq!(rig.call(on_queue(code::MEMBERS)).code, 1);
    assert_eq!(rig.call(on_queue(code::CONNECTIONS)).code, 206);
    assert_eq!(codes(rig.tell(rig.client, heartbeat("a"))), [40, 0]);
    assert_eq!(codes(rig.tell(rig.client, heartbeat("a"))), [0]);
    assert_eq!(rig.model.end_offsets("%RETRY%g").len(), 1);

    let second = rig.connect(1);
    assert_eq!(codes(rig.tell(second, heartbeat("a"))), [40, 40, 0]);
    assert_eq!(member_ids(&mut rig), json!(["a", "a"]));
    let details: Value = rig.call(on_queue(code::CONNECTIONS)).json().unwrap();
    assert_eq!(details["subscriptionTable"]["T"]["subString"], "TagA");
    rig.model.disconnect(second, rig.now_ms);
    assert_eq!(codes(rig.written()), [40]);
    assert_eq!(member_ids(&mut rig), json!(["a"]));
    rig.call(on_queue(code::UNREGISTER));
    assert_eq!(rig.model.members(rig.broker, "g"), []);
}

#[test]
fn a_member_without_heartbeats_is_cut_off_however_busy() {
    let mut rig = Rig::new();
    rig.call(heartbeat("a"));
    rig.run_until(120_000);
    assert_eq!(member_ids(&mut rig), json!(["a"]));
    rig.run_until(131_000);
    assert_eq!(rig.model.members(rig.broker, "g"), []);
    assert_eq!(rig.model.server_of(rig.client), None);
    assert_eq!(rig.model.next_deadline(), None);
}

#[test]
fn a_lock_outlives_its_connection_but_not_its_time_or_its_broker() {
    let mut rig = Rig::new();
    assert!(is_granted(&mut rig, "a"));
    rig.model.disconnect(rig.client, rig.now_ms);
    rig.client = rig.connect(1);
    rig.call(locking(code::UNLOCK, "b"));
    rig.run_until(61_000);
    assert!(!is_granted(&mut rig, "b"));
    rig.run_until(61_001);
    assert!(is_granted(&mut rig, "b"));
    rig.call(locking(code::UNLOCK, "b"));
    assert!(is_granted(&mut rig, "c"));
    rig.model.stop(rig.broker, rig.now_ms);
    assert_eq!(rig.model.lock("g", "T", &rig.queue), None);
}

#[test]
fn any_value_in_any_field_gets_an_answer() {
    let mut rig = Rig::new();
    rig.publish(&["a"]);
    let timed = |code| on_queue(code).with("group", "g").with("timestamp", 0);
    let retry = send("%RETRY%g", "x").with("j", 1).with("l", 1);
    let requests = [pull(0), commit(0), timed(29), timed(222), retry];
    let values = ["-1", "x", "2147483647", "18446744073709551615"];
    for request in requests {
        for name in request.fields.keys() {
            for value in values {
                assert!(rig.call(request.clone().with(name, value)).is_response());
            }
        }
    }
    for code in [
        11, 14, 15, 17, 34, 36, 41, 42, 46, 200, 207, 215, 303, 310, 351, 353,
    ] {
        assert_eq!(rig.call(Frame::new(code).with_body("{")).code, 1, "{code}");
    }
    assert_eq!(rig.call(Frame::new(9999)).code, 3);
}
