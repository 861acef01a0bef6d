//! No client or file uses up what the others need: password checks, compression time, held bodies.

use std::net::Ipv4Addr;

use crate::kit::{dial_from, dial_narrow, is_silent, settle};
use crate::support::{Connection, KIB, MIB, Protocol, Request, Server, Setup, letters, script};

const GUESSES: u8 = 150;

fn guarded() -> Setup {
    let setup = Setup::new().config("[[auth]]\nprefix = '/private'\nhtpasswd = 'users'");
    setup.home.write("users", format!("member:{}\n", bcrypt::hash("password", 10).unwrap()));
    setup.file("private/a", "private")
}

fn ask_from(host: u8, server: &Server, request: &Request) -> Connection {
    let socket = dial_from(Ipv4Addr::new(127, 0, 0, host), server.address()).unwrap();
    let mut connection = Connection::plain_over(socket).unwrap();
    connection.send(request.to_http1());
    connection
}

fn login(credentials: &str) -> Request {
    Request::get("/private/a").login(credentials)
}

/// Sends wrong passwords, each from the host that `source` gives for its number.
fn guess(server: &Server, user: &str, source: impl Fn(u8) -> u8) -> Vec<Connection> {
    let ask = |n| ask_from(source(n), server, &login(&format!("{user}:guess-{n}")));
    let guesses = (0..GUESSES).map(ask).collect();
    settle(server);
    guesses
}

/// Takes out the guesses that have their answer, and counts those that were checked.
fn count_checked(guesses: &mut Vec<Connection>) -> usize {
    let answered: Vec<_> = guesses.extract_if(.., |guess| !is_silent(guess)).collect();
    let statuses =
        answered.into_iter().map(|mut it| it.reply().has_status_in(&[401, 429, 503]).status);
    statuses.filter(|status| *status == 401).count()
}

#[test]
fn login_passes_the_guesses_of_another_address() {
    // An unknown name costs a check too.
    for user in ["member", "stranger"] {
        let server = guarded().args(["--workers", "4"]).start();
        let mut guesses = guess(&server, user, |_| 2);
        count_checked(&mut guesses);
        ask_from(3, &server, &login("member:password")).reply().serves("private");
        let passed = count_checked(&mut guesses);
        assert!(passed < 15, "the login waited for {passed} guesses");
    }
}

#[test]
fn guesses_of_one_address_do_not_fill_the_queue() {
    let server = guarded().file("a", "a").file("b", "b").args(["--queue", "64"]).start();
    let _guesses = guess(&server, "member", |_| 2);
    ask_from(2, &server, &Request::get("/a")).reply().serves("a");
    ask_from(3, &server, &Request::get("/b")).reply().serves("b");
    ask_from(3, &server, &login("member:password")).reply().serves("private");
}

#[test]
fn guesses_of_many_addresses_leave_room_for_file_work() {
    let server = guarded().args(["--queue", "64"]).start();
    (0..20).for_each(|n| _ = server.root.write(n.to_string(), "file"));
    let _guesses = guess(&server, "member", |n| 2 + n);
    let files = (0..20).map(|n| ask_from(1, &server, &Request::get(&format!("/{n}"))));
    for mut connection in files.collect::<Vec<_>>() {
        connection.reply().serves("file");
    }
}

#[track_caller]
fn assert_compresses_a_new_file(server: &Server, number: u32) {
    let (name, content) = (format!("new-{number}.js"), script(number, 4 * KIB));
    server.root.write(&name, &content);
    let request = Request::get(&format!("/{name}")).header("Accept-Encoding", "gzip");
    let reply = server.client(Protocol::Http1).send(&request);
    reply.decodes_to(content).has_header("content-encoding", "gzip");
}

/// Reads only the head.
fn stall(server: &Server, target: &str) -> Connection {
    let mut connection = Connection::plain_over(dial_narrow(server.address()).unwrap()).unwrap();
    connection.send(Request::get(target).to_http1());
    connection.download(false).unwrap().head.has_status_in(&[200, 503]);
    connection
}

#[track_caller]
fn assert_compresses_and_lists(server: &Server) {
    assert_compresses_a_new_file(server, 0);
    server.root.write("other/entry", "");
    assert!(server.get("/other/").has_status(200).text().contains("entry"));
}

#[test]
fn two_stalled_downloads_stop_neither_compression_nor_listings() {
    let setup = Setup::new().args(["--listing", "--cache-size", "1MiB"]);
    // Escaped, these make a page of 20 MB.
    let names: Vec<_> = (0..10_000).map(|n| format!("{n}{}", "&".repeat(245))).collect();
    setup.root.dir("large").fill(&names);
    let server = setup.start();
    let _stalled = ["name", "size"].map(|key| stall(&server, &format!("/large/?sort={key}")));
    assert_compresses_and_lists(&server);
}

#[test]
fn many_stalled_downloads_stop_neither_compression_nor_listings() {
    let server = Setup::new().args(["--listing", "--cache-size", "1MiB"]).start();
    let stalled = (0..60).map(|n| {
        server.root.write(n.to_string(), script(n, MIB));
        stall(&server, &format!("/{n}"))
    });
    let _stalled: Vec<_> = stalled.collect();
    assert_compresses_and_lists(&server);
}

#[test]
fn growing_log_leaves_compression_time_for_other_files() {
    for size in [900 * KIB, 3 * MIB] {
        let server = Setup::new().file("log.txt", letters(1, size)).start();
        let mut client = server.client(Protocol::Http1);
        let request = Request::get("/log.txt").header("Accept-Encoding", "gzip");
        for round in 0..60 {
            server.root.append("log.txt", "one more line\n");
            client.send(&request).has_status(200);
            assert_compresses_a_new_file(&server, round);
        }
    }
}
