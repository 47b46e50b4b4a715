//! Addresses as `host:port`, and the words for what can go wrong on the way to one.

pub(super) const MALFORMED: &str = "the address is not host:port";
pub(super) const NO_SOCKET: &str = "no socket is left; give the network BROKERS + 1";
pub(super) const NO_DNS: &str = "the address is a host name, and the network has no DNS";
#[cfg(any(feature = "nal", feature = "smoltcp-dns"))]
pub(super) const UNRESOLVED: &str = "the host name did not resolve";
pub(super) const UNCONNECTED: &str = "no connection could be made";

/// The host and the port. A broker gives an IPv6 address with or without brackets.
pub(super) fn split(address: &str) -> Option<(&str, u16)> {
    let colon = address.bytes().rposition(|byte| byte == b':')?;
    let (host, port) = (address.get(..colon)?, address.get(colon + 1..)?);
    let bare = host.strip_prefix("[").and_then(|it| it.strip_suffix("]"));
    let port = port.parse().ok().filter(|&port| port != 0)?;
    (!host.is_empty()).then_some((bare.unwrap_or(host), port))
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        assert_eq!(split("mq.example:9876"), Some(("mq.example", 9876)));
        assert_eq!(split("[::1]:1"), Some(("::1", 1)));
        assert_eq!(split("fd00::1:10911"), Some(("fd00::1", 10911)));
        for bad in ["", "mq", "mq:", ":1", "mq:0", "mq:65536", "mq:1;mq2", "é:é"] {
            assert_eq!(split(bad), None, "{bad}");
        }
    }
}
