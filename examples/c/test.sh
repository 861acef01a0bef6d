#!/bin/sh
# Builds the shared library, links test.c against it and runs that.
set -eu
cd "$(dirname "$0")/../.."
cargo build --locked --no-default-features --example thrdpool
out=${CARGO_TARGET_DIR:-target}/debug/examples
${CC:-cc} -std=c11 -Wall -Wextra -Werror examples/c/test.c -L"$out" -lthrdpool -o "$out/thrdpool-test"
LD_LIBRARY_PATH=$out timeout 60 "$out/thrdpool-test"
