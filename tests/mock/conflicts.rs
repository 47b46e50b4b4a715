//! Settings that contradict each other, and methods that override a settings file.

use ringpull::{Builder, Error, Order, Outcome};

use crate::rig::sync::{Notes, pair};
use crate::rig::{GROUP, Rig, TOPIC, numbered};

fn file(rig: &Rig, rest: &str) -> Builder {
    let address = rig.mock.name_server();
    let head = format!("group = {GROUP:?}\nname_server = {address:?}\nstart_from = \"first\"");
    Builder::from_toml(format!("{head}\n{rest}")).unwrap()
}

#[test]
fn settings_that_conflict_fail_the_start_and_are_named() {
    let rig = Rig::new(1);
    let once = "subscribe = [{ topic = \"orders\" }]";
    let twice = "subscribe = [{ topic = \"orders\" }, { topic = \"orders\", tags = \"a\" }]";
    for (builder, words) in [
        (rig.builder().workers(2).inline(), "`workers` is set too"),
        (rig.builder().inline().workers(2), "`workers` is set too"),
        (
            file(&rig, "workers = 2").inline().workers(3),
            "`workers` is set too",
        ),
        (rig.builder().subscribe(TOPIC, "paid"), "subscribed twice"),
        (
            rig.builder().subscribe_sql(TOPIC, "a > 1"),
            "subscribed twice",
        ),
        (
            rig.builder().namespace("eu").subscribe("eu%orders", "*"),
            "subscribed twice",
        ),
        (file(&rig, twice), "subscribed twice"),
        (
            file(&rig, once).subscribe(TOPIC, "a").subscribe(TOPIC, "b"),
            "subscribed twice",
        ),
        (
            rig.builder().order_by_key(|_| None).order(Order::Serial),
            "`order_by_key` is set too",
        ),
    ] {
        let error = builder.start(|_| Outcome::Ack).unwrap_err();
        assert!(matches!(error, Error::Invalid { .. }), "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_method_overrides_what_the_file_gave() {
    let inline: fn(Builder) -> Builder = Builder::inline;
    for (placing, change, thread) in [
        ("workers = 2", inline, "ringpull-loop0"),
        ("inline = true", |builder| builder.workers(1), "ringpull-w0"),
    ] {
        let rig = Rig::new(1);
        rig.send(&numbered(1000).with_tag("due"));
        rig.send(&numbered(0).with_tag("paid"));
        let topics = "subscribe = [{ topic = \"orders\", tags = \"due\" }]";
        let builder = change(file(&rig, &format!("{placing}\n{topics}")));
        let (threads, note) = pair::<Notes<String>>();
        let consumer = rig.start(builder.subscribe(TOPIC, "paid"), move |_| {
            note.push(std::thread::current().name().unwrap().to_owned());
            Outcome::Ack
        });
        rig.finish(consumer, 0..1);
        assert_eq!(threads.all(), [thread]);
    }
}
