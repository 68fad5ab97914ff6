//! Hive's conventions for laying a table out in directories: names, buckets and partitions, and
//! the rules that say which directories a reader needs.

mod bucket;
mod listing;
mod names;
mod partition;
mod script;
mod selection;

pub use bucket::{BucketHash, bucket_numbers, row_hashes};
pub use listing::{ListedDirectory, ListedFile, PartitionListing, list_table, visible_files};
pub use names::{
    COMPACTED_MARKER, DirectoryKind, DirectoryName, VERSION_MARKER, bucket_file_name, is_dropped,
    is_hidden, is_unnamed, parse_bucket_file_name, parse_plain_file_name, plain_file_name,
    stored_name,
};
pub use partition::{
    partition_component, partition_name, partition_path, partition_values, split_by_partition,
};
pub use script::{Contents, LAST_ATTACHABLE_WRITE_ID, hive_script};
pub use selection::{Candidate, Selection, select_directories};
