//! What brokers have set for a group: whether they would refuse it, and where its retries go.

use std::collections::BTreeSet;

use ringpull::admin::{self, Admin, Broker, ErrorKind, GroupConfig, Queue, Route};
use ringpull_core::unstable::name::RETRY_PREFIX;

use super::{Report, list};

/// The limit of 5.x.
const GROUP_BYTES_MAX: usize = 120;
/// No more than so many queues outside the route are looked into.
const STRAY_QUEUES_MAX: u32 = 64;

/// The group whose settings are checked.
pub(super) struct Subject<'a> {
    pub(super) group: &'a str,
    /// What it reads, or is meant to.
    pub(super) topics: &'a BTreeSet<&'a str>,
    pub(super) is_broadcast: bool,
    /// Whether it has members or offsets.
    pub(super) is_in_use: bool,
}

pub(super) fn check(
    report: &mut Report<'_>,
    admin: &mut Admin,
    brokers: &Route,
    subject: &Subject<'_>,
) {
    let (group, before) = (subject.group, report.findings);
    let routes = subject
        .topics
        .iter()
        .map(|&it| (it, admin.route(it).unwrap_or_default()));
    let routes = Vec::from_iter(routes.filter(|(topic, _)| !topic.starts_with(RETRY_PREFIX)));
    for broker in &brokers.brokers {
        let is_here = |route: &Route| route.brokers.iter().any(|it| it.name == broker.name);
        let topics = Vec::from_iter(routes.iter().filter(|it| is_here(&it.1)).map(|it| it.0));
        if topics.is_empty() && !routes.is_empty() {
            continue;
        }
        let checked = check_broker(report, admin, broker, subject, &topics);
        if let Some(error) = checked
            .err()
            .filter(|it| it.kind() != ErrorKind::BeyondProxy)
        {
            report.warn(
                format_args!("the settings of group {group} on {} go unchecked: {error}", broker.name),
                "under access control, listing groups and reading a broker's settings may need an administrator",
            );
        }
    }
    if brokers.is_behind_proxy() {
        report.warn(
            format_args!("a proxy cannot show the settings of group {group}, so its bans and retry queues go unchecked"),
            "run this with a name server's address, where the brokers can be reached",
        );
    } else if report.findings == before {
        report.ok(format_args!(
            "no broker would refuse group {group}, and its retries go to queues that it reads"
        ));
    }
}

/// It sends no pull in the name of a group that is missing, since that would create it.
fn check_broker(
    report: &mut Report<'_>,
    admin: &mut Admin,
    broker: &Broker,
    subject: &Subject<'_>,
    topics: &[&str],
) -> admin::Result<()> {
    let (group, name, address) = (subject.group, &broker.name, broker.address());
    let full_name = admin.access().group(group)?;
    let configs = admin::group_configs(admin, address);
    if configs.is_err() && subject.is_in_use {
        // An account that may not list groups can still try its own.
        for topic in topics {
            check_pull(report, admin, broker, group, topic)?;
        }
    }
    let Some(config) = configs?.remove(&full_name) else {
        let any_queue = Queue::new(&format!("{RETRY_PREFIX}{}", admin::TOOLS_GROUP), name, 0);
        if admin.switch(address, "autoCreateSubscriptionGroup")? == Some(false) {
            report.fail(
                format_args!("{name} would refuse group {group}: it does not exist, and the broker creates none"),
                "check its name and namespace, or create it with mqadmin updateSubGroup",
            );
        } else if full_name.len() > GROUP_BYTES_MAX && !admin.is_4x(address, &any_queue)? {
            report.fail(
                format_args!(
                    "{name} would refuse group {group}: its name is over {GROUP_BYTES_MAX} bytes"
                ),
                "choose a shorter name; the namespace counts",
            );
        }
        return Ok(());
    };

    if !config.may_consume {
        let advice = "allow it with mqadmin updateSubGroup -s true";
        report.fail(refusal(broker, group, "consumeEnable is false"), advice);
    } else if subject.is_broadcast && !config.may_broadcast {
        let advice = "allow it with mqadmin updateSubGroup -d true";
        report.fail(
            refusal(broker, group, "consumeBroadcastEnable is false"),
            advice,
        );
    } else {
        for topic in topics {
            match config.forbidden.contains(&admin.access().topic(topic)?) {
                true => report.fail(
                    refusal(broker, group, &format!("it is forbidden to read {topic}")),
                    "ask whoever set that ban to lift it",
                ),
                false => check_pull(report, admin, broker, group, topic)?,
            }
        }
    }
    match subject.is_broadcast {
        true => Ok(()),
        false => check_retry_queues(report, admin, broker, group, &config),
    }
}

fn check_pull(
    report: &mut Report<'_>,
    admin: &mut Admin,
    broker: &Broker,
    group: &str,
    topic: &str,
) -> admin::Result<()> {
    match admin.check_access(broker.address(), group, topic) {
        Err(error) if error.kind() == ErrorKind::Denied => report.fail(
            refusal(broker, group, &format!("reading {topic}: {error}")),
            "the group needs consumeEnable, the topic and the broker must be readable, and the account needs Sub on the group and the topic",
        ),
        Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
        _ => {}
    }
    Ok(())
}

fn refusal(broker: &Broker, group: &str, cause: &str) -> String {
    format!("{} refuses group {group}: {cause}", broker.name)
}

/// A broker spreads the retries that Java asks for over `retryQueueNums` queues, but sizes the retry
/// topic only when it creates it. What lands beyond the route is never read.
fn check_retry_queues(
    report: &mut Report<'_>,
    admin: &mut Admin,
    broker: &Broker,
    group: &str,
    config: &GroupConfig,
) -> admin::Result<()> {
    let (name, address, wanted) = (&broker.name, broker.address(), config.retry_queues);
    let topic = admin.access().topic(&format!("{RETRY_PREFIX}{group}"))?;
    if wanted == 0 {
        report.warn(
            format_args!("group {group} has no retry queue on {name}: retryQueueNums is 0"),
            "raise it with mqadmin updateSubGroup -q 1; until then a message that fails in a Java member is dropped",
        );
        return Ok(());
    }
    let known = admin::holdings(admin, address, &[&topic], || ())
        .remove(0)?
        .len() as u32;
    if known == 0 {
        return Ok(());
    }
    let routed = match admin.route(&topic) {
        Err(error) if error.kind() == ErrorKind::NotFound => Route::default(),
        route => route?,
    };
    let routed = routed.brokers.iter().find(|it| it.name == *name);
    let readable = routed.map_or(0, |it| it.read_queues);

    // The setting may have been higher before, so we also look one queue past the last that is used.
    let (mut stray, mut held) = (Vec::new(), 0_u64);
    for id in readable..readable + STRAY_QUEUES_MAX {
        let offsets = admin.held(address, &Queue::new(&topic, name, id))?;
        if offsets.end == 0 && id >= wanted.max(known) {
            break;
        }
        stray.push(id);
        held = held.saturating_add(offsets.end - offsets.start);
    }
    let Some(&last) = stray.last().filter(|_| held > 0 || wanted > readable) else {
        return Ok(());
    };
    let finding = format!(
        "retry queues {} of group {group} on {name} are outside the route, so nobody reads them; they hold {held} messages",
        list(&stray)
    );
    let count = wanted.max(last + 1);
    let advice = format!("mqadmin updateTopic -b {address} -t {topic} -r {count} -w {count} -p 6");
    match (routed, held) {
        // A name server learns of a new retry topic only some time after the broker made it.
        (None, 0) => report.warn(finding, &format!("if that lasts over 30 s: {advice}")),
        _ => report.fail(finding, &advice),
    }
    Ok(())
}
