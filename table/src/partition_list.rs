//! A table's partitions, in a form that a filter can test all at once.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat;
use skep_format::acid::Partition;
use skep_types::{Field, Predicate, Result};

use crate::stored_file::once;

/// Fewer partitions than this are tested one by one.
const MANY: usize = 64;

pub(crate) struct PartitionList {
    /// By name.
    pub all: Vec<Arc<Partition>>,
    pub fields: Vec<Field>,
    values: OnceLock<RecordBatch>,
}

impl PartitionList {
    pub fn new(all: Vec<Arc<Partition>>, fields: Vec<Field>) -> Self {
        Self { all, fields, values: OnceLock::new() }
    }

    /// Those that a bound predicate may select.
    pub fn passing(&self, predicate: &Predicate) -> Result<Vec<Arc<Partition>>> {
        let is_ours = |name: &&str| self.fields.iter().any(|field| field.name == *name);
        let terms = predicate.conjuncts().iter().filter(|term| term.columns().iter().all(is_ours));
        let test = Predicate::all(terms.map(Predicate::without_custom_tests));
        if self.all.len() < MANY || test == Predicate::TRUE {
            return Ok(self.all.clone());
        }
        let passed = test.evaluate(once(&self.values, || self.tabulate())?)?;
        Ok(passed.set_indices().map(|number| self.all[number].clone()).collect())
    }

    fn tabulate(&self) -> Result<RecordBatch> {
        let column = |(number, field): (usize, &Field)| {
            let stretches = self.all.chunk_by(|a, b| a.values[number] == b.values[number]);
            let arrays =
                stretches.map(|same| same[0].values[number].to_array(&field.data_type, same.len()));
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            let arrays: Vec<&dyn Array> = arrays.iter().map(|array| &**array).collect();
            Ok((field.name.clone(), concat(&arrays)?))
        };
        let columns = self.fields.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}
