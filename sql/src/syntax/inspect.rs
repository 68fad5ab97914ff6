//! SHOW and DESCRIBE.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parser::at_query;
use super::words::{Parsed, Words};
use super::write::partition;
use super::{Narrowing, Show, TableRef};
use crate::error::SqlResult;

pub(super) fn show(parser: &mut Parser) -> SqlResult<Show> {
    parser.refuse(
        &["GRANT", "ROLES", "ROLE", "CURRENT ROLES", "PRINCIPALS"],
        "the file system's permissions guard a warehouse",
    )?;
    parser.refuse(&["MATERIALIZED VIEWS"], "use CREATE TABLE … AS SELECT, or a view")?;
    parser.refuse(&["TABLE EXTENDED"], "use DESCRIBE FORMATTED")?;
    Ok(if parser.eat_any(&["DATABASES", "SCHEMAS"]).is_some() {
        Show::Databases(pattern(parser)?)
    } else if let Some(word) = parser.eat_any(&["TABLES", "VIEWS"]) {
        let database = within(parser)?;
        Show::Tables { database, pattern: pattern(parser)?, only_views: word == "VIEWS" }
    } else if parser.eat("COLUMNS") {
        Show::Columns(owner(parser)?, pattern(parser)?)
    } else if parser.eat("PARTITIONS") {
        let (table, partition) = (parser.table()?, partition(parser)?);
        let condition = parser.eat("WHERE").then(|| parser.parse_expr()).transpose()?;
        let order_by = parser.eat("ORDER BY").then(|| parser.list(Parser::parse_order_by_expr));
        let order_by = order_by.transpose()?.unwrap_or_default();
        let limit = parser.eat("LIMIT").then(|| parser.number()).transpose()?;
        Show::Partitions(table, partition, Narrowing { condition, order_by, limit }.into())
    } else if parser.eat_any(&["CREATE DATABASE", "CREATE SCHEMA"]).is_some() {
        Show::CreateDatabase(parser.name()?)
    } else if parser.eat("CONF") {
        Show::Settings(Some(parser.text()?))
    } else if parser.eat_any(&["CREATE TABLE", "CREATE VIEW"]).is_some() {
        let table = parser.table()?;
        if parser.eat("FOR HIVE") { Show::HiveScript(table) } else { Show::CreateTable(table) }
    } else if parser.eat("TBLPROPERTIES") {
        let table = parser.table()?;
        let mut key = None;
        if parser.consume_token(&Token::LParen) {
            key = Some(parser.text()?);
            parser.expect_token(&Token::RParen)?;
        }
        Show::Properties(table, key)
    } else if parser
        .eat_any(&["INDEXES", "INDEX", "FORMATTED INDEXES", "FORMATTED INDEX"])
        .is_some()
    {
        Show::Indexes(owner(parser)?)
    } else if parser.eat("FUNCTIONS") {
        Show::Functions(pattern(parser)?)
    } else if parser.eat("TRANSACTIONS") {
        Show::Transactions
    } else if parser.eat("LOCKS") {
        let locks = Show::Locks(optional_table(parser)?);
        parser.eat("EXTENDED");
        locks
    } else if parser.eat("COMPACTIONS") {
        Show::Compactions(optional_table(parser)?)
    } else {
        parser.wanted(
            "DATABASES, TABLES, VIEWS, COLUMNS, PARTITIONS, CREATE TABLE, TBLPROPERTIES, INDEXES, \
             FUNCTIONS, TRANSACTIONS, LOCKS or COMPACTIONS",
        )?
    })
}

fn pattern(parser: &mut Parser) -> Parsed<Option<String>> {
    (parser.eat("LIKE") || !parser.at_end()).then(|| parser.text()).transpose()
}

fn within(parser: &mut Parser) -> Parsed<Option<String>> {
    parser.eat_any(&["IN", "FROM"]).map(|_| parser.name()).transpose()
}

/// `FROM t [IN db]`
fn owner(parser: &mut Parser) -> Parsed<TableRef> {
    parser.eat_any(&["ON", "IN", "FROM"]);
    let mut table = parser.table()?;
    table.database = within(parser)?.or(table.database);
    Ok(table)
}

fn optional_table(parser: &mut Parser) -> Parsed<Option<TableRef>> {
    (!parser.at_end()).then(|| parser.table()).transpose()
}

pub(super) fn describe(parser: &mut Parser) -> SqlResult<Show> {
    if at_query(parser) {
        return Ok(Show::Query(parser.parse_query()?));
    }
    // These words are also good names for a table, which is what they are when nothing follows.
    let mut modifier = |words: &[&'static str]| {
        let more = matches!(parser.peek_nth_token_ref(1).token, Token::Word(_));
        more.then(|| parser.eat_any(words)).flatten()
    };
    let kind = modifier(&["DATABASE", "SCHEMA", "HISTORY", "FUNCTION", "TABLE"]);
    let detailed = modifier(&["EXTENDED", "FORMATTED"]).is_some();
    Ok(match kind {
        Some("DATABASE" | "SCHEMA") => Show::Database(parser.name()?),
        Some("HISTORY") => Show::History(parser.table()?),
        Some("FUNCTION") => Show::Function(parser.name()?),
        _ => {
            let table = parser.table()?;
            let partition = partition(parser)?;
            let column = (!parser.at_end()).then(|| parser.name()).transpose()?;
            Show::Table { table, detailed, partition, column }
        }
    })
}
