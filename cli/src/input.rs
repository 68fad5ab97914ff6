//! Where a script comes from. Each statement runs as soon as it has arrived, so a pipe can stay
//! open, and a script of any length takes the memory of its longest statement.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use skep::{Error, IoContext};

use crate::failure::Stop;
use crate::script::{Script, Step};
use crate::signals::Signals;
use crate::terminal::cannot;

const LINES_AHEAD: usize = 64;
const PAUSE: Duration = Duration::from_millis(1);

pub struct Input {
    /// The file's name, for messages.
    pub name: Option<String>,
    script: Script,
    /// Lines from a thread of their own, so that a signal can end the wait. `None` at the end.
    lines: Option<Receiver<io::Result<String>>>,
    line_count: usize,
    /// What ended the reading. It counts once the statements before it have run.
    error: Option<io::Error>,
}

impl Input {
    pub fn text(sql: &str) -> Self {
        Self { name: None, script: Script::new(sql), lines: None, line_count: 0, error: None }
    }

    pub fn standard() -> Self {
        Self::stream(io::stdin())
    }

    pub fn file(path: &Path) -> skep::Result<Self> {
        let file = File::open(path).while_trying("read", path)?;
        Ok(Self { name: Some(path.display().to_string()), ..Self::stream(file) })
    }

    fn stream(bytes: impl Read + Send + 'static) -> Self {
        let (sender, lines) = sync_channel(LINES_AHEAD);
        thread::spawn(move || {
            let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes);
            let mut reader = BufReader::new(text);
            loop {
                let mut line = String::new();
                let read = reader.read_line(&mut line);
                // Old Macs end lines with CR alone, and a comment would then swallow the script.
                if !line.ends_with('\n') && (line.ends_with('\r') || line.contains(";\r")) {
                    line = line.replace('\r', "\n");
                }
                if matches!(read, Ok(0)) || sender.send(read.map(|_| line)).is_err() {
                    break;
                }
            }
        });
        Self { lines: Some(lines), ..Self::text("") }
    }

    pub fn next(&mut self, signals: &Signals) -> Result<Option<Step>, Stop> {
        loop {
            if let Some(step) = self.script.next(self.lines.is_none()) {
                return Ok(Some(step));
            }
            if let Some(error) = self.error.take() {
                return Err(self.explain(error).into());
            }
            let Some(lines) = &self.lines else { return Ok(None) };
            // Looking for a long statement's end only when it has doubled keeps the time linear.
            let wanted_bytes = 2 * self.script.pending_bytes();
            let mut next = signals.wait_for(lines)?;
            let has_ended = next.is_none();
            while let Some(line) = next.take() {
                match line {
                    Ok(line) => {
                        self.script.push(&line);
                        self.line_count += 1;
                        if self.script.pending_bytes() < wanted_bytes {
                            next = lines.recv_timeout(PAUSE).ok();
                        }
                    }
                    Err(error) => self.error = Some(error),
                }
            }
            self.lines.take_if(|_| has_ended);
        }
    }

    fn explain(&self, error: io::Error) -> Error {
        let (name, line) = (self.name.as_deref().unwrap_or("standard input"), self.line_count + 1);
        match error.kind() {
            ErrorKind::InvalidData => Error::invalid(format!(
                "{name}, line {line}: this is not UTF-8; save the script as UTF-8"
            )),
            _ => cannot(&format!("read {name}"), error),
        }
    }
}
