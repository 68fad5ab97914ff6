//! What a query planner may know of a scan before it runs.

use std::sync::Arc;

use roaring::RoaringTreemap;
use skep_format::Split;
use skep_format::acid::{Inserts, Origin, Partition, RowScan, ScanColumn};
use skep_format::orc::Rows;
use skep_types::{Bounds, Predicate, Result};

use crate::scan::Place;
use crate::{Source, TableView};

/// The scan may never open most of so many files, so a survey leaves their statistics alone.
const MAX_SURVEYED_FILES: usize = 256;
/// Each stretch costs a chunk of each column, and more rows from one place say little more.
const SAMPLE_STRETCHES: u64 = 8;
const STRETCH_ROWS: u64 = 256;

/// The partitions that a scan's filter leaves, as the catalog and the files' statistics describe them.
#[derive(Clone, Debug, PartialEq)]
pub struct Survey {
    /// About how many rows they have.
    pub row_count: u64,
    /// Whether the scan gives exactly that many.
    pub is_exact: bool,
    /// For each column of the scan, bounds that enclose its values.
    pub bounds: Vec<Bounds>,
    /// For each column, whether the least and greatest value in its bounds are ones that the scan gives.
    pub are_attained: Vec<bool>,
}

impl TableView {
    /// Surveys a scan. No rows are read.
    pub fn survey(&self, scan: &RowScan) -> Result<Survey> {
        let partitions = self.partitions_for(scan)?;
        let is_whole = partitions.iter().all(|part| scan.predicate_in(part) == Predicate::TRUE);
        let places = self.places(&partitions)?;
        let live_rows = self.statistics(partitions)?.row_count;
        let stored_rows = places.iter().map(row_count).sum();
        let are_all_given = is_whole && live_rows == Some(stored_rows);

        let is_file =
            |(partition, source): &&Place| matches!(partition.sources[*source], Source::File(_));
        let known = match places.iter().filter(is_file).count() > MAX_SURVEYED_FILES {
            true => vec![(Bounds::UNKNOWN, false); scan.columns.len()],
            false if scan.columns.is_empty() => Vec::new(),
            false => {
                let of_source = |(partition, source): Place| {
                    let inserts = partition.inserts(source)?;
                    let bounds = |column| bounds_of(column, &partition.partition, inserts);
                    Ok(scan.columns.iter().map(bounds).collect::<Vec<_>>())
                };
                let mut known = vec![(Bounds::EMPTY, are_all_given); scan.columns.len()];
                for more in self.map_sources(places, of_source)? {
                    let join =
                        |((a, a_attained), (b, b_attained)): ((Bounds, bool), (Bounds, bool))| {
                            (a.union(b), a_attained && b_attained)
                        };
                    known = known.into_iter().zip(more).map(join).collect();
                }
                known
            }
        };
        let (bounds, are_attained) = known.into_iter().unzip();
        let is_exact = is_whole && live_rows.is_some();
        Ok(Survey { row_count: live_rows.unwrap_or(stored_rows), is_exact, bounds, are_attained })
    }

    /// The splits of a scan of a few evenly spaced stretches of rows, and how many live rows those have.
    pub fn sample(&self, scan: &RowScan) -> Result<(Vec<Split>, u64)> {
        let places = self.places(&self.partitions_for(scan)?)?;
        let total: u64 = places.iter().map(row_count).sum();
        let step = total.div_ceil(SAMPLE_STRETCHES).max(STRETCH_ROWS);
        let (schema, mut splits, mut sampled, mut first) = (scan.schema(), Vec::new(), 0, 0);
        for place @ (partition, source) in &places {
            let (end, mut rows) = (first + row_count(place), RoaringTreemap::new());
            for start in (first / step * step..end).step_by(step as usize) {
                let within = |row: u64| row.clamp(first, end) - first;
                rows.insert_range(within(start)..within(start + STRETCH_ROWS));
            }
            first = end;
            if rows.is_empty() {
                continue;
            }
            rows -= &*partition.dead_positions(*source)?;
            sampled += rows.len();
            let (inserts, rows) = (partition.inserts(*source)?, Rows::Only(Arc::new(rows)));
            splits.extend(scan.plan(&schema, &partition.partition, inserts, rows)?);
        }
        Ok((self.pinned(splits), sampled))
    }

    /// The sources of these partitions that hold rows.
    fn places(&self, partitions: &[Arc<Partition>]) -> Result<Vec<Place>> {
        let mut places = Vec::new();
        for partition in partitions {
            let partition = self.partition(partition.clone())?;
            places.extend((0..partition.sources.len()).map(|source| (partition.clone(), source)));
        }
        places.retain(|place| row_count(place) > 0);
        Ok(places)
    }
}

fn row_count((partition, source): &Place) -> u64 {
    partition.sources[*source].row_count()
}

/// The bounds of a column in one source, and whether they are attained.
fn bounds_of(column: &ScanColumn, partition: &Partition, inserts: &Inserts) -> (Bounds, bool) {
    match &column.origin {
        Origin::Partition(number) => (Bounds::exactly(&partition.values[*number]), true),
        Origin::Stored(position, absent) => match inserts.fields().get(*position) {
            None => (Bounds::exactly(absent), true),
            Some(stored) if stored.data_type == column.field.data_type => inserts.bounds(*position),
            Some(_) => (Bounds::UNKNOWN, false),
        },
    }
}
