//! A process that uses the warehouse, and writes down what it is told.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skep::testing::{SimulatedDisk, SimulatedProcess};
use skep::*;

use crate::ledger::{Attempt, Ledger, Observation, Outcome};
use crate::model::{Name, Statement};
use crate::statements::{contents, execute, find, restored_version, write_source};

pub const WAREHOUSE: &str = "/data/warehouse";
pub const REPLICA: &str = "/backups/replica";

/// A machine, and all that its clients have been told.
pub struct World {
    pub disk: SimulatedDisk,
    pub ledger: RefCell<Ledger>,
    /// The version that the replica was last said to have.
    pub replica: Cell<Option<u64>>,
    /// Without faults, no call may fail for a reason that only a fault gives.
    pub has_faults: Cell<bool>,
}

impl World {
    pub fn new(seed: u64) -> Rc<Self> {
        let disk = SimulatedDisk::new(seed);
        Rc::new(Self {
            disk,
            ledger: Default::default(),
            replica: Default::default(),
            has_faults: false.into(),
        })
    }

    /// Another world, in which every process has just been killed.
    pub fn copy(&self, seed: u64) -> Rc<Self> {
        let (ledger, replica) = (self.ledger.clone(), self.replica.clone());
        Rc::new(Self { disk: self.disk.copy(seed), ledger, replica, has_faults: false.into() })
    }

    pub fn client(self: &Rc<Self>) -> Client {
        Client {
            held: None,
            warehouse: None,
            process: self.disk.process(),
            world: self.clone(),
            is_guest: false,
        }
    }

    /// A client that only reads, and whose snapshots no cleaner can see.
    pub fn guest(self: &Rc<Self>) -> Client {
        Client { process: self.disk.guest_process(), is_guest: true, ..self.client() }
    }

    /// Notes what each table holds in `snapshot`. A plain one is read as it is now, if at all.
    pub fn observe(&self, snapshot: &Snapshot, newest: Option<&Warehouse>) -> Result<()> {
        let version = snapshot.version().0;
        for name in Name::ALL.into_iter().filter(|name| *name != Name::Text || newest.is_some()) {
            let found = find(snapshot, name)?.as_ref().map(contents).transpose();
            if let Some(warehouse) = newest.filter(|_| name == Name::Text)
                && warehouse.version()?.0 > version
            {
                // Its files have no snapshots, and may have changed under this one's definition.
                continue;
            }
            let seen = Observation { version, name, contents: found? };
            self.ledger.borrow_mut().observations.push(seen);
        }
        Ok(())
    }
}

pub fn builder(process: Arc<SimulatedProcess>) -> WarehouseBuilder {
    Warehouse::builder().threads(1).manual_maintenance(true).storage(process)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// [`Warehouse::transact`].
    Retrying,
    Explicit,
    Serializable,
    RolledBack,
}

#[derive(Clone, Debug)]
pub enum Action {
    Transact(Mode, Vec<(Name, Statement)>),
    /// Only opens the warehouse, which every action does first if need be.
    Open,
    Read,
    /// Reads the snapshot that it holds, if any, and takes the newest.
    Hold,
    /// Reads a table as it was so many versions ago.
    ReadPast(Name, u64),
    Compact(Name, CompactionKind),
    Maintain,
    Vacuum(Name),
    Replicate,
    /// Aborts every open transaction.
    Abort,
    Close,
}

pub struct Client {
    held: Option<Snapshot>,
    warehouse: Option<Warehouse>,
    pub process: Arc<SimulatedProcess>,
    world: Rc<World>,
    is_guest: bool,
}

impl Client {
    pub fn warehouse(&mut self) -> Result<Warehouse> {
        let open = || builder(self.process.clone()).read_only(self.is_guest).open(WAREHOUSE);
        Ok(self.warehouse.insert(self.warehouse.clone().map_or_else(open, Ok)?).clone())
    }

    /// Performs actions that must succeed.
    pub fn must<'a>(&mut self, actions: impl IntoIterator<Item = &'a Action>) {
        for action in actions {
            self.perform(action).unwrap_or_else(|error| panic!("{action:?} failed: {error:?}"));
        }
    }

    /// Panics at an error that nothing in the run can have caused.
    pub fn perform(&mut self, action: &Action) -> Result<()> {
        let result = self.act(action);
        if std::env::var_os("SKEP_TRACE").is_some() {
            println!(
                "step {}, process {}: {action:?}: {result:?}",
                self.world.disk.step_count(),
                self.process.id()
            );
        }
        let is_explained = match (&result, action) {
            (Ok(()), _)
            | (Err(Error::Conflict { .. } | Error::Aborted(_)), Action::Transact(..))
            | (Err(Error::HistoryExpired(_) | Error::NotFound(_)), Action::ReadPast(..))
            | (Err(Error::NotFound(_)), Action::Compact(..) | Action::Vacuum(_) | Action::Abort)
            | (Err(Error::Busy(_)), Action::Vacuum(_) | Action::Replicate) => true,
            (
                Err(
                    Error::Io { .. }
                    | Error::OutcomeUnknown(_)
                    | Error::Aborted(_)
                    | Error::Busy(_),
                ),
                _,
            ) => self.world.has_faults.get(),
            (Err(Error::HistoryExpired(_)), _) => self.is_guest,
            (Err(_), _) => false,
        };
        assert!(is_explained || !self.process.is_alive(), "{action:?} gave {result:?}");
        result
    }

    fn act(&mut self, action: &Action) -> Result<()> {
        let (warehouse, world) = (self.warehouse()?, self.world.clone());
        match action {
            Action::Transact(mode, statements) => self.transact(&warehouse, *mode, statements),
            Action::Read => {
                world.observe(&warehouse.snapshot()?, (!self.is_guest).then_some(&warehouse))
            }
            Action::Open => Ok(()),
            Action::Hold => {
                let old = self.held.replace(warehouse.snapshot()?);
                old.map_or(Ok(()), |old| world.observe(&old, None))
            }
            Action::ReadPast(name, back) => {
                let version = warehouse.version()?.0.saturating_sub(*back);
                let contents =
                    Some(contents(&warehouse.snapshot_at(Version(version))?.table(*name)?)?);
                let seen = Observation { version, name: *name, contents };
                world.ledger.borrow_mut().observations.push(seen);
                Ok(())
            }
            Action::Compact(name, kind) => warehouse.compact(*name, *kind, &Predicate::TRUE),
            Action::Maintain => warehouse.maintain(),
            Action::Vacuum(name) => {
                let options =
                    VacuumOptions { retain: Some(Duration::ZERO), ..VacuumOptions::default() };
                warehouse.vacuum(*name, options).map(drop)
            }
            Action::Replicate => {
                let version = warehouse.replicate(REPLICA, CancelToken::default())?.version;
                world.replica.set(Some(version.0));
                Ok(())
            }
            Action::Abort => {
                let open: Vec<_> = warehouse.transactions()?.iter().map(|txn| txn.id).collect();
                warehouse.abort_transactions(&open)
            }
            Action::Close => {
                (self.held, self.warehouse) = (None, None);
                warehouse.close()
            }
        }
    }

    fn transact(
        &self,
        warehouse: &Warehouse,
        mode: Mode,
        statements: &[(Name, Statement)],
    ) -> Result<()> {
        for (name, statement) in statements {
            if let Statement::Load { rows, .. } = statement {
                write_source(&*self.process, *name, rows)?;
            }
        }
        let (mut attempt, mut fault) = (None, Ok(()));
        let mut work = |txn: &mut Transaction| {
            let attempt = attempt.insert(Attempt {
                snapshot: txn.snapshot().version().0,
                is_serializable: mode == Mode::Serializable,
                statements: Vec::new(),
                outcome: Outcome::NotSaved,
            });
            for (name, statement) in statements {
                let mut statement = statement.clone();
                let result = self
                    .prepare(txn, *name, &mut statement)
                    .and_then(|()| execute(txn, *name, &statement));
                let is_restore = matches!(statement, Statement::Restore { .. });
                match result {
                    Ok(()) => attempt.statements.push((*name, statement, true)),
                    Err(Error::HistoryExpired(_) | Error::NotFound(_)) if is_restore => {}
                    Err(Error::Constraint(_) | Error::NotFound(_) | Error::AlreadyExists(_)) => {
                        attempt.statements.push((*name, statement, false));
                    }
                    // The transaction goes on without it.
                    Err(error) => fault = Err(error),
                }
            }
            Ok(())
        };
        let isolation =
            if mode == Mode::Serializable { Isolation::Serializable } else { Isolation::Snapshot };
        let committed = match mode {
            Mode::Retrying => warehouse.transact(work).map(Some),
            _ => {
                let mut txn =
                    warehouse.begin_with(TransactionOptions { isolation, ..Default::default() })?;
                work(&mut txn)?;
                if mode == Mode::RolledBack {
                    txn.rollback().map(|()| None)
                } else {
                    txn.commit().map(Some)
                }
            }
        };
        let outcome = match &committed {
            Ok(Some(version)) => Outcome::Committed(version.0),
            Err(Error::OutcomeUnknown(_)) if mode != Mode::RolledBack => Outcome::Unknown(u64::MAX),
            _ => Outcome::NotSaved,
        };
        self.world
            .ledger
            .borrow_mut()
            .attempts
            .extend(attempt.map(|attempt| Attempt { outcome, ..attempt }));
        committed.and(fault)
    }

    /// Finds out what a restore will bring back.
    fn prepare(&self, txn: &Transaction, name: Name, statement: &mut Statement) -> Result<()> {
        if let Statement::Restore { back, found } = statement {
            *found = contents(&txn.snapshot().table(name)?.at(restored_version(txn, *back))?)?.rows;
        }
        Ok(())
    }
}
