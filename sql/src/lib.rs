//! HiveQL for Skep, on Apache DataFusion.
