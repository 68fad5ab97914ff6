//! Puts the complaints of DataFusion and Arrow in the terms of SQL.

use std::sync::LazyLock;

use datafusion::arrow::datatypes::DataType;
use regex::{Captures, Regex};
use skep::{Error, suggestion};

use crate::functions;
use crate::plan::type_name;

/// A pattern for the whole of a message, and what to say instead.
const REWORDINGS: [(&str, &str); 22] = [
    (
        r#".*column "(.*)" must appear in the GROUP BY.*"#,
        "`$1` must be in GROUP BY, or inside an aggregate such as max",
    ),
    (
        r".*given name and argument types '(.*?)'\..*",
        "there is no $1; check the arguments, or cast them",
    ),
    (
        r"Cannot infer common argument type for comparison operation (.*) (?:[<=>!]+|IS .* FROM) (.*)",
        "a $1 cannot be compared with a $2; cast one side",
    ),
    (
        r"Cannot infer common argument type for logical boolean operation (.*)",
        "there is no $1; each side must be true or false",
    ),
    (
        r"Can not find compatible types to compare (.*) with \[(.*)\]",
        "a $1 cannot be compared with $2; cast one side",
    ),
    (
        r"There isn't a common type to coerce (.*) and (.*) in (\w+) expression",
        "$3 takes text, not a $1 and a $2",
    ),
    (
        r"Unary operator 'NOT' requires a boolean expression, got (.*)",
        "NOT takes true or false, not a $1",
    ),
    (
        r"Cannot create filter with non-boolean predicate .* returning (.*)",
        "a condition is true or false, not a $1; compare it with something",
    ),
    (
        r"Aggregate functions are not allowed in the WHERE clause.*",
        "an aggregate cannot be in WHERE; use HAVING",
    ),
    (
        r"Window function calls are not allowed in (\w+).*",
        "a window function cannot be in $1; use QUALIFY, or a subquery",
    ),
    (
        r"Aggregate function calls cannot be nested.*",
        "an aggregate cannot be inside another; use a subquery",
    ),
    (
        r"Order by column out of bounds, specified: (\d+), max: (\d+)",
        "ORDER BY $1 is past the last column, which is $2",
    ),
    (r"Invalid qualifier (.*)", "there is no table `$1` in FROM"),
    (r"Expected (\w+) to be an integer or null.*", "$1 takes a whole number"),
    (r"(LIMIT|OFFSET) must be >= ?0.*", "$1 cannot be negative"),
    (
        r"(\w+) queries have different number of columns.*",
        "both sides of $1 must have the same number of columns",
    ),
    (
        r"Scalar subquery returned more than one row",
        "a subquery that stands for one value gave several rows",
    ),
    (
        r"(?:Too many columns|Scalar subquery should only return one column).*",
        "the subquery must give one column",
    ),
    (
        r"Correlated scalar subquery .*",
        "a subquery that stands for one value and reads an outer column must be a plain SELECT or one aggregate; write it as a join",
    ),
    (r"Function '(.*)' expected (.*) but received (\d+).*", "$1 takes $2, not $3"),
    (r"Overflow happened on:? (.*)", "arithmetic overflow in $1"),
    (r"named_struct requires .*", "named_struct takes constant names and values in turn"),
];

pub(crate) fn reworded(message: &str) -> Error {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let whole = |(pattern, _): &(&str, _)| Regex::new(&format!("(?s)^(?:{pattern})$"));
        REWORDINGS.iter().map(whole).collect::<Result<_, _>>().expect("the patterns are valid")
    });
    let missing =
        message.split_once("Invalid function '").and_then(|(_, rest)| rest.split_once('\''));
    if let Some((name, _)) = missing {
        return no_function(name);
    }
    let mut known = PATTERNS.iter().zip(REWORDINGS);
    Error::invalid(in_sql_terms(&match known.find(|(pattern, _)| pattern.is_match(message)) {
        Some((pattern, (_, instead))) => pattern.replace(message, instead),
        None => message.into(),
    }))
}

pub(crate) fn no_function(name: &str) -> Error {
    if let Some(remedy) = functions::left_out(name) {
        Error::unsupported(format!("the function {name} is not supported; {remedy}"))
    } else if functions::window(name).is_some() {
        Error::invalid(format!("{name} is a window function; add OVER (ORDER BY …)"))
    } else if functions::scalar(name).is_some() {
        Error::invalid(format!("{name} is not a window function; leave out OVER"))
    } else {
        let hint = suggestion(name, functions::names().iter().map(String::as_str));
        Error::NotFound(format!("there is no function `{name}`{hint}"))
    }
}

/// Respells Arrow's names of types, outside the quotes that hold a user's names and values.
pub(crate) fn in_sql_terms(message: &str) -> String {
    static TYPES: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"U?Int\d+|Float\d+|(?:Large)?(?:Utf8|Binary)(?:View)?|Boolean|Null|Date\d+|Decimal\d+|Timestamp|Time\d+|Duration|Interval|List|Struct|Map";
        let sizes = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)";
        Regex::new(&format!(r"\B'[^']*'|`[^`]*`|\b((?:{name})(?:{sizes})?)(?:Array|Type)?"))
            .expect("the pattern is valid")
    });
    let respell = |found: &Captures| match found.get(1).map(|name| name.as_str()) {
        Some("Decimal128") => "decimal".into(),
        Some(name) if let Ok(own) = name.parse::<DataType>() => type_name(&own),
        _ => found[0].to_owned(),
    };
    let message = TYPES.replace_all(message, respell).into_owned();
    let grammar = [
        ("Can't cast", "cannot cast"),
        ("Cannot cast", "cannot cast"),
        ("a int", "an int"),
        ("a array", "an array"),
    ];
    grammar.iter().fold(format!(" {message}"), |text, (wrong, right)| {
        text.replace(&format!(" {wrong}"), &format!(" {right}"))
    })[1..]
        .into()
}
