//! The one filter language below SQL: it prunes partitions, files and row groups, selects rows,
//! and says what a transaction read.
//!
//! It has SQL's three-valued logic, and selects the rows for which it is true. Floats compare as in
//! [`Value::compare`]. Only a predicate that went through [`Predicate::bind`] may be evaluated or
//! used for pruning.

mod bind;
mod custom;
mod evaluate;
mod prune;

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use custom::{Custom, CustomTest};
pub use prune::Bounds;

use crate::Value;

/// A condition on the top-level columns of a row. Build one with [`col`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Predicate {
    /// True, or false, for every row.
    Always(bool),
    /// A column against a value.
    Compare(String, Comparison, Value),
    /// The column equals one of the values. Once bound, they ascend and none is NULL.
    In(String, Arc<[Value]>),
    /// The column is NULL.
    IsNull(String),
    /// The opposite. Once bound, it stands only around `In` and `IsNull`.
    Not(Box<Predicate>),
    /// All hold.
    And(Vec<Predicate>),
    /// At least one holds.
    Or(Vec<Predicate>),
    /// The caller's own test.
    #[serde(skip)]
    Custom(Custom),
}

/// How a column is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    /// `=`
    Eq,
    /// `<>`
    NotEq,
    /// `<`
    Lt,
    /// `<=`
    LtEq,
    /// `>`
    Gt,
    /// `>=`
    GtEq,
}

impl Comparison {
    /// Whether the comparison is true of a column that stands in `ordering` to the value.
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Eq => ordering.is_eq(),
            Self::NotEq => ordering.is_ne(),
            Self::Lt => ordering.is_lt(),
            Self::LtEq => ordering.is_le(),
            Self::Gt => ordering.is_gt(),
            Self::GtEq => ordering.is_ge(),
        }
    }

    fn negated(self) -> Self {
        match self {
            Self::Eq => Self::NotEq,
            Self::NotEq => Self::Eq,
            Self::Lt => Self::GtEq,
            Self::LtEq => Self::Gt,
            Self::Gt => Self::LtEq,
            Self::GtEq => Self::Lt,
        }
    }

    fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
        }
    }
}

/// Starts a predicate on the column `name`.
///
/// ```
/// use skep_types::col;
/// let filter = col("symbol").eq("CA").and(col("volume").gt(0));
/// assert_eq!(filter.to_string(), "(symbol = 'CA' AND volume > 0)");
/// ```
pub fn col(name: impl Into<String>) -> ColumnRef {
    ColumnRef(name.into())
}

/// A column, on its way to being a [`Predicate`].
#[derive(Clone, Debug)]
pub struct ColumnRef(String);

macro_rules! comparisons {
    ($($method:ident $variant:ident $symbol:literal),*) => {$(
        #[doc = concat!("`column ", $symbol, " value`")]
        pub fn $method(self, value: impl Into<Value>) -> Predicate {
            Predicate::Compare(self.0, Comparison::$variant, value.into())
        }
    )*};
}

impl ColumnRef {
    comparisons!(eq Eq "=", not_eq NotEq "<>", lt Lt "<", lt_eq LtEq "<=", gt Gt ">", gt_eq GtEq ">=");

    /// `column BETWEEN low AND high`
    pub fn between(self, low: impl Into<Value>, high: impl Into<Value>) -> Predicate {
        self.clone().gt_eq(low).and(self.lt_eq(high))
    }

    /// `column IN (values)`
    pub fn is_in(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Predicate {
        Predicate::In(self.0, values.into_iter().map(Into::into).collect())
    }

    /// `column IS NULL`
    pub fn is_null(self) -> Predicate {
        Predicate::IsNull(self.0)
    }

    /// `column IS NOT NULL`
    pub fn is_not_null(self) -> Predicate {
        !self.is_null()
    }
}

impl Predicate {
    /// Selects every row.
    pub const TRUE: Self = Self::Always(true);
    /// Selects no row.
    pub const FALSE: Self = Self::Always(false);

    /// Both hold.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self::all([self, other])
    }

    /// Either holds.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self::any([self, other])
    }

    /// Every term holds.
    pub fn all(terms: impl IntoIterator<Item = Self>) -> Self {
        Self::join(terms, true)
    }

    /// Some term holds.
    pub fn any(terms: impl IntoIterator<Item = Self>) -> Self {
        Self::join(terms, false)
    }

    /// `neutral` is the constant that changes nothing: true for AND, false for OR.
    fn join(terms: impl IntoIterator<Item = Self>, neutral: bool) -> Self {
        let mut kept = Vec::new();
        for term in terms {
            match (term, neutral) {
                (Self::Always(constant), _) if constant == neutral => {}
                (Self::Always(constant), _) => return Self::Always(constant),
                (Self::And(inner), true) | (Self::Or(inner), false) if kept.is_empty() => {
                    kept = inner
                }
                (Self::And(inner), true) | (Self::Or(inner), false) => kept.extend(inner),
                (term, _) if term.is_past_saving() => return term,
                (term, _) => kept.push(term),
            }
        }
        match (kept.len(), neutral) {
            (0 | 1, _) => kept.pop().unwrap_or(Self::Always(neutral)),
            (_, true) => Self::And(kept),
            (_, false) => Self::Or(kept),
        }
    }

    /// Whether it is so deep that [`bind`](Self::bind) will refuse whatever is built on it. Then
    /// nothing more is, since cloning or dropping the result could overflow the stack.
    fn is_past_saving(&self) -> bool {
        fn exceeds(predicate: &Predicate, depth: usize) -> bool {
            match predicate {
                _ if depth == 0 => true,
                Predicate::Not(inner) => exceeds(inner, depth - 1),
                Predicate::And(terms) | Predicate::Or(terms) => {
                    terms.iter().any(|term| exceeds(term, depth - 1))
                }
                _ => false,
            }
        }
        // The margin is for joining predicates that are bound already.
        exceeds(self, 2 * bind::MAX_DEPTH)
    }

    /// The terms that must all hold.
    pub fn conjuncts(&self) -> &[Self] {
        match self {
            Self::And(terms) => terms,
            Self::Always(true) => &[],
            other => std::slice::from_ref(other),
        }
    }

    /// The columns that the predicate reads.
    pub fn columns(&self) -> BTreeSet<&str> {
        match self {
            Self::Always(_) => BTreeSet::new(),
            Self::Compare(column, ..) | Self::In(column, _) | Self::IsNull(column) => {
                BTreeSet::from([column.as_str()])
            }
            Self::Custom(custom) => custom.names().collect(),
            Self::Not(inner) => inner.columns(),
            Self::And(terms) | Self::Or(terms) => terms.iter().flat_map(Self::columns).collect(),
        }
    }

    /// The values outside which a bound predicate selects nothing in `column`, if it lists them.
    pub fn listed_values(&self, column: &str) -> Option<Vec<Value>> {
        match self {
            Self::Always(false) => Some(Vec::new()),
            Self::Compare(name, Comparison::Eq, value) if name == column => {
                Some(vec![value.clone()])
            }
            Self::In(name, values) if name == column => Some(values.to_vec()),
            Self::IsNull(name) if name == column => Some(vec![Value::Null]),
            Self::And(terms) => {
                let lists = terms.iter().filter_map(|term| term.listed_values(column));
                lists.min_by_key(Vec::len)
            }
            Self::Or(terms) => {
                let lists = terms.iter().map(|term| term.listed_values(column));
                Some(lists.collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        }
    }

    /// Replaces each test in a bound predicate with `rewrite(its first column, test)`.
    #[must_use]
    pub fn map_tests(&self, rewrite: &impl Fn(&str, &Self) -> Self) -> Self {
        let map_all =
            |terms: &[Self]| terms.iter().map(|term| term.map_tests(rewrite)).collect::<Vec<_>>();
        match self {
            Self::And(terms) => Self::all(map_all(terms)),
            Self::Or(terms) => Self::any(map_all(terms)),
            test => match test.columns().first() {
                Some(column) => rewrite(column, test),
                None => test.clone(),
            },
        }
    }

    /// The same test of one column, made of the column `name`.
    #[must_use]
    pub fn on_column(&self, name: &str) -> Self {
        self.renamed(&|_| name.into())
    }

    /// The same predicate, of the columns that `rename` names.
    #[must_use]
    pub fn renamed(&self, rename: &impl Fn(&str) -> String) -> Self {
        match self {
            Self::Compare(name, comparison, value) => {
                Self::Compare(rename(name), *comparison, value.clone())
            }
            Self::In(name, values) => Self::In(rename(name), values.clone()),
            Self::IsNull(name) => Self::IsNull(rename(name)),
            Self::Custom(custom) => Self::Custom(custom.with_names(custom.names().map(rename))),
            Self::Not(inner) => !inner.renamed(rename),
            Self::Always(_) => self.clone(),
            Self::And(terms) => Self::all(terms.iter().map(|term| term.renamed(rename))),
            Self::Or(terms) => Self::any(terms.iter().map(|term| term.renamed(rename))),
        }
    }

    /// What remains of a bound predicate for rows whose `column` is `value`.
    #[must_use]
    pub fn given(&self, column: &str, value: &Value) -> Self {
        let bounds = Bounds::exactly(value);
        self.map_tests(&|name, test| match test {
            _ if name != column => test.clone(),
            Self::Custom(custom) => custom.passes(value).map_or_else(|| test.clone(), Self::Always),
            _ => Self::Always(test.may_match(&|_| bounds.clone())),
        })
    }

    /// Whether it has a test that [tightens](CustomTest::tightens).
    pub fn tightens(&self) -> bool {
        match self {
            Self::Custom(custom) => custom.tightens(),
            Self::And(terms) | Self::Or(terms) => terms.iter().any(Self::tightens),
            _ => false,
        }
    }

    /// A bound predicate that selects at least the same rows, with no custom test.
    #[must_use]
    pub fn without_custom_tests(&self) -> Self {
        self.map_tests(&|_, test| match test {
            Self::Custom(_) => Self::TRUE,
            _ => test.clone(),
        })
    }
}

impl std::ops::Not for Predicate {
    type Output = Self;

    fn not(self) -> Self {
        if self.is_past_saving() { self } else { Self::Not(Box::new(self)) }
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_VALUES: usize = 8;
        let joined =
            |terms: &[Self], word| terms.iter().map(Self::to_string).collect::<Vec<_>>().join(word);
        match self {
            Self::Always(constant) => write!(f, "{constant}"),
            Self::Compare(column, comparison, value) => {
                write!(f, "{column} {} {value}", comparison.symbol())
            }
            Self::In(column, values) if values.len() > SHOWN_VALUES => {
                write!(f, "{column} IN ({} values)", values.len())
            }
            Self::In(column, values) => {
                let values: Vec<_> = values.iter().map(Value::to_string).collect();
                write!(f, "{column} IN ({})", values.join(", "))
            }
            Self::IsNull(column) => write!(f, "{column} IS NULL"),
            Self::Custom(custom) => custom.fmt(f),
            Self::Not(inner) => write!(f, "NOT ({inner})"),
            Self::And(terms) => write!(f, "({})", joined(terms, " AND ")),
            Self::Or(terms) => write!(f, "({})", joined(terms, " OR ")),
        }
    }
}
