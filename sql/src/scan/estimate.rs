//! What is known or guessed of a scan's rows before it runs.
//!
//! [`Estimates::statistics`] reads no rows, and calls exact only what is. The rest comes from small
//! samples, which are read only for a plan that has joins to order.

use std::sync::OnceLock;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use skep::{Bounds, Comparison, Predicate, ReadClaim, Split, Survey, Value};

use super::{Origin, Relation};

/// The rows of something that tells nothing of its size.
pub(crate) const UNKNOWN_ROWS: f64 = 100_000.0;
/// What a value of no fixed width is taken to need.
const GUESSED_WIDTH_BYTES: usize = 24;
/// What a value is taken to need in a file whose rows were never counted.
const GUESSED_STORED_BYTES: u64 = 6;
const SAMPLE_ROWS: usize = 2048;

/// About how large a row is in memory.
pub(crate) fn row_bytes(schema: &Schema) -> usize {
    let widths = schema.fields().iter().map(|field| field.data_type().primitive_width());
    widths.map(|width| width.unwrap_or(GUESSED_WIDTH_BYTES)).sum()
}

/// The values that a column has before any filter.
#[derive(Clone, Copy)]
pub(crate) struct Domain {
    pub distinct: f64,
    pub rows: f64,
}

pub(super) struct Estimates {
    relation: Relation,
    columns: Vec<usize>,
    filter: Predicate,
    survey: Option<Survey>,
    /// The rows to be filtered.
    total: Precision<usize>,
    sampled_rows: OnceLock<f64>,
    domains: Vec<OnceLock<Option<Domain>>>,
}

impl Estimates {
    pub(super) fn new(relation: &Relation, columns: &[usize], filter: &Predicate) -> Self {
        let counted = |rows: u64| match *filter == Predicate::TRUE {
            true => Precision::Exact(rows as usize),
            false => Precision::Inexact(rows as usize),
        };
        // Whatever keeps a table from being surveyed is for the scan to report.
        let survey = relation.table_scan(columns, filter).and_then(|scan| scan.survey().ok());
        let total = match (&survey, &relation.origin) {
            (Some(survey), _) if survey.is_exact && relation.restriction().is_none() => {
                Precision::Exact(survey.row_count as usize)
            }
            (Some(survey), _) => Precision::Inexact(survey.row_count as usize),
            (None, Origin::Table { table, .. }) => {
                table.statistics().map_or(Precision::Absent, |size| {
                    let row_bytes =
                        GUESSED_STORED_BYTES * table.schema().fields().len().max(1) as u64;
                    Precision::Inexact((size.size_bytes / row_bytes) as usize)
                })
            }
            (None, Origin::Files(files)) => files.row_count().map_or(Precision::Absent, counted),
            (None, Origin::Memory(_, batches)) => {
                counted(batches.iter().map(|b| b.num_rows() as u64).sum())
            }
            (None, Origin::Stream(..)) => Precision::Absent,
        };
        Self {
            relation: relation.clone(),
            columns: columns.into(),
            filter: filter.clone(),
            survey,
            total,
            sampled_rows: OnceLock::new(),
            domains: vec![OnceLock::new(); columns.len()],
        }
    }

    /// About how many rows the scan looks at, unless statistics skip some.
    pub(super) fn total(&self) -> Option<usize> {
        self.total.get_value().copied()
    }

    fn guessed_rows(&self) -> Precision<usize> {
        let passing =
            |filter| self.total.map(|rows| (rows as f64 * selectivity(filter)).ceil() as usize);
        match (self.total, self.relation.restriction()) {
            (_, Some(ReadClaim::Keys(keys))) => Precision::Inexact(keys.num_rows()),
            (_, Some(ReadClaim::Rows(restriction))) => passing(restriction),
            (Precision::Exact(_), None) => self.total,
            (_, None) => passing(&self.filter),
        }
    }

    pub(super) fn statistics(&self, schema: &Schema) -> Statistics {
        let rows = self.guessed_rows();
        Statistics {
            num_rows: rows,
            total_byte_size: rows.map(|rows| rows.saturating_mul(row_bytes(schema))).to_inexact(),
            column_statistics: (0..self.columns.len())
                .map(|at| self.column_statistics(at, rows).unwrap_or_default())
                .collect(),
        }
    }

    /// The bounds of an output column, and whether they are attained.
    fn bounds(&self, at: usize) -> Option<(&Bounds, bool)> {
        self.relation.field(self.columns[at])?;
        // Row ids are not surveyed.
        let place = self.columns[..at]
            .iter()
            .filter(|column| self.relation.field(**column).is_some())
            .count();
        self.survey.as_ref().map(|survey| (&survey.bounds[place], survey.are_attained[place]))
    }

    fn column_statistics(&self, at: usize, rows: Precision<usize>) -> Option<ColumnStatistics> {
        let (field, (bounds, is_attained)) =
            (self.relation.field(self.columns[at])?, self.bounds(at)?);
        let is_exact = matches!(rows, Precision::Exact(_));
        // DataFusion takes a column whose exact extremes are equal for a constant, NULLs or not.
        let is_attained = is_attained && !(bounds.may_have_null && bounds.min == bounds.max);
        let extreme = |value: &Option<Value>| {
            let array = value.as_ref()?.to_array(&field.data_type, 1).ok()?;
            let scalar = ScalarValue::try_from_array(&array, 0).ok()?;
            Some(if is_exact && is_attained {
                Precision::Exact(scalar)
            } else {
                Precision::Inexact(scalar)
            })
        };
        let distinct_count = match (self.relation.is_unique(field), span(bounds)) {
            (true, _) => rows,
            (false, Some(span)) => rows.map(|rows| rows.min(span as usize)).to_inexact(),
            (false, None) => Precision::Absent,
        };
        Some(ColumnStatistics {
            null_count: match bounds {
                Bounds { may_have_null: false, .. } => rows.map(|_| 0),
                Bounds { may_have_value: false, .. } => rows,
                _ => Precision::Absent,
            },
            min_value: extreme(&bounds.min).unwrap_or_default(),
            max_value: extreme(&bounds.max).unwrap_or_default(),
            distinct_count,
            ..ColumnStatistics::new_unknown()
        })
    }

    /// About how many rows the scan gives.
    pub(super) fn rows(&self) -> f64 {
        *self.sampled_rows.get_or_init(|| {
            let guessed =
                || self.guessed_rows().get_value().map_or(UNKNOWN_ROWS, |rows| *rows as f64);
            self.sample_filter().unwrap_or_else(guessed)
        })
    }

    fn sample_filter(&self) -> Option<f64> {
        let survey = self.survey.as_ref().filter(|survey| !survey.is_exact)?;
        if self.filter == Predicate::TRUE || self.relation.restriction().is_some() {
            return None;
        }
        let (scan, total) = (self.relation.table_scan(&[], &self.filter)?, survey.row_count as f64);
        let (passed, sampled) = scan.sample().ok()?;
        let passing = |rows: f64| total * rows / sampled.max(1) as f64;
        if passed.num_rows() > 0 || sampled as f64 >= total {
            return Some(passing(passed.num_rows() as f64));
        }
        // Either the rows are rare, or they lie together between the sample's stretches.
        let unpruned = scan.splits().ok()?.iter().map(Split::row_count).sum::<u64>() as f64;
        Some(if unpruned < total / 4.0 { unpruned / 2.0 } else { passing(0.5) })
    }

    /// The domain of an output column.
    pub(super) fn domain(&self, at: usize) -> Option<Domain> {
        *self.domains[at].get_or_init(|| {
            let (column, rows) =
                (self.columns[at], self.total().map_or(UNKNOWN_ROWS, |rows| rows as f64));
            if self.relation.field(column).is_some_and(|field| self.relation.is_unique(field)) {
                return Some(Domain { distinct: rows, rows });
            }
            let span = self.bounds(at).and_then(|(bounds, _)| span(bounds));
            let distinct = distinct_values(&self.relation.sample(column, SAMPLE_ROWS)?, rows)?;
            Some(Domain { distinct: distinct.min(span.unwrap_or(f64::MAX)), rows })
        })
    }
}

/// How many values lie within bounds that are integers or dates.
fn span(bounds: &Bounds) -> Option<f64> {
    match (bounds.min.as_ref()?, bounds.max.as_ref()?) {
        (Value::Int(min), Value::Int(max)) => Some(max.abs_diff(*min) as f64 + 1.0),
        (Value::Date(min), Value::Date(max)) => Some(f64::from(max.abs_diff(*min)) + 1.0),
        _ => None,
    }
}

/// About how many distinct values `row_count` rows have, given some stretches of them.
///
/// Equal neighbours count as one draw, since a stretch of sorted rows is no random sample. The
/// values that were drawn once and twice then tell how many were missed (Chao's estimator).
fn distinct_values(sample: &ArrayRef, row_count: f64) -> Option<f64> {
    let mut draws = vec![0; sample.len()];
    create_hashes([sample], &RandomState::with_seed(0), &mut draws).ok()?;
    draws.dedup();
    let most = row_count * draws.len() as f64 / sample.len().max(1) as f64;
    draws.sort_unstable();
    let mut values_by_draws = [0.0; 3];
    draws.chunk_by(PartialEq::eq).for_each(|same| values_by_draws[same.len().min(3) - 1] += 1.0);
    let [once, twice, more]: [f64; 3] = values_by_draws;
    let missed =
        if twice + more == 0.0 { f64::MAX } else { once * (once - 1.0) / (2.0 * twice + 2.0) };
    Some((once + twice + more + missed).min(most).max(1.0))
}

/// The textbook guess at the share of rows that pass.
fn selectivity(filter: &Predicate) -> f64 {
    match filter {
        Predicate::Always(constant) => f64::from(*constant),
        Predicate::Compare(_, Comparison::Eq, _) | Predicate::IsNull(_) => 0.1,
        Predicate::Compare(_, Comparison::NotEq, _) | Predicate::Not(_) => 0.9,
        Predicate::Compare(..) => 0.4,
        Predicate::In(..) | Predicate::Custom(_) => 0.2,
        Predicate::And(terms) => terms.iter().map(selectivity).product(),
        Predicate::Or(terms) => terms.iter().map(selectivity).sum::<f64>().min(1.0),
    }
}
