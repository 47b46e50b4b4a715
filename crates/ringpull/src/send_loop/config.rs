//! A producer's settings, checked, as its threads read them.

use ringpull_core::unstable::send::Settings;
use ringpull_core::wire::Compression;

/// Every value is within its bounds. Nothing writes it once the producer runs.
pub(crate) struct SendConfig {
    /// The settings that the core's machine reads.
    pub(crate) machine: Settings,
    /// One `host:port` each, as they were at the start.
    pub(crate) name_servers: Vec<String>,
    pub(crate) namespace: String,
    pub(crate) memory_budget: usize,
    pub(crate) max_message_size: usize,
    pub(crate) compression: Option<Compression>,
    /// The smallest body that is compressed.
    pub(crate) compress_from: usize,
}
