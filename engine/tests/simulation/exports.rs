//! `COPY` meets each fault at each step.

use std::path::Path;

use skep::storage::Storage;
use skep::testing::{Fault, Operation, SimulatedDisk};
use skep::*;

use crate::audit::files_under;
use crate::client::builder;
use crate::in_case;
use crate::support::pairs;

/// What is at `path`, as the text of each file.
fn found(disk: &SimulatedDisk, path: &Path) -> Vec<String> {
    let process = disk.process();
    let files = match process.stat(path).unwrap() {
        Some(entry) if !entry.is_dir => vec![path.into()],
        _ => files_under(&*process, path),
    };
    let text = |file| {
        String::from_utf8_lossy(&process.open(file).unwrap().read_all().unwrap()).into_owned()
    };
    files.iter().map(|file| text(file.as_path())).collect()
}

#[test]
fn an_export_is_whole_or_absent_and_there_once_it_returns() {
    for (path, partition_by) in [("/out/rows.csv", vec![]), ("/out/rows", vec!["k".to_owned()])] {
        let (path, format) = (Path::new(path), Some(ExportFormat::Csv));
        let options = ExportOptions { format, partition_by, overwrite: true, ..Default::default() };
        // The warehouse gives only threads and memory, so one that costs no steps will do.
        let copy = |disk: &SimulatedDisk, v| {
            let warehouse = builder(disk.process()).in_memory().unwrap();
            export(&warehouse, pairs([(1, v), (2, v)]).into(), path, options.clone())
        };
        let before = SimulatedDisk::new(0);
        // The first makes its directory, and the second replaces it.
        for v in [1, 2] {
            let (old, rehearsal) = (found(&before, path), before.copy(0));
            let (_, steps) = rehearsal.record(|| copy(&rehearsal, v).unwrap());
            let new = found(&rehearsal, path);
            let changes = (0..steps.len()).filter(|at| steps[*at].operation != Operation::Read);
            for (seed, step) in changes.chain([steps.len(); 4]).enumerate() {
                for (number, fault) in
                    [Fault::ErrorOnce, Fault::Full, Fault::PowerCut].into_iter().enumerate()
                {
                    in_case(
                        format_args!("{fault:?} at step {step} of export {v} to {path:?}"),
                        || {
                            let disk = before.copy((3 * seed + number) as u64);
                            disk.fail_after(step as u64, fault);
                            let has_returned = copy(&disk, v).is_ok();
                            disk.repair();
                            disk.cut_power();
                            let after = found(&disk, path);
                            let is_between_renames = after.is_empty() && old.len() > 1;
                            assert!(
                                after == new
                                    || !has_returned && (after == old || is_between_renames),
                                "{after:?}"
                            );
                        },
                    );
                }
            }
            copy(&before, v).unwrap();
        }
    }
}
