//! Addresses as users type them and as brokers write them into routes.

use ringpull_core::unstable::wire::code::response;

const MAX_NAME_SERVERS: usize = 32;

/// An address could not be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad address {address:?}: {reason}")]
pub(crate) struct AddressError {
    address: String,
    reason: &'static str,
}

impl AddressError {
    fn new(address: &str, reason: &'static str) -> Self {
        Self {
            address: address.to_owned(),
            reason,
        }
    }
}

/// Splits `HOST:PORT`. The host comes back without brackets.
///
/// Brokers write IPv6 hosts with or without brackets, so the port is whatever follows the last
/// colon.
pub(crate) fn split_host_port(address: &str) -> Result<(&str, u16), AddressError> {
    let refuse = |reason| AddressError::new(address, reason);
    if address.contains("://") {
        return Err(refuse(
            "write HOST:PORT or http://HOST:PORT; TLS is a setting of its own",
        ));
    }
    if address.contains(|c: char| ",，、|".contains(c) || c.is_whitespace()) {
        return Err(refuse("separate addresses with ';'"));
    }
    if !address.is_ascii() {
        return Err(refuse(
            "it holds a full-width or other non-ASCII character; type HOST:PORT in ASCII",
        ));
    }
    let (host, port) = address
        .rsplit_once(':')
        .filter(|_| !address.ends_with(']'))
        .ok_or_else(|| refuse("the port is missing; write HOST:PORT"))?;
    let port = Some(port)
        .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
        .and_then(|digits| digits.parse().ok())
        .filter(|&port| port != 0)
        .ok_or_else(|| refuse("the port must be a number from 1 to 65535"))?;
    let host = host
        .strip_prefix('[')
        .and_then(|inner| inner.strip_suffix(']'))
        .unwrap_or(host);
    if host.contains(':') {
        let without_zone = host.split_once('%').map_or(host, |(ip, _)| ip);
        let is_like_ipv6 = |c: char| c.is_ascii_hexdigit() || ":[]".contains(c);
        if without_zone.parse::<std::net::Ipv6Addr>().is_err() {
            if !without_zone.chars().all(is_like_ipv6) {
                return Err(refuse("it has several colons; separate addresses with ';'"));
            }
            return Err(refuse("write an IPv6 address as [HOST]:PORT"));
        }
    } else if host.is_empty() {
        return Err(refuse("the host is missing; write HOST:PORT"));
    } else if !host
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
    {
        return Err(refuse("the host is neither a name nor an IP address"));
    }
    Ok((host, port))
}

/// Checks a list separated by `;`, which a Chinese keyboard types as `；`, and returns its distinct
/// addresses in order. There is at least one.
pub(crate) fn parse_name_servers(list: &str) -> Result<Vec<String>, AddressError> {
    let mut addresses: Vec<String> = Vec::new();
    for address in entries(list) {
        let address = without_scheme(address).unwrap_or(address);
        if !address.is_empty() && !addresses.iter().any(|known| known == address) {
            split_host_port(address)?;
            addresses.push(address.to_owned());
        }
        if addresses.len() > MAX_NAME_SERVERS {
            return Err(AddressError::new(
                address,
                "of name servers, the most is 32",
            ));
        }
    }
    if addresses.is_empty() {
        return Err(AddressError::new(list, "no name server is given"));
    }
    Ok(addresses)
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split([';', '；']).map(str::trim)
}

/// Cloud consoles show a name server as `http://HOST:PORT`, although it speaks no HTTP.
fn without_scheme(address: &str) -> Option<&str> {
    let rest = address.strip_prefix("http://")?;
    Some(rest.strip_suffix('/').unwrap_or(rest))
}

/// The namespace that an address such as `http://MQ_INST_1_a.example.com:80` names by its first
/// label. Java takes it for its own, so a member of the same group must too.
pub(crate) fn namespace_in(list: &str) -> Option<&str> {
    let (label, _) = without_scheme(entries(list).next()?)?.split_once('.')?;
    let is_instance = label.strip_prefix("MQ_INST_")?.contains('_');
    is_instance.then_some(label)
}

/// A server's remark, without the stack frame or the line with a link that Java appends.
pub(crate) fn without_java_trace(remark: &str) -> &str {
    let line = remark.lines().next().unwrap_or_default();
    line.split(", org.apache.").next().unwrap_or_default()
}

/// Says what it means when an address given as a name server's refuses a request for a route.
pub(crate) fn explain_route_refusal(code: i32, remark: &str) -> String {
    const ADVICE: &str = "give a name server's port, usually 9876";
    let remark = without_java_trace(remark);
    // Access control comes before the look at the request's code, and 4.9 has no code for it.
    if code == response::NO_PERMISSION || remark.contains("AclException") {
        format!(
            "it checks credentials ({remark}), as a broker does and a name server does not; {ADVICE}"
        )
    } else if code == response::UNSUPPORTED {
        format!("it is a broker, not a name server; {ADVICE}")
    } else {
        format!("it refuses with code {code}: {remark}")
    }
}

/// Words for a proxy's error about its own call to a broker.
pub(crate) fn explain_stray(remark: &str) -> String {
    let cause = without_java_trace(remark);
    format!("the proxy gets no answer from the broker ({cause})")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn splits_names_and_both_ip_families() {
        for (address, host) in [
            ("mq-0.mq_ns.test:9876", "mq-0.mq_ns.test"),
            ("127.0.0.1:9876", "127.0.0.1"),
            ("[::1]:9876", "::1"),
            ("::1:9876", "::1"),
            ("0:0:0:0:0:0:0:1:9876", "0:0:0:0:0:0:0:1"),
            ("[fe80::1%eth0]:9876", "fe80::1%eth0"),
        ] {
            assert_eq!(split_host_port(address), Ok((host, 9876)));
        }
    }

    #[test]
    fn errors_name_the_address_and_the_cause() {
        for (address, cause) in [
            ("localhost", "port is missing"),
            ("[::1]", "port is missing"),
            ("::1", "[HOST]:PORT"),
            (":9876", "host is missing"),
            ("a:0", "1 to 65535"),
            ("a:+1", "1 to 65535"),
            ("a:65536", "1 to 65535"),
            ("a:1,b:2", "';'"),
            ("a:1，b:2", "';'"),
            ("mq1:9876/mq2:9876", "';'"),
            ("a：1", "full-width"),
            ("10。0。0。1:1", "full-width"),
            ("https://a:1", "TLS is a setting"),
            ("[a:1", "neither a name"),
        ] {
            let error = split_host_port(address).unwrap_err().to_string();
            assert!(error.contains(address) && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn lists_are_trimmed_and_never_empty() {
        let parsed = parse_name_servers(" a:1 ;;b:2;a:1;\n").unwrap();
        assert_eq!(parsed, ["a:1", "b:2"]);
        assert_eq!(parse_name_servers("a:1；b:2").unwrap(), parsed);
        assert!(parse_name_servers(" ; ").is_err());
        assert!(parse_name_servers("a:1;b").is_err());
    }

    #[test]
    fn an_http_address_is_a_host_and_port_and_may_name_a_namespace() {
        let parsed = parse_name_servers("http://a:1; http://b:2/;a:1").unwrap();
        assert_eq!(parsed, ["a:1", "b:2"]);
        assert!(parse_name_servers("http://a:1/rocketmq/nsaddr").is_err());
        let instance = namespace_in("http://MQ_INST_1_a.mq.test:80");
        assert_eq!(instance, Some("MQ_INST_1_a"));
        assert_eq!(namespace_in("http://MQ_INST_1.mq.test:80"), None);
        assert_eq!(namespace_in("http://mq.test:80"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn accepted_hosts_are_bare(address in "[\\[\\]:%a1.é]{0,10}:1") {
            if let Ok((host, port)) = split_host_port(&address) {
                prop_assert!(!host.is_empty() && !host.starts_with('[') && port == 1);
            }
        }
    }
}
