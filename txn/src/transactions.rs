//! Open transactions, and what they have reserved.
//!
//! Invariant: a write id or a table directory is durable in the catalog before any file uses it, and
//! turns into garbage only once its process has stopped writing: by its own word, or by its death.

use chrono::{DateTime, Utc};
use skep_types::{Error, Result, TableId, TableName, TransactionId, WriteId};

use crate::connections::{Durability, Sql};
use crate::history::time_from_micros;
use crate::schema::LIVE;
use crate::sessions::SessionId;
use crate::{Catalog, jobs};

/// A transaction that is open, in any process.
#[derive(Clone, Debug)]
pub struct TransactionInfo {
    /// Its id.
    pub id: TransactionId,
    /// It was aborted from outside, and its process has not noticed yet.
    pub aborted: bool,
    /// When it began.
    pub started: DateTime<Utc>,
    /// The process that runs it.
    pub process: u32,
}

/// A table that an open transaction has written to. It blocks nobody: conflicts are found at commit.
#[derive(Clone, Debug)]
pub struct LockInfo {
    /// The transaction.
    pub transaction: TransactionId,
    /// The table.
    pub table: TableName,
    /// When it first wrote there.
    pub since: DateTime<Utc>,
    /// The process that runs it.
    pub process: u32,
}

pub(crate) fn check_open(sql: Sql<'_>, id: TransactionId) -> Result<()> {
    if sql.any("SELECT 1 FROM transactions WHERE id = ? AND NOT aborted", [id.0])? {
        return Ok(());
    }
    Err(Error::Aborted(format!(
        "transaction {id} was aborted, and nothing was saved; roll it back and begin again"
    )))
}

pub(crate) fn end(sql: Sql<'_>, id: TransactionId) -> Result<()> {
    sql.run("UPDATE writes SET transaction_id = NULL WHERE transaction_id = ?", [id.0])?;
    sql.run("UPDATE tables SET creator = NULL, dropped = 0 WHERE creator = ?", [id.0])?;
    sql.run("DELETE FROM written_tables WHERE transaction_id = ?", [id.0])?;
    sql.run("DELETE FROM transactions WHERE id = ?", [id.0]).map(drop)
}

impl Catalog {
    /// Makes a transaction visible to other processes, with no sync.
    pub fn register(&self) -> Result<TransactionId> {
        let insert = "INSERT INTO transactions (session, started) VALUES (?, ?) RETURNING id";
        let params = (self.0.session.id.0, self.now_micros());
        self.0
            .connections
            .write(Durability::Unsynced, |sql| sql.value(insert, params))
            .map(TransactionId)
    }

    /// Fails if the transaction was aborted from outside.
    pub fn check_open(&self, transaction: TransactionId) -> Result<()> {
        self.0.connections.read(|sql| check_open(sql, transaction))
    }

    /// Shows other processes that a transaction writes to a table, with no sync.
    pub fn note_write(&self, transaction: TransactionId, table: TableId) -> Result<()> {
        self.0
            .connections
            .write(Durability::Unsynced, |sql| self.note_write_in(sql, transaction, table))
    }

    fn note_write_in(
        &self,
        sql: Sql<'_>,
        transaction: TransactionId,
        table: TableId,
    ) -> Result<()> {
        check_open(sql, transaction)?;
        let params = (transaction.0, table.0, self.now_micros());
        sql.run("INSERT OR IGNORE INTO written_tables VALUES (?, ?, ?)", params).map(drop)
    }

    /// A fresh write id, above every one that the transaction's snapshot holds.
    pub fn allot_write_id(&self, transaction: TransactionId, table: TableId) -> Result<WriteId> {
        self.0.connections.write(Durability::Synced, |sql| {
            self.note_write_in(sql, transaction, table)?;
            let next = "UPDATE tables SET last_write_id = last_write_id + 1 WHERE id = ? RETURNING last_write_id";
            let write_id: i64 = sql.value(next, [table.0])?;
            sql.run("INSERT INTO writes VALUES (?, ?, ?)", (table.0, write_id, transaction.0))?;
            Ok(WriteId(write_id))
        })
    }

    /// The write ids of a table that may yet commit.
    pub fn open_write_ids(&self, table: TableId) -> Result<Vec<WriteId>> {
        self.0.connections.read(|sql| open_write_ids(sql, table))
    }

    /// An id for a new table, and sole use of `directory`; `None` if another table has that.
    pub fn reserve_table(
        &self,
        transaction: TransactionId,
        directory: Option<&str>,
    ) -> Result<Option<TableId>> {
        self.0.connections.write(Durability::Synced, |sql| {
            check_open(sql, transaction)?;
            let insert =
                "INSERT OR IGNORE INTO tables (directory, creator) VALUES (?, ?) RETURNING id";
            Ok(sql.values(insert, (directory, transaction.0))?.pop().map(TableId))
        })
    }

    /// Ends a transaction of this process that will not commit.
    pub fn roll_back(&self, transaction: TransactionId) -> Result<()> {
        let query = "SELECT 1 FROM writes WHERE transaction_id = ?1 UNION ALL SELECT 1 FROM tables WHERE creator = ?1";
        let reserved =
            self.0.connections.read(|sql| sql.any(query, [transaction.0])).unwrap_or(true);
        let durability = if reserved { Durability::Synced } else { Durability::Unsynced };
        self.0.connections.release(durability, move |sql| end(sql, transaction))
    }

    /// Makes sure that these transactions, of any process, never commit.
    pub fn abort(&self, transactions: &[TransactionId]) -> Result<()> {
        self.0.connections.write(Durability::Synced, |sql| {
            for id in transactions {
                if sql.run("UPDATE transactions SET aborted = 1 WHERE id = ?", [id.0])? == 0 {
                    return Err(Error::NotFound(format!(
                        "transaction {id} is not open; see SHOW TRANSACTIONS"
                    )));
                }
            }
            Ok(())
        })
    }

    /// Aborts the transactions, and frees the claims, of processes that died; and those of this one
    /// that it failed to end.
    pub fn reap(&self) -> Result<()> {
        self.0.connections.pay_debts()?;
        let query = "SELECT session FROM transactions UNION SELECT session FROM turns
                     UNION SELECT session FROM jobs WHERE claim IS NOT NULL AND state = 'working'
                     UNION SELECT cleaner FROM tables WHERE cleaner IS NOT NULL";
        for session in self.0.connections.read(|sql| sql.values(query, ()))? {
            if self.0.session.is_alive(SessionId(session))? {
                continue;
            }
            self.0.connections.write(Durability::Synced, |sql| {
                for id in sql.values("SELECT id FROM transactions WHERE session = ?", [session])? {
                    end(sql, TransactionId(id))?;
                }
                jobs::fail_all_of(sql, SessionId(session), self.now_micros())?;
                sql.run("DELETE FROM turns WHERE session = ?", [session])?;
                sql.run("UPDATE tables SET cleaner = NULL WHERE cleaner = ?", [session])
            })?;
        }
        Ok(())
    }

    /// The open transactions of live processes, oldest first.
    pub fn transactions(&self) -> Result<Vec<TransactionInfo>> {
        let query = "SELECT session, id, aborted, started FROM transactions ORDER BY id";
        self.of_live_sessions(query, |row, process| {
            Ok(TransactionInfo {
                id: TransactionId(row.get(1)?),
                aborted: row.get(2)?,
                started: time_from_micros(row.get(3)?),
                process,
            })
        })
    }

    /// The tables that those transactions have written to.
    pub fn locks(&self) -> Result<Vec<LockInfo>> {
        let query = format!(
            "SELECT session, id, database, name, since FROM transactions
             JOIN written_tables ON transaction_id = id JOIN definitions USING (table_id)
             WHERE removed = {LIVE} AND NOT aborted ORDER BY id, folded_database, folded_name"
        );
        self.of_live_sessions(&query, |row, process| {
            Ok(LockInfo {
                transaction: TransactionId(row.get(1)?),
                table: TableName { database: row.get(2)?, table: row.get(3)? },
                since: time_from_micros(row.get(4)?),
                process,
            })
        })
    }

    /// The query's first column is a session.
    fn of_live_sessions<T>(
        &self,
        query: &str,
        read: impl Fn(&rusqlite::Row<'_>, u32) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let rows = self.0.connections.read(|sql| {
            sql.rows(query, (), |row| {
                let session = SessionId(row.get(0)?);
                Ok((session, read(row, session.process())?))
            })
        })?;
        let mut live = Vec::new();
        for (session, item) in rows {
            if self.0.session.is_alive(session)? {
                live.push(item);
            }
        }
        Ok(live)
    }
}

/// A transaction that was aborted from outside holds no compaction back.
pub(crate) fn open_write_ids(sql: Sql<'_>, table: TableId) -> Result<Vec<WriteId>> {
    let query = "SELECT write_id FROM writes JOIN transactions ON id = transaction_id
                 WHERE table_id = ? AND NOT aborted ORDER BY write_id";
    Ok(sql.values(query, [table.0])?.into_iter().map(WriteId).collect())
}
