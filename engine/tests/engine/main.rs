//! The engine's tests, in one binary so that it is linked once.

mod costs;
mod keys;
mod list_append;
mod model;
mod processes;
mod schema;
mod support;
mod transactions;
mod values;
