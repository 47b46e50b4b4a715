use super::*;
use crate::PATIENCE;

fn frame(body: &str) -> Vec<u8> {
    let length = 6 + body.len() as u32;
    [&length.to_be_bytes()[..], b"\0\0\0\x02{}", body.as_bytes()].concat()
}

fn listen() -> (TcpListener, SocketAddr) {
    let listener = super::listen();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// The client's and the server's end of one connection.
fn connect(proxy: &Proxy, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let client = TcpStream::connect(proxy.address()).unwrap();
    let (server, _) = listener.accept().unwrap();
    for end in [&client, &server] {
        end.set_read_timeout(Some(PATIENCE)).unwrap();
    }
    (client, server)
}

fn assert_silent(mut end: &TcpStream) {
    let brief = Duration::from_millis(100);
    end.set_read_timeout(Some(brief)).unwrap();
    let error = end.read(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::WouldBlock);
    end.set_read_timeout(Some(PATIENCE)).unwrap();
}

#[test]
fn a_cut_spares_small_frames_and_halves_a_large_one() {
    let (listener, address) = listen();
    let proxy = Proxy::new(address);
    let (mut client, mut server) = connect(&proxy, &listener);
    let (small, large) = (frame(""), frame("0123456789"));
    proxy.cut_mid_frame(large.len());
    server.write_all(&[&small[..], &large].concat()).unwrap();

    let mut received = Vec::new();
    client.read_to_end(&mut received).unwrap();
    assert_eq!(received, [&small, &large[..10]].concat());
    assert_eq!(proxy.broken_frames(), 1);
}

#[test]
fn a_stall_in_mid_frame_holds_the_rest_and_the_close_until_resumed() {
    let (listener, address) = listen();
    let proxy = Proxy::new(address);
    let (mut client, mut server) = connect(&proxy, &listener);
    let sent = frame("0123456789");
    proxy.stall_mid_frame(0);
    server.write_all(&sent).unwrap();
    drop(server);

    let mut received = vec![0; 10];
    client.read_exact(&mut received).unwrap();
    assert_silent(&client);
    proxy.resume();
    client.read_to_end(&mut received).unwrap();
    assert_eq!(received, sent);
}

#[test]
fn a_new_connection_passes_stalled_ones_after_the_delay() {
    let (listener, address) = listen();
    let proxy = Proxy::new(address);
    let (mut old_client, old_server) = connect(&proxy, &listener);
    let delay = Duration::from_millis(30);
    proxy.delay(delay);
    proxy.stall_open_connections();
    let (mut client, mut server) = connect(&proxy, &listener);

    let began = Instant::now();
    old_client.write_all(&frame("old")).unwrap();
    client.write_all(&frame("new")).unwrap();
    assert_eq!(read_frame(&mut server).unwrap(), frame("new"));
    assert!(began.elapsed() >= delay);
    assert_silent(&old_server);
}

#[test]
fn requests_of_both_header_forms_are_counted_and_answers_are_not() {
    use ringpull_core::unstable::wire::{Format, FrameWriter, Head};

    let (listener, address) = listen();
    let proxy = Proxy::new(address);
    let (mut client, mut server) = connect(&proxy, &listener);
    let mut sent = Vec::new();
    for (format, code) in [(Format::Json, 11), (Format::Binary, 11), (Format::Json, 15)] {
        let writer = FrameWriter::new(&mut sent, Head::request(format, code, 1));
        writer.finish().unwrap();
    }
    let answer = br#"{"code":0,"flag":1,"opaque":1}"#;
    let lengths = [answer.len() as u32 + 4, answer.len() as u32].map(u32::to_be_bytes);
    sent.extend([lengths.as_flattened(), answer].concat());
    client.write_all(&sent).unwrap();
    server.read_exact(&mut sent).unwrap();
    assert_eq!(proxy.all_requests(), [(11, 2), (15, 1)].into());

    server.write_all(&frame("body")).unwrap();
    let fetched = read_frame(&mut client).unwrap();
    assert_eq!(proxy.bytes_fetched(), fetched.len() as u64);
}

#[test]
fn routes_name_the_brokers_proxy() {
    let (name_server, address) = listen();
    let (_broker, broker_address) = listen();
    let route = ProxiedRoute::new(address, [("a".to_owned(), broker_address)]);
    let (mut client, mut server) = connect(route.name_server_proxy(), &name_server);
    let listing = |address| frame(&format!(r#"{{0:"{address}"}}"#));
    server.write_all(&listing(broker_address)).unwrap();
    let expected = listing(route.broker("a").address());
    assert_eq!(read_frame(&mut client).unwrap(), expected);
}
