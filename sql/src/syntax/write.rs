//! Statements that write rows, to tables or to files.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skep::{Comparison, FileFormat, Properties};

use super::ast::helpers::attached_token::AttachedToken;
use super::ast::{Expr, Query, Select, SetExpr, With};
use super::create::clause as clause_of_table;
use super::parser::at_query;
use super::words::{Parsed, Words};
use super::{
    Action, AsOf, Assignment, Change, Clause, Command, Copy, Import, Insert, InsertMode, Layout,
    Load, Matching, Merge, Partition, Target, select_all,
};
use crate::MergeWhen;
use crate::error::SqlResult;

/// A query or inserts. Either may start with WITH, and with Hive's leading FROM.
pub(super) fn query_or_insert(parser: &mut Parser) -> SqlResult<Command> {
    let mut with = None;
    if parser.eat("WITH") {
        let recursive = parser.eat("RECURSIVE");
        let cte_tables = parser.list(Parser::parse_cte)?;
        with = Some(With { with_token: AttachedToken::empty(), recursive, cte_tables });
    }
    let mut from = None;
    if !parser.at("INSERT") {
        let leads_with_from = parser.at("FROM");
        parser.refuse_in(
            &["UPDATE", "DELETE", "MERGE"],
            "after WITH",
            "put the WITH in a subquery",
        )?;
        let query = parser.parse_query()?;
        match *query.body {
            SetExpr::Select(select) if leads_with_from && parser.at("INSERT") => {
                from = Some(select)
            }
            _ => return Ok(Command::Query(under(with, query))),
        }
    }
    let mut inserts = Vec::new();
    while (inserts.is_empty() || from.is_some()) && parser.eat("INSERT") {
        let directory = ["OVERWRITE DIRECTORY", "OVERWRITE LOCAL DIRECTORY"];
        if inserts.is_empty() && parser.eat_any(&directory).is_some() {
            let mut copy = to_directory(parser)?;
            take_from(parser, from.as_deref(), &mut copy.query)?;
            return Ok(Command::Copy(Copy { query: under(with, copy.query), ..copy }));
        }
        parser.refuse_in(&directory, "beside other inserts", "make it a statement of its own")?;
        let mut insert = insert(parser)?;
        take_from(parser, from.as_deref(), &mut insert.query)?;
        insert.query = under(with.clone(), insert.query);
        inserts.push(insert);
    }
    Ok(Command::Change(Change::Insert(inserts)))
}

/// Gives a query the FROM that led its statement.
fn take_from(parser: &Parser, from: Option<&Select>, query: &mut Query) -> Parsed<()> {
    match (from, &mut *query.body) {
        (None, _) => {}
        (Some(shared), SetExpr::Select(select)) if select.from.is_empty() => {
            select.from.clone_from(&shared.from);
            select.lateral_views.splice(0..0, shared.lateral_views.iter().cloned());
        }
        _ => parser.wanted("a SELECT with no FROM of its own before this")?,
    }
    Ok(())
}

/// `'directory' [ROW FORMAT …] [STORED AS …] query`
fn to_directory(parser: &mut Parser) -> SqlResult<Copy> {
    let (path, mut layout) = (parser.path()?, Layout::default());
    while (parser.at("ROW FORMAT") || parser.at("STORED AS"))
        && clause_of_table(parser, &mut layout)?
    {}
    let format = match layout.format {
        Some(FileFormat::Orc) => "ORC",
        Some(FileFormat::Parquet) => "PARQUET",
        Some(FileFormat::OpenCsv) => {
            parser.wanted("ROW FORMAT DELIMITED before this; COPY writes CSV")?
        }
        _ => "TEXTFILE",
    };
    Ok(Copy {
        query: parser.parse_query()?,
        path: if path.is_empty() { path } else { path + "/" },
        format: Some(format.into()),
        text_properties: layout.serde_properties,
        partition_by: Vec::new(),
        overwrite: true,
    })
}

fn under(with: Option<With>, mut query: Box<Query>) -> Box<Query> {
    if let Some(mut with) = with {
        with.cte_tables.extend(query.with.take().into_iter().flat_map(|inner| inner.cte_tables));
        query.with = Some(with);
    }
    query
}

fn insert(parser: &mut Parser) -> SqlResult<Insert> {
    parser.refuse(&["OR IGNORE", "IGNORE"], "use MERGE with WHEN NOT MATCHED")?;
    let mode = match parser.eat_any(&["INTO", "OVERWRITE", "OR REPLACE"]) {
        Some("INTO") => InsertMode::Append,
        Some("OVERWRITE") => InsertMode::Overwrite,
        Some(_) => InsertMode::Replace,
        None => parser.wanted("INTO, OVERWRITE or OR REPLACE")?,
    };
    parser.eat("INTO");
    parser.eat("TABLE");
    let table = parser.table()?;
    let names = |parser: &mut Parser| {
        let listed = parser.at_token(Token::LParen) && !at_query(parser);
        listed.then(|| parser.parenthesized(Parser::name)).transpose()
    };
    let early_names = names(parser)?;
    let partition = partition(parser)?;
    let if_not_exists = !partition.is_empty() && parser.eat("IF NOT EXISTS");
    let columns = if early_names.is_some() { early_names } else { names(parser)? };
    let by_name = columns.is_none() && parser.eat("BY NAME");
    let query = parser.parse_query()?;
    Ok(Insert { table, mode, partition, if_not_exists, columns, by_name, query })
}

/// An optional `PARTITION (…)`, whose keys are equal to values or have none.
pub(super) fn partition(parser: &mut Parser) -> Parsed<Partition> {
    if !parser.eat("PARTITION") {
        return Ok(Vec::new());
    }
    parser.parenthesized(|parser| {
        let key = parser.name()?;
        let value = parser.consume_token(&Token::Eq).then(|| parser.parse_expr()).transpose()?;
        Ok((key, value.map(|value| (Comparison::Eq, value))))
    })
}

fn alias(parser: &mut Parser) -> Parsed<Option<String>> {
    Ok(parser.maybe_parse_table_alias()?.map(|alias| alias.name.value))
}

fn condition(parser: &mut Parser, word: &str) -> Parsed<Option<Expr>> {
    parser.eat(word).then(|| parser.parse_expr()).transpose()
}

/// `owner` is the name that may qualify the assigned columns.
fn assignments(parser: &mut Parser, owner: &str) -> Parsed<Vec<Assignment>> {
    parser.list(|parser| {
        let mut column = parser.name()?;
        if skep::same_name(&column, owner) && parser.consume_token(&Token::Period) {
            column = parser.name()?;
        }
        parser.expect_token(&Token::Eq)?;
        Ok((column, parser.parse_expr()?))
    })
}

pub(super) fn update(parser: &mut Parser) -> SqlResult<Change> {
    let (table, alias) = (parser.table()?, alias(parser)?);
    parser.need("SET")?;
    let set = assignments(parser, alias.as_ref().unwrap_or(&table.table))?;
    if parser.eat("FROM") {
        let source = parser.parse_table_factor()?;
        parser.need("WHERE")?;
        let on = parser.parse_expr()?;
        let clauses =
            vec![Clause { when: MergeWhen::Matched, condition: None, action: Action::Update(set) }];
        return Ok(Change::Merge(Box::new(Merge { table, alias, source, on, clauses })));
    }
    Ok(Change::Update(Target { table, alias, condition: condition(parser, "WHERE")? }, set))
}

pub(super) fn delete(parser: &mut Parser) -> SqlResult<Change> {
    parser.need("FROM")?;
    let (table, alias) = (parser.table()?, alias(parser)?);
    parser.refuse_in(&["USING"], "in DELETE", "write WHERE EXISTS (…)")?;
    Ok(Change::Delete(Target { table, alias, condition: condition(parser, "WHERE")? }))
}

pub(super) fn merge(parser: &mut Parser) -> SqlResult<Change> {
    parser.need("INTO")?;
    let (table, alias) = (parser.table()?, alias(parser)?);
    parser.need("USING")?;
    let source = parser.parse_table_factor()?;
    parser.need("ON")?;
    let on = parser.parse_expr()?;
    let mut clauses = Vec::new();
    while clauses.is_empty() || parser.at("WHEN") {
        clauses.push(clause(parser, alias.as_ref().unwrap_or(&table.table))?);
    }
    Ok(Change::Merge(Box::new(Merge { table, alias, source, on, clauses })))
}

fn clause(parser: &mut Parser, target: &str) -> Parsed<Clause> {
    parser.need("WHEN")?;
    let kinds = ["MATCHED", "NOT MATCHED BY SOURCE", "NOT MATCHED BY TARGET", "NOT MATCHED"];
    let when = match parser.eat_any(&kinds) {
        Some("MATCHED") => MergeWhen::Matched,
        Some("NOT MATCHED BY SOURCE") => MergeWhen::NotMatchedBySource,
        Some(_) => MergeWhen::NotMatched,
        None => parser.wanted("MATCHED or NOT MATCHED")?,
    };
    let condition = condition(parser, "AND")?;
    parser.need("THEN")?;
    let action = match parser.eat_any(&["DELETE", "UPDATE SET", "INSERT"]) {
        Some("DELETE") => Action::Delete,
        Some("UPDATE SET") if parser.consume_token(&Token::Mul) => Action::UpdateAll,
        Some("UPDATE SET") => Action::Update(assignments(parser, target)?),
        Some(_) if parser.consume_token(&Token::Mul) => Action::InsertAll,
        Some(_) => {
            let listed = parser.at_token(Token::LParen);
            let columns = listed.then(|| parser.parenthesized(Parser::name)).transpose()?;
            parser.need("VALUES")?;
            Action::Insert(columns, parser.parenthesized(Parser::parse_expr)?)
        }
        None => parser.wanted("UPDATE SET, DELETE or INSERT")?,
    };
    Ok(Clause { when, condition, action })
}

pub(super) fn load(parser: &mut Parser) -> SqlResult<Change> {
    parser.need("DATA")?;
    let local = parser.eat("LOCAL");
    parser.need("INPATH")?;
    let path = parser.path()?;
    let overwrite = parser.eat("OVERWRITE");
    parser.need("INTO")?;
    parser.eat("TABLE");
    let (table, partition) = (parser.table()?, partition(parser)?);
    parser.refuse(&["INPUTFORMAT"], "use INSERT … SELECT with read_csv or its like")?;
    Ok(Change::Load(Load { table, path, local, overwrite, partition }))
}

pub(super) fn import(parser: &mut Parser) -> SqlResult<Change> {
    parser.need("TABLE")?;
    let table = parser.table()?;
    parser.need("FROM")?;
    let directory = parser.path()?;
    let write_ids = parser.text_after("WRITE IDS")?;
    let matching = parser.eat_any(&["BY NAME", "BY POSITION"]).map(|words| match words {
        "BY NAME" => Matching::ByName,
        _ => Matching::ByPosition,
    });
    Ok(Change::Import(Import { table, directory, write_ids, matching }))
}

pub(super) fn restore(parser: &mut Parser) -> SqlResult<Change> {
    parser.eat("TABLE");
    let table = parser.table()?;
    parser.eat("TO");
    let point = match parser.eat_any(&["VERSION AS OF", "TIMESTAMP AS OF"]) {
        Some("VERSION AS OF") => AsOf::Version(parser.parse_expr()?),
        Some(_) => AsOf::Timestamp(parser.parse_expr()?),
        None => parser.wanted("VERSION AS OF or TIMESTAMP AS OF")?,
    };
    Ok(Change::Restore(table, point))
}

pub(super) fn copy(parser: &mut Parser) -> SqlResult<Command> {
    let query = if parser.consume_token(&Token::LParen) {
        let query = parser.parse_query()?;
        parser.expect_token(&Token::RParen)?;
        query
    } else {
        select_all(parser.parse_table_factor()?)
    };
    parser.refuse_in(&["FROM"], "after COPY", "use LOAD DATA, or INSERT … SELECT with read_csv")?;
    let mut overwrite = parser.eat("OVERWRITE");
    parser.need("TO")?;
    let path = parser.path()?;
    let (mut format, mut partition_by) = (None, Vec::new());
    while let Some(option) = parser.eat_any(&["STORED AS", "PARTITIONED BY", "OVERWRITE"]) {
        match option {
            "STORED AS" => format = Some(parser.name()?),
            "PARTITIONED BY" => partition_by = parser.parenthesized(Parser::name)?,
            _ => overwrite = true,
        }
    }
    if !parser.at_end() {
        parser.wanted::<()>("STORED AS, PARTITIONED BY or OVERWRITE")?;
    }
    let text_properties = Properties::new();
    Ok(Command::Copy(Copy { query, path, format, text_properties, partition_by, overwrite }))
}
