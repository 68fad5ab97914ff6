//! Skep's catalog and transaction manager.
