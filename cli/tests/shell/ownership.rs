//! No statement removes a file that is another table's, whatever path leads to it.

use std::fs;
use std::os::unix::fs::symlink;

use crate::Desk;

const KEPT: &str = "CREATE TABLE kept (a INT) STORED AS TEXTFILE; INSERT INTO kept VALUES (1);
    CREATE EXTERNAL TABLE outside (a INT) LOCATION 'data'; INSERT INTO outside VALUES (2)";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.csv(KEPT);
    desk
}

#[track_caller]
fn assert_intact(desk: &Desk) {
    assert_eq!(desk.csv("SELECT kept.a + outside.a AS n FROM kept, outside"), "n\n3\n");
}

#[test]
fn a_temporary_table_leaves_lasting_ones_alone() {
    let desk = desk();
    for directory in ["data", "warehouse/kept"] {
        let over = format!("CREATE TEMPORARY EXTERNAL TABLE t (a INT) LOCATION '{directory}'");
        let overwrite = format!("{over}; INSERT OVERWRITE t VALUES (9)");
        desk.run(&["-e", &overwrite]).failed_with("shares its location");
        let load =
            format!("CREATE TEMPORARY TABLE t (a INT); LOAD DATA INPATH '{directory}' INTO t");
        desk.run(&["-e", &load]).failed_with("cannot be moved");
        desk.csv(&format!(
            "CREATE TEMPORARY TABLE t (a INT) STORED AS TEXTFILE LOCATION '{directory}'; DROP TABLE t"
        ));
        assert_intact(&desk);
    }
    let own = "CREATE TEMPORARY TABLE t STORED AS TEXTFILE AS SELECT 1 a;
        INSERT OVERWRITE t VALUES (2); SELECT * FROM t";
    assert_eq!(desk.csv(own), "a\n2\n");
}

#[test]
fn one_warehouse_leaves_the_tables_of_another_alone() {
    let desk = desk();
    let other = |sql: &str| desk.run(&["-w", "other", "-e", sql]);
    other(
        "CREATE TABLE own (a INT); CREATE EXTERNAL TABLE t (a INT) LOCATION 'warehouse/kept'
         TBLPROPERTIES ('external.table.purge'='true')",
    )
    .succeeded();
    other("INSERT OVERWRITE t VALUES (9)").failed_with("another warehouse");
    other("DROP TABLE t").succeeded();
    other("LOAD DATA INPATH 'warehouse/kept' INTO own").failed_with("another warehouse");
    other("COPY own TO 'warehouse/kept/000000_0' STORED AS CSV OVERWRITE")
        .failed_with("another warehouse");
    assert_intact(&desk);
}

#[test]
fn links_are_read_but_never_removed_through() {
    let desk = desk();
    desk.csv("CREATE TABLE t (a INT) PARTITIONED BY (p INT) STORED AS TEXTFILE");
    for (target, name) in [("data", "p=1"), ("warehouse/kept", "p=2"), ("warehouse/_skep", "p=3")] {
        symlink(desk.path(target), desk.path("warehouse/t").join(name)).unwrap();
    }
    assert_eq!(desk.csv("MSCK REPAIR TABLE t; SELECT sum(a) AS n FROM t WHERE p < 3"), "n\n3\n");
    desk.run(&["-e", "SELECT * FROM t"]).failed_with("the warehouse's own file");
    desk.run(&["-e", "TRUNCATE TABLE t"]).failed_with("behind a link");
    desk.csv("ALTER TABLE t DROP PARTITION (p=1); DROP TABLE t");
    assert_intact(&desk);
}

#[test]
fn a_load_that_fails_or_is_rolled_back_moves_nothing() {
    let desk = desk();
    fs::create_dir(desk.path("incoming")).unwrap();
    desk.write("incoming/good", "5\n");
    desk.csv("BEGIN; LOAD DATA INPATH 'incoming' OVERWRITE INTO kept; ROLLBACK");
    desk.write("incoming/wrong", "x\n");
    desk.run(&["-e", "LOAD DATA INPATH 'incoming' OVERWRITE INTO kept"]).failed_with("line 1");
    assert_eq!(desk.visible("incoming"), ["good", "wrong"]);
    assert_intact(&desk);
}

#[test]
fn a_tilde_is_the_home_directory() {
    let desk = Desk::new();
    let sql = "COPY (SELECT 1 a) TO '~/one.csv'; SELECT * FROM read_csv('~/one.csv')";
    let ran = desk.command(&["-e", sql]).env("HOME", desk.path("home")).output().unwrap();
    assert!(ran.status.success());
    assert_eq!(desk.visible("home"), ["one.csv"]);
}
