//! Ctrl-C, termination and hang-up. Each cancels the statement, so that the shell can go on or
//! close the warehouse in order.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use skep::CancelToken;

use crate::failure::Stop;
use crate::terminal::cannot;

/// A signal that comes this long after one that is still unanswered ends the process at once.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub struct Signals(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    received: Option<(i32, Instant)>,
    statement: CancelToken,
}

impl Signals {
    pub fn watch() -> skep::Result<Self> {
        // Under `nohup`, which takes the terminal away, a hang-up must stay ignored.
        let hang_up = io::stderr().is_terminal().then_some(SIGHUP);
        let mut arrivals =
            signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))
                .map_err(|source| cannot("watch for signals", source))?;
        let signals = Self::default();
        let watcher = signals.clone();
        thread::spawn(move || arrivals.forever().for_each(|signal| watcher.receive(signal)));
        Ok(signals)
    }

    fn receive(&self, signal: i32) {
        let mut state = self.0.lock();
        state.statement.cancel();
        match state.received {
            Some((_, since)) if since.elapsed() > PATIENCE => {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
            Some(_) if signal == SIGINT => {}
            _ => state.received = Some((signal, Instant::now())),
        }
    }

    /// Fails if a signal has come.
    pub fn check(&self) -> Result<(), Stop> {
        self.0.lock().received.map_or(Ok(()), |(signal, _)| Err(Stop::Signal(signal)))
    }

    /// The token for the next statement, unless a signal has come.
    pub fn next_token(&self) -> Result<CancelToken, Stop> {
        let token = CancelToken::default();
        self.0.lock().statement = token.clone();
        self.check().map(|()| token)
    }

    /// Forgets a Ctrl-C that has been dealt with.
    pub fn resume(&self) {
        self.0.lock().received.take_if(|(signal, _)| *signal == SIGINT);
    }

    /// Waits for another thread's next message, which is `None` once it has no more.
    pub fn wait_for<T>(&self, messages: &Receiver<T>) -> Result<Option<T>, Stop> {
        loop {
            let message = messages.recv_timeout(POLL);
            self.check()?;
            if !matches!(message, Err(RecvTimeoutError::Timeout)) {
                return Ok(message.ok());
            }
        }
    }
}
