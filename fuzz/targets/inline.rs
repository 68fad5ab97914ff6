#![no_main]

libfuzzer_sys::fuzz_target!(
    init: skep_fuzz_checks::let_panics_unwind_in("arrow-"),
    |bytes: &[u8]| {
        skep_fuzz_checks::inline::check(bytes);
    }
);
