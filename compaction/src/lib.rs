//! Skep's compactor: planning, merging, flushing and cleaning.
