//! Column types: Hive's, every spelling that [`Type`] prints, and the usual synonyms.

use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use skep::{Field, MAX_TYPE_DEPTH, Precision, Type};

use super::words::{Parsed, Words};

pub(super) fn data_type(parser: &mut Parser) -> Parsed<Type> {
    let start = parser.peek_token_ref().span.start;
    let mut reader = TypeReader { parser, spare_bracket: false };
    let parsed = reader.read(0)?;
    if reader.spare_bracket {
        return Err(ParserError::ParserError(format!("the type has one `>` too many{start}")));
    }
    parsed.validate().map_err(|error| ParserError::ParserError(format!("{error}{start}")))?;
    Ok(parsed)
}

/// Whether the text of a timestamp has more fractional digits than `TIMESTAMP` keeps.
pub(crate) fn has_nanoseconds(timestamp: &str) -> bool {
    let fraction = timestamp.split_once('.').map_or("", |(_, fraction)| fraction);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

struct TypeReader<'a, 'b> {
    parser: &'a mut Parser<'b>,
    /// `>>` is one token, and only its first half was used so far.
    spare_bracket: bool,
}

impl TypeReader<'_, '_> {
    fn read(&mut self, depth: usize) -> Parsed<Type> {
        if depth > MAX_TYPE_DEPTH {
            return Err(ParserError::RecursionLimitExceeded);
        }
        let Some(kind) = self.parser.eat_any(&["ARRAY", "MAP", "STRUCT", "UNIONTYPE"]) else {
            return leaf(self.parser);
        };
        if kind == "STRUCT" && self.parser.consume_token(&Token::Neq) {
            return Ok(Type::Struct(Vec::new()));
        }
        self.parser.expect_token(&Token::Lt)?;
        let nested = match kind {
            "ARRAY" => {
                let item = Box::new(self.read(depth + 1)?);
                match self.comma() {
                    true => Type::FixedArray(item, self.parser.number()?),
                    false => Type::Array(item),
                }
            }
            "MAP" => {
                let key = Box::new(self.read(depth + 1)?);
                if !self.comma() {
                    return self.parser.wanted("`,` and the type of the map's values");
                }
                Type::Map(key, Box::new(self.read(depth + 1)?))
            }
            "STRUCT" => Type::Struct(self.members(|reader| {
                let name = reader.parser.name()?;
                let _ = reader.parser.consume_token(&Token::Colon);
                let field = Field::new(name, reader.read(depth + 1)?);
                match !reader.spare_bracket && reader.parser.at("COMMENT") {
                    true => {
                        reader.parser.wanted("`,` or `>`, as only a whole column has a comment")
                    }
                    false => Ok(field),
                }
            })?),
            _ => Type::Union(self.members(|reader| reader.read(depth + 1))?),
        };
        if !std::mem::take(&mut self.spare_bracket) {
            self.spare_bracket = self.parser.consume_token(&Token::ShiftRight);
            if !self.spare_bracket {
                self.parser.expect_token(&Token::Gt)?;
            }
        }
        Ok(nested)
    }

    fn comma(&mut self) -> bool {
        !self.spare_bracket && self.parser.consume_token(&Token::Comma)
    }

    fn members<T>(&mut self, member: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut members = vec![member(self)?];
        while self.comma() {
            members.push(member(self)?);
        }
        Ok(members)
    }
}

fn leaf(parser: &mut Parser) -> Parsed<Type> {
    let word = match &parser.peek_token_ref().token {
        Token::Word(word) => word.value.to_ascii_uppercase(),
        _ => String::new(),
    };
    parser.advance_token();
    let mut integer = |signed, unsigned| if parser.eat("UNSIGNED") { unsigned } else { signed };
    Ok(match word.as_str() {
        "BOOLEAN" | "BOOL" => Type::Boolean,
        "TINYINT" => integer(Type::TinyInt, Type::UTinyInt),
        "SMALLINT" => integer(Type::SmallInt, Type::USmallInt),
        "INT" | "INTEGER" => integer(Type::Int, Type::UInt),
        "BIGINT" | "LONG" => integer(Type::BigInt, Type::UBigInt),
        "FLOAT" | "REAL" => Type::Float,
        "DOUBLE" => {
            parser.eat("PRECISION");
            Type::Double
        }
        "DECIMAL" | "NUMERIC" | "DEC" if parser.consume_token(&Token::LParen) => {
            let precision = parser.number()?;
            let scale = if parser.consume_token(&Token::Comma) { parser.number()? } else { 0 };
            parser.expect_token(&Token::RParen)?;
            Type::Decimal(precision, scale)
        }
        "DECIMAL" | "NUMERIC" | "DEC" => Type::Decimal(10, 0),
        "STRING" | "TEXT" => Type::String,
        "VARCHAR" => size(parser)?.map_or(Type::String, Type::Varchar),
        "CHAR" => Type::Char(size(parser)?.unwrap_or(1)),
        "BINARY" | "BLOB" => size(parser)?.map_or(Type::Binary, Type::FixedBinary),
        "DATE" => Type::Date,
        "TIME" => Type::Time(precision(parser)?),
        "DURATION" => Type::Duration(precision(parser)?),
        "TIMESTAMPTZ" => Type::TimestampTz(precision(parser)?, "UTC".into()),
        "TIMESTAMP" => {
            let precision = precision(parser)?;
            if parser.eat_any(&["WITH TIME ZONE", "WITH LOCAL TIME ZONE"]).is_some() {
                // Hive 3 prints the zone in parentheses.
                let zone = match parser.at_token(Token::LParen) {
                    true => parser.parenthesized(Parser::text)?.concat(),
                    false => parser.text().unwrap_or_else(|_| "UTC".into()),
                };
                Type::TimestampTz(precision, zone)
            } else {
                parser.eat("WITHOUT TIME ZONE");
                Type::Timestamp(precision)
            }
        }
        _ => {
            parser.prev_token();
            return parser.wanted("a type, such as INT, STRING or DECIMAL(10,2)");
        }
    })
}

fn size(parser: &mut Parser) -> Parsed<Option<u32>> {
    if !parser.consume_token(&Token::LParen) {
        return Ok(None);
    }
    let size = parser.number()?;
    parser.expect_token(&Token::RParen)?;
    Ok(Some(size))
}

fn precision(parser: &mut Parser) -> Parsed<Precision> {
    match size(parser)? {
        None | Some(0..=6) => Ok(Precision::Micros),
        Some(7..=9) => Ok(Precision::Nanos),
        Some(digits) => Err(ParserError::ParserError(format!(
            "a second has at most 9 fractional digits, not {digits}{}",
            parser.get_previous_token().span.start
        ))),
    }
}

#[cfg(test)]
mod tests {
    use crate::syntax::parse_type;

    #[test]
    fn every_printed_type_parses_to_itself() {
        let printed = [
            "struct<a:tinyint unsigned,`b c`:map<string,array<array<decimal(38,2)>>>,d:time(9)>",
            "uniontype<array<float,3>,binary(16),char(2),varchar(9),duration,bigint unsigned>",
            "map<date,timestamp(9) with time zone 'Europe/Paris'>",
            "array<timestamp with time zone>",
            "array<struct<>>",
        ];
        for text in printed {
            assert_eq!(parse_type(text).unwrap().to_string(), text);
        }
        for text in ["array<int>>", "map<int>", "decimal(39)", "strng", "struct<a:int,A:int>"] {
            assert!(parse_type(text).is_err(), "{text}");
        }
    }
}
