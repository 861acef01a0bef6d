//! ETags, dates and conditional requests (RFC 9110 §8.8, §13).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use httpdate::parse_http_date;

use crate::support::{MIB, Reply, Request, Setup, noise};
use crate::ways::{MODIFIED, SIZES, TEN, defaults, every_way, modified, seconds};

const BEFORE: &str = "Tue, 31 Dec 2019 23:59:59 GMT";
const AFTER: &str = "Wed, 01 Jan 2020 00:00:01 GMT";

#[test]
fn preconditions_are_judged_in_the_order_of_the_rfc() {
    const MATCH: &str = "If-Match";
    const NONE_MATCH: &str = "If-None-Match";
    const SINCE: &str = "If-Modified-Since";
    const UNMODIFIED: &str = "If-Unmodified-Since";
    const OTHER: &str = "\"other\"";
    every_way(defaults, |way| {
        let tag = &way.get("/ten.txt").required("etag").to_owned();
        let (weak, list) = (&format!("W/{tag}"), &format!("\"a,b\", W/\"c\" ,{tag}"));
        let table: &[(&[(&str, &str)], u16)] = &[
            (&[(NONE_MATCH, tag)], 304),
            (&[(NONE_MATCH, weak)], 304),
            (&[(NONE_MATCH, list)], 304),
            (&[(NONE_MATCH, OTHER), (NONE_MATCH, tag)], 304),
            (&[(NONE_MATCH, tag), (NONE_MATCH, OTHER)], 304),
            (&[(NONE_MATCH, "*")], 304),
            (&[(NONE_MATCH, OTHER)], 200),
            (&[(MATCH, tag)], 200),
            (&[(MATCH, list)], 200),
            (&[(MATCH, "*")], 200),
            (&[(MATCH, weak)], 412),
            (&[(MATCH, OTHER)], 412),
            (&[(SINCE, MODIFIED)], 304),
            (&[(SINCE, "Wednesday, 01-Jan-20 00:00:00 GMT")], 304),
            (&[(SINCE, "Wed Jan  1 00:00:00 2020")], 304),
            (&[(SINCE, AFTER)], 200),
            (&[(SINCE, BEFORE)], 200),
            (&[(SINCE, "yesterday")], 200),
            (&[(UNMODIFIED, MODIFIED)], 200),
            (&[(UNMODIFIED, AFTER)], 200),
            (&[(UNMODIFIED, BEFORE)], 412),
            (&[(UNMODIFIED, "yesterday")], 200),
            (&[(NONE_MATCH, OTHER), (SINCE, MODIFIED)], 200),
            (&[(NONE_MATCH, tag), (SINCE, BEFORE)], 304),
            (&[(MATCH, tag), (UNMODIFIED, BEFORE)], 200),
            (&[(MATCH, OTHER), (NONE_MATCH, tag)], 412),
            (&[(MATCH, tag), (NONE_MATCH, tag)], 304),
            (&[(UNMODIFIED, BEFORE), (NONE_MATCH, tag)], 412),
            (&[(NONE_MATCH, tag), ("Range", "bytes=50-")], 304),
            (&[(MATCH, OTHER), ("Range", "bytes=0-1")], 412),
        ];
        for &(headers, status) in table {
            let reply = way.get_with("/ten.txt", headers);
            assert_eq!(reply.has_status(status).body == TEN.as_bytes(), status == 200);
        }
        way.get_with("/missing", &[(NONE_MATCH, "*")]).has_status(404);
        way.get_with("/missing", &[(MATCH, OTHER)]).has_status(404);
    });
}

#[test]
fn the_date_of_a_withdrawn_file_does_not_validate_the_older_one() {
    let versions = [10, MIB + 1].map(|size| (noise(1, size), noise(2, size)));
    every_way(defaults, |way| {
        for (older, withdrawn) in &versions {
            way.root.write("older", older).set_modified("older", modified());
            way.root.replace("a.bin", withdrawn).set_modified("a.bin", modified() + seconds(3600));
            let date = way.get("/a.bin").serves(withdrawn).required("last-modified").to_owned();
            way.get_with("/a.bin", &[("If-Modified-Since", &date)]).has_status(304);
            way.root.rename("older", "a.bin");
            way.get_with("/a.bin", &[("If-Modified-Since", &date)]).serves(older);
            way.send(&Request::head("/a.bin").header("If-Modified-Since", &date)).has_status(200);
        }
    });
}

#[test]
fn an_echoed_date_matches_a_time_with_a_fraction() {
    every_way(defaults, |way| {
        way.root.set_modified("ten.txt", modified() + Duration::from_millis(999));
        way.get("/ten.txt").has_header("last-modified", MODIFIED);
        way.get_with("/ten.txt", &[("If-Modified-Since", MODIFIED)]).has_status(304);
        way.get_with("/ten.txt", &[("If-Unmodified-Since", MODIFIED)]).serves(TEN);
    });
}

#[test]
fn new_bytes_with_the_same_size_and_time_get_a_new_tag() {
    let versions = [10, MIB, MIB + 1].map(|size| (noise(1, size), noise(2, size)));
    every_way(defaults, |way| {
        for (old, new) in &versions {
            way.root.write("a.bin", old).set_modified("a.bin", modified());
            let before = way.get("/a.bin");
            let tag = before.serves(old).required("etag");
            // Older kernels stamp every change within one clock tick with the same time.
            std::thread::sleep(Duration::from_millis(if old.len() > MIB { 11 } else { 0 }));
            way.root.write("a.bin", new).set_modified("a.bin", modified());
            let after = way.send_once(&Request::get("/a.bin").header("If-None-Match", tag));
            assert_ne!(after.serves(new).required("etag"), tag);
        }
    });
}

#[test]
fn files_of_every_size_have_one_strong_tag_however_they_are_served() {
    let contents = SIZES.map(|size| noise(3, size));
    every_way(defaults, |way| {
        for content in &contents {
            way.root.replace("a.bin", content);
            let reply = way.get("/a.bin");
            let tag = reply.serves(content).required("etag");
            assert!(tag.starts_with('"') && tag.ends_with('"'), "{tag}");
            way.send_once(&Request::head("/a.bin")).has_header("etag", tag);
            way.send_once(&Request::get("/a.bin").header("If-None-Match", tag)).has_status(304);
            let resume = Request::get("/a.bin").header("Range", "bytes=-1").header("If-Range", tag);
            way.send_once(&resume).has_status(206).has_header("etag", tag);
        }
    });
}

/// The tag that a server of its own gives to its own copy of a file.
fn replica_tag(size: usize, time: SystemTime, flags: &[&str]) -> String {
    // Older kernels stamp every change within one clock tick with the same time.
    std::thread::sleep(Duration::from_millis(11));
    let setup = Setup::new().file("a.bin", noise(4, size)).args(flags);
    setup.root.set_modified("a.bin", time);
    setup.start().get("/a.bin").required("etag").to_owned()
}

#[test]
fn tags_up_to_1_mib_survive_a_redeploy_and_agree_between_replicas() {
    for size in [0, 10, MIB] {
        let redeployed = replica_tag(size, modified() + seconds(60), &["--cache-size", "0"]);
        assert_eq!(replica_tag(size, modified(), &[]), redeployed);
    }
}

#[test]
fn tags_above_1_mib_agree_between_replicas_only_when_portable() {
    let tag = |time, mode| replica_tag(MIB + 1, time, &["--etag", mode]);
    assert_ne!(tag(modified(), "strict"), tag(modified(), "strict"));
    assert_eq!(tag(modified(), "portable"), tag(modified(), "portable"));
    assert_ne!(tag(modified(), "portable"), tag(modified() + Duration::from_micros(1), "portable"));
}

#[test]
fn a_frozen_time_is_not_sent_and_validates_nothing() {
    let first_real = parse_http_date("Thu, 03 Jan 1980 00:00:00 GMT").unwrap();
    let frozen = [
        UNIX_EPOCH - seconds(86_400 * 365),
        UNIX_EPOCH,
        UNIX_EPOCH + seconds(1),
        first_real - seconds(2 * 86_400),
        first_real - seconds(1),
    ];
    every_way(defaults, |way| {
        for time in frozen {
            way.root.set_modified("ten.txt", time);
            way.get("/ten.txt").serves(TEN).lacks_header("last-modified").required("etag");
            for date in [&httpdate::fmt_http_date(time.max(UNIX_EPOCH)), MODIFIED] {
                way.get_with("/ten.txt", &[("If-Modified-Since", date)]).serves(TEN);
                way.get_with("/ten.txt", &[("If-Range", date), ("Range", "bytes=1-")]).serves(TEN);
            }
        }
        way.root.set_modified("ten.txt", first_real);
        way.get("/ten.txt").has_header("last-modified", "Thu, 03 Jan 1980 00:00:00 GMT");
    });
}

#[test]
fn last_modified_is_never_later_than_date() {
    every_way(defaults, |way| {
        for ahead in [3600, 86_400 * 365 * 9000] {
            way.root.set_modified("ten.txt", SystemTime::now() + seconds(ahead));
            let reply = way.get("/ten.txt");
            let date = parse_http_date(reply.serves(TEN).required("date")).unwrap();
            let stated = reply.header("last-modified").map(|text| parse_http_date(text).unwrap());
            assert!(stated <= Some(date), "{reply:?}");
        }
    });
}

#[test]
fn head_has_the_headers_of_get_and_no_body() {
    fn headers(reply: &Reply) -> Vec<&(String, String)> {
        let mut headers: Vec<_> = reply.headers.iter().filter(|(name, _)| name != "date").collect();
        headers.sort();
        headers
    }
    let large = noise(5, MIB + 1);
    every_way(
        |setup| setup.file("large.bin", &large).file("dir/a.txt", "").args(["--listing"]),
        |way| {
            for target in ["/ten.txt", "/large.bin", "/dir", "/dir/", "/missing", "/ten.txt"] {
                let (head, get) = (way.send(&Request::head(target)), way.get(target));
                assert_eq!(headers(head.has_status(get.status).has_body("")), headers(&get));
            }
        },
    );
}

#[test]
fn a_304_keeps_the_headers_that_caches_need() {
    let text = TEN.repeat(100);
    every_way(
        |setup| setup.file("a.js", &text).args(["--immutable", "*.js"]),
        |way| {
            let full = way.get("/a.js");
            let reply = way.get_with("/a.js", &[("If-None-Match", full.required("etag"))]);
            reply.has_status(304).has_body("").required("date");
            for name in ["etag", "cache-control", "vary"] {
                reply.has_header(name, full.required(name));
            }
            assert!(matches!(reply.header("content-length"), None | Some("1000")), "{reply:?}");
        },
    );
}

#[test]
fn without_a_rule_clients_must_revalidate() {
    every_way(defaults, |way| {
        way.get("/ten.txt")
            .has_header("cache-control", "no-cache")
            .has_header("x-content-type-options", "nosniff");
    });
}
