//! `skep._native`: what the Python package in `skep/` calls. `skep/_native.pyi` describes it.
//!
//! Invariant: no call waits, for a lock or for the engine, while it holds the GIL. The engine's
//! threads take the GIL to read a Python iterator and to release memory that Python owns.

mod capsule;
mod data;
mod error;
mod from_python;
mod interrupt;
mod process;
mod progress;
mod ragged;
mod rows;
mod session;
mod sessions;
mod table;
mod to_python;
mod write;

use std::ffi::OsString;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `skep` command and gives its exit status.
#[pyfunction]
fn run_shell(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| skep_cli::run(arguments))
}

/// `name` as SQL must spell it.
#[pyfunction]
fn quote_name(name: &str) -> String {
    skep_sql::quote_name(name)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<data::Data>()?;
    module.add_class::<rows::Chunk>()?;
    module.add_class::<rows::Cursor>()?;
    module.add_class::<rows::Rows>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<table::TableState>()?;
    module.add_class::<write::Writer>()?;
    module.add_function(wrap_pyfunction!(capsule::ipc_schema_metadata, module)?)?;
    module.add_function(wrap_pyfunction!(quote_name, module)?)?;
    module.add_function(wrap_pyfunction!(run_shell, module)?)
}
