#![no_main]

use pooled_static::properties;

type Stream<'a> = (bool, &'a [u8], bool);

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Stream<'_>>)| {
    properties::http3_ignores_splits(&input.1, input.0);
});
