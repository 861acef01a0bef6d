//! Several loops act as one server: one port, one pool, one cache budget.

use crate::kit::{LARGE, Usage, ask, is_silent};
use crate::support::{Connection, KIB, MIB, Request, Server, Setup, noise, wait_until};

fn four_loops() -> Setup {
    Setup::new().file("a", "a").admin().args(["--loops", "4", "--workers", "3"])
}

/// Opens connections one after another, as the clients of a quiet server do.
fn connections(server: &Server, count: usize) -> Vec<Connection> {
    let connect = |_| {
        let mut connection = ask(server, "/a");
        connection.reply().serves("a");
        connection
    };
    (0..count).map(connect).collect()
}

#[test]
fn flag_sets_the_number_of_loops_over_one_pool() {
    let cores = std::thread::available_parallelism().unwrap().get();
    for (flags, loops) in [(&[][..], 1), (&["--loops", "4"], 4), (&["--loops", "auto"], cores)] {
        let server = Setup::new().args(["--workers", "3"]).args(flags).start();
        let count = |prefix| {
            let threads = Usage::of(&server).threads();
            threads.iter().filter(|(_, name)| name.starts_with(prefix)).count()
        };
        wait_until("the threads", || (count("loop-"), count("worker-")) == (loops, 3));
    }
}

#[test]
fn connections_spread_over_the_loops() {
    let server = four_loops().start();
    let _held = connections(&server, 200);
    let accepted = [0, 1, 2, 3].map(|n| {
        server.try_metric(&format!("loop_connections_total{{loop=\"{n}\"}}")).unwrap_or(0.0)
    });
    assert!(accepted.iter().all(|count| *count >= 20.0), "{accepted:?}");
}

#[test]
fn second_server_on_a_busy_port_fails() {
    let server = four_loops().start();
    let second = four_loops().run(&["--listen", &server.address().to_string()]);
    assert!(!second.says("in use").status.success());
}

#[test]
fn loops_share_one_cache_budget() {
    let setup = four_loops().args(["--cache-size", "4MiB"]);
    for n in 0..200 {
        setup.root.write(n.to_string(), noise(n, 30 * KIB));
    }
    let server = setup.start();
    for mut connection in connections(&server, 8) {
        for n in 0..200 {
            connection.send(Request::get(&format!("/{n}")).to_http1()).reply().has_status(200);
        }
    }
    let cached = server.metric("cache_bytes") as usize;
    assert!((MIB..=4 * MIB).contains(&cached), "{cached} bytes are cached");
}

#[test]
fn connection_limit_holds_across_loops() {
    let server = four_loops().args(["--max-connections", "8"]).start();
    let held = connections(&server, 40);
    wait_until("all but eight to close", || held.iter().filter(|c| is_silent(c)).count() <= 8);
}

#[test]
fn every_loop_finishes_its_downloads_at_shutdown() {
    let large = noise(1, LARGE);
    let mut server = four_loops().file("large", &large).start();
    let mut connections: Vec<_> = (0..8).map(|_| ask(&server, "/large")).collect();
    let downloads: Vec<_> = connections.iter_mut().map(|c| c.download(false).unwrap()).collect();
    server.signal("TERM");
    server.wait_for_line("draining");
    for download in downloads {
        download.finish().unwrap().serves(&large);
    }
    drop(connections);
    server.wait_for_exit().succeeded();
}

#[test]
fn requests_in_the_backlog_at_shutdown_are_answered() {
    for _ in 0..5 {
        let mut server = four_loops().start();
        server.signal("STOP");
        let waiting: Vec<_> = (0..100).map(|_| ask(&server, "/a")).collect();
        server.signal("TERM");
        server.signal("CONT");
        for mut connection in waiting {
            connection.reply().serves("a");
        }
        server.wait_for_exit().succeeded();
    }
}
