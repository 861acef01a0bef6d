//! The admin listener: health, readiness, metrics and the status page.

use std::fs::File;
use std::time::Duration;

use crate::faulty_fs::{Call, Fault};
use crate::kit::{
    LARGE, ask, ask_many, command, during, mount, park_worker, patient, spare_address,
    wait_for_metric,
};
use crate::support::{Browser, KIB, MIB, Protocol, Server, Setup, noise, wait_until};

#[test]
fn admin_and_public_listeners_serve_nothing_of_each_other() {
    let without = Setup::new().start();
    assert!(!without.stderr().contains("admin on"));
    let server = Setup::new().file("a", "a").tls().admin().start();
    server.get("/a").serves("a");
    server.admin_get("/a").has_status(404);
    for target in ["/healthz", "/readyz", "/metrics", "/"] {
        server.admin_get(target).has_status(200);
        server.get(target).has_status(404);
        without.get(target).has_status(404);
    }
}

#[test]
fn admin_answers_at_the_connection_limit() {
    let setup = Setup::new().admin().file("large", noise(1, LARGE));
    let server = setup.args(["--max-connections", "1"]).start();
    let mut busy = ask(&server, "/large");
    busy.download(false).unwrap();
    server.admin_get("/healthz").has_status(200);
}

#[test]
#[ignore = "needs FUSE"]
fn readiness_fails_while_the_root_is_stuck_and_health_does_not() {
    let setup = patient(2);
    let storage = mount(&setup, "");
    let server = setup.start();
    server.admin_get("/readyz").has_status(200);
    storage.inject(&Call::ALL, Fault::Hang);
    let _waiting = ask_many(&server, "/cold/", 10);
    wait_until("readiness to fail", || server.admin_get("/readyz").status == 503);
    server.admin_get("/healthz").has_status(200);
    // A balancer sends no more requests, so recovery must not depend on one.
    storage.heal();
    wait_until("readiness to return", || server.admin_get("/readyz").status == 200);
}

#[test]
#[ignore = "needs FUSE"]
fn stuck_mount_below_the_root_shows_in_metrics_but_not_in_readiness() {
    let setup = patient(1);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    let _waiting = (park_worker(&server, &storage), ask_many(&server, "/nfs/cold/", 5));
    server.wait_for_line("is stuck");
    wait_for_metric(&server, "workers_stuck", |stuck| stuck == 1.0);
    assert_eq!(server.metric("workers_busy"), 1.0);
    assert!(server.metric("queue_depth") >= 5.0);
    assert!(server.metric(r#"worker_busy_seconds{worker="0"}"#) > 1.0);
    server.admin_get("/readyz").has_status(200);
    storage.heal();
    for gauge in ["workers_stuck", "workers_busy", "queue_depth"] {
        wait_for_metric(&server, gauge, |value| value == 0.0);
    }
}

#[test]
fn metrics_count_what_was_served() {
    let setup = Setup::new().file("a", noise(1, 10 * KIB)).tls().admin();
    let server = setup.args(["--workers", "3", "--cache-size", "16MiB", "--loops", "2"]).start();
    let mut clients = Protocol::ALL.map(|protocol| server.client(protocol));
    for (n, client) in clients.iter_mut().enumerate() {
        for _ in 0..5 {
            client.get("/a").has_status(200);
        }
        client.get(&format!("/missing{n}")).has_status(404);
    }
    for (name, expected) in [
        (r#"requests_total{status="200"}"#, 25.0),
        (r#"requests_total{status="404"}"#, 5.0),
        ("request_duration_seconds_count", 30.0),
        ("workers", 3.0),
        ("cache_capacity_bytes", (16 * MIB) as f64),
        ("log_lines_dropped_total", 0.0),
        ("draining", 0.0),
    ] {
        wait_for_metric(&server, name, |value| value == expected);
    }
    for (name, expected) in [
        ("sent_bytes_total", 250 * KIB..=270 * KIB),
        ("cache_hits_total", 18..=24),
        ("cache_misses_total", 6..=12),
        ("cache_bytes", 10 * KIB..=100 * KIB),
        ("cache_entries", 1..=7),
        ("connections", 5..=6),
    ] {
        let value = server.metric(name) as usize;
        assert!(expected.contains(&value), "{name} is {value}, not in {expected:?}");
    }
    drop(clients);
    wait_for_metric(&server, "connections", |open| open <= 1.0);
}

/// Runs `check` while clients fetch `{prefix}N`.
fn under_load(server: &Server, prefix: &str, check: impl FnOnce()) {
    let fetch = |n: usize, running: &dyn Fn() -> bool| {
        let mut client = server.client(Protocol::Http1);
        while running() {
            client.get(&format!("{prefix}{n}")).has_status(200);
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    during(6, fetch, check);
}

#[test]
#[ignore = "needs FUSE"]
fn slow_storage_shows_as_disk_time_and_raises_the_suggested_workers() {
    let setup = patient(4).args(["--cache-size", "0"]);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    storage.inject(&[Call::Open], Fault::Delay(Duration::from_millis(20)));
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    under_load(&server, "/nfs/cold/", || {
        wait_for_metric(&server, "tasks_sampled_total", |sampled| sampled >= 10.0);
        wait_for_metric(&server, "workers_suggested", |workers| workers >= 4.0 * cores);
    });
    let [disk, cpu, queued] =
        ["disk", "cpu", "queued"].map(|kind| server.metric(&format!("task_{kind}_seconds_total")));
    assert!(disk / server.metric("tasks_sampled_total") > 0.008, "{disk} s on disk");
    assert!(cpu > 0.0 && cpu < disk && queued > 0.0, "{cpu} s on the CPU, {queued} s queued");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let setup = Setup::new().file("a", "a").admin().args(["--loops", "2"]);
    let server = setup.start();
    for target in ["/a", "/missing", "/%zz"] {
        let metrics = server.admin_get("/metrics");
        setup.home.write("metrics", &metrics.has_status(200).body);
        assert!(metrics.text().contains("pooled_static_workers "));
        let input = File::open(setup.home.join("metrics")).unwrap();
        let output = command(&setup, "promtool check metrics").stdin(input).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        server.get(target);
    }
}

#[test]
fn healthcheck_tells_whether_the_server_answers() {
    let setup = Setup::new().args(["--admin", &spare_address().to_string()]);
    let mut server = setup.start();
    setup.run(&["healthcheck"]).succeeded();
    server.signal("STOP");
    assert_eq!(setup.run(&["healthcheck"]).says("error: ").status.code(), Some(1));
    server.signal("CONT");
    server.stop().succeeded();
    assert_eq!(setup.run(&["healthcheck"]).says("error: ").status.code(), Some(1));
    assert_eq!(Setup::new().run(&["healthcheck"]).says("--admin").status.code(), Some(1));
}

#[test]
#[ignore = "needs Chromium"]
fn status_page_shows_the_pool_under_load() {
    let setup = patient(12).args(["--cache-size", "0"]);
    for n in 0..6 {
        setup.root.write(n.to_string(), noise(1, 20 * KIB));
    }
    let server = setup.start();
    let origin = format!("http://{}/", server.admin_address());
    let mut browser = Browser::start();
    let number = |id| format!("parseFloat(document.querySelector('{id}').textContent)");
    under_load(&server, "/", || {
        browser.navigate(&origin);
        browser.wait_until(&format!("{} > 0", number("#requests-per-second")));
        browser.wait_until(&format!("{} >= 1", number("#suggested-workers")));
        assert_eq!(browser.evaluate("document.querySelectorAll('.worker').length"), 12);
        // Enough samples for the plots.
        browser.wait_until("performance.getEntriesByType('resource').length >= 5");
        assert_eq!(browser.evaluate(&format!("{} > 0", number("#uptime"))), true);
        browser.screenshot("status-desktop-light");
        browser.resize(360, 740);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);
        browser.screenshot("status-phone-light");
        browser.prefer_dark();
        browser.screenshot("status-phone-dark");
        browser.resize(1100, 800);
        browser.screenshot("status-desktop-dark");
    });
    browser.wait_until(&format!("{} === 0", number("#requests-per-second")));
    let is_ours = format!("entry => entry.name.startsWith('{origin}')");
    let self_contained = format!("performance.getEntriesByType('resource').every({is_ours})");
    assert_eq!(browser.evaluate(&self_contained), true);
    assert_eq!(browser.console_errors(), [""; 0]);
}

#[test]
fn a_root_that_is_gone_or_unreadable_is_not_ready() {
    let server = Setup::new().admin().unprivileged().start();
    let becomes = |status, text: &str| {
        wait_until(text, || {
            let reply = server.admin_get("/readyz");
            reply.status == status && reply.text().contains(text)
        })
    };
    server.root.chmod(".", 0);
    becomes(503, "the server may not read it");
    server.root.chmod(".", 0o755);
    becomes(200, "ok");
    server.home.remove("root");
    becomes(503, "no such file");
    server.admin_get("/healthz").has_status(200);
}

#[test]
fn bytes_count_as_they_are_sent_and_each_request_is_one_hit_or_miss() {
    let server = Setup::new().admin().file("large", noise(1, LARGE)).file("404.html", "").start();
    let mut client = server.client(Protocol::Http1);
    let mut download = client.open(&crate::support::Request::get("/large")).unwrap();
    std::io::Read::read_exact(&mut download, &mut vec![0; MIB]).unwrap();
    wait_until("bytes to count", || server.metric("sent_bytes_total") >= MIB as f64);
    assert_eq!(server.metric("requests_total{status=\"200\"}"), 0.0);
    download.finish().unwrap();
    (0..9).for_each(|_| _ = client.get("/a/b").has_status(404));
    assert_eq!(server.metric("sent_bytes_total"), LARGE as f64);
    assert_eq!(server.metric("cache_hits_total") + server.metric("cache_misses_total"), 10.0);
}

#[test]
#[ignore = "needs Chromium"]
fn status_page_shows_client_errors_a_restart_and_a_missing_root() {
    let admin = crate::kit::pebble::fixed_address().to_string();
    let setup = Setup::new().args(["--admin", &admin]);
    let (mut server, mut browser) = (setup.start(), Browser::start());
    let figure = |id| format!("parseFloat(document.querySelector('#{id}').textContent)");
    let is_above_zero =
        |browser: &mut Browser, id| browser.evaluate(&format!("{} > 0", figure(id))) == true;
    browser.navigate(&format!("http://{admin}/"));
    wait_until("client errors", || {
        (0..50).for_each(|_| _ = server.get("/none"));
        is_above_zero(&mut browser, "refusals")
            && browser.evaluate(&format!("{} >= 3", figure("uptime"))) == true
    });
    server.stop();
    let server = setup.start();
    browser.wait_until(&format!("{} < 3", figure("uptime")));
    assert_eq!(browser.evaluate(&format!("{} < 0", figure("requests-per-second"))), false);
    server.home.remove("root");
    browser.wait_until(
        "document.querySelector('#state').textContent.includes('cannot serve the root')",
    );
}
