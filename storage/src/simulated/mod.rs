//! A simulated machine: a disk that loses what was not synced, processes that die, and a clock.
//!
//! Invariant: all that happens follows from the seed and from the order of the calls.

mod clock;
mod database;
mod locks;
mod process;
mod task;
#[cfg(test)]
mod tests;
mod tree;
mod vfs;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

pub use clock::FakeClock;
use locks::Locks;
use parking_lot::Mutex;
pub use process::SimulatedProcess;
use skep_types::Clock;
use skep_types::testing::Generator;
pub use task::{Progress, Task};
use tree::Tree;

use crate::SessionId;

/// What the clock gains with each step.
const STEP_TIME: Duration = Duration::from_micros(20);

/// A disk in memory that fails on request, and the machine around it. Clones share it.
///
/// A warehouse whose storage is one of its [processes](Self::process) lies on it wholly, catalog and
/// locks included. A run replays exactly if each warehouse has one thread and manual maintenance.
#[derive(Clone)]
pub struct SimulatedDisk {
    state: Arc<Mutex<State>>,
    clock: Arc<FakeClock>,
}

/// What goes wrong at one step. The step fails, though it may have taken effect, wholly or in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// Only this step fails.
    ErrorOnce,
    /// Every step fails until the disk is [repaired](SimulatedDisk::repair).
    Errors,
    /// Every step that needs more room fails until the disk is repaired. The others go through.
    Full,
    /// The process that takes the step [dies](SimulatedProcess::kill).
    Kill,
    /// The [power is cut](SimulatedDisk::cut_power).
    PowerCut,
}

/// The kinds of step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Opens, reads, lists or inspects.
    Read,
    /// Makes, links or renames a file or a directory.
    Create,
    /// Changes a file's bytes or its length.
    Write,
    /// Syncs a file or a directory.
    Sync,
    /// Removes a file or a directory.
    Remove,
    /// Locks a directory, or writes or reads what a session holds.
    Coordinate,
}

/// One call on the disk, at which a [`Fault`] can strike and a [`Task`] pauses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Who took it.
    pub process: u32,
    /// What it did.
    pub operation: Operation,
    /// What it did that to.
    pub path: PathBuf,
}

struct State {
    tree: Tree,
    random: Generator,
    locks: Locks,
    log_indexes: BTreeMap<tree::NodeId, Arc<database::SharedMemory>>,
    sessions: BTreeMap<SessionId, (PathBuf, Vec<u8>)>,
    alive: BTreeSet<u32>,
    last_process: u32,
    step_count: u64,
    digest: DefaultHasher,
    recorded: Option<Vec<Step>>,
    planned: BTreeMap<u64, Fault>,
    is_failing: bool,
    is_full: bool,
}

/// How a step that takes effect will end.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Well,
    /// With an error that its process lives to see.
    Error,
    Death,
}

impl SimulatedDisk {
    /// An empty disk. `seed` decides what each fault and power cut does.
    pub fn new(seed: u64) -> Self {
        Self::holding(Tree::default(), FakeClock::default(), seed)
    }

    /// Another disk, as this one would be if every process died now. What is not synced here is not
    /// synced there.
    pub fn copy(&self, seed: u64) -> Self {
        Self::holding(self.state.lock().tree.clone(), FakeClock::new(self.clock.now()), seed)
    }

    fn holding(tree: Tree, clock: FakeClock, seed: u64) -> Self {
        let state = State {
            tree,
            random: Generator::new(seed),
            locks: Locks::default(),
            log_indexes: BTreeMap::new(),
            sessions: BTreeMap::new(),
            alive: BTreeSet::new(),
            last_process: 0,
            step_count: 0,
            digest: DefaultHasher::new(),
            recorded: None,
            planned: BTreeMap::new(),
            is_failing: false,
            is_full: false,
        };
        Self { state: Arc::new(Mutex::new(state)), clock: Arc::new(clock) }
    }

    /// Starts a process.
    pub fn process(&self) -> Arc<SimulatedProcess> {
        SimulatedProcess::start(self, true)
    }

    /// Starts a process that cannot register its sessions, like a reader without the right to write.
    pub fn guest_process(&self) -> Arc<SimulatedProcess> {
        SimulatedProcess::start(self, false)
    }

    /// The machine's clock, which each step moves on a little.
    pub fn clock(&self) -> &Arc<FakeClock> {
        &self.clock
    }

    /// Kills every process, and starts the machine again with a disk that works.
    ///
    /// Each write since its file's last sync is kept, dropped or torn between sectors, whatever
    /// becomes of the others. So is each name made or removed since its directory's last sync.
    pub fn cut_power(&self) {
        self.state.lock().cut_power();
    }

    /// Has `fault` strike once `steps` more steps have gone by.
    pub fn fail_after(&self, steps: u64, fault: Fault) {
        let mut state = self.state.lock();
        let step = state.step_count + steps;
        state.planned.insert(step, fault);
    }

    /// Whether a fault has yet to strike.
    pub fn has_planned_fault(&self) -> bool {
        !self.state.lock().planned.is_empty()
    }

    /// Ends the faults that last, and calls off those that are planned.
    pub fn repair(&self) {
        let mut state = self.state.lock();
        state.planned.clear();
        (state.is_failing, state.is_full) = (false, false);
    }

    /// The number of steps so far.
    pub fn step_count(&self) -> u64 {
        self.state.lock().step_count
    }

    /// A hash of every step so far, and of the bytes written to all files but SQLite's, which draws
    /// salts of its own.
    pub fn digest(&self) -> u64 {
        self.state.lock().digest.finish()
    }

    /// Runs `work`, and lists the steps that are taken meanwhile.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Step>) {
        self.state.lock().recorded = Some(Vec::new());
        let result = work();
        (result, self.state.lock().recorded.take().unwrap_or_default())
    }

    /// Runs `effect` for a live process, after the other tasks have had their chance.
    fn between_tasks<T>(
        &self,
        process: u32,
        effect: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.state.lock().alive.contains(&process) {
            task::pause(Progress::Working);
        }
        let mut state = self.state.lock();
        if !state.alive.contains(&process) {
            return Err(io::Error::other("the simulated process is dead"));
        }
        effect(&mut state)
    }

    fn step<T>(
        &self,
        process: u32,
        operation: Operation,
        path: &Path,
        effect: impl FnOnce(&mut State, Ending) -> io::Result<T>,
    ) -> io::Result<T> {
        self.between_tasks(process, |state| {
            self.clock.advance(STEP_TIME);
            (process, operation, path.as_os_str()).hash(&mut state.digest);
            if let Some(steps) = &mut state.recorded {
                steps.push(Step { process, operation, path: path.into() });
            }
            let fault = state.planned.remove(&state.step_count);
            state.step_count += 1;
            state.is_failing |= fault == Some(Fault::Errors);
            state.is_full |= fault == Some(Fault::Full);
            let ending = match fault {
                Some(Fault::Kill | Fault::PowerCut) => Ending::Death,
                Some(Fault::ErrorOnce) => Ending::Error,
                _ if state.is_failing => Ending::Error,
                _ => return effect(state, Ending::Well),
            };
            if state.random.below(2) == 0 {
                let _unseen = effect(state, ending);
            }
            match fault {
                Some(Fault::Kill) => state.kill(process),
                Some(Fault::PowerCut) => state.cut_power(),
                _ => {}
            }
            Err(io::Error::other("simulated fault"))
        })
    }
}

impl State {
    fn kill(&mut self, process: u32) {
        self.alive.remove(&process);
        self.locks.release(|_, owner| owner.process == process);
        self.sessions.retain(|id, _| id.process() != process);
    }

    fn cut_power(&mut self) {
        self.alive.clone().into_iter().for_each(|process| self.kill(process));
        self.tree.cut_power(&mut self.random);
        (self.is_failing, self.is_full) = (false, false);
    }

    fn check_room(&self) -> io::Result<()> {
        if self.is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    /// A write that fails may have got anywhere. On a full disk it stops short of its end.
    fn write(
        &mut self,
        id: tree::NodeId,
        offset: usize,
        bytes: &[u8],
        ending: Ending,
    ) -> io::Result<()> {
        (offset, bytes.len()).hash(&mut self.digest);
        let grows = offset + bytes.len() > self.tree.file(id)?.bytes().len() && !bytes.is_empty();
        let room = if grows { self.check_room() } else { Ok(()) };
        let is_cut_short = room.is_err() || ending != Ending::Well && self.random.below(2) == 0;
        let count = if is_cut_short { self.random.below(bytes.len().max(1)) } else { bytes.len() };
        self.tree.file(id)?.write(offset, &bytes[..count]);
        room
    }
}

impl fmt::Debug for SimulatedDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimulatedDisk")
    }
}
