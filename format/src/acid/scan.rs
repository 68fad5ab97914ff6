//! Reads stored rows as a table's current columns.
//!
//! Columns match by position. A column that is newer than the rows, or that names the partition, is a
//! constant; one whose type has changed is converted. The filter is exact: the file applies the terms
//! that it can, and the rest are applied after conversion.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{SchemaRef, UInt64Type};
use skep_types::{Field, Predicate, Result, Type, Value, arrow_schema, conform, same_name};

use super::inserts::Holder;
use super::later_fields::without_later_fields;
use super::{Inserts, row_id_fields};
use crate::orc::{self, Read, ReadCounters, Rows};
use crate::{Split, batch_of};

/// Gives the rows that a scan considers. Each of its splits asks.
pub type LateRows = Arc<dyn Fn() -> Result<Rows> + Send + Sync>;

/// A partition of a table. A table that is not partitioned has one, with no name and no values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Partition {
    /// Its name, as in `day=2024-05-01/region=eu`.
    pub name: String,
    /// The value of each partition column.
    pub values: Vec<Value>,
}

/// Where a column's values come from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// This position of the stored row; or this value, where the row is shorter.
    Stored(usize, Value),
    /// This value of the partition.
    Partition(usize),
}

/// A column that a scan gives or filters on.
#[derive(Clone, Debug)]
pub struct ScanColumn {
    /// Its name and type in the table.
    pub field: Field,
    /// Where its values come from.
    pub origin: Origin,
}

/// What to read of every file of a table.
#[derive(Clone, Debug)]
pub struct RowScan {
    /// The columns that it gives.
    pub columns: Vec<ScanColumn>,
    /// The columns that the predicate names.
    pub filter_columns: Vec<ScanColumn>,
    /// Bound to `filter_columns`.
    pub predicate: Predicate,
    /// Adds the two [`row_id_fields`].
    pub row_ids: bool,
    /// Whether statistics and bloom filters may skip rows.
    pub pruning: bool,
    /// Counts what is read and skipped.
    pub counters: Option<Arc<ReadCounters>>,
}

impl RowScan {
    /// Reads these columns of every row.
    pub fn new(columns: Vec<ScanColumn>) -> Self {
        Self {
            columns,
            filter_columns: Vec::new(),
            predicate: Predicate::TRUE,
            row_ids: false,
            pruning: true,
            counters: None,
        }
    }

    /// The schema of its batches.
    pub fn schema(&self) -> SchemaRef {
        let row_ids = self.row_ids.then(row_id_fields).into_iter().flatten();
        arrow_schema(
            &self
                .columns
                .iter()
                .map(|column| column.field.clone())
                .chain(row_ids)
                .collect::<Vec<_>>(),
        )
    }

    /// What remains of the predicate in `partition`.
    pub fn predicate_in(&self, partition: &Partition) -> Predicate {
        self.filter_columns.iter().fold(self.predicate.clone(), |predicate, column| {
            match column.origin {
                Origin::Partition(number) => {
                    predicate.given(&column.field.name, &partition.values[number])
                }
                Origin::Stored(..) => predicate,
            }
        })
    }

    /// The splits that read `rows` of `inserts`, in order. `schema` is [`Self::schema`].
    pub fn plan(
        &self,
        schema: &SchemaRef,
        partition: &Partition,
        inserts: &Arc<Inserts>,
        rows: Rows,
    ) -> Result<Vec<Split>> {
        self.plan_rows(schema, partition, inserts, rows, None)
    }

    /// [`plan`](Self::plan), for rows that are worked out only once a split is read.
    pub fn plan_late(
        &self,
        schema: &SchemaRef,
        partition: &Partition,
        inserts: &Arc<Inserts>,
        rows: LateRows,
    ) -> Result<Vec<Split>> {
        self.plan_rows(schema, partition, inserts, Rows::All, Some(rows))
    }

    fn plan_rows(
        &self,
        schema: &SchemaRef,
        partition: &Partition,
        inserts: &Arc<Inserts>,
        rows: Rows,
        late: Option<LateRows>,
    ) -> Result<Vec<Split>> {
        let stored = inserts.fields();
        let predicate = self.predicate_of(partition, stored);
        let nothing_wanted = matches!(&rows, Rows::Only(positions) if positions.is_empty());
        if predicate == Predicate::FALSE || inserts.row_count() == 0 || nothing_wanted {
            return Ok(Vec::new());
        }
        let in_file = matches!(inserts.holder, Holder::File(..));
        let (pushed, residual) = match in_file {
            true => self.divide(&predicate, stored)?,
            false => (Predicate::TRUE, predicate),
        };
        let is_event_file = matches!(inserts.holder, Holder::File(_, [_, ..]));
        let row_ids = self.row_ids.then(|| (inserts.clone(), partition.name.clone()));
        let assembly = Arc::new(Assembly {
            row_ids,
            ..Assembly::new(self, schema, partition, stored, residual, is_event_file)
        });
        let columns = assembly.stored_positions.clone();
        match &inserts.holder {
            Holder::File(file, root) => {
                let splits = file.plan(Read {
                    root: root.to_vec(),
                    columns: Some(columns),
                    predicate: pushed,
                    rows,
                    positions: self.row_ids,
                    pruning: self.pruning,
                    counters: self.counters.clone(),
                })?;
                let assembled = splits.into_iter().map(|split| {
                    let (assembly, late) = (assembly.clone(), late.clone());
                    let start = move |split: orc::Split| match late {
                        Some(rows) => Ok(split.narrowed(rows()?).read()),
                        None => Ok(split.read()),
                    };
                    Split::fallible(split.row_count(), || start(split))
                        .map(move |batch| assembly.finish(&batch))
                });
                Ok(assembled.collect())
            }
            Holder::Memory(batch) => {
                let (batch, positions) = (batch.project(&columns)?, self.row_ids);
                let read = move || {
                    let rows = late.map_or(Ok(rows), |rows| rows())?;
                    Ok([assembly.finish(&select(&batch, &rows, positions)?)])
                };
                Ok(vec![Split::fallible(inserts.row_count(), read)])
            }
        }
    }

    /// The same for rows without keys, in another format. `read` gives the `stored` fields at some
    /// positions, and may leave out any row that the predicate which it is given does not select.
    pub fn plan_with(
        &self,
        schema: &SchemaRef,
        partition: &Partition,
        stored: &[Field],
        read: impl FnOnce(&[usize], &Predicate) -> Result<Vec<Split>>,
    ) -> Result<Vec<Split>> {
        let predicate = self.predicate_of(partition, stored);
        if predicate == Predicate::FALSE {
            return Ok(Vec::new());
        }
        let pruner =
            if self.pruning { self.divide(&predicate, stored)?.0 } else { Predicate::TRUE };
        let assembly = Arc::new(Assembly::new(self, schema, partition, stored, predicate, false));
        let assemble = |split: Split| {
            let assembly = assembly.clone();
            split.map(move |batch| assembly.finish(&batch))
        };
        Ok(read(&assembly.stored_positions, &pruner)?.into_iter().map(assemble).collect())
    }

    /// What remains of the predicate in `partition`, for rows that have only the `stored` fields.
    fn predicate_of(&self, partition: &Partition, stored: &[Field]) -> Predicate {
        self.filter_columns.iter().fold(self.predicate_in(partition), |predicate, column| {
            match &column.origin {
                Origin::Stored(position, absent) if *position >= stored.len() => {
                    predicate.given(&column.field.name, absent)
                }
                _ => predicate,
            }
        })
    }

    /// The terms of `predicate` that a file can test, bound to its `stored` fields, and the others.
    fn divide(&self, predicate: &Predicate, stored: &[Field]) -> Result<(Predicate, Predicate)> {
        let stored_field = |name: &str| {
            self.filter_columns.iter().find_map(|column| filterable(column, name, stored))
        };
        let (pushed, residual): (Vec<_>, Vec<_>) = (predicate.conjuncts().iter().cloned())
            .partition(|term| term.columns().iter().all(|name| stored_field(name).is_some()));
        let pushed = Predicate::all(pushed)
            .renamed(&|name| stored_field(name).map_or(name, |field| &field.name).into());
        Ok((pushed.bind(stored)?, Predicate::all(residual)))
    }
}

/// The stored field of the column `name`, if a test of it means the same as a test of the column.
fn filterable<'a>(column: &ScanColumn, name: &str, stored: &'a [Field]) -> Option<&'a Field> {
    let field = match column.origin {
        Origin::Stored(position, _) if column.field.name == name => stored.get(position)?,
        _ => return None,
    };
    let (old, new) = (&field.data_type, &column.field.data_type);
    let named_once = stored.iter().filter(|other| same_name(&other.name, &field.name)).count() == 1;
    (named_once && !is_padded(old) && (old == new || old.widens_to(new))).then_some(field)
}

/// Files hold `char` with its padding, and tables without.
fn is_padded(data_type: &Type) -> bool {
    matches!(data_type, Type::Char(_)) || data_type.children().into_iter().any(is_padded)
}

/// Does for rows in memory what the ORC reader does for a file.
fn select(batch: &RecordBatch, rows: &Rows, positions: bool) -> Result<RecordBatch> {
    let row_count = batch.num_rows();
    let numbers =
        positions.then(|| Arc::new(UInt64Array::from_iter_values(0..row_count as u64)) as ArrayRef);
    let batch = unnamed(batch.columns().iter().cloned().chain(numbers).collect(), row_count)?;
    let (listed, keep_listed) = match rows {
        Rows::All => return Ok(batch),
        Rows::Only(listed) => (listed, true),
        Rows::Except(listed) => (listed, false),
    };
    let mut keep = vec![!keep_listed; row_count];
    listed
        .iter()
        .take_while(|row| *row < row_count as u64)
        .for_each(|row| keep[row as usize] = keep_listed);
    Ok(filter_record_batch(&batch, &BooleanBuffer::from(keep).into())?)
}

fn unnamed(columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
    let fields = columns
        .iter()
        .map(|column| arrow::datatypes::Field::new("", column.data_type().clone(), true));
    batch_of(
        Arc::new(arrow::datatypes::Schema::new(fields.collect::<Vec<_>>())),
        columns,
        row_count,
    )
}

/// How one column is made from a batch that was read.
enum Recipe {
    /// This column of the batch, conformed to each type in turn.
    Read(usize, Vec<Type>),
    /// This column, which compaction has rewritten in a wider type than its version has.
    Narrow(usize, Type),
    Constant(Value, Type),
}

impl Recipe {
    fn make(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        match self {
            Self::Read(column, types) => types
                .iter()
                .try_fold(batch.column(*column).clone(), |array, to| conform(&array, to)),
            Self::Narrow(column, to) => {
                conform(&without_later_fields(batch.column(*column), to)?, to)
            }
            Self::Constant(value, data_type) => value.to_array(data_type, batch.num_rows()),
        }
    }
}

/// Turns the batches of one file into those of the scan.
struct Assembly {
    stored_positions: Vec<usize>,
    schema: SchemaRef,
    columns: Vec<Recipe>,
    residual: Predicate,
    residual_schema: SchemaRef,
    residual_columns: Vec<Recipe>,
    /// The source of the keys, and the partition's name, if the scan gives row ids.
    row_ids: Option<(Arc<Inserts>, String)>,
}

impl Assembly {
    fn new(
        scan: &RowScan,
        schema: &SchemaRef,
        partition: &Partition,
        stored: &[Field],
        residual: Predicate,
        is_event_file: bool,
    ) -> Self {
        let mut stored_positions = Vec::new();
        let mut column_of_position = vec![None; stored.len()];
        let mut recipe = |column: &ScanColumn| {
            let wanted = &column.field.data_type;
            let position = match &column.origin {
                Origin::Partition(number) => {
                    return Recipe::Constant(partition.values[*number].clone(), wanted.clone());
                }
                Origin::Stored(position, _) if *position < column_of_position.len() => *position,
                Origin::Stored(_, absent) => {
                    return Recipe::Constant(absent.clone(), wanted.clone());
                }
            };
            let read = *column_of_position[position].get_or_insert_with(|| {
                stored_positions.push(position);
                stored_positions.len() - 1
            });
            let stored = &stored[position].data_type;
            if is_event_file && stored != wanted && wanted.widens_to(stored) {
                return Recipe::Narrow(read, wanted.clone());
            }
            let steps = [is_padded(stored).then_some(stored), (stored != wanted).then_some(wanted)];
            Recipe::Read(read, steps.into_iter().flatten().cloned().collect())
        };
        let names = residual.columns();
        let filtered: Vec<_> = scan
            .filter_columns
            .iter()
            .filter(|column| names.contains(&*column.field.name))
            .collect();
        let columns = scan.columns.iter().map(&mut recipe).collect();
        let residual_columns = filtered.iter().map(|column| recipe(column)).collect();
        Self {
            stored_positions,
            schema: schema.clone(),
            columns,
            residual_schema: arrow_schema(
                &filtered.iter().map(|column| column.field.clone()).collect::<Vec<_>>(),
            ),
            residual_columns,
            residual,
            row_ids: None,
        }
    }

    fn finish(&self, read: &RecordBatch) -> Result<RecordBatch> {
        let make = |recipes: &[Recipe], batch| {
            recipes.iter().map(|recipe| recipe.make(batch)).collect::<Result<Vec<_>>>()
        };
        let survivors;
        let batch = if self.residual == Predicate::TRUE {
            read
        } else {
            let tested = batch_of(
                self.residual_schema.clone(),
                make(&self.residual_columns, read)?,
                read.num_rows(),
            )?;
            survivors =
                filter_record_batch(read, &BooleanArray::from(self.residual.evaluate(&tested)?))?;
            &survivors
        };
        let mut columns = make(&self.columns, batch)?;
        if let Some((inserts, partition)) = &self.row_ids {
            let positions = batch.column(self.stored_positions.len()).as_primitive::<UInt64Type>();
            columns.push(inserts.keys()?.keys_at(positions.values()).into_struct());
            columns.push(Arc::new(StringArray::new_repeated(partition, batch.num_rows())));
        }
        batch_of(self.schema.clone(), columns, batch.num_rows())
    }
}
