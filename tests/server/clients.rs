//! Real clients against the server on loopback. Each keeps its state in the test's own directory.

use std::path::Path;
use std::process::Command;

use crate::support::{Dir, Finished, MIB, Process, Server, Setup, noise, run, wait_until};
use crate::ways::{MODIFIED, TEN, modified};

/// The words of `line` as a command in `dir`, which sees no proxy and none of the user's settings.
fn command(dir: &Dir, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(dir.path()).env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", dir.path());
    command.env("LC_ALL", "C.UTF-8");
    command
}

#[track_caller]
fn succeed(dir: &Dir, line: &str) -> Finished {
    let finished = run(&mut command(dir, line));
    finished.succeeded();
    finished
}

fn logged(setup: Setup) -> Server {
    setup.args(["--access-log", "-"]).start()
}

/// The sizes of the bodies that the access log shows as sent with this status.
fn sizes_sent(log: &str, status: u16) -> Vec<usize> {
    let marker = format!("\" {status} ");
    let sizes = log.lines().filter_map(|line| line.split_once(&marker)?.1.split(' ').next());
    sizes.map(|size| size.parse().unwrap_or(0)).collect()
}

/// Compares every file under `copy` with `original`, and counts them.
fn compare(copy: &Path, original: &Path) -> usize {
    if copy.is_dir() {
        let names = std::fs::read_dir(copy).unwrap().map(|entry| entry.unwrap().file_name());
        return names.map(|name| compare(&copy.join(&name), &original.join(&name))).sum();
    }
    // wget keeps a link's query in the file name.
    let original = original.to_str().unwrap().split('?').next().unwrap();
    assert!(std::fs::read(copy).unwrap() == std::fs::read(original).unwrap(), "{original} differs");
    1
}

#[test]
#[ignore = "needs wget and python3.11-doc"]
fn wget_mirrors_a_real_site_byte_for_byte() {
    let site = Path::new("/usr/share/doc/python3.11/html");
    let server = logged(Setup::new().args(["--root", site.to_str().unwrap(), "--symlinks", "any"]));
    let line = format!("wget -r -l inf -nv -nH -e robots=off -P mirror {}", server.url("/"));
    let wget = run(&mut command(&server.home, &line));
    // The site has a few dead links, for which wget exits with 8.
    assert!(matches!(wget.status.code(), Some(0 | 8)), "{wget:?}");
    for line in server.stdout().lines().filter(|line| !line.contains("\" 200 ")) {
        let target = line.split(' ').nth(6).unwrap();
        assert!(line.contains("\" 404 ") && !site.join(&target[1..]).exists(), "{line}");
    }
    assert!(compare(&server.home.join("mirror"), site) > 500);
    assert!(server.home.join("mirror/_static/jquery.js").exists(), "a link out of the root");
}

#[test]
#[ignore = "needs curl"]
fn curl_downloads_decompresses_and_resumes_over_every_protocol() {
    let (large, text) = (noise(1, 3 * MIB), TEN.repeat(1000));
    let server = Setup::new().file("large.bin", &large).file("a.txt", &text).tls().start();
    let home = &server.home;
    for (flag, base, version) in [
        ("--http1.0", server.url(""), "1.1"),
        ("--http1.1", server.url(""), "1.1"),
        ("--http2-prior-knowledge", server.url(""), "2"),
        ("--http1.1 --tls-max 1.2", server.tls_url(""), "1.1"),
        ("--http2 --tlsv1.3", server.tls_url(""), "2"),
    ] {
        let curl = format!("curl -fsS --cacert cert.pem {flag} -o out -w");
        let sent = succeed(home, &format!("{curl} %{{size_download}} --compressed {base}/a.txt"));
        assert!(sent.stdout.trim().parse::<usize>().unwrap() < text.len() / 10);
        assert!(home.read("out") == text.as_bytes());

        home.write("out", &large[..MIB + 1]);
        let report = "%{http_version},%{http_code}";
        succeed(home, &format!("{curl} {report} -C - {base}/large.bin"))
            .says(&format!("{version},206"));
        assert!(home.read("out") == large);
    }
}

#[test]
#[ignore = "needs nghttp and h2load (nghttp2-client)"]
fn nghttp_and_h2load_get_every_reply() {
    let text = TEN.repeat(MIB / 4) + "\n";
    let server = Setup::new().file("large.txt", &text).file("ten.txt", TEN).tls().start();
    for base in [server.url(""), server.tls_url("")] {
        let small_windows =
            format!("nghttp -w 14 -W 14 -H accept-encoding:identity {base}/large.txt");
        assert!(succeed(&server.home, &small_windows).stdout == text);
        for mode in ["-m 100", "--h1 -m 10"] {
            succeed(&server.home, &format!("h2load -n 4000 -c 8 {mode} {base}/ten.txt"))
                .says("4000 succeeded, 0 failed, 0 errored")
                .says("4000 2xx")
                .says("(40000) data");
        }
        succeed(&server.home, &format!("h2load -n 20 -c 2 -m 10 {base}/large.txt"))
            .says(&format!("({}) data", 20 * text.len()));
    }
}

#[test]
#[ignore = "needs apt and dpkg-dev"]
fn apt_updates_and_downloads_from_a_repository() {
    let server = logged(Setup::new());
    let (home, repository) = (&server.home, &server.root);
    let names: Vec<_> = (0..12).map(|i| format!("sample{i}")).collect();
    for name in &names {
        let fields =
            "Version: 1:1.0+b1~rc\nArchitecture: all\nMaintainer: Nobody\nDescription: A sample";
        home.write("package/DEBIAN/control", format!("Package: {name}\n{fields}\n"));
        succeed(home, "dpkg-deb --root-owner-group --build package root");
    }
    let index = succeed(repository, "dpkg-scanpackages .").stdout;
    let digest = succeed(repository.write("Packages", &index), "sha256sum Packages").stdout;
    let release =
        format!("Date: {}\nSHA256:\n {} {} Packages\n", MODIFIED, &digest[..64], index.len());
    repository.write("Release", release);

    // With `Dir` moved, apt reads and writes nothing of the system's.
    let apt = home.dir("apt");
    for dir in ["etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt"]
    {
        apt.dir(dir);
    }
    apt.write("etc/apt/sources.list", format!("deb [trusted=yes] {} ./\n", server.url("/")));
    let settings = format!("Dir \"{0}\"; Dir::State::status \"{0}status\";", apt.arg(""));
    apt.write("status", "").write("apt.conf", settings);
    let apt_get = |line: &str| {
        run(command(&apt, &format!("apt-get {line}")).env("APT_CONFIG", apt.join("apt.conf")))
    };
    apt_get("update --error-on=any").succeeded().says("Packages");
    apt_get("update --error-on=any").succeeded().says("Hit:");
    apt_get(&format!("download {}", names.join(" "))).succeeded();
    for name in names {
        let served = repository.read(format!("{name}_1.0+b1~rc_all.deb"));
        assert_eq!(apt.read(format!("{name}_1%3a1.0+b1~rc_all.deb")), served);
    }
}

#[test]
#[ignore = "needs python3 with pip"]
fn pip_downloads_from_a_listing() {
    let server = Setup::new().args(["--listing"]).start();
    let wheel = "sample-1.0+local-py3-none-any.whl";
    let (home, project) = (&server.home, server.root.dir("simple/sample"));
    home.dir("sample-1.0+local.dist-info")
        .write("METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0+local\n")
        .write("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        .write("RECORD", "");
    succeed(
        home,
        &format!("python3 -m zipfile -c root/simple/sample/{wheel} sample-1.0+local.dist-info"),
    );
    for (into, source) in [
        ("by-index", format!("--index-url {}", server.url("/simple"))),
        ("by-links", format!("--no-index --find-links {}", server.url("/simple/sample"))),
    ] {
        let pip = format!(
            "python3 -m pip download --disable-pip-version-check -d {into} {source} sample"
        );
        run(command(home, &pip).env("PIP_CONFIG_FILE", "/dev/null")).succeeded();
        assert_eq!(home.dir(into).read(wheel), project.read(wheel));
    }
}

#[test]
#[ignore = "needs aria2"]
fn aria2_downloads_in_segments_and_resumes() {
    let content = noise(2, 16 * MIB);
    let setup = Setup::new().file("a.bin", &content);
    let aria2 = "aria2c --no-conf -x 4 -s 4 -k 1M --file-allocation=none --disk-cache=0 -c";

    // The limit keeps the first attempt going until it is killed.
    let mut slow = logged(setup.clone().args(["--limit-rate", "256KiB"]));
    let line = format!("{aria2} --auto-save-interval=1 {}", slow.url("/a.bin"));
    let attempt = Process::spawn(&mut command(&setup.home, &line));
    wait_until("aria2 to be well into its last segment", || {
        let size = setup.home.join("a.bin").metadata().map_or(0, |file| file.len());
        size > 13 * MIB as u64 && setup.home.join("a.bin.aria2").exists()
    });
    drop(attempt);
    assert!(sizes_sent(&slow.stop().stdout, 206).len() >= 3);
    assert!(setup.home.read("a.bin") != content);

    let mut server = logged(setup.clone());
    succeed(&setup.home, &format!("{aria2} {}", server.url("/a.bin")));
    assert!(setup.home.read("a.bin") == content);
    assert!(!sizes_sent(&server.stop().stdout, 206).is_empty());
}

#[test]
#[ignore = "needs rclone"]
fn rclone_check_agrees_with_the_disk() {
    let server = Setup::new().args(["--listing"]).start();
    let names = [
        "a b.txt",
        "my:file",
        "a#1",
        "100%",
        "a&b+c",
        "日本語",
        "dir/sub dir/a.tar.gz",
        "dir/a.js",
    ];
    for (i, name) in names.iter().enumerate() {
        server.root.write(name, TEN.repeat(i * i * 5000));
    }
    for mode in ["--size-only", "--download"] {
        succeed(
            &server.home,
            &format!("rclone check {mode} --http-url {} :http: root", server.url("/")),
        )
        .says("0 differences found")
        .says("8 matching files");
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn ffprobe_seeks_in_a_video() {
    let mut server = logged(Setup::new());
    let source = "-f lavfi -i testsrc=duration=60:size=320x240:rate=10";
    succeed(&server.home, &format!("ffmpeg -v error {source} -c:v mpeg4 -g 1 -q:v 1 root/a.mp4"));
    let probe = "ffprobe -v error -read_intervals 45%+#3 -show_data_hash md5 \
                 -show_entries packet=pts_time,data_hash -of csv";
    let from_disk = succeed(&server.home, &format!("{probe} root/a.mp4"));
    let served = succeed(&server.home, &format!("{probe} {}", server.url("/a.mp4")));
    assert_eq!(served.says("packet,45.0").stdout, from_disk.stdout);
    // The start, the index at the end of the file, and the place sought.
    assert!(sizes_sent(&server.stop().stdout, 206).len() >= 3);
}

#[test]
#[ignore = "needs redbot (from PyPI)"]
fn redbot_reports_nothing_bad() {
    let server = Setup::new().file("a.css", "p { color: red }\n".repeat(500)).start();
    server.root.set_modified("a.css", modified());
    let report = succeed(&server.home, &format!("redbot -o har {}", server.url("/a.css")));
    let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    let entry = &report["log"]["entries"][0];
    assert_eq!(entry["response"]["status"], 200, "{report:#}");
    let notes = entry["_red_messages"].as_array().unwrap();
    assert!(notes.iter().any(|note| note["level"] == "GOOD"), "{notes:#?}");
    assert!(notes.iter().all(|note| note["level"] != "BAD"), "{notes:#?}");
}

#[test]
#[ignore = "needs wget, rclone, and python3 with fsspec, aiohttp and requests"]
fn fsspec_wget_and_rclone_see_exactly_the_files_of_a_listed_tree() {
    let files = ["a.csv", "deep/er/b.csv", "deep/er/est/c.bin", "deep/f10", "my:file"];
    let setup =
        files.iter().fold(Setup::new(), |setup, name| setup.file(format!("x/data/{name}"), name));
    let server = logged(setup.file("x/beside", "").args(["--listing"]));
    let (url, home) = (server.url("/x/data/"), &server.home);

    succeed(home, &format!("wget -r -np -nH -q -e robots=off -R index.html* -P mirror {url}"));
    assert_eq!(compare(&home.join("mirror/x/data"), &server.root.join("x/data")), files.len());
    wait_until("the log", || server.stdout().lines().count() >= files.len() + 4);
    assert_eq!(
        server.stdout().lines().count(),
        files.len() + 4,
        "one request for each file and directory"
    );

    let listed =
        succeed(home, &format!("rclone lsf -R --files-only --http-url {url} :http:")).stdout;
    assert_eq!(std::collections::BTreeSet::from_iter(listed.lines()), files.into());

    let script = format!(
        "import fsspec, urllib.parse\nhttp = fsspec.filesystem('http')\n\
         for found in http.find('{url}'), http.glob('{url}**/*.csv'), http.ls('{url}deep/er', detail=False):\n \
         print(*(urllib.parse.unquote(it).removeprefix('{url}') for it in found))"
    );
    home.write("list.py", script);
    let expected =
        format!("{}\na.csv deep/er/b.csv\ndeep/er/b.csv deep/er/est/\n", files.join(" "));
    assert_eq!(succeed(home, "python3 list.py").stdout, expected);
}
