//! The entry to parsing, and the statements that are too short for a file of their own.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skep::{TransactionId, Type, suggestion};

use super::ast::{Expr, Query};
use super::dialect::HiveQl;
use super::tokens::tokenize;
use super::words::Words;
use super::{Change, Command, Show, alter, create, inspect, types, write};
use crate::error::SqlResult;

/// How deep parentheses, calls and subqueries may go.
const MAX_NESTING: usize = 160;

const FIRST_WORDS: &str = "SELECT WITH VALUES INSERT UPDATE DELETE MERGE CREATE DROP ALTER SHOW \
    DESCRIBE EXPLAIN USE SET LOAD COPY TRUNCATE BEGIN COMMIT ROLLBACK VACUUM RESTORE IMPORT EXPORT";

/// Parses the pieces of one statement, and numbers their `?` parameters in one sequence.
#[derive(Default)]
pub(crate) struct Reader {
    question_marks: usize,
    /// The highest positional parameter that was used.
    pub positional_count: usize,
}

impl Reader {
    /// `text` is one statement, with no `;`.
    pub(crate) fn command(&mut self, text: &str) -> SqlResult<Command> {
        match setting(text) {
            Some(command) => Ok(command),
            None => self.read(text, |parser| command(parser, text)),
        }
    }

    pub(crate) fn expression(&mut self, text: &str) -> SqlResult<Expr> {
        self.read(text, |parser| Ok(parser.parse_expr()?))
    }

    fn read<T>(
        &mut self,
        text: &str,
        read: impl FnOnce(&mut Parser) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let tokens = tokenize(text, &mut self.question_marks)?;
        let numbers = tokens.iter().filter_map(|token| match &token.token {
            Token::Placeholder(mark) => mark[1..].parse().ok(),
            _ => None,
        });
        self.positional_count = numbers.fold(self.positional_count, usize::max);
        let mut parser = Parser::new(&HiveQl)
            .with_recursion_limit(MAX_NESTING)
            .with_tokens_with_locations(tokens);
        let parsed = read(&mut parser)?;
        if !parser.at_end() {
            parser.refuse(&["RETURNING"], "query the table in the same transaction")?;
            parser.refuse(&["ON CONFLICT", "ON DUPLICATE"], "use INSERT OR REPLACE, or MERGE")?;
            parser.wanted::<()>("the end of the statement")?;
        }
        Ok(parsed)
    }
}

pub(crate) fn parse_query(text: &str) -> SqlResult<Box<Query>> {
    Reader::default().read(text, |parser| Ok(parser.parse_query()?))
}

/// Reads a type as SQL spells it, such as `map<string,decimal(10,2)>`.
pub fn parse_type(text: &str) -> Result<Type, crate::SqlError> {
    Reader::default().read(text, |parser| Ok(types::data_type(parser)?))
}

pub(crate) fn parse_table_name(text: &str) -> SqlResult<super::TableRef> {
    Reader::default().read(text, |parser| Ok(parser.table()?))
}

/// `name type, name type`
pub(crate) fn parse_columns(text: &str) -> SqlResult<Vec<(String, Type)>> {
    Reader::default()
        .read(text, |parser| parser.list(|parser| Ok((parser.name()?, types::data_type(parser)?))))
}

/// SET and RESET, whose keys and values are raw text, as in Hive.
fn setting(text: &str) -> Option<Command> {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let rest = Some(rest.trim()).filter(|rest| !rest.is_empty() && *rest != "-v");
    if word.eq_ignore_ascii_case("RESET") {
        return Some(Command::Reset(rest.map(String::from)));
    }
    word.eq_ignore_ascii_case("SET").then(|| match rest.and_then(|rest| rest.split_once('=')) {
        Some((key, value)) => Command::Set { key: key.trim().into(), value: value.trim().into() },
        None => Command::Show(Show::Settings(rest.map(String::from))),
    })
}

pub(super) fn at_query(parser: &Parser) -> bool {
    let opening =
        (0..).take_while(|ahead| parser.peek_nth_token_ref(*ahead).token == Token::LParen);
    matches!(&parser.peek_nth_token_ref(opening.take(MAX_NESTING).count()).token, Token::Word(word)
        if word.quote_style.is_none()
            && ["SELECT", "WITH", "VALUES", "FROM"].iter().any(|w| w.eq_ignore_ascii_case(&word.value)))
}

fn command(parser: &mut Parser, text: &str) -> SqlResult<Command> {
    if parser.eat("EXPLAIN") {
        let analyze = parser.eat("ANALYZE");
        parser.eat_any(&["EXTENDED", "VERBOSE"]);
        let kinds = [
            "FORMATTED",
            "DEPENDENCY",
            "AUTHORIZATION",
            "LOCKS",
            "VECTORIZATION",
            "CBO",
            "LOGICAL",
            "AST",
        ];
        parser.refuse_in(&kinds, "after EXPLAIN", "use EXPLAIN or EXPLAIN ANALYZE")?;
        parser.refuse(&["EXPLAIN"], "explain a query or a write")?;
        return Ok(Command::Explain { analyze, command: Box::new(command(parser, text)?) });
    }
    if at_query(parser) || parser.at("INSERT") || parser.at_token(Token::LParen) {
        return write::query_or_insert(parser);
    }
    parser.refuse(&["GRANT", "REVOKE"], "the file system's permissions guard a warehouse")?;
    parser.refuse(&["LOCK", "UNLOCK"], "use BEGIN ISOLATION LEVEL SERIALIZABLE")?;
    parser.refuse(&["SAVEPOINT", "RELEASE", "ROLLBACK TO"], "a failed statement undoes itself")?;
    parser.refuse(
        &["ADD JAR", "ADD FILE", "ADD ARCHIVE", "LIST", "RELOAD"],
        "there is no JVM and no cluster",
    )?;
    parser.refuse(&["DFS"], "files are local, and the shell has !sh")?;
    parser.refuse(&["PREPARE", "EXECUTE"], "pass parameters along with the statement")?;
    let first = parser.peek_token_ref().to_string().to_ascii_uppercase();
    parser.advance_token();
    Ok(match first.as_str() {
        "UPDATE" => Command::Change(write::update(parser)?),
        "DELETE" => Command::Change(write::delete(parser)?),
        "MERGE" => Command::Change(write::merge(parser)?),
        "LOAD" => Command::Change(write::load(parser)?),
        "IMPORT" => Command::Change(write::import(parser)?),
        "RESTORE" => Command::Change(write::restore(parser)?),
        "COPY" => write::copy(parser)?,
        "CREATE" => Command::Change(create::create(parser, text)?),
        "DROP" => Command::Change(create::drop(parser)?),
        "ALTER" => alter::alter(parser, text)?,
        "MSCK" => alter::msck(parser)?,
        "VACUUM" => alter::vacuum(parser)?,
        "EXPORT" => alter::export(parser)?,
        "ANALYZE" => alter::analyze(parser)?,
        "SHOW" => Command::Show(inspect::show(parser)?),
        "DESCRIBE" | "DESC" => Command::Show(inspect::describe(parser)?),
        "TRUNCATE" => {
            parser.eat("TABLE");
            Command::Change(Change::Truncate(parser.table()?, write::partition(parser)?))
        }
        "USE" => Command::Use(parser.name()?),
        "BEGIN" | "START" => begin(parser)?,
        "COMMIT" | "ROLLBACK" => {
            parser.eat_any(&["TRANSACTION", "WORK"]);
            if first == "COMMIT" { Command::Commit } else { Command::Rollback }
        }
        "ABORT" => {
            parser.need("TRANSACTIONS")?;
            let mut ids = vec![TransactionId(parser.number()?)];
            while parser.consume_token(&Token::Comma) || !parser.at_end() {
                ids.push(TransactionId(parser.number()?));
            }
            Command::AbortTransactions(ids)
        }
        _ => {
            let mut error = crate::SqlError::from(skep::Error::invalid(format!(
                "no statement starts with `{}`{}",
                parser.get_current_token(),
                suggestion(&first, FIRST_WORDS.split(' '))
            )));
            error.position = super::Position::of(parser.get_current_token().span.start);
            return Err(error);
        }
    })
}

fn begin(parser: &mut Parser) -> SqlResult<Command> {
    parser.eat_any(&["TRANSACTION", "WORK"]);
    let mut serializable = false;
    if parser.eat("ISOLATION LEVEL") {
        let levels = ["SERIALIZABLE", "SNAPSHOT", "REPEATABLE READ"];
        parser.refuse(&["READ COMMITTED", "READ UNCOMMITTED"], "the weakest level is SNAPSHOT")?;
        match parser.eat_any(&levels) {
            Some(level) => serializable = level == "SERIALIZABLE",
            None => parser.wanted("SNAPSHOT or SERIALIZABLE")?,
        }
    }
    parser.refuse(&["READ ONLY"], "open the warehouse read-only")?;
    parser.eat("READ WRITE");
    Ok(Command::Begin { serializable })
}
