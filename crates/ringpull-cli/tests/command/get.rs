use ringpull_mock::{Message, Mock, QueueId};

use crate::support::*;

#[test]
fn every_message_with_a_key_is_found_though_the_index_gives_few() {
    let mock = Mock::builder().brokers(2).start().unwrap();
    mock.create_topic("T", 2).unwrap();
    mock.create_topic("other", 1).unwrap();
    for number in 0..900 {
        let keys = ["hot cold", "hotter", "warm"][number % 3];
        let message = Message::new(number.to_string()).with_keys(keys);
        mock.publish("T", &message).unwrap();
        let elsewhere = QueueId::new("broker-a", 0);
        mock.publish_to("other", &elsewhere, &message).unwrap();
    }
    let found = run(&mut against(&mock, "get -t T --key hot")).succeeds();
    assert_eq!(found.numbers(), Vec::from_iter((0..900).step_by(3)));
    let times = json_of(&mock, "get -t T --key cold --from -1h");
    assert!(times.len() == 300 && times.is_sorted_by_key(|it| it["store_ms"].as_i64()));
    run(&mut against(&mock, "get -t T --key hot --until -1h")).fails(1, "no message of \"T\"");
    run(&mut against(&mock, "get -t T --key ho")).fails(1, "key \"ho\"");
}

#[test]
fn either_kind_of_id_finds_its_message_in_its_own_topic_alone() {
    let mock = mock_with(1, 2);
    mock.create_topic("other", 1).unwrap();
    let named = Message::new("2").with_property("UNIQ_KEY", "MINE");
    mock.publish("T", &named).unwrap();
    for message in json_of(&mock, "tail -t T") {
        let id = message["id"].as_str().unwrap();
        assert_eq!(
            json_of(&mock, &format!("get -t T --id {id}")),
            std::slice::from_ref(&message)
        );
        run(&mut against(&mock, &format!("get -t other --id {id}"))).fails(1, id);
    }
}
