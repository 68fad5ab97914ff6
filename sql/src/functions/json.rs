//! `get_json_object`.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::Expr;
use serde_json::Value;

use super::kernel::kernel;
use super::{Call, Recipe};

pub(super) const RECIPES: &[(&str, Recipe)] = &[("get_json_object", get_json_object)];

enum Step<'a> {
    Key(&'a str),
    Index(usize),
    Every,
}

fn get_json_object(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    Ok(kernel("get_json_object", DataType::Utf8, [call.text(0), call.text(1)], |arguments| {
        let rows = arguments[0].as_string::<i32>().iter().zip(arguments[1].as_string::<i32>());
        let found = rows.map(|(text, path)| {
            let Some((text, path)) = text.zip(path) else { return Ok(None) };
            let steps = steps(path).ok_or_else(|| {
                exec_datafusion_err!("'{path}' is not a JSON path like '$.a[0].b'")
            })?;
            Ok(serde_json::from_str(text).ok().and_then(|document| select(&document, &steps)))
        });
        Ok(Arc::new(found.collect::<Result<StringArray>>()?))
    }))
}

fn steps(path: &str) -> Option<Vec<Step<'_>>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let step;
        (step, rest) = match rest.strip_prefix('.') {
            Some(keyed) => {
                let (key, rest) = keyed.split_at(keyed.find(['.', '[']).unwrap_or(keyed.len()));
                (Step::Key(key), rest)
            }
            None => match rest.strip_prefix('[')?.split_once(']')? {
                ("*", rest) => (Step::Every, rest),
                (key, rest) if key.starts_with('\'') => (Step::Key(key.trim_matches('\'')), rest),
                (index, rest) => (Step::Index(index.parse().ok()?), rest),
            },
        };
        steps.push(step);
    }
    Some(steps)
}

/// The text of the one match, or a JSON array of several.
fn select(document: &Value, steps: &[Step]) -> Option<String> {
    let mut matches = vec![document];
    for step in steps {
        let children = matches.into_iter().flat_map(|value| match (step, value) {
            (Step::Every, Value::Array(items)) => items.iter().collect(),
            (Step::Key(key), Value::Array(items)) => {
                items.iter().filter_map(|item| item.get(key)).collect()
            }
            (Step::Key(key), _) => Vec::from_iter(value.get(key)),
            (Step::Index(index), _) => Vec::from_iter(value.get(index)),
            (Step::Every, _) => Vec::new(),
        });
        matches = children.collect();
    }
    match matches[..] {
        [] | [Value::Null] => None,
        [Value::String(text)] => Some(text.clone()),
        [one] => Some(one.to_string()),
        _ => serde_json::to_string(&matches).ok(),
    }
}
