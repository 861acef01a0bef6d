//! Storage that finds a file by several spellings opens no way round a password, or to a secret.

use crate::faulty_fs::{FaultyFs, Inodes};
use crate::support::{Protocol, Request, Server, Setup};

const SECRET: &str = "for members only";

/// What SMB, exFAT and a Mac do between them: they ignore letter case, trailing dots and spaces,
/// and how an accent is composed, and know a name by its 8.3 form.
fn fold(name: &str) -> String {
    let name = name.trim_end_matches(['.', ' ']).to_uppercase().to_lowercase();
    name.replace("e\u{301}", "é").replace("privat~1", "private")
}

/// Serves such storage as its root, with and without the cache.
fn on_folding_storage(inodes: Inodes, case: impl Fn(&Server)) {
    let rule = |prefix| format!("[[auth]]\nprefix = '{prefix}'\nhtpasswd = 'root/users'\n");
    let rules =
        ["/private", "/docs/secret", "/café", "/page.html", "/Mixed", "/wiki"].map(rule).concat();
    for cache_size in ["16MiB", "0"] {
        let setup = Setup::new().config(&rules);
        let storage = FaultyFs::mount(setup.root.path());
        storage.fold_names(fold, inodes);
        storage.put("users", format!("member:{}\n", bcrypt::hash("password", 4).unwrap()));
        storage.put("docs/public.txt", "public");
        for name in [
            "private/a.txt",
            "private/site/index.html",
            "docs/secret/a.txt",
            "café/a.txt",
            "page.html",
            "mixed/a.txt",
            "inner/a.txt",
        ] {
            storage.put(name, SECRET);
        }
        assert_eq!(setup.root.read("PRIVATE./A.txt"), SECRET.as_bytes());
        // Links come from storage that has them.
        setup.home.link("links/file", "../root/PRIVATE/a.txt").link("links/dir", "../root/Private");
        setup.home.append(
            "config.toml",
            "[[mount]]\nprefix = '/links'\nroot = 'links'\nsymlinks = 'any'\n\
             [[mount]]\nprefix = '/wiki'\nroot = 'root/inner'",
        );
        case(
            &setup.clone().args(["--cache-size", cache_size, "--listing", "--clean-urls"]).start(),
        );
    }
}

fn no_spelling_gets_round_a_password(server: &Server) {
    let mut client = server.client(Protocol::Http1);
    let as_member = |target: &str| Request::get(target).login("member:password");
    client.get("/docs/public.txt").serves("public");
    client.send(&as_member("/private/a.txt")).serves(SECRET);
    let spellings = [
        "/PRIVATE/a.txt",
        "/Private/A.TXT",
        "/private./a.txt",
        "/private%20/a.txt",
        "/PRIVAT~1/a.txt",
        "/PRIVATE/",
        "/PRIVATE/site/",
        "/DOCS/secret/a.txt",
        "/docs/%C5%BFecret/a.txt",
        "/CAF%C3%89/a.txt",
        "/cafe%CC%81/a.txt",
        "/PAGE.HTML",
        "/Page",
        "/mixed/a.txt",
        "/inner/a.txt",
        "/INNER/a.txt",
        "/links/file",
        "/links/dir/a.txt",
        "/links/dir/",
    ];
    let is_open = |target: &&str| {
        let before = client.get(target).status;
        // A member's request may fill the cache.
        client.send(&as_member(target));
        [before, client.get(target).status].iter().any(|status| ![401, 404].contains(status))
    };
    assert_eq!(spellings.into_iter().filter(is_open).collect::<Vec<_>>(), [""; 0]);
}

fn no_spelling_finds_the_password_file(server: &Server) {
    for target in ["/users", "/USERS", "/users."].repeat(2) {
        server.get(target).has_status(404);
    }
}

#[test]
#[ignore = "needs FUSE"]
fn guarded_file_needs_its_password_in_any_spelling() {
    on_folding_storage(Inodes::ByFile, no_spelling_gets_round_a_password);
}

#[test]
#[ignore = "needs FUSE"]
fn guarded_file_needs_its_password_though_each_spelling_has_its_own_inode() {
    on_folding_storage(Inodes::BySpelling, no_spelling_gets_round_a_password);
}

#[test]
#[ignore = "needs FUSE"]
fn secret_is_hidden_in_any_spelling() {
    on_folding_storage(Inodes::ByFile, no_spelling_finds_the_password_file);
}

#[test]
#[ignore = "needs FUSE"]
fn secret_is_hidden_though_each_spelling_has_its_own_inode() {
    on_folding_storage(Inodes::BySpelling, no_spelling_finds_the_password_file);
}

#[test]
#[ignore = "needs FUSE"]
fn no_spelling_finds_a_hidden_file() {
    for inodes in [Inodes::ByFile, Inodes::BySpelling] {
        let setup = Setup::new().args(["--hide", "/café", "--hide", "/private", "--rules-files"]);
        let storage = FaultyFs::mount(setup.root.path());
        storage.fold_names(fold, inodes);
        ["café/a.txt", "private/a.txt", "_headers", "naïve"]
            .into_iter()
            .for_each(|name| storage.put(name, "#"));
        let server = setup.start();
        server.get("/na%C3%AFve").serves("#");
        for target in [
            "/CAF%C3%89/a.txt",
            "/cafe%CC%81/a.txt",
            "/PRIVAT~1/a.txt",
            "/private./a.txt",
            "/_HEADERS",
            "/_header%C5%BF",
            "/_headers%20",
        ] {
            server.get(target).has_status(404);
        }
    }
}
