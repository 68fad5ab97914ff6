//! The engine's tests, in one binary so that it is linked once.

mod costs;
mod files;
mod foreign;
mod keys;
mod list_append;
mod loading;
mod model;
mod plain;
mod processes;
mod schema;
mod support;
mod transactions;
mod values;
