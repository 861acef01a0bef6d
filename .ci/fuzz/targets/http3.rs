#![no_main]

use pooled_static::properties;

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(bool, &[u8], bool)>)| {
    properties::http3_ignores_splits(&input.1, input.0);
});
