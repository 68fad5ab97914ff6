//! Statements that a program puts together.

use skep::arrow::array::{BooleanArray, record_batch};
use skep_sql::{Inputs, Merge, MergeAction, MergeClause, MergeOn, MergeWhen};

use crate::inputs::values;
use crate::{answer, session, shown};

#[test]
fn names_are_data() {
    let mut session = session(
        "CREATE TABLE `a.b``c` (`the Key` INT, `x; y` INT); INSERT INTO `a.b``c` VALUES (1, 10), (2, 20), (3, 30)",
    );
    let name = session.table_name("a.b`c");
    let set = [("x; y".into(), "`x; y` + ?".into())];
    session.update(&name, &set, Some("`the key` = ?"), values([5.into(), 1.into()])).unwrap();
    session.delete(&name, Some("`x; y` = 20"), Inputs::default()).unwrap();
    assert!(session.delete(&name, Some("true; DROP TABLE t"), Inputs::default()).is_err());

    let source = record_batch!(("the key", Int64, [3, 4]), ("x; y", Int64, [33, 44])).unwrap();
    let mut merge = Merge::new(MergeOn::Columns(vec!["the Key".into()]));
    merge.clauses = vec![
        MergeClause {
            when: MergeWhen::Matched,
            condition: Some("source.`x; y` > target.`x; y`".into()),
            action: MergeAction::UpdateAll,
        },
        MergeClause {
            when: MergeWhen::NotMatched,
            condition: None,
            action: MergeAction::InsertAll,
        },
    ];
    let counts =
        session.merge(&name, source.into(), merge, Inputs::default()).unwrap().counts.unwrap();
    assert_eq!((counts.inserted, counts.updated), (1, 1));
    assert_eq!(answer(&mut session, "SELECT * FROM `a.b``c` ORDER BY 1"), "1 15 / 3 33 / 4 44");

    let table = session.snapshot().unwrap().table(&name).unwrap();
    let columns = ["X; Y".into(), "the key".into()];
    for condition in ["`the key` IN (?, 9)", "`the key` * 1 = ?"] {
        let rows =
            session.scan(&table, Some(&columns), Some(condition), values([3.into()])).unwrap();
        assert_eq!(rows.schema().field(1).name(), "the Key");
        assert_eq!(shown(rows.into()), "33 3");
    }
}

#[test]
fn a_batch_predicate_takes_null_for_false() {
    let session = session("");
    let batch = record_batch!(("Op", Utf8, [Some("d"), None, Some("u")])).unwrap();
    let test = session.batch_predicate("op = 'd'").unwrap();
    assert_eq!(test(&batch).unwrap(), BooleanArray::from(vec![true, false, false]));
    let error = session.batch_predicate("opp = 'd'").unwrap()(&batch).unwrap_err();
    assert!(error.to_string().contains("did you mean `op`"), "{error}");
}

#[test]
fn completions_cover_the_current_database() {
    let names = session("CREATE TABLE Prices (close DOUBLE); CREATE TEMPORARY TABLE picks (n INT)")
        .completions();
    assert_eq!(
        (names.tables.join(" "), names.columns.join(" ")),
        ("Prices picks".into(), "close n".into())
    );
    assert!(
        names.functions.contains(&"read_csv".into()) && names.keywords.contains(&"MERGE".into())
    );
}
