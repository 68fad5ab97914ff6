//! The ORC reader and writer, through their public API.

mod corpus;
mod cost;
mod damage;
mod round_trip;
mod support;
mod values;
