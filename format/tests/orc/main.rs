//! The ORC reader and writer, through their public API.

mod round_trip;
mod support;
