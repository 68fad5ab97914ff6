//! The writer's settings, and the table properties that choose them.

use std::str::FromStr;

use skep_types::{Error, Properties, Result};

use crate::Pool;
use crate::orc::Codec;

/// How an [`OrcWriter`](super::OrcWriter) writes.
#[derive(Clone, Debug)]
pub struct WriteOptions {
    /// The codec. A chunk that it does not shrink enough is stored as it is.
    pub codec: Codec,
    /// The most Arrow bytes in a stripe, unless one row has more.
    pub stripe_bytes: usize,
    /// The rows of a row group, which is the least that a reader can skip.
    pub row_group_rows: usize,
    /// The columns that get bloom filters, each as the names of the fields that lead to it.
    /// A nested one stands for all inside it.
    pub bloom_filter_columns: Vec<Vec<String>>,
    /// The rate of false positives of those filters.
    pub bloom_filter_fpp: f64,
    /// Where stripes are encoded.
    pub pool: Pool,
    /// The most that the writer holds, input batches included. Stripes shrink to fit.
    pub memory_bytes: usize,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self::with_pool(Pool::default())
    }
}

impl WriteOptions {
    /// The default options, on the given threads.
    pub fn with_pool(pool: Pool) -> Self {
        Self {
            codec: Codec::default(),
            stripe_bytes: 64 << 20,
            row_group_rows: 10_000,
            bloom_filter_columns: Vec::new(),
            bloom_filter_fpp: 0.01,
            pool,
            memory_bytes: 256 << 20,
        }
    }

    /// The options that a table's `orc.compress`, `orc.stripe.size`, `orc.row.index.stride`,
    /// `orc.bloom.filter.columns` and `orc.bloom.filter.fpp` ask for.
    pub fn from_properties(properties: &Properties, pool: Pool) -> Result<Self> {
        let mut options = Self::with_pool(pool);
        for (key, value) in properties {
            match key.to_ascii_lowercase().as_str() {
                "orc.compress" => options.codec = value.parse()?,
                "orc.stripe.size" => options.stripe_bytes = number(key, value)?,
                // Hive takes 0 for no index. Skep needs one, and it harms no reader.
                "orc.row.index.stride" if value.trim() == "0" => {}
                "orc.row.index.stride" => options.row_group_rows = number(key, value)?,
                "orc.bloom.filter.fpp" => options.bloom_filter_fpp = number(key, value)?,
                "orc.bloom.filter.columns" => {
                    let names = value.split(',').map(str::trim).filter(|name| !name.is_empty());
                    let path = |name: &str| name.split('.').map(String::from).collect();
                    options.bloom_filter_columns = names.map(path).collect();
                }
                _ => {}
            }
        }
        options.validate()?;
        Ok(options)
    }

    pub(super) fn validate(&self) -> Result<()> {
        let broken_rule = if self.codec == Codec::Lzo {
            "Skep reads LZO but does not write it; set orc.compress to ZSTD, ZLIB, SNAPPY, LZ4 or NONE"
        } else if !(1..=1 << 30).contains(&self.row_group_rows) {
            "orc.row.index.stride must be 1 to 1073741824 rows"
        } else if self.stripe_bytes == 0 {
            "orc.stripe.size must be at least 1 byte"
        } else if !(self.bloom_filter_fpp > 0.0 && self.bloom_filter_fpp < 1.0) {
            "orc.bloom.filter.fpp must be above 0 and below 1"
        } else {
            return Ok(());
        };
        Err(Error::invalid(broken_rule))
    }
}

fn number<T: FromStr>(key: &str, value: &str) -> Result<T> {
    let refusal = |_| Error::invalid(format!("{key} must be a plain number, not `{value}`"));
    value.trim().parse().map_err(refusal)
}
