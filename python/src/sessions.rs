//! Which SQL session a call runs in.
//!
//! A call on a connection gets a fork of its session, so threads never wait for each other. If it
//! leaves a transaction open, as `BEGIN` does, that thread's later calls run in it. The calls of
//! one transaction take turns.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Mutex, ReentrantMutex};
use pyo3::prelude::*;
use skep::{CancelToken, Error, Isolation, Result, TransactionOptions, Warehouse};
use skep_sql::Session;

use crate::error::Fallible;
use crate::interrupt::interruptible;
use crate::progress::Display;

/// What the threads and transactions of one connection share. No lock is held across other work.
struct Connection {
    base: Mutex<Option<Session>>,
    begun_in_sql: Mutex<HashMap<ThreadId, Arc<OpenTransaction>>>,
    transactions: Mutex<Vec<Weak<OpenTransaction>>>,
    display: Display,
}

impl Connection {
    fn fork(&self) -> Result<Session> {
        let fork = self.base.lock().as_ref().map(Session::fork);
        fork.ok_or_else(|| Error::invalid("the connection is closed; call skep.connect() again"))
    }

    fn register(&self, session: Session, cancel: CancelToken) -> Arc<OpenTransaction> {
        let session = ReentrantMutex::new(RefCell::new(Some(session)));
        let transaction = Arc::new(OpenTransaction { session, cancel });
        let mut transactions = self.transactions.lock();
        transactions.retain(|other| other.strong_count() > 0);
        transactions.push(Arc::downgrade(&transaction));
        transaction
    }
}

struct OpenTransaction {
    /// `None` once it has ended.
    session: ReentrantMutex<RefCell<Option<Session>>>,
    cancel: CancelToken,
}

impl OpenTransaction {
    fn with<T>(&self, work: impl FnOnce(&mut Option<Session>) -> Result<T>) -> Result<T> {
        let turn = loop {
            match self.session.try_lock_for(Duration::from_millis(50)) {
                Some(turn) => break turn,
                None => self.cancel.check()?,
            }
        };
        let mut session = turn.try_borrow_mut().map_err(|_| {
            Error::invalid("the data of a write cannot use its own transaction; read it beforehand")
        })?;
        let outcome = work(&mut session);
        session.take_if(|session| !session.in_transaction());
        outcome
    }

    /// Stops the call that is running in it, if any, and rolls it back.
    fn abandon(&self) {
        self.cancel.cancel();
        if let Some(turn) = self.session.try_lock_for(Duration::from_secs(1))
            && let Ok(mut session) = turn.try_borrow_mut()
        {
            session.take();
        }
    }
}

/// A connection, or one of its transactions.
#[derive(Clone)]
pub struct Scope {
    connection: Arc<Connection>,
    transaction: Option<Arc<OpenTransaction>>,
}

impl Scope {
    pub fn new(warehouse: Warehouse, display: Display) -> Self {
        let base = Mutex::new(Some(Session::new(warehouse)));
        let connection = Connection {
            base,
            begun_in_sql: Mutex::default(),
            transactions: Mutex::default(),
            display,
        };
        Self { connection: Arc::new(connection), transaction: None }
    }

    pub fn display(&self) -> &Display {
        &self.connection.display
    }

    /// Runs `work` without the GIL, so that Ctrl-C sets the token that it is given.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Session, &CancelToken) -> Result<T> + Send,
    ) -> Fallible<T> {
        let thread = thread::current().id();
        let begun_in_sql = || self.connection.begun_in_sql.lock().get(&thread).cloned();
        let Some(transaction) = self.transaction.clone().or_else(begun_in_sql) else {
            let cancel = CancelToken::default();
            return interruptible(py, &cancel, || {
                let mut session = self.connection.fork()?;
                let outcome = work(&mut session, &cancel);
                if session.in_transaction() {
                    let begun = self.connection.register(session, cancel.clone());
                    self.connection.begun_in_sql.lock().insert(thread, begun);
                }
                outcome
            });
        };
        let outcome = interruptible(py, &transaction.cancel, || {
            transaction.with(|session| {
                let ended = || Error::invalid("the transaction has ended; begin a new one");
                let session = session.as_mut().ok_or_else(ended)?;
                let outcome = work(session, &transaction.cancel);
                if self.transaction.is_none() && !session.in_transaction() {
                    self.connection.begun_in_sql.lock().remove(&thread);
                }
                outcome
            })
        });
        transaction.cancel.reset();
        outcome
    }

    /// Keeps the `USE` and `SET` that ran in `session` for later calls. A transaction that the
    /// caller holds keeps its own.
    pub fn adopt(&self, session: &Session) {
        if let (None, Some(base)) = (&self.transaction, self.connection.base.lock().as_mut()) {
            base.adopt(session);
        }
    }

    /// This connection, outside any transaction that the caller holds.
    pub fn outside_transaction(&self) -> Self {
        Self { connection: self.connection.clone(), transaction: None }
    }

    /// Begins a transaction, and says whether `app` makes it a no-op.
    pub fn begin(&self, isolation: Isolation, app: Option<(String, i64)>) -> Result<(Self, bool)> {
        let (mut session, cancel) = (self.connection.fork()?, CancelToken::default());
        session.begin(TransactionOptions { isolation, app, cancel: cancel.clone() })?;
        let skipped = session.transaction().is_some_and(|transaction| transaction.is_skipped());
        let transaction = Some(self.connection.register(session, cancel));
        Ok((Self { connection: self.connection.clone(), transaction }, skipped))
    }

    pub fn is_open(&self) -> Result<bool> {
        match &self.transaction {
            Some(transaction) => transaction.with(|session| Ok(session.is_some())),
            None => Ok(self.connection.base.lock().is_some()),
        }
    }

    /// Rolls back every open transaction, and closes the warehouse.
    pub fn close(&self) -> Result<()> {
        let Some(base) = self.connection.base.lock().take() else { return Ok(()) };
        let transactions = std::mem::take(&mut *self.connection.transactions.lock());
        transactions.iter().filter_map(Weak::upgrade).for_each(|open| open.abandon());
        let _rolled_back = std::mem::take(&mut *self.connection.begun_in_sql.lock());
        let warehouse = base.warehouse().clone();
        drop(base);
        warehouse.close()
    }
}
