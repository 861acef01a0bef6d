#![no_main]

use pooled_static::properties;

libfuzzer_sys::fuzz_target!(|input: ([u8; 4], &[u8])| {
    properties::responses_stay_whole(input.1, &input.0);
});
