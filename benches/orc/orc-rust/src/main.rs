//! `orc-rust-bench FILE.orc RUNS` prints the rows that orc-rust reads, and the seconds of its first
//! and of its fastest run. It has the same allocator as Skep's side.

use std::error::Error;
use std::fs::File;
use std::time::Instant;

use orc_rust::ArrowReaderBuilder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, runs] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: orc-rust-bench FILE.orc RUNS".into());
    };
    let (mut seconds, mut row_count) = (Vec::new(), 0);
    for _ in 0..runs.parse()? {
        let start = Instant::now();
        let reader = ArrowReaderBuilder::try_new(File::open(path)?)?.with_batch_size(65_536).build();
        let batches = reader.collect::<Result<Vec<_>, _>>()?;
        seconds.push(start.elapsed().as_secs_f64());
        row_count = batches.iter().map(|batch| batch.num_rows()).sum();
    }
    println!("{row_count} {} {}", seconds[0], seconds.iter().copied().fold(f64::MAX, f64::min));
    Ok(())
}
