//! The table of workloads, and their selection by name.

use crate::Result;
use crate::fixtures::TREE_FILES;
use crate::workload::{
    Cache, Case, Feature, Group, Method, Metric, Network, Paths, Setup, Site, Workload,
};

const BROWSER_COMPRESSED: &[&str] = &[
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Language: en-US,en;q=0.9",
    "Referer: http://localhost/index.html",
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin",
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
     Chrome/140.0.0.0 Safari/537.36",
];
const BROWSER: &[&str] = BROWSER_COMPRESSED.split_at(1).1;
const CLOSE: &[&str] = &["Connection: close"];
/// The user `bench` with the password `secret`.
const CREDENTIALS: &[&str] = &["Authorization: Basic YmVuY2g6c2VjcmV0"];

pub const SMALL: Case = file("/1k.html").tiny();
const LARGE: Case = file("/64m.bin").bulk().connections(4, 1);

/// The columns of the features table: a label, TLS, the version of HTTP and the cache.
pub const WAYS: [(&str, bool, u8, bool); 7] = [
    ("http1", false, 1, true),
    ("tls", true, 1, true),
    ("h2", true, 2, true),
    ("h3", true, 3, true),
    ("http1-uncached", false, 1, false),
    ("tls-uncached", true, 1, false),
    ("h2-uncached", true, 2, false),
];

type Row<Cases> = (&'static str, &'static str, Cases);

fn visits() -> [Row<Vec<Case>>; 3] {
    let over = |round_trip_ms, megabits, loss| {
        let visit = Method::Visit(Network { round_trip_ms, megabits, loss });
        ways(get(Paths::App).with(Feature::App).by(visit, Metric::Elapsed), &[2, 3])
    };
    [
        ("mobile", "80 ms, 10 Mbit/s", over(80, 10, 0.0)),
        ("far", "200 ms, 50 Mbit/s", over(200, 50, 0.0)),
        ("lossy", "80 ms, 10 Mbit/s, 0.3% loss", over(80, 10, 0.003)),
    ]
}

#[rustfmt::skip]
fn core() -> [Row<Case>; 22] {
    let slow = |slow_lookups| get(Paths::Slow).by(Method::SlowStorage { slow_lookups }, Metric::P99);
    [
        ("small", "1 KiB file", SMALL),
        ("pipelined", "1 KiB file, 16 requests at a time", Case { http1_load: (64, 16), ..SMALL }),
        ("close", "1 KiB file, a new connection each time", SMALL.sending(CLOSE)),
        ("logged", "1 KiB file, with an access log", SMALL.with(Feature::AccessLog).sending(BROWSER)),
        ("16k", "16 KiB file", file("/16k.bin")),
        ("256k", "256 KiB file", file("/256k.bin").bulk()),
        ("large", "64 MiB file", LARGE),
        ("range", "64 KiB range of a 64 MiB file", file("/64m.bin").sending(&["Range: bytes=9000000-9065535"]).expect(206)),
        ("site", "Real site, uncompressed", site(Site::Python)),
        ("site-compressed", "Real site, compressed", site(Site::Python).compressed()),
        ("tail", "200,000 files of 4 KiB, at random", get(Paths::Tree(TREE_FILES)).tiny()),
        ("missing", "404s, each for a new name", get(Paths::Missing).expect(404)),
        ("listing", "Listing of 10,000 entries", listing(10_000).connections(4, 1)),
        ("tls", "1 KiB file, TLS", SMALL.tls()),
        ("tls-large", "64 MiB file, TLS", LARGE.tls()),
        ("h2", "1 KiB file, HTTP/2", SMALL.h2()),
        ("h2-site", "Real site, compressed, HTTP/2", site(Site::Python).compressed().h2()),
        ("h3", "1 KiB file, HTTP/3", SMALL.h3()),
        ("h3-large", "256 KiB file, HTTP/3", file("/256k.bin").h3().connections(4, 4)),
        ("slow-read", "Hot file beside 10 ms reads", slow(false)),
        ("slow-open", "Hot file beside 10 ms look-ups and reads", slow(true)),
        ("idle", "9,000 idle connections", file("/1k.html").connections(9000, 1).by(Method::Idle, Metric::Memory)),
    ]
}

#[rustfmt::skip]
fn features() -> Vec<Row<Vec<Case>>> {
    let all = |case| ways(case, &[0, 1, 2, 3, 4, 5, 6]);
    let cached = |case| ways(case, &[0, 1, 2, 3]);
    // All of h2load's connections ask for the same paths in the same order, which would flatter a cache.
    let spread = |case| Case { http2_load: (1, 64), ..case };
    let ranges = &["Range: bytes=0-999,100000-100999,200000-200999"];
    vec![
        ("other-site", "Another real site", all(spread(site(Site::Rust)))),
        ("other-site-compressed", "The same, compressed", cached(spread(site(Site::Rust).compressed()))),
        ("15k", "15 KiB file", all(file("/15k.bin"))),
        ("17k", "17 KiB file", all(file("/17k.bin"))),
        ("31k", "31 KiB file", cached(file("/31k.bin"))),
        ("33k", "33 KiB file", cached(file("/33k.bin"))),
        ("1023k", "1,023 KiB file", all(file("/1023k.bin").bulk().connections(16, 4))),
        ("1025k", "1,025 KiB file", all(file("/1025k.bin").bulk().connections(16, 4))),
        ("overflow", "Working set ten times the cache", cached(spread(get(Paths::Tree(20_480)).tiny().cache(Cache::Small)))),
        ("304", "Not modified", all(SMALL.expect(304))),
        ("multipart", "Three ranges in one reply", all(file("/256k.bin").sending(ranges).expect(206))),
        ("tile", "4 KiB range of a 64 MiB file", all(file("/64m.bin").sending(&["Range: bytes=33550000-33554095"]).expect(206))),
        ("redirect", "Redirect rule", cached(file("/old").with(Feature::Redirect).expect(301))),
        ("spa", "Shell of a single-page app", all(file("/app/users/7").tiny().with(Feature::Spa).sending(BROWSER))),
        ("auth", "Basic auth: bcrypt, and plain text for nginx", cached(SMALL.with(Feature::Auth).sending(CREDENTIALS))),
        ("handshake", "Full TLS handshake and one request", ways(SMALL.connections(250, 1).by(Method::Handshakes, Metric::Cpu), &[1, 2])),
        ("1-connection", "One request at a time", all(SMALL.connections(1, 1).by(Method::Load, Metric::Rate))),
        ("10000-connections", "10,000 busy connections", ways(crowd(10_000), &[0, 1, 2])),
        ("changing", "1,000 files, 100 replaced a second", all(spread(get(Paths::Changing).tiny()))),
    ]
}

#[rustfmt::skip]
fn scaling() -> [Row<[(&'static str, Case); 2]>; 8] {
    let start = |paths| get(paths).by(Method::StartUp, Metric::Elapsed);
    let list = |after| listing(100_000).by(Method::Reply { after }, Metric::Elapsed);
    let tree = |files| get(Paths::Tree(files));
    [
        ("start-up", "Start until first reply, by files in the root", [("1", start(Paths::Alone)), ("200000", start(Paths::Tree(TREE_FILES)))]),
        ("connections", "1 KiB file, by busy connections", [("1500", crowd(1500)), ("15000", crowd(15_000))]),
        ("files", "4 KiB files, by their number", [("20000", tree(20_000)), ("200000", tree(TREE_FILES))]),
        ("huge-listing", "Listing of 100,000 entries", [("first", list(0)), ("cached", list(2))]),
        ("rules", "1 KiB file, 200 rules and 100 sites", [("without", SMALL), ("with", SMALL.with(Feature::ManyRules))]),
        ("rules-files", "1 KiB file, 2,000 rules in `_redirects`", [("without", SMALL), ("with", SMALL.with(Feature::RulesFiles))]),
        ("address-rules", "1 KiB file, 10,000 address rules and a request limit", [("without", SMALL), ("with", SMALL.with(Feature::AddressRules))]),
        ("admin", "1 KiB file, `--admin`", [("without", SMALL), ("with", SMALL.with(Feature::Admin))]),
    ]
}

fn all() -> Vec<Workload> {
    let labelled = |(label, case)| Case { label, ..case };
    let core = core().map(|(name, about, case)| (Group::Core, (name, about, vec![case])));
    let features = features().into_iter().map(|row| (Group::Features, row));
    let scaling = scaling()
        .map(|(name, about, pair)| (Group::Scaling, (name, about, pair.map(labelled).to_vec())));
    let visits = visits().into_iter().map(|row| (Group::Visits, row));
    let rows = visits.chain(core).chain(features).chain(scaling);
    rows.map(|(group, (name, about, cases))| Workload { group, name, about, cases }).collect()
}

/// The workloads, in table order, cut down to the cases that `words` name.
pub fn select(words: &[String]) -> Result<Vec<Workload>> {
    let names = |workload: &Workload, case: &Case| {
        [
            format!("{:?}", workload.group).to_lowercase(),
            workload.name.into(),
            workload.name_of(case),
        ]
    };
    let mut workloads = all();
    let known: Vec<_> = workloads
        .iter()
        .flat_map(|row| row.cases.iter().flat_map(|case| names(row, case)))
        .collect();
    if let Some(word) = words.iter().find(|word| !known.contains(word)) {
        return Err(format!("there is no workload named {word}\n\n{}", catalogue()).into());
    }
    for workload in &mut workloads {
        let named = |case: &&Case| names(workload, case).iter().any(|name| words.contains(name));
        workload.cases = workload.cases.iter().filter(named).copied().collect();
    }
    workloads.retain(|workload| !workload.cases.is_empty());
    Ok(workloads)
}

pub fn catalogue() -> String {
    let mut text = String::new();
    for group in all().chunk_by(|a, b| a.group == b.group) {
        let names: Vec<_> = group.iter().map(|workload| workload.name).collect();
        text += &format!("{:?}: {}\n\n", group[0].group, names.join(" ")).to_lowercase();
    }
    text + "POOLED_STATIC_BINARY names another build of pooled-static to measure."
}

fn ways(case: Case, columns: &[usize]) -> Vec<Case> {
    let way = |&column: &usize| {
        let (label, tls, version, cached) = WAYS[column];
        let cache = if cached { case.setup.cache } else { Cache::Off };
        Case {
            label,
            http2: version > 1,
            setup: Setup { tls, quic: version == 3, cache, ..case.setup },
            ..case
        }
    };
    columns.iter().map(way).collect()
}

const fn get(paths: Paths) -> Case {
    Case {
        label: "",
        setup: Setup {
            feature: Feature::None,
            tls: false,
            quic: false,
            cache: Cache::On,
            tiny_files: false,
        },
        method: Method::Load,
        paths,
        headers: &[],
        status: 200,
        http2: false,
        http1_load: (64, 1),
        http2_load: (16, 16),
        judged_by: Metric::Cpu,
        bulk: false,
    }
}

const fn file(path: &'static str) -> Case {
    get(Paths::One(path))
}

fn site(site: Site) -> Case {
    get(Paths::Site(site)).sending(BROWSER)
}

fn listing(entries: usize) -> Case {
    get(Paths::Directory(entries)).with(Feature::Listing)
}

fn crowd(connections: usize) -> Case {
    SMALL.connections(connections, 1).by(Method::Crowd, Metric::Cpu)
}

impl Case {
    pub const fn connections(self, count: usize, http2_streams: usize) -> Case {
        Case { http1_load: (count, 1), http2_load: (count, http2_streams), ..self }
    }

    const fn tiny(self) -> Case {
        Case { setup: Setup { tiny_files: true, ..self.setup }, ..self }
    }

    const fn bulk(self) -> Case {
        Case { bulk: true, ..self }
    }

    fn with(self, feature: Feature) -> Case {
        Case { setup: Setup { feature, ..self.setup }, ..self }
    }

    fn cache(self, cache: Cache) -> Case {
        Case { setup: Setup { cache, ..self.setup }, ..self }
    }

    fn tls(self) -> Case {
        Case { setup: Setup { tls: true, ..self.setup }, ..self }
    }

    fn h2(self) -> Case {
        Case { http2: true, ..self.tls() }
    }

    fn h3(self) -> Case {
        Case { setup: Setup { quic: true, ..self.h2().setup }, ..self.h2() }
    }

    fn compressed(self) -> Case {
        self.with(Feature::Compression).sending(BROWSER_COMPRESSED)
    }

    fn sending(self, headers: &'static [&'static str]) -> Case {
        Case { headers, ..self }
    }

    fn expect(self, status: u16) -> Case {
        Case { status, ..self }
    }

    fn by(self, method: Method, judged_by: Metric) -> Case {
        Case { method, judged_by, ..self }
    }
}
