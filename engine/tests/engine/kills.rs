//! A bank whose processes are killed and stopped at random. `SKEP_KILLS` sets how many are killed.
//!
//! A transfer changes two tables of accounts, and adds itself to a ledger. So in any snapshot the
//! money adds up, and each balance is what the ledger makes it.

use std::collections::BTreeSet;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use skep::testing::Generator;
use skep::*;

use crate::support::*;

const CHECKING_ACCOUNTS: i64 = 8;
/// Transfers come from the first few, so that they conflict. A sweep changes all, and so writes files.
const SAVINGS_ACCOUNTS: i64 = LARGE;
const BUSY_SAVINGS_ACCOUNTS: i64 = 8;
const OPENING_BALANCE: i64 = 1000;
const PROCESSES: usize = 4;

/// Moves an amount from some savings accounts, from each of them, to one checking account.
struct Transfer {
    from: std::ops::Range<i64>,
    to: i64,
    amount: i64,
}

impl Transfer {
    /// The ledger needs only ids, as an id says what its transfer is.
    fn with_id(id: i64) -> Self {
        let mut random = Generator::new(id as u64);
        let mut below = |limit: i64| random.below(limit as usize) as i64;
        let (first, is_sweep) = (below(BUSY_SAVINGS_ACCOUNTS), below(25) == 0);
        let from = if is_sweep { 0..SAVINGS_ACCOUNTS } else { first..first + 1 };
        Self { from, to: below(CHECKING_ACCOUNTS), amount: below(101) - 50 }
    }

    fn sum(&self) -> i64 {
        self.amount * (self.from.end - self.from.start)
    }
}

fn make_transfers(number: i64, path: &Path) -> Result<()> {
    let (mut random, mut ids) = (Generator::new(number as u64), number << 32..);
    loop {
        let warehouse = Warehouse::open(path)?;
        for id in ids.by_ref().take(1 + random.below(20)) {
            let transfer = Transfer::with_id(id);
            let from = col("k").between(transfer.from.start, transfer.from.end - 1);
            warehouse.transact(|txn| {
                update(txn, "savings", from.clone(), |balance| balance - transfer.amount)?;
                update(txn, "checking", col("k").eq(transfer.to), |balance| {
                    balance + transfer.sum()
                })?;
                txn.table("ledger")?.insert(pairs([(id, transfer.amount)]))
            })?;
            say(id);
        }
        if random.below(2) == 0 {
            let kind = random.pick(&[CompactionKind::Minor, CompactionKind::Major]);
            warehouse.compact(
                random.pick(&["savings", "checking", "ledger"]),
                kind,
                &Predicate::TRUE,
            )?;
        }
        warehouse.close()?;
    }
}

/// Gives the transfers in the ledger.
fn audit(snapshot: &Snapshot) -> BTreeSet<i64> {
    let [savings, checking, ledger] =
        ["savings", "checking", "ledger"].map(|name| read_at(snapshot, name));
    let total: i64 = savings.iter().chain(&checking).map(|(_, balance)| balance).sum();
    assert_eq!(total, (SAVINGS_ACCOUNTS + CHECKING_ACCOUNTS) * OPENING_BALANCE, "{snapshot:?}");

    let mut due_to_checking = Vec::from_iter(opening(CHECKING_ACCOUNTS));
    // What each savings account has paid, less what the one before it has.
    let mut steps = vec![0; SAVINGS_ACCOUNTS as usize + 1];
    for transfer in ledger.iter().map(|(id, _)| Transfer::with_id(*id)) {
        due_to_checking[transfer.to as usize].1 += transfer.sum();
        steps[transfer.from.start as usize] += transfer.amount;
        steps[transfer.from.end as usize] -= transfer.amount;
    }
    let mut paid = 0;
    let due_to_savings = opening(SAVINGS_ACCOUNTS).zip(steps).map(|((account, balance), step)| {
        paid += step;
        (account, balance - paid)
    });
    assert!(checking == due_to_checking && due_to_savings.eq(savings), "{snapshot:?}");
    ledger.into_iter().map(|(id, _)| id).collect()
}

fn opening(account_count: i64) -> impl Iterator<Item = (i64, i64)> {
    (0..account_count).map(|account| (account, OPENING_BALANCE))
}

fn keep_auditing(path: &Path) -> Result<()> {
    let warehouse = Warehouse::builder().read_only(true).open(path)?;
    loop {
        // It answers for the newest transfer that it saw, as a writer does for its own.
        audit(&warehouse.snapshot()?).last().into_iter().for_each(say);
        sleep(Duration::from_millis(20));
    }
}

#[test]
fn transfers_survive_kills_and_stops() {
    match as_child() {
        Some((number, path)) if (number as usize).is_multiple_of(PROCESSES) => {
            return keep_auditing(&path).unwrap();
        }
        Some((number, path)) => return make_transfers(number, &path).unwrap(),
        None => {}
    }
    let kill_count = std::env::var("SKEP_KILLS").map_or(24, |count| count.parse().unwrap());
    let (directory, warehouse) = on_disk();
    let brief_history = || keyed_table().with_property("skep.history.retention", "0");
    create(&warehouse, "savings", brief_history());
    create(&warehouse, "checking", brief_history().bucketed_by(["k"], 2).unwrap());
    create(&warehouse, "ledger", keyed_table());
    insert(&warehouse, "savings", opening(SAVINGS_ACCOUNTS));
    insert(&warehouse, "checking", opening(CHECKING_ACCOUNTS));
    // With no handle here, the children are at times the last to close and the first to open.
    warehouse.close().unwrap();

    let path = directory.path();
    let (mut random, mut stop_count) = (Generator::new(kill_count as u64), 0);
    let mut children: Vec<_> = (0..PROCESSES).map(|slot| spawn_child(slot as i64, path)).collect();
    let mut acknowledged = BTreeSet::new();
    let check = |warehouse: &Warehouse, acknowledged: &BTreeSet<String>| {
        let ledger = audit(&warehouse.snapshot().unwrap());
        let is_lost = |id: &&String| !ledger.contains(&id.parse().unwrap());
        assert_eq!(acknowledged.iter().find(is_lost), None);
        assert_sound(warehouse);
        ledger.len()
    };
    for kill in 1..=kill_count {
        let (slot, other) = (random.below(PROCESSES), random.below(PROCESSES));
        // Most are killed at work, and the rest perhaps while they open and recover.
        if random.below(4) > 0 {
            acknowledged.insert(children[slot].next_line());
        }
        let is_stopping = random.below(3) == 0;
        sleep(Duration::from_micros(random.below(40_000) as u64));
        if is_stopping {
            children[other].signal(libc::SIGSTOP);
            stop_count += 1;
            // A long stop outlasts a writer's turn.
            sleep(Duration::from_millis(if random.below(50) == 0 { 3000 } else { 60 }));
        }
        let successor = spawn_child((kill * PROCESSES + slot) as i64, path);
        acknowledged.extend(std::mem::replace(&mut children[slot], successor).kill());
        children[other].signal(libc::SIGCONT);
        if kill % 20 == 0 {
            check(&Warehouse::builder().read_only(true).open(path).unwrap(), &acknowledged);
        }
    }
    acknowledged.extend(children.into_iter().flat_map(ChildTest::kill));

    reopen(path).close().unwrap();
    let warehouse = reopen(path);
    let committed = check(&warehouse, &acknowledged);
    assert!(warehouse.transactions().unwrap().is_empty() && acknowledged.len() >= kill_count / 4);
    println!(
        "{kill_count} kills, {stop_count} stops, {} acknowledged of {committed} transfers",
        acknowledged.len()
    );
}
