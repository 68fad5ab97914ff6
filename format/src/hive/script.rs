//! The HiveQL that makes a directory of Skep's a transactional table of Hive 3.1 or 4.
//!
//! Invariant: no name or comment can end a statement or name a variable, in Hive or in Beeline.

use std::fmt::Write;

use skep_types::{Column, Error, Field, Result, TableDefinition, Type, WriteId, fold_name};

use super::stored_name;

/// Hive sees no write id above the last that it gave out. Making a table transactional after the
/// fact moves that mark here, and no other statement moves it by more than one.
pub const LAST_ATTACHABLE_WRITE_ID: WriteId = WriteId(10_000_000);

const WRITER_PROPERTIES: [&str; 5] = [
    "orc.bloom.filter.columns",
    "orc.bloom.filter.fpp",
    "orc.compress",
    "orc.row.index.stride",
    "orc.stripe.size",
];

/// What the directory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Files without event columns, which Hive reads as the rows of write id 0.
    Originals,
    /// Bases and deltas, up to [`LAST_ATTACHABLE_WRITE_ID`].
    Events,
}

/// The statements that make the table `name` in Hive's current database, from the directory that
/// the variable `location` names. Keys, defaults and `NOT NULL` are left out.
pub fn hive_script(name: &str, table: &TableDefinition, contents: Contents) -> Result<String> {
    let name = quoted_name(&fold_name(name))?;
    let mut script = String::from(
        "-- For Hive 3.1 or 4: beeline --hivevar location=DIRECTORY -f FILE\n\
         -- Hive may change and drop DIRECTORY, so give it a copy.\n\
         -- Hive 4 wants it inside its own warehouse.\n",
    );
    let mut properties = vec![
        ("bucketing_version".to_owned(), "2"),
        // Hive 3.1 otherwise matches by name, and misreads files from before a rename.
        ("orc.force.positional.evolution".to_owned(), "true"),
    ];
    let own = table.properties.iter().map(|(key, value)| (fold_name(key), value.as_str()));
    properties.extend(own.filter(|(key, _)| WRITER_PROPERTIES.contains(&key.as_str())));
    let (external, location) = match contents {
        Contents::Originals => {
            properties.push(("transactional".into(), "true"));
            ("", "LOCATION '${location}'\n")
        }
        Contents::Events => ("EXTERNAL ", ""),
    };
    let properties = properties.iter().map(|(key, value)| format!("'{key}'={}", quoted(value)));
    script += &format!(
        "CREATE {external}TABLE {name} {}\n{}STORED AS ORC\n{location}TBLPROPERTIES {};\n",
        columns(table.file_columns(), stored_type)?,
        layout(table)?,
        block(properties)
    );
    if contents == Contents::Events {
        script += &format!(
            "-- Converting the table moves its write ids past those in the directory.\n\
             ALTER TABLE {name} SET TBLPROPERTIES ('EXTERNAL'='FALSE', 'transactional'='true');\n\
             ALTER TABLE {name} SET LOCATION '${{location}}';\n"
        );
    }
    if !table.partition_by.is_empty() {
        // Hive 3.1 otherwise refuses the escapes that it writes itself.
        script += &format!("SET hive.msck.path.validation=ignore;\nMSCK REPAIR TABLE {name};\n");
    }
    Ok(script)
}

/// The clauses between the columns and the format, each with its line end.
fn layout(table: &TableDefinition) -> Result<String> {
    let mut clauses = String::new();
    if let Some(comment) = &table.comment {
        clauses += &format!("COMMENT {}\n", quoted(comment));
    }
    if !table.partition_by.is_empty() {
        let keys = columns(table.partition_columns(), partition_type)?;
        clauses += &format!("PARTITIONED BY {keys}\n");
    }
    if let Some(bucketing) = &table.bucketing {
        let hashed = table.columns_by_id(&bucketing.columns).into_iter();
        let names = hashed.map(|column| quoted_name(&stored_name(column)));
        let names = names.collect::<Result<Vec<_>>>()?.join(", ");
        clauses += &format!("CLUSTERED BY ({names}) INTO {} BUCKETS\n", bucketing.count);
    }
    Ok(clauses)
}

fn columns<'a>(
    columns: impl IntoIterator<Item = &'a Column>,
    type_in_hive: fn(&Type) -> Result<String>,
) -> Result<String> {
    let declare = |column: &Column| {
        let name = quoted_name(&stored_name(column))?;
        let comment = column.comment.as_deref().filter(|_| !column.dropped);
        let comment = comment.map(|text| format!(" COMMENT {}", quoted(text))).unwrap_or_default();
        Ok(format!("{name} {}{comment}", type_in_hive(&column.data_type)?))
    };
    Ok(block(columns.into_iter().map(declare).collect::<Result<Vec<_>>>()?))
}

fn block(items: impl IntoIterator<Item = String>) -> String {
    format!("(\n  {}\n)", items.into_iter().collect::<Vec<_>>().join(",\n  "))
}

/// The type of Hive's that files hold `data_type` as.
fn stored_type(data_type: &Type) -> Result<String> {
    // Hive matches the fields of a struct by their exact names.
    let member = |field: &Field| {
        Ok(format!("{}:{}", quoted_name(&field.name)?, stored_type(&field.data_type)?))
    };
    let list = |keyword: &str, items: Result<Vec<String>>| -> Result<String> {
        Ok(format!("{keyword}<{}>", items?.join(",")))
    };
    let children = || data_type.children().into_iter().map(stored_type).collect();
    Ok(match data_type {
        Type::UTinyInt => "smallint".into(),
        Type::USmallInt => "int".into(),
        Type::UInt | Type::Time(_) | Type::Duration(_) => "bigint".into(),
        Type::UBigInt => "decimal(20,0)".into(),
        Type::FixedBinary(_) => "binary".into(),
        Type::Timestamp(_) | Type::TimestampTz(..) => "timestamp".into(),
        Type::Map(key, _) if key.is_nested() => return Err(lacking(data_type)),
        Type::Struct(fields) if fields.is_empty() => return Err(lacking(data_type)),
        Type::Array(_) | Type::FixedArray(..) => list("array", children())?,
        Type::Map(..) => list("map", children())?,
        Type::Union(_) => list("uniontype", children())?,
        Type::Struct(fields) => list("struct", fields.iter().map(member).collect())?,
        _ => data_type.to_string(),
    })
}

/// The type that Hive can read from the names of a partition column's directories.
fn partition_type(data_type: &Type) -> Result<String> {
    match data_type {
        Type::Time(_) | Type::TimestampTz(..) => Ok("string".into()),
        _ => stored_type(data_type),
    }
}

fn lacking(data_type: &Type) -> Error {
    Error::unsupported(format!("Hive has no type {data_type}; copy the table without it"))
}

/// Whether Hive or Beeline may take it for more than a character.
fn is_unsafe(character: char) -> bool {
    character.is_ascii_control() || "`;$'\"\\".contains(character)
}

fn quoted_name(name: &str) -> Result<String> {
    match name.chars().find(|character| is_unsafe(*character)) {
        None => Ok(format!("`{name}`")),
        Some(character) => Err(Error::unsupported(format!(
            "a script for Hive cannot have {character:?} in the name {name:?}; rename it"
        ))),
    }
}

fn quoted(text: &str) -> String {
    let mut literal = String::from('\'');
    for character in text.chars() {
        match is_unsafe(character) {
            true => write!(literal, "\\{:03o}", character as u32).expect("a string takes any text"),
            false => literal.push(character),
        }
    }
    literal + "'"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(column: Column) -> Result<String> {
        hive_script("t", &TableDefinition::new([column]), Contents::Originals)
    }

    #[test]
    fn a_users_text_stays_text() {
        let comment = Some("it's ${env:HOME};\n!sh é".into());
        let written = script(Column { comment, ..Column::new("A b", Type::UInt) }).unwrap();
        assert!(written.contains(r"`a b` bigint COMMENT 'it\047s \044{env:HOME}\073\012!sh é'"));
        for name in ["a`b", "a;b", "${x}", "a\nb"] {
            assert!(script(Column::new(name, Type::Int)).is_err(), "{name}");
            let nested = Type::Struct(vec![Field::new(name, Type::Int)]);
            assert!(script(Column::new("s", nested)).is_err(), "{name}");
        }
    }
}
