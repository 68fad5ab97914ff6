//! Warehouses that earlier releases wrote. `tests/released/make.py` says what they hold.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::{DateTime, TimeDelta, Utc};
use skep::storage::{MemoryFile, ReadFile};
use skep::{CancelToken, Clock, Error, TextLayout, Warehouse, write_text};
use skep_sql::Session;
use tempfile::TempDir;

use crate::answer;

/// Stands still, a number of days after an archive's last commit.
#[derive(Debug)]
struct DaysAfter(DateTime<Utc>, AtomicI64);

impl Clock for DaysAfter {
    fn now(&self) -> DateTime<Utc> {
        self.0 + TimeDelta::days(self.1.load(Ordering::Relaxed))
    }
}

struct Released {
    directory: TempDir,
    clock: Arc<DaysAfter>,
    /// Each query, and the rows that the release gave, sorted.
    answers: Vec<(String, Vec<String>)>,
}

impl Released {
    fn format_1() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/format-1.tar.gz");
        let mut tar = Command::new("tar");
        assert!(tar.arg("-xmzf").arg(archive).current_dir(&directory).status().unwrap().success());

        let mut answers: Vec<(String, Vec<String>)> = Vec::new();
        let lines = std::fs::read_to_string(directory.path().join("answers.jsonl")).unwrap();
        for line in lines.lines() {
            match line.strip_prefix(r#"{"query":"#).and_then(|rest| rest.strip_suffix('}')) {
                Some(query) => answers.push((serde_json::from_str(query).unwrap(), Vec::new())),
                None => answers.last_mut().unwrap().1.push(line.into()),
            }
        }
        answers.iter_mut().for_each(|(_, rows)| rows.sort());
        let clock = Arc::new(DaysAfter("2027-01-02T14:00:00Z".parse().unwrap(), 0.into()));
        Self { directory, clock, answers }
    }

    fn open(&self, read_only: bool) -> Session {
        let builder = Warehouse::builder().manual_maintenance(true).clock(self.clock.clone());
        let path = self.directory.path().join("warehouse");
        Session::new(builder.read_only(read_only).open(path).unwrap())
    }

    /// Verifies the warehouse, and asks the queries that `is_asked` picks.
    #[track_caller]
    fn check(&self, session: &mut Session, is_asked: impl Fn(&str) -> bool) {
        assert_eq!(session.warehouse().verify(CancelToken::default()).unwrap().damage, []);
        assert_eq!(session.warehouse().app_version("loader").unwrap(), Some(7));
        for (query, expected) in self.answers.iter().filter(|(query, _)| is_asked(query)) {
            let batches = session.execute(query).unwrap().rows.unwrap().read().unwrap();
            let out = MemoryFile::default();
            write_text(session.warehouse(), batches, TextLayout::JsonLines, Box::new(out.clone()))
                .unwrap();
            let text = String::from_utf8(out.read_all().unwrap()).unwrap();
            let mut rows: Vec<_> = text.lines().collect();
            rows.sort_unstable();
            assert_eq!(rows, *expected, "{query}");
        }
    }
}

fn reads_history(query: &str) -> bool {
    ["HISTORY", "VERSION AS OF", "table_changes"].iter().any(|words| query.contains(words))
}

#[test]
fn format_1_gives_the_same_answers_through_recovery_compaction_and_expiry() {
    let released = Released::format_1();
    assert_eq!(released.answers.len(), 79);
    released.check(&mut released.open(true), |_| true);

    let mut session = released.open(false);
    for (query, _) in &released.answers {
        if let Some(table) = query.strip_prefix("DESCRIBE HISTORY ") {
            session.execute(&format!("ALTER TABLE {table} COMPACT 'major'")).unwrap();
        }
    }
    session.warehouse().close().unwrap();
    assert!(!released.directory.path().join("warehouse/never").exists());
    let mut session = released.open(false);
    released.check(&mut session, |_| true);

    released.clock.1.store(8, Ordering::Relaxed);
    session.warehouse().maintain().unwrap();
    let expired = session.query("SELECT * FROM Sales.Orders VERSION AS OF 3").unwrap_err();
    assert!(matches!(expired.error, Error::HistoryExpired(_)), "{expired}");
    released.check(&mut session, |query| !reads_history(query) || query.contains("replaced"));
}

#[test]
fn format_1_keeps_its_rules_and_takes_writes() {
    let released = Released::format_1();
    let mut session = released.open(false);
    let order = |values| format!("INSERT INTO Sales.Orders (id, customer, region) VALUES {values}");
    for (statement, refusal) in [
        (order("(2, 'in a run', 'eu')"), "primary key"),
        (order("(72, 'inline', 'eu')"), "primary key"),
        (order("(80, NULL, 'eu')"), "NULL"),
        (order("(80, 'c', 'a/b é')"), "archived"),
        ("INSERT INTO ascending VALUES (3000, 0)".into(), "primary key"),
        ("INSERT INTO every_key SELECT * FROM every_key".into(), "primary key"),
    ] {
        let error = session.execute(&statement).unwrap_err().to_string();
        assert!(error.contains(refusal), "{statement}: {error}");
    }

    let script = "INSERT OR REPLACE INTO ascending SELECT value * 3, 9 FROM range(5000);
        UPDATE changing SET b = 'later' WHERE renamed = 1;
        INSERT INTO types_zlib SELECT * FROM types_zstd;
        INSERT INTO plain_text VALUES (3, array('c'), 'x');
        INSERT INTO plain_parquet VALUES (2, 'two')";
    session.execute_script(script).unwrap();
    session.execute(&order("(9, 'was deleted', 'eu')")).unwrap();
    for _ in 0..2 {
        for (query, expected) in [
            ("SELECT id, total FROM Sales.Orders WHERE customer = 'was deleted'", "9 1.50"),
            ("SELECT count(*), count(if(v = 9, 1, NULL)) FROM ascending", "7773 5000"),
            ("SELECT added, b FROM changing WHERE renamed = 1", "42 later"),
            ("SELECT count(*), count(a_end_of_1969) FROM types_zlib", "123 82"),
            ("SELECT sum(k) FROM plain_text", "6"),
            ("SELECT w FROM plain_parquet ORDER BY k", "one / two"),
        ] {
            assert_eq!(answer(&mut session, query), expected);
        }
        released.check(&mut session, |query| query.contains("VERSION AS OF"));
        let compact =
            "ALTER TABLE ascending COMPACT 'major'; ALTER TABLE Sales.Orders COMPACT 'minor'";
        session.execute_script(compact).unwrap();
        session.warehouse().close().unwrap();
        session = released.open(false);
    }
}
