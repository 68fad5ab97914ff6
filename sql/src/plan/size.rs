//! Refuses a syntax tree that is shallow, but whose plan would be deep or huge.

use std::collections::HashMap;
use std::ops::ControlFlow;

use skep::{Error, fold_name};

use crate::syntax::ast::*;

const MAX_LISTED_TABLES: usize = 257;
const MAX_ACCESSES: usize = 200;
const MAX_COMMON_TABLES: usize = 1000;
/// A WITH query is planned once for each time that it is read, directly or through others.
const MAX_EXPANSIONS: usize = 4096;

pub(super) fn check(tree: &impl Visit) -> skep::Result<()> {
    let refusal = tree.visit(&mut Sizes::default()).break_value();
    refusal.map_or(Ok(()), |(limit, things)| {
        Err(Error::invalid(format!("a statement may have at most {limit} {things}; split it up")))
    })
}

#[derive(Default)]
struct Sizes {
    /// The name of each WITH query.
    names: HashMap<*const Query, String>,
    /// The expansions that a reading of each name takes.
    costs: HashMap<String, usize>,
    /// The expansions so far of each query that is being visited.
    open: Vec<usize>,
}

type Flow = ControlFlow<(usize, &'static str)>;

fn at_most(limit: usize, count: usize, things: &'static str) -> Flow {
    if count > limit { ControlFlow::Break((limit, things)) } else { ControlFlow::Continue(()) }
}

impl Sizes {
    fn expand(&mut self, count: usize) -> Flow {
        let Some(total) = self.open.last_mut() else { return ControlFlow::Continue(()) };
        *total += count;
        at_most(MAX_EXPANSIONS, *total, "readings of WITH queries, those within others included")
    }
}

impl Visitor for Sizes {
    type Break = (usize, &'static str);

    fn pre_visit_query(&mut self, query: &Query) -> Flow {
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.names.insert(&*table.query, fold_name(&table.alias.name.value));
        }
        self.open.push(0);
        at_most(MAX_COMMON_TABLES, self.names.len(), "WITH queries")
    }

    fn post_visit_query(&mut self, query: &Query) -> Flow {
        let count = self.open.pop().unwrap_or_default();
        let Some(name) = self.names.get(&std::ptr::from_ref(query)) else {
            return self.expand(count);
        };
        self.costs.insert(name.clone(), count + 1);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, relation: &ObjectName) -> Flow {
        let [ObjectNamePart::Identifier(name)] = &relation.0[..] else {
            return ControlFlow::Continue(());
        };
        self.expand(self.costs.get(&fold_name(&name.value)).copied().unwrap_or_default())
    }

    fn pre_visit_select(&mut self, select: &Select) -> Flow {
        at_most(MAX_LISTED_TABLES, select.from.len(), "tables in one FROM")
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Flow {
        let accesses = match expr {
            Expr::CompoundIdentifier(parts) => parts.len(),
            Expr::CompoundFieldAccess { access_chain, .. } => access_chain.len(),
            _ => 0,
        };
        at_most(MAX_ACCESSES, accesses, "fields and subscripts in a row")
    }
}
