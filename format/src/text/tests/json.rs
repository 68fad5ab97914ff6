use super::*;

fn read_json(text: &str) -> Result<(String, Vec<String>)> {
    let pool = Pool::new(2);
    let json = JsonFiles::infer(vec![file(text)], &pool)?;
    let splits = json.splits(0, &Vec::from_iter(0..json.fields().len()), &pool);
    let rows =
        shown(&splits.into_iter().flat_map(|split| split.read()).collect::<Result<Vec<_>>>()?);
    assert_eq!(rows.len() as u64, json.row_count(0));
    Ok((json.fields().iter().map(Field::to_string).collect::<Vec<_>>().join(" "), rows))
}

#[test]
fn lines_and_arrays_give_the_same_rows() {
    let row = r#"{"id": 1, "tags": ["a}", "\"\u00e9"], "at": {"x": 1.5, "on": "2024-01-02"}}"#;
    let last = r#"{"At":null,"ID":18446744073709551615,"tags":[],"new":true}"#;
    let rows = [vec![row; 30], vec![last]].concat();
    let pretty = format!("\u{feff}[\r\n{}\r\n]\r\n", rows.join(",\n").replace(", ", ",\n  "));
    for text in [rows.join("\n"), rows.concat(), pretty] {
        let (schema, rows) = read_json(&text).unwrap();
        assert_eq!(
            schema,
            "id:decimal(38,0) tags:array<string> at:struct<x:double,on:date> new:boolean"
        );
        assert_eq!(
            rows[29..],
            ["1|[a}, \"é]|{x: 1.5, on: 2024-01-02}|∅", "18446744073709551615|[]|∅|true"]
        );
    }
}

#[test]
fn odd_values_lose_nothing() {
    let (schema, rows) =
        read_json(r#"{"a":1,"b":"NaN","c":"7","d":{"k":1,"K":2}} {"a":[2],"b":2.5,"c":"","d":{}}"#)
            .unwrap();
    assert_eq!(schema, "a:string b:double c:string d:map<string,bigint>");
    assert_eq!(rows, ["1|NaN|7|{k: 1, K: 2}", "[2]|2.5||{}"]);
    let counts: String = (0..300).map(|key| format!("{{\"m\":{{\"k{key}\":{key}}}}}\n")).collect();
    assert_eq!(read_json(&counts).unwrap().0, "m:map<string,bigint>");
}

#[test]
fn wrong_json_is_refused_at_its_line() {
    let good = "{\"a\": 1}\n".repeat(100);
    assert_refused(
        read_json(&format!("{good}{{\"a\":\n tru}}\n{good}")),
        &["line 102", "not valid JSON"],
    );
    assert_refused(read_json(&format!("{good}{{\"a\": 1")), &["line 101", "not valid JSON"]);
    assert_refused(read_json(&format!("{good}7")), &["line 101", "not a JSON object"]);
    assert_refused(read_json(r#"[{"a": 1},"#), &["cut short"]);
    assert_refused(read_json(r#"{"a": 1, "A": 2}"#), &["twice"]);
    assert_refused(read_json(r#"{"a": "\ud800"}"#), &["not Unicode"]);
    assert_refused(
        read_json(&format!("{{\"a\":{}{}}}", "[".repeat(9999), "]".repeat(9999))),
        &["too deeply"],
    );
    assert_refused(read_json("[]"), &["no keys"]);
}
