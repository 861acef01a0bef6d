//! The terms in which a workload is described: what is served, what is asked, and what counts.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    Visits,
    Core,
    Features,
    Scaling,
}

/// One question, put in one or more ways.
pub struct Workload {
    pub group: Group,
    pub name: &'static str,
    pub about: &'static str,
    pub cases: Vec<Case>,
}

impl Workload {
    /// The name that selects this case alone.
    pub fn name_of(&self, case: &Case) -> String {
        format!("{}/{}", self.name, case.label).trim_end_matches('/').into()
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub label: &'static str,
    pub setup: Setup,
    pub method: Method,
    pub paths: Paths,
    pub headers: &'static [&'static str],
    /// The status of every reply. For 304, requests carry the ETag that the server gave.
    pub status: u16,
    pub http2: bool,
    /// Connections, and the requests in flight on each.
    pub http1_load: (usize, usize),
    pub http2_load: (usize, usize),
    pub judged_by: Metric,
    /// Plain bulk transfers are judged by their rate: the kernel bills their cost to either end.
    pub bulk: bool,
}

impl Case {
    pub fn load(&self) -> (usize, usize) {
        if self.http2 { self.http2_load } else { self.http1_load }
    }

    pub fn metric(&self) -> Metric {
        if self.bulk && !self.setup.tls { Metric::Rate } else { self.judged_by }
    }
}

/// What a case asks of a server's configuration.
#[derive(Clone, Copy)]
pub struct Setup {
    pub feature: Feature,
    pub tls: bool,
    /// With this, a case of HTTP/2 goes over HTTP/3 instead.
    pub quic: bool,
    pub cache: Cache,
    /// The files are so small that nginx is faster without sendfile.
    pub tiny_files: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    None,
    Compression,
    AccessLog,
    Listing,
    Redirect,
    Spa,
    Auth,
    ManyRules,
    RulesFiles,
    AddressRules,
    Admin,
    /// Precompressed siblings, `/assets/` kept for a year, and whatever tunes a peer for latency.
    App,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    On,
    /// 8 MiB.
    Small,
    Off,
}

/// What is requested, which also decides the root.
#[derive(Clone, Copy, PartialEq)]
pub enum Paths {
    One(&'static str),
    /// A real site, whose Nth most popular file gets 1/N of the requests of the first.
    Site(Site),
    /// So many files of the large tree, in random order.
    Tree(usize),
    /// Names that the large tree lacks.
    Missing,
    /// A directory of so many entries.
    Directory(usize),
    /// Files that are replaced during the run.
    Changing,
    /// Names on the slow mount.
    Slow,
    /// The only file in its root.
    Alone,
    App,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Python,
    Rust,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// Each reply is followed by the next request.
    Load,
    /// The same, timed only once its thousands of connections are open.
    Crowd,
    /// Each connection makes a full TLS handshake and one request.
    Handshakes,
    /// The load waits 10 ms for each read, and perhaps each look-up. Eight more clients are timed
    /// on a hot file.
    SlowStorage { slow_lookups: bool },
    /// Each connection makes one request and stays open.
    Idle,
    /// From starting the process until its first reply.
    StartUp,
    /// One whole reply, after so many that are not timed.
    Reply { after: usize },
    /// A browser's first visit, and its return after a deploy.
    Visit(Network),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Network {
    pub round_trip_ms: u64,
    /// A second, in each direction.
    pub megabits: u64,
    /// The share of packets.
    pub loss: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    Cpu,
    Rate,
    P99,
    Elapsed,
    Memory,
}

impl Metric {
    pub fn unit(self) -> &'static str {
        match self {
            Metric::Cpu => "µs CPU",
            Metric::Rate => "requests/s",
            Metric::P99 => "ms at p99",
            Metric::Elapsed => "ms",
            Metric::Memory => "MiB",
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn lead(self, ours: f64, theirs: f64) -> f64 {
        if self == Metric::Rate { ours / theirs } else { theirs / ours }
    }
}
