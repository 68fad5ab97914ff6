//! Fails each step of each kind of work in turn, in every way, and then each step of the recovery.
//!
//! That is tens of thousands of trials, so unless `SKEP_SWEEP=all` only a sample runs: a power cut
//! at every sync and after the end, and each other fault at a few steps. `SKEP_TRIAL` keeps only the
//! trials whose description has it, such as `step: 77,`.

use std::rc::Rc;

use skep::testing::{Fault, Generator, Operation, Step};
use skep::{CompactionKind, Error};

use crate::audit::{Depth, audit, audit_closed};
use crate::client::{Action, Client, Mode, WAREHOUSE, World};
use crate::ledger::Outcome;
use crate::model::{Name::*, Statement::*};
use crate::scenes::*;
use crate::{in_case, is_exhaustive};

const FAULTS: [Fault; 5] =
    [Fault::ErrorOnce, Fault::Errors, Fault::Full, Fault::Kill, Fault::PowerCut];

/// What happens between a fault and the power cut that ends every trial.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sequel {
    Nothing,
    /// The same handle, unless it says to reopen, does the work again and closes. No later process
    /// has to tidy up.
    Retry,
    /// Another process looks at what became of the work, and its answer is final.
    Look,
    /// Another process cleans, on the strength of whatever it finds.
    Clean,
}

const SEQUELS: [Sequel; 4] = [Sequel::Nothing, Sequel::Retry, Sequel::Look, Sequel::Clean];

#[derive(Clone, Copy, Debug)]
struct Trial {
    fault: Fault,
    step: usize,
    sequel: Sequel,
    seed: u64,
}

struct Sweep<'a> {
    before: Rc<World>,
    work: &'a [Action],
    /// Whether the steps of opening the warehouse are among those that fail.
    includes_opening: bool,
}

impl Sweep<'_> {
    fn begin(&self, seed: u64) -> (Rc<World>, Client) {
        let world = self.before.copy(seed);
        let mut client = world.client();
        if !self.includes_opening {
            client.warehouse().unwrap();
        }
        (world, client)
    }

    fn steps(&self) -> Vec<Step> {
        let (world, mut client) = self.begin(0);
        world.disk.record(|| client.must(self.work)).1
    }

    /// Runs the work into the fault. Gives what the sequel needs: the world, the client, and another
    /// that may have the warehouse open.
    fn strike(&self, trial: Trial) -> (Rc<World>, Client, Client) {
        let (world, mut client) = self.begin(trial.seed);
        let mut bystander = world.client();
        if !self.includes_opening && trial.seed.is_multiple_of(2) {
            bystander.warehouse().unwrap();
        }
        world.has_faults.set(true);
        world.disk.fail_after(trial.step as u64, trial.fault);
        let _told_to_the_ledger = self.work.iter().try_for_each(|action| client.perform(action));
        world.disk.repair();
        (world, client, bystander)
    }

    fn run(&self, trial: Trial) {
        let (world, mut client, bystander) = self.strike(trial);
        let probe = commit([(OldLog, create(90)), (OldLog, Insert(small(90, &[0])))]);
        match trial.sequel {
            Sequel::Nothing => {}
            Sequel::Retry => {
                if !client.process.is_alive() {
                    client = world.client();
                }
                if let Err(refusal) = client.perform(&probe) {
                    assert!(
                        matches!(&refusal, Error::Aborted(why) if why.contains("reopen")),
                        "{refusal}"
                    );
                    client.perform(&Action::Close).ok();
                }
                world.has_faults.set(false);
                let is_repeatable = |action: &&Action| !matches!(action, Action::Transact(..));
                client.must(self.work.iter().filter(is_repeatable));
                bystander.process.kill();
                client.must(&[Action::Close]);
            }
            Sequel::Look | Sequel::Clean => {
                client.process.kill();
                world.has_faults.set(false);
                client = world.client();
                let newest = client.warehouse().unwrap().version().unwrap();
                for attempt in &mut world.ledger.borrow_mut().attempts {
                    if let Outcome::Unknown(latest) = &mut attempt.outcome {
                        *latest = newest.0;
                    }
                }
                client.must(&[Action::Read]);
                if trial.sequel == Sequel::Clean {
                    // Cut short, before some later sync makes up for one that is missing.
                    world.has_faults.set(true);
                    world.disk.fail_after(trial.seed / 2 % 60, Fault::PowerCut);
                    client.perform(&Action::Maintain).ok();
                }
            }
        }
        world.disk.cut_power();
        if trial.sequel == Sequel::Retry {
            audit_closed(&world.disk.copy(0), WAREHOUSE.as_ref());
        }
        audit(&world, Depth::Files);
    }

    /// Every step with every fault, or a sample of `sample_size` steps for each.
    fn trials(&self, steps: &[Step], random: &mut Generator, sample_size: usize) -> Vec<Trial> {
        let mut trials = Vec::new();
        for fault in FAULTS {
            // Only an error means anything to a read that it would not mean to the next step.
            let is_error = matches!(fault, Fault::ErrorOnce | Fault::Errors);
            let matters = |step: &usize| is_error || steps[*step].operation != Operation::Read;
            let mut chosen: Vec<_> = (0..steps.len()).filter(matters).collect();
            if !is_exhaustive() {
                chosen = (0..sample_size).map(|_| random.pick(&chosen)).collect();
            }
            for step in chosen {
                trials.push(Trial {
                    fault,
                    step,
                    sequel: random.pick(&SEQUELS),
                    seed: random.bits(),
                });
            }
        }
        trials
    }

    fn run_all(&self, trials: &[Trial]) {
        let only = std::env::var("SKEP_TRIAL").unwrap_or_default();
        for trial in trials.iter().filter(|trial| format!("{trial:?}").contains(&only)) {
            in_case(format_args!("{trial:?}"), || self.run(*trial));
        }
    }
}

fn syncs(steps: &[Step]) -> impl Iterator<Item = usize> + Clone {
    (0..steps.len()).filter(|step| steps[*step].operation == Operation::Sync)
}

/// Sweeps `work`, on the warehouse that [`warehouse_after`] makes of `before`.
fn sweep(before: &[Action], work: &[Action]) {
    sweep_from(Sweep { before: warehouse_after(before), work, includes_opening: false });
}

fn sweep_from(sweep: Sweep<'_>) {
    let (steps, mut random) = (sweep.steps(), Generator::new(1));
    let mut trials = sweep.trials(&steps, &mut random, 2);
    for step in syncs(&steps).chain([steps.len(); 5]) {
        trials.push(Trial {
            fault: Fault::PowerCut,
            step,
            sequel: Sequel::Nothing,
            seed: random.bits(),
        });
    }
    sweep.run_all(&trials);

    let (mut count, work) = (trials.len(), &[Action::Read, Action::Close]);
    let step = random.pick(&syncs(&steps).collect::<Vec<_>>());
    let crash = Trial { fault: random.pick(&[Fault::Kill, Fault::PowerCut]), step, ..trials[0] };
    in_case(format_args!("the recovery from {crash:?}"), || {
        let recovery =
            Sweep { before: sweep.strike(crash).0.copy(0), work, includes_opening: true };
        let trials = recovery.trials(&recovery.steps(), &mut random, 1);
        recovery.run_all(&trials);
        count += trials.len();
    });
    println!("{count} trials");
}

/// Always runs one fault and sequel at every sync of `work`, as often as `rounds` says.
fn at_every_sync(before: &[Action], work: Action, fault: Fault, sequel: Sequel, rounds: usize) {
    let sweep = Sweep { before: warehouse_after(before), work: &[work], includes_opening: false };
    let (steps, mut random) = (sweep.steps(), Generator::new(1));
    let chosen = std::iter::repeat_n(syncs(&steps), rounds).flatten();
    let trials = chosen.map(|step| Trial { fault, step, sequel, seed: random.bits() });
    sweep.run_all(&trials.collect::<Vec<_>>());
}

fn rollback() -> Action {
    Action::Transact(Mode::RolledBack, vec![(Accounts, Overwrite(small(3, &[1])))])
}

#[test]
fn a_full_disk_leaves_no_claim_behind() {
    at_every_sync(&[], rollback(), Fault::Full, Sequel::Retry, 1);
    at_every_sync(&[], minor(Log), Fault::Full, Sequel::Retry, 1);
}

#[test]
fn what_a_dead_cleaner_removed_stays_removed() {
    at_every_sync(&[], rollback(), Fault::Kill, Sequel::Retry, 3);
}

#[test]
fn a_sync_that_fails_is_never_overlooked() {
    at_every_sync(&[], commit([(Log, Delete(0..1))]), Fault::ErrorOnce, Sequel::Nothing, 8);
}

#[test]
fn a_commit_to_a_plain_table_can_always_be_completed() {
    let insert = commit([(Text, Insert(small(3, &[1])))]);
    at_every_sync(&[], insert, Fault::PowerCut, Sequel::Nothing, 4);
}

#[test]
fn a_journal_that_was_removed_stays_removed() {
    at_every_sync(
        &[],
        commit([(Text, Insert(small(3, &[1])))]),
        Fault::ErrorOnce,
        Sequel::Retry,
        3,
    );
}

#[test]
fn a_new_catalog_gets_its_log_or_is_not_opened() {
    let work = &[commit([(Log, create(1))])];
    let sweep = Sweep { before: World::new(0), work, includes_opening: true };
    let is_log =
        |step: &Step| step.path.ends_with("catalog.db-wal") && step.operation == Operation::Create;
    let steps = 0..sweep.steps().iter().position(is_log).unwrap();
    let trial = |step, seed| Trial { fault: Fault::ErrorOnce, step, sequel: Sequel::Nothing, seed };
    sweep.run_all(
        &steps
            .flat_map(|step| [0, 1].map(|n| trial(step, 2 * step as u64 + n)))
            .collect::<Vec<_>>(),
    );
}

#[test]
fn making_a_warehouse() {
    let work = [commit([(Log, create(1)), (Log, Insert(small(1, &[0])))])];
    sweep_from(Sweep { before: World::new(0), work: &work, includes_opening: true });
}

#[test]
fn an_inline_commit() {
    sweep(&[], &[commit([(Accounts, Upsert(small(3, &[1, 5]))), (Log, Delete(0..1))])]);
}

#[test]
fn a_large_commit() {
    sweep(&[], &[commit([(Accounts, Upsert(large(3, &[1, 5]))), (Log, Insert(small(3, &[7])))])]);
}

#[test]
fn a_rollback() {
    sweep(&[], &[rollback()]);
}

#[test]
fn an_overwrite() {
    sweep(&[], &[commit([(Accounts, Overwrite(small(3, &[1])))])]);
}

#[test]
fn a_flush() {
    let inline = commit([(Accounts, Upsert(small(3, &[1, 5])))]);
    sweep(&[inline], &[Action::Compact(Accounts, CompactionKind::Flush)]);
}

#[test]
fn a_minor_compaction() {
    sweep(&[], &[minor(Log)]);
}

#[test]
fn a_major_compaction_that_keeps_history() {
    sweep(&[], &[major(Accounts)]);
}

#[test]
fn an_index_compaction() {
    let run = |stamp| [commit([(Accounts, Insert(small(stamp, &[2 * stamp + 1])))]), Action::Close];
    sweep(
        &(3..9).flat_map(run).collect::<Vec<_>>(),
        &[Action::Compact(Accounts, CompactionKind::Index)],
    );
}

#[test]
fn cleaning_what_a_reader_kept() {
    let before = [
        Action::Hold,
        commit([(Log, Overwrite(small(3, &[1]))), (Accounts, Drop { with_database: false })]),
    ];
    sweep(&before, &[Action::Maintain]);
}

#[test]
fn expiring_a_dropped_partition() {
    let table = Create { stamp: 4, keeps_history: false };
    let remake = [(Accounts, Drop { with_database: false }), (Accounts, table)];
    let fill = commit([(Accounts, Overwrite(small(3, &[0, 1])))]);
    sweep(&[commit(remake), fill, commit([(Accounts, DropPartition(1))])], &[Action::Maintain]);
}

#[test]
fn making_a_plain_table() {
    let before = [commit([(Text, Drop { with_database: false })])];
    sweep(&before, &[commit([(Text, create(4)), (Text, Insert(small(3, &[1])))])]);
}

#[test]
fn making_a_database_and_a_table() {
    sweep(&[], &[commit([(Orders, create(4)), (Orders, Overwrite(small(3, &[1])))])]);
}

#[test]
fn renaming_indexing_and_dropping() {
    let before = [commit([(Orders, create(4)), (Orders, Insert(small(3, &[1])))]), Action::Close];
    sweep(
        &before,
        &[commit([
            (Log, Rename(OldLog)),
            (Accounts, ToggleIndex),
            (Orders, Drop { with_database: true }),
        ])],
    );
}

#[test]
fn loading_a_transactional_table() {
    sweep(&[], &[commit([(Accounts, Load { rows: small(3, &[5, 7]).rows, moves: true })])]);
}

#[test]
fn loading_a_plain_table() {
    sweep(&[], &[commit([(Text, Load { rows: small(3, &[5, 7]).rows, moves: true })])]);
}

#[test]
fn overwriting_a_plain_table_with_a_transactional_one() {
    sweep(&[], &[commit([(Text, Overwrite(small(3, &[1]))), (Log, Delete(0..1))])]);
}

#[test]
fn dropping_a_plain_table() {
    sweep(&[], &[commit([(Text, Drop { with_database: false })])]);
}

#[test]
fn a_vacuum() {
    sweep(&[], &[Action::Vacuum(Accounts)]);
}

#[test]
fn a_first_replica() {
    sweep(
        &[commit([(Accounts, Drop { with_database: false })]), Action::Close],
        &[Action::Replicate],
    );
}

#[test]
fn a_later_replica() {
    let before =
        [Action::Replicate, major(Log), commit([(Text, Overwrite(small(3, &[1])))]), Action::Close];
    sweep(&before, &[Action::Replicate]);
}
