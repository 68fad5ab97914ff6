//! A warehouse with a past, and short ways to say what happens to it next.

use std::rc::Rc;

use skep::CompactionKind;

use crate::audit::{Depth, audit};
use crate::client::{Action, Mode, World};
use crate::model::Name::{self, *};
use crate::model::{Rows, Statement, Statement::*};

/// A row for each key, in the partition of its parity. `stamp` makes their values unique.
pub fn small(stamp: i64, keys: &[i64]) -> Rows {
    Rows { rows: keys.iter().map(|k| (*k, stamp * 100 + k, k % 2)).collect(), is_large: false }
}

pub fn large(stamp: i64, keys: &[i64]) -> Rows {
    Rows { is_large: true, ..small(stamp, keys) }
}

pub fn create(stamp: i64) -> Statement {
    Create { stamp, keeps_history: true }
}

pub fn commit(statements: impl IntoIterator<Item = (Name, Statement)>) -> Action {
    Action::Transact(Mode::Retrying, statements.into_iter().collect())
}

pub fn major(name: Name) -> Action {
    Action::Compact(name, CompactionKind::Major)
}

pub fn minor(name: Name) -> Action {
    Action::Compact(name, CompactionKind::Minor)
}

/// `Accounts` keeps its history and `Log` does not; each has two deltas and a delete. `Text` has a
/// file. Then a process does `more`, and is killed. All of it is on the disk, or forgotten.
pub fn warehouse_after(more: &[Action]) -> Rc<World> {
    let world = World::new(0);
    let mut client = world.client();
    client.must(&[
        commit([
            (Accounts, create(1)),
            (Log, Create { stamp: 2, keeps_history: false }),
            (Text, create(3)),
        ]),
        commit([
            (Accounts, Insert(small(1, &[0, 1, 2]))),
            (Log, Insert(small(1, &[0, 1, 2]))),
            (Text, Insert(small(1, &[0]))),
        ]),
        Action::Close,
        commit([
            (Accounts, Upsert(small(2, &[2, 4]))),
            (Log, Insert(small(2, &[3]))),
            (Log, Delete(1..2)),
        ]),
        Action::Close,
    ]);
    client.must(more);
    world.disk.cut_power();
    audit(&world, Depth::Rows);
    world
}
