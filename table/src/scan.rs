//! Plans a scan: which partitions, which sources, and which of their rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use roaring::RoaringTreemap;
use skep_format::Split;
use skep_format::acid::{Origin, Partition, RowScan};
use skep_format::hive::{BucketHash, bucket_numbers};
use skep_format::index::KeyList;
use skep_format::orc::Rows;
use skep_types::{Column, IndexId, Predicate, Result, Type, WriteId};

use crate::{PartitionView, RowsByPartition, Source, TableView};

/// A filter that lists more keys than this is a scan's work.
const MAX_LISTED_KEYS: usize = 4096;

/// A source, by its partition and its number there.
pub(crate) type Place = (Arc<PartitionView>, usize);

/// The rows that a scan may give, before its filter.
#[derive(Clone, Copy)]
pub enum Within<'a> {
    /// Every live row.
    Table,
    /// The live rows that these writes added to these partitions.
    Writes(&'a BTreeSet<WriteId>, &'a BTreeSet<String>),
    /// The live ones among these.
    Rows(&'a RowsByPartition),
}

impl TableView {
    /// The splits of a scan, partition by partition and oldest first.
    pub fn splits(&self, scan: &RowScan, within: Within<'_>) -> Result<Vec<Split>> {
        if matches!(within, Within::Table)
            && let Some(splits) = self.splits_by_index(scan)?
        {
            return Ok(splits);
        }
        let named = |name: &String| self.partition_named(name).map(Arc::new);
        let partitions = match within {
            Within::Table => self.partitions()?,
            Within::Writes(_, names) => names.iter().map(named).collect::<Result<_>>()?,
            Within::Rows(rows) => rows.keys().map(named).collect::<Result<_>>()?,
        };
        let buckets = self.listed_buckets(scan)?;
        let mut sources = Vec::new();
        for partition in selected(partitions, scan) {
            let partition = self.partition(partition)?;
            for (number, source) in partition.sources.iter().enumerate() {
                if buckets.as_ref().is_none_or(|buckets| {
                    buckets.iter().any(|bucket| source.may_hold_bucket(*bucket))
                }) {
                    sources.push((partition.clone(), number));
                }
            }
        }
        let schema = scan.schema();
        let plan = |(partition, source): Place| match rows_of(&partition, source, within)? {
            Some(rows) => {
                scan.plan(&schema, &partition.partition, partition.inserts(source)?, rows)
            }
            None => Ok(Vec::new()),
        };
        Ok(self.pinned(self.map_sources(sources, plan)?.into_iter().flatten().collect()))
    }

    /// The splits that give the first `count` rows of a scan. No other file is opened. `None` if that
    /// takes a look at the rows, because the filter asks more than their partition.
    pub fn splits_of_first(&self, scan: &RowScan, mut count: u64) -> Result<Option<Vec<Split>>> {
        let (schema, mut splits) = (scan.schema(), Vec::new());
        if scan.filter_columns.iter().any(|column| matches!(column.origin, Origin::Stored(..))) {
            return Ok(None);
        }
        for partition in self.partitions()? {
            match scan.predicate_in(&partition) {
                _ if count == 0 => break,
                Predicate::Always(true) => {}
                Predicate::Always(false) => continue,
                _ => return Ok(None),
            }
            let partition = self.partition(partition)?;
            for source in 0..partition.sources.len() {
                if count == 0 {
                    break;
                }
                let (inserts, dead) =
                    (partition.inserts(source)?, partition.dead_positions(source)?);
                let mut first = RoaringTreemap::new();
                first.insert_range(0..inserts.row_count().min(count.saturating_add(dead.len())));
                first -= &*dead;
                if let Some(beyond) = first.select(count) {
                    first.remove_range(beyond..);
                }
                count -= first.len();
                splits.extend(scan.plan(
                    &schema,
                    &partition.partition,
                    inserts,
                    Rows::Only(Arc::new(first)),
                )?);
            }
        }
        Ok(Some(self.pinned(splits)))
    }

    /// The partitions in which the scan's filter may select rows.
    pub(crate) fn partitions_for(&self, scan: &RowScan) -> Result<Vec<Arc<Partition>>> {
        Ok(selected(self.partitions()?, scan))
    }

    /// Does `work` for each source, on the pool if there are files to open.
    pub(crate) fn map_sources<T: Send>(
        &self,
        sources: Vec<Place>,
        work: impl Fn(Place) -> Result<T> + Send + Sync,
    ) -> Result<Vec<T>> {
        let is_cold = |(partition, source): &&Place| matches!(&partition.sources[*source], Source::File(file) if !file.is_open());
        match sources.iter().filter(is_cold).count() {
            0 | 1 => sources.into_iter().map(work).collect(),
            _ => self.store.pool.map(sources, work).into_iter().collect(),
        }
    }

    /// A split may outlive its view, and must keep the files from being cleaned.
    pub(crate) fn pinned(&self, splits: Vec<Split>) -> Vec<Split> {
        let hold = |split: Split| {
            let pin = self.pin.clone();
            split.map(move |batch| {
                let _held = &pin;
                Ok(batch)
            })
        };
        splits.into_iter().map(hold).collect()
    }

    /// The splits of a scan whose filter lists the keys of an index.
    fn splits_by_index(&self, scan: &RowScan) -> Result<Option<Vec<Split>>> {
        // Runs forget dead rows, so they serve only the newest version.
        if !scan.pruning || self.pin.is_historical() {
            return Ok(None);
        }
        let definition = &self.entry.definition;
        for index in &definition.indexes {
            let Some(columns) =
                listed_combinations(&scan.predicate, &definition.columns_by_id(&index.columns))?
            else {
                continue;
            };
            // Rows with a NULL in the key are in no run.
            if index.id == IndexId::PRIMARY || columns.iter().all(|column| column.null_count() == 0)
            {
                return self
                    .splits_of_hits(scan, &self.find(index, &KeyList::of(&columns)?)?)
                    .map(Some);
            }
        }
        Ok(None)
    }

    /// The only buckets that can hold a row which the filter selects, if it says.
    fn listed_buckets(&self, scan: &RowScan) -> Result<Option<BTreeSet<u16>>> {
        let definition = &self.entry.definition;
        let Some(bucketing) = definition.bucketing.as_ref().filter(|_| scan.pruning) else {
            return Ok(None);
        };
        let columns = definition.columns_by_id(&bucketing.columns);
        // 0.0 and -0.0 are equal, but Hive hashes them apart.
        let has_float =
            columns.iter().any(|column| matches!(column.data_type, Type::Float | Type::Double));
        let Some(values) = listed_combinations(&scan.predicate, &columns)?.filter(|_| !has_float)
        else {
            return Ok(None);
        };
        let typed: Vec<_> = values
            .into_iter()
            .zip(columns)
            .map(|(values, column)| (values, column.data_type.clone()))
            .collect();
        Ok(Some(bucket_numbers(&typed, bucketing.count, BucketHash::V2)?.into_iter().collect()))
    }
}

fn selected(mut partitions: Vec<Arc<Partition>>, scan: &RowScan) -> Vec<Arc<Partition>> {
    partitions.retain(|partition| scan.predicate_in(partition) != Predicate::FALSE);
    partitions
}

fn rows_of(partition: &PartitionView, source: usize, within: Within<'_>) -> Result<Option<Rows>> {
    let only = match within {
        Within::Table => {
            let dead = partition.dead_positions(source)?;
            return Ok(Some(if dead.is_empty() { Rows::All } else { Rows::Except(dead) }));
        }
        Within::Writes(write_ids, _)
            if write_ids.range(partition.sources[source].write_ids()).next().is_none() =>
        {
            return Ok(None);
        }
        Within::Writes(write_ids, _) => {
            let written = partition
                .inserts(source)?
                .keys()?
                .positions_where(|write_id, _| write_ids.contains(&write_id));
            written - &*partition.dead_positions(source)?
        }
        Within::Rows(rows) => partition.live_positions(source, &rows[&partition.partition.name])?,
    };
    Ok((!only.is_empty()).then(|| Rows::Only(Arc::new(only))))
}

/// Every combination of the values that `predicate` lists for `columns`, if there are few.
fn listed_combinations(
    predicate: &Predicate,
    columns: &[&Column],
) -> Result<Option<Vec<ArrayRef>>> {
    let Some(mut lists) = columns
        .iter()
        .map(|column| predicate.listed_values(&column.name))
        .collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };
    if lists.iter().fold(1_usize, |count, list| count.saturating_mul(list.len())) > MAX_LISTED_KEYS
    {
        return Ok(None);
    }
    // A value that its column cannot hold, such as text that is too long, is in no row.
    let arrays: Vec<Vec<ArrayRef>> = (lists.iter_mut().zip(columns))
        .map(|(list, column)| {
            list.drain(..).filter_map(|value| value.to_array(&column.data_type, 1).ok()).collect()
        })
        .collect();
    let count: usize = arrays.iter().map(Vec::len).product();
    let mut repeat = count;
    let combine = |(values, column): (&Vec<ArrayRef>, &&Column)| {
        if count == 0 {
            return Ok(arrow::array::new_empty_array(&column.data_type.to_arrow()));
        }
        repeat /= values.len();
        let picks = UInt32Array::from_iter_values(
            (0..count).map(|row| (row / repeat % values.len()) as u32),
        );
        Ok(take(&concat(&values.iter().map(|value| &**value).collect::<Vec<_>>())?, &picks, None)?)
    };
    arrays.iter().zip(columns).map(combine).collect::<Result<_>>().map(Some)
}
