//! Why a script stopped early, and how that is told.

use std::io::ErrorKind;

use console::{measure_text_width, style};
use signal_hook::consts::{SIGINT, SIGPIPE};
use skep::Error;
use skep_sql::{Position, SqlError};

use crate::terminal::{printable, say, say_under};

/// How much of a long line is shown on each side of a mistake.
const CONTEXT_CHARS: usize = 60;

pub enum Stop {
    Failed(Box<Failure>),
    /// The process got this signal.
    Signal(i32),
    /// Whoever read the results has gone.
    ClosedPipe,
    /// The user asked to leave.
    Quit,
}

pub struct Failure {
    message: String,
    /// The token at fault within the statement, until `place` is known.
    token: Option<Position>,
    place: Option<Place>,
}

struct Place {
    /// The file, if any, and the line.
    name: String,
    excerpt: String,
}

impl Stop {
    /// Places a failure in the statement `text`, which begins at `start` of the script `file`.
    /// One that a nested script has placed keeps its place.
    pub fn within(mut self, text: &str, start: Position, file: Option<&str>) -> Self {
        if let Self::Failed(failure) = &mut self
            && failure.place.is_none()
        {
            failure.place = Some(Place::new(text, start, failure.token, file));
        }
        self
    }

    /// For a failure in SQL that the user did not type.
    pub fn without_token(mut self) -> Self {
        if let Self::Failed(failure) = &mut self {
            failure.token = None;
        }
        self
    }

    /// Tells the user, if there is anything to tell.
    pub fn report(&self) {
        let label = style("error: ").red().bold().for_stderr();
        match self {
            Self::Failed(failure) => match &failure.place {
                Some(Place { name, excerpt }) => {
                    say_under(label, format_args!("{name}: {}\n{excerpt}", failure.message));
                }
                None => say_under(label, &failure.message),
            },
            Self::Signal(_) => say("cancelled"),
            Self::ClosedPipe | Self::Quit => {}
        }
    }

    /// Reports it, and gives the exit status.
    pub fn conclude(self) -> u8 {
        self.report();
        let by_signal = |signal| 128 + signal as u8;
        match self {
            Self::Failed(_) => 1,
            Self::Signal(SIGINT) => by_signal(SIGINT),
            Self::Signal(signal) => {
                // A parent shell resets the terminal only after a child that a signal ended.
                let _ = signal_hook::low_level::emulate_default_handler(signal);
                by_signal(signal)
            }
            Self::ClosedPipe => by_signal(SIGPIPE),
            Self::Quit => 0,
        }
    }
}

impl From<SqlError> for Stop {
    fn from(SqlError { error, position }: SqlError) -> Self {
        if error.io_kind() == Some(ErrorKind::BrokenPipe) {
            return Self::ClosedPipe;
        }
        Self::Failed(Box::new(Failure { message: error.to_string(), token: position, place: None }))
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        SqlError::from(error).into()
    }
}

impl Place {
    fn new(text: &str, start: Position, token: Option<Position>, file: Option<&str>) -> Self {
        let at = token.unwrap_or(Position { line: 1, column: 1 });
        let Position { line, column } = at.counted_from(start);
        let mut name = file.map_or_else(String::new, |file| format!("{file}, "));
        name += &format!("line {line}");

        let source: Vec<_> = text.lines().nth(at.line - 1).unwrap_or_default().chars().collect();
        let (before, after) = source.split_at((at.column - 1).min(source.len()));
        let shown = |part: &[char]| {
            printable(&String::from_iter(part).replace('\t', " "), &[]).into_owned()
        };
        let dots = |part: &[char]| if part.len() > CONTEXT_CHARS { "..." } else { "" };
        let lead =
            dots(before).to_owned() + &shown(&before[before.len().saturating_sub(CONTEXT_CHARS)..]);
        let rest = shown(&after[..after.len().min(CONTEXT_CHARS)]) + dots(after);

        let mut excerpt = format!("  {line} | {lead}{rest}");
        if token.is_some() {
            name += &format!(", column {column}");
            let word =
                after.iter().take(CONTEXT_CHARS).take_while(|c| c.is_alphanumeric() || **c == '_');
            let marks = "^".repeat(measure_text_width(&String::from_iter(word)).max(1));
            let margin = " ".repeat(line.to_string().len());
            excerpt += &format!("\n  {margin} | {}{marks}", " ".repeat(measure_text_width(&lead)));
        }
        Self { name, excerpt }
    }
}
