//! `get_json_object`. It cuts values out of the text, so they keep their digits and key order.

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::Expr;
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::rows::with_pattern;
use super::{Call, Recipe};

pub(super) const RECIPES: &[(&str, Recipe)] = &[("get_json_object", get_json_object)];

enum Step {
    Key(String),
    Index(usize),
    Every,
}

fn get_json_object(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    Ok(with_pattern("get_json_object", [call.text(0), call.text(1)], |row, last| {
        let steps = last.get(row.text(1), |path| {
            steps(path)
                .ok_or_else(|| exec_datafusion_err!("'{path}' is not a JSON path like '$.a[0].b'"))
        })?;
        Ok(select(row.text(0).trim(), steps))
    }))
}

fn steps(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let step;
        (step, rest) = match rest.strip_prefix('.').filter(|keyed| !keyed.starts_with('[')) {
            Some(keyed) => {
                let (key, rest) = keyed.split_at(keyed.find(['.', '[']).unwrap_or(keyed.len()));
                (Step::Key(key.into()), rest)
            }
            None => match rest.trim_start_matches('.').strip_prefix('[')? {
                quoted if quoted.starts_with('\'') => {
                    quoted[1..].split_once("']").map(|(key, rest)| (Step::Key(key.into()), rest))?
                }
                bare => match bare.split_once(']')? {
                    ("*", rest) => (Step::Every, rest),
                    (index, rest) => (Step::Index(index.parse().ok()?), rest),
                },
            },
        };
        steps.push(step);
    }
    Some(steps)
}

/// The items of a well-formed array, or the keys and values of an object in turn.
fn parts(value: &str) -> impl Iterator<Item = &str> {
    let mut rest = &value[1..];
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([',', ':', ' ', '\t', '\n', '\r']);
        let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let part;
        (part, rest) = rest.split_at(values.byte_offset());
        Some(part)
    })
}

fn member<'a>(value: &'a str, key: &str) -> Option<&'a str> {
    let mut parts = value.starts_with('{').then(|| parts(value))?;
    let is_key = |quoted: &str| match quoted.contains('\\') {
        true => serde_json::from_str::<String>(quoted).is_ok_and(|own| own == key),
        false => &quoted[1..quoted.len() - 1] == key,
    };
    let members = std::iter::from_fn(|| parts.next().zip(parts.next()));
    members.filter(|(quoted, _)| is_key(quoted)).last().map(|(_, value)| value)
}

/// The text of the one match, or a JSON array of several.
fn select(document: &str, steps: &[Step]) -> Option<String> {
    serde_json::from_str::<IgnoredAny>(document).ok()?;
    let mut matches = vec![document];
    for step in steps {
        let children = matches.into_iter().flat_map(|value| match (step, value.starts_with('[')) {
            (Step::Every, true) => parts(value).collect(),
            (Step::Index(index), true) => Vec::from_iter(parts(value).nth(*index)),
            (Step::Key(key), true) => parts(value).filter_map(|item| member(item, key)).collect(),
            (Step::Key(key), false) => Vec::from_iter(member(value, key)),
            _ => Vec::new(),
        });
        matches = children.collect();
    }
    match matches[..] {
        [] | ["null"] => None,
        [text] if text.starts_with('"') => serde_json::from_str(text).ok(),
        [one] => Some(compact(one)),
        _ => Some(compact(&format!("[{}]", matches.join(",")))),
    }
}

/// Without the white space between values.
fn compact(json: &str) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_kept = |character: &char| {
        is_quoted ^= *character == '"' && !is_escaped;
        is_escaped = *character == '\\' && !is_escaped;
        is_quoted || !character.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}
