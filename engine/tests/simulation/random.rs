//! Random runs: clients, a compactor and a cleaner take turns at each step, as a seed decides, while
//! the disk fails, processes are killed or suspended, and the power is cut.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use skep::CompactionKind;
use skep::testing::{Fault, Generator, Progress, SimulatedProcess, Task};

use crate::audit::{Depth, audit};
use crate::client::{Action, Mode, World};
use crate::in_case;
use crate::model::{Name, Rows, Statement};

/// Few, so that writers meet.
const KEYS: usize = 12;
/// Each round of a run ends with one.
const POWER_CUTS_PER_SEED: u64 = 40;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Writer,
    Reader,
    Compactor,
    /// Opens and closes the warehouse, which flushes and cleans.
    Cleaner,
}

/// Draws actions. Each seed favours other tables and sizes, as an even mix would rarely go deep.
struct Workload {
    random: Generator,
    tables: Vec<Name>,
    /// One write in so many is large.
    large_one_in: usize,
    replicates: bool,
    last_stamp: i64,
    /// The tables that did not exist when the round began.
    missing: Vec<Name>,
}

impl Workload {
    fn new(mut random: Generator) -> Self {
        let tables = (0..=random.below(3)).map(|_| random.pick(&Name::ALL)).collect();
        let (large_one_in, replicates) = (random.pick(&[2, 5, 20]), random.below(4) == 0);
        Self { random, tables, large_one_in, replicates, last_stamp: 0, missing: Name::ALL.into() }
    }

    fn stamp(&mut self) -> i64 {
        self.last_stamp += 1;
        self.last_stamp
    }

    fn rows(&mut self, name: Name) -> Rows {
        let count = 1 + self.random.below(3);
        let mut row =
            |_| (self.random.below(KEYS) as i64, self.stamp(), self.random.below(2) as i64);
        let rows = (0..count).map(&mut row).collect();
        Rows { rows, is_large: name != Name::Text && self.random.below(self.large_one_in) == 0 }
    }

    fn create(&mut self) -> Statement {
        Statement::Create { stamp: self.stamp(), keeps_history: self.random.below(2) == 0 }
    }

    fn statement(&mut self) -> (Name, Statement) {
        let name = self.random.pick(&self.tables);
        let (first, is_plain) = (self.random.below(KEYS) as i64, name == Name::Text);
        let keys = first..first + self.random.pick(&[1, 1, 4]);
        let statement = match self.random.below(40) {
            0..=24 if self.missing.contains(&name) => self.create(),
            0 => self.create(),
            4 => Statement::Drop { with_database: self.random.below(2) == 0 },
            5 if name == Name::Log => Statement::Rename(Name::OldLog),
            5 if name == Name::OldLog => Statement::Rename(Name::Log),
            6..=7 => Statement::Overwrite(self.rows(name)),
            8 if name.has_partitions() => Statement::DropPartition(first % 2),
            9..=11 => {
                let rows =
                    self.rows(name).rows.into_iter().map(|(k, v, _)| (k, v, first % 2)).collect();
                Statement::Load { rows, moves: self.random.below(3) > 0 }
            }
            _ if is_plain => Statement::Insert(self.rows(name)),
            12 => Statement::ToggleIndex,
            13 => Statement::Rebalance,
            14 => Statement::Restore { back: first as u64 % 4, found: Default::default() },
            15..=19 => Statement::Update { keys, by: self.stamp() << 32 },
            20..=24 => Statement::Delete(keys),
            25..=36 if name.has_key() => Statement::Upsert(self.rows(name)),
            _ => Statement::Insert(self.rows(name)),
        };
        (name, statement)
    }

    fn action(&mut self, role: Role) -> Action {
        let name = Some(self.random.pick(&self.tables))
            .filter(|name| *name != Name::Text)
            .unwrap_or(Name::Log);
        match (role, self.random.below(16)) {
            (Role::Writer, 0) | (Role::Reader, 0..=7) => Action::Hold,
            (Role::Writer, 1) | (Role::Reader, 8..=11) => Action::Read,
            (Role::Reader, _) => Action::ReadPast(name, self.random.below(6) as u64),
            (Role::Writer, _) => {
                use Mode::*;
                let mode = self.random.pick(&[
                    Retrying,
                    Retrying,
                    Retrying,
                    Explicit,
                    Explicit,
                    Serializable,
                    Serializable,
                    RolledBack,
                ]);
                Action::Transact(
                    mode,
                    (0..self.random.pick(&[1, 1, 2, 3])).map(|_| self.statement()).collect(),
                )
            }
            (Role::Compactor, 0) => Action::Vacuum(name),
            (Role::Compactor, 1..=4) if self.replicates => Action::Replicate,
            (Role::Compactor, 5..=7) => Action::Compact(name, CompactionKind::Minor),
            (Role::Compactor, 8..=11) => Action::Compact(name, CompactionKind::Major),
            (Role::Compactor, _) | (Role::Cleaner, 0..=5) => Action::Maintain,
            (Role::Cleaner, 6) => Action::Abort,
            (Role::Cleaner, _) => Action::Close,
        }
    }
}

/// What one run did.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    steps: u64,
    commits: u64,
    /// Those that found a process at work. The others came when all had finished.
    busy_power_cuts: u64,
    kills: u64,
    failed_actions: u64,
    digest: u64,
}

struct Running {
    task: Task,
    process: Arc<SimulatedProcess>,
    role: Role,
    /// It is suspended until the others have been resumed so often.
    suspended_for: usize,
}

struct Run {
    world: Rc<World>,
    workload: Workload,
    random: Generator,
    running: Vec<Running>,
    failed_actions: Rc<Cell<u64>>,
    /// Whether a process has got past recovery in this round.
    has_opened: Rc<Cell<bool>>,
    tally: Tally,
}

impl Run {
    fn start(&mut self, role: Role) {
        let count = 1 + self.random.below(if role == Role::Writer { 5 } else { 3 });
        let actions: Vec<_> = (0..count).map(|_| self.workload.action(role)).collect();
        let is_guest = role == Role::Reader
            && self.world.ledger.borrow().settled_version() > 0
            && self.random.below(2) == 0;
        let mut client = if is_guest { self.world.guest() } else { self.world.client() };
        let (failed, has_opened) = (self.failed_actions.clone(), self.has_opened.clone());
        let (process, closes) = (client.process.clone(), self.random.below(3) == 0);
        let task = Task::new(move || {
            if client.perform(&Action::Open).is_ok() {
                has_opened.set(true);
            }
            for action in &actions {
                if client.process.is_alive() && client.perform(action).is_err() {
                    failed.set(failed.get() + u64::from(client.process.is_alive()));
                }
            }
            if !closes {
                client.process.kill();
            }
        });
        self.running.push(Running { task, process, role, suspended_for: 0 });
    }

    fn plan_faults(&mut self) {
        let (disk, span) = (&self.world.disk, 220 * self.running.len());
        for _ in 0..self.random.below(3) {
            let errors = [Fault::ErrorOnce, Fault::ErrorOnce, Fault::Errors, Fault::Full];
            let fault =
                if self.world.has_faults.get() { self.random.pick(&errors) } else { Fault::Kill };
            disk.fail_after(self.random.below(span) as u64, fault);
        }
        disk.fail_after(self.random.below(span) as u64, Fault::PowerCut);
    }

    /// Starts some processes, and runs them until the power is cut.
    fn round(&mut self) {
        use Role::*;
        self.workload.missing = self.world.ledger.borrow().missing_tables();
        for _ in 0..self.random.pick(&[1, 2, 2, 3, 3, 4]) {
            let role = self
                .random
                .pick(&[Writer, Writer, Writer, Writer, Compactor, Compactor, Reader, Cleaner]);
            self.start(role);
        }
        let world = self.world.clone();
        let disk = &world.disk;
        world.has_faults.set(self.random.below(3) == 0);
        // Recovery is mostly reading, and would take more than its share of the faults.
        self.has_opened.set(self.random.below(6) == 0);
        let mut has_planned = false;
        // It takes no step, so only a power cut ends it.
        let (witness, switch_one_in) = (disk.process(), self.random.pick(&[2, 10, 50]));
        let mut current = 0;
        while !self.running.is_empty() {
            if self.has_opened.get() && !std::mem::replace(&mut has_planned, true) {
                self.plan_faults();
            }
            if current >= self.running.len() || self.random.below(switch_one_in) == 0 {
                current = self.random.below(self.running.len());
            }
            if self.running.len() > 1 && self.running[current].suspended_for > 0 {
                self.running[current].suspended_for -= 1;
                current = usize::MAX;
                continue;
            }
            let progress = self.running[current].task.resume();
            if progress == Progress::Waiting {
                current = usize::MAX;
            } else if progress == Progress::Done {
                self.running.swap_remove(current);
            } else if self.random.below(500) == 0 {
                self.running[current].suspended_for = 300;
            }
            if !witness.is_alive() {
                self.tally.busy_power_cuts += 1;
                self.running.clear();
            } else if self.random.below(1500) == 0 {
                self.kill_all_and_restart();
            }
        }
        disk.repair();
        if witness.is_alive() {
            disk.cut_power();
        }
    }

    /// The next to open the catalog recovers its log, from a cache that may not be on the disk.
    fn kill_all_and_restart(&mut self) {
        self.running.iter().for_each(|running| running.process.kill());
        self.tally.kills += self.running.len() as u64;
        let roles: Vec<_> = self.running.drain(..).map(|running| running.role).collect();
        roles.into_iter().for_each(|role| self.start(role));
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // After a panic, no task should be left to wait for another.
        self.world.disk.cut_power();
    }
}

fn run(seed: u64, power_cuts: u64) -> Tally {
    let mut random = Generator::new(seed);
    let (world, workload) =
        (World::new(random.bits()), Workload::new(Generator::new(random.bits())));
    let mut run = Run {
        world,
        workload,
        random,
        running: Vec::new(),
        failed_actions: Rc::default(),
        has_opened: Rc::default(),
        tally: Tally::default(),
    };
    for round in 1..=power_cuts {
        in_case(format_args!("round {round} of SKEP_SEEDS={seed}..{}", seed + 1), || {
            run.round();
            let is_deep = round == power_cuts || run.random.below(12) == 0;
            audit(&run.world, if is_deep { Depth::Files } else { Depth::Rows });
        });
        run.world.disk.clock().advance(Duration::from_hours(run.random.pick(&[0, 0, 0, 50])));
    }
    let (disk, commits) = (&run.world.disk, run.world.ledger.borrow().settled_version());
    Tally {
        steps: disk.step_count(),
        digest: disk.digest(),
        commits,
        failed_actions: run.failed_actions.get(),
        ..run.tally
    }
}

/// Runs the seeds that `SKEP_SEEDS` names, or else `seeds`, on every core.
fn run_all(seeds: Range<u64>) -> Vec<Tally> {
    let seeds = std::env::var("SKEP_SEEDS").map_or(seeds, |given| {
        let (first, end) = given.split_once("..").expect("SKEP_SEEDS is a range, such as 7..8");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let done = AtomicU64::new(0);
    let tallies = skep::Pool::default().map(seeds.collect(), |seed| {
        let tally = std::panic::catch_unwind(|| run(seed, POWER_CUTS_PER_SEED)).map_err(|_| seed);
        if done.fetch_add(1, Relaxed) % 200 == 199 {
            println!("{} seeds have run", done.load(Relaxed));
        }
        tally
    });
    let failed: Vec<_> = tallies.iter().filter_map(|tally| tally.err()).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let tallies: Vec<_> = tallies.into_iter().flatten().collect();
    let total = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    println!(
        "{} power cuts, {} of them with a process at work; {} processes killed together; {} commits; {} failed calls; {} steps",
        tallies.len() as u64 * POWER_CUTS_PER_SEED,
        total(|tally| tally.busy_power_cuts),
        total(|tally| tally.kills),
        total(|tally| tally.commits),
        total(|tally| tally.failed_actions),
        total(|tally| tally.steps),
    );
    tallies
}

#[test]
fn random_runs_agree_with_the_model() {
    let tallies = run_all(0..8);
    assert!(tallies.iter().any(|tally| tally.commits > 0 && tally.busy_power_cuts > 0));
}

#[test]
#[ignore = "takes minutes on a release build"]
fn long_run() {
    run_all(0..100_000 / POWER_CUTS_PER_SEED);
}

#[test]
fn a_seed_replays_its_run_to_the_byte() {
    let runs = [100, 101].map(|seed| run(seed, 10));
    assert_ne!(runs[0].digest, runs[1].digest);
    assert_eq!(runs, std::thread::spawn(|| [100, 101].map(|seed| run(seed, 10))).join().unwrap());
}
