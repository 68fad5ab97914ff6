//! What the clients were told, and whether one history of the model explains all of it.
//!
//! Versions have no gaps. So each version that no client was given belongs to one of the commits
//! whose outcome is unknown, and there are few enough of those to try every way.

use std::collections::BTreeMap;

use crate::model::{Contents, Name, State, Statement, merge};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// It was given this version, which is its snapshot's if it changed nothing.
    Committed(u64),
    NotSaved,
    /// If it was saved, then as this version at the latest.
    Unknown(u64),
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub snapshot: u64,
    pub is_serializable: bool,
    /// Each with whether it was accepted. Those that a fault failed are left out.
    pub statements: Vec<(Name, Statement, bool)>,
    pub outcome: Outcome,
}

/// A table as it was read.
#[derive(Clone, Debug)]
pub struct Observation {
    pub version: u64,
    pub name: Name,
    pub contents: Option<Contents>,
}

#[derive(Clone)]
pub struct Ledger {
    /// By version, as far as is settled. `None` where more than one history fits.
    history: Vec<Option<State>>,
    pub attempts: Vec<Attempt>,
    pub observations: Vec<Observation>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { history: vec![Some(State::new())], attempts: Vec::new(), observations: Vec::new() }
    }
}

impl Attempt {
    fn run(&self, start: &State) -> Result<State, String> {
        let mut state = start.clone();
        for (name, statement, was_accepted) in &self.statements {
            match (statement.apply(*name, &state), was_accepted) {
                (Some(after), true) => state = after,
                (None, false) => {}
                _ => return Err(format!("{statement:?} had the wrong outcome in {self:?}")),
            }
        }
        Ok(state)
    }

    fn commit(&self, snapshot: &State, newest: &State) -> Result<State, String> {
        let merged = merge(snapshot, &self.run(snapshot)?, newest)?;
        // An overwrite, like any serializable write, must act as though it had run last.
        let must_be_serial = |(_, statement, was_accepted): &(_, Statement, bool)| {
            *was_accepted
                && match statement {
                    Statement::Overwrite(_) | Statement::DropPartition(_) => true,
                    Statement::Update { .. } | Statement::Delete(_) => self.is_serializable,
                    _ => false,
                }
        };
        if let [only] = &self.statements[..]
            && must_be_serial(only)
            && self.run(newest)? != merged
        {
            return Err(format!("{self:?} missed an earlier commit"));
        }
        Ok(merged)
    }
}

/// One way in which the versions since the last settled one may have come about.
#[derive(Clone)]
struct Guess {
    states: Vec<State>,
    /// The positions of the attempts that it takes for saved.
    saved: Vec<usize>,
}

impl Ledger {
    pub fn settled_version(&self) -> u64 {
        self.history.len() as u64 - 1
    }

    pub fn missing_tables(&self) -> Vec<Name> {
        let newest = self.history.last().and_then(Option::as_ref);
        let is_missing = |name: &Name| newest.is_none_or(|state| !state.contains_key(name));
        Name::ALL.into_iter().filter(is_missing).collect()
    }

    /// Panics unless everything since the last call fits a history that ends at `newest`. Gives the
    /// attempts, each with whether it was saved, if that is certain.
    pub fn settle(&mut self, newest: u64) -> Vec<(Attempt, Option<bool>)> {
        let first = self.settled_version();
        assert!(newest >= first, "the warehouse went back from version {first} to {newest}");
        let mut known = BTreeMap::new();
        for (at, attempt) in self.attempts.iter().enumerate() {
            if let Outcome::Committed(version) = attempt.outcome {
                assert!(version <= newest, "version {version} was lost: {attempt:?}");
                let twice = version > attempt.snapshot && known.insert(version, at).is_some();
                assert!(!twice, "version {version} was given twice");
            }
        }
        let start = self.history[first as usize].clone().expect("the newest state is certain");
        let (mut guesses, mut objections) =
            (vec![Guess { states: vec![start], saved: vec![] }], vec![]);
        for version in first + 1..=newest {
            let mut longer = Vec::new();
            for guess in guesses {
                for (at, attempt) in self.attempts.iter().enumerate() {
                    let fits = match (known.get(&version), attempt.outcome) {
                        (Some(owner), _) => *owner == at,
                        (None, Outcome::Unknown(latest)) => {
                            version <= latest && !guess.saved.contains(&at)
                        }
                        (None, _) => false,
                    };
                    if fits && attempt.snapshot < version {
                        let state = |version| &guess.states[(version - first) as usize];
                        match attempt.commit(state(attempt.snapshot), state(version - 1)) {
                            Ok(state) => longer.push(Guess {
                                states: [&guess.states[..], &[state]].concat(),
                                saved: [&guess.saved[..], &[at]].concat(),
                            }),
                            Err(objection) => objections.push(format!("{version}: {objection}")),
                        }
                    }
                }
            }
            guesses = longer;
            assert!(
                !guesses.is_empty(),
                "no commit explains version {version}: {objections:?}\n{}",
                self.story()
            );
        }
        guesses.retain(|guess| {
            self.check(guess).map_err(|objection| objections.push(objection)).is_ok()
        });
        assert!(!guesses.is_empty(), "no history fits: {objections:#?}\n{}", self.story());

        for (at, state) in guesses[0].states.iter().enumerate().skip(1) {
            let is_last = first + at as u64 == newest;
            let is_certain = is_last || guesses.iter().all(|guess| guess.states[at] == *state);
            self.history.push(is_certain.then(|| state.clone()));
        }
        self.observations.clear();
        let was_saved = |(at, attempt)| {
            let saved = guesses[0].saved.contains(&at);
            (
                attempt,
                guesses.iter().all(|guess| guess.saved.contains(&at) == saved).then_some(saved),
            )
        };
        self.attempts.drain(..).enumerate().map(was_saved).collect()
    }

    fn check(&self, guess: &Guess) -> Result<(), String> {
        let first = self.settled_version();
        let newest = first + guess.states.len() as u64 - 1;
        let state = |version: u64| match version.checked_sub(first) {
            _ if version > newest => Err(format!("version {version} was read, and then lost")),
            Some(since) => Ok(Some(&guess.states[since as usize])),
            None => Ok(self.history[version as usize].as_ref()),
        };
        for attempt in &self.attempts {
            let Some(snapshot) = state(attempt.snapshot)? else { continue };
            if attempt.run(snapshot)? != *snapshot
                && attempt.outcome == Outcome::Committed(attempt.snapshot)
            {
                return Err(format!("{attempt:?} made no version"));
            }
        }
        for seen in &self.observations {
            let Some(state) = state(seen.version)? else { continue };
            let expected = state.get(&seen.name).map(|table| &table.contents);
            if seen.contents.as_ref() != expected {
                return Err(format!("{seen:?} should be {expected:?}"));
            }
        }
        Ok(())
    }

    fn story(&self) -> String {
        self.attempts.iter().map(|attempt| format!("{attempt:?}\n")).collect()
    }
}
