#![no_main]

use pooled_static::properties;

libfuzzer_sys::fuzz_target!(|value: &[u8]| properties::fields_are_read_strictly(value));
