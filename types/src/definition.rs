//! What `CREATE` says about a database or a table. The catalog stores these as JSON.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::{
    BucketField, ColumnId, Error, Field, IndexId, Result, Type, Value, arrow_schema,
    fields_from_arrow, fold_name, same_name, suggestion,
};

/// The most columns that a table may have, dropped ones included.
const MAX_COLUMNS: usize = 20_000;
/// The deepest nesting of a column's type. The catalog's JSON parser has room for little more.
const MAX_COLUMN_DEPTH: usize = 32;

/// `TBLPROPERTIES`, `DBPROPERTIES` or `SERDEPROPERTIES`.
pub type Properties = BTreeMap<String, String>;

/// A database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DatabaseDefinition {
    /// Its name.
    pub name: String,
    /// Its `COMMENT`.
    pub comment: Option<String>,
    /// Its `DBPROPERTIES`.
    pub properties: Properties,
}

impl From<&str> for DatabaseDefinition {
    fn from(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// Who owns a table's files, and what can be done with them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum TableKind {
    /// Managed ORC in base and delta directories, with transactions and history.
    #[default]
    Transactional,
    /// Managed: every visible file in its directory. Dropping it removes them.
    Plain(FileFormat),
    /// Every visible file in its directory. Dropping it keeps them.
    External(FileFormat),
    /// A stored query, which only the SQL layer can read.
    View {
        /// The query's text.
        query: String,
        /// The database that its bare table names refer to.
        database: String,
    },
}

/// The format of the files of a plain or external table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFormat {
    /// Delimited text, as the table's `serde_properties` describe it.
    Text,
    /// Text in the manner of Hive's `OpenCSVSerde`.
    OpenCsv,
    /// ORC.
    Orc,
    /// Parquet.
    Parquet,
}

/// What a column takes when a write leaves it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnDefault {
    /// A constant.
    Value(Value),
    /// The day of the write, in UTC.
    CurrentDate,
    /// The time of the write, in UTC.
    CurrentTimestamp,
}

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Given by the table, and stable through renames.
    pub id: ColumnId,
    /// Its name.
    pub name: String,
    /// Its type.
    pub data_type: Type,
    /// False for `NOT NULL`.
    pub nullable: bool,
    /// Its `DEFAULT`.
    pub default: Option<ColumnDefault>,
    /// What it reads as in rows that were written before it was added.
    pub initial_value: Value,
    /// Its `COMMENT`.
    pub comment: Option<String>,
    /// A dropped column stays in the list, because files match columns by position.
    pub dropped: bool,
}

impl Column {
    /// A nullable column with no default.
    pub fn new(name: impl Into<String>, data_type: Type) -> Self {
        Self {
            id: ColumnId::default(),
            name: name.into(),
            data_type,
            nullable: true,
            default: None,
            initial_value: Value::Null,
            comment: None,
            dropped: false,
        }
    }

    /// Makes it `NOT NULL`.
    #[must_use]
    pub fn not_null(mut self) -> Self {
        self.nullable = false;
        self
    }

    /// Gives it a constant `DEFAULT`.
    #[must_use]
    pub fn with_default(mut self, value: impl Into<Value>) -> Self {
        self.default = Some(ColumnDefault::Value(value.into()));
        self
    }

    /// Its name and type.
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.data_type.clone())
    }
}

/// `CLUSTERED BY … INTO n BUCKETS`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucketing {
    /// The columns that are hashed.
    pub columns: Vec<ColumnId>,
    /// The number of buckets.
    pub count: u16,
}

/// The primary key, or an index that `CREATE INDEX` made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// [`IndexId::PRIMARY`] for the primary key.
    pub id: IndexId,
    /// Its name.
    pub name: String,
    /// The columns of its key, in order.
    pub columns: Vec<ColumnId>,
}

/// A table's columns, layout and properties.
///
/// ```
/// use skep_types::{Column, TableDefinition, Type};
/// let prices = TableDefinition::new([
///     Column::new("symbol", Type::String),
///     Column::new("day", Type::Date),
///     Column::new("close", Type::Double),
/// ])
/// .with_primary_key(["symbol", "day"])?
/// .bucketed_by(["symbol"], 8)?;
/// assert!(!prices.column("DAY")?.nullable);
/// # Ok::<(), skep_types::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableDefinition {
    /// Transactional, plain, external or a view.
    pub kind: TableKind,
    /// Every column that it ever had, partition columns included, in the order of `SELECT *`.
    pub all_columns: Vec<Column>,
    /// `PARTITIONED BY`, in the order of the directories.
    pub partition_by: Vec<ColumnId>,
    /// `CLUSTERED BY`.
    pub bucketing: Option<Bucketing>,
    /// Its indexes, the primary key among them.
    pub indexes: Vec<Index>,
    /// The greatest index id given so far.
    pub last_index_id: IndexId,
    /// The names of the partitions that refuse writes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub archived: BTreeSet<String>,
    /// Its `LOCATION`, if it has one of its own.
    pub location: Option<PathBuf>,
    /// Its `TBLPROPERTIES`.
    pub properties: Properties,
    /// Its `ROW FORMAT`, under Hive's names such as `field.delim`.
    pub serde_properties: Properties,
    /// Its `COMMENT`.
    pub comment: Option<String>,
}

impl TableDefinition {
    /// A transactional table with these columns.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        let number = |(id, column)| Column { id: ColumnId(id), ..column };
        Self { all_columns: (0..).zip(columns).map(number).collect(), ..Self::default() }
    }

    /// A transactional table that holds batches of `schema`. Every column is nullable.
    pub fn from_arrow(schema: &Schema) -> Result<Self> {
        let fields = fields_from_arrow(schema)?.into_iter();
        Ok(Self::new(fields.map(|field| Column::new(field.name, field.data_type))))
    }

    /// Sets the primary key, whose columns become `NOT NULL`.
    pub fn with_primary_key(
        mut self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let columns = self.column_ids(names)?;
        for column in self.all_columns.iter_mut().filter(|column| columns.contains(&column.id)) {
            column.nullable = false;
        }
        self.indexes.retain(|index| index.id != IndexId::PRIMARY);
        self.indexes.insert(0, Index { id: IndexId::PRIMARY, name: "primary_key".into(), columns });
        Ok(self)
    }

    /// Partitions the table by some of its columns.
    pub fn partitioned_by(
        mut self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        self.partition_by = self.column_ids(names)?;
        Ok(self)
    }

    /// Spreads each partition's rows over `count` buckets, by Hive's hash of these columns.
    pub fn bucketed_by(
        mut self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        count: usize,
    ) -> Result<Self> {
        let count =
            u16::try_from(count).ok().filter(|count| (1..=BucketField::LIMIT).contains(count));
        let count = count.ok_or_else(|| {
            Error::invalid(format!("the number of buckets must be 1 to {}", BucketField::LIMIT))
        })?;
        self.bucketing = Some(Bucketing { columns: self.column_ids(names)?, count });
        Ok(self)
    }

    /// Sets a table property.
    #[must_use]
    pub fn with_property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
    }

    /// The same shape and settings, with none of its past: no dropped columns, and no location.
    pub fn like(&self) -> Result<Self> {
        let names = |ids| self.columns_by_id(ids).into_iter().map(|column| &column.name);
        let columns =
            self.columns().map(|column| Column { initial_value: Value::Null, ..column.clone() });
        let mut copy = Self::new(columns).partitioned_by(names(&self.partition_by))?;
        if let Some(bucketing) = &self.bucketing {
            copy = copy.bucketed_by(names(&bucketing.columns), bucketing.count.into())?;
        }
        if let Some(key) = self.primary_key() {
            copy = copy.with_primary_key(names(&key.columns))?;
        }
        if !matches!(self.kind, TableKind::View { .. }) {
            copy.kind = self.kind.clone();
            copy.serde_properties.clone_from(&self.serde_properties);
            copy.properties.clone_from(&self.properties);
        }
        Ok(copy)
    }

    /// The table property `key`, in whatever case it was set.
    pub fn property(&self, key: &str) -> Option<&str> {
        let found = self.properties.iter().find(|(name, _)| same_name(name, key));
        found.map(|(_, value)| value.as_str())
    }

    /// Whether the table has transactions and history.
    pub fn is_transactional(&self) -> bool {
        self.kind == TableKind::Transactional
    }

    /// The columns that a user sees.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.all_columns.iter().filter(|column| !column.dropped)
    }

    /// The columns that files hold, by position: dropped ones too, but no partition column.
    pub fn file_columns(&self) -> impl Iterator<Item = &Column> {
        self.all_columns.iter().filter(|column| !self.partition_by.contains(&column.id))
    }

    /// The partition columns, in the order of the directories.
    pub fn partition_columns(&self) -> Vec<&Column> {
        self.columns_by_id(&self.partition_by)
    }

    /// The columns with these ids, in that order.
    pub fn columns_by_id(&self, ids: &[ColumnId]) -> Vec<&Column> {
        let find = |id: &ColumnId| self.all_columns.iter().find(|column| column.id == *id);
        ids.iter().filter_map(find).collect()
    }

    /// The column called `name`, in any case.
    pub fn column(&self, name: &str) -> Result<&Column> {
        self.columns().find(|column| same_name(&column.name, name)).ok_or_else(|| {
            let hint = suggestion(name, self.columns().map(|column| column.name.as_str()));
            Error::NotFound(format!("there is no column `{name}`{hint}"))
        })
    }

    /// The ids of the named columns, none of which may be named twice.
    pub fn column_ids(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<ColumnId>> {
        let mut ids = Vec::new();
        for name in names {
            let column = self.column(name.as_ref())?;
            if ids.contains(&column.id) {
                return Err(Error::invalid(format!(
                    "the column `{}` is listed twice",
                    column.name
                )));
            }
            ids.push(column.id);
        }
        Ok(ids)
    }

    /// The primary key, if there is one.
    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.id == IndexId::PRIMARY)
    }

    /// The names and types of the columns that a user sees.
    pub fn fields(&self) -> Vec<Field> {
        self.columns().map(Column::field).collect()
    }

    /// The Arrow schema of a scan of every column.
    pub fn schema(&self) -> SchemaRef {
        arrow_schema(&self.fields())
    }

    /// Refuses a definition that no table can have.
    pub fn validate(&self) -> Result<()> {
        if self.all_columns.len() > MAX_COLUMNS {
            return Err(Error::invalid(format!("a table has at most {MAX_COLUMNS} columns")));
        }
        if self.file_columns().all(|column| column.dropped) {
            return Err(Error::invalid("a table needs a column that is not a partition column"));
        }
        let mut names = HashSet::new();
        for column in self.columns() {
            let place = |error: Error| error.at(format_args!("column `{}`", column.name));
            let name = fold_name(&column.name);
            if name.is_empty() || name.starts_with("row__") {
                return Err(place(Error::invalid("a name may not be empty or start with ROW__")));
            }
            if !names.insert(name) {
                return Err(place(Error::invalid(
                    "the name is used twice; names match in any case",
                )));
            }
            column.data_type.validate_to_depth(MAX_COLUMN_DEPTH).map_err(place)?;
            let sample = match &column.default {
                Some(ColumnDefault::Value(value)) => value,
                Some(ColumnDefault::CurrentDate) => &Value::Date(1),
                Some(ColumnDefault::CurrentTimestamp) => &Value::Timestamp(0),
                None => &Value::Null,
            };
            sample
                .to_array(&column.data_type, 1)
                .map_err(|error| place(error.at("its default")))?;
        }
        self.validate_layout()
    }

    fn validate_layout(&self) -> Result<()> {
        let refuse = |column: &Column, role: &str| {
            let (name, data_type) = (&column.name, &column.data_type);
            Err(Error::invalid(format!("the {data_type} column `{name}` cannot be {role}")))
        };
        for column in self.partition_columns() {
            if !column.data_type.can_partition() {
                return refuse(column, "a partition column");
            }
        }
        if let Some(bucketing) = &self.bucketing {
            if bucketing.columns.is_empty() {
                return Err(Error::invalid("buckets need at least one column to hash"));
            }
            let columns = self.columns_by_id(&bucketing.columns);
            if let Some(column) =
                columns.iter().find(|column| self.partition_by.contains(&column.id))
            {
                return refuse(column, "both a partition column and a bucket column");
            }
        }
        for index in &self.indexes {
            if !self.is_transactional() {
                return Err(Error::unsupported(
                    "only a transactional table can have a primary key or an index",
                ));
            }
            if index.columns.is_empty() {
                return Err(Error::invalid("a key needs at least one column"));
            }
            let columns = self.columns_by_id(&index.columns);
            if let Some(column) = columns.iter().find(|column| column.data_type.is_nested()) {
                return refuse(column, "part of a key");
            }
        }
        Ok(())
    }
}
