//! Tells a user whose `--from` will have no effect.

use ringpull::admin::{self, Access, Admin};

use super::MembershipArgs;
use crate::log;

/// Must come before the member joins, since that stores its start. Whatever fails here is left for
/// the member to report.
pub(super) fn note_stored_offsets(
    access: &Access,
    group: &str,
    topics: &[String],
    membership: &MembershipArgs,
) {
    let mut admin = Admin::new(access);
    let (dir, instance) = (
        membership.offset_dir.as_deref(),
        membership.instance.as_deref(),
    );
    let advice = match membership.broadcast {
        true => {
            "they are in this member's offset file, and another --offset-dir or --instance starts afresh"
        }
        false => "`ringpull offsets reset` moves them",
    };
    for topic in topics {
        let counts = match membership.broadcast {
            true => admin::count_positions(&admin, (group, topic), dir, instance),
            false => count_offsets(&mut admin, group, topic),
        };
        match counts {
            Ok((0, _)) => {}
            Ok((stored, all)) => log::note(format_args!(
                "{group:?} has stored offsets in {stored} of the {all} queues of {topic:?}, and they override --from; {advice}"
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
