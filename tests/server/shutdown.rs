//! SIGINT and SIGTERM: finish what is under way, take nothing new, and exit.

use std::net::TcpStream;
use std::sync::LazyLock;

use crate::support::{MIB, Protocol, Request, Server, Setup, is_cut, noise, wait_until};
use crate::ways::TEN;

/// More than socket buffers hold, so a download that is not read stays under way.
static LARGE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1, 12 * MIB));

fn start(flags: &[&str]) -> Server {
    Setup::new().file("ten.txt", TEN).file("large.bin", &*LARGE).tls().args(flags).start()
}

#[test]
fn a_signal_closes_idle_connections_finishes_downloads_and_exits_0() {
    for (signal, loops) in [("INT", "1"), ("TERM", "1"), ("TERM", "4")] {
        let mut server = start(&["--loops", loops, "--drain-timeout", "1h"]);
        let mut idle = [server.connect(), server.connect_tls()];
        for connection in &mut idle {
            connection.send(Request::get("/ten.txt").to_http1()).reply().serves(TEN);
        }
        let mut silent = server.connect();
        let mut idle_http2 = server.client(Protocol::Http2Tls);
        idle_http2.get("/ten.txt").serves(TEN);
        let mut clients = Protocol::ALL.map(|protocol| server.client(protocol));
        let downloads =
            clients.each_mut().map(|each| each.open(&Request::get("/large.bin")).unwrap());

        server.signal(signal);
        server.wait_for_line("draining");
        idle.iter_mut().chain([&mut silent]).for_each(|connection| connection.expect_close());
        wait_until("the port to close", || TcpStream::connect(server.address()).is_err());
        assert!(server.is_running());
        for download in downloads {
            download.finish().unwrap().serves(&*LARGE);
        }
        server.wait_for_exit().succeeded();
    }
}

#[test]
fn a_second_signal_exits_at_once() {
    for (first, second) in [("INT", "INT"), ("TERM", "TERM"), ("TERM", "INT")] {
        let mut server = start(&["--drain-timeout", "1h", "--send-timeout", "1h"]);
        let mut client = server.client(Protocol::Http1);
        let download = client.open(&Request::get("/large.bin")).unwrap();
        server.signal(first);
        server.wait_for_line("draining");
        server.signal(second);
        server.wait_for_exit();
        assert!(is_cut(&download.finish().unwrap_err()));
    }
}

#[test]
fn a_stalled_download_holds_the_exit_only_until_the_drain_timeout() {
    for protocol in Protocol::ALL {
        let mut server = start(&["--drain-timeout", "100ms", "--send-timeout", "1h"]);
        let mut client = server.client(protocol);
        let download = client.open(&Request::get("/large.bin")).unwrap();
        server.stop().succeeded();
        assert!(is_cut(&download.finish().unwrap_err()));
    }
}

#[test]
fn a_signal_straight_after_the_start_exits_0() {
    for _ in 0..10 {
        Setup::new().start().stop().succeeded();
    }
}
