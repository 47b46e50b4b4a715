//! A member's offset files, one for each cluster, and the choice among them.
//!
//! The first is `<dir>/<group>/offsets[@<instance>]`, and further ones add `.2`, `.3` and so on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{env, mem};

use super::cluster::Cluster;
use super::positions::Positions;
use super::{CLUSTER_EXTENSION, OffsetFile};
use super::{format, java, load, read_bounded, refused, sync_dir};
use crate::base::offset_error::OffsetFileError;

#[derive(Debug)]
pub(crate) struct OffsetDirectory {
    dir: PathBuf,
    /// The name of the first file.
    stem: String,
    name_servers: Vec<String>,
    /// A Java member's positions, until there is a file to take them.
    imported: Positions,
    /// `None` while only the cluster's brokers can tell which file is ours.
    file: Option<OffsetFile>,
}

impl OffsetDirectory {
    /// `$XDG_STATE_HOME/ringpull`, or `~/.local/state/ringpull`.
    pub(crate) fn default_root() -> Result<PathBuf, OffsetFileError> {
        env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .filter(|dir| dir.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".local/state")))
            .map(|dir| dir.join("ringpull"))
            .ok_or(OffsetFileError::NoDirectory)
    }

    /// Opens the cluster's file at once if the name servers tell which it is, as they usually do.
    pub(crate) fn open(
        root: &Path,
        group: &str,
        instance: Option<&str>,
        name_servers: &[String],
    ) -> Result<Self, OffsetFileError> {
        let dir = root.join(format::escape(group));
        fs::create_dir_all(&dir).map_err(refused("create", &dir))?;
        sync_dir(&dir.join(".."))?;
        let mut directory = Self {
            dir,
            stem: match instance {
                Some(instance) => format!("offsets@{}", format::escape(instance)),
                None => "offsets".to_owned(),
            },
            name_servers: name_servers.to_vec(),
            imported: Positions::new(),
            file: None,
        };
        let cluster = Cluster::new(name_servers, &[]);
        let _turn = directory.wait_for_turn()?;
        let known = directory.known_clusters()?;
        if most_alike(&known, &cluster).is_some() || !known.values().any(Cluster::was_reached) {
            directory.file = Some(directory.choose(&known, cluster)?);
        }
        Ok(directory)
    }

    /// Takes positions from a Java member's `offsets.json`, for the queues that have none.
    ///
    /// A file that was never there is a mistake, which would skip messages. One that has gone since
    /// has served its purpose, or was deleted because it was damaged.
    pub(crate) fn import_java(&mut self, path: &Path) -> Result<(), OffsetFileError> {
        let note = self.path(1).with_added_extension("import");
        let name = path.as_os_str().as_encoded_bytes();
        let is_noted = read_bounded(&note).is_ok_and(|noted| noted == name);
        let loaded = load(path, java::parse);
        if matches!(loaded, Ok(Some(_)) | Err(OffsetFileError::Damaged { .. })) && !is_noted {
            fs::write(&note, name).map_err(refused("write", &note))?;
        }
        match loaded? {
            Some(found) => self.imported = found.positions,
            None if is_noted => {
                tracing::info!(path = %path.display(), "the Java member's offset file is gone; nothing is imported");
            }
            None => {
                let advice = "it does not exist; correct the path, or start without importing it";
                let cause = io::Error::new(ErrorKind::NotFound, advice);
                return Err(refused("read", path)(cause));
            }
        }
        match &mut self.file {
            Some(file) => file.import(mem::take(&mut self.imported)),
            None => Ok(()),
        }
    }

    /// The file of the cluster whose routes have named these brokers.
    pub(crate) fn file(&mut self, brokers: &[String]) -> Result<&mut OffsetFile, OffsetFileError> {
        let cluster = Cluster::new(&self.name_servers, brokers);
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                let _turn = self.wait_for_turn()?;
                let mut file = self.choose(&self.known_clusters()?, cluster.clone())?;
                file.import(mem::take(&mut self.imported))?;
                file
            }
        };
        file.set_cluster(cluster);
        Ok(self.file.insert(file))
    }

    /// Opens the file of `cluster`, or else the first that belongs to no other.
    fn choose(
        &self,
        known: &BTreeMap<u32, Cluster>,
        cluster: Cluster,
    ) -> Result<OffsetFile, OffsetFileError> {
        if let Some(number) = most_alike(known, &cluster) {
            return OffsetFile::open(self.path(number));
        }
        let mut number = 0;
        let mut file = loop {
            number += 1;
            let owner = known.get(&number);
            if !owner.is_some_and(Cluster::was_reached) {
                match OffsetFile::open(self.path(number)) {
                    // A consumer of other name servers is waiting for its first route.
                    Err(OffsetFileError::Locked { .. }) if owner.is_some() => {}
                    opened => break opened?,
                }
            }
        };
        file.set_cluster(cluster);
        file.save()?;
        if number > 1 {
            tracing::warn!(
                "this cluster shares no name server or broker with those read before, so it gets \
                 positions of its own, in {}; if it is one of them at new addresses, stop and copy \
                 that one's file, such as {}, over it",
                self.path(number).display(),
                self.path(1).display(),
            );
        }
        Ok(file)
    }

    /// Keeps two consumers that start together from choosing one file, until it is dropped.
    fn wait_for_turn(&self) -> Result<File, OffsetFileError> {
        let path = self.path(1).with_added_extension("turn");
        File::create(&path)
            .and_then(|file| file.lock().map(|()| file))
            .map_err(refused("lock", &path))
    }

    /// By the number of their file.
    fn known_clusters(&self) -> Result<BTreeMap<u32, Cluster>, OffsetFileError> {
        let mut known = BTreeMap::new();
        for entry in fs::read_dir(&self.dir).map_err(refused("list", &self.dir))? {
            let path = entry.map_err(refused("list", &self.dir))?.path();
            if let Some(number) = self.number_of_cluster_file(&path) {
                let bytes = read_bounded(&path).map_err(refused("read", &path))?;
                known.insert(number, Cluster::parse(&String::from_utf8_lossy(&bytes)));
            }
        }
        Ok(known)
    }

    fn number_of_cluster_file(&self, path: &Path) -> Option<u32> {
        path.extension().filter(|end| *end == CLUSTER_EXTENSION)?;
        match path.file_stem()?.to_str()?.strip_prefix(&self.stem)? {
            "" => Some(1),
            suffix => suffix.strip_prefix('.')?.parse().ok(),
        }
    }

    fn path(&self, number: u32) -> PathBuf {
        match number {
            1 => self.dir.join(&self.stem),
            _ => self.dir.join(format!("{}.{number}", self.stem)),
        }
    }
}

/// The known cluster that has the most addresses in common with `cluster`, if any has one.
fn most_alike(known: &BTreeMap<u32, Cluster>, cluster: &Cluster) -> Option<u32> {
    let likenesses = (known.iter().rev()).map(|(&number, known)| (number, known.likeness(cluster)));
    let (number, likeness) = likenesses.max_by_key(|&(_, likeness)| likeness)?;
    (likeness != (0, 0)).then_some(number)
}
