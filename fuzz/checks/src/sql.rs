//! A script of HiveQL. All of it is parsed, and what can neither name a file nor ask for endless
//! work is run on a warehouse in memory, in a transaction that is rolled back.

use std::cell::LazyCell;
use std::fs;
use std::path::Path;

use skep::Warehouse;
use skep_sql::{Session, SqlError, is_complete, parse_type, split};

const TABLES: &str =
    "CREATE TABLE t (id BIGINT PRIMARY KEY, a INT, b STRING) CLUSTERED BY (id) INTO 2 BUCKETS;
    CREATE TABLE p (a INT, s STRUCT<x:INT>, tags ARRAY<STRING>) PARTITIONED BY (y INT);
    INSERT INTO t VALUES (1, 2, 'b'); INSERT INTO p (a, y) VALUES (1, 1);
    CREATE VIEW v AS SELECT a FROM t; SET hivevar:x=it's";

const RUN: [&str; 7] = ["create", "alter", "drop", "truncate", "show", "describe", "msck"];
/// The planner gets these, as EXPLAIN's.
const PLANNED: [&str; 8] =
    ["select", "with", "from", "values", "insert", "update", "delete", "merge"];
const NAMES_FILES: [&str; 7] = ["/", "\\", "..", "location", "directory", "read_", "temporary"];
const MAKES_ROWS_OR_TEXT: [&str; 9] =
    ["range", "series", "sequence", "recursive", "repeat", "pad", "space", "resize", "replace("];

struct Sessions {
    /// Its warehouse is closed, so a statement gets no further than the parser.
    parsing: Session,
    running: Session,
}

thread_local! {
    static SESSIONS: LazyCell<&'static Sessions> = LazyCell::new(|| {
        let builder = Warehouse::builder().threads(1).manual_maintenance(true);
        let session = || Session::new(builder.clone().in_memory().unwrap());
        let (parsing, mut running) = (session(), session());
        parsing.warehouse().close().unwrap();
        running.execute_script(TABLES).unwrap();
        Box::leak(Box::new(Sessions { parsing, running }))
    });
}

/// Any text gives rows or an error. A type reads back as it is printed, and so does a table.
pub fn check(bytes: &[u8]) -> bool {
    let Ok(script) = str::from_utf8(bytes) else { return false };
    if let Ok(data_type) = parse_type(script) {
        assert_eq!(parse_type(&data_type.to_string()).unwrap(), data_type);
    }
    is_complete(script);
    let (mut parsing, mut running) =
        SESSIONS.with(|both| (both.parsing.fork(), both.running.fork()));
    let _ = running.substitute(script);
    running.execute("BEGIN").unwrap();
    for statement in split(script).take(3) {
        let text = statement.text.to_lowercase();
        let first_word = text.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let is_harmless =
            !NAMES_FILES.iter().chain(&MAKES_ROWS_OR_TEXT).any(|word| text.contains(word))
                && !text.as_bytes().windows(5).any(|five| five.iter().all(u8::is_ascii_digit));
        let outcome = match is_harmless {
            true if RUN.contains(&first_word) => running.query(statement),
            true if PLANNED.contains(&first_word) => {
                running.query(&format!("EXPLAIN {}", statement.text))
            }
            _ => parsing.query(statement),
        };
        match outcome {
            Ok(_) if matches!(first_word, "create" | "alter") => check_definitions(&mut running),
            Ok(_) => {}
            Err(SqlError { error, .. }) => {
                assert!(!error.to_string().contains("hit a bug"), "{error}")
            }
        }
    }
    true
}

/// What SHOW CREATE TABLE prints makes the same table again.
fn check_definitions(session: &mut Session) {
    let shown = |session: &mut Session, name: &str| {
        let batches = session.query(&format!("SHOW CREATE TABLE {name}")).unwrap();
        let cells = skep::spell_batch(&batches[0]).unwrap();
        Vec::from_iter(cells[0].iter().flatten()).join("\n")
    };
    let tables = session.snapshot().and_then(|snapshot| snapshot.tables("default")).unwrap();
    for table in tables.iter().filter(|table| table.definition().is_transactional()) {
        let name = skep_sql::quote_name(&table.name().table);
        let definition = shown(session, &name);
        session.execute_script(&format!("DROP TABLE {name};\n{definition}")).unwrap();
        assert_eq!(shown(session, &name), definition);
    }
}

/// The statements of the SQL tests, and types.
pub fn seeds() -> Vec<Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../sql/tests/scripts");
    let mut paths: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut seeds =
        vec!["map<char(3),struct<`a b`:array<int unsigned,2>,c:uniontype<time(9)>>>".into()];
    for script in paths.iter().filter_map(|path| fs::read_to_string(path).ok()) {
        for record in script.split("\n\n") {
            let lines = record
                .lines()
                .skip_while(|line| !line.starts_with("statement") && !line.starts_with("query"));
            let sql = Vec::from_iter(lines.skip(1).take_while(|line| *line != "----")).join("\n");
            seeds.extend(split(&sql).map(|statement| statement.text.as_bytes().to_vec()));
        }
    }
    seeds
}
