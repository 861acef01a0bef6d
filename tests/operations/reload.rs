//! SIGHUP changes the configuration and nothing else: no connection or request is lost.

use std::io::Read;

use crate::faulty_fs::{Call, Fault, FaultyFs};
use crate::kit::{LARGE, Usage, Wrk, ask, during, lines_with, wait_for_metric};
use crate::support::{KIB, Protocol, Request, Server, Setup, noise, wait_until};

/// Serves the directory `blue`, and says so in a header.
fn blue() -> Setup {
    let setup = Setup::new().without("--root").admin().config(&settings("blue"));
    setup.home.write("blue/a", "blue").write("green/a", "green");
    setup
}

fn settings(colour: &str) -> String {
    format!("root = '{colour}'\nheader = 'X-Colour: {colour}'\n")
}

fn reload(server: &Server, text: &str) {
    let before = lines_with(server, "reloaded the configuration");
    server.home.replace("config.toml", text);
    server.signal("HUP");
    server.wait_for_lines("reloaded the configuration", before + 1);
}

#[test]
fn open_connections_get_the_new_configuration_and_downloads_finish() {
    let large = noise(1, LARGE);
    let setup = blue().tls().args(["--loops", "2"]);
    setup.home.write("blue/large", &large);
    let server = setup.start();
    let mut clients = Protocol::ALL.map(|protocol| server.client(protocol));
    for client in &mut clients {
        client.get("/a").serves("blue");
    }
    let mut downloaders = Protocol::ALL.map(|protocol| server.client(protocol));
    let downloads = downloaders.each_mut().map(|client| {
        let mut download = client.open(&Request::get("/large")).unwrap();
        download.read_exact(&mut [0; KIB]).unwrap();
        download
    });

    reload(&server, &settings("green"));
    for client in &mut clients {
        client.get("/a").serves("green").has_header("x-colour", "green");
    }
    for download in downloads {
        download.finish().unwrap().serves(&large[KIB..]);
    }
}

#[test]
fn cached_files_obey_the_new_rules() {
    let setup = blue().config("root = 'blue'\ndotfiles = 'allow'");
    setup.home.write("blue/.env", "secret").write("blue/private/b", "private");
    setup.home.write("users", format!("user:{}\n", bcrypt::hash("password", 4).unwrap()));
    let server = setup.start();
    for target in ["/a", "/.env", "/private/b"].repeat(2) {
        server.get(target).has_status(200);
    }
    reload(&server, &(settings("blue") + "[[auth]]\nprefix = '/private'\nhtpasswd = 'users'"));
    server.get("/a").has_header("x-colour", "blue");
    server.get("/.env").has_status(404);
    server.get("/private/b").has_status(401);
}

#[test]
#[ignore = "needs FUSE"]
fn read_begun_before_a_reload_does_not_answer_requests_after_it() {
    let setup = blue().config(&settings("nfs"));
    let storage = FaultyFs::mount(setup.home.join("nfs"));
    storage.put("a", "old");
    let server = setup.start();
    storage.inject(&[Call::Read], Fault::Hang);
    let mut waiting = ask(&server, "/a");
    wait_until("the read to hang", || storage.hung() == 1);
    reload(&server, &settings("green"));
    storage.heal();
    assert!(["old", "green"].contains(&waiting.reply().has_status(200).text().as_str()));
    server.get("/a").serves("green");
}

#[test]
#[ignore = "needs FUSE"]
fn reload_that_hangs_on_storage_stops_neither_serving_nor_shutdown() {
    let setup = blue().args(["--drain-timeout", "1s"]);
    let storage = FaultyFs::mount(setup.home.join("nfs"));
    let mut server = setup.start();
    storage.inject(&Call::ALL, Fault::Hang);
    server.home.replace("config.toml", settings("nfs"));
    server.signal("HUP");
    wait_until("the reload to hang", || storage.hung() > 0);
    server.get("/a").serves("blue");
    server.signal("TERM");
    wait_until("the server to exit", || !server.is_running());
}

#[test]
fn bad_configuration_is_logged_and_the_old_one_stays() {
    let server = blue().start();
    let mut client = server.client(Protocol::Http1);
    for (n, (text, culprit)) in [
        ("root = ", "config.toml"),
        ("root = 'green'\nlistting = true", "listting"),
        ("root = 'nowhere'", "nowhere"),
        ("root = 'green'\ntls-cert = 'lost.pem'\ntls-key = 'lost.pem'", "lost.pem"),
    ]
    .into_iter()
    .enumerate()
    {
        server.home.replace("config.toml", text);
        server.signal("HUP");
        server.wait_for_lines("reload failed", n + 1);
        server.wait_for_line(culprit);
        client.get("/a").serves("blue");
    }
    reload(&server, &settings("green"));
    client.get("/a").serves("green");
}

#[test]
fn setting_that_needs_a_restart_says_so_and_the_rest_applies() {
    for (name, value) in [("workers", "3"), ("loops", "2"), ("user", "'nobody'")] {
        let server = blue().start();
        reload(&server, &format!("{}{name} = {value}", settings("green")));
        assert!(server.wait_for_line("needs a restart").contains(name));
        server.get("/a").serves("green");
    }
    let server = blue().start();
    reload(&server, &settings("green"));
    assert_eq!(lines_with(&server, "needs a restart"), 0);
}

#[test]
fn cache_size_and_log_file_change_without_a_restart() {
    let setup = blue();
    for n in 0..100 {
        setup.home.write(format!("blue/{n}"), noise(n, 30 * KIB));
    }
    let mut server = setup.start();
    let cached_after_fetching_all = || {
        (0..100).for_each(|n| _ = server.get(&format!("/{n}")).has_status(200));
        server.metric("cache_bytes") as usize
    };
    assert!(cached_after_fetching_all() > 3000 * KIB);
    reload(&server, "root = 'blue'\ncache-size = '1MiB'\naccess-log = 'new.log'");
    assert!(cached_after_fetching_all() <= 1024 * KIB);
    server.stop().succeeded();
    assert_eq!(String::from_utf8(setup.home.read("new.log")).unwrap().lines().count(), 100);
}

#[test]
fn flags_still_override_the_file_after_a_reload() {
    let server = blue().args(["--root", "blue"]).start();
    reload(&server, &settings("green"));
    server.get("/a").serves("blue").has_header("x-colour", "green");
}

/// Switches between the colours, with some requests served under each configuration.
fn reload_twenty_times(server: &Server) {
    const SERVED: &str = r#"requests_total{status="200"}"#;
    for colour in ["green", "blue"].repeat(10) {
        let before = server.try_metric(SERVED).unwrap_or(0.0);
        wait_for_metric(server, SERVED, |served| served > before + 50.0);
        reload(server, &settings(colour));
    }
}

#[test]
fn replies_during_reloads_come_from_one_configuration_and_nothing_leaks() {
    let server = blue().tls().start();
    let usage = Usage::of(&server);
    let (descriptors, threads) = (usage.descriptors(), usage.threads().len());
    let fetch = |n: usize, running: &dyn Fn() -> bool| {
        let mut client = server.client(Protocol::ALL[n]);
        while running() {
            let reply = client.get("/a");
            reply.serves(reply.required("x-colour"));
        }
    };
    during(4, fetch, || reload_twenty_times(&server));
    usage.wait_for_descriptors(descriptors);
    wait_until("no more threads than at first", || usage.threads().len() <= threads);
}

#[test]
#[ignore = "needs wrk"]
fn twenty_reloads_under_wrk_lose_no_request() {
    let server = blue().start();
    let wrk = Wrk::start(&server.url("/a"));
    reload_twenty_times(&server);
    wrk.lost_nothing();
}
