//! `?download=zip`.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use std::process::Command;

use crate::support::{MIB, Protocol, Request, Setup, is_cut, noise};
use crate::ways::{SIZES, TEN, every_way};

pub fn unzip(bytes: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
    let member = |index| {
        let (mut member, mut content) = (archive.by_index(index).unwrap(), Vec::new());
        member.read_to_end(&mut content).unwrap();
        (String::from_utf8_lossy(member.name_raw()).into_owned(), content)
    };
    (0..zip::ZipArchive::new(Cursor::new(bytes)).unwrap().len()).map(member).collect()
}

fn listing(setup: Setup) -> Setup {
    setup.args(["--listing"])
}

#[test]
fn an_archive_holds_the_tree_byte_for_byte() {
    let mut files = BTreeMap::from_iter(SIZES.map(|size| (format!("a/{size}"), noise(1, size))));
    files.extend([("a/index.html".into(), TEN.into()), ("日本語 #1".into(), vec![])]);
    let mut expected = files.clone();
    expected.extend([("a/".into(), vec![]), ("empty/".into(), vec![])]);
    every_way(listing, |way| {
        let folder = way.root.dir("zoë's");
        files.iter().for_each(|(name, content)| _ = folder.write(name, content));
        folder.dir("empty");
        let target = "/zo%C3%AB's/?download=zip";
        let reply = way.send_once(&Request::get(target));
        reply.has_header("content-type", "application/zip").has_header("cache-control", "no-store");
        let names = "attachment; filename=\"zo__s.zip\"; filename*=UTF-8''zo%C3%AB%27s.zip";
        assert!(unzip(&reply.has_header("content-disposition", names).body) == expected);
        way.send_once(&Request::head(target)).has_status(200).has_body("");
        assert!(
            unzip(&way.send_once(&Request::get("/zo%C3%AB's/empty/?download=zip")).body).is_empty()
        );
        way.get("/ten.txt").serves(TEN);
    });
}

#[test]
fn an_archive_holds_nothing_that_its_client_could_not_fetch() {
    let config = "mount = [{ prefix = '/open', root = 'other' }, { prefix = '/shut', root = 'other', listing = false }]\n\
                  auth = [{ prefix = '/staff', htpasswd = 'root/users' }]\n\
                  redirect = [{ from = '/gone', to = '/x', status = 410, force = true }, { from = '/moved', to = '/x' }]";
    let setup = listing(Setup::new()).config(config).args(["--hide", "*.bak"]).unprivileged();
    setup.home.write("other/a", "").write("outside", "");
    let users = format!("ann:{}", bcrypt::hash("pw", 4).unwrap());
    for name in
        [".env", "a.bak", "staff/pay", "gone", "moved", "unreadable", "d/a\\..\\x", "d/kept"]
    {
        setup.root.write(name, "");
    }
    setup.root.write("users", users).chmod("unreadable", 0).link("out", "../outside");
    setup
        .root
        .link("pay", "staff/pay")
        .link("to-staff", "staff")
        .link("d/up", "..")
        .link("bak", "a.bak");
    let server = setup.start();
    let names = |request| {
        Vec::from_iter(unzip(&server.client(Protocol::Http1).send(&request).body).into_keys())
    };
    assert_eq!(
        names(Request::get("/?download=zip")),
        ["d/", "d/a_.._x", "d/kept", "open/", "open/a"]
    );
    assert_eq!(names(Request::get("/staff/?download=zip").login("ann:pw")), ["pay"]);
    server.get("/staff/?download=zip").has_status(401);
    server.get("/shut/?download=zip").has_status(404);
}

#[test]
fn files_may_come_and_go_but_a_rewritten_one_cuts_the_archive() {
    for protocol in Protocol::ALL {
        let setup = listing(Setup::new())
            .tls()
            .file("a", noise(1, 40 * MIB))
            .file("b", "")
            .file("c", "old");
        let server = setup.start();
        let mut client = server.client(protocol);
        let mut begin = |change: &dyn Fn()| {
            let (mut download, mut start) =
                (client.open(&Request::get("/?download=zip"))?, vec![0; MIB]);
            download.read_exact(&mut start)?;
            change();
            download.finish().map(|rest| [start, rest.body].concat())
        };
        let files = unzip(&begin(&|| _ = server.root.remove("b").write("c", "newer")).unwrap());
        assert_eq!((files.len(), &*files["c"]), (2, &b"newer"[..]));
        assert!(
            begin(&|| _ = server.root.write("a", noise(2, 40 * MIB))).is_err_and(|it| is_cut(&it))
        );
    }
}

#[test]
fn for_http_1_0_an_archive_ends_with_its_connection() {
    let server = listing(Setup::new()).file("a", TEN).start();
    let (mut connection, mut reply) = (server.connect(), Vec::new());
    connection.write_all(b"GET /?download=zip HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").unwrap();
    connection.read_to_end(&mut reply).unwrap();
    let start = reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
    assert_eq!(unzip(&reply[start..])["a"], TEN.as_bytes());
}

#[test]
#[ignore = "needs curl, unzip, python3 and 5 GB of disk"]
fn unzip_and_python_accept_foreign_names_many_files_and_over_4_gib() {
    let setup = listing(Setup::new()).file("small/naïve 日本.txt", TEN).file("large/z-after", TEN);
    setup.root.write("large/huge", "").edit("large/huge").set_len((4 << 30) + 5).unwrap();
    setup.root.dir("many").fill(&Vec::from_iter((0..66_000).map(|it| it.to_string())));
    let server = setup.start();
    let python = "import sys, zipfile; z = zipfile.ZipFile('a.zip'); assert z.testzip() is None; \
                  last = z.infolist()[-1]; print(len(z.infolist()), last.filename, last.header_offset >> 32)";
    for (folder, summary) in
        [("small", "1 naïve 日本.txt 0"), ("many", "66000 65999 0"), ("large", "2 z-after 1")]
    {
        let succeed = |words: &[&str]| {
            // Reading through gigabytes may take longer than the harness waits.
            let mut command = Command::new(words[0]);
            let output =
                command.args(&words[1..]).current_dir(server.home.path()).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        succeed(&[
            "curl",
            "-sSf",
            "--noproxy",
            "*",
            "-m",
            "300",
            "-o",
            "a.zip",
            &server.url(&format!("/{folder}/?download=zip")),
        ]);
        assert!(succeed(&["unzip", "-tq", "a.zip"]).starts_with("No errors"));
        assert_eq!(succeed(&["python3", "-Xutf8", "-c", python]).trim(), summary);
    }
}
