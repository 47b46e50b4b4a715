//! What `topics` and `groups` share.

use ringpull::admin::{self, Access, Admin, Broker, ErrorKind};

/// Every broker, if they can be asked for the list of their `things`.
pub(crate) fn listable_brokers(access: &Access, things: &str) -> admin::Result<Vec<Broker>> {
    match Admin::new(access).cluster() {
        Ok(cluster) if !cluster.is_behind_proxy() => Ok(cluster.brokers),
        Err(error) if error.kind() != ErrorKind::BeyondProxy => Err(error),
        _ => Err(admin::Error::beyond_proxy(format_args!(
            "list the {things}; give a name server's address, or name one to `lag` or `doctor`"
        ))),
    }
}
