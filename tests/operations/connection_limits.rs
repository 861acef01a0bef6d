//! `--max-connections`, `--max-connections-per-ip` and `--limit-rate`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustls::StreamOwned;

use crate::kit::{LARGE, Usage, ask, dial_from, during, is_silent, session};
use crate::support::{
    Connection, KIB, PATIENCE, Protocol, Request, Server, Setup, is_cut, noise, tls, wait_until,
};

fn served(server: &Server) -> Connection {
    let mut connection = ask(server, "/a");
    connection.reply().serves("a");
    connection
}

fn use_again(connection: &mut Connection) {
    connection.send(Request::get("/a").to_http1()).reply().serves("a");
}

#[test]
fn longest_idle_connection_makes_room() {
    let server = Setup::new().file("a", "a").args(["--max-connections", "3"]).start();
    // The pauses let a coarse clock tell the connections apart.
    let [mut oldest, mut longest_idle, mut youngest] = [(); 3].map(|()| {
        let connection = served(&server);
        std::thread::sleep(Duration::from_millis(50));
        connection
    });
    use_again(&mut oldest);
    let _newcomer = served(&server);
    longest_idle.expect_close();
    use_again(&mut oldest);
    use_again(&mut youngest);
}

#[test]
fn downloads_are_not_cut_to_make_room() {
    let large = noise(1, LARGE);
    let setup = Setup::new().file("a", "a").file("large", &large);
    let server = setup.args(["--max-connections", "2"]).start();
    let [mut first, mut second] = [(); 2].map(|()| ask(&server, "/large"));
    let downloads = [first.download(false).unwrap(), second.download(false).unwrap()];
    let mut newcomer = ask(&server, "/a");
    std::thread::sleep(Duration::from_secs(1));
    Usage::of(&server).does_not_spin();
    assert!(is_silent(&newcomer), "the limit was passed");
    for download in downloads {
        download.finish().unwrap().serves(&large);
    }
    newcomer.reply().serves("a");
}

/// A Unix socket holds a fixed 200 KiB or so, which leaves the end of these files in the TLS layer.
#[test]
fn response_whose_end_waits_in_the_tls_layer_is_not_cut_to_make_room() {
    for size in [240 * KIB, 280 * KIB, 320 * KIB] {
        let content = noise(1, size);
        let setup = Setup::new().file("file", &content).args(["--listen", "unix:socket"]);
        let server = setup.args(["--tls-self-signed", "--max-connections", "1"]).start();
        let connect = || UnixStream::connect(server.home.join("socket")).unwrap();
        let mut stream = StreamOwned::new(session(tls::client_config(&[])), connect());
        stream.sock.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(Request::get("/file").to_http1().as_bytes()).unwrap();
        let mut lines = BufReader::new(&mut stream);
        assert!(lines.by_ref().lines().any(|line| line.unwrap().is_empty()));
        let _newcomer = connect();
        // Nothing shows that the server has seen the newcomer and let it wait.
        std::thread::sleep(Duration::from_millis(300));
        let mut body = vec![0; size];
        lines.read_exact(&mut body).unwrap();
        assert!(body == content);
    }
}

#[test]
fn connections_that_never_finish_a_head_do_not_lock_others_out() {
    let setup = Setup::new().file("a", "a");
    let server = setup.args(["--max-connections", "10", "--header-timeout", "1s"]).start();
    let mut stalled: Vec<_> = (0..30).map(|_| server.connect()).collect();
    for connection in &mut stalled {
        // The server may have closed it already.
        let _ = connection.write_all(b"GET / HT");
    }
    served(&server);
}

/// Whether a connection from this loopback address gets its file.
fn is_served_from(source: Ipv4Addr, server: &Server) -> bool {
    let mut status = [0; 12];
    let outcome = dial_from(source, server.address()).and_then(|mut socket| {
        socket.write_all(Request::get("/a").to_http1().as_bytes())?;
        socket.read_exact(&mut status)
    });
    assert!(outcome.as_ref().err().is_none_or(is_cut), "{outcome:?}");
    &status == b"HTTP/1.1 200"
}

#[test]
fn one_address_gets_only_its_share_of_connections_over_all_loops() {
    let setup = Setup::new().file("a", "a").file("large", noise(1, LARGE));
    let server = setup.args(["--max-connections-per-ip", "3", "--loops", "2"]).start();
    let mut busy = Vec::from([(); 3].map(|()| ask(&server, "/large")));
    for connection in &mut busy {
        connection.download(false).unwrap().head.has_status(200);
    }
    for _ in 0..10 {
        assert!(!is_served_from(Ipv4Addr::LOCALHOST, &server));
    }
    assert!(is_served_from(Ipv4Addr::new(127, 0, 0, 2), &server));
    busy.pop();
    wait_until("the freed place", || is_served_from(Ipv4Addr::LOCALHOST, &server));
}

#[test]
fn limit_rate_slows_every_protocol_whether_cached_or_not() {
    let content = noise(1, 768 * KIB);
    let setup = Setup::new().tls().file("file", &content).args(["--limit-rate", "256KiB"]);
    let servers = ["0", "16MiB"].map(|size| setup.clone().args(["--cache-size", size]).start());
    let download = |n: usize, _: &dyn Fn() -> bool| {
        let (start, protocol) = (Instant::now(), Protocol::ALL[n / 2]);
        servers[n % 2].client(protocol).get("/file").serves(&content);
        // Three seconds' worth, of which one may go as a burst.
        assert!(start.elapsed() > Duration::from_millis(1900), "{protocol:?} was not limited");
    };
    during(8, download, || ());
    for server in &servers {
        assert!(Usage::of(server).cpu_time() < Duration::from_millis(1500), "it spins to wait");
    }
}

#[test]
fn limit_rate_is_for_each_connection_and_holds_no_worker() {
    let content = noise(1, 20 * KIB);
    let setup = Setup::new().file("file", &content).file("large", noise(2, LARGE));
    let server = setup.args(["--limit-rate", "20KiB", "--workers", "1"]).start();
    // A rate shared with these would need minutes for the file.
    let _limited: Vec<_> = (0..200).map(|_| ask(&server, "/large")).collect();
    server.get("/file").serves(&content);
}
