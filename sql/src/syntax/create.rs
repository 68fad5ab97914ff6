//! CREATE and DROP.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use skep::{Column, DatabaseDefinition, FileFormat};

use super::types::data_type;
use super::words::{Parsed, Words};
use super::{Alter, Change, ColumnSpec, CreateTable, CreateView, Layout, Position};
use crate::error::SqlResult;

const OTHER_CONSTRAINTS: [&str; 4] = ["UNIQUE", "CHECK", "FOREIGN KEY", "REFERENCES"];
const CONSTRAINT_REMEDY: &str = "the constraints that Skep enforces are PRIMARY KEY and NOT NULL";

fn refuse_other_objects(parser: &Parser) -> SqlResult<()> {
    parser.refuse(&["MATERIALIZED VIEW"], "use CREATE TABLE … AS SELECT, or a view")?;
    parser.refuse(&["FUNCTION", "MACRO"], "SHOW FUNCTIONS lists the built-in functions")?;
    parser.refuse(&["ROLE", "USER"], "the file system's permissions guard a warehouse")?;
    parser.refuse(&["UNIQUE INDEX"], CONSTRAINT_REMEDY)
}

pub(super) fn create(parser: &mut Parser, text: &str) -> SqlResult<Change> {
    let or_replace = parser.eat("OR REPLACE");
    parser.refuse(&["TEMPORARY VIEW", "TEMP VIEW"], "use a view, or a temporary table")?;
    let temporary = parser.eat_any(&["TEMPORARY", "TEMP"]).is_some();
    refuse_other_objects(parser)?;
    let bare = !or_replace && !temporary;
    if bare && parser.eat_any(&["DATABASE", "SCHEMA"]).is_some() {
        return database(parser);
    }
    if bare && parser.eat("INDEX") {
        let (if_not_exists, name) = (parser.eat("IF NOT EXISTS"), parser.name()?);
        parser.need("ON")?;
        parser.eat("TABLE");
        let (table, columns) = (parser.table()?, parser.parenthesized(Parser::name)?);
        // Hive names a handler, and builds the index later. Ours is of one kind, and always current.
        parser.text_after("AS")?;
        parser.eat("WITH DEFERRED REBUILD");
        let action = Alter::CreateIndex { name, columns, if_not_exists };
        return Ok(Change::Alter { table, if_exists: false, action });
    }
    if parser.eat("VIEW") {
        return view(parser, text, or_replace).map(Change::CreateView);
    }
    let kind = parser.eat_any(&["EXTERNAL", "TRANSACTIONAL", "MANAGED"]);
    if !parser.eat("TABLE") {
        parser.wanted::<()>("TABLE, VIEW, DATABASE or INDEX")?;
    }
    let (if_not_exists, table) = (parser.eat("IF NOT EXISTS"), parser.table()?);
    let mut layout = Layout::default();
    let like = parser.eat("LIKE").then(|| parser.table()).transpose()?;
    if like.is_none() && parser.at_token(Token::LParen) {
        parser.parenthesized(|parser| element(parser, &mut layout))?;
    }
    while clause(parser, &mut layout)? {}
    let query = (like.is_none() && parser.eat("AS")).then(|| parser.parse_query()).transpose()?;
    Ok(Change::CreateTable(Box::new(CreateTable {
        table,
        or_replace,
        if_not_exists,
        temporary,
        external: kind == Some("EXTERNAL"),
        transactional: kind == Some("TRANSACTIONAL"),
        layout,
        like,
        query,
    })))
}

fn database(parser: &mut Parser) -> SqlResult<Change> {
    let if_not_exists = parser.eat("IF NOT EXISTS");
    let mut definition = DatabaseDefinition::from(parser.name()?.as_str());
    definition.comment = parser.text_after("COMMENT")?;
    parser.refuse_in(
        &["LOCATION", "MANAGEDLOCATION"],
        "for a database",
        "give its tables one instead",
    )?;
    if parser.eat("WITH DBPROPERTIES") {
        definition.properties = parser.properties()?;
    }
    Ok(Change::CreateDatabase { definition, if_not_exists })
}

pub(super) fn view(parser: &mut Parser, text: &str, or_replace: bool) -> SqlResult<CreateView> {
    let (if_not_exists, table) = (parser.eat("IF NOT EXISTS"), parser.table()?);
    let mut columns = Vec::new();
    if parser.at_token(Token::LParen) {
        let column =
            |parser: &mut Parser| Parsed::Ok((parser.name()?, parser.text_after("COMMENT")?));
        columns = parser.parenthesized(column)?;
    }
    let comment = parser.text_after("COMMENT")?;
    let properties = parser.eat("TBLPROPERTIES").then(|| parser.properties()).transpose()?;
    parser.need("AS")?;
    let text = parser.position().map_or(text, |start| text_from(text, start)).into();
    let (query, properties) = (parser.parse_query()?, properties.unwrap_or_default());
    Ok(CreateView {
        table,
        or_replace,
        must_exist: false,
        if_not_exists,
        columns,
        comment,
        properties,
        query,
        text,
    })
}

fn text_from(text: &str, start: Position) -> &str {
    let lines: usize = text.split_inclusive('\n').take(start.line - 1).map(str::len).sum();
    let columns: usize = text[lines..].chars().take(start.column - 1).map(char::len_utf8).sum();
    &text[lines + columns..]
}

/// A column or a table's constraint.
fn element(parser: &mut Parser, layout: &mut Layout) -> SqlResult<()> {
    if parser.eat("CONSTRAINT") {
        parser.name()?;
    }
    if parser.peek_nth_token_ref(1).token == Token::LParen || parser.at("FOREIGN KEY") {
        parser.refuse(&OTHER_CONSTRAINTS, CONSTRAINT_REMEDY)?;
    }
    if parser.at("PRIMARY KEY") {
        return primary_key(parser, layout, None);
    }
    let column = column(parser, layout)?;
    layout.columns.push(column);
    Ok(())
}

fn primary_key(parser: &mut Parser, layout: &mut Layout, column: Option<&str>) -> SqlResult<()> {
    if layout.primary_key.is_some() {
        parser.wanted::<()>("only one key; write a composite one as PRIMARY KEY (a, b)")?;
    }
    parser.need("PRIMARY KEY")?;
    layout.primary_key = Some(match column {
        Some(column) => vec![column.into()],
        None => parser.parenthesized(Parser::name)?,
    });
    constraint_state(parser);
    Ok(())
}

/// Hive demands DISABLE NOVALIDATE, as it cannot enforce a key. Skep enforces it all the same.
fn constraint_state(parser: &mut Parser) {
    let states = ["ENABLE", "DISABLE", "VALIDATE", "NOVALIDATE", "RELY", "NORELY", "ENFORCED"];
    while parser.eat_any(&states).is_some() {}
}

pub(super) fn column(parser: &mut Parser, layout: &mut Layout) -> SqlResult<ColumnSpec> {
    let mut column = Column::new(parser.name()?, data_type(parser)?);
    let mut default = None;
    loop {
        if parser.eat("CONSTRAINT") {
            parser.name()?;
        }
        parser.refuse(&OTHER_CONSTRAINTS, CONSTRAINT_REMEDY)?;
        parser.refuse(&["GENERATED", "AUTO_INCREMENT"], "compute the value in the INSERT")?;
        if parser.at("PRIMARY KEY") {
            primary_key(parser, layout, Some(&column.name))?;
            continue;
        }
        match parser.eat_any(&["NOT NULL", "NULL", "DEFAULT", "COMMENT"]) {
            Some("NOT NULL") => column.nullable = false,
            Some("NULL") => {}
            // Above the level of NOT, which would start `NOT NULL`.
            Some("DEFAULT") => default = Some(parser.parse_subexpr(20)?),
            Some(_) => column.comment = Some(parser.text()?),
            None => return Ok(ColumnSpec { column, default }),
        }
        constraint_state(parser);
    }
}

/// `(columns) INTO n BUCKETS`
pub(super) fn buckets(parser: &mut Parser) -> SqlResult<(Vec<String>, usize)> {
    let columns = parser.parenthesized(Parser::name)?;
    parser.refuse(&["SORTED BY"], "insert with ORDER BY, or COMPACT 'rebalance' ORDER BY")?;
    parser.need("INTO")?;
    let count = parser.number()?;
    parser.need("BUCKETS")?;
    Ok((columns, count))
}

/// Reads one clause after the columns, if there is one.
pub(super) fn clause(parser: &mut Parser, layout: &mut Layout) -> SqlResult<bool> {
    parser.refuse_in(&["STORED BY"], "for access by key", "give the table a PRIMARY KEY")?;
    parser.refuse(&["SKEWED BY"], "use PARTITIONED BY or CLUSTERED BY")?;
    if parser.at("PRIMARY KEY") {
        primary_key(parser, layout, None)?;
    } else if parser.eat("COMMENT") {
        layout.comment = Some(parser.text()?);
    } else if parser.eat("PARTITIONED BY") {
        layout.partition_by = parser.parenthesized(|parser| {
            if matches!(parser.peek_nth_token_ref(1).token, Token::Comma | Token::RParen) {
                return SqlResult::Ok(parser.name()?);
            }
            let spec = column(parser, layout)?;
            layout.columns.push(spec.clone());
            Ok(spec.column.name)
        })?;
    } else if parser.eat("CLUSTERED BY") {
        layout.buckets = Some(buckets(parser)?);
    } else if parser.eat("ROW FORMAT") {
        row_format(parser, layout)?;
    } else if parser.eat("STORED AS INPUTFORMAT") {
        input_format(parser, layout)?;
    } else if parser.eat("STORED AS") {
        let formats = ["AVRO", "RCFILE", "SEQUENCEFILE", "JSONFILE", "ICEBERG"];
        parser.refuse(&formats, "a table is STORED AS ORC, PARQUET or TEXTFILE")?;
        layout.format = match parser.eat_any(&["ORC", "ORCFILE", "PARQUET", "TEXTFILE"]) {
            Some("PARQUET") => Some(FileFormat::Parquet),
            Some("TEXTFILE") if layout.format == Some(FileFormat::OpenCsv) => layout.format,
            Some("TEXTFILE") => Some(FileFormat::Text),
            Some(_) => Some(FileFormat::Orc),
            None => parser.wanted("ORC, PARQUET or TEXTFILE")?,
        };
    } else if parser.eat("LOCATION") {
        layout.location = Some(parser.path()?);
    } else if parser.eat("TBLPROPERTIES") {
        layout.properties.extend(parser.properties()?);
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// `'class' OUTPUTFORMAT 'class'`
fn input_format(parser: &mut Parser, layout: &mut Layout) -> SqlResult<()> {
    let (position, class) = (parser.position(), parser.text()?);
    layout.format = match class.rsplit('.').next() {
        Some("OrcInputFormat") => Some(FileFormat::Orc),
        Some("MapredParquetInputFormat") => Some(FileFormat::Parquet),
        Some("TextInputFormat") if layout.format == Some(FileFormat::OpenCsv) => layout.format,
        Some("TextInputFormat") => Some(FileFormat::Text),
        _ => {
            let error = skep::Error::unsupported(format!(
                "the INPUTFORMAT `{class}` is not supported; a table is ORC, Parquet or text"
            ));
            return Err(crate::SqlError { error, position });
        }
    };
    parser.need("OUTPUTFORMAT")?;
    parser.text()?;
    layout.is_printed_by_hive = true;
    Ok(())
}

fn row_format(parser: &mut Parser, layout: &mut Layout) -> SqlResult<()> {
    const DELIMITERS: [(&str, &str); 6] = [
        ("FIELDS TERMINATED BY", "field.delim"),
        ("ESCAPED BY", "escape.delim"),
        ("COLLECTION ITEMS TERMINATED BY", "collection.delim"),
        ("MAP KEYS TERMINATED BY", "mapkey.delim"),
        ("LINES TERMINATED BY", "line.delim"),
        ("NULL DEFINED AS", "serialization.null.format"),
    ];
    let mut format = FileFormat::Text;
    if parser.eat("SERDE") {
        let position = parser.position();
        let class = parser.text()?;
        format = match class.rsplit('.').next() {
            Some("LazySimpleSerDe") => FileFormat::Text,
            Some("OpenCSVSerde") => FileFormat::OpenCsv,
            Some("OrcSerde") => FileFormat::Orc,
            Some("ParquetHiveSerDe") => FileFormat::Parquet,
            _ => {
                let error = skep::Error::unsupported(format!(
                    "the SERDE `{class}` is not supported; use LazySimpleSerDe, OpenCSVSerde, \
                     OrcSerde or ParquetHiveSerDe, or read_json for JSON"
                ));
                return Err(crate::SqlError { error, position });
            }
        };
    } else {
        parser.need("DELIMITED")?;
        while let Some((_, key)) = DELIMITERS.iter().find(|(words, _)| parser.eat(words)) {
            layout.serde_properties.insert((*key).into(), parser.text()?);
        }
    }
    if parser.eat("WITH SERDEPROPERTIES") {
        layout.serde_properties.extend(parser.properties()?);
    }
    if layout.format.is_none_or(|stated| stated == FileFormat::Text) {
        layout.format = Some(format);
    }
    Ok(())
}

pub(super) fn drop(parser: &mut Parser) -> SqlResult<Change> {
    refuse_other_objects(parser)?;
    let Some(kind) = parser.eat_any(&["TABLE", "VIEW", "DATABASE", "SCHEMA", "INDEX"]) else {
        return Ok(parser.wanted("TABLE, VIEW, DATABASE or INDEX")?);
    };
    let if_exists = parser.eat("IF EXISTS");
    Ok(match kind {
        "TABLE" | "VIEW" => {
            let table = parser.table()?;
            parser.eat("PURGE");
            Change::Drop { table, is_view: kind == "VIEW", if_exists }
        }
        "INDEX" => {
            let name = parser.name()?;
            parser.need("ON")?;
            parser.eat("TABLE");
            Change::Alter {
                table: parser.table()?,
                if_exists,
                action: Alter::DropIndex { name, if_exists },
            }
        }
        _ => {
            let name = parser.name()?;
            let cascade = parser.eat_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE");
            Change::DropDatabase { name, if_exists, cascade }
        }
    })
}
