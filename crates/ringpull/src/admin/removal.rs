//! Deleting a topic or a group.

use super::requests::Admin;
use crate::transport::blocking::error::Result;

const DELETE_GROUP: i32 = 207;
const DELETE_TOPIC: i32 = 215;
/// Goes to a name server.
const DELETE_ROUTE: i32 = 216;

/// Deletes a topic and its offsets on every broker, and its route on every name server. One that does
/// not exist is no error.
pub fn delete_topic(admin: &mut Admin, topic: &str) -> Result<()> {
    let topic = admin.access().topic(topic)?;
    let fields = [("topic", topic.as_str())];
    ask_every_broker(admin, DELETE_TOPIC, &fields)?;
    for server in admin.access().name_servers().to_vec() {
        (admin.call_raw(&server.as_str().into(), DELETE_ROUTE, &fields)?).success()?;
    }
    Ok(())
}

/// Deletes a group and its offsets on every broker. Its retry topic stays.
pub fn delete_group(admin: &mut Admin, group: &str) -> Result<()> {
    let group = admin.access().group(group)?;
    // 4.9 and 5.x name the flag differently.
    let fields = [
        ("groupName", group.as_str()),
        ("removeOffset", "true"),
        ("cleanOffset", "true"),
    ];
    ask_every_broker(admin, DELETE_GROUP, &fields)
}

fn ask_every_broker(admin: &mut Admin, code: i32, fields: &[(&str, &str)]) -> Result<()> {
    for (_, replica) in admin.cluster()?.brokers.iter().flat_map(|it| &it.replicas) {
        admin.call_raw(replica, code, fields)?.success()?;
    }
    Ok(())
}
