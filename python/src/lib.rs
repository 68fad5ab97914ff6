//! The native part of the skepdb Python package.
