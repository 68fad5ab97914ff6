//! The skep shell.
