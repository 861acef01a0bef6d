#![no_main]

use pooled_static::properties;

libfuzzer_sys::fuzz_target!(|input: (u64, &[u8])| properties::ranges_fit(input.1, input.0));
