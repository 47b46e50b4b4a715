//! Tells a user whose `--from` will have no effect.

use ringpull::admin::{self, Access, Admin};

use crate::log;

/// Must come before the member joins, since that stores its start. Whatever fails here is left for
/// the member to report.
pub(super) fn note_stored_offsets(access: &Access, group: &str, topics: &[String]) {
    let mut admin = Admin::new(access);
    for topic in topics {
        match count_offsets(&mut admin, group, topic) {
            Ok((0, _)) => {}
            Ok((stored, all)) => log::note(format_args!(
                "{group:?} has stored offsets in {stored} of the {all} queues of {topic:?}, and they override --from; \
                 `ringpull offsets reset` moves them"
            )),
            Err(error) if error.is_retryable() => return,
            Err(error) => tracing::debug!(%error, "cannot tell whether --from applies"),
        }
    }
}

fn count_offsets(admin: &mut Admin, group: &str, topic: &str) -> admin::Result<(usize, usize)> {
    let mut queues = Vec::new();
    for broker in admin.route(topic)?.brokers {
        queues.extend(admin::progress(
            admin,
            broker.address(),
            group,
            Some(topic),
        )?);
    }
    let stored = queues.iter().filter(|it| it.committed.is_some());
    Ok((stored.count(), queues.len()))
}
