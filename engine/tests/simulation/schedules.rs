//! Races in full: one process is paused at each of its steps in turn, while another does all its work.
//!
//! Unless `SKEP_SWEEP=all`, it is paused only at a sample of them.

use std::cell::Cell;
use std::rc::Rc;

use skep::testing::{Progress, Task};

use crate::audit::{Depth, audit, audit_closed};
use crate::client::{Action, Mode, WAREHOUSE, World};
use crate::model::Name::{self, *};
use crate::model::Statement::{self, *};
use crate::scenes::*;
use crate::{in_case, is_exhaustive};

/// Gives a task that has opened the warehouse, and does `work` and closes it once resumed.
fn task(world: &Rc<World>, work: &[Action], errors: &Rc<Cell<usize>>) -> Task {
    let (mut client, work, errors) = (world.client(), work.to_vec(), errors.clone());
    client.warehouse().unwrap();
    Task::new(move || {
        let failed = work.iter().filter(|action| client.perform(action).is_err());
        errors.set(errors.get() + failed.count());
        client.process.kill();
    })
}

/// Runs every such schedule, and `check`s the world after each. Gives how many had a call that failed.
fn race_and(
    before: &[Action],
    paused: &[Action],
    other: &[Action],
    check: impl Fn(&World),
) -> usize {
    let (before, mut refusals) = (warehouse_after(before), 0);
    let (world, errors) = (before.copy(0), Rc::default());
    let mut alone = task(&world, paused, &errors);
    let pauses =
        std::iter::repeat_with(|| alone.resume()).take_while(|at| *at != Progress::Done).count();
    for pause in (1..=pauses).step_by(if is_exhaustive() { 1 } else { pauses.div_ceil(16) }) {
        in_case(format_args!("pause {pause} of {pauses}"), || {
            let (world, errors) = (before.copy(pause as u64), Rc::default());
            let (mut first, mut second) =
                (task(&world, paused, &errors), task(&world, other, &errors));
            (0..pause).for_each(|_| _ = first.resume());
            loop {
                match second.resume() {
                    Progress::Working => {}
                    Progress::Waiting => (0..4).for_each(|_| _ = first.resume()),
                    Progress::Done => break,
                }
            }
            first.finish();
            world.disk.cut_power();
            check(&world);
            audit(&world, Depth::Files);
            refusals += usize::from(errors.get() > 0);
        });
    }
    refusals
}

fn race(before: &[Action], paused: &[Action], other: &[Action]) -> usize {
    race_and(before, paused, other, |_| {})
}

fn once(name: Name, statement: Statement) -> Action {
    Action::Transact(Mode::Explicit, vec![(name, statement)])
}

#[test]
fn a_flush_and_a_compaction_pass_an_open_write() {
    let inline = |stamp| commit([(Log, Insert(small(stamp, &[stamp])))]);
    let open = [commit([(Log, Insert(large(6, &[6])))])];
    assert_eq!(race(&[inline(5)], &open, &[inline(7), minor(Log), major(Log)]), 0);
}

#[test]
fn an_overwrite_that_loses_runs_again_above_the_winner() {
    let overwrite =
        commit([(Accounts, Overwrite(small(5, &[0]))), (Accounts, Insert(small(6, &[6])))]);
    assert_eq!(race(&[], &[overwrite], &[commit([(Accounts, Insert(large(7, &[7])))])]), 0);
}

#[test]
fn an_update_meets_a_delete_whose_event_was_compacted_away() {
    let update = [once(Log, Update { keys: 0..1, by: 1 << 32 })];
    assert!(race(&[], &update, &[commit([(Log, Delete(0..1))]), major(Log)]) > 0);
}

#[test]
fn writes_that_cannot_both_stand_meet() {
    let insert = |stamp| once(Accounts, Insert(small(stamp, &[9])));
    let (overwrite, index) =
        (once(Accounts, Overwrite(small(7, &[1]))), once(Accounts, ToggleIndex));
    let serializable = Action::Transact(Mode::Serializable, vec![(Accounts, Delete(0..20))]);
    for (paused, other) in [
        (insert(5), insert(6)),
        (insert(5), index),
        (overwrite, insert(6)),
        (serializable, insert(6)),
        (once(Orders, create(5)), once(Orders, create(6))),
    ] {
        assert!(race(&[], &[paused], &[other]) > 0);
    }
}

#[test]
fn a_compaction_meets_an_overwrite_and_a_delete() {
    assert_eq!(race(&[], &[major(Log)], &[commit([(Log, Overwrite(small(5, &[5])))])]), 0);
    assert_eq!(race(&[], &[major(Log)], &[commit([(Log, Delete(0..1))]), Action::Close]), 0);
}

#[test]
fn a_compaction_meets_another() {
    assert_eq!(race(&[], &[major(Log)], &[Action::Maintain]), 0);
}

#[test]
fn an_old_delete_meets_a_rebalance() {
    assert!(race(&[], &[once(Log, Delete(2..3))], &[commit([(Log, Rebalance)])]) > 0);
}

#[test]
fn a_reader_meets_the_cleaner_and_a_table_that_is_made_again() {
    let drop = commit([(Accounts, Drop { with_database: false })]);
    let remake = commit([(Accounts, create(5)), (Accounts, Overwrite(small(5, &[0])))]);
    assert_eq!(race(&[], &[Action::Read], &[major(Log), drop, remake]), 0);
}

#[test]
fn a_reader_of_an_old_version_gets_all_of_it_or_is_told_that_it_expired() {
    assert!(race(&[], &[Action::ReadPast(Accounts, 1)], &[Action::Vacuum(Accounts)]) > 0);
}

#[test]
fn the_cleaner_meets_a_reader() {
    assert_eq!(
        race(&[], &[major(Log)], &[Action::Hold, commit([(Log, Delete(0..1))]), Action::Hold]),
        0
    );
}

#[test]
fn a_commit_meets_its_abort() {
    assert!(race(&[], &[once(Log, Insert(large(5, &[5])))], &[Action::Abort, major(Log)]) > 0);
}

#[test]
fn two_processes_that_close_leave_nothing_to_each_other() {
    let writer = |stamp| [commit([(Log, Insert(small(stamp, &[stamp])))]), Action::Close];
    let is_hives = |world: &World| audit_closed(&world.disk.copy(0), WAREHOUSE.as_ref());
    assert_eq!(race_and(&[], &writer(5), &writer(6), is_hives), 0);
}
