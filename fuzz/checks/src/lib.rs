//! What each fuzz target checks, and the seeds that it starts from.
//!
//! A check takes any bytes, and panics only at a bug. This crate belongs to the main workspace, whose
//! tests replay the seeds, so the targets cannot rot.

pub mod decoders;
pub mod index;
pub mod inline;
mod messages;
pub mod names;
pub mod orc;
mod rows;
#[cfg(feature = "sql")]
pub mod sql;
pub mod text;

/// One fuzz target.
pub struct Target {
    /// Its name in `fuzz/targets`.
    pub name: &'static str,
    /// Says whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
    /// Inputs to start from, most of them made by Skep's writers.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! target {
    ($name:ident) => {
        Target { name: stringify!($name), check: $name::check, seeds: $name::seeds }
    };
}

/// Every target.
pub const TARGETS: &[Target] = &[
    target!(decoders),
    target!(index),
    target!(inline),
    target!(names),
    target!(orc),
    #[cfg(feature = "sql")]
    target!(sql),
    target!(text),
];

/// libFuzzer's hook ends the process at any panic. With this, one in a library whose name starts
/// with `prefix` does so only if Skep does not turn it into an error.
pub fn let_panics_unwind_in(prefix: &str) {
    let (abort, directory) = (std::panic::take_hook(), format!("/{prefix}"));
    std::panic::set_hook(Box::new(move |panic| match panic.location() {
        Some(place) if place.file().contains(&directory) => {}
        _ => abort(panic),
    }));
}

#[cfg(test)]
mod tests {
    use skep_types::testing::Generator;

    use super::TARGETS;

    #[test]
    fn seeds_are_accepted_and_their_mutants_are_survived() {
        let mut random = Generator::new(1);
        for target in TARGETS {
            let seeds = (target.seeds)();
            let accepted = seeds.iter().filter(|seed| (target.check)(seed)).count();
            assert!(accepted >= 5.max(seeds.len() * 9 / 10), "{}: {accepted}", target.name);
            for _ in 0..300 {
                let mut mutant = random.pick(&Vec::from_iter(&seeds)).clone();
                let at = random.below(mutant.len());
                mutant[at] ^= 1 << random.below(8);
                (target.check)(&mutant);
            }
        }
    }
}
