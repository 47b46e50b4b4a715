//! The positions that a broadcasting member would start from.

use std::path::Path;

use super::requests::Admin;
use crate::offset_file::directory::OffsetDirectory;
use crate::transport::blocking::error::{Error, ErrorKind, Result};

/// How many of a topic's queues have a position in a broadcasting member's file, and how many it has.
///
/// It chooses and locks the file as the member does, so it fails while that runs.
pub fn count_positions(
    admin: &Admin,
    (group, topic): (&str, &str),
    dir: Option<&Path>,
    instance: Option<&str>,
) -> Result<(usize, usize)> {
    let (access, route) = (admin.access(), admin.route(topic)?);
    let (group, topic) = (access.group(group)?, access.topic(topic)?);
    let failed = |cause| Error::caused(ErrorKind::Other, "reading the offset file", cause);
    let root = dir.map_or_else(OffsetDirectory::default_root, |dir| Ok(dir.to_owned()));
    let mut directory = root
        .and_then(|root| OffsetDirectory::open(&root, &group, instance, access.name_servers()))
        .map_err(failed)?;
    let replicas = route.brokers.iter().flat_map(|broker| &broker.replicas);
    let addresses = Vec::from_iter(replicas.map(|(_, at)| at.address().to_owned()));
    let file = directory.file(&addresses).map_err(failed)?;

    let queues = || route.queues(&topic).map(|(_, queue)| queue);
    let stored = queues().filter_map(|it| file.get(&topic, &it.broker, it.id));
    Ok((stored.count(), queues().count()))
}
