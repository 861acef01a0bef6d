//! Every mistake is refused, with its place and a hint.

use super::{HASH, Scratch, assert_refused, from_flags, invoke};

#[test]
fn bad_or_contradictory_flags_are_named() {
    for (flags, expected) in [
        ("--workers 0", "--workers"),
        ("--workers -1", "from 1 to"),
        ("--workers 1000000", "from 1 to"),
        ("--loops 0", "--loops"),
        ("--queue 18446744073709551615", "--queue"),
        ("--cache-size 99999EiB", "up to 1TiB"),
        ("--cache-size lots", "64MiB"),
        ("--limit-rate 0", "or off"),
        ("--max-connections 0", "or auto"),
        ("--idle-timeout 10", "\"10s\""),
        ("--idle-timeout 0s", "at least 1ms"),
        ("--drain-timeout 500000000000y", "at most"),
        ("--port 65536", "--port"),
        ("--listen 8080", ":8080"),
        ("--listen ::1:80", "[IPV6]:PORT"),
        ("--listen=", "no address"),
        ("--listen :80,127.0.0.1:80", "clashes"),
        ("--listen https://:443", "no certificate"),
        ("--admin localhost:8080", "--admin localhost:8080 clashes"),
        ("--admin 0.0.0.0:8080", "clashes"),
        ("--admin https://:9090", "plain HTTP"),
        ("--redirect-http :80", "no HTTPS listener"),
        ("--tls-cert c", "--tls-cert needs --tls-key"),
        ("--tls-key k", "--tls-key needs --tls-cert"),
        ("--tls-cert c --tls-key k --tls-self-signed", "contradicts"),
        ("--symlinks insdie", "did you mean \"inside\""),
        ("--header X-A", "Name: value"),
        ("--header content-LENGTH:1", "itself"),
        ("--header X(:1", "name"),
        ("--immutable [a", "glob"),
        ("--cors example.com", "https://"),
        ("--index a/b", "without a directory"),
        ("--base-path /a/../b", ".."),
        ("--trusted-proxies 10.0.0.0/33", "network"),
        ("--root /no/such/root", "/no/such/root"),
        ("--root /dev/null", "name a directory"),
        ("--config /no/such.toml", "/no/such.toml"),
        ("--config /dev/zero", "too large"),
    ] {
        assert_refused(from_flags(flags), flags, &[expected]);
    }
}

#[test]
fn a_bad_variable_is_named() {
    let result = invoke(&[("POOLED_STATIC_CACHE_SIZE", "big")], &[]).sources.load();
    assert_refused(result, "a variable", &["\"big\" for POOLED_STATIC_CACHE_SIZE"]);
}

#[test]
fn a_mistake_in_the_file_names_its_line_and_the_likely_intent() {
    const SITE: &str = "[[site]]\nhosts = 'a.test'\nroot = 'a'\n";
    const AUTH: &str = "[[auth]]\nhtpasswd = 'users.htpasswd'\n";
    const MOUNT: &str = "[[mount]]\nprefix = '/m'\nroot = 'a'\n";
    const REDIRECT: &str = "[[redirect]]\nfrom = '/a/*'\n";
    let cases: &[(&[&str], usize, &str)] = &[
        (&["\n\nwokers = 2"], 3, "did you mean \"workers\""),
        (&["Cache_Size = 0"], 1, "did you mean \"cache-size\""),
        (&["[[sites]]"], 1, "did you mean \"site\""),
        (&["config = 'b.toml'"], 1, "cannot load another"),
        (&["\ncache-size = 64MiB"], 2, "cache-size = \"64MiB\""),
        (&["root =\u{a0}'a'"], 1, "U+00A0"),
        (&["root = “a”"], 1, "U+201C"),
        (&["spa = true\nspa = true"], 2, "duplicate"),
        (&["workers = [1, 2]"], 1, "takes one value"),
        (&["workers = 1.5"], 1, "whole number"),
        (&["index = [['a']]"], 1, "nested"),
        (&["[root]"], 1, "is not a table"),
        (&["mount = 'a'"], 1, "must be a table"),
        (&["listen = [\n':1',\n'x',\n]"], 3, "HOST:PORT"),
        (&["header = \"A: b\\r\\nC: d\""], 1, "one line"),
        (&["\nroot = 'missing'"], 2, "missing"),
        (&[SITE, "workers = 2"], 4, "move it above"),
        (&[SITE, "tls-cert = 'c'"], 4, "needs tls-key"),
        (&[SITE, SITE], 5, "a.test"),
        (&[SITE, "default = true\n[[site]]\ndefault = true"], 6, "only one site"),
        (&["\n[[site]]\nroot = 'a'"], 2, "no hosts"),
        (&["[[site]]\nhosts = 'a.test'"], 1, "no root"),
        (&["[[site]]\nhosts = 'a.test:80'"], 2, "port"),
        (&["[[site]]\nhosts = '*'"], 2, "default = true"),
        (&[SITE, AUTH], 4, "[[site.auth]]"),
        (&[MOUNT, SITE], 1, "applies to no site"),
        (&["root = 'a'\n", AUTH, SITE, "default = true"], 2, "applies to no site"),
        (&["root = 'a'\n", AUTH, "[[site]]\nhosts = 'a.test'"], 4, "without the top-level"),
        (&[MOUNT, MOUNT], 5, "already serves"),
        (&[MOUNT, "\n[[mount]]\nprefix = '/n'"], 5, "no root"),
        (&[AUTH, "prefix = '/private/*'"], 3, "no wildcard"),
        (&[AUTH, "prefx = '/private'"], 3, "did you mean \"prefix\""),
        (&[AUTH, "realm = 'a\"b'"], 3, "quotes"),
        (&[AUTH, AUTH], 3, "two [[auth]]"),
        (&["[[auth]]\nhtpasswd = 'missing'"], 2, "cannot read"),
        (&[REDIRECT], 1, "no to"),
        (&[REDIRECT, "to = '/$2'"], 3, "$2"),
        (&[REDIRECT, "to = '/$x'"], 3, "%24"),
        (&[REDIRECT, "to = '//b.test/'"], 3, "https://"),
        (&[REDIRECT, "to = 'https://b.test$1'"], 3, "choose the host"),
        (&[REDIRECT, "to = '/b'\nstatus = 204"], 4, "301"),
        (&["[[redirect]]\nfrom = '/a'\nto = '/a'"], 3, "loop"),
        (&["[[headers]]\nmatch = '*'"], 1, "no set"),
        (&["[[headers]]\nmatch = '*'\nset = { ETag = 'x' }"], 3, "itself"),
        (&["[error-pages]\n200 = '/a'"], 2, "400 to 599"),
        (&["[media-types]\ngpx = 'gpx'"], 2, "media type"),
        (&["[media-types]\n'tar.gz' = 'a/b'"], 2, "last dot"),
    ];
    let scratch = Scratch::new();
    for (parts, line, expected) in cases {
        let file = parts.concat();
        assert_refused(scratch.load(&file), &file, &[&format!("site.toml:{line}: "), expected]);
    }
    assert_refused(scratch.load(b"\n# caf\xe9"), "Latin-1", &["site.toml:2: ", "UTF-8"]);
}

#[test]
fn an_empty_file_does_not_serve_the_working_directory() {
    let scratch = Scratch::new();
    assert_refused(scratch.load("# nothing\n"), "no keys", &["site.toml is empty"]);
    assert!(scratch.load_with("", &[], &["--root", "."]).is_ok());
}

#[test]
fn a_flag_does_not_hide_a_mistake_in_the_file() {
    let result = Scratch::new().load_with("workers = 0", &[], &["--workers", "2"]);
    assert_refused(result, "workers = 0", &["site.toml:1: "]);
}

#[test]
fn a_site_has_at_most_64_realms() {
    let auth = |n| format!("[[auth]]\nprefix = '/{n}'\nhtpasswd = 'users.htpasswd'\n");
    let scratch = Scratch::new();
    assert!(scratch.load(String::from_iter((0..64).map(auth))).is_ok());
    assert_refused(scratch.load(String::from_iter((0..65).map(auth))), "65 realms", &["over 64"]);
}

#[test]
fn a_bad_htpasswd_line_is_named_without_its_secret() {
    let scratch = Scratch::new();
    for (user, secret, expected) in [
        ("bob:", "$apr1$salt$0123456789abcdefghijkl", "MD5"),
        ("bob:", "{SHA}0123456789abcdefghijklmnopq=", "SHA-1"),
        ("bob:", "hunter2", "htpasswd -B"),
        ("bob:", &HASH[..50], "damaged"),
        ("bob:", &HASH.replace("$04$", "$31$"), "cost 31"),
        ("ann:", HASH, "twice"),
        ("", "hunter2", "name:bcrypt-hash"),
    ] {
        scratch.write("users", format!("ann:{HASH}\n\n{user}{secret}\n"));
        let result = scratch.load("[[auth]]\nhtpasswd = 'users'");
        assert!(!format!("{result:?}").contains(secret));
        assert_refused(result, secret, &["users:3: ", expected]);
    }
}
