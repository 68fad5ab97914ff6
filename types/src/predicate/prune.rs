//! Decides from statistics that a set of rows need not be read.
//!
//! Invariant: doubt reads the rows. A missing bound, or one of another family, never prunes.

use std::cmp::Ordering;

use super::{Comparison, Predicate};
use crate::Value;

/// What is known about one column of a set of rows. `min` and `max` need only enclose the values.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    /// No value is below this.
    pub min: Option<Value>,
    /// No value is above this. NaN is above every number.
    pub max: Option<Value>,
    /// False only if no row is NULL.
    pub may_have_null: bool,
    /// False only if every row is NULL.
    pub may_have_value: bool,
}

impl Bounds {
    /// Nothing is known.
    pub const UNKNOWN: Self =
        Self { min: None, max: None, may_have_null: true, may_have_value: true };

    /// There is no row.
    pub const EMPTY: Self =
        Self { min: None, max: None, may_have_null: false, may_have_value: false };

    /// Every row is `value`.
    pub fn exactly(value: &Value) -> Self {
        let bound = (!value.is_null()).then(|| value.clone());
        Self {
            min: bound.clone(),
            max: bound,
            may_have_null: value.is_null(),
            may_have_value: !value.is_null(),
        }
    }

    /// What is known of two sets of rows together.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        let may_have_null = self.may_have_null || other.may_have_null;
        let outer = |a: Option<Value>, b: Option<Value>, outwards| {
            let (a, b) = a.zip(b)?;
            Some(if a.compare(&b)? == outwards { a } else { b })
        };
        match (self.may_have_value, other.may_have_value) {
            (_, false) => Self { may_have_null, ..self },
            (false, true) => Self { may_have_null, ..other },
            (true, true) => Self {
                min: outer(self.min, other.min, Ordering::Less),
                max: outer(self.max, other.max, Ordering::Greater),
                may_have_null,
                may_have_value: true,
            },
        }
    }

    /// Whether some value may stand in `ordering` to `value`.
    fn may_be(&self, ordering: Ordering, value: &Value) -> bool {
        let against = |bound: &Option<Value>| bound.as_ref().and_then(|bound| bound.compare(value));
        self.may_have_value
            && match ordering {
                Ordering::Less => against(&self.min).is_none_or(Ordering::is_lt),
                Ordering::Greater => against(&self.max).is_none_or(Ordering::is_gt),
                Ordering::Equal => {
                    against(&self.min).is_none_or(Ordering::is_le)
                        && against(&self.max).is_none_or(Ordering::is_ge)
                }
            }
    }

    fn may_satisfy(&self, comparison: Comparison, value: &Value) -> bool {
        let orderings = [Ordering::Less, Ordering::Equal, Ordering::Greater];
        orderings
            .into_iter()
            .any(|ordering| comparison.holds(ordering) && self.may_be(ordering, value))
    }

    /// The part of an ascending list that lies within the bounds.
    pub fn within<'a>(&self, values: &'a [Value]) -> &'a [Value] {
        if !self.may_have_value {
            return &[];
        }
        let is = |value: &Value, ordering, bound: &Option<Value>| {
            bound.as_ref().and_then(|bound| value.compare(bound)) == Some(ordering)
        };
        let values =
            &values[values.partition_point(|value| is(value, Ordering::Less, &self.min))..];
        &values[..values.partition_point(|value| !is(value, Ordering::Greater, &self.max))]
    }

    fn may_be_unlisted(&self, values: &[Value]) -> bool {
        match self.within(values) {
            [only] => self.may_satisfy(Comparison::NotEq, only),
            _ => self.may_have_value,
        }
    }
}

impl Predicate {
    /// False only if a bound predicate selects none of the rows that `bounds` describes.
    pub fn may_match(&self, bounds: &impl Fn(&str) -> Bounds) -> bool {
        match self {
            Self::Always(constant) => *constant,
            Self::Compare(column, comparison, value) => {
                bounds(column).may_satisfy(*comparison, value)
            }
            Self::In(column, values) => !bounds(column).within(values).is_empty(),
            Self::IsNull(column) => bounds(column).may_have_null,
            Self::Custom(custom) => custom.may_match(bounds),
            Self::Not(inner) => match &**inner {
                Self::IsNull(column) => bounds(column).may_have_value,
                Self::In(column, values) => bounds(column).may_be_unlisted(values),
                _ => true,
            },
            Self::And(terms) => terms.iter().all(|term| term.may_match(bounds)),
            Self::Or(terms) => terms.iter().any(|term| term.may_match(bounds)),
        }
    }

    /// True only if a bound predicate selects all of the rows that `bounds` describes.
    pub fn must_match(&self, bounds: &impl Fn(&str) -> Bounds) -> bool {
        let never_null_and = |column: &str, may_fail: &dyn Fn(&Bounds) -> bool| {
            let bounds = bounds(column);
            !bounds.may_have_null && !may_fail(&bounds)
        };
        match self {
            Self::Always(constant) => *constant,
            Self::Compare(column, comparison, value) => {
                never_null_and(column, &|bounds| bounds.may_satisfy(comparison.negated(), value))
            }
            Self::In(column, values) => {
                never_null_and(column, &|bounds| bounds.may_be_unlisted(values))
            }
            Self::IsNull(column) => !bounds(column).may_have_value,
            Self::Custom(_) => false,
            Self::Not(inner) => match &**inner {
                Self::IsNull(column) => !bounds(column).may_have_null,
                Self::In(column, values) => {
                    never_null_and(column, &|bounds| !bounds.within(values).is_empty())
                }
                _ => false,
            },
            Self::And(terms) => terms.iter().all(|term| term.must_match(bounds)),
            Self::Or(terms) => terms.iter().any(|term| term.must_match(bounds)),
        }
    }
}
