//! The positions of a broadcasting consumer, which brokers do not keep.
//!
//! A file is the current copy and its `.bak` the one before. A save writes `.new` and renames, so
//! a crash at any point leaves a whole copy. `.cluster` says whose positions they are.

mod cluster;
pub(crate) mod directory;
mod format;
mod java;
mod positions;
pub(crate) mod store;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use ringpull_core::unstable::cluster::LOGICAL_PREFIX;

use self::cluster::Cluster;
use self::positions::{Positions, Unreadable};
use crate::base::offset_error::OffsetFileError;

const CLUSTER_EXTENSION: &str = "cluster";
/// Far above the 150 KiB that 1,600 queues take in Java's layout.
const FILE_BYTES_MAX: u64 = 32 << 20;

/// The positions of one consumer, and the lock that keeps others from them.
#[derive(Debug)]
pub(crate) struct OffsetFile {
    path: PathBuf,
    positions: Positions,
    unsaved: bool,
    /// As last set, and as last saved. They are empty until the first time.
    cluster: Cluster,
    saved_cluster: Cluster,
    /// Falling back to the backup would skip messages: it lacks a queue, or is ahead on one.
    backup_would_skip: bool,
    /// The current copy is whole, and so may replace the backup.
    current_is_good: bool,
    _lock: File,
}

impl OffsetFile {
    /// Locks and reads the file, then saves it, to find out now whether saving works.
    fn open(path: PathBuf) -> Result<Self, OffsetFileError> {
        let lock = lock(&path)?;
        let loaded = load(&path, format::parse)?;
        let mut file = Self {
            current_is_good: loaded.as_ref().is_some_and(|found| !found.from_backup),
            positions: loaded.map(|found| found.positions).unwrap_or_default(),
            path,
            unsaved: true,
            cluster: Cluster::default(),
            saved_cluster: Cluster::default(),
            backup_would_skip: false,
            _lock: lock,
        };
        file.save()?;
        Ok(file)
    }

    /// The next offset to consume from a queue.
    pub(crate) fn get(&self, topic: &str, broker: &str, queue_id: u32) -> Option<u64> {
        let key = (topic.to_owned(), broker.to_owned(), queue_id);
        let stored = self.positions.get(&key).copied();
        if stored.is_some() || !broker.starts_with(LOGICAL_PREFIX) {
            return stored;
        }
        // Older files hold a static topic's queue under the names of real brokers. Only the one that
        // led it was ever read from, and the file does not say which, so the lowest offset is safe.
        let of_topic = self.positions.range((key.0, String::new(), 0)..);
        let of_topic = of_topic.take_while(|(key, _)| key.0 == topic);
        let of_queue = of_topic.filter(|(key, _)| key.2 == queue_id);
        of_queue.map(|(_, &offset)| offset).min()
    }

    /// Whether any queue of the topic has a position, on whichever broker.
    pub(crate) fn has_topic(&self, topic: &str) -> bool {
        let mut from_topic = self.positions.range((topic.to_owned(), String::new(), 0)..);
        from_topic.next().is_some_and(|(key, _)| key.0 == topic)
    }

    /// Notes a position, in memory. Queues are never forgotten: their broker may return.
    pub(crate) fn set(&mut self, topic: &str, broker: &str, queue_id: u32, offset: u64) {
        let key = (topic.to_owned(), broker.to_owned(), queue_id);
        let before = self.positions.insert(key, offset);
        self.unsaved |= before != Some(offset);
        self.backup_would_skip |= before.is_none_or(|before| offset < before);
    }

    /// Notes whose positions these are, in memory.
    fn set_cluster(&mut self, cluster: Cluster) {
        self.cluster = cluster;
    }

    /// Makes durable what has changed. It blocks on the disk.
    pub(crate) fn save(&mut self) -> Result<(), OffsetFileError> {
        // First, so that no other cluster can find positions here and take them for its own.
        if self.cluster != self.saved_cluster {
            self.save_cluster()?;
        }
        if self.unsaved {
            let text = format::write(&self.positions);
            for _ in 0..1 + usize::from(self.backup_would_skip) {
                for step in SaveStep::ALL {
                    self.take_step(step, &text)?;
                }
            }
            (self.unsaved, self.backup_would_skip) = (false, false);
        }
        Ok(())
    }

    /// Takes a Java member's positions for the queues that have none, and saves.
    fn import(&mut self, positions: Positions) -> Result<(), OffsetFileError> {
        let known = self.positions.len();
        for ((topic, broker, queue_id), offset) in positions {
            if self.get(&topic, &broker, queue_id).is_none() {
                self.set(&topic, &broker, queue_id, offset);
            }
        }
        if let queues @ 1.. = self.positions.len() - known {
            tracing::info!(queues, "imported a Java member's offsets");
        }
        self.save()
    }

    fn save_cluster(&mut self) -> Result<(), OffsetFileError> {
        let path = self.path.with_added_extension(CLUSTER_EXTENSION);
        let new = path.with_added_extension("new");
        write_synced(&new, &self.cluster.to_string())?;
        fs::rename(&new, &path).map_err(refused("replace", &path))?;
        sync_dir(path.parent().unwrap_or(&path))?;
        self.saved_cluster = self.cluster.clone();
        Ok(())
    }

    fn take_step(&mut self, step: SaveStep, text: &str) -> Result<(), OffsetFileError> {
        let path = &self.path;
        let new = path.with_added_extension("new");
        match step {
            SaveStep::WriteNew => write_synced(&new, text)?,
            SaveStep::BackUp if self.current_is_good => {
                match fs::rename(path, path.with_added_extension("bak")) {
                    Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                    other => other.map_err(refused("back up", path))?,
                }
            }
            SaveStep::BackUp => {}
            SaveStep::Replace => {
                fs::rename(&new, path).map_err(refused("replace", path))?;
                self.current_is_good = true;
            }
            SaveStep::SyncDir => sync_dir(path.parent().unwrap_or(path))?,
        }
        Ok(())
    }
}

/// The process may die between any two of these.
#[derive(Clone, Copy, Debug)]
enum SaveStep {
    WriteNew,
    BackUp,
    Replace,
    SyncDir,
}

impl SaveStep {
    const ALL: [Self; 4] = [Self::WriteNew, Self::BackUp, Self::Replace, Self::SyncDir];
}

struct Loaded {
    positions: Positions,
    from_backup: bool,
}

/// Reads `path`, or else its backup. `None` means that neither exists.
fn load(
    path: &Path,
    parse: fn(&[u8]) -> Result<Positions, Unreadable>,
) -> Result<Option<Loaded>, OffsetFileError> {
    let backup = path.with_added_extension("bak");
    let mut damage: Option<(PathBuf, String)> = None;
    for (copy, from_backup) in [(path, false), (&backup, true)] {
        let parsed = match read_bounded(copy) {
            Ok(bytes) => parse(&bytes),
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            Err(cause) => return Err(refused("read", copy)(cause)),
        };
        let path = copy.to_owned();
        match parsed {
            Ok(positions) => {
                if from_backup {
                    tracing::warn!(
                        backup = %backup.display(),
                        cause = damage.as_ref().map_or("it is missing", |(_, reason)| reason),
                        "the offset file is unusable; going on from its backup, so messages may repeat"
                    );
                }
                return Ok(Some(Loaded {
                    positions,
                    from_backup,
                }));
            }
            Err(Unreadable::NewerVersion(version)) => {
                return Err(OffsetFileError::NewerVersion { path, version });
            }
            Err(Unreadable::Damaged(reason)) => damage = damage.or(Some((path, reason))),
        }
    }
    match damage {
        Some((path, reason)) => Err(OffsetFileError::Damaged { path, reason }),
        None => Ok(None),
    }
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(FILE_BYTES_MAX);
    file.read_to_end(&mut bytes)?;
    match file.limit() {
        0 => Err(ErrorKind::FileTooLarge.into()),
        _ => Ok(bytes),
    }
}

fn write_synced(path: &Path, text: &str) -> Result<(), OffsetFileError> {
    File::create(path)
        .and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.sync_all()
        })
        .map_err(refused("write", path))
}

/// The lock has a file of its own, because saving replaces the others.
fn lock(path: &Path) -> Result<File, OffsetFileError> {
    let lock_path = path.with_added_extension("lock");
    let file = File::create(&lock_path).map_err(refused("create", &lock_path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OffsetFileError::Locked { path: path.into() }),
        Err(TryLockError::Error(cause)) => Err(refused("lock", &lock_path)(cause)),
    }
}

fn sync_dir(dir: &Path) -> Result<(), OffsetFileError> {
    File::open(dir)
        .and_then(|dir| dir.sync_all())
        .map_err(refused("sync", dir))
}

fn refused(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> OffsetFileError {
    move |cause| OffsetFileError::Io {
        action,
        path: path.to_owned(),
        cause,
    }
}
