//! Plans a scan: which partitions, which sources, and which of their rows.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use skep_format::Split;
use skep_format::acid::{LateRows, Origin, Partition, RowScan};
use skep_format::hive::{BucketHash, bucket_numbers, partition_name};
use skep_format::orc::Rows;
use skep_types::{Column, IndexId, Predicate, Result, Type, Value, WriteId};

use crate::{PartitionView, RowsByPartition, Source, TableView};

/// A filter that lists more keys than this is a scan's work.
const MAX_LISTED_KEYS: usize = 4096;
/// Up to this many partitions are asked for by name, which spares reading the list of all.
const MAX_LISTED_PARTITIONS: usize = 16;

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
            Within::Table => self.partitions_for(scan)?,
            Within::Writes(_, names) => {
                selected(names.iter().map(named).collect::<Result<_>>()?, scan)
            }
            Within::Rows(rows) => selected(rows.keys().map(named).collect::<Result<_>>()?, scan),
        };
        let buckets = self.listed_buckets(scan)?;
        let mut sources = Vec::new();
        for partition in partitions {
            let partition = self.partition(partition)?;
            for (number, source) in partition.sources.iter().enumerate() {
                if source.row_count() > 0
                    && buckets.as_ref().is_none_or(|buckets| {
                        buckets.iter().any(|bucket| source.may_hold_bucket(*bucket))
                    })
                {
                    sources.push((partition.clone(), number));
                }
            }
        }
        let (schema, shared) = (scan.schema(), OnceLock::new());
        // Where there is nothing to prune, a source that is one split anyway is opened by its reader.
        let is_deferred = |(partition, source): &Place| {
            matches!(within, Within::Table)
                && is_one_split(&partition.sources[*source])
                && scan.predicate_in(&partition.partition) == Predicate::TRUE
        };
        let deferred: Vec<bool> = sources.iter().map(is_deferred).collect();
        let eager = sources.iter().zip(&deferred).filter(|(_, deferred)| !**deferred);
        let eager = eager.map(|(place, _)| place.clone()).collect();
        let mut planned =
            self.map_sources(eager, |place| plan(scan, &schema, place, within))?.into_iter();
        let mut splits = Vec::new();
        for (place, is_deferred) in sources.into_iter().zip(deferred) {
            if !is_deferred {
                splits.extend(planned.next().into_iter().flatten());
                continue;
            }
            let shared = shared.get_or_init(|| Arc::new((scan.clone(), schema.clone()))).clone();
            splits.push(Split::fallible(place.0.sources[place.1].row_count(), move || {
                let splits = plan(&shared.0, &shared.1, place, Within::Table)?;
                Ok(splits.into_iter().flat_map(Split::read))
            }));
        }
        Ok(self.pinned(splits))
    }

    /// The splits that give the first `count` rows of a scan. No other file is opened. `None` if that
    /// takes a look at the rows, because the filter asks more than their partition.
    pub fn splits_of_first(&self, scan: &RowScan, mut count: u64) -> Result<Option<Vec<Split>>> {
        let (schema, mut splits) = (scan.schema(), Vec::new());
        if scan.filter_columns.iter().any(|column| matches!(column.origin, Origin::Stored(..))) {
            return Ok(None);
        }
        for partition in self.partitions_for(scan)? {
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

    /// The partitions in which the scan's filter may select rows, by name.
    pub(crate) fn partitions_for(&self, scan: &RowScan) -> Result<Vec<Arc<Partition>>> {
        let candidates = match self.listed_partitions(scan)? {
            Some(listed) => listed,
            None => self.partitions_passing(&scan.predicate)?,
        };
        Ok(selected(candidates, scan))
    }

    /// The partitions whose values the filter lists, if it lists few.
    fn listed_partitions(&self, scan: &RowScan) -> Result<Option<Vec<Arc<Partition>>>> {
        let columns = self.entry.definition.partition_columns();
        // Another writer may have named the partitions of a plain table.
        if columns.is_empty() || has_float(&columns) || !self.entry.definition.is_transactional() {
            return Ok(None);
        }
        let listed = listed_combinations(&scan.predicate, &columns)?;
        let Some(listed) = listed.filter(|listed| listed[0].len() <= MAX_LISTED_PARTITIONS) else {
            return Ok(None);
        };
        let (fields, mut names) = (self.partition_fields(), BTreeSet::new());
        for row in 0..listed[0].len() {
            let values = listed.iter().map(|values| Value::from_array(values, row));
            names.insert(partition_name(&fields, &values.collect::<Result<Vec<_>>>()?)?);
        }
        let mut partitions = Vec::new();
        for name in names {
            if self.has_partition(&name)? {
                partitions.push(Arc::new(self.partition_named(&name)?));
            }
        }
        Ok(Some(partitions))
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
                return self.splits_of_keys(scan, index, &columns).map(Some);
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
        let Some(values) =
            listed_combinations(&scan.predicate, &columns)?.filter(|_| !has_float(&columns))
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

/// 0.0 and -0.0 are equal, but Hive hashes and names them apart.
fn has_float(columns: &[&Column]) -> bool {
    columns.iter().any(|column| matches!(column.data_type, Type::Float | Type::Double))
}

fn is_one_split(source: &Source) -> bool {
    match source {
        Source::File(file) => file.entry.row_count <= 1 << 16 && file.entry.size_bytes <= 2 << 20,
        Source::Memory(_) => true,
    }
}

/// The live rows of a source, which the first split to need them works out for all.
fn live_rows((partition, source): Place) -> LateRows {
    let known = Mutex::new(None);
    Arc::new(move || {
        let mut known = known.lock();
        let dead = known.take().map_or_else(|| partition.dead_positions(source), Ok)?;
        let dead: &Arc<_> = known.insert(dead);
        Ok(if dead.is_empty() { Rows::All } else { Rows::Except(dead.clone()) })
    })
}

fn plan(
    scan: &RowScan,
    schema: &SchemaRef,
    place: Place,
    within: Within<'_>,
) -> Result<Vec<Split>> {
    let (partition, source) = (&place.0, place.1);
    let plan = |rows| scan.plan(schema, &partition.partition, partition.inserts(source)?, rows);
    let only = match within {
        Within::Table if partition.may_have_dead(source) => {
            let rows = live_rows(place.clone());
            return scan.plan_late(schema, &partition.partition, partition.inserts(source)?, rows);
        }
        Within::Table => return plan(Rows::All),
        Within::Writes(write_ids, _)
            if write_ids.range(partition.sources[source].write_ids()).next().is_none() =>
        {
            return Ok(Vec::new());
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
    if only.is_empty() { Ok(Vec::new()) } else { plan(Rows::Only(Arc::new(only))) }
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
