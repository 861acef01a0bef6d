//! Hung storage delays only the requests that need it.
//!
//! Nothing is timed here: a request must be answered while the others demonstrably still wait.

use std::io;
use std::time::Duration;

use crate::faulty_fs::{Call, Fault, FaultyFs, endless_file};
use crate::kit::{
    COLD_SIZE, LARGE, ask, ask_many, command, during, is_silent, lines_with, mount, patient,
    timed_out,
};
use crate::support::{Connection, Process, Protocol, Request, Server, Setup, noise, wait_until};

/// Hangs the storage, and leaves far more requests waiting for it than there are workers.
fn pile_up(server: &Server, storage: &FaultyFs, calls: &[Call], prefix: &str) -> Vec<Connection> {
    storage.inject(calls, Fault::Hang);
    let waiting = ask_many(server, prefix, 200);
    wait_until("a worker to hang", || storage.hung() > 0);
    waiting
}

fn serves_new_local_files(server: &Server) {
    let mut client = server.client(Protocol::Http1);
    for _ in 0..20 {
        let name = fastrand::u64(..).to_string();
        server.root.write(&name, &name);
        client.get(&format!("/{name}")).serves(&name);
    }
}

/// Others are served before and after the storage is known to be stuck, and nobody is refused.
fn only_they_wait(server: &Server, storage: &FaultyFs, waiting: Vec<Connection>) {
    serves_new_local_files(server);
    server.wait_for_line("is stuck");
    serves_new_local_files(server);
    assert!(waiting.iter().all(is_silent));
    storage.heal();
    for (n, mut connection) in waiting.into_iter().enumerate() {
        connection.reply().serves(endless_file(&n.to_string(), COLD_SIZE));
    }
}

fn hung_mount_below_the_root(name: &str, prefix: &str, calls: &[Call]) {
    let setup = patient(8);
    let storage = mount(&setup, name);
    let server = setup.start();
    only_they_wait(&server, &storage, pile_up(&server, &storage, calls, prefix));
}

#[test]
#[ignore = "needs FUSE"]
fn mount_that_hangs_in_every_call_leaves_workers_for_the_rest() {
    hung_mount_below_the_root("nfs", "/nfs/cold/", &Call::ALL);
}

#[test]
#[ignore = "needs FUSE"]
fn mount_that_hangs_in_reads_leaves_workers_for_the_rest() {
    hung_mount_below_the_root("nfs", "/nfs/cold/", &[Call::Read]);
}

#[test]
#[ignore = "needs FUSE"]
fn hung_mount_whose_name_is_escaped_in_the_mount_table_is_kept_apart() {
    hung_mount_below_the_root("deep/my share", "/deep/my%20share/cold/", &Call::ALL);
}

#[test]
#[ignore = "needs FUSE"]
fn hung_mount_that_appears_after_start_is_kept_apart() {
    let setup = patient(8);
    let storage;
    let server = setup.start();
    serves_new_local_files(&server);
    storage = mount(&setup, "nfs");
    server.get("/nfs/cold/first").has_status(200);
    only_they_wait(&server, &storage, pile_up(&server, &storage, &Call::ALL, "/nfs/cold/"));
}

#[test]
#[ignore = "needs FUSE"]
fn two_hung_mounts_leave_workers_for_the_rest() {
    let setup = patient(8);
    let (first, second) = (mount(&setup, "first"), mount(&setup, "second"));
    let server = setup.start();
    // Both have been prompt so far, which is what earns a mount the reserve.
    server.get("/first/cold/warm").has_status(200);
    server.get("/second/cold/warm").has_status(200);
    let _on_first = pile_up(&server, &first, &Call::ALL, "/first/cold/");
    second.inject(&Call::ALL, Fault::Hang);
    only_they_wait(&server, &second, ask_many(&server, "/second/cold/", 200));
}

#[test]
#[ignore = "needs FUSE"]
fn hung_storage_under_a_configured_prefix_is_kept_apart() {
    let setup = patient(8).config("[[mount]]\nprefix = '/files'\nroot = 'nfs/cold'");
    let storage = mount(&setup, "../nfs");
    let server = setup.start();
    only_they_wait(&server, &storage, pile_up(&server, &storage, &Call::ALL, "/files/"));
}

#[test]
#[ignore = "needs FUSE"]
fn two_hung_roots_leave_workers_for_a_third() {
    let prefix = |name| format!("[[mount]]\nprefix = '/{name}'\nroot = '{name}/cold'\n");
    let setup = patient(8).config(&(prefix("first") + &prefix("second")));
    let (first, second) = (mount(&setup, "../first"), mount(&setup, "../second"));
    let server = setup.start();
    let _on_first = pile_up(&server, &first, &Call::ALL, "/first/");
    second.inject(&Call::ALL, Fault::Hang);
    only_they_wait(&server, &second, ask_many(&server, "/second/", 200));
}

#[test]
#[ignore = "needs FUSE"]
fn look_ups_checks_and_a_download_on_one_hung_root_leave_a_worker() {
    let setup = patient(8).config("[[mount]]\nprefix = '/files'\nroot = 'nfs'");
    let storage = mount(&setup, "../nfs");
    storage.put("large", noise(1, LARGE));
    let server = setup.start();
    (0..8).for_each(|n| _ = server.get(&format!("/files/cold/hot{n}")).has_status(200));
    let mut download = ask(&server, "/files/large");
    download.download(false).unwrap().head.has_status(200);
    // The cached files become due for a check.
    std::thread::sleep(Duration::from_millis(1100));

    // All three kinds of work arrive before the storage counts as slow.
    storage.inject(&Call::ALL, Fault::Hang);
    let _look_ups = ask_many(&server, "/files/cold/", 20);
    let _checks = ask_many(&server, "/files/cold/hot", 8);
    download.socket().set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    assert!(io::copy(&mut download, &mut io::sink()).is_err_and(|error| timed_out(&error)));
    server.wait_for_line("is stuck");
    serves_new_local_files(&server);
}

/// Runs `check` while requests for `/nfs{prefix}N` are stuck.
fn beside_a_hung_mount(setup: Setup, prefix: &str, check: impl FnOnce(&Server)) {
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    server.get("/nfs/cold/warm").has_status(200);
    let _waiting = pile_up(&server, &storage, &Call::ALL, &format!("/nfs{prefix}"));
    server.wait_for_line("is stuck");
    check(&server);
}

#[test]
#[ignore = "needs FUSE"]
fn healthy_mount_is_served_beside_a_hung_one() {
    let setup = patient(8);
    let _healthy = mount(&setup, "healthy");
    beside_a_hung_mount(setup.clone(), "/cold/", |server| {
        server.get("/healthy/cold/file").has_status(200);
    });
}

#[test]
#[ignore = "needs FUSE"]
fn slow_mount_keeps_a_third_of_its_workers_beside_a_hung_one() {
    // Alone it would get 28 workers or more.
    let setup = patient(32).args(["--cache-size", "0"]);
    let slow = mount(&setup, "slow");
    beside_a_hung_mount(setup.clone(), "/cold/", |server| {
        slow.inject(&Call::ALL, Fault::Delay(Duration::from_millis(10)));
        let fetch = |n, running: &dyn Fn() -> bool| {
            let mut client = server.client(Protocol::Http1);
            while running() {
                client.get(&format!("/slow/cold/{n}")).has_status(200);
            }
        };
        during(32, fetch, || wait_until("ten calls at once", || slow.most_delayed() >= 10));
    });
}

#[test]
#[ignore = "needs FUSE, strace, and the right to attach it"]
fn loop_answers_while_the_mount_table_is_being_read() {
    let setup = patient(8).file("a", "a");
    let _storage;
    let server = setup.start();
    let (pid, calls) = (server.pid(), "openat,read,pread64");
    let line = format!(
        "strace -f -o trace -p {pid} -P /proc/self/mountinfo -P /proc/{pid}/mountinfo \
         -e trace={calls} -e inject={calls}:delay_enter=100s"
    );
    let strace = Process::spawn(&mut command(&setup, &line));
    strace.wait_for_lines("attached", 1);
    _storage = mount(&setup, "nfs");
    let mut waiting = vec![];
    wait_until("the table to be read", || {
        waiting.push(ask(&server, "/nfs/cold/file"));
        setup.home.read("trace").contains(&b'(')
    });
    for page in ["/healthz", "/readyz", "/metrics"] {
        server.admin_get(page).has_status(200);
    }
    server.client(Protocol::Http1).send(&Request::new("OPTIONS", "/")).has_status(204);
}

#[test]
#[ignore = "needs FUSE"]
fn passwords_are_checked_beside_a_hung_mount() {
    let setup = patient(8).config("[[auth]]\nprefix = '/private'\nhtpasswd = 'users'");
    setup.home.write("users", format!("a:{}\n", bcrypt::hash("b", 4).unwrap()));
    beside_a_hung_mount(setup.file("private/file", "private"), "/cold/", |server| {
        let request = Request::get("/private/file").header("Authorization", "Basic YTpi");
        server.client(Protocol::Http1).send(&request).serves("private");
    });
}

#[test]
#[ignore = "needs FUSE"]
fn large_file_is_sent_beside_a_hung_mount() {
    let large = noise(1, LARGE);
    beside_a_hung_mount(patient(8).file("large", &large), "/cold/", |server| {
        for protocol in [Protocol::Http1, Protocol::Http2] {
            server.client(protocol).get("/large").serves(&large);
        }
    });
}

#[test]
#[ignore = "needs FUSE"]
fn hung_mount_cannot_fill_the_whole_queue() {
    beside_a_hung_mount(patient(8).args(["--queue", "64"]), "/cold/", serves_new_local_files);
}

#[test]
#[ignore = "needs FUSE"]
fn hung_listings_hold_up_no_listing_elsewhere() {
    let setup = patient(8).args(["--listing"]).file("local/file", "");
    let storage = mount(&setup, "nfs");
    (0..20).for_each(|n| storage.put(&format!("{n}/file"), ""));
    let server = setup.start();
    storage.inject(&[Call::Readdir], Fault::Hang);
    let _waiting: Vec<_> = (0..20).map(|n| ask(&server, &format!("/nfs/{n}/"))).collect();
    server.wait_for_line("is stuck");
    server.get("/local/").has_status(200);
}

#[test]
#[ignore = "needs FUSE"]
fn checks_of_many_hot_files_on_a_hung_mount_leave_workers_for_the_rest() {
    let setup = patient(8);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    let mut client = server.client(Protocol::Http1);
    let mut fetch_all =
        || (0..20).for_each(|n| _ = client.get(&format!("/nfs/cold/{n}")).has_status(200));
    fetch_all();
    storage.inject(&Call::ALL, Fault::Hang);
    wait_until("the checks to be stuck", || {
        fetch_all();
        lines_with(&server, "is stuck") > 0
    });
    serves_new_local_files(&server);
}

fn link_into_hung_mount(used_before: bool) {
    let setup = patient(8).args(["--symlinks", "any"]);
    let storage = mount(&setup, "../nfs");
    setup.root.link("link", storage.mount_point().join("cold"));
    let server = setup.start();
    serves_new_local_files(&server);
    if used_before {
        server.get("/link/first").has_status(200);
    }
    only_they_wait(&server, &storage, pile_up(&server, &storage, &Call::ALL, "/link/"));
}

#[test]
#[ignore = "needs FUSE"]
fn known_link_into_a_hung_mount_is_kept_apart() {
    link_into_hung_mount(true);
}

#[test]
#[ignore = "needs FUSE"]
fn link_first_followed_when_its_mount_hangs_is_kept_apart() {
    link_into_hung_mount(false);
}
