//! What `packaging/build` has written to `target/dist`, run as a user who is not root.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::kit::pebble::{Pebble, certificate_of};
use crate::kit::{command, tool};
use crate::support::{Client, Process, Protocol, Setup, run};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn artefact(suffix: &str) -> String {
    let files =
        fs::read_dir(Path::new(PROJECT).join("target/dist")).expect("run packaging/build first");
    let mut paths = files.map(|entry| entry.unwrap().path().to_str().unwrap().to_owned());
    paths.find(|path| path.contains(VERSION) && path.ends_with(suffix)).unwrap()
}

fn address(server: &Process, start: &str) -> SocketAddr {
    server.wait_for_lines("serving /", 1);
    server.wait_for_lines(start, 1)[start.len()..].split('/').next().unwrap().parse().unwrap()
}

/// Puts the archive's binary, and nothing else, in the directory `empty`.
fn unpack(setup: &Setup) {
    setup.home.dir("empty");
    tool(
        setup,
        &format!(
            "tar -xf {} -C empty --strip-components 1 --wildcards --no-wildcards-match-slash */pooled-static",
            artefact(".tar.gz")
        ),
    );
}

#[test]
#[ignore = "needs packaging/build"]
fn checksums_and_notices_cover_everything() {
    let mut check = Command::new("sha256sum");
    let checked =
        run(check.args(["--check", "SHA256SUMS"]).current_dir(format!("{PROJECT}/target/dist")));
    assert_eq!(checked.succeeded().stdout.matches(": OK").count(), 4);
    let notices =
        fs::read_to_string(format!("{PROJECT}/target/dist/THIRD-PARTY-NOTICES.txt")).unwrap();
    for text in
        ["rustls 0.", "aws-lc-sys", "For Zstandard software", "GNU LESSER GENERAL PUBLIC LICENSE"]
    {
        assert!(notices.contains(text), "{text}");
    }
}

#[test]
#[ignore = "needs packaging/build, and root"]
fn the_archives_binary_serves_from_an_empty_root_file_system() {
    let setup = Setup::new();
    unpack(&setup);
    let large = crate::support::noise(1, 3 << 20);
    setup.home.write("empty/www/index.html", "hello").write("empty/www/large", &large);
    let line = "empty /pooled-static --root ./www --workers 8 --port 0 --tls-self-signed";
    for line in [
        format!("chroot --userspec 65534:65534 {line}"),
        format!("chroot {line} --user 65534:65534"),
    ] {
        let server = Process::spawn(&mut command(&setup, &line));
        let address = address(&server, "listening on https://");
        for protocol in [Protocol::Http1Tls, Protocol::Http2Tls, Protocol::Http3] {
            let mut client = Client::new(address, protocol);
            client.get("/").serves("hello");
            client.get("/large").serves(&large);
        }
        let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        assert!(status.contains("Uid:\t65534\t65534\t65534") && !server.stderr().contains("warn"));
    }
}

#[test]
#[ignore = "needs packaging/build, pebble and root"]
fn user_and_host_names_and_acme_work_in_the_static_binary() {
    let (pebble, setup) = (Pebble::new().start(), Setup::new());
    unpack(&setup);
    let binary = setup.home.arg("empty/pooled-static");
    // With this machine's own name services, which a static binary cannot load.
    let server = pebble.client(pebble.tls).binary(&binary).args(["--user", "nobody"]).start();
    assert!(
        x509_parser::parse_x509_certificate(&certificate_of(&server))
            .unwrap()
            .1
            .issuer()
            .to_string()
            .contains("Pebble")
    );
    server.client(Protocol::Http2Tls).get("/a").serves("a");

    let etc = setup.home.dir("empty/etc");
    etc.write("nsswitch.conf", "passwd: systemd compat\ngroup: systemd\nhosts: myhostname");
    etc.write("passwd", "web:x:1234:1234::/:/none\n").write("hosts", "127.0.0.1 site.test\n");
    let server = Process::spawn(&mut command(
        &setup,
        "chroot empty /pooled-static etc --listen site.test:0 --user web",
    ));
    Client::new(address(&server, "listening on http://"), Protocol::Http1)
        .get("/hosts")
        .has_status(200);
    assert_eq!(fs::metadata(format!("/proc/{}", server.pid())).unwrap().uid(), 1234);
}

#[test]
#[ignore = "needs packaging/build, lintian, logrotate, systemd-analyze and root"]
fn the_debian_package_is_clean_and_an_upgrade_keeps_the_config() {
    let (setup, package) = (Setup::new(), artefact(".deb"));
    // Lintian takes longer than the harness waits.
    let lintian =
        command(&setup, &format!("lintian --allow-root --display-level >=error {package}"))
            .output()
            .unwrap();
    let errors = String::from_utf8(lintian.stdout).unwrap();
    assert!(lintian.status.success(), "{errors}");

    setup.home.write("system/var/lib/dpkg/status", "").dir("system/var/lib/dpkg/updates");
    let install = format!(
        "dpkg --root {} --force-depends,script-chrootless --install {package}",
        setup.home.arg("system")
    );
    let config = "system/etc/pooled-static/pooled-static.toml";
    tool(&setup, &install);
    let edited =
        String::from_utf8(setup.home.read(config)).unwrap().replace("\"/usr", "\"../../usr");
    setup.home.write(config, &edited);
    tool(&setup, &install);
    assert_eq!(setup.home.read(config), edited.as_bytes());

    let line = format!(
        "setpriv --reuid 65534 --regid 65534 --clear-groups system/usr/bin/pooled-static --config {config} --port 0"
    );
    let server = Process::spawn(&mut command(&setup, &line));
    Client::new(address(&server, "listening on http://"), Protocol::Http1).get("/").has_status(200);

    tool(&setup, "logrotate --debug --state none system/etc/logrotate.d/pooled-static");
    let units = setup.home.dir("system/lib/systemd/system");
    let service = String::from_utf8(units.read("pooled-static.service")).unwrap();
    units.write(
        "pooled-static.service",
        service.replace("=/usr/bin/", &format!("={}/", setup.home.arg("system/usr/bin"))),
    );
    let names = ["pooled-static.service", "pooled-static.socket", "pooled-static-https.socket"]
        .map(|it| units.arg(it));
    assert_eq!(tool(&setup, &format!("systemd-analyze verify {}", names.join(" "))).stderr, "");
}

#[test]
#[ignore = "needs packaging/build, umoci, iproute2 and root"]
fn the_image_runs_as_it_says_on_a_read_only_root() {
    let setup = Setup::new();
    setup.home.dir("image");
    tool(&setup, &format!("tar -xf {} -C image", artefact(".oci.tar")));
    tool(&setup, &format!("umoci unpack --image image:{VERSION} bundle"));
    assert_eq!(fs::read_dir(setup.home.join("bundle/rootfs")).unwrap().count(), 2);
    setup
        .home
        .write("bundle/rootfs/srv/index.html", "hello")
        .chmod("bundle", 0o755)
        .chmod("bundle/rootfs", 0o755);

    let bundle: Value = serde_json::from_slice(&setup.home.read("bundle/config.json")).unwrap();
    let words = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|it| it.as_str().unwrap())).join(" ")
    };
    let Value::Object(process) = &bundle["process"] else { panic!("{bundle}") };
    assert_ne!(process["user"]["uid"], 0);
    let variables = words(&process["env"]);
    let variables =
        Vec::from_iter(variables.split(' ').filter(|it| it.starts_with("POOLED"))).join(" ");
    let inside = format!(
        "env {variables} unshare --root bundle/rootfs --wd {} --setuid {} --setgid {} {}",
        process["cwd"],
        process["user"]["uid"],
        process["user"]["gid"],
        words(&process["args"])
    );
    let script = format!(
        "ip link set lo up && mount --bind -o ro bundle/rootfs bundle/rootfs && exec {inside}"
    );
    let server = Process::spawn(command(&setup, "unshare --net --mount sh -c").arg(script));
    server.wait_for_lines("8080/ and every other interface", 1);
    server.wait_for_lines("serving /srv", 1);
    let beside = |line: &str| {
        run(command(&setup, &format!("nsenter --net --target {} sh -c", server.pid())).arg(line))
    };
    assert_eq!(beside("curl -sS --noproxy '*' http://127.0.0.1:8080/").stdout, "hello\n");
    beside(&format!("{inside} healthcheck")).succeeded();
}

#[test]
#[ignore = "needs kubernetes-validate (from PyPI)"]
fn the_kubernetes_manifest_fits_the_schema_and_its_flags_are_ours() {
    let (setup, path) = (Setup::new().tls(), format!("{PROJECT}/packaging/kubernetes.yaml"));
    assert_eq!(
        tool(&setup, &format!("kubernetes-validate --strict {path}"))
            .stdout
            .matches(" passed for ")
            .count(),
        3
    );
    let manifest = fs::read_to_string(path).unwrap();
    let flags = manifest
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- "))
        .filter(|it| it.starts_with("--"));
    setup.args(flags).run(&["check", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]).succeeded();
    assert!(manifest.contains(&format!("image: pooled-static:{VERSION}\n")));
}
