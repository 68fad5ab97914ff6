//! Checks the keys of a write against each other and against the table, a part of its run at a time.

use std::sync::Arc;

use skep_format::index::{KeyList, Run};
use skep_types::{Index, Result};

use crate::{Hit, TableView};

const KEYS_AT_A_TIME: usize = 1 << 15;

impl TableView {
    /// A live row whose key in `index` another has too. `new` is a run that this view has, and the
    /// rows of `old` have no duplicate among them. Nor have those of `new`, unless `may_repeat`.
    pub fn find_duplicate(
        &self,
        index: &Index,
        old: &[Arc<Run>],
        new: &Arc<Run>,
        may_repeat: bool,
    ) -> Result<Option<Hit>> {
        let overlapping: Vec<_> = old.iter().filter(|run| run.overlaps(new)).cloned().collect();
        let involved: Vec<_> = overlapping.iter().chain([new]).cloned().collect();
        // A sparse run lists few of its keys, but repeats none and overlaps no other sparse run.
        let listing = match new.is_sparse() {
            true => overlapping.iter().collect(),
            false if overlapping.is_empty() && !may_repeat => Vec::new(),
            false => vec![new],
        };
        for run in listing {
            let (mut cursor, mut previous) = (run.seek(new.first_key())?, None::<Vec<u8>>);
            loop {
                let (mut keys, mut suspects) = (KeyList::default(), Vec::new());
                while let Some(key) =
                    cursor.key().filter(|key| *key <= new.last_key() && keys.len() < KEYS_AT_A_TIME)
                {
                    if new.is_sparse() || previous.as_deref() == Some(key) {
                        suspects.push(keys.len() as u32);
                    }
                    key.clone_into(previous.get_or_insert_default());
                    keys.push(key);
                    cursor.advance()?;
                }
                if keys.is_empty() {
                    break;
                }
                if !new.is_sparse() && !overlapping.is_empty() {
                    let all: Vec<u32> = (0..keys.len() as u32).collect();
                    suspects.extend(
                        self.find_in(&overlapping, index, &keys, &all)?
                            .iter()
                            .map(|hit| hit.key as u32),
                    );
                    suspects.sort_unstable();
                    suspects.dedup();
                }
                let hits = self.find_in(&involved, index, &keys, &suspects)?;
                if let Some([hit, _]) = hits.array_windows().find(|[a, b]| a.key == b.key) {
                    return Ok(Some(hit.clone()));
                }
            }
        }
        Ok(None)
    }
}
