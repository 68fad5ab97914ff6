//! A column that several USING joins share.
//!
//! DataFusion sees that `id` is one column in `a JOIN b USING (id)`, but calls it ambiguous once
//! `JOIN c USING (id)` follows. After inner and left joins it is the first table's.

use skep::fold_name;

use crate::syntax::ast::{
    Ident, Join, JoinConstraint, JoinOperator, Select, TableFactor, TableWithJoins,
};

/// Each such column of a select, with the table that stands for it.
pub(super) fn shared_columns(select: &Select) -> Vec<[Ident; 2]> {
    select.from.iter().filter_map(shared_in).flatten().collect()
}

fn shared_in(from: &TableWithJoins) -> Option<Vec<[Ident; 2]>> {
    let owner = match &from.relation {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } => &alias.name,
        TableFactor::Table { name, .. } => name.0.last()?.as_ident()?,
        _ => return None,
    };
    let lists = from.joins.iter().map(using_list).collect::<Option<Vec<_>>>()?;
    let (first, later) = lists.split_first()?;
    let shared = first.iter().filter(|column| later.iter().any(|list| list.contains(column)));
    Some(shared.map(|column| [Ident::new(fold_name(&owner.value)), Ident::new(column)]).collect())
}

/// The columns of a join's USING, or nothing if it may give rows that the first table has no part in.
fn using_list(join: &Join) -> Option<Vec<String>> {
    use JoinOperator::{CrossJoin, Inner, Left, LeftOuter};
    let (JoinOperator::Join(on) | Inner(on) | Left(on) | LeftOuter(on) | CrossJoin(on)) =
        &join.join_operator
    else {
        return None;
    };
    let JoinConstraint::Using(columns) = on else { return Some(Vec::new()) };
    columns.iter().map(|column| Some(fold_name(&column.0.last()?.as_ident()?.value))).collect()
}
