//! ALTER, and the statements that look after a table's files.

use std::time::Duration;

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skep::{Alteration, Comparison};

use super::create::{buckets, column, view};
use super::types::data_type;
use super::words::{Parsed, Words};
use super::write::partition;
use super::{
    Alter, Change, ColumnSpec, Command, CreateView, Layout, Maintenance, Partition, TableRef,
};
use crate::error::SqlResult;

const REBUILD: &str = "make a new table with CREATE TABLE … AS SELECT";

pub(super) fn alter(parser: &mut Parser, text: &str) -> SqlResult<Command> {
    if parser.eat_any(&["DATABASE", "SCHEMA"]).is_some() {
        let name = parser.name()?;
        let others = ["SET OWNER", "SET LOCATION", "SET MANAGEDLOCATION", "RENAME"];
        parser.refuse_in(&others, "for a database", "it has only a comment and DBPROPERTIES")?;
        parser.need("SET DBPROPERTIES")?;
        return Ok(Command::Change(Change::AlterDatabase(name, parser.properties()?)));
    }
    parser.refuse_in(&["INDEX"], "after ALTER", "an index is always up to date")?;
    let is_view = parser.eat("VIEW");
    if is_view {
        let start = parser.index();
        parser.table()?;
        let redefines = parser.at("AS");
        while parser.index() > start {
            parser.prev_token();
        }
        if redefines {
            let view = CreateView { must_exist: true, ..view(parser, text, true)? };
            return Ok(Command::Change(Change::CreateView(view)));
        }
    } else {
        parser.need("TABLE")?;
    }
    let (if_exists, table) = (parser.eat("IF EXISTS"), parser.table()?);
    let partition = partition(parser)?;
    let action = if parser.eat("CONCATENATE") {
        return Ok(Command::Maintain(table, Maintenance::Concatenate(partition)));
    } else if parser.eat("COMPACT") {
        return compact(parser, table, partition);
    } else if let Some(word) = parser.eat_any(&["ARCHIVE", "UNARCHIVE"]) {
        let partition = if partition.is_empty() { required_partition(parser)? } else { partition };
        let archive = Maintenance::Archive { partition, archived: word == "ARCHIVE" };
        return Ok(Command::Maintain(table, archive));
    } else if partition.is_empty() {
        let action = action(parser)?;
        if is_view { Alter::OfView(action.into()) } else { action }
    } else {
        parser.refuse_in(&["RENAME"], "for a partition", "UPDATE its partition columns")?;
        parser.wanted("COMPACT or CONCATENATE, which are all that applies to one partition")?
    };
    Ok(Command::Change(Change::Alter { table, if_exists, action }))
}

fn compact(parser: &mut Parser, table: TableRef, partition: Partition) -> SqlResult<Command> {
    let kind = parser.text()?.to_lowercase();
    if !["minor", "major", "rebalance"].contains(&kind.as_str()) {
        parser.prev_token();
        parser.wanted::<()>("'minor', 'major' or 'rebalance'")?;
    }
    let (mut buckets, mut order_by) = (None, Vec::new());
    loop {
        if kind == "rebalance" && parser.eat("CLUSTERED INTO") {
            buckets = Some(parser.number()?);
            parser.need("BUCKETS")?;
        } else if kind == "rebalance" && parser.eat("ORDER BY") {
            order_by = parser.list(Parser::parse_order_by_expr)?;
        } else if !parser.eat("AND WAIT") {
            break;
        }
    }
    parser
        .refuse(&["POOL", "WITH OVERWRITE"], "a compaction follows the table's own properties")?;
    if kind == "rebalance" {
        let action = Alter::Rebalance { partition, buckets, order_by };
        return Ok(Command::Change(Change::Alter { table, if_exists: false, action }));
    }
    Ok(Command::Maintain(table, Maintenance::Compact { partition, major: kind == "major" }))
}

fn action(parser: &mut Parser) -> SqlResult<Alter> {
    parser.refuse(&["SET OWNER"], "the file system's permissions guard a warehouse")?;
    parser.refuse(&["TOUCH", "UPDATE STATISTICS"], "statistics are kept as rows are written")?;
    let relayouts = ["SET FILEFORMAT", "SET SERDE", "EXCHANGE PARTITION"];
    parser.refuse(&relayouts, REBUILD)?;
    parser.refuse(
        &["ADD CONSTRAINT", "ADD PRIMARY KEY", "DROP CONSTRAINT", "DROP PRIMARY KEY"],
        REBUILD,
    )?;
    let direct = if parser.eat("RENAME TO") {
        return Ok(Alter::Rename(parser.table()?));
    } else if parser.eat_any(&["RENAME COLUMN", "RENAME"]).is_some() {
        let from = parser.name()?;
        parser.need("TO")?;
        Alteration::RenameColumn { from, to: parser.name()? }
    } else if parser.eat("ADD") {
        return add(parser);
    } else if parser.eat("DROP") {
        return Ok(drop(parser)?);
    } else if parser.eat_any(&["CHANGE COLUMN", "CHANGE"]).is_some() {
        let action = Alter::ChangeColumn(parser.name()?, new_column(parser)?);
        parser.eat_any(&["CASCADE", "RESTRICT"]);
        return Ok(action);
    } else if parser.eat_any(&["ALTER COLUMN", "ALTER"]).is_some() {
        return Ok(alter_column(parser)?);
    } else if parser.eat("REPLACE COLUMNS") {
        let columns = parser.parenthesized(new_column)?;
        parser.eat_any(&["CASCADE", "RESTRICT"]);
        return Ok(Alter::ReplaceColumns(columns));
    } else if parser.eat("SET LOCATION") {
        Alteration::SetLocation(parser.path()?.into())
    } else if parser.eat("SET TBLPROPERTIES") {
        Alteration::SetProperties(parser.properties()?)
    } else if parser.eat("SET SERDEPROPERTIES") {
        Alteration::SetSerdeProperties(parser.properties()?)
    } else if parser.eat("UNSET TBLPROPERTIES") {
        parser.eat("IF EXISTS");
        Alteration::UnsetProperties(parser.parenthesized(Parser::text)?)
    } else if parser.eat("CLUSTERED BY") {
        Alteration::Rebucket(Some(buckets(parser)?))
    } else if parser.eat("NOT CLUSTERED") {
        Alteration::Rebucket(None)
    } else if parser.eat("RECOVER PARTITIONS") {
        return Ok(Alter::Repair { add: true, drop: false });
    } else {
        parser.wanted("ADD, DROP, RENAME, CHANGE, ALTER COLUMN, SET, CLUSTERED BY or COMPACT")?
    };
    Ok(Alter::Direct(direct))
}

fn required_partition(parser: &mut Parser) -> Parsed<Partition> {
    if parser.at("PARTITION") { partition(parser) } else { parser.wanted("PARTITION") }
}

fn new_column(parser: &mut Parser) -> SqlResult<ColumnSpec> {
    let mut layout = Layout::default();
    let column = column(parser, &mut layout)?;
    if layout.primary_key.is_some() {
        let message = format!("a PRIMARY KEY cannot be added to a table; {REBUILD}");
        return Err(skep::Error::unsupported(message).into());
    }
    parser
        .refuse(&["FIRST", "AFTER"], "files match columns by position, so their order is fixed")?;
    Ok(column)
}

fn add(parser: &mut Parser) -> SqlResult<Alter> {
    let said_column = parser.eat_any(&["COLUMNS", "COLUMN"]).is_some();
    let if_not_exists = parser.eat("IF NOT EXISTS");
    if !said_column && parser.at("PARTITION") {
        let mut partitions = Vec::new();
        while parser.at("PARTITION") || parser.consume_token(&Token::Comma) {
            let partition = required_partition(parser)?;
            partitions
                .push((partition, parser.eat("LOCATION").then(|| parser.path()).transpose()?));
        }
        return Ok(Alter::AddPartitions { partitions, if_not_exists });
    }
    let columns = match parser.at_token(Token::LParen) {
        true => parser.parenthesized(new_column)?,
        false => parser.list(new_column)?,
    };
    parser.eat_any(&["CASCADE", "RESTRICT"]);
    Ok(Alter::AddColumns { columns, if_not_exists })
}

fn drop(parser: &mut Parser) -> Parsed<Alter> {
    let said_column = parser.eat_any(&["COLUMNS", "COLUMN"]).is_some();
    let if_exists = parser.eat("IF EXISTS");
    if !said_column && parser.at("PARTITION") {
        let partitions = parser.list(|parser| {
            parser.need("PARTITION")?;
            parser.parenthesized(|parser| {
                Parsed::Ok((parser.name()?, Some((comparison(parser)?, parser.parse_expr()?))))
            })
        })?;
        parser.eat("PURGE");
        return Ok(Alter::DropPartitions { partitions, if_exists });
    }
    let columns = match parser.at_token(Token::LParen) {
        true => parser.parenthesized(Parser::name)?,
        false => parser.list(Parser::name)?,
    };
    Ok(Alter::DropColumns { columns, if_exists })
}

fn comparison(parser: &mut Parser) -> Parsed<Comparison> {
    let comparison = match parser.peek_token_ref().token {
        Token::Eq => Comparison::Eq,
        Token::Neq => Comparison::NotEq,
        Token::Lt => Comparison::Lt,
        Token::LtEq => Comparison::LtEq,
        Token::Gt => Comparison::Gt,
        Token::GtEq => Comparison::GtEq,
        _ => return parser.wanted("a comparison, such as ="),
    };
    parser.advance_token();
    Ok(comparison)
}

fn alter_column(parser: &mut Parser) -> Parsed<Alter> {
    let column = parser.name()?;
    Ok(Alter::Direct(if parser.eat("SET DEFAULT") {
        return Ok(Alter::SetDefault(column, parser.parse_expr()?));
    } else if parser.eat("DROP DEFAULT") {
        Alteration::SetDefault { column, default: None }
    } else if let Some(words) = parser.eat_any(&["SET NOT NULL", "DROP NOT NULL"]) {
        Alteration::SetNullable { column, nullable: words == "DROP NOT NULL" }
    } else if parser.eat_any(&["SET DATA TYPE", "TYPE"]).is_some() {
        Alteration::ChangeType { column, to: data_type(parser)? }
    } else if parser.eat("COMMENT") {
        Alteration::SetColumnComment { column, comment: Some(parser.text()?) }
    } else {
        parser.wanted("TYPE, COMMENT, or SET or DROP of DEFAULT or NOT NULL")?
    }))
}

pub(super) fn msck(parser: &mut Parser) -> SqlResult<Command> {
    let repairs = parser.eat("REPAIR");
    parser.need("TABLE")?;
    let table = parser.table()?;
    let mode = parser.eat_any(&["ADD PARTITIONS", "DROP PARTITIONS", "SYNC PARTITIONS"]);
    let add = repairs && mode != Some("DROP PARTITIONS");
    let drop = repairs && mode.is_some_and(|mode| mode != "ADD PARTITIONS");
    let action = Alter::Repair { add, drop };
    Ok(Command::Change(Change::Alter { table, if_exists: false, action }))
}

pub(super) fn vacuum(parser: &mut Parser) -> SqlResult<Command> {
    parser.eat("TABLE");
    let table = parser.table()?;
    let mut retain = None;
    if parser.eat("RETAIN") {
        let count: u32 = parser.number()?;
        let hours = match parser.eat_any(&["HOURS", "HOUR", "DAYS", "DAY"]) {
            Some("HOURS" | "HOUR") => 1,
            Some(_) => 24,
            None => parser.wanted("HOURS or DAYS")?,
        };
        retain = Some(Duration::from_hours(u64::from(count) * hours));
    }
    Ok(Command::Maintain(table, Maintenance::Vacuum { retain, dry_run: parser.eat("DRY RUN") }))
}

pub(super) fn export(parser: &mut Parser) -> SqlResult<Command> {
    parser.need("TABLE")?;
    let table = parser.table()?;
    parser.refuse_in(&["PARTITION"], "in EXPORT", "use COPY (query) TO 'path'")?;
    parser.need("TO")?;
    let export =
        Maintenance::Export { directory: parser.path()?, overwrite: parser.eat("OVERWRITE") };
    Ok(Command::Maintain(table, export))
}

pub(super) fn analyze(parser: &mut Parser) -> SqlResult<Command> {
    parser.need("TABLE")?;
    let table = parser.table()?;
    partition(parser)?;
    parser.need("COMPUTE STATISTICS")?;
    if parser.eat("FOR COLUMNS") && !parser.at_end() {
        parser.list(Parser::name)?;
    }
    parser.eat("NOSCAN");
    Ok(Command::Maintain(table, Maintenance::Analyze))
}
