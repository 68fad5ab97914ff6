//! Advisory locks, which go with their process.

use super::tree::NodeId;

/// One of the locks of a file or a directory.
pub(super) type LockKey = (NodeId, u8);

/// One opening of a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Owner {
    pub process: u32,
    number: u64,
}

#[derive(Default)]
pub(super) struct Locks {
    /// Each with whether it is exclusive.
    held: Vec<(LockKey, Owner, bool)>,
    last_owner: u64,
}

impl Locks {
    pub fn new_owner(&mut self, process: u32) -> Owner {
        self.last_owner += 1;
        Owner { process, number: self.last_owner }
    }

    /// Whether nobody else's lock is in the way.
    pub fn is_free(&self, key: LockKey, owner: Owner, is_exclusive: bool) -> bool {
        let mut others = self.held.iter().filter(|held| held.0 == key && held.1 != owner);
        others.all(|(.., theirs)| !is_exclusive && !theirs)
    }

    /// Takes a lock, in place of any that `owner` has on `key`, and says whether it could.
    pub fn take(&mut self, key: LockKey, owner: Owner, is_exclusive: bool) -> bool {
        let is_free = self.is_free(key, owner, is_exclusive);
        if is_free {
            self.release(|held, by| (held, by) == (key, owner));
            self.held.push((key, owner, is_exclusive));
        }
        is_free
    }

    pub fn release(&mut self, which: impl Fn(LockKey, Owner) -> bool) {
        self.held.retain(|(key, owner, _)| !which(*key, *owner));
    }
}
