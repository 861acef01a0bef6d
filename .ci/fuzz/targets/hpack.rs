#![no_main]

use pooled_static::properties;

libfuzzer_sys::fuzz_target!(|blocks: Vec<&[u8]>| {
    let mut oracle = loona_hpack::Decoder::new();
    oracle.set_max_allowed_table_size(4096);
    properties::hpack_agrees_with(&blocks, |block| oracle.decode(block).ok());
});
