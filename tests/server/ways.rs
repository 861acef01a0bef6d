//! Runs one case in every way: cold, cached and with the cache off, over each protocol. Each way
//! has a server and files of its own, so a case may change them.

use std::time::{Duration, SystemTime};

use crate::support::{Client, Connection, Dir, KIB, MIB, Protocol, Reply, Request, Server, Setup};

/// The content of `ten.txt`, which every case has.
pub const TEN: &str = "0123456789";
/// The modification time of `ten.txt`.
pub const MODIFIED: &str = "Wed, 01 Jan 2020 00:00:00 GMT";

/// File sizes on either side of each threshold at which the server changes how it keeps a file.
pub const SIZES: [usize; 6] = [10, 64 * KIB - 1, 64 * KIB + 1, MIB, MIB + 1, 2 * MIB + 7];

pub fn modified() -> SystemTime {
    httpdate::parse_http_date(MODIFIED).unwrap()
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cache {
    /// The cache is on, and holds nothing for any request.
    Cold,
    /// Every request is repeated once its answer has been cached.
    Warm,
    Off,
}

/// Runs `case` in every way, against a server that `prepare` has given files and settings.
pub fn every_way(prepare: impl Fn(Setup) -> Setup, case: impl Fn(&mut Way)) {
    over(&Protocol::ALL, prepare, case);
}

/// As `every_way`, for cases about the HTTP/1 wire format.
pub fn every_http1_way(prepare: impl Fn(Setup) -> Setup, case: impl Fn(&mut Way)) {
    over(&[Protocol::Http1, Protocol::Http1Tls], prepare, case);
}

/// The `prepare` of a case that needs nothing but `ten.txt`.
pub fn defaults(setup: Setup) -> Setup {
    setup
}

fn over(protocols: &[Protocol], prepare: impl Fn(Setup) -> Setup, case: impl Fn(&mut Way)) {
    for cache in [Cache::Cold, Cache::Warm, Cache::Off] {
        for &protocol in protocols {
            let mut setup = Setup::new().file("ten.txt", TEN).env("POOLED_STATIC_WORKERS", "4");
            setup.root.set_modified("ten.txt", modified());
            if protocol.is_tls() {
                setup = setup.tls();
            }
            if cache == Cache::Off {
                setup = setup.args(["--cache-size", "0"]);
            }
            let server = prepare(setup).start();
            let (client, root) = (server.client(protocol), server.root.clone());
            case(&mut Way { cache, protocol, root, client, server });
        }
    }
}

pub struct Way {
    pub cache: Cache,
    pub protocol: Protocol,
    pub root: Dir,
    client: Client,
    pub server: Server,
}

impl Way {
    #[track_caller]
    pub fn get(&mut self, target: &str) -> Reply {
        self.send(&Request::get(target))
    }

    #[track_caller]
    pub fn get_with(&mut self, target: &str, headers: &[(&str, &str)]) -> Reply {
        let add = |request: Request, (name, value): &(&str, &str)| request.header(name, value);
        self.send(&headers.iter().fold(Request::get(target), add))
    }

    /// The answer in this way's cache state. When warm, it must agree with the answer that came at
    /// once, so warming never hides a stale one.
    #[track_caller]
    pub fn send(&mut self, request: &Request) -> Reply {
        let first = self.send_once(request);
        if self.cache != Cache::Warm {
            return first;
        }
        self.warm(request);
        let cached = self.client.send(request);
        assert!(essence(&first) == essence(&cached), "{first:?}\nbecame, when cached,\n{cached:?}");
        cached
    }

    /// Exactly one request, for cases that count them or cannot fetch the whole file.
    #[track_caller]
    pub fn send_once(&mut self, request: &Request) -> Reply {
        self.chill();
        self.client.send(request)
    }

    /// A new raw connection, with `ten.txt` in this way's cache state.
    pub fn connect(&mut self) -> Connection {
        self.chill();
        self.warm(&Request::get("/ten.txt"));
        if self.protocol.is_tls() { self.server.connect_tls() } else { self.server.connect() }
    }

    /// When cold, voids what is cached. Moving the root away and back changes no file below it.
    pub fn chill(&self) {
        if self.cache == Cache::Cold {
            self.server.home.rename("root", "away").rename("away", "root");
        }
    }

    /// Fetches the whole target twice, since a missing file is only cached at its second request.
    #[track_caller]
    fn warm(&mut self, request: &Request) {
        if self.cache == Cache::Warm {
            let mut whole = Request { method: "GET".to_owned(), ..request.clone() };
            whole.headers.retain(|(name, _)| name != "Range" && !name.starts_with("If-"));
            self.client.send(&whole);
            self.client.send(&whole);
        }
    }
}

impl Drop for Way {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed over {:?} with the cache {:?}", self.protocol, self.cache);
        }
    }
}

/// What may not differ between two answers. Compression levels and multipart boundaries may.
fn essence(reply: &Reply) -> impl PartialEq {
    let multipart = reply.header("content-type").is_some_and(|kind| kind.starts_with("multipart/"));
    let content = (!multipart).then(|| (reply.header("content-type"), reply.decoded()));
    let headers = ["etag", "content-range", "location", "cache-control", "vary"];
    (reply.status, headers.map(|name| reply.header(name)), content)
}

#[test]
fn each_way_is_in_the_cache_state_that_it_claims() {
    every_way(Setup::admin, |way| {
        way.get("/ten.txt").serves(TEN);
        let before = way.server.metric("cache_hits_total");
        way.send_once(&Request::get("/ten.txt")).serves(TEN);
        let hits = way.server.metric("cache_hits_total") - before;
        assert_eq!(hits, if way.cache == Cache::Warm { 1.0 } else { 0.0 });
    });
}
