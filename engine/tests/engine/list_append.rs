//! Checks histories of list appends for dependency cycles, in the manner of Elle.
//!
//! Each transaction reads some lists and appends its own id to others. A list's final value then gives
//! the order of its writers, and each read shows which of them it came after and which before.

use std::collections::{BTreeMap, BTreeSet};

use skep::arrow::array::{AsArray, record_batch};
use skep::*;
use skep_types::testing::Generator;

use crate::support::*;

const LISTS: usize = 6;

/// What a committed transaction saw of one list, and whether it then appended to it.
#[derive(Debug)]
struct Observation {
    transaction: u32,
    list: i64,
    seen: Vec<u32>,
    appended: bool,
}

fn parse_list(text: &str) -> Vec<u32> {
    text.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

fn read_list(snapshot: &Snapshot, list: i64) -> Result<String> {
    let row = snapshot
        .table("lists")?
        .scan()
        .columns(["items"])
        .filter(col("k").eq(list))
        .run()?
        .concat()?;
    assert!(row.num_rows() <= 1, "list {list} has two rows");
    Ok(row.column(0).as_string::<i32>().iter().flatten().collect())
}

fn run_client(warehouse: &Warehouse, number: i64, isolation: Isolation) {
    let mut random = Generator::new(number as u64);
    for transaction in (1..=60).map(|n| number as u32 * 1000 + n) {
        let mut txn =
            warehouse.begin_with(TransactionOptions { isolation, ..Default::default() }).unwrap();
        let (first, mut lines) = (random.below(LISTS), Vec::new());
        for (step, list) in (first..first + 3).map(|list| (list % LISTS) as i64).enumerate() {
            let (seen, appends) = (
                read_list(&txn.snapshot(), list).unwrap(),
                step == transaction as usize % 3 || random.below(4) == 0,
            );
            if appends {
                let items = format!("{seen} {transaction}");
                txn.table("lists")
                    .unwrap()
                    .upsert(record_batch!(("k", Int64, [list]), ("items", Utf8, [items])).unwrap())
                    .unwrap();
            }
            lines.push(format!("{transaction},{list},{appends},{seen}"));
        }
        match txn.commit() {
            Ok(_) => lines.into_iter().for_each(say),
            Err(error) => assert!(matches!(error, Error::Conflict { .. }), "{error}"),
        }
    }
}

type Edges = BTreeSet<(u32, u32)>;

/// The anomaly that a history shows, if any. Snapshot isolation allows a cycle only if two of its
/// anti-dependencies follow each other.
fn anomaly(
    history: &[Observation],
    lists: &BTreeMap<i64, Vec<u32>>,
    isolation: Isolation,
) -> Option<String> {
    let (mut dependencies, mut anti_dependencies) = (Edges::new(), Edges::new());
    for (list, order) in lists {
        let writers: BTreeSet<_> = history
            .iter()
            .filter(|seen| seen.appended && seen.list == *list)
            .map(|seen| seen.transaction)
            .collect();
        if order.len() != writers.len() || order.iter().any(|id| !writers.contains(id)) {
            return Some(format!(
                "list {list} lost a committed append, or has one that was not committed"
            ));
        }
        dependencies.extend(order.array_windows().map(|[a, b]| (*a, *b)));
    }
    for Observation { transaction, list, seen, .. } in history {
        let Some(later) = lists[list].strip_prefix(&seen[..]) else {
            return Some(format!("{transaction} read a value that list {list} never had"));
        };
        dependencies.extend(seen.last().map(|writer| (*writer, *transaction)));
        anti_dependencies.extend(
            later.first().filter(|next| *next != transaction).map(|next| (*transaction, *next)),
        );
    }
    let mut edges = dependencies.clone();
    match isolation {
        Isolation::Serializable => edges.extend(anti_dependencies),
        Isolation::Snapshot => {
            for (from, reader) in dependencies {
                edges.extend(
                    anti_dependencies
                        .range((reader, 0)..=(reader, u32::MAX))
                        .map(|(_, to)| (from, *to)),
                );
            }
        }
    }
    // Edges from transactions that nothing precedes are removed until none is left, or only cycles are.
    loop {
        let (targets, count): (BTreeSet<_>, _) =
            (edges.iter().map(|(_, to)| *to).collect(), edges.len());
        edges.retain(|(from, _)| targets.contains(from));
        if edges.len() == count {
            return edges.first().map(|(from, _)| format!("a dependency cycle leads to {from}"));
        }
    }
}

fn check(isolation: Isolation) {
    if let Some((number, path)) = as_child() {
        return run_client(&Warehouse::open(path).unwrap(), number, isolation);
    }
    let (directory, warehouse) = on_disk();
    let columns = [Column::new("k", Type::BigInt), Column::new("items", Type::String)];
    create(&warehouse, "lists", TableDefinition::new(columns).with_primary_key(["k"]).unwrap());
    let parse = |line: String| {
        let [transaction, list, appended, seen] = line.split(',').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        Observation {
            transaction: transaction.parse().unwrap(),
            list: list.parse().unwrap(),
            seen: parse_list(seen),
            appended: appended == "true",
        }
    };
    let history: Vec<_> =
        run_children(4, directory.path()).into_iter().flatten().map(parse).collect();
    let snapshot = warehouse.snapshot().unwrap();
    let lists = (0..LISTS as i64)
        .map(|list| (list, parse_list(&read_list(&snapshot, list).unwrap())))
        .collect();
    assert!(history.len() >= 3 * 60, "only {} observations", history.len());
    assert_eq!(anomaly(&history, &lists, isolation), None);
}

#[test]
fn snapshot_isolation_has_no_cycle_that_it_forbids() {
    check(Isolation::Snapshot);
}

#[test]
fn serializable_has_no_cycle() {
    check(Isolation::Serializable);
}

#[test]
fn the_checker_tells_write_skew_from_read_skew() {
    let saw = |transaction, list, seen: &[u32], appended| Observation {
        transaction,
        list,
        seen: seen.to_vec(),
        appended,
    };
    let write_skew =
        [saw(1, 0, &[], true), saw(1, 1, &[], false), saw(2, 1, &[], true), saw(2, 0, &[], false)];
    let lists = [(0, vec![1]), (1, vec![2])].into();
    assert!(anomaly(&write_skew, &lists, Isolation::Serializable).is_some());
    assert!(anomaly(&write_skew, &lists, Isolation::Snapshot).is_none());

    let read_skew =
        [saw(1, 0, &[], true), saw(1, 1, &[], true), saw(2, 0, &[], false), saw(2, 1, &[1], false)];
    assert!(
        anomaly(&read_skew, &[(0, vec![1]), (1, vec![1])].into(), Isolation::Snapshot).is_some()
    );
}
