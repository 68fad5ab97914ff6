//! A queue for writers that keep losing, so that none starves.
//!
//! While a turn is first in line for a table, other commits to that table wait. Turns only order
//! writers: validation alone keeps them correct, so a turn may expire at any moment.

use std::time::Duration;

use skep_types::{CancelToken, Result, TableId};

use crate::Catalog;
use crate::connections::{Durability, Sql};
use crate::schema::{from_json, to_json};
use crate::sessions::SessionId;

/// Added to every turn's allowance. A suspended process holds the others up no longer than that.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_micros(200);

/// A place in the queue. Dropping it gives the place up.
pub struct Turn {
    catalog: Catalog,
    ticket: i64,
    ended: bool,
}

impl Turn {
    pub(crate) fn ticket(&self) -> i64 {
        self.ticket
    }

    pub(crate) fn mark_ended(&mut self) {
        self.ended = true;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if !self.ended {
            // A turn that stays expires.
            let delete =
                |sql: Sql<'_>| sql.run("DELETE FROM turns WHERE ticket = ?", [self.ticket]);
            let _ = self.catalog.0.connections.write(Durability::Unsynced, delete);
        }
    }
}

impl Catalog {
    /// Queues for `tables`, and returns when first in line. The turn lasts for `allowance` and a little more.
    pub fn take_turn(
        &self,
        tables: &[TableId],
        allowance: Duration,
        cancel: &CancelToken,
    ) -> Result<Turn> {
        let connections = &self.0.connections;
        let expires = || self.now_micros().saturating_add((allowance + GRACE).as_micros() as i64);
        let insert =
            "INSERT INTO turns (session, table_ids, expires) VALUES (?, ?, ?) RETURNING ticket";
        let params = (self.0.session.id.0, to_json(&tables)?, expires());
        let ticket = connections.write(Durability::Unsynced, |sql| sql.value(insert, params))?;
        let turn = Turn { catalog: self.clone(), ticket, ended: false };
        let clock = self.clock();
        let (started, mut renewed) = (clock.instant(), clock.instant());
        while connections.read(|sql| self.must_wait(sql, tables, Some(ticket)))? {
            cancel.check()?;
            clock.sleep(POLL.max((clock.instant() - started) / 16).min(GRACE / 40));
            if clock.instant() - renewed > GRACE / 4 {
                let renew = "UPDATE turns SET expires = ? WHERE ticket = ?";
                connections
                    .write(Durability::Unsynced, |sql| sql.run(renew, (expires(), ticket)))?;
                renewed = clock.instant();
            }
        }
        Ok(turn)
    }

    /// Whether a live turn on one of `tables` comes before `ticket`.
    pub(crate) fn must_wait(
        &self,
        sql: Sql<'_>,
        tables: &[TableId],
        ticket: Option<i64>,
    ) -> Result<bool> {
        let query = "SELECT session, table_ids FROM turns WHERE ticket < ? AND expires > ?";
        let params = (ticket.unwrap_or(i64::MAX), self.now_micros());
        for (session, table_ids) in sql.rows(query, params, |row| <(i64, String)>::try_from(row))? {
            let theirs: Vec<TableId> = from_json(&table_ids)?;
            if theirs.iter().any(|table| tables.contains(table))
                && self.0.session.is_alive(SessionId(session))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
