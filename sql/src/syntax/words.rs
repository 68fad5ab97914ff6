//! Steps that every statement's parser takes, and the way back from names and text to SQL.
//!
//! Words are matched by their text, because many of Hive's are not keywords of `sqlparser`.

use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use skep::{Error, Properties};

use super::{Position, TableRef};
use crate::SqlError;

/// The words that cannot stand as a bare name.
const RESERVED: &str = "ALL ALTER AND ARRAY AS BETWEEN BY CASE CAST CHECK COLUMN CONSTRAINT CREATE \
    CROSS CURRENT_DATE CURRENT_TIMESTAMP DELETE DISTINCT DIV DROP ELSE END EXCEPT EXISTS FALSE FOR \
    FOREIGN FROM FULL GROUP HAVING IF IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN LATERAL LEFT \
    LIKE LIMIT NOT NULL ON OR ORDER OUTER OVER PARTITION PRIMARY RIGHT RLIKE SELECT SET TABLE THEN \
    TOP TRUE UNION UNIQUE UPDATE USING VALUES WHEN WHERE WINDOW WITH";

/// Every word that completion offers.
pub(crate) const KEYWORDS: [&str; 2] = [
    RESERVED,
    "ABORT ADD ANALYZE ARCHIVE ASC BEGIN BIGINT BINARY BOOLEAN BUCKET BUCKETS CASCADE CHANGE CHAR \
     CLUSTERED COLUMNS COMMENT COMMIT COMPACT COMPACTIONS CONCATENATE COPY DATA DATABASE DATABASES \
     DATE DECIMAL DEFAULT DELIMITED DESC DESCRIBE DOUBLE EXPLAIN EXPORT EXTENDED EXTERNAL FIELDS \
     FLOAT FORMAT FORMATTED FUNCTIONS HISTORY IMPORT INDEX INDEXES INPATH INT ISOLATION KEY LEVEL \
     LOAD LOCAL LOCATION LOCKS MAP MATCHED MERGE MSCK OFFSET ORC OVERWRITE PARQUET PARTITIONED \
     PARTITIONS RENAME REPAIR REPLACE RESTORE RETAIN ROLLBACK ROW SERIALIZABLE SHOW SMALLINT \
     STORED STRING STRUCT TABLES TABLESAMPLE TBLPROPERTIES TEMPORARY TERMINATED TEXTFILE TIMESTAMP \
     TINYINT TRANSACTIONS TRUNCATE TRY_CAST UNARCHIVE USE VACUUM VARCHAR VERSION VIEW VIEWS WAIT",
];

/// `name` as SQL reads it back: in backticks, unless it is a plain word.
pub fn quote_name(name: &str) -> String {
    let plain = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_alphanumeric() || character == '_')
        && !RESERVED.split(' ').any(|word| word.eq_ignore_ascii_case(name));
    if plain { name.into() } else { format!("`{}`", name.replace('`', "``")) }
}

/// `text` as a string literal.
pub(crate) fn quote_text(text: &str) -> String {
    let mut quoted = String::from("'");
    for character in text.chars() {
        match character {
            '\'' | '\\' => quoted.extend(['\\', character]),
            '\t' => quoted.push_str("\\t"),
            '\n' => quoted.push_str("\\n"),
            _ if character.is_control() => quoted += &format!("\\u{:04x}", character as u32),
            _ => quoted.push(character),
        }
    }
    quoted + "'"
}

/// A path in which a leading `~/` is the user's home, as in a shell.
pub(crate) fn from_home(path: &str) -> String {
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest).display().to_string(),
        None => path.into(),
    }
}

pub(super) type Parsed<T> = Result<T, ParserError>;

pub(super) trait Words {
    /// Whether these words, separated by spaces, come next.
    fn at(&self, words: &str) -> bool;
    /// Takes the words if they come next.
    fn eat(&mut self, words: &str) -> bool;
    /// Takes the first of `choices` that comes next.
    fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str>;
    fn need(&mut self, words: &str) -> Parsed<()>;
    fn wanted<T>(&self, what: &str) -> Parsed<T>;
    fn position(&self) -> Option<Position>;
    fn at_end(&self) -> bool;
    fn at_token(&self, token: Token) -> bool;
    fn name(&mut self) -> Parsed<String>;
    fn table(&mut self) -> Parsed<TableRef>;
    fn text(&mut self) -> Parsed<String>;
    /// The string after `words`, if they come next.
    fn text_after(&mut self, words: &str) -> Parsed<Option<String>>;
    fn number<T: std::str::FromStr>(&mut self) -> Parsed<T>;
    fn list<T, E: From<ParserError>>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<Vec<T>, E>;
    fn parenthesized<T, E: From<ParserError>>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<Vec<T>, E>;
    fn properties(&mut self) -> Parsed<Properties>;
    /// Fails if one of `refused` comes next, naming it and what to do instead.
    fn refuse(&self, refused: &[&str], remedy: &str) -> Result<(), SqlError> {
        self.refuse_in(refused, "", remedy)
    }
    /// The same for words that only this `place`, such as `in DELETE`, does not take.
    fn refuse_in(&self, refused: &[&str], place: &str, remedy: &str) -> Result<(), SqlError>;
    /// A string that names a file.
    fn path(&mut self) -> Parsed<String> {
        self.text().map(|text| from_home(&text))
    }
}

impl Words for Parser<'_> {
    fn at(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, wanted)| {
            matches!(&self.peek_nth_token_ref(ahead).token, Token::Word(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    fn eat(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.advance_token());
        }
        found
    }

    fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    fn need(&mut self, words: &str) -> Parsed<()> {
        words
            .split(' ')
            .try_for_each(|word| if self.eat(word) { Ok(()) } else { self.wanted(word) })
    }

    fn wanted<T>(&self, what: &str) -> Parsed<T> {
        self.expected_ref(what, self.peek_token_ref())
    }

    fn position(&self) -> Option<Position> {
        Position::of(self.peek_token_ref().span.start)
    }

    fn at_end(&self) -> bool {
        self.at_token(Token::EOF)
    }

    fn at_token(&self, token: Token) -> bool {
        self.peek_token_ref().token == token
    }

    fn name(&mut self) -> Parsed<String> {
        match &self.peek_token_ref().token {
            Token::Word(_) | Token::SingleQuotedString(_) => Ok(self.parse_identifier()?.value),
            _ => self.wanted("a name"),
        }
    }

    fn table(&mut self) -> Parsed<TableRef> {
        let (position, first) = (self.position(), self.name()?);
        Ok(match self.consume_token(&Token::Period) {
            true => TableRef { database: Some(first), table: self.name()?, position },
            false => TableRef { database: None, table: first, position },
        })
    }

    fn text(&mut self) -> Parsed<String> {
        match &self.peek_token_ref().token {
            Token::SingleQuotedString(_) => self.name(),
            _ => self.wanted("a string in quotes"),
        }
    }

    fn text_after(&mut self, words: &str) -> Parsed<Option<String>> {
        self.eat(words).then(|| self.text()).transpose()
    }

    fn number<T: std::str::FromStr>(&mut self) -> Parsed<T> {
        match &self.peek_token_ref().token {
            Token::Number(digits, _) if let Ok(number) = digits.parse() => {
                self.advance_token();
                Ok(number)
            }
            _ => self.wanted("a whole number in range"),
        }
    }

    fn list<T, E: From<ParserError>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T, E: From<ParserError>>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        self.expect_token(&Token::LParen)?;
        let items = self.list(item)?;
        if !self.consume_token(&Token::RParen) {
            self.wanted::<()>("`,` or `)`")?;
        }
        Ok(items)
    }

    fn properties(&mut self) -> Parsed<Properties> {
        let pairs = self.parenthesized(|parser| {
            let key = parser.text()?;
            parser.expect_token(&Token::Eq)?;
            let value = match &parser.peek_token_ref().token {
                Token::Number(..) | Token::Word(_) => parser.next_token().to_string(),
                _ => parser.text()?,
            };
            Parsed::Ok((key, value))
        })?;
        Ok(pairs.into_iter().collect())
    }

    fn refuse_in(&self, refused: &[&str], place: &str, remedy: &str) -> Result<(), SqlError> {
        let space = if place.is_empty() { "" } else { " " };
        match refused.iter().find(|words| self.at(words)) {
            Some(words) => Err(SqlError {
                error: Error::unsupported(format!(
                    "{words} is not supported{space}{place}; {remedy}"
                )),
                position: self.position(),
            }),
            None => Ok(()),
        }
    }
}
