//! The spellings of the names that a plan has in lower case.

use std::collections::{HashMap, HashSet};

use datafusion::common::DFSchema;
use skep::fold_name;

#[derive(Default)]
pub(super) struct Spellings {
    /// By table, or alias of a table, and column.
    columns: HashMap<(String, String), String>,
    /// By column alone. An alias wins over a table's column.
    anywhere: HashMap<String, String>,
    /// The aliases of the outermost SELECT.
    pub outermost: HashMap<String, String>,
    /// The text of the outermost SELECT's expressions that have no name.
    pub titles: HashMap<String, String>,
}

impl Spellings {
    /// Gives a function that names the columns of the table `owner`, one after the other.
    pub(super) fn columns_of<'a>(&'a mut self, owner: &'a str) -> impl FnMut(&str) -> String {
        let mut taken = HashSet::new();
        move |spelling| {
            // A file may have two columns that differ only in case.
            let numbered = (2..).map(|number| format!("{spelling}_{number}"));
            let mut candidates = std::iter::once(spelling.to_owned()).chain(numbered);
            let spelling =
                candidates.find(|name| taken.insert(fold_name(name))).unwrap_or_default();
            let folded = fold_name(&spelling);
            if folded != spelling {
                self.anywhere.entry(folded.clone()).or_insert_with(|| spelling.clone());
            }
            self.columns.insert((owner.into(), folded.clone()), spelling);
            folded
        }
    }

    pub(super) fn alias(&mut self, spelling: &str) {
        self.anywhere.entry(fold_name(spelling)).or_insert_with(|| spelling.into());
    }

    /// The names of a plan's columns. Without `titles`, an unnamed one is Hive's `_c0`.
    pub(super) fn of(&self, schema: &DFSchema, titles: bool) -> Vec<String> {
        let spell = |(owner, field): (Option<&datafusion::common::TableReference>, &str)| {
            let own = match owner {
                // The planner drops an alias that differs from its column only in case.
                Some(owner) => self
                    .outermost
                    .get(field)
                    .or(self.columns.get(&(owner.table().into(), field.into()))),
                None => self.titles.get(field).filter(|_| titles).or(self.outermost.get(field)),
            };
            let base = field.rsplit_once(DUPLICATE).map_or(field, |(base, _)| base);
            own.or(self.anywhere.get(base)).map_or(base, String::as_str).to_owned()
        };
        schema.iter().map(|(owner, field)| spell((owner, field.name()))).collect()
    }
}

/// Joins a name and a number where a SELECT would have the name twice, which DataFusion refuses.
pub(super) const DUPLICATE: char = '\u{2063}';
