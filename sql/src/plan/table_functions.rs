//! Functions that stand for a table: the file readers, the change feed and number series.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_table::{generate_series, range};
use datafusion::logical_expr::{LogicalPlan, lit};
use skep::{CsvOptions, Error, FileSource, Result, Type, Value, suggestion};

use super::Binder;
use super::relations::distinct_scan;
use crate::error::SqlResult;
use crate::scan::{Origin, single_value};
use crate::syntax::ast::{FunctionArg, FunctionArgExpr};
use crate::syntax::{from_home, parse_columns, parse_table_name};

pub(crate) const TABLE_FUNCTIONS: [&str; 14] = [
    "explode",
    "generate_series",
    "inline",
    "json_tuple",
    "parse_url_tuple",
    "posexplode",
    "range",
    "read_acid",
    "read_csv",
    "read_json",
    "read_orc",
    "read_parquet",
    "stack",
    "table_changes",
];

impl Binder {
    pub(super) fn table_function(
        &self,
        name: &str,
        arguments: Vec<FunctionArg>,
        owner: &str,
    ) -> SqlResult<LogicalPlan> {
        self.forbid_caching();
        let (mut positional, mut named) = (Vec::new(), Vec::new());
        for argument in arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => {
                    positional.push(self.constant(&value)?)
                }
                FunctionArg::Named { name: option, arg: FunctionArgExpr::Expr(value), .. }
                    if name == "read_csv" =>
                {
                    named.push((option.value, self.constant(&value)?));
                }
                other => {
                    return Err(Error::invalid(format!(
                        "`{other}` cannot be an argument of {name}"
                    ))
                    .into());
                }
            }
        }
        let reference = TableReference::bare(name);
        if name == "range" || name == "generate_series" {
            let function = if name == "range" { range() } else { generate_series() };
            let bounds: Vec<_> = positional.into_iter().map(lit).collect();
            let executor = self.context.shared.executor()?;
            let series = function.create_table_provider_with_args(TableFunctionArgs::new(
                &bounds,
                executor.state(),
            ))?;
            return distinct_scan(reference, provider_as_source(series));
        }
        let mut values: Vec<_> =
            positional.iter().map(|value| single_value(value).unwrap_or(Value::Null)).collect();
        if let Some(Value::String(path)) = values.first_mut() {
            *path = from_home(path);
        }
        let origin = match name {
            "table_changes" => self.changes(&values)?,
            _ => Origin::Files(self.files(name, &values, named)?),
        };
        self.scan(reference, owner, origin, None)
    }

    fn files(
        &self,
        name: &str,
        values: &[Value],
        named: Vec<(String, ScalarValue)>,
    ) -> SqlResult<FileSource> {
        let warehouse = &self.context.shared.warehouse;
        let files = match (name, values) {
            ("read_orc", [Value::String(path)]) => FileSource::orc(warehouse, path),
            ("read_parquet", [Value::String(path)]) => FileSource::parquet(warehouse, path),
            ("read_json", [Value::String(path)]) => FileSource::json(warehouse, path),
            ("read_csv", [Value::String(path)]) => {
                FileSource::csv(warehouse, path, csv_options(named)?)
            }
            ("read_acid", [Value::String(path)]) => FileSource::acid(warehouse, path, None),
            ("read_acid", [Value::String(path), Value::String(ids)]) => {
                FileSource::acid(warehouse, path, Some(ids))
            }
            _ if TABLE_FUNCTIONS.contains(&name) => {
                Err(Error::invalid(format!("call it as {name}('path')")))
            }
            _ => Err(Error::NotFound(format!(
                "there is no table function `{name}`{}",
                suggestion(name, TABLE_FUNCTIONS)
            ))),
        }?;
        files.notes().iter().for_each(|note| self.context.note(note));
        Ok(files)
    }

    fn changes(&self, values: &[Value]) -> SqlResult<Origin> {
        let ([Value::String(table), from] | [Value::String(table), from, _]) = values else {
            return Err(Error::invalid(
                "call it as table_changes('table', from_version[, to_version])",
            )
            .into());
        };
        let version = |point: &Value| match point {
            Value::String(_) => self.version(&point.cast(&Type::TIMESTAMP)?),
            _ => self.version(point),
        };
        let name = self.name(&parse_table_name(table).map_err(|error| error.error)?);
        let (from, to) =
            (version(from)?, values.get(2).map_or(Ok(self.snapshots.main.version()), version)?);
        let feed = self.context.shared.warehouse.changes(&name, from, Some(to))?;
        Ok(Origin::Stream(feed.schema(), Arc::new(move || feed.run())))
    }
}

fn csv_options(named: Vec<(String, ScalarValue)>) -> Result<CsvOptions> {
    let mut options = CsvOptions::default();
    for (name, given) in named {
        let values = match &given {
            ScalarValue::List(list) => {
                (0..list.value(0).len()).map(|at| Value::from_array(&list.value(0), at)).collect()
            }
            one => single_value(one)
                .map(|one| vec![one])
                .ok_or_else(|| Error::invalid(format!("`{name}` takes a value or an array"))),
        };
        for value in values? {
            match (name.as_str(), &value) {
                ("types", Value::String(columns)) => {
                    let columns = parse_columns(columns)
                        .map_err(|error| error.error.at("types => 'name type, …'"))?;
                    options.types.extend(columns);
                }
                _ => options.set(&name, &value)?,
            }
        }
    }
    Ok(options)
}
