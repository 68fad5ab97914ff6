//! Turns the syntax of expressions into calls, which recipes then plan by HiveQL's rules.

use skep::{Error, Precision, Type, fold_name};

use super::operators::TYPED;
use super::prepare::{number, refuse, take};
use crate::error::SqlResult;
use crate::functions::{self, ADAPTED};
use crate::syntax::ast::*;
use crate::syntax::{self, call, parse_type, string};

/// Before the expression's parts are visited.
pub(super) fn to_call(expr: &mut Expr) -> SqlResult<()> {
    *expr = match take(expr) {
        Expr::Cast { kind, expr, data_type, .. } => {
            let name = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) {
                "#try_cast"
            } else {
                "#cast"
            };
            call(name, [*expr, string(data_type.to_string())])
        }
        Expr::TypedString(TypedString { data_type, value, .. }) => {
            let mut to = parse_type(&data_type.to_string()).map_err(|error| error.error)?;
            if to == Type::TIMESTAMP && syntax::has_nanoseconds(&value.to_string()) {
                to = Type::Timestamp(Precision::Nanos);
            }
            call("#cast", [Expr::Value(value), string(to.to_string())])
        }
        Expr::Value(ValueWithSpan { value: Value::Placeholder(mark), .. }) => {
            call("#parameter", [string(mark)])
        }
        Expr::RLike { negated, expr, pattern, .. } => match call("rlike", [*expr, *pattern]) {
            test if negated => Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) },
            test => test,
        },
        Expr::UnaryOp { op: UnaryOperator::BangNot, expr } => {
            Expr::UnaryOp { op: UnaryOperator::Not, expr }
        }
        Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => call("bitwise_not", [*expr]),
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("floor", [*expr])
        }
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("ceil", [*expr])
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(field) } => {
            call("#floor", [*expr, string(unit(&field))])
        }
        Expr::Extract { field, expr, .. } => {
            call("#extract", [*expr, string(unit(&field).trim_matches('\''))])
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr }
            if !matches!(*expr, Expr::Value(ValueWithSpan { value: Value::Number(..), .. })) =>
        {
            call("negative", [*expr])
        }
        Expr::Trim { expr, trim_where, trim_what, trim_characters: None } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                _ => "btrim",
            };
            call(name, [*expr].into_iter().chain(trim_what.map(|characters| *characters)))
        }
        Expr::Position { expr, r#in } => call("instr", [*r#in, *expr]),
        Expr::Interval(given) => interval(given)?,
        test @ (Expr::Like { .. } | Expr::ILike { .. }) => like(test),
        Expr::Function(function) if fold_name(&function.name.to_string()) == "map" => {
            Expr::Function(Function { name: Ident::new("#map").into(), ..function })
        }
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let from = substring_from.map_or_else(|| number(1), |from| *from);
            call("substring", [*expr, from].into_iter().chain(substring_for.map(|length| *length)))
        }
        Expr::CompoundFieldAccess { root, mut access_chain } => {
            // The names up to the first subscript may be a table and its column. The rest are fields.
            let mut may_be_column = matches!(*root, Expr::Identifier(_));
            for step in &mut access_chain {
                match step {
                    AccessExpr::Dot(Expr::Identifier(field)) if !may_be_column => {
                        *step = AccessExpr::Dot(string(&field.value))
                    }
                    AccessExpr::Dot(_) => {}
                    AccessExpr::Subscript(_) => may_be_column = false,
                }
            }
            Expr::CompoundFieldAccess { root, access_chain }
        }
        Expr::Collate { .. } => {
            return refuse("COLLATE", "text compares by code point; use lower()");
        }
        Expr::Convert { .. } => return refuse("CONVERT", "use CAST"),
        other => other,
    };
    Ok(())
}

/// After its parts are visited, wraps an expression whose type or meaning is not yet final.
pub(super) fn wrap(expr: &mut Expr) {
    match expr {
        Expr::Case { .. } | Expr::Subquery(_) => *expr = call(TYPED, [take(expr)]),
        Expr::Function(function)
            if function.over.is_some()
                || functions::aggregate(&function.name.to_string()).is_some() =>
        {
            *expr = call(ADAPTED, [take(expr)]);
        }
        // Here a subquery stands for all of its rows.
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
            if let Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(rows))]) =
                arguments_of(right, TYPED)
            {
                **right = take(rows);
            }
        }
        _ => {}
    }
}

fn arguments_of<'a>(expr: &'a mut Expr, wanted: &str) -> Option<&'a mut [FunctionArg]> {
    match expr {
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if fold_name(&name.to_string()) == wanted =>
        {
            Some(&mut list.args)
        }
        _ => None,
    }
}

/// LIKE takes any value as its text, and ANY or ALL of several patterns.
fn like(mut test: Expr) -> Expr {
    let (Expr::Like { any, expr, pattern, .. } | Expr::ILike { any, expr, pattern, .. }) =
        &mut test
    else {
        return test;
    };
    if arguments_of(expr, "#text").is_none() {
        **expr = call("#text", [take(expr)]);
    }
    let (op, patterns) = match (std::mem::take(any), &mut **pattern) {
        (true, Expr::Tuple(patterns)) => (BinaryOperator::Or, std::mem::take(patterns)),
        (false, all) => {
            let Some(patterns) = arguments_of(all, "all") else { return test };
            let patterns = patterns.iter_mut().filter_map(|pattern| match pattern {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(pattern)) => Some(take(pattern)),
                _ => None,
            });
            (BinaryOperator::And, patterns.collect())
        }
        _ => return test,
    };
    let tests = patterns.into_iter().map(|own| {
        let mut test = test.clone();
        if let Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } = &mut test {
            **pattern = own;
        }
        test
    });
    let joined = |left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: op.clone(),
        right: Box::new(right),
    };
    tests.reduce(joined).unwrap_or_else(|| Expr::value(Value::Null))
}

/// DataFusion knows only a literal number of one unit.
fn interval(mut given: Interval) -> SqlResult<Expr> {
    const UNITS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];
    let text = match &*given.value {
        Expr::Value(ValueWithSpan {
            value: Value::SingleQuotedString(text) | Value::Number(text, _),
            ..
        }) => text.trim().to_owned(),
        _ if given.leading_field.is_none() || given.last_field.is_some() => {
            return Err(
                Error::invalid("write the interval as INTERVAL (n) DAY, with one unit").into()
            );
        }
        _ => {
            let count = std::mem::replace(&mut *given.value, number(1));
            return Ok(call("#interval", [count, Expr::Interval(given)]));
        }
    };
    if let Some(last) = given.last_field.take() {
        let position = |field: &DateTimeField| UNITS.iter().position(|own| *own == unit(field));
        let span = given.leading_field.take().as_ref().and_then(position).zip(position(&last));
        let units = span.and_then(|(first, last)| UNITS.get(first..=last)).unwrap_or_default();
        let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
        let amounts: Vec<_> = unsigned.split(['-', ' ', ':']).collect();
        if amounts.len() != units.len() {
            return Err(Error::invalid(format!(
                "'{text}' is not an interval like '1-6' YEAR TO MONTH or '2 03:04:05' DAY TO SECOND"
            ))
            .into());
        }
        let parts =
            amounts.iter().zip(units).map(|(amount, unit)| format!("{sign}{amount} {unit}"));
        *given.value = string(parts.collect::<Vec<_>>().join(" "));
    }
    Ok(Expr::Interval(given))
}

fn unit(field: &DateTimeField) -> String {
    fold_name(&field.to_string())
}
