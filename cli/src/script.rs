//! Cuts text, as it arrives, into statements and `!` commands.

use skep_sql::{Position, is_complete, split};

/// A statement without its `;`, or the line of a command with its `!`.
pub struct Step {
    pub text: String,
    pub start: Position,
}

pub struct Script {
    text: String,
    /// How much of `text` has been handed out, and the position that follows it.
    done: usize,
    position: Position,
}

impl Script {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), done: 0, position: Position::START }
    }

    /// Adds whole lines.
    pub fn push(&mut self, lines: &str) {
        self.text.drain(..std::mem::take(&mut self.done));
        self.text += lines;
    }

    pub fn pending_bytes(&self) -> usize {
        self.text.len() - self.done
    }

    /// The next step. A statement that lacks its `;` counts only when the script `has_ended`.
    pub fn next(&mut self, has_ended: bool) -> Option<Step> {
        let rest = &self.text[self.done..];
        let mut statements = split(rest);
        let first = statements.next()?;
        let offset = first.text.as_ptr().addr() - rest.as_ptr().addr();
        let text = if first.text.starts_with('!') {
            rest[offset..].lines().next()?
        } else if has_ended || statements.next().is_some() || is_complete(rest) {
            first.text
        } else {
            return None;
        };
        let step = Step { text: text.into(), start: first.start.counted_from(self.position) };
        drop(statements);
        self.position = step.start.after(text);
        self.done += offset + text.len();
        Some(step)
    }

    /// Whether `typed` ends within a statement.
    pub fn is_unfinished(typed: &str) -> bool {
        let mut script = Self::new(typed);
        while script.next(false).is_some() {}
        script.next(true).is_some()
    }
}
