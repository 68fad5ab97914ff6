//! Prints the rows of a query on standard output.

use std::io::{self, IsTerminal, Write};

use skep::storage::WriteFile;
use skep::{Batches, TextLayout, Warehouse};

use crate::arguments::Format;
use crate::boxes;
use crate::meter::Meter;
use crate::terminal::{cannot, printable, rows};

pub struct Printer {
    pub format: Format,
    /// The most rows that a boxed table shows, or 0 for all.
    pub max_rows: usize,
}

impl Printer {
    /// Prints `batches`, and says how many rows that was.
    pub fn print(
        &self,
        warehouse: &Warehouse,
        batches: Batches,
        meter: Meter,
    ) -> skep::Result<String> {
        let mut out = Stdout { is_terminal: io::stdout().is_terminal(), meter };
        let layout = match self.format {
            Format::Csv => TextLayout::Csv,
            Format::Tsv => TextLayout::Tsv,
            Format::Jsonl => TextLayout::JsonLines,
            Format::Table => {
                let width = console::Term::stdout().size_checked().map(|(_, columns)| columns);
                let limit = if self.max_rows == 0 { usize::MAX } else { self.max_rows };
                let shown = boxes::draw(batches, limit, width, |text| out.write(text.as_bytes()))?;
                let count = rows(shown.row_count as u64);
                return Ok(match shown.has_more {
                    true => format!("the first {count}; `!maxrows 0` or `--max-rows 0` shows all"),
                    false => count,
                });
            }
        };
        skep::write_text(warehouse, batches, layout, Box::new(out)).map(rows)
    }
}

/// Exact bytes for a file or a pipe, and harmless ones for a terminal. Each write is whole lines.
struct Stdout {
    is_terminal: bool,
    meter: Meter,
}

impl WriteFile for Stdout {
    fn write(&mut self, bytes: &[u8]) -> skep::Result<()> {
        let mut stdout = io::stdout().lock();
        let written = if self.is_terminal {
            // The rows take the line that the meter was on.
            self.meter = Meter::default();
            stdout.write_all(printable(&String::from_utf8_lossy(bytes), &['\n', '\t']).as_bytes())
        } else {
            stdout.write_all(bytes)
        };
        written.and_then(|()| stdout.flush()).map_err(|source| cannot("write the results", source))
    }

    fn finish(self: Box<Self>) -> skep::Result<()> {
        Ok(())
    }
}
