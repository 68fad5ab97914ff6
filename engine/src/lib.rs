//! An embedded ACID table engine on ORC files.
