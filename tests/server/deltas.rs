//! Deltas from the version that a client holds (RFC 9842).

use std::process::Command;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use ruzstd::decoding::{BlockDecodingStrategy, Dictionary, FrameDecoder};

use crate::support::{
    Browser, KIB, MIB, Protocol, Reply, Request, Setup, letters, run, wait_until,
};
use crate::ways::every_way;

const OLD: &str = "assets/index-B3x_k-9Q.js";
const NEW: &str = "assets/index-D7yAa_1Z.js";

fn old() -> Vec<u8> {
    letters(1, 60 * KIB)
}

fn new() -> Vec<u8> {
    [&old()[..20 * KIB], b"a new line\n", &old()[21 * KIB..]].concat()
}

fn app(setup: Setup) -> Setup {
    setup.file(OLD, old()).file(NEW, new()).args(["--immutable", "/assets/**"])
}

fn get(name: &str) -> Request {
    Request::get(&format!("/{name}"))
}

fn hash_of(dictionary: &[u8]) -> String {
    format!(":{}:", BASE64_STANDARD.encode(digest(&SHA256, dictionary)))
}

fn holding(dictionary: &[u8], name: &str) -> Request {
    get(name)
        .header("Accept-Encoding", "gzip, br, zstd, dcb, dcz")
        .header("Available-Dictionary", &hash_of(dictionary))
}

/// By a decoder that shares no code with the encoder, and with the smallest window that a client may allow.
#[track_caller]
fn undo_delta(reply: &Reply, dictionary: &[u8]) -> Vec<u8> {
    let (header, mut frame) =
        reply.has_status(200).has_header("content-encoding", "dcz").body.split_at(40);
    assert_eq!(
        header,
        [b"\x5e\x2a\x4d\x18\x20\0\0\0", digest(&SHA256, dictionary).as_ref()].concat()
    );
    let (fse, huf) = Default::default();
    let mut decoder = FrameDecoder::new();
    decoder.set_max_window_size((8 * MIB).max(dictionary.len() * 5 / 4) as u64);
    decoder
        .add_dict(Dictionary {
            id: 1,
            fse,
            huf,
            dict_content: dictionary.to_vec(),
            offset_hist: [1, 4, 8],
        })
        .unwrap();
    decoder.init(&mut frame).unwrap();
    decoder.force_dict(1).unwrap();
    decoder.decode_blocks(&mut frame, BlockDecodingStrategy::All).unwrap();
    assert!(frame.is_empty());
    decoder.collect().unwrap()
}

#[test]
fn the_first_request_after_a_deploy_gets_a_private_delta_from_a_file_that_is_gone() {
    every_way(app, |way| {
        let offered = way.send(&get(OLD));
        offered
            .has_header("use-as-dictionary", "match=\"/assets/index-*.js\"")
            .lists("vary", "Available-Dictionary");
        way.root.remove(OLD);
        let [delta, again] = [(); 2].map(|()| way.send_once(&holding(&old(), NEW)));
        assert!(
            undo_delta(&delta, &old()) == new()
                && delta.body.len() < 200
                && again.body == delta.body
        );
        delta.has_header("cache-control", "private, max-age=31536000, immutable");
        delta.lists("vary", "Accept-Encoding").lists("vary", "Available-Dictionary");
        assert_eq!(delta.header("use-as-dictionary"), offered.header("use-as-dictionary"));
        way.send(&get(OLD)).has_status(404);
    });
}

#[test]
fn without_a_known_dictionary_or_with_a_range_the_answer_is_the_usual_one() {
    every_way(
        |setup| app(setup).file("assets/other.js", "x".repeat(5000)),
        |way| {
            way.send(&get(OLD));
            way.send(&holding(b"unknown", NEW))
                .has_header("content-encoding", "zstd")
                .decodes_to(new());
            way.send(&holding(&old(), NEW).header("Range", "bytes=0-9"))
                .has_status(206)
                .has_body(&new()[..10]);
            way.send(&holding(&old(), "assets/other.js")).has_header("content-encoding", "zstd");
            for (accepted, held) in [
                ("*", hash_of(&old())),
                ("dcz;q=0", hash_of(&old())),
                ("dcz", hash_of(&old()).replace(':', "")),
            ] {
                let request = get(NEW)
                    .header("Accept-Encoding", accepted)
                    .header("Available-Dictionary", &held);
                way.send(&request).decodes_to(new());
            }
        },
    );
}

#[test]
fn only_a_compressible_file_with_a_lifetime_is_offered() {
    let rules = "base-path = '/app'\n[[headers]]\nmatch = 'kept*'\nset = { Cache-Control = 'max-age=60' }\n\
        [[site]]\nhosts = ['off']\ndeltas = false";
    let server = Setup::new()
        .file("kept.js", old())
        .file("kept.png", old())
        .file("a.js", old())
        .config(rules)
        .start();
    server.get("/app/kept.js").has_header("use-as-dictionary", "match=\"/app/kept.js\"");
    for request in [get("app/kept.png"), get("app/a.js"), get("app/kept.js").host("off")] {
        let reply = server.client(Protocol::Http1).send(&request);
        assert!(
            !reply
                .serves(old())
                .lacks_header("use-as-dictionary")
                .header("vary")
                .unwrap_or("")
                .contains("Dict")
        );
    }
}

#[test]
fn each_delta_has_its_own_tag_which_revalidates_without_the_dictionary() {
    let other = [&old()[..], b"other"].concat();
    let server = app(Setup::new()).file("assets/b.js", &other).start();
    let mut client = server.client(Protocol::Http1);
    let requests = [
        get(OLD),
        get("assets/b.js"),
        holding(&old(), NEW),
        holding(&other, NEW),
        holding(b"", NEW),
    ];
    let tags = requests.map(|request| client.send(&request).required("etag").to_owned());
    assert_eq!(tags.iter().collect::<std::collections::HashSet<_>>().len(), tags.len());
    for (request, tag) in
        [(get(NEW), &tags[2]), (holding(&old(), NEW), &tags[3]), (holding(&old(), NEW), &tags[4])]
    {
        client.send(&request.header("If-None-Match", tag)).has_status(304).has_header("etag", tag);
    }
    server.root.replace(NEW, "changed ".repeat(100));
    client.send(&get(NEW).header("If-None-Match", &tags[2])).has_status(200);
}

#[test]
fn a_page_that_may_not_read_the_file_gets_no_delta() {
    let server = app(Setup::new()).args(["--cors", "https://friend.test"]).start();
    server.get(&format!("/{OLD}"));
    for (site, mode, origin, is_delta) in [
        ("same-origin", "no-cors", "", true),
        ("cross-site", "navigate", "", true),
        ("cross-site", "cors", "https://friend.test", true),
        ("cross-site", "cors", "https://other.test", false),
        ("cross-site", "cors", "", false),
        ("same-site", "no-cors", "https://friend.test", false),
    ] {
        let request =
            holding(&old(), NEW).header("Sec-Fetch-Site", site).header("Sec-Fetch-Mode", mode);
        let request = if origin.is_empty() { request } else { request.header("Origin", origin) };
        let reply = server.client(Protocol::Http2).send(&request);
        assert_eq!(reply.required("content-encoding") == "dcz", is_delta, "{reply:?}");
    }
}

#[test]
fn a_dictionary_serves_only_its_own_site_and_realm_and_outlives_a_reload() {
    let rules = "immutable = ['**']\n[[auth]]\nprefix = '/private'\nhtpasswd = 'users'\n\
        [[site]]\nhosts = ['other']\nroot = 'other'";
    let setup = Setup::new()
        .file("private/old.js", old())
        .file("private/new.js", new())
        .file("new.js", new());
    setup
        .home
        .write("users", format!("a:{}", bcrypt::hash("b", 4).unwrap()))
        .write("other/private/new.js", new());
    let server = setup.config(rules).start();
    let mut client = server.client(Protocol::Http1);
    client.send(&get("private/old.js").login("a:b")).serves(old());
    server.signal("HUP");
    server.wait_for_line("reloaded");
    client.send(&holding(&old(), "new.js").login("a:b")).decodes_to(new());
    client.send(&holding(&old(), "private/new.js").host("other")).decodes_to(new());
    client.send(&holding(&old(), "private/new.js")).has_status(401);
    assert!(
        undo_delta(&client.send(&holding(&old(), "private/new.js").login("a:b")), &old()) == new()
    );
}

#[test]
fn an_earlier_release_on_disk_gives_deltas_after_a_restart_and_in_explain() {
    let setup = app(Setup::new()).args(["--delta-base", "older", "--delta-base", "previous"]);
    setup.root.remove(OLD);
    setup
        .home
        .write("older/index.html", "")
        .link("previous", "older")
        .write(format!("release-1/{OLD}"), old());
    let server = setup.start();
    let mut client = server.client(Protocol::Http1);
    client.send(&holding(&old(), NEW)).decodes_to(new());
    setup.home.link("previous", "release-1");
    wait_until("a delta", || {
        client.send(&holding(&old(), NEW)).required("content-encoding") == "dcz"
    });
    assert!(
        undo_delta(&setup.start().client(Protocol::Http2).send(&holding(&old(), NEW)), &old())
            == new()
    );
    server.get(&format!("/{OLD}")).has_status(404);

    let held = format!("Available-Dictionary: {}", hash_of(&old()));
    let explained = setup.run(&["explain", NEW, "-H", "Accept-Encoding: dcz", "-H", &held]);
    explained
        .says("the delta from that dictionary has")
        .says("Content-Encoding: dcz")
        .says("/assets/index-*.js");
    assert!(!setup.run(&["--delta-base", "missing"]).says("earlier release").status.success());
}

#[test]
fn unknown_hashes_cost_no_task_and_deltas_are_counted() {
    let server = app(Setup::new()).admin().start();
    let mut client = server.client(Protocol::Http2);
    client.send(&get(OLD));
    let (usual, delta) = (client.send(&holding(b"", NEW)), client.send(&holding(&old(), NEW)));
    let before = server.metric("cache_misses_total");
    for n in 0..300u32 {
        client
            .send(&Request { method: "HEAD".into(), ..holding(&n.to_le_bytes(), NEW) })
            .has_status(200);
    }
    assert!(server.metric("cache_misses_total") < before + 30.0);
    assert_eq!(server.metric("deltas_total"), 1.0);
    assert_eq!(
        server.metric("delta_saved_bytes_total") as usize,
        usual.body.len() - delta.body.len()
    );
}

#[test]
fn a_popular_delta_is_made_again_smaller() {
    let text = include_bytes!("../../docs/configuration.md");
    let (before, after) = (&text[..6000], &text[1000..]);
    let server = app(Setup::new()).file(OLD, before).file(NEW, after).start();
    let mut client = server.client(Protocol::Http1);
    client.send(&get(OLD));
    let first = client.send(&holding(before, NEW));
    wait_until("a smaller delta", || {
        let reply = client.send(&holding(before, NEW));
        assert!(undo_delta(reply.has_header("etag", first.required("etag")), before) == after);
        reply.body.len() < first.body.len()
    });
}

#[test]
fn deltas_between_random_edits_decode_at_every_size() {
    let (server, mut random) = (app(Setup::new()).start(), fastrand::Rng::with_seed(16));
    let mut client = server.client(Protocol::Http1);
    for (round, length) in
        [2 * KIB, 30 * KIB, 300 * KIB, MIB, MIB + 9, 3 * MIB, 9 * MIB].into_iter().enumerate()
    {
        let mut before = letters(round as u64, length);
        // As a trained dictionary starts, which this one is not.
        before[..4].copy_from_slice(&[0x37, 0xa4, 0x30, 0xec]);
        let mut after = before.clone();
        for edit in 0..random.u64(1..9) {
            let at = random.usize(..after.len() - 100);
            after.splice(at..at + random.usize(..100), letters(100 + edit, random.usize(..60)));
        }
        let name = format!("assets/{round}.js");
        server.root.write(&name, &before);
        server.get(&format!("/{name}")).serves(&before).required("use-as-dictionary");
        server.wait_until_idle();
        server.root.replace(&name, &after);
        let mut reply = Reply::default();
        // Only the largest is too slow for a request to wait for, unless the time for compression is used up.
        wait_until("the delta", || {
            reply = client.send(&holding(&before, &name));
            reply.header("content-encoding") == Some("dcz")
        });
        assert!(
            undo_delta(&reply, &before) == after && reply.body.len() < 2 * KIB + length / 1000,
            "{length}"
        );
    }
}

#[test]
#[ignore = "needs chromium"]
fn chromium_reads_each_pattern_as_the_name_itself() {
    let names = ["a (1)+*:é'&=!$,;@~.js", "a{b}|^`.js", "a:b-B3x_k-9Q.js", "a\\b\"<>.js"];
    let setup = names
        .iter()
        .fold(Setup::new().file("index.html", ""), |setup, name| setup.file(name, old()));
    let (server, mut browser) = (setup.args(["--immutable", "**"]).start(), Browser::start());
    browser.navigate(&server.url("/"));
    for name in names {
        let url = serde_json::json!(format!("/{}", name.replace('\\', "%5C")));
        let script = format!(
            "fetch({url}).then(reply => {{
                const pattern = new URLPattern(JSON.parse(reply.headers.get('use-as-dictionary').slice(6)), reply.url);
                return [pattern.hasRegExpGroups, pattern.test(reply.url + '?v=2'), pattern.test(reply.url.replace('/a', '/ax'))];
            }})"
        );
        assert_eq!(browser.evaluate(&script), serde_json::json!([false, true, false]), "{name}");
    }
}

#[test]
#[ignore = "needs chromium and vite"]
fn chromium_runs_the_next_vite_build_from_a_delta() {
    let setup = Setup::new().args([
        "--root",
        "current",
        "--immutable",
        "/assets/**",
        "--access-log",
        "-",
        "--log-format",
        "json",
    ]);
    let library = format!("export const words = {:?};", String::from_utf8(old()).unwrap());
    setup
        .home
        .write(
            "app/index.html",
            "<link rel=icon href=data:,><script type=module src=/main.js></script>",
        )
        .write("app/library.js", library);
    let deploy = |version: u32| {
        let code = format!(
            "import {{ words }} from './library.js'; window.words = words; document.title = 'version {version}';"
        );
        setup.home.write("app/main.js", code);
        let arguments = ["build", "--outDir", &format!("../release-{version}")];
        run(Command::new("vite").args(arguments).current_dir(setup.home.join("app"))).succeeded();
        setup.home.link("current", format!("release-{version}"));
    };
    deploy(1);
    let (server, mut browser) = (setup.start(), Browser::start());
    let url = format!("http://localhost:{}/", server.address().port());
    browser.navigate(&url);
    browser.wait_until("document.title == 'version 1'");
    deploy(2);
    setup.home.remove("release-1");
    browser.navigate(&url);
    browser.wait_until("document.title == 'version 2'");
    let size = browser.evaluate("performance.getEntriesByType('resource')[0].encodedBodySize");
    assert!(size.as_u64().unwrap() < 500, "{size}");
    wait_until("the log line", || server.stdout().contains(r#""encoding":"dcz""#));
}
