#![no_main]

use pooled_static::properties;

libfuzzer_sys::fuzz_target!(|input: &str| properties::rules_stay_inert(input));
