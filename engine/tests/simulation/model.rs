//! What a warehouse should hold: sets of rows, and what statements and commits do to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

/// The key `k`, a value `v` that no other row has, and `p`.
pub type Row = (i64, i64, i64);

/// The tables that there can be. Each always has the same layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// Has a primary key, and is partitioned by `p`.
    Accounts,
    /// Has buckets and no key.
    Log,
    /// What `Log` is renamed to.
    OldLog,
    /// Has a primary key, and lies in a database of its own.
    Orders,
    /// A plain text table, partitioned by `p`.
    Text,
}

impl Name {
    pub const ALL: [Self; 5] = [Self::Accounts, Self::Log, Self::OldLog, Self::Orders, Self::Text];

    pub fn has_key(self) -> bool {
        matches!(self, Self::Accounts | Self::Orders)
    }

    pub fn has_partitions(self) -> bool {
        matches!(self, Self::Accounts | Self::Text)
    }
}

/// What a reader sees of a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub is_indexed: bool,
    pub rows: BTreeSet<Row>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// Tells it from others that have had its name.
    stamp: i64,
    pub contents: Contents,
}

pub type State = BTreeMap<Name, Rc<Table>>;

#[derive(Clone, Debug)]
pub struct Rows {
    pub rows: Vec<Row>,
    /// They are padded until they are too large for the catalog, and go to files.
    pub is_large: bool,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Create {
        stamp: i64,
        keeps_history: bool,
    },
    Drop {
        with_database: bool,
    },
    Rename(Name),
    ToggleIndex,
    Insert(Rows),
    Upsert(Rows),
    /// `LOAD DATA`, of a file that nobody has synced.
    Load {
        rows: Vec<Row>,
        moves: bool,
    },
    Update {
        keys: Range<i64>,
        by: i64,
    },
    Delete(Range<i64>),
    Overwrite(Rows),
    DropPartition(i64),
    Rebalance,
    /// `RESTORE` to so many versions ago, where the client then finds `found`.
    Restore {
        back: u64,
        found: BTreeSet<Row>,
    },
}

fn repeats_a_key(name: Name, table: &Table) -> bool {
    let rows = &table.contents.rows;
    name.has_key() && rows.iter().zip(rows.iter().skip(1)).any(|(a, b)| a.0 == b.0)
}

impl Statement {
    /// The state after it, unless it must be refused.
    pub fn apply(&self, name: Name, before: &State) -> Option<State> {
        let mut state = before.clone();
        let mut table = match (self, state.remove(&name)) {
            (Self::Create { stamp, .. }, None) => {
                Table { stamp: *stamp, contents: Contents::default() }
            }
            (Self::Create { .. }, Some(_)) | (_, None) => return None,
            (_, Some(table)) => Rc::unwrap_or_clone(table),
        };
        let rows = &mut table.contents.rows;
        match self {
            Self::Create { .. } | Self::Rebalance => {}
            Self::Drop { .. } => return Some(state),
            Self::Rename(to) => return state.insert(*to, table.into()).is_none().then_some(state),
            Self::ToggleIndex => table.contents.is_indexed ^= true,
            Self::Insert(Rows { rows: new, .. }) | Self::Load { rows: new, .. } => rows.extend(new),
            Self::Upsert(new) => {
                for row in &new.rows {
                    rows.retain(|old| old.0 != row.0);
                    rows.insert(*row);
                }
            }
            Self::Update { keys, by } => {
                let updated = |&(k, v, p): &Row| (k, if keys.contains(&k) { v + by } else { v }, p);
                *rows = rows.iter().map(updated).collect();
            }
            Self::Delete(keys) => rows.retain(|row| !keys.contains(&row.0)),
            Self::Overwrite(new) => *rows = new.rows.iter().copied().collect(),
            Self::DropPartition(p) => rows.retain(|row| row.2 != *p),
            Self::Restore { found, .. } => rows.clone_from(found),
        }
        let is_sound = !repeats_a_key(name, &table);
        state.insert(name, table.into());
        is_sound.then_some(state)
    }
}

/// Commits a transaction that made `after` out of `snapshot` on top of `newest`, unless snapshot
/// isolation forbids that.
pub fn merge(snapshot: &State, after: &State, newest: &State) -> Result<State, String> {
    let mut merged = newest.clone();
    for name in Name::ALL.into_iter().filter(|name| snapshot.get(name) != after.get(name)) {
        let identity = |table: &Table| (table.stamp, table.contents.is_indexed);
        match (snapshot.get(&name), after.get(&name), merged.remove(&name)) {
            (old, new, current) if old == current.as_ref() => {
                merged.extend(new.map(|new| (name, new.clone())));
            }
            (Some(old), Some(new), Some(mut current))
                if identity(old) == identity(new) && identity(old) == identity(&current) =>
            {
                let (old, new) = (&old.contents.rows, &new.contents.rows);
                let rows = &mut Rc::make_mut(&mut current).contents.rows;
                if let Some(row) = old.difference(new).find(|row| !rows.remove(row)) {
                    return Err(format!("{row:?} of {name:?} was changed twice"));
                }
                rows.extend(new.difference(old));
                if repeats_a_key(name, &current) {
                    return Err(format!("{name:?} got one key twice"));
                }
                merged.insert(name, current);
            }
            _ => return Err(format!("{name:?} was redefined under a writer")),
        }
    }
    Ok(merged)
}
