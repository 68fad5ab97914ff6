//! Judges a predicate against the file, each stripe and each row group, in that order.

use std::sync::Arc;

use bytes::Bytes;
use skep_types::{Bounds, Comparison, Predicate, Result};

use super::bounds::{BloomFilters, Scope, bounds};
use super::calendar::Zone;
use super::plan::Plan;
use super::stripe::Stripe;
use crate::orc::proto;
use crate::orc::schema::Column;

/// Past this many listed values, some false positive is all but certain.
const MAX_PROBED_VALUES: usize = 1024;

/// Which rows the predicate selects.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    NoRow,
    Unknown,
    EveryRow,
}

pub struct Pruner<'a> {
    plan: &'a Plan,
    /// The tested columns, by name, ascending.
    columns: Vec<(&'a str, Column<'a>)>,
    file: Verdict,
}

impl<'a> Pruner<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let column =
            |position: &usize| (&plan.fields()[*position].name[..], plan.column(*position));
        let mut pruner = Self {
            plan,
            columns: plan.tested.iter().map(column).collect(),
            file: Verdict::Unknown,
        };
        let statistics =
            if plan.read.pruning { &plan.file.container.footer.statistics[..] } else { &[] };
        pruner.file = pruner.judge_stripes(statistics, plan.file.row_count());
        pruner
    }

    fn place(&self, name: &str) -> usize {
        self.columns.partition_point(|(column, _)| *column < name)
    }

    /// `statistics` gives those of the tested column at a place, if there are any.
    fn bounds<'b>(
        &self,
        row_count: u64,
        scope: Scope,
        statistics: impl Fn(usize) -> Option<&'b Bytes>,
    ) -> Vec<Bounds> {
        let container = &self.plan.file.container;
        let columns = self.columns.iter().enumerate().map(|(place, (_, column))| {
            let known =
                statistics(place).map(|bytes| bounds(container, *column, bytes, row_count, scope));
            known.unwrap_or(Bounds::UNKNOWN)
        });
        columns.collect()
    }

    fn judge(&self, bounds: &[Bounds]) -> Verdict {
        let (predicate, bounds) =
            (&self.plan.read.predicate, |name: &str| bounds[self.place(name)].clone());
        if !predicate.may_match(&bounds) {
            Verdict::NoRow
        } else if predicate.must_match(&bounds) {
            Verdict::EveryRow
        } else {
            Verdict::Unknown
        }
    }

    /// `statistics` are by column id.
    fn judge_stripes(&self, statistics: &[Bytes], row_count: u64) -> Verdict {
        let of = |place: usize| statistics.get(self.columns[place].1.id as usize);
        self.judge(&self.bounds(row_count, Scope::Stripes, of))
    }

    /// A verdict for each row group of a stripe, or none if no row of it is selected.
    pub fn groups(&self, stripe: &Arc<Stripe>, number: usize) -> Result<Vec<Verdict>> {
        let container = &stripe.container;
        let (mut verdict, pruning) = (self.file, self.plan.read.pruning);
        if pruning && verdict == Verdict::Unknown && container.footer.stripes.len() > 1 {
            let all = container.stripe_statistics()?;
            if all.len() == container.footer.stripes.len() {
                let list: proto::List = proto::decode(all[number].clone(), "stripe statistics")?;
                verdict = self.judge_stripes(&list.items, stripe.row_count());
            }
        }
        match verdict {
            Verdict::NoRow => Ok(Vec::new()),
            Verdict::Unknown if pruning => self.judge_groups(stripe, 0..stripe.group_count()),
            _ => Ok(vec![verdict; stripe.group_count()]),
        }
    }

    /// A verdict for each of these row groups of a stripe.
    pub fn judge_groups(
        &self,
        stripe: &Arc<Stripe>,
        groups: impl Iterator<Item = usize>,
    ) -> Result<Vec<Verdict>> {
        let predicate = &self.plan.read.predicate;
        let (mut indexes, mut filters) = (Vec::new(), Vec::new());
        for (name, column) in &self.columns {
            indexes.push(stripe.row_index(column.id)?);
            let is_probed = tests_equality(predicate, name);
            filters.push(
                is_probed.then(|| BloomFilters::open(stripe, *column)).transpose()?.flatten(),
            );
        }
        let is_utc = Zone::parse(&stripe.footer()?.zone, false).is_ok_and(Zone::is_utc);
        let judge = |group: usize| {
            let row_count =
                stripe.stride().min(stripe.row_count() - group as u64 * stripe.stride());
            let of = |place: usize| Some(&indexes[place].as_ref()?.entries[group].statistics);
            let bounds = self.bounds(row_count, Scope::Group { is_utc }, of);
            match self.judge(&bounds) {
                Verdict::Unknown if !self.may_pass(predicate, &filters, group, &bounds) => {
                    Verdict::NoRow
                }
                verdict => verdict,
            }
        };
        Ok(groups.map(judge).collect())
    }

    /// False only if the bloom filters, with the bounds, rule out every row of the group.
    fn may_pass(
        &self,
        predicate: &Predicate,
        filters: &[Option<BloomFilters>],
        group: usize,
        bounds: &[Bounds],
    ) -> bool {
        let may_pass = |term| self.may_pass(term, filters, group, bounds);
        let (name, values) = match predicate {
            Predicate::And(terms) => return terms.iter().all(may_pass),
            Predicate::Or(terms) => return terms.iter().any(may_pass),
            Predicate::Compare(name, Comparison::Eq, value) => (name, std::slice::from_ref(value)),
            Predicate::In(name, values) => (name, &values[..]),
            other => return other.may_match(&|name| bounds[self.place(name)].clone()),
        };
        let place = self.place(name);
        let (values, data_type) = (bounds[place].within(values), self.columns[place].1.data_type);
        match filters[place].as_ref().filter(|_| values.len() <= MAX_PROBED_VALUES) {
            Some(filters) => {
                values.iter().any(|value| filters.may_contain(group, data_type, value))
            }
            None => !values.is_empty(),
        }
    }
}

fn tests_equality(predicate: &Predicate, column: &str) -> bool {
    match predicate {
        Predicate::And(terms) | Predicate::Or(terms) => {
            terms.iter().any(|term| tests_equality(term, column))
        }
        Predicate::Compare(name, Comparison::Eq, _) | Predicate::In(name, _) => name == column,
        _ => false,
    }
}
