//! HiveQL for Skep, on Apache DataFusion.
//!
//! ```
//! use skep::Warehouse;
//! use skep_sql::{Inputs, Session};
//!
//! let mut session = Session::new(Warehouse::in_memory()?);
//! session.execute_script(
//!     "CREATE TABLE prices (symbol STRING PRIMARY KEY, close DECIMAL(8,2));
//!      INSERT INTO prices VALUES ('CA', 22.50), ('CB', 48.00);",
//! )?;
//!
//! let inputs = Inputs { positional: vec![skep::Value::from("CA").into()], ..Inputs::default() };
//! let output = session.execute_with("UPDATE prices SET close = close * 2 WHERE symbol = ?", inputs)?;
//! assert_eq!(output.counts.map(|counts| counts.updated), Some(1));
//!
//! let batches = session.query("SELECT symbol FROM prices WHERE close > 40")?;
//! assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 2);
//! # Ok::<(), skep::Error>(())
//! ```
//!
//! A statement goes through `syntax`, then `plan`, which looks names up and applies HiveQL's rules
//! from `functions`. Then `run` pulls its rows from `scan`, and `statements` hands them to the engine.

mod error;
mod functions;
mod grouping;
mod inputs;
mod inspect;
mod join;
mod plan;
mod run;
mod scan;
mod session;
mod settings;
mod statements;
mod syntax;
mod wording;

pub use datafusion;
pub use error::SqlError;
pub use inputs::{Inputs, Parameter, Progress, Source};
pub use run::Rows;
pub use scan::SkepTable;
pub use session::{
    Completions, Merge, MergeAction, MergeClause, MergeOn, MergeWhen, Output, Session,
};
pub use syntax::{Position, Statement, Substituted, is_complete, parse_type, quote_name, split};
