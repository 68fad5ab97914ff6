//! The progress of a statement that takes a while.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use skep_sql::Progress;

use crate::terminal::rows;

const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

/// Draws on standard error until it is dropped. The default one draws nothing.
#[derive(Default)]
pub struct Meter(Option<(Sender<()>, JoinHandle<()>)>);

impl Meter {
    pub fn start(progress: Progress) -> Self {
        let (running, stopped) = channel();
        let started = Instant::now();
        let drawer = thread::spawn(move || {
            let goes_on = |wait| stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if goes_on(DELAY) {
                let bar = ProgressBar::no_length().with_elapsed(started.elapsed());
                while goes_on(TICK) {
                    draw(&bar, &progress);
                }
                bar.finish_and_clear();
            }
        });
        Self(Some((running, drawer)))
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some((running, drawer)) = self.0.take() {
            drop(running);
            let _ = drawer.join();
        }
    }
}

fn draw(bar: &ProgressBar, progress: &Progress) {
    let (read, written) = (progress.rows_read(), progress.rows_written());
    let template = match progress.rows_expected().filter(|expected| read < *expected) {
        Some(expected) => {
            bar.set_length(expected);
            "{spinner} {elapsed} [{bar:24}] {percent:>2}% {wide_msg}"
        }
        None => "{spinner} {elapsed} {wide_msg}",
    };
    let style = ProgressStyle::with_template(template).expect("both templates are valid");
    bar.set_style(style.progress_chars("=> "));
    let counts = [(read, "read"), (written, "written")].into_iter().filter(|(count, _)| *count > 0);
    let counts: Vec<_> = counts.map(|(count, verb)| format!("{} {verb}", rows(count))).collect();
    bar.set_position(read);
    bar.set_message(counts.join(", "));
    bar.tick();
}
