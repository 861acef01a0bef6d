//! Two replicas behind HAProxy, with the shipped configuration.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use crate::kit::{LARGE, Wrk, spare_address, tool, wait_for_metric};
use crate::support::{Client, MIB, Process, Protocol, Request, Server, Setup, noise, wait_until};

const SERVED: &str = r#"requests_total{status="200"}"#;

struct Cluster {
    front: SocketAddr,
    setups: [Setup; 2],
    replicas: [Server; 2],
    _haproxy: Process,
}

impl Cluster {
    fn start() -> Cluster {
        let original = Setup::new().file("small", "small").file("large", noise(1, LARGE));
        let front = spare_address();
        let mut haproxy = Command::new("haproxy");
        haproxy.args(["-f", concat!(env!("CARGO_MANIFEST_DIR"), "/conf/haproxy.cfg")]);
        haproxy.env("FRONTEND", front.to_string());
        let setups = [1, 2].map(|n| {
            let public = spare_address();
            // Nothing else uses this loopback address.
            let admin = SocketAddr::new(public.ip(), public.port() ^ 1);
            haproxy.env(format!("REPLICA_{n}"), public.to_string());
            haproxy.env(format!("REPLICA_{n}_ADMIN_PORT"), admin.port().to_string());
            let setup = Setup::new()
                .args(["--listen", &public.to_string(), "--admin", &admin.to_string()])
                .args(["--etag", "portable", "--shutdown-delay", "2s"])
                .args(["--header", &format!("X-Replica: {n}")]);
            tool(&setup, &format!("cp -a {} .", original.home.arg("root")));
            setup
        });
        let replicas = setups.each_ref().map(Setup::start);
        let haproxy = Process::spawn(&mut haproxy);
        wait_until("HAProxy to listen", || TcpStream::connect(front).is_ok());
        Cluster { front, setups, replicas, _haproxy: haproxy }
    }
}

#[test]
#[ignore = "needs haproxy and wrk"]
fn replicas_restart_in_turn_with_no_failed_request() {
    let mut cluster = Cluster::start();
    let wrk = Wrk::start(&format!("http://{}/small", cluster.front));
    for n in [0, 1] {
        wait_for_metric(&cluster.replicas[n], SERVED, |served| served > 200.0);
        cluster.replicas[n].stop().succeeded();
        cluster.replicas[n] = cluster.setups[n].start();
        wait_for_metric(&cluster.replicas[n], SERVED, |served| served > 200.0);
    }
    wrk.lost_nothing();
}

#[test]
#[ignore = "needs haproxy"]
fn download_resumes_on_the_other_replica() {
    let mut cluster = Cluster::start();
    let mut received = vec![0; MIB];
    let first = {
        let mut client = Client::new(cluster.front, Protocol::Http1);
        let mut download = client.open(&Request::get("/large")).unwrap();
        download.read_exact(&mut received).unwrap();
        download.head
    };
    let replica: usize = first.required("x-replica").parse().unwrap();
    cluster.replicas[replica - 1].stop().succeeded();

    let resume = Request::get("/large")
        .header("Range", &format!("bytes={MIB}-"))
        .header("If-Range", first.required("etag"));
    let rest = Client::new(cluster.front, Protocol::Http1).send(&resume);
    rest.has_status(206).has_header("x-replica", &(3 - replica).to_string());
    assert!([received, rest.body].concat() == noise(1, LARGE));
}
