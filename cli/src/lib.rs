//! The `skep` shell: it reads statements, hands them to a [`skep_sql::Session`] and prints.
//!
//! Invariants: standard output carries only results. Control characters in data never reach a
//! terminal. However the shell ends, it first rolls back what is open and closes the warehouse.

mod arguments;
mod boxes;
mod commands;
mod completion;
mod failure;
mod input;
mod interactive;
mod meter;
mod results;
mod script;
mod shell;
mod signals;
mod tasks;
mod terminal;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use clap::Parser;
use skep::{Error, Warehouse};

use crate::arguments::Arguments;
use crate::failure::Stop;
use crate::input::Input;
use crate::shell::Shell;
use crate::signals::Signals;
use crate::tasks::Task;

/// Runs the command line `args`, whose first item is the program, and gives the exit status.
///
/// It takes over the process's interrupt, termination and hang-up signals.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let arguments = match Arguments::try_parse_from(args) {
        Ok(arguments) => arguments,
        Err(usage) => {
            // Nobody is left to tell if this fails.
            let _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    open_and_work(&arguments).map_or_else(Stop::conclude, |()| 0)
}

fn open_and_work(arguments: &Arguments) -> Result<(), Stop> {
    let signals = Signals::watch()?;
    // Opened first, so that a mistyped script name makes no warehouse.
    let job = Job::of(arguments)?;
    let warehouse = open(arguments)?;
    let work = || job.work(&warehouse, arguments, signals);
    let worked = catch_unwind(AssertUnwindSafe(work));
    let closed = warehouse.close().map_err(Stop::from);
    match (worked.unwrap_or_else(|panic| resume_unwind(panic)), closed) {
        (Err(first), Err(second)) => {
            first.report();
            Err(second)
        }
        (worked, closed) => worked.and(closed),
    }
}

fn open(arguments: &Arguments) -> skep::Result<Warehouse> {
    let is_read_only = arguments.read_only || arguments.task.as_ref().is_some_and(Task::only_reads);
    let mut builder = Warehouse::builder().read_only(is_read_only);
    if let Some(threads) = arguments.threads {
        builder = builder.threads(threads.into());
    }
    if let Some(bytes) = arguments.memory_limit {
        builder = builder.memory_limit(bytes);
    }
    builder.open(&arguments.warehouse)
}

/// What the command line asks for.
enum Job<'a> {
    Task(&'a Task),
    Scripts(Vec<Input>),
    Prompt,
}

impl<'a> Job<'a> {
    fn of(arguments: &'a Arguments) -> skep::Result<Self> {
        let mut scripts: Vec<_> = arguments.execute.iter().map(|sql| Input::text(sql)).collect();
        for path in &arguments.file {
            scripts.push(if path == "-" { Input::standard() } else { Input::file(path)? });
        }
        match (&arguments.task, scripts.is_empty()) {
            (Some(task), true) => Ok(Self::Task(task)),
            (Some(_), false) => Err(Error::invalid("give either SQL or a command, not both")),
            (None, false) => Ok(Self::Scripts(scripts)),
            (None, true) if io::stdin().is_terminal() => Ok(Self::Prompt),
            (None, true) => Ok(Self::Scripts(vec![Input::standard()])),
        }
    }

    fn work(
        self,
        warehouse: &Warehouse,
        arguments: &Arguments,
        signals: Signals,
    ) -> Result<(), Stop> {
        let shell =
            |is_interactive| Shell::new(warehouse, arguments, signals.clone(), is_interactive);
        match self {
            Self::Task(task) => shell(false)?.perform(task),
            Self::Scripts(scripts) => {
                let mut shell = shell(false)?;
                let ran = scripts.into_iter().try_for_each(|script| shell.run(script));
                shell.finish(ran)
            }
            Self::Prompt => {
                let mut shell = shell(true)?;
                let ran = interactive::converse(&mut shell);
                shell.finish(ran)
            }
        }
    }
}
