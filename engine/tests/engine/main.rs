//! The engine's tests, in one binary so that it is linked once.

mod costs;
mod damage;
mod files;
mod foreign;
mod growth;
mod history;
mod history_model;
mod hooks;
mod keys;
mod kills;
mod limits;
mod list_append;
mod loading;
mod maintenance;
mod model;
mod plain;
mod processes;
mod replicas;
mod schema;
mod support;
mod transactions;
mod vacuum;
mod values;
