//! The prompt.

use std::env;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::channel;
use std::thread;

use rustyline::config::{Behavior, CompletionType, Config};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use signal_hook::consts::SIGINT;

use crate::completion::Assistant;
use crate::failure::Stop;
use crate::input::Input;
use crate::shell::Shell;
use crate::terminal::{cannot, printable, say};

const HISTORY_ENTRIES: usize = 10_000;

type Editor = rustyline::Editor<Assistant, FileHistory>;

/// Runs what the user types, until they leave.
pub fn converse(shell: &mut Shell) -> Result<(), Stop> {
    let mut editor = new_editor().map_err(unreadable)?;
    // History is a convenience: the shell works where it cannot be read or kept.
    let history = history_path();
    let _ = history.as_ref().map(|path| editor.load_history(path));
    say(format_args!(
        "Skep {} on {}. Statements end with `;`. Try `!help`.",
        env!("CARGO_PKG_VERSION"),
        shell.session.warehouse().path().display()
    ));
    loop {
        let typed;
        (editor, typed) = read(editor, shell)?;
        let typed = match typed {
            Ok(typed) => typed,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return shell.signals.check().and(Err(unreadable(error))),
        };
        if editor.add_history_entry(typed.trim_end()).unwrap_or(false) {
            let _ = history.as_ref().map(|path| editor.append_history(path));
        }
        match shell.run(Input::text(&typed)) {
            Ok(()) => {}
            Err(stop @ (Stop::Failed(_) | Stop::Signal(SIGINT))) => stop.report(),
            Err(stop) => return Err(stop),
        }
    }
}

fn new_editor() -> rustyline::Result<Editor> {
    let config = Config::builder().max_history_size(HISTORY_ENTRIES)?;
    let config = config.completion_type(CompletionType::List).behavior(Behavior::PreferTerm);
    Editor::with_config(config.build())
}

fn history_path() -> Option<PathBuf> {
    let chosen = env::var_os("SKEP_HISTORY").map(PathBuf::from);
    chosen.or_else(|| Some(env::home_dir()?.join(".skep_history")))
}

/// Edits on another thread, so that a signal can end the wait.
fn read(mut editor: Editor, shell: &Shell) -> Result<(Editor, rustyline::Result<String>), Stop> {
    let mark = if shell.session.in_transaction() { "*" } else { "" };
    let prompt = format!("skep:{}{mark}> ", printable(shell.session.database(), &[]));
    editor.set_helper(Some(Assistant::new(shell.session.fork())));
    let (sender, entry) = channel();
    thread::spawn(move || {
        let typed = editor.readline(&prompt);
        editor.set_helper(None);
        sender.send((editor, typed)).is_ok()
    });
    loop {
        shell.signals.resume();
        match shell.signals.wait_for(&entry) {
            Err(Stop::Signal(SIGINT)) => {}
            waited => return waited?.ok_or(Stop::Quit),
        }
    }
}

fn unreadable(error: ReadlineError) -> Stop {
    cannot("read from the terminal", io::Error::other(error)).into()
}
