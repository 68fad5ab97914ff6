//! HiveQL's queries and expressions, as a dialect of `sqlparser`.

use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::{
    Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_IDENTIFIER,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use skep::Type;

use super::ast::{BinaryOperator, CastKind, Expr, Interval, UnaryOperator};
use super::build::{call, cast, string};
use super::types::data_type;
use super::words::{Parsed, Words};

/// The longest run like `a + b + c`. It is read in a loop, so the recursion limit misses it.
const MAX_CHAIN: usize = 200;
/// The most terms of one AND or OR. They form a balanced tree, so this is not a matter of depth.
const MAX_TERMS: usize = 4096;

#[derive(Debug)]
pub(super) struct HiveQl;

macro_rules! switch_on {
    ($($feature:ident)*) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for HiveQl {
    switch_on! {
        supports_string_literal_backslash_escape supports_filter_during_aggregation
        supports_group_by_expr supports_group_by_with_modifier supports_bang_not_operator
        supports_table_sample_before_alias supports_table_versioning supports_limit_comma
        supports_window_function_null_treatment_arg supports_window_clause_named_window_reference
        supports_select_wildcard_except supports_select_wildcard_exclude
        supports_select_wildcard_replace supports_values_as_table_factor
        supports_dollar_placeholder supports_from_first_select supports_bitwise_shift_operators
        supports_parens_around_table_factor supports_order_by_all
        supports_select_item_multi_column_alias
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    /// A word that is not reserved becomes a name when its expression fails, which hides the cause.
    fn is_reserved_for_identifier(&self, word: Keyword) -> bool {
        matches!(word, Keyword::NOT | Keyword::CASE) || RESERVED_FOR_IDENTIFIER.contains(&word)
    }

    fn is_column_alias(&self, keyword: &Keyword, _: &mut Parser) -> bool {
        *keyword != Keyword::INSERT && !RESERVED_FOR_COLUMN_ALIAS.contains(keyword)
    }

    fn is_table_factor_alias(&self, explicit: bool, word: &Keyword, parser: &mut Parser) -> bool {
        let continues = matches!(word, Keyword::INSERT | Keyword::OVERWRITE | Keyword::TO);
        explicit || !continues && self.is_table_alias(word, parser)
    }

    /// Hive has `^` above `*`, and `||` below `+`.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        match parser.peek_token_ref().token {
            Token::Caret => Some(Ok(self.prec_value(Precedence::AtTz))),
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus) - 1)),
            _ => None,
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        if let Some(interval) = bare_interval(parser) {
            return Some(interval);
        }
        let [first, second] = parser.peek_tokens_ref();
        let word = match &first.token {
            Token::Number(text, long) => {
                let number = typed_number(text, *long)?;
                parser.advance_token();
                return Some(number);
            }
            // The least value of a type has no opposite.
            Token::Minus
                if let Token::Number(text, long) = &second.token
                    && let Some(number) = typed_number(&format!("-{text}"), *long) =>
            {
                (0..2).for_each(|_| parser.advance_token());
                return Some(number);
            }
            sign @ (Token::Minus | Token::Tilde) => {
                let op = if *sign == Token::Minus {
                    UnaryOperator::Minus
                } else {
                    UnaryOperator::BitwiseNot
                };
                parser.advance_token();
                let operand = parser.parse_subexpr(self.prec_value(Precedence::AtTz));
                return Some(operand.map(|expr| Expr::UnaryOp { op, expr: Box::new(expr) }));
            }
            Token::Word(word) => word.keyword,
            _ => return None,
        };
        match (word, &second.token) {
            // `SELECT a, FROM t` must not ask for a column called `FROM`.
            (Keyword::FROM | Keyword::WHERE | Keyword::SELECT, _) => {
                Some(parser.wanted("an expression"))
            }
            (Keyword::CAST, Token::LParen) => Some(cast_call(parser, CastKind::Cast)),
            (Keyword::TRY_CAST, Token::LParen) => Some(cast_call(parser, CastKind::TryCast)),
            (_, Token::LParen) if parser.at("TRANSFORM") => {
                Some(parser.wanted("an expression, as TRANSFORM is not supported"))
            }
            (Keyword::TRIM, Token::LParen) => trim_spaces(parser),
            (Keyword::ARRAY | Keyword::STRUCT, Token::LParen) => {
                let name = parser.parse_object_name(false);
                Some(name.and_then(|name| parser.parse_function(name)))
            }
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, level: u8) -> Option<Parsed<Expr>> {
        if std::iter::successors(Some(left), |expr| left_operand(expr)).count() > MAX_CHAIN {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        if parser.at("AND") {
            return Some(terms(parser, left, "AND", BinaryOperator::And, level));
        }
        if parser.at("OR") {
            return Some(terms(parser, left, "OR", BinaryOperator::Or, level));
        }
        if parser.eat("DIV") {
            let right = parser.parse_subexpr(self.prec_value(Precedence::MulDivModOp));
            return Some(right.map(|right| Expr::BinaryOp {
                left: Box::new(left.clone()),
                op: BinaryOperator::MyIntegerDivide,
                right: Box::new(right),
            }));
        }
        let is_cast = parser.consume_token(&Token::DoubleColon);
        is_cast.then(|| Ok(cast(CastKind::Cast, left.clone(), &data_type(parser)?)))
    }
}

/// The `3 days` of `day + 3 days`, whose unit would otherwise be taken for an alias.
fn bare_interval(parser: &mut Parser) -> Option<Parsed<Expr>> {
    const UNITS: [&str; 7] = ["year", "month", "week", "day", "hour", "minute", "second"];
    let [amount, Token::Word(unit)] = parser.peek_tokens_ref().map(|next| &next.token) else {
        return None;
    };
    let is_one = matches!(parser.get_current_token().token, Token::Plus | Token::Minus)
        && !matches!(&parser.get_previous_token().token, Token::Word(word) if word.keyword == Keyword::INTERVAL)
        && matches!(amount, Token::Number(..) | Token::SingleQuotedString(_))
        && unit.quote_style.is_none()
        && UNITS.contains(&unit.value.to_lowercase().trim_end_matches('s'));
    is_one.then(|| {
        let value = Box::new(Expr::Value(parser.parse_value()?));
        Ok(Expr::Interval(Interval {
            value,
            leading_field: Some(parser.parse_date_time_field()?),
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        }))
    })
}

/// `TRIM(LEADING FROM x)`, which names no characters.
fn trim_spaces(parser: &mut Parser) -> Option<Parsed<Expr>> {
    matches!(&parser.peek_nth_token_ref(3).token, Token::Word(word) if word.keyword == Keyword::FROM)
        .then_some(())?;
    let Token::Word(side) = &parser.peek_nth_token_ref(2).token else { return None };
    let name = match side.keyword {
        Keyword::LEADING => "ltrim",
        Keyword::TRAILING => "rtrim",
        Keyword::BOTH => "trim",
        _ => return None,
    };
    (0..4).for_each(|_| parser.advance_token());
    Some(parser.parse_expr().and_then(|text| {
        parser.expect_token(&Token::RParen)?;
        Ok(call(name, [text]))
    }))
}

fn left_operand(expr: &Expr) -> Option<&Expr> {
    use Expr::*;
    match expr {
        BinaryOp { left, .. } | AnyOp { left, .. } | AllOp { left, .. } => Some(left),
        IsNull(expr) | IsNotNull(expr) | IsTrue(expr) | IsNotTrue(expr) | IsFalse(expr) => {
            Some(expr)
        }
        IsNotFalse(expr) | IsUnknown(expr) | IsNotUnknown(expr) | Nested(expr) => Some(expr),
        IsDistinctFrom(expr, _) | IsNotDistinctFrom(expr, _) => Some(expr),
        IsNormalized { expr, .. } | IsJson { expr, .. } | Between { expr, .. } => Some(expr),
        InList { expr, .. } | InSubquery { expr, .. } | InUnnest { expr, .. } => Some(expr),
        Like { expr, .. } | ILike { expr, .. } | RLike { expr, .. } => Some(expr),
        SimilarTo { expr, .. } | Cast { expr, .. } | UnaryOp { expr, .. } => Some(expr),
        AtTimeZone { timestamp: expr, .. } | JsonAccess { value: expr, .. } => Some(expr),
        MemberOf(member) => Some(&member.value),
        _ => None,
    }
}

/// Reads a whole run of AND or of OR, which programs write by the thousand, into a shallow tree.
fn terms(
    parser: &mut Parser,
    first: &Expr,
    word: &str,
    op: BinaryOperator,
    level: u8,
) -> Parsed<Expr> {
    fn balance(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
        if terms.len() == 1 {
            return terms.remove(0);
        }
        let right = Box::new(balance(terms.split_off(terms.len().div_ceil(2)), op));
        Expr::BinaryOp { left: Box::new(balance(terms, op)), op: op.clone(), right }
    }
    let mut terms = vec![first.clone()];
    while parser.eat(word) {
        if terms.len() == MAX_TERMS {
            return parser
                .wanted(&format!("at most {MAX_TERMS} terms of {word}; use IN or a join"));
        }
        terms.push(parser.parse_subexpr(level)?);
    }
    Ok(balance(terms, &op))
}

fn cast_call(parser: &mut Parser, kind: CastKind) -> Parsed<Expr> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let value = parser.parse_expr()?;
    parser.need("AS")?;
    let to = data_type(parser)?;
    parser.expect_token(&Token::RParen)?;
    Ok(cast(kind, value, &to))
}

/// The type that a suffix gives a number. `Some(None)` leaves it a decimal of its own size.
pub(super) fn number_type(suffix: &str) -> Option<Option<Type>> {
    Some(match suffix.to_ascii_uppercase().as_str() {
        "Y" => Some(Type::TinyInt),
        "S" => Some(Type::SmallInt),
        "L" => Some(Type::BigInt),
        "F" => Some(Type::Float),
        "D" => Some(Type::Double),
        "BD" => None,
        _ => return None,
    })
}

/// A number that has a suffix or an exponent, or too many digits for a decimal.
fn typed_number(text: &str, long: bool) -> Option<Parsed<Expr>> {
    const DECIMAL_DIGITS: usize = 38;
    let digits = text.trim_end_matches(char::is_alphabetic);
    let to = match number_type(&text[digits.len()..]) {
        Some(Some(to)) => to,
        Some(None) => {
            let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            let precision = digits.bytes().filter(u8::is_ascii_digit).count();
            Type::Decimal(precision.min(DECIMAL_DIGITS) as u8, scale.min(DECIMAL_DIGITS) as u8)
        }
        None if long => Type::BigInt,
        None if digits.contains(['e', 'E']) => Type::Double,
        None if digits.contains('.')
            && digits.trim_start_matches(['-', '0']).len() > DECIMAL_DIGITS + 1 =>
        {
            Type::Double
        }
        None => return None,
    };
    Some(Ok(cast(CastKind::Cast, string(digits), &to)))
}
