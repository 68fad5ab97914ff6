//! A line on the terminal for each write that takes long. A quick one costs no thread of its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar};
use parking_lot::Mutex;
use skep::Batches;
use skep_sql::Progress;

const QUIET_START: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(100);

/// How far one call has come.
pub struct Meter {
    pub statement: Progress,
    input_rows: AtomicU64,
    started: Instant,
    line: Mutex<Option<ProgressBar>>,
}

impl Meter {
    /// Counts the rows that are taken from `input`.
    pub fn count(self: &Arc<Self>, input: Batches) -> Batches {
        self.input_rows.store(0, Relaxed);
        let meter = Arc::downgrade(self);
        let schema = input.schema();
        let counted = input.inspect(move |batch| {
            if let (Ok(batch), Some(meter)) = (batch, meter.upgrade()) {
                meter.input_rows.fetch_add(batch.num_rows() as u64, Relaxed);
            }
        });
        Batches::new(schema, counted)
    }

    fn draw(&self) {
        let elapsed = self.started.elapsed();
        if elapsed < QUIET_START {
            return;
        }
        let counts = [self.statement.rows_read(), self.statement.rows_written()];
        let rows = counts.into_iter().fold(self.input_rows.load(Relaxed), u64::max);
        let mut line = self.line.lock();
        let line = line.get_or_insert_with(ProgressBar::new_spinner);
        line.set_message(format!("{} rows in {} s", HumanCount(rows), elapsed.as_secs()));
        line.tick();
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some(line) = self.line.get_mut() {
            line.finish_and_clear();
        }
    }
}

/// Draws the meters of a connection, from a thread that lives while the list is not empty.
#[derive(Clone)]
pub struct Display(Option<Arc<Mutex<Vec<Weak<Meter>>>>>);

impl Display {
    pub fn new(shown: bool) -> Self {
        Self(shown.then(Arc::default))
    }

    pub fn meter(&self) -> Arc<Meter> {
        let meter = Arc::new(Meter {
            statement: Progress::default(),
            input_rows: AtomicU64::new(0),
            started: Instant::now(),
            line: Mutex::default(),
        });
        if let Some(meters) = &self.0 {
            let mut list = meters.lock();
            let drawn = meters.clone();
            let thread = || std::thread::Builder::new().name("skep-progress".into());
            if !list.is_empty() || thread().spawn(move || draw_until_idle(&drawn)).is_ok() {
                list.push(Arc::downgrade(&meter));
            }
        }
        meter
    }
}

fn draw_until_idle(meters: &Mutex<Vec<Weak<Meter>>>) {
    loop {
        std::thread::sleep(REDRAW);
        let running: Vec<_> = {
            let mut list = meters.lock();
            list.retain(|meter| meter.strong_count() > 0);
            if list.is_empty() {
                return;
            }
            list.iter().filter_map(Weak::upgrade).collect()
        };
        running.iter().for_each(|meter| meter.draw());
    }
}
