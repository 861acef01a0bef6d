#![no_main]

use pooled_static::properties;

libfuzzer_sys::fuzz_target!(|target: &str| properties::target_stays_inside(target));
