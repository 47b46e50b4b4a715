use std::{
    io::{ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    thread,
    time::{Duration, Instant},
};

use rcgen::{CertifiedKey as Identity, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned, server::WebPkiClientVerifier};

use super::*;

fn identity(name: &str) -> Identity<KeyPair> {
    rcgen::generate_simple_self_signed([name.to_owned()]).unwrap()
}

fn trusting(server: &Identity<KeyPair>) -> Tls {
    Tls::with_ca_pem(server.cert.pem().as_bytes()).unwrap()
}

/// Starts a server that echoes, and wants the certificate of `client` if there is one.
fn echo_server(server: &Identity<KeyPair>, client: Option<&Identity<KeyPair>>) -> UnixStream {
    let provider = provider();
    let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
        let mut roots = RootCertStore::empty();
        roots.add(client.cert.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .unwrap()
    });
    let key = server.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![server.cert.der().clone()], key)
        .unwrap();
    let (ours, theirs) = UnixStream::pair().unwrap();
    thread::spawn(move || {
        let mut stream = StreamOwned::new(ServerConnection::new(config.into()).unwrap(), theirs);
        let mut buf = [0; 4096];
        while let Ok(len @ 1..) = stream.read(&mut buf) {
            if stream.write_all(&buf[..len]).is_err() {
                break;
            }
        }
    });
    ours
}

/// Sends `plain` to a server that echoes, and returns what comes back.
fn echo(tls: &Tls, host: &str, socket: UnixStream, plain: &[u8]) -> io::Result<Vec<u8>> {
    socket.set_nonblocking(true)?;
    let (mut session, mut unsent, mut echoed) = (tls.session(host)?, plain.to_vec(), Vec::new());
    let progress = |result: io::Result<usize>| match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            thread::yield_now();
            Ok(0)
        }
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        other => other,
    };
    let (deadline, mut buffer) = (Instant::now() + Duration::from_secs(120), vec![0; 50_000]);
    while echoed.len() < plain.len() {
        assert!(Instant::now() < deadline, "stuck at {}", echoed.len());
        session.encrypt(&mut unsent, |sealed| {
            progress((&socket).write(sealed)).map(|len| drop(sealed.drain(..len)))
        })?;
        let len = progress((&socket).read(&mut buffer))?;
        session.decrypt(&buffer[..len], |bytes| echoed.write_all(bytes))?;
    }
    assert!(unsent.is_empty());
    Ok(echoed)
}

fn ping(tls: &Tls, host: &str, socket: UnixStream) -> io::Result<u8> {
    echo(tls, host, socket, &[7]).map(|reply| reply[0])
}

#[test]
fn megabytes_cross_a_non_blocking_socket_both_ways() {
    let server = identity("127.0.0.1");
    let socket = echo_server(&server, None);
    let sent: Vec<u8> = (0..2_000_000u32).map(|n| (n % 251) as u8).collect();
    assert!(echo(&trusting(&server), "127.0.0.1", socket, &sent).unwrap() == sent);
}

#[test]
fn servers_are_verified_unless_switched_off() {
    let server = identity("broker.test");
    let attempt = |tls: &Tls| ping(tls, "127.0.0.1", echo_server(&server, None));

    let wrong_name = attempt(&trusting(&server)).unwrap_err().to_string();
    assert!(wrong_name.contains("127.0.0.1"), "{wrong_name}");
    let stranger = trusting(&identity("broker.test")).server_name("broker.test");
    let untrusted = attempt(&stranger.unwrap()).unwrap_err().to_string();
    assert!(untrusted.contains("certificate"), "{untrusted}");

    let renamed = trusting(&server).server_name("broker.test").unwrap();
    assert_eq!(attempt(&renamed).unwrap(), 7);
    let unverified = Tls::dangerous_without_verification().unwrap();
    assert_eq!(attempt(&unverified).unwrap(), 7);
}

#[test]
fn a_client_certificate_is_presented() {
    let (server, client) = (identity("broker.test"), identity("client.test"));
    let attempt = |tls: &Tls| ping(tls, "broker.test", echo_server(&server, Some(&client)));
    assert!(attempt(&trusting(&server)).is_err());
    let both = client.cert.pem() + &client.signing_key.serialize_pem();
    let tls = trusting(&server).client_certificate_pem(both.as_bytes(), both.as_bytes());
    assert_eq!(attempt(&tls.unwrap()).unwrap(), 7);
}

#[test]
fn bad_settings_name_the_cause_and_not_the_key() {
    let (ours, other) = (identity("a"), identity("b"));
    let key = other.signing_key.serialize_pem();
    let secret = key.lines().nth(1).unwrap();
    let with_key = |key: &str| {
        trusting(&ours).client_certificate_pem(ours.cert.pem().as_bytes(), key.as_bytes())
    };
    for (result, cause) in [
        (Tls::with_ca_pem(key.as_bytes()), "the CA holds no"),
        (with_key(&key), "client key is unusable"),
        (with_key(&key.replace('\n', "")), "no unencrypted private"),
        (trusting(&ours).server_name("a b"), "\"a b\""),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains(secret), "{error}");
    }
}
