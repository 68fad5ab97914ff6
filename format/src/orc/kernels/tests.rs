//! Each kernel against a plain loop.
