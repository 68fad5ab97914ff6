//! An open file: its schema, and what its tail says.

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;

use skep_storage::ReadFile;
use skep_types::{Bounds, Error, Field, Precision, Result, Type};

use super::Cache;
use super::bounds::{Scope, bounds};
use super::column::Opener;
use super::container::Container;
use super::input::Input;
use super::integers::Integers;
use super::span::Source;
use super::stripe::Stripe;
use super::timestamp::Timestamps;
use crate::orc::kernels::extremes;
use crate::orc::proto::{self, stream};
use crate::orc::schema::{self, Column, Survey};

/// How to open a file.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// Where the file ends, if more is still being appended to it.
    pub logical_length: Option<u64>,
    /// The checksum that the writer gave. With it, no other file passes for this one.
    pub tail_crc: Option<u32>,
    /// Whether a file that states no calendar may be Hive 3.1's. That counts days as Arrow does,
    /// though the ORC library inside it marks its files as older Java's do.
    pub maybe_by_hive_3: bool,
    /// Where to keep what later reads can use again.
    pub cache: Option<Arc<Cache>>,
}

/// An ORC file, open for any number of reads at once.
pub struct OrcFile {
    pub(super) container: Arc<Container>,
    /// Always a struct. Any other stored root is its one field, `_col0`.
    root: Type,
    is_wrapped: bool,
}

impl OrcFile {
    /// Reads the tail of `file`. A file of no bytes has no fields and no rows.
    pub fn open(file: Arc<dyn ReadFile>, options: OpenOptions) -> Result<Arc<Self>> {
        let named = |error: Error| error.at(format_args!("`{}`", file.path().display()));
        let container = Arc::new(Container::open(file.clone(), options).map_err(named)?);
        let stored = match &container.footer.types[..] {
            [] => Type::Struct(Vec::new()),
            types => {
                let surveyor = Surveyor { container: &container, stripes: OnceCell::new() };
                schema::from_stored(types, &surveyor).map_err(named)?
            }
        };
        let is_wrapped = !matches!(stored, Type::Struct(_));
        let root =
            if is_wrapped { Type::Struct(vec![Field::new("_col0", stored)]) } else { stored };
        Ok(Arc::new(Self { container, root, is_wrapped }))
    }

    /// The columns.
    pub fn fields(&self) -> &[Field] {
        self.fields_at(&[]).unwrap_or_default()
    }

    /// The fields of the struct at this path of positions, if there is one.
    pub(super) fn fields_at(&self, path: &[usize]) -> Option<&[Field]> {
        fn fields(data_type: &Type) -> Option<&[Field]> {
            if let Type::Struct(fields) = data_type { Some(fields) } else { None }
        }
        path.iter().try_fold(fields(&self.root)?, |outer, position| {
            fields(&outer.get(*position)?.data_type)
        })
    }

    /// The stored columns from the root down to the field at this path of positions.
    pub(super) fn lineage(&self, path: &[usize]) -> Option<Vec<Column<'_>>> {
        let (root, path) = match (self.is_wrapped, path) {
            (true, [0, rest @ ..]) => (&self.fields()[0].data_type, rest),
            (true, _) => return None,
            (false, _) => (&self.root, path),
        };
        let mut lineage = vec![Column::root(root, &self.container.footer.types)];
        for position in path {
            lineage.push(lineage.last()?.field(*position)?);
        }
        Some(lineage)
    }

    /// The rows.
    pub fn row_count(&self) -> u64 {
        self.container.footer.stripes.iter().map(|stripe| stripe.number_of_rows()).sum()
    }

    /// Whether Skep wrote it.
    pub fn is_own(&self) -> bool {
        self.container.is_own()
    }

    /// The value that the writer stored under `key`.
    pub fn user_metadata(&self, key: &str) -> Option<&[u8]> {
        let pair = self.container.footer.metadata.iter().rfind(|pair| pair.key == key.as_bytes());
        pair.map(|pair| &pair.value[..])
    }

    /// What the file's statistics say of the field at this path of struct positions.
    pub fn bounds(&self, path: &[usize]) -> Bounds {
        let known = self.lineage(path).and_then(|lineage| {
            let column = *lineage.last()?;
            let statistics = self.container.footer.statistics.get(column.id as usize)?;
            Some(bounds(&self.container, column, statistics, self.row_count(), Scope::Stripes))
        });
        known.unwrap_or(Bounds::UNKNOWN)
    }

    /// Reads the whole file and checks every checksum. Another writer's file has none, so there it
    /// checks only that every chunk expands.
    pub fn verify(&self) -> Result<()> {
        let container = &self.container;
        let verify = || {
            if !container.footer.types.is_empty() && !container.has_header()? {
                return Err(Error::corrupt("its first bytes are damaged"));
            }
            container.read_stripe_statistics()?;
            for stripe in stripes(container) {
                for (_, extent) in stripe.read_footer()?.0.streams {
                    Input::whole(stripe.clone(), extent).verify()?;
                }
            }
            Ok(())
        };
        verify().map_err(|error| container.named(error))
    }
}

impl fmt::Debug for OrcFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OrcFile({})", self.container.file.path().display())
    }
}

fn stripes(container: &Arc<Container>) -> impl Iterator<Item = Arc<Stripe>> {
    (0..container.footer.stripes.len()).map(|number| Stripe::new(container, number, None))
}

struct Surveyor<'a> {
    container: &'a Arc<Container>,
    /// Kept so that each stripe's footer is parsed once, however many columns ask.
    stripes: OnceCell<Vec<Arc<Stripe>>>,
}

impl Surveyor<'_> {
    /// An opener at the column, for each stripe.
    fn openers(&self, id: u32) -> impl Iterator<Item = Result<Opener<'_>>> {
        self.stripes.get_or_init(|| stripes(self.container).collect()).iter().map(move |stripe| {
            let mut opener = Opener::sequential(stripe)?;
            opener.enter(id)?;
            Ok(opener)
        })
    }
}

impl Survey for Surveyor<'_> {
    fn has_own_attributes(&self) -> bool {
        self.container.is_own()
    }

    /// Statistics settle it if they lie well within 1677 to 2262. Otherwise the values do.
    fn timestamp_precision(&self, id: u32) -> Result<Precision> {
        const SAFE_MILLIS: u64 = i64::MAX as u64 / 1_000_000 - 2 * 86_400_000;
        let statistics = self
            .container
            .footer
            .statistics
            .get(id as usize)
            .filter(|_| self.container.writer_version > 0);
        let range = statistics.and_then(|bytes| {
            let range =
                proto::decode::<proto::ColumnStatistics>(bytes.clone(), "").ok()?.timestamp?;
            Some([range.minimum_utc.or(range.minimum)?, range.maximum_utc.or(range.maximum)?])
        });
        if range.is_some_and(|range| range.iter().all(|millis| millis.unsigned_abs() < SAFE_MILLIS))
        {
            return Ok(Precision::Nanos);
        }
        for opener in self.openers(id) {
            if !Timestamps::open(&mut opener?)?.fit_nanos()? {
                return Ok(Precision::Micros);
            }
        }
        Ok(Precision::Nanos)
    }

    /// Java's default, unless a value has more digits after the point.
    fn decimal_scale(&self, id: u32) -> Result<u8> {
        let (mut scale, mut run) = (10, Vec::new());
        for opener in self.openers(id) {
            let mut scales: Integers<i32> = opener?.integers(stream::SECONDARY, true);
            while let count @ 1.. = scales.next_run_length()? {
                run.clear();
                scales.read(count, &mut run)?;
                scale = extremes(&run).max.clamp(scale, 38);
            }
        }
        Ok(scale as u8)
    }
}
