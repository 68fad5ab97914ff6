//! The columns that several files and their `key=value` directories have between them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use skep_format::hive::partition_component;
use skep_types::{Error, Field, Precision, Result, Type, Value, fold_name, same_name};

/// Columns that grow to hold those of each file in turn.
#[derive(Default)]
pub(super) struct Columns {
    pub fields: Vec<Field>,
    /// For each, the file that first gave it a type.
    typed_by: Vec<Option<PathBuf>>,
    positions: HashMap<String, usize>,
}

impl Columns {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(&fold_name(name)).copied()
    }

    /// Adds a column of no type yet, changing its name if that is taken.
    pub fn push(&mut self, name: &str) -> usize {
        let (mut name, position) = (name.to_owned(), self.fields.len());
        while name.is_empty() || self.position(&name).is_some() {
            name = format!("{name}_{position}");
        }
        self.positions.insert(fold_name(&name), position);
        self.fields.push(Field::new(name, Type::String));
        self.typed_by.push(None);
        position
    }

    /// Leaves out the columns that are not `wanted`, and gives the positions that the others had.
    pub fn retain(&mut self, wanted: impl Fn(&Field) -> bool) -> Vec<usize> {
        let all = std::mem::take(self);
        let kept: Vec<_> = (0..all.fields.len()).filter(|at| wanted(&all.fields[*at])).collect();
        for at in &kept {
            let position = self.push(&all.fields[*at].name);
            self.fields[position].clone_from(&all.fields[*at]);
            self.typed_by[position].clone_from(&all.typed_by[*at]);
        }
        kept
    }

    /// Makes the column at `position` hold what `path` has there too.
    pub fn widen(
        &mut self,
        position: usize,
        data_type: &Type,
        path: &Path,
        remedy: &str,
    ) -> Result<()> {
        let Field { name, data_type: own } = &mut self.fields[position];
        *own = match &self.typed_by[position] {
            None => data_type.clone(),
            Some(first) => common_type(own, data_type).ok_or_else(|| {
                Error::invalid(format!(
                    "the column `{name}` is {own} in `{}` but {data_type} in `{}`; {remedy}",
                    first.display(),
                    path.display()
                ))
            })?,
        };
        self.typed_by[position].get_or_insert_with(|| path.into());
        Ok(())
    }
}

/// A type for the values of both. One that it cannot hold exactly is refused when it is read.
fn common_type(a: &Type, b: &Type) -> Option<Type> {
    let boxed = |a, b| common_type(a, b).map(Box::new);
    let digits = |data_type: &Type| match (data_type, data_type.integer_range()) {
        (Type::Decimal(precision, scale), _) => Some((precision - scale, *scale)),
        (_, range) => Some((range?.1.ilog10() as u8 + 1, 0)),
    };
    Some(match (a, b) {
        _ if b.widens_to(a) => a.clone(),
        _ if a.widens_to(b) => b.clone(),
        (Type::Timestamp(_), Type::Timestamp(_)) => Type::TIMESTAMP,
        (Type::TimestampTz(a, zone), Type::TimestampTz(b, _)) => {
            Type::TimestampTz(Precision::min(*a, *b), zone.clone())
        }
        (Type::Array(a), Type::Array(b)) => Type::Array(boxed(a, b)?),
        (Type::Map(a, a_value), Type::Map(b, b_value)) => {
            Type::Map(boxed(a, b)?, boxed(a_value, b_value)?)
        }
        (Type::Struct(a), Type::Struct(b)) => {
            let mut fields = a.clone();
            for field in b {
                match fields.iter_mut().find(|own| same_name(&own.name, &field.name)) {
                    Some(own) => own.data_type = common_type(&own.data_type, &field.data_type)?,
                    None => fields.push(field.clone()),
                }
            }
            Type::Struct(fields)
        }
        _ if a.is_text() && b.is_text() => Type::String,
        _ => match (digits(a), digits(b)) {
            (Some(a), Some(b)) => {
                Type::Decimal((a.0.max(b.0) + a.1.max(b.1)).min(38), a.1.max(b.1))
            }
            _ if a.to_arrow().is_numeric() && b.to_arrow().is_numeric() => Type::Double,
            _ => return None,
        },
    })
}

/// The columns that the directories between `root` and each of `paths` name, and each path's values.
pub(super) fn partition_columns(
    root: &Path,
    paths: &[&Path],
) -> Result<(Vec<Field>, Vec<Vec<Value>>)> {
    let (mut columns, mut rows) = (Columns::default(), Vec::new());
    for path in paths {
        let mut values = Vec::new();
        let below = path.parent().and_then(|parent| parent.strip_prefix(root).ok());
        for part in below.into_iter().flatten() {
            if let Some((key, text)) = partition_component(&part.to_string_lossy())? {
                let position = columns.position(&key).unwrap_or_else(|| columns.push(&key));
                values.resize(values.len().max(position + 1), Value::Null);
                values[position] = text.into();
            }
        }
        rows.push(values);
    }
    rows.iter_mut().for_each(|values| values.resize(columns.fields.len(), Value::Null));
    for (position, field) in columns.fields.iter_mut().enumerate() {
        // A type is taken only if it spells every value the same, so `007` stays text.
        let converted = |data_type: Type| {
            let convert = |values: &Vec<Value>| match &values[position] {
                Value::String(text) => values[position]
                    .cast(&data_type)
                    .ok()
                    .filter(|value| value.to_string() == *text),
                _ => Some(Value::Null),
            };
            let values: Vec<Value> = rows.iter().map(convert).collect::<Option<_>>()?;
            values.iter().any(|value| !value.is_null()).then_some((data_type, values))
        };
        if let Some((data_type, values)) =
            [Type::BigInt, Type::Date, Type::Boolean].into_iter().find_map(converted)
        {
            field.data_type = data_type;
            rows.iter_mut().zip(values).for_each(|(row, value)| row[position] = value);
        }
    }
    Ok((columns.fields, rows))
}
