//! A loop never touches the file system, and workers wake it through a pipe: shown by strace.
//!
//! The checker lists what is allowed, so a call that it does not know fails the test.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use crate::kit::frames::{CANCEL, Frames, RST_STREAM, frame};
use crate::kit::{LARGE, Usage, ask, command, old_file, reset, wait_for_metric};
use crate::support::tls::Identity;
use crate::support::{KIB, Process, Protocol, Request, Server, Setup, noise};

/// Calls that take no path. Whether they are allowed depends on their descriptors.
const DESCRIPTOR_CALLS: &str = "accept4 close dup epoll_ctl epoll_pwait epoll_pwait2 epoll_wait \
    fcntl getpeername getsockname getsockopt inotify_rm_watch ioctl memfd_create mmap poll ppoll \
    pread64 read readv recvfrom recvmmsg recvmsg sendfile sendmsg sendto setsockopt shutdown \
    timerfd_settime write writev";

const MEMORY_DESCRIPTORS: [&str; 4] = ["socket:", "pipe:", "anon_inode:", "/memfd:"];

/// The descriptors on a line of `strace -y`, which prints them as `7<pipe:[123]>`.
fn descriptors(line: &str) -> impl Iterator<Item = (u32, &str)> {
    line.match_indices('<').filter_map(|(at, _)| {
        let number = line[..at].rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
        Some((number, line[at + 1..].split('>').next()?))
    })
}

fn is_file_call(line: &str) -> bool {
    // glibc reads this once, when it first shrinks a thread's heap.
    if line.contains("/proc/sys/vm/overcommit_memory") {
        return false;
    }
    let Some((name, _)) = line.split_once('(') else { return false };
    // Standard output and error are logs, whatever is behind them.
    let is_harmless = |(number, target): (u32, &str)| {
        number > 2 && MEMORY_DESCRIPTORS.iter().any(|kind| target.starts_with(kind))
    };
    !DESCRIPTOR_CALLS.split(' ').any(|call| call == name) || !descriptors(line).all(is_harmless)
}

/// The system calls of each thread, by the thread's name.
struct Trace(Vec<(String, String)>);

impl Trace {
    fn record(setup: &Setup, server: &Server, workload: impl FnOnce()) -> Trace {
        let flags = "-ff -y -s 0 -e signal=none -e trace=%file,%desc,%network -o trace";
        let mut strace = command(setup, &format!("strace {flags} -p {}", server.pid()));
        let mut strace = Process::spawn(&mut strace);
        strace.wait_for_lines("attached", 1);
        workload();
        let threads = Usage::of(server).threads();
        server.signal("TERM");
        strace.finish().succeeded();
        let calls = |id| String::from_utf8(setup.home.read(format!("trace.{id}"))).unwrap();
        Trace(threads.into_iter().map(|(id, name)| (name, calls(id))).collect())
    }

    fn calls(&self, thread: &'static str) -> impl Iterator<Item = &str> {
        let threads = self.0.iter().filter(move |(name, _)| name.starts_with(thread));
        threads.flat_map(|(_, calls)| calls.lines())
    }

    fn file_calls(&self, thread: &'static str) -> Vec<&str> {
        self.calls(thread).filter(|line| is_file_call(line)).collect()
    }

    /// What these threads pass to `call`, other than the standard streams.
    fn targets(&self, thread: &'static str, call: &str) -> BTreeSet<&str> {
        let lines = self.calls(thread).filter(|line| line.starts_with(call));
        let first = lines.filter_map(|line| descriptors(line).next());
        first.filter(|(number, _)| *number > 2).map(|(_, target)| target).collect()
    }
}

fn fetch_everything(server: &Server) {
    let get = Request::get;
    let requests = [
        (get("/small.txt"), 200),
        (get("/medium.bin"), 200),
        (get("/streamed.bin"), 200),
        (Request::head("/large.bin"), 200),
        (get("/large.bin").header("Range", "bytes=5000-900000"), 206),
        (get("/large.bin").header("Range", "bytes=1-9,700000-800000"), 206),
        (get("/small.txt").header("If-None-Match", "*"), 304),
        (get("/missing"), 404),
        (get("/outside"), 404),
        (get("/%zz"), 400),
        (get("/dir"), 301),
        (get("/dir/"), 200),
        (get("/dir/text.js").header("Accept-Encoding", "gzip"), 200),
        (get("/dir/text.js").header("Accept-Encoding", "br"), 200),
    ];
    for protocol in Protocol::ALL {
        let mut client = server.client(protocol);
        for (request, status) in requests.iter().chain(&requests) {
            client.send(request).has_status(*status);
        }
    }
}

/// Leaves the server with open files and completions that nobody waits for.
fn abort_downloads(server: &Server) {
    for protocol in Protocol::ALL {
        let mut client = server.client(protocol);
        client.open(&Request::get("/large.bin")).unwrap().read_exact(&mut [0; KIB]).unwrap();
    }
    let mut client = Frames::connect(server.address(), 1000);
    for _ in 0..10 {
        reset(ask(server, "/large.bin"));
        let begun = client.get("/large.bin");
        assert!(client.read_until(|client| !client.stream(begun).body.is_empty()));
        for stream in [client.get("/large.bin"), begun] {
            client.send(&frame(RST_STREAM, 0, stream, &CANCEL.to_be_bytes())).unwrap();
        }
    }
    // More than the server is willing to hold in memory for clients that do not read.
    let stalled: Vec<_> = (0..120).map(|_| client.get("/medium.bin")).collect();
    for stream in stalled {
        assert!(client.read_until(|client| client.stream(stream).status.is_some()));
    }
}

fn change_everything(server: &Server) {
    server.root.replace("small.txt", "new").replace("medium.bin", noise(4, 300 * KIB));
    server.root.replace("streamed.bin", noise(5, 9000 * KIB)).write("dir/new", "");
    server.signal("HUP");
    server.wait_for_line("reloaded the configuration");
    server.signal("USR1");
    server.wait_for_line("reopened the access log");
    let renewed = Identity::new(&["localhost"]);
    server.home.replace("cert.pem", renewed.certificate_pem).replace("key.pem", renewed.key_pem);
    server.wait_for_line("reloaded the certificate");
}

fn check_loops(flags: &[&str], loops: usize) {
    let setup = Setup::new()
        .file("small.txt", "small")
        .file("medium.bin", noise(1, 300 * KIB))
        .file("streamed.bin", noise(2, 9000 * KIB))
        .file("large.bin", noise(3, LARGE))
        .file("dir/text.js", "let compressible;\n".repeat(2000))
        .config(&format!("[[mount]]\nprefix = '/old'\nroot = '{}'", old_file()))
        .tls()
        .admin()
        .args(["--workers", "4", "--listing", "--compress", "on", "--log-level", "debug"])
        .args(["--access-log", "access.log", "--drain-timeout", "1s"])
        .args(["--loops", &loops.to_string()])
        .args(flags);
    setup.root.link("outside", "../cert.pem");
    let server = setup.start();
    // Its file is open when the drain runs out.
    let mut stalled = None;
    let trace = Trace::record(&setup, &server, || {
        fetch_everything(&server);
        server.get("/old/old.bin").has_status(200);
        abort_downloads(&server);
        change_everything(&server);
        fetch_everything(&server);
        // Old entries are checked again.
        std::thread::sleep(Duration::from_millis(1100));
        server.get("/small.txt").serves("new");
        server.admin_get("/").has_status(200);
        server.admin_get("/readyz").has_status(200);
        wait_for_metric(&server, "workers_busy", |busy| busy == 0.0);
        stalled.insert(ask(&server, "/large.bin")).download(false).unwrap();
    });

    assert!(trace.calls("loop-").any(|line| line.starts_with("accept4(")), "no loop was traced");
    assert_eq!(trace.file_calls("loop-"), [""; 0], "a loop touched the file system");

    let signalled = trace.targets("worker-", "write(");
    let pipes = signalled.iter().filter(|target| target.starts_with("pipe:")).copied();
    let woken_by = &pipes.collect() & &trace.targets("loop-", "read(");
    assert_eq!(woken_by.len(), loops, "each loop has a pipe; workers wrote to {signalled:?}");
    assert!(!signalled.contains("anon_inode:[eventfd]"), "a worker woke a loop by eventfd");

    // The same checker finds these calls on the threads that are meant to make them.
    for (thread, call) in [
        ("worker-", "openat"),
        ("worker-", "sendfile("),
        ("worker-", "getdents64("),
        ("worker-", "close("),
        ("access-log", "write"),
        ("event-log", "write"),
    ] {
        let found = trace.file_calls(thread).iter().any(|line| line.starts_with(call));
        assert!(found, "the checker saw no {call} on {thread}");
    }
}

#[test]
#[ignore = "needs strace, and the right to attach it"]
fn loop_makes_no_file_call_and_is_woken_by_a_pipe() {
    check_loops(&[], 1);
}

#[test]
#[ignore = "needs strace, and the right to attach it"]
fn loop_makes_no_file_call_with_the_cache_off() {
    check_loops(&["--cache-size", "0"], 1);
}

#[test]
#[ignore = "needs strace, and the right to attach it"]
fn several_loops_make_no_file_call_while_evicting() {
    check_loops(&["--cache-size", "1MiB"], 2);
}

#[test]
fn checker_tells_file_calls_from_the_rest() {
    for line in [
        r#"openat(AT_FDCWD</srv>, "a", O_RDONLY) = -1 ENOENT (No such file or directory)"#,
        r#"stat("/srv/a", {st_mode=S_IFREG|0644, ...}) = 0"#,
        r#"inotify_add_watch(5<anon_inode:inotify>, "/srv", IN_MODIFY) = 1"#,
        "close(12</srv/a>(deleted)) = 0",
        "sendfile(9<socket:[7]>, 12</srv/a>, [0] => [5], 5) = 5",
        "mmap(NULL, 5, PROT_READ, MAP_SHARED, 12</srv/a>, 0) = 0x7f00",
        r#"write(2<pipe:[8]>, ""..., 20) = 20"#,
    ] {
        assert!(is_file_call(line), "{line}");
    }
    for line in [
        "sendfile(9<socket:[7]>, 12</memfd:body>(deleted), [0] => [5], 5) = 5",
        r#"read(5<anon_inode:inotify>, ""..., 4096) = 32"#,
        r#"read(6<pipe:[9]>, ""..., 64) = 1"#,
        "+++ exited with 0 +++",
    ] {
        assert!(!is_file_call(line), "{line}");
    }
}
