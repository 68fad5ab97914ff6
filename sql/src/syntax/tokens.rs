//! Hive's lexical rules, applied to `sqlparser`'s tokens.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};

use super::clauses::respell_clauses;
use super::dialect::{HiveQl, number_type};
use super::words::Parsed;

/// `sqlparser` reads these in a loop, but each adds a level to the tree that it builds.
const MAX_SET_OPERATORS: usize = 1000;
const MAX_JOINS: usize = 256;

/// The tokens of `text`, without blanks and comments. Each `?` is numbered as `$n`, after the
/// `question_marks` seen so far.
pub(super) fn tokenize(text: &str, question_marks: &mut usize) -> Parsed<Vec<TokenWithSpan>> {
    let raw = Tokenizer::new(&HiveQl, text).with_unescape(false).tokenize_with_location()?;
    let end = raw.last().map_or(Span::empty().end, |last| last.span.end);
    let mut tokens: Vec<TokenWithSpan> = Vec::with_capacity(raw.len());
    let (mut set_operators, mut joins) = (0, 0);
    for TokenWithSpan { token, mut span } in raw {
        let failure = |message: &str| ParserError::ParserError(format!("{message}{}", span.start));
        let token = match token {
            Token::Whitespace(_) => continue,
            Token::SingleQuotedString(raw) => {
                Token::SingleQuotedString(unescape(raw, '\'').map_err(failure)?)
            }
            Token::DoubleQuotedString(raw) => {
                Token::SingleQuotedString(unescape(raw, '"').map_err(failure)?)
            }
            Token::Placeholder(mark) if mark == "?" => {
                *question_marks += 1;
                Token::Placeholder(format!("${question_marks}"))
            }
            Token::Word(word) if word.quote_style.is_some() => {
                Token::make_word(&word.value.replace("``", "`"), word.quote_style)
            }
            Token::Word(word) => {
                match word.keyword {
                    Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS => {
                        set_operators += 1
                    }
                    Keyword::JOIN | Keyword::LATERAL => joins += 1,
                    _ => {}
                }
                if set_operators > MAX_SET_OPERATORS || joins > MAX_JOINS {
                    return Err(failure(&format!(
                        "a statement may have at most {MAX_SET_OPERATORS} set operators and \
                         {MAX_JOINS} joins; split it up"
                    )));
                }
                let touches = |last: &mut TokenWithSpan| {
                    matches!(last.token, Token::Number(..)) && last.span.end == span.start
                };
                match tokens.pop_if(touches) {
                    Some(number) => {
                        span.start = number.span.start;
                        join_to_number(&number.token.to_string(), &word.value)
                    }
                    None => Token::Word(word),
                }
            }
            other => other,
        };
        match (tokens.last_mut(), token) {
            // Strings side by side are one.
            (
                Some(TokenWithSpan { token: Token::SingleQuotedString(start), .. }),
                Token::SingleQuotedString(more),
            ) => *start += &more,
            (_, token) => tokens.push(TokenWithSpan { token, span }),
        }
    }
    tokens.push(TokenWithSpan::at(Token::EOF, end, end));
    respell_clauses(&mut tokens);
    Ok(tokens)
}

/// A word straight after digits is the number's suffix, or else the rest of a name like `2019_q1`.
fn join_to_number(digits: &str, word: &str) -> Token {
    let joined = format!("{digits}{word}");
    match number_type(word) {
        Some(_) => Token::Number(joined, false),
        None => Token::make_word(&joined, None),
    }
}

/// Reads Hive's backslash escapes, and a doubled quote as one.
fn unescape(raw: String, quote: char) -> Result<String, &'static str> {
    if !raw.contains(['\\', quote]) {
        return Ok(raw);
    }
    let code = |digits: Option<&str>, radix| {
        let digits = digits.filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
        u16::from_str_radix(digits, radix).ok()
    };
    // `\u` escapes are UTF-16, so two of them may make one character.
    let mut units: Vec<u16> = Vec::with_capacity(raw.len());
    let mut rest = raw.as_str();
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        let mut character = first;
        if first == quote || first == '\\' {
            let octal = code(rest.get(..3), 8).filter(|unit| *unit < 0o200).map(|unit| (unit, 3));
            let unicode = code(rest.strip_prefix('u').and_then(|hex| hex.get(..4)), 16);
            if let Some((unit, length)) = octal.or(unicode.map(|unit| (unit, 5))) {
                units.push(unit);
                rest = &rest[length..];
                continue;
            }
            let escaped = rest.chars().next().ok_or("the string ends in a backslash")?;
            rest = &rest[escaped.len_utf8()..];
            character = match escaped {
                '0' => '\0',
                'b' => '\u{8}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'Z' => '\u{1a}',
                // LIKE still needs the backslash.
                '%' | '_' => {
                    units.push(b'\\'.into());
                    escaped
                }
                _ => escaped,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| "the string has half of a \\u surrogate pair")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::syntax::{quote_name, quote_text, split};

    fn first(text: &str) -> Token {
        tokenize(text, &mut 0).unwrap().remove(0).token
    }

    #[test]
    fn escapes_are_hives() {
        let expected = "\u{1}|\t|\0|é|😀|\\%|;|it's|\"";
        let typed = r#"'\001|\t|\0|\u00e9|\ud83d\ude00|\%|\;|it''s|"'"#;
        assert_eq!(first(typed), Token::SingleQuotedString(expected.into()));
        assert!(tokenize(r"'\ud83d'", &mut 0).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn quoted_text_and_names_stay_data(text in "[a1é'\"`\\\\;%u \\-/*\n\u{1}]{1,12}") {
            prop_assert_eq!(first(&quote_text(&text)), Token::SingleQuotedString(text.clone()));
            prop_assert!(matches!(first(&quote_name(&text)), Token::Word(word) if word.value == text));
            let script = format!("{} {}; x", quote_text(&text), quote_name(&text));
            prop_assert_eq!(split(&script).count(), 2);
        }
    }
}
