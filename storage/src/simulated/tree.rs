//! Files and directories, each as it is seen and as it would surely survive a power cut.
//!
//! Syncing a file does nothing for its name, and syncing a directory nothing for its own name or for
//! what its entries hold. That is all that POSIX promises, and less than real file systems do.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::Arc;

use skep_types::testing::Generator;

use crate::Entry;

/// A write is torn only at multiples of this, and never harms the bytes around it.
const SECTOR_BYTES: usize = 512;
const ROOT: NodeId = 0;

pub(super) type NodeId = u64;
type Names = BTreeMap<Arc<str>, NodeId>;

#[derive(Clone)]
pub(super) struct Tree {
    /// One that has lost its last name stays until the power is cut, since it may be open or come back.
    nodes: BTreeMap<NodeId, Node>,
    last_node: NodeId,
    /// Oldest first. The bindings of one change survive together.
    unsynced: Vec<Vec<Binding>>,
}

#[derive(Clone)]
enum Node {
    File(File),
    Directory { names: Names, durable: Names },
}

/// A name in a directory, and what it stands for from now on.
type Binding = (NodeId, Arc<str>, Option<NodeId>);

#[derive(Clone, Default)]
pub(super) struct File {
    bytes: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    unsynced: Vec<Edit>,
    /// What a failed sync did not write is left to the next, as SQLite assumes of its files.
    pub retries_failed_syncs: bool,
}

#[derive(Clone)]
enum Edit {
    Write(usize, Arc<[u8]>),
    Resize(usize),
}

/// The chance, in sixteenths, that each thing which was not synced survives.
#[derive(Clone, Copy)]
struct Luck(usize);

impl Luck {
    fn draw(random: &mut Generator) -> Self {
        Self(random.pick(&[0, 0, 2, 8, 8, 15, 16]))
    }

    fn holds(self, random: &mut Generator) -> bool {
        random.below(16) < self.0
    }
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset), 0);
    let (over, past) = bytes.split_at(bytes.len().min(file.len() - offset));
    file[offset..][..over.len()].copy_from_slice(over);
    file.extend_from_slice(past);
}

impl File {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        put(Arc::make_mut(&mut self.bytes), offset, bytes);
        self.unsynced.push(Edit::Write(offset, bytes.into()));
    }

    pub fn resize(&mut self, size: usize) {
        Arc::make_mut(&mut self.bytes).resize(size, 0);
        self.unsynced.push(Edit::Resize(size));
    }

    pub fn sync(&mut self) {
        for edit in self.unsynced.drain(..) {
            match edit {
                Edit::Write(offset, bytes) => put(Arc::make_mut(&mut self.durable), offset, &bytes),
                Edit::Resize(size) => Arc::make_mut(&mut self.durable).resize(size, 0),
            }
        }
    }

    /// As on Linux, what was not written stays readable, and no later sync tries it again.
    pub fn fail_to_sync(&mut self, random: &mut Generator) {
        if !self.retries_failed_syncs {
            self.sync_in_part(Luck::draw(random), random);
        }
    }

    fn sync_in_part(&mut self, luck: Luck, random: &mut Generator) {
        for edit in self.unsynced.drain(..) {
            let durable = Arc::make_mut(&mut self.durable);
            match edit {
                Edit::Resize(size) if luck.holds(random) => durable.resize(size, 0),
                Edit::Write(offset, bytes) if luck.holds(random) => put(durable, offset, &bytes),
                Edit::Write(offset, bytes) if luck.0 > 0 && random.below(2) == 0 => {
                    // The length may have got there without the bytes, leaving whatever lay there.
                    let (end, stale) = (offset + bytes.len(), random.pick(&[0, 0xa5]));
                    if random.below(2) == 0 {
                        durable.resize(durable.len().max(end), stale);
                    }
                    for sector in offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
                        let from = offset.max(sector * SECTOR_BYTES);
                        let to = end.min((sector + 1) * SECTOR_BYTES);
                        if random.below(2) == 0 {
                            put(durable, from, &bytes[from - offset..to - offset]);
                        }
                    }
                }
                _ => {}
            }
        }
    }
}

impl Node {
    fn directory() -> Self {
        Self::Directory { names: Names::new(), durable: Names::new() }
    }
}

impl Default for Tree {
    fn default() -> Self {
        Self { nodes: [(ROOT, Node::directory())].into(), last_node: ROOT, unsynced: Vec::new() }
    }
}

/// There are no links, and the working directory is the root.
pub(super) fn parts(path: &Path) -> io::Result<Vec<&str>> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => parts.push(name.to_str().ok_or(ErrorKind::InvalidFilename)?),
            Component::ParentDir => _ = parts.pop(),
            _ => {}
        }
    }
    Ok(parts)
}

fn bind(names: &mut Names, (_, name, node): &Binding) {
    match node {
        Some(node) => names.insert(name.clone(), *node),
        None => names.remove(name),
    };
}

impl Tree {
    fn names(&self, id: NodeId) -> io::Result<&Names> {
        match &self.nodes[&id] {
            Node::Directory { names, .. } => Ok(names),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn child(&self, directory: NodeId, name: &str) -> io::Result<NodeId> {
        Ok(*self.names(directory)?.get(name).ok_or(ErrorKind::NotFound)?)
    }

    fn walk(&self, parts: &[&str]) -> io::Result<NodeId> {
        parts.iter().try_fold(ROOT, |directory, name| self.child(directory, name))
    }

    pub fn find(&self, path: &Path) -> io::Result<NodeId> {
        self.walk(&parts(path)?)
    }

    pub fn file(&mut self, id: NodeId) -> io::Result<&mut File> {
        match self.nodes.get_mut(&id) {
            Some(Node::File(file)) => Ok(file),
            _ => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn entry(&self, name: &str, id: NodeId) -> Entry {
        let (is_dir, size_bytes) = match &self.nodes[&id] {
            Node::File(file) => (false, file.bytes.len() as u64),
            Node::Directory { .. } => (true, 0),
        };
        Entry { name: name.into(), is_dir, size_bytes }
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        Ok(self.names(self.find(path)?)?.iter().map(|(name, id)| self.entry(name, *id)).collect())
    }

    fn change(&mut self, bindings: Vec<Binding>) {
        for binding in &bindings {
            if let Some(Node::Directory { names, .. }) = self.nodes.get_mut(&binding.0) {
                bind(names, binding);
            }
        }
        self.unsynced.push(bindings);
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.last_node += 1;
        self.nodes.insert(self.last_node, node);
        self.last_node
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<NodeId> {
        let mut directory = ROOT;
        for name in parts(path)? {
            directory = match self.names(directory)?.get(name) {
                Some(child) => *child,
                None => {
                    let child = self.add(Node::directory());
                    self.change(vec![(directory, name.into(), Some(child))]);
                    child
                }
            };
        }
        self.names(directory).map(|_| directory)
    }

    /// The directory that has, or would have, `path`, and its name there.
    fn place(&self, path: &Path) -> io::Result<(NodeId, Arc<str>)> {
        let parts = parts(path)?;
        let (name, parent) = parts.split_last().ok_or(ErrorKind::PermissionDenied)?;
        Ok((self.walk(parent)?, (*name).into()))
    }

    /// Gives a new name to the file `existing`, or to an empty one.
    pub fn create(&mut self, path: &Path, existing: Option<NodeId>) -> io::Result<NodeId> {
        self.create_dir(path.parent().unwrap_or(path))?;
        let (directory, name) = self.place(path)?;
        if self.child(directory, &name).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let id = existing.unwrap_or_else(|| self.add(Node::File(File::default())));
        self.change(vec![(directory, name, Some(id))]);
        Ok(id)
    }

    fn check_removable(&self, id: NodeId, as_directory: bool) -> io::Result<()> {
        match (self.names(id), as_directory) {
            (Ok(_), false) => Err(ErrorKind::IsADirectory.into()),
            (Ok(names), true) if !names.is_empty() => Err(ErrorKind::DirectoryNotEmpty.into()),
            (Err(error), true) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn remove(&mut self, path: &Path, as_directory: bool) -> io::Result<()> {
        let (directory, name) = self.place(path)?;
        self.check_removable(self.child(directory, &name)?, as_directory)?;
        self.change(vec![(directory, name, None)]);
        Ok(())
    }

    pub fn rename(&mut self, from: &Path, to: &Path, replaces: bool) -> io::Result<()> {
        let (id, old, new) = (self.find(from)?, self.place(from)?, self.place(to)?);
        if let Some(replaced) = self.names(new.0)?.get(&new.1) {
            if !replaces && self.names(*replaced).is_err() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            self.check_removable(*replaced, self.names(id).is_ok())?;
        }
        self.change(vec![(old.0, old.1, None), (new.0, new.1, Some(id))]);
        Ok(())
    }

    pub fn sync_dir(&mut self, path: &Path) -> io::Result<()> {
        let id = self.find(path)?;
        self.names(id)?;
        let within = |change: &mut Vec<Binding>| change.iter().any(|binding| binding.0 == id);
        let synced: Vec<_> = self.unsynced.extract_if(.., within).collect();
        synced.iter().for_each(|change| self.make_durable(change));
        Ok(())
    }

    fn make_durable(&mut self, change: &[Binding]) {
        for binding in change {
            if let Some(Node::Directory { durable, .. }) = self.nodes.get_mut(&binding.0) {
                bind(durable, binding);
            }
        }
    }

    pub fn cut_power(&mut self, random: &mut Generator) {
        let luck = Luck::draw(random);
        for change in std::mem::take(&mut self.unsynced) {
            if luck.holds(random) {
                self.make_durable(&change);
            }
        }
        let (mut before, mut reached) = (std::mem::take(&mut self.nodes), vec![ROOT]);
        while let Some(id) = reached.pop() {
            let Some(mut node) = before.remove(&id) else { continue };
            match &mut node {
                Node::Directory { names, durable } => {
                    names.clone_from(durable);
                    reached.extend(names.values());
                }
                Node::File(file) => {
                    file.sync_in_part(Luck::draw(random), random);
                    file.bytes = file.durable.clone();
                }
            }
            self.nodes.insert(id, node);
        }
    }
}
