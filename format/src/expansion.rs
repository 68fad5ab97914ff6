//! How far another writer's file may expand before it is taken for a decompression bomb.

use skep_storage::ReadFile;

/// What any file may take at once.
pub const ALWAYS_PLAUSIBLE_BYTES: usize = 256 << 20;
const MAX_EXPANSION: usize = 64;

/// The most that one row of `file` may take, or the pieces of it that must be held together.
pub fn plausible_bytes(file: &dyn ReadFile) -> usize {
    (file.size_bytes() as usize).saturating_mul(MAX_EXPANSION).max(ALWAYS_PLAUSIBLE_BYTES)
}
