//! Who may ask, and how often.

use crate::kit::{Usage, lines_with};
use crate::support::{MIB, Protocol, Request, Server, Setup, wait_until};

fn behind_proxy() -> Setup {
    Setup::new().file("a", "a").args(["--trusted-proxies", "127.0.0.1"])
}

fn from(address: &str, target: &str) -> Request {
    Request::get(target).header("X-Forwarded-For", address)
}

#[track_caller]
fn assert_statuses(server: &Server, cases: &[(Request, u16)]) {
    let mut client = server.client(Protocol::Http1);
    // The second round is answered from the cache.
    for (request, status) in cases.iter().chain(cases) {
        client.send(request).has_status(*status);
    }
}

#[test]
fn deny_wins_and_a_site_adds_to_the_servers_rules() {
    let setup = behind_proxy().file(".well-known/acme-challenge/token", "proof");
    let setup =
        setup.args(["--allow", "10.0.0.0/8,2001:db8::/32", "--deny", "::ffff:10.1.0.0/112"]);
    let server =
        setup.config("[[site]]\nhosts = ['b']\nallow = ['10.2.0.0/16', '192.0.2.1']").start();
    assert_statuses(
        &server,
        &[
            (from("10.0.0.1", "/a"), 200),
            (from("2001:db8::1", "/a"), 200),
            (from("10.1.0.1", "/a"), 403),
            (from("::ffff:10.1.0.1", "/missing"), 403),
            (from("10.0.0.1, 192.0.2.1", "/a"), 403),
            (from("10.2.0.1", "/a").host("b"), 200),
            (from("10.0.0.1", "/a").host("b"), 403),
            (from("192.0.2.1", "/a").host("b"), 403),
            (from("192.0.2.1", "/.well-known/acme-challenge/token"), 200),
            (from("192.0.2.1", "/.well-known/acme-challenge/../../a"), 403),
        ],
    );
}

#[test]
fn a_prefix_is_guarded_by_every_way_to_it_and_keeps_its_password() {
    let rules = "[[access]]\nprefix = '/office'\nallow = '10.0.0.0/8'\n[[auth]]\nprefix = '/office/pay'\nhtpasswd = 'users'\n\
        [[access]]\nprefix = '/office/pay/old'\ndeny = '10.1.0.0/16'";
    let setup = behind_proxy().file("office/a", "a").file("office/pay/old/a", "a").config(rules);
    setup.home.write("users", format!("a:{}", bcrypt::hash("b", 4).unwrap()));
    setup.root.link("shortcut", "office/a");
    let server = setup.start();
    assert_statuses(
        &server,
        &[
            (from("10.0.0.1", "/office/a"), 200),
            (from("10.0.0.1", "/shortcut"), 200),
            (from("192.0.2.1", "/a"), 200),
            (from("192.0.2.1", "/%6fffice//a"), 403),
            (from("192.0.2.1", "/office/missing"), 403),
            (from("192.0.2.1", "/shortcut"), 403),
            (from("10.0.0.1", "/office/pay/old/a"), 401),
            (from("10.0.0.1", "/office/pay/old/a").login("a:b"), 200),
            (from("10.1.0.1", "/office/pay/old/a").login("a:b"), 403),
            (from("192.0.2.1", "/office/pay/old/a").login("a:b"), 403),
        ],
    );
    server
        .client(Protocol::Http1)
        .send(&from("10.0.0.1", "/office/a"))
        .lists("cache-control", "private");
}

#[test]
fn a_page_loads_and_then_its_address_alone_gets_429() {
    let server = behind_proxy().args(["--limit-requests", "1", "--loops", "2"]).start();
    let mut clients = [Protocol::Http1, Protocol::Http2].map(|it| server.client(it));
    let mut ask = |n: usize, target| clients[n % 2].send(&from(&format!("2001:db8::{n}"), target));
    (0..200).for_each(|n| _ = ask(n, "/a").serves("a"));
    let refused = (0..100).map(|n| ask(n, "/a")).find(|reply| reply.status != 200).unwrap();
    refused.has_status(429).has_header("retry-after", "1");
    (0..9).for_each(|n| _ = ask(n, "/.well-known/acme-challenge/token").has_status(404));
    wait_until("the rate to allow another", || ask(0, "/a").status == 200);
    clients[0].send(&from("2001:db8:0:1::1", "/a")).serves("a");
}

#[test]
fn many_forwarded_addresses_take_no_memory() {
    let server = behind_proxy().args(["--limit-requests", "1"]).start();
    let mut connection = server.connect();
    let mut ask = |round: u32| {
        let request = |n: u32| {
            from(&std::net::Ipv4Addr::from((10 << 24) + 100 * round + n).to_string(), "/a")
                .to_http1()
        };
        connection.send((0..100).map(request).collect::<String>());
        (0..100).for_each(|_| _ = connection.reply().serves("a"));
    };
    ask(0);
    let before = Usage::of(&server).memory();
    (1..1000).for_each(ask);
    assert!(Usage::of(&server).memory() < before + 2 * MIB);
    assert_eq!(lines_with(&server, "warn"), 0);
}
