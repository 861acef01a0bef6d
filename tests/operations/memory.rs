//! With default settings the server fits the memory that it is given, whatever is asked of it.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::kit::frames::{
    END_HEADERS, END_STREAM, HEADERS, LARGEST_WINDOW, SETTINGS, WINDOW_UPDATE, frame,
};
use crate::kit::{Cgroup, LARGE, Usage, dial_narrow, during, tool};
use crate::support::{
    CODINGS, Connection, KIB, MIB, PATIENCE, Process, Protocol, Reply, Request, Server, Setup,
    is_cut, letters, noise, script, wait_for, wait_until,
};

const FILE_SIZE: usize = 512 * KIB;
const STALLED_CLIENTS: usize = 2000;

/// Several of the heavy tests at once would starve each other, and the rest of the suite.
fn one_at_a_time() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy)]
enum Limit {
    Data,
    AddressSpace,
    Cgroup,
}

/// Runs `case` with a server's description under the limit.
fn under(limit: Limit, bytes: usize, case: impl FnOnce(Setup)) {
    match limit {
        Limit::Data => case(Setup::new().prefix(["prlimit", &format!("--data={bytes}")])),
        Limit::AddressSpace => case(Setup::new().prefix(["prlimit", &format!("--as={bytes}")])),
        Limit::Cgroup => match Cgroup::with_limit(bytes) {
            Some(group) => case(group.confine(Setup::new())),
            // Past the test harness's capture, so that it shows.
            None => io::stderr().write_all(b"skipped: no memory cgroup can be made\n").unwrap(),
        },
    }
}

#[track_caller]
fn assert_peak_is_under(limit: usize, server: &Server, load: impl FnOnce()) {
    let peak = Usage::of(server).peak_during(load);
    println!("peak memory: {} of {} MiB", peak / MIB, limit / MIB);
    assert!(peak < limit, "the server grew to {} MiB", peak / MIB);
}

/// The reply, unless the server has refused for now.
#[track_caller]
fn admitted(server: &Server, request: &Request) -> Option<Reply> {
    let reply = server.client(Protocol::Http1).send(request);
    if reply.has_status_in(&[200, 503]).status == 503 {
        reply.required("retry-after");
        return None;
    }
    Some(reply)
}

/// Runs `each` for every number below `count`, on so many threads.
fn in_parallel(threads: usize, count: usize, each: impl Fn(usize) + Sync) {
    during(threads, |thread, _| (thread..count).step_by(threads).for_each(&each), || ());
}

fn file(number: usize) -> Vec<u8> {
    format!("{number:08}").repeat(FILE_SIZE / 8).into_bytes()
}

fn write_files(setup: &Setup, count: usize) {
    (0..count).for_each(|n| _ = setup.root.write(format!("files/{n}"), file(n)));
}

/// A full cache takes a file at its second request.
fn fetch_files_twice(server: &Server, count: usize) {
    in_parallel(4, count, |n| {
        for _ in 0..2 {
            wait_for("a file", || admitted(server, &Request::get(&format!("/files/{n}"))))
                .serves(file(n));
        }
    });
}

fn write_directory(setup: &Setup, entries: usize) {
    let names: Vec<_> =
        (0..entries).map(|n| format!("a-file-in-a-large-directory-{n:06}.dat")).collect();
    setup.root.dir("listed").fill(&names);
}

/// One of the twelve orders and formats.
fn listing(number: usize) -> Request {
    let (key, order) = (["name", "size", "date"][number % 3], ["asc", "desc"][number / 3 % 2]);
    let format = ["text/html", "application/json"][number / 6 % 2];
    Request::get(&format!("/listed/?sort={key}&order={order}")).header("Accept", format)
}

#[track_caller]
fn assert_lists(reply: &Reply, entries: usize) {
    let start = if reply.body.starts_with(b"[") { "\"./a-file" } else { "href=\"a-file" };
    assert_eq!(memchr::memmem::find_iter(&reply.body, start).count(), entries);
}

/// A preface with open windows, and a request for each target.
fn http2_requests(scheme: &str, targets: &[String]) -> Vec<u8> {
    const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
    let window = (LARGEST_WINDOW / 2).to_be_bytes();
    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    bytes.extend(frame(SETTINGS, 0, 0, &[&INITIAL_WINDOW_SIZE[..], &window].concat()));
    bytes.extend(frame(WINDOW_UPDATE, 0, 0, &window));
    let mut encoder = loona_hpack::Encoder::new();
    for (stream, path) in (1..).step_by(2).zip(targets) {
        let fields =
            [(":method", "GET"), (":scheme", scheme), (":authority", "localhost"), (":path", path)];
        let block = encoder.encode(fields.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
        bytes.extend(frame(HEADERS, END_STREAM | END_HEADERS, stream, &block));
    }
    bytes
}

/// Asks for several bodies, and reads none of them.
fn stall(server: &Server, protocol: Protocol, targets: &[String]) -> io::Result<Connection> {
    let alpn = if protocol.is_http1() { "http/1.1" } else { "h2" };
    let mut connection = match protocol.is_tls() {
        true => Connection::tls_over(dial_narrow(server.tls_address())?, "localhost", &[alpn])?,
        false => Connection::plain_over(dial_narrow(server.address())?)?,
    };
    connection.write_all(&match protocol {
        Protocol::Http2 => http2_requests("http", targets),
        Protocol::Http2Tls => http2_requests("https", targets),
        _ => targets.iter().flat_map(|it| Request::get(it).to_http1().into_bytes()).collect(),
    })?;
    connection.flush().map(|()| connection)
}

fn stall_a_crowd(server: &Server, files: usize) -> Vec<Connection> {
    let crowd = Mutex::new(vec![]);
    in_parallel(3, STALLED_CLIENTS, |n| {
        let mut targets = [n, n + 1].map(|it| format!("/files/{}", it * 7 % files)).to_vec();
        targets.insert(n / 4 % 2, "/large".to_owned());
        match stall(server, Protocol::TCP[n % 4], &targets) {
            Ok(connection) => crowd.lock().unwrap().push(connection),
            Err(error) => assert!(is_cut(&error), "client {n}: {error}"),
        }
    });
    let crowd = crowd.into_inner().unwrap();
    assert!(crowd.len() > STALLED_CLIENTS / 2, "only {} clients got to ask", crowd.len());
    crowd
}

fn survives_everything_at_once(limit: Limit, bytes: usize) {
    const ENTRIES: usize = 30_000;
    let _turn = one_at_a_time();
    under(limit, bytes, |setup| {
        // Each connection takes two of the test's descriptors.
        tool(&setup, &format!("prlimit --pid {} --nofile=16384:", std::process::id()));
        let files = bytes / FILE_SIZE * 5 / 4;
        write_files(&setup, files);
        write_directory(&setup, ENTRIES);
        let sizes = [300 * KIB, MIB, MIB, 6 * MIB].repeat(6);
        let texts: Vec<_> = (0..).zip(sizes).map(|(n, size)| script(n, size)).collect();
        (0..).zip(&texts).for_each(|(n, text)| _ = setup.root.write(format!("{n}.js"), text));
        let setup = setup.file("large", noise(1, LARGE)).file("popular.js", letters(1, MIB));
        let mut server = setup.tls().args(["--listing"]).start();

        let list = || {
            in_parallel(6, 6, |n| {
                _ = admitted(&server, &listing(n * 2)).inspect(|it| assert_lists(it, ENTRIES))
            })
        };
        let compress = || {
            in_parallel(12, texts.len(), |n| {
                let request =
                    Request::get(&format!("/{n}.js")).header("Accept-Encoding", CODINGS[n % 3].0);
                admitted(&server, &request).inspect(|reply| _ = reply.decodes_to(&texts[n]));
            })
        };
        assert_peak_is_under(bytes, &server, || {
            // A popular file is compressed again at the highest levels, which take the most memory.
            for (coding, _) in CODINGS.repeat(100) {
                admitted(&server, &Request::head("/popular.js").header("Accept-Encoding", coding));
            }
            fetch_files_twice(&server, files);
            in_parallel(2, 2, |n| if n == 0 { list() } else { compress() });

            let crowd = stall_a_crowd(&server, files);
            server.root.write("listed/.changed", "");
            in_parallel(2, 2, |n| if n == 0 { list() } else { compress() });
            server.root.write("new", "new");
            wait_for("a file beside the crowd", || admitted(&server, &Request::get("/new")))
                .serves("new");
            drop(crowd);

            for protocol in Protocol::ALL {
                wait_until("a file after the crowd", || {
                    server.client(protocol).get("/files/0").body == file(0)
                });
            }
            assert_lists(
                &wait_for("a listing after the crowd", || admitted(&server, &listing(0))),
                ENTRIES,
            );
        });
        assert!(server.is_running());
    });
}

#[test]
#[ignore = "needs prlimit"]
fn load_fits_a_data_limit_of_64_mib() {
    survives_everything_at_once(Limit::Data, 64 * MIB);
}

#[test]
#[ignore = "needs prlimit"]
fn load_fits_a_data_limit_of_256_mib() {
    survives_everything_at_once(Limit::Data, 256 * MIB);
}

#[test]
#[ignore = "needs prlimit"]
fn load_fits_an_address_space_of_256_mib() {
    survives_everything_at_once(Limit::AddressSpace, 256 * MIB);
}

#[test]
#[ignore = "needs root, prlimit and a memory cgroup"]
fn load_fits_a_cgroup_of_64_mib() {
    survives_everything_at_once(Limit::Cgroup, 64 * MIB);
}

#[test]
#[ignore = "needs root, prlimit and a memory cgroup"]
fn load_fits_a_cgroup_of_256_mib() {
    survives_everything_at_once(Limit::Cgroup, 256 * MIB);
}

#[test]
#[ignore = "needs root, prlimit and a memory cgroup"]
fn default_cache_shrinks_to_fit_a_limit_and_says_so() {
    let _turn = one_at_a_time();
    for limit in [Limit::Cgroup, Limit::Data] {
        under(limit, 96 * MIB, |setup| {
            write_files(&setup, 400);
            let server = setup.admin().start();
            assert_peak_is_under(96 * MIB, &server, || fetch_files_twice(&server, 400));
            assert!(server.wait_for_line("serving /").contains("memory limit"));
            assert!(server.metric("cache_bytes") > (8 * MIB) as f64, "hardly anything is cached");
        });
    }
}

#[test]
#[ignore = "needs root, prlimit and a memory cgroup"]
fn cache_size_that_cannot_fit_is_refused_at_start_and_on_reload() {
    for limit in [Limit::Cgroup, Limit::Data, Limit::AddressSpace] {
        under(limit, 256 * MIB, |setup| {
            let mut refused =
                Process::spawn(&mut setup.clone().args(["--cache-size", "1GiB"]).command());
            wait_until("the start to end", || {
                !refused.is_running() || refused.stderr().contains("serving /")
            });
            assert!(!refused.is_running(), "it started");
            assert!(
                !refused.finish().says("error: ").says("--cache-size").says("256").status.success()
            );

            let server = setup.admin().config("cache-size = '16MiB'").start();
            assert!(!server.wait_for_line("serving /").contains("memory limit"));
            server.home.replace("config.toml", "cache-size = '1GiB'");
            server.signal("HUP");
            server.wait_for_line("reload failed");
            assert_eq!(server.metric("cache_capacity_bytes"), (16 * MIB) as f64);
        });
    }
}

#[test]
#[ignore = "needs half a minute"]
fn twelve_views_of_a_huge_directory_at_once_take_under_220_mib() {
    const ENTRIES: usize = 200_000;
    let _turn = one_at_a_time();
    let setup = Setup::new().args(["--listing", "--disk-timeout", "10m"]);
    write_directory(&setup, ENTRIES);
    let server = setup.start();
    assert_peak_is_under(220 * MIB, &server, || {
        in_parallel(12, 12, |n| {
            let mut connection = server.connect();
            // The last may wait for all the others.
            connection.socket().set_read_timeout(Some(4 * PATIENCE)).unwrap();
            assert_lists(connection.send(listing(n).to_http1()).reply().has_status(200), ENTRIES);
        });
    });
}

#[test]
fn deep_url_through_a_link_to_its_own_directory_takes_little_memory() {
    let setup = Setup::new().file("a", "a").file("d/a", "a");
    setup.root.link("s", ".").link("d/u", "..");
    let server = setup.start();
    server.get("/s/d/u/a").serves("a");
    assert_peak_is_under(Usage::of(&server).peak_memory() + 8 * MIB, &server, || {
        for (steps, name) in
            [("/s".repeat(4000), "a"), ("/s".repeat(4000), "b"), ("/d/u".repeat(2000), "a")]
        {
            let reply = server.get(&format!("{steps}/{name}"));
            assert!(
                reply.has_status_in(&[200, 404, 414]).status != 200
                    || reply.body == name.as_bytes()
            );
        }
    });
}
