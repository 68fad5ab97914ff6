//! Runs the steps of scripts in one session.

use std::io::{self, IsTerminal};
use std::process::{self, Stdio};
use std::time::Instant;

use console::style;
use skep::{Error, Warehouse};
use skep_sql::{Inputs, Output, Progress, Session};

use crate::arguments::Arguments;
use crate::commands::{Command, HELP};
use crate::failure::Stop;
use crate::input::Input;
use crate::meter::Meter;
use crate::results::Printer;
use crate::script::Step;
use crate::signals::Signals;
use crate::tasks::Task;
use crate::terminal::{cannot, rows, say, say_under};

const PROMPT_MAX_ROWS: usize = 100;
const MAX_SCRIPT_DEPTH: usize = 32;

pub struct Shell {
    pub session: Session,
    pub signals: Signals,
    printer: Printer,
    is_silent: bool,
    is_interactive: bool,
    /// How many scripts are running, each called by the one before.
    depth: usize,
}

impl Shell {
    pub fn new(
        warehouse: &Warehouse,
        arguments: &Arguments,
        signals: Signals,
        is_interactive: bool,
    ) -> skep::Result<Self> {
        let mut session = Session::new(warehouse.clone());
        for (key, value) in &arguments.hiveconf {
            session.set(key, value)?;
        }
        for (name, value) in &arguments.hivevar {
            session.set(&format!("hivevar:{name}"), value)?;
        }
        let max_rows =
            arguments.max_rows.unwrap_or(if is_interactive { PROMPT_MAX_ROWS } else { 0 });
        let printer = Printer { format: arguments.format, max_rows };
        Ok(Self {
            session,
            signals,
            printer,
            is_silent: arguments.silent,
            is_interactive,
            depth: 0,
        })
    }

    /// Runs a script up to its first failure.
    pub fn run(&mut self, mut input: Input) -> Result<(), Stop> {
        while let Some(step) = input.next(&self.signals)? {
            self.step(&step, input.name.as_deref()).map_err(|stop| self.blame(stop))?;
        }
        Ok(())
    }

    /// Ends the session. A script that leaves a transaction open has lost its work, so it fails.
    pub fn finish(mut self, ran: Result<(), Stop>) -> Result<(), Stop> {
        if !self.session.in_transaction() {
            return ran;
        }
        self.session.rollback()?;
        match ran {
            Ok(()) | Err(Stop::Quit) if !self.is_interactive => Err(Error::invalid(
                "the script ended inside a transaction, which was rolled back; end it with COMMIT",
            )
            .into()),
            _ => {
                note("the open transaction was rolled back");
                ran
            }
        }
    }

    pub fn perform(&self, task: &Task) -> Result<(), Stop> {
        let (started, meter) = (Instant::now(), self.meter(Progress::default()));
        let done = task.perform(self.session.warehouse(), self.signals.next_token()?);
        drop(meter);
        self.sum_up(&done.map_err(|error| self.blame(error.into()))?, started);
        Ok(())
    }

    /// Whatever a cancelled statement says, the signal is its cause.
    fn blame(&self, stop: Stop) -> Stop {
        self.signals.check().err().unwrap_or(stop)
    }

    fn step(&mut self, step: &Step, file: Option<&str>) -> Result<(), Stop> {
        let placed = |text: &str, stop: Stop| stop.within(text, step.start, file);
        let typed = step.text.as_str();
        if let Ok(Some(Command::System(line))) = Command::parse(typed) {
            return self.system(line).map_err(|stop| placed(typed, stop));
        }
        let filled = self.session.substitute(typed).map_err(|error| placed(typed, error.into()))?;
        filled.notes.iter().for_each(|text| note(text));
        self.dispatch(&filled.text).map_err(|stop| placed(&filled.text, stop))
    }

    fn dispatch(&mut self, text: &str) -> Result<(), Stop> {
        match Command::parse(text)? {
            None => self.sql(text)?,
            Some(Command::Sql(sql)) => self.sql(&sql).map_err(Stop::without_token)?,
            Some(Command::Format(format)) => self.printer.format = format,
            Some(Command::MaxRows(count)) => self.printer.max_rows = count,
            Some(Command::Run(path)) => self.nested(Input::file(path)?)?,
            Some(Command::System(line)) => self.system(line)?,
            Some(Command::Help) => say(HELP),
            Some(Command::Quit) => return Err(Stop::Quit),
        }
        Ok(())
    }

    fn nested(&mut self, input: Input) -> Result<(), Stop> {
        if self.depth == MAX_SCRIPT_DEPTH {
            let message =
                format!("scripts are nested {MAX_SCRIPT_DEPTH} deep; does one run itself?");
            return Err(Error::invalid(message).into());
        }
        self.depth += 1;
        let ran = self.run(input);
        self.depth -= 1;
        ran
    }

    fn sql(&mut self, text: &str) -> Result<(), Stop> {
        let (started, progress) = (Instant::now(), Progress::default());
        let inputs = Inputs {
            cancel: self.signals.next_token()?,
            progress: progress.clone(),
            ..Inputs::default()
        };
        let meter = self.meter(progress);
        let output = self.session.execute_with(text, inputs)?;
        let summary = match &output.rows {
            Some(rows) => self.printer.print(self.session.warehouse(), rows.read()?, meter)?,
            None => {
                drop(meter);
                effects(&output, text)
            }
        };
        output.notes.iter().for_each(|text| note(text));
        self.sum_up(&summary, started);
        Ok(())
    }

    /// Variables reach the command through its environment, so their values are never its code.
    fn system(&self, line: &str) -> Result<(), Stop> {
        self.signals.check()?;
        let line = line.replace("${hivevar:", "${");
        let names = line.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let variables = names
            .filter_map(|name| Some((name, self.session.setting(&format!("hivevar:{name}"))?)));
        let stdin = if self.is_interactive { Stdio::inherit() } else { Stdio::null() };
        let status =
            process::Command::new("sh").arg("-c").arg(&line).envs(variables).stdin(stdin).status();
        match status.map_err(|source| cannot("start `sh`", source))? {
            status if status.success() => Ok(()),
            status => Err(Error::invalid(format!("the command failed ({status})")).into()),
        }
    }

    fn meter(&self, progress: Progress) -> Meter {
        match !self.is_silent && io::stderr().is_terminal() {
            true => Meter::start(progress),
            false => Meter::default(),
        }
    }

    fn sum_up(&self, summary: &str, started: Instant) {
        if !self.is_silent {
            say(format_args!("{summary} ({:.3} s)", started.elapsed().as_secs_f64()));
        }
    }
}

fn note(text: &str) {
    say_under(style("note: ").yellow().for_stderr(), text);
}

/// What the statement `text` changed, such as "3 rows updated, version 7".
fn effects(output: &Output, text: &str) -> String {
    let mut parts = Vec::new();
    if let Some(counts) = &output.counts {
        let is_export =
            text.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("copy"));
        let added = if is_export { "written" } else { "inserted" };
        let counts =
            [(counts.inserted, added), (counts.updated, "updated"), (counts.deleted, "deleted")];
        let changed = counts.into_iter().filter(|(count, _)| *count > 0);
        parts.extend(changed.map(|(count, verb)| format!("{} {verb}", rows(count))));
    }
    if parts.is_empty() {
        parts.push(if output.counts.is_some() { "0 rows changed" } else { "OK" }.into());
    }
    parts.extend(output.version.map(|version| format!("version {version}")));
    parts.join(", ")
}
