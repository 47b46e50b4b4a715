//! Ways to name a cluster: a URL that lists name servers, `http://` addresses and `namespaceV2`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use ringpull::{Builder, Consumer, Error, Outcome, StartFrom};
use ringpull_mock::Action;
use ringpull_tests::{PATIENCE, wait_until};

use crate::rig::{GROUP, Rig, TOPIC};

/// A web server with one page.
struct Page {
    url: String,
    /// Its status and text.
    reply: Arc<Mutex<(u16, String)>>,
}

impl Page {
    fn serve(status: u16, text: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "http://{}/nsaddr?token=hunter2",
            listener.local_addr().unwrap()
        );
        let reply = Arc::new(Mutex::new((status, text.to_owned())));
        let served = reply.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take(200) {
                let head = BufReader::new(&stream).lines().map_while(Result::ok);
                head.take_while(|line| !line.is_empty()).for_each(drop);
                let (status, text) = served.lock().unwrap().clone();
                let length = text.len();
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n{text}"
                );
            }
        });
        Self { url, reply }
    }

    fn set(&self, text: String) {
        *self.reply.lock().unwrap() = (200, text);
    }

    fn member(&self) -> Builder {
        let builder = Consumer::builder(GROUP).name_server_url(&self.url);
        builder.subscribe(TOPIC, "*").start_from(StartFrom::First)
    }
}

#[test]
fn a_member_follows_the_list_when_its_name_server_is_replaced() {
    let rig = Rig::new(1);
    let page = Page::serve(
        200,
        &format!("\u{feff} {};\r\nignored\r\n", rig.mock.name_server()),
    );
    let consumer = rig.record(page.member());
    rig.publish(0..10);
    rig.wait_until_committed();

    let successor = rig.mock.add_name_server().unwrap();
    rig.mock.stop(rig.mock.name_server_id());
    page.set(rig.mock.address(successor).to_string());
    // Only the new name server can tell where the broker has gone.
    let broker = rig.mock.broker("broker-a");
    rig.mock.restart_on_new_port(broker).unwrap();
    rig.publish(10..20);
    rig.finish(consumer, 0..20);
}

#[test]
fn a_url_that_gives_no_list_fails_the_start_with_the_cause() {
    let endless = "a".repeat(1 << 20);
    for (status, text, cause) in [
        (404, "", "404"),
        (200, "", "no name server is given"),
        (200, "<html>\u{1b}[2J", "bad address"),
        (200, &endless, "limit"),
    ] {
        let member = Page::serve(status, text).member();
        let error = member.start(|_| Outcome::Ack).unwrap_err();
        assert!(matches!(error, Error::NameServerUnreachable(_)), "{error}");
        let text = error.to_string();
        assert!(text.contains("/nsaddr") && text.contains(cause), "{text}");
        assert!(
            !text.contains("hunter2") && !text.contains('\u{1b}'),
            "{text}"
        );
    }
}

#[test]
fn a_member_that_retries_its_start_waits_for_the_list() {
    let (rig, page) = (Rig::new(1), Page::serve(503, ""));
    rig.publish(0..10);
    let consumer = rig.record(page.member().retry_start(true));
    wait_until("health to name the cause", PATIENCE, || {
        consumer.health().to_string().contains("503")
    });
    page.set(rig.mock.name_server());
    rig.finish(consumer, 0..10);
}

#[test]
fn a_url_of_another_form_or_beside_an_address_is_refused() {
    let member = || Consumer::builder(GROUP).subscribe(TOPIC, "*");
    for (builder, cause) in [
        (member().name_server_url("127.0.0.1:1"), "http://HOST"),
        (
            member().name_server_url("http://me:hunter2@127.0.0.1:1/"),
            "password",
        ),
        (
            member()
                .name_server_url("http://127.0.0.1:1/")
                .name_server("127.0.0.1:1"),
            "not both",
        ),
    ] {
        let text = builder.start(|_| Outcome::Ack).unwrap_err().to_string();
        assert!(text.contains(cause) && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn every_request_names_the_instance_and_topics_stay_bare() {
    let (rig, unnamed) = (Rig::new(1), Arc::new(Mutex::new(Vec::new())));
    let codes = unnamed.clone();
    rig.mock.intercept(move |_, request| {
        if (request.field("ns"), request.field("nsd")) != (Some("rmq-1"), Some("true")) {
            codes.lock().unwrap().push(request.code);
        }
        Action::Pass
    });
    rig.publish(0..10);
    let builder = rig.builder_at(&format!("http://{}/", rig.mock.name_server()));
    rig.finish(rig.record(builder.namespace_v2("rmq-1")), 0..10);
    assert_eq!(*unnamed.lock().unwrap(), [0; 0]);
}

#[test]
fn a_light_queue_is_refused_by_name() {
    let builder = Rig::new(1).builder().subscribe("%LMQ%device-7", "*");
    let text = builder.start(|_| Outcome::Ack).unwrap_err().to_string();
    assert!(
        text.contains("%LMQ%device-7") && text.contains("light message queue"),
        "{text}"
    );
}
