//! Changes of which the kernel says nothing show within about a second.

use std::io::Write;
use std::time::Duration;

use crate::faulty_fs::Call;
use crate::kit::{Mounted, failing_call, mount};
use crate::support::{
    KIB, MIB, Mapping, Protocol, Reply, Request, Server, Setup, is_cut, letters, script, wait_until,
};

/// The second that an entry may be behind, and a little for the clock.
fn after_a_second(server: &Server, target: &str, is_new: impl Fn(&Reply) -> bool) {
    std::thread::sleep(Duration::from_millis(1100));
    // On a busy machine the check can be so slow that the entry is served meanwhile.
    let shows = (0..10).any(|_| {
        is_new(&server.get(target)) || {
            std::thread::sleep(Duration::from_millis(100));
            false
        }
    });
    assert!(shows, "{target} is still {:?}", server.get(target));
}

fn cache(server: &Server, target: &str, status: u16) {
    for _ in 0..3 {
        server.get(target).has_status(status);
    }
}

#[test]
#[ignore = "needs FUSE"]
fn rewrite_removal_and_creation_on_fuse_show() {
    let setup = Setup::new().args(["--listing"]);
    let storage = mount(&setup, "nfs");
    storage.put("dir/file", "old");
    let server = setup.start();

    cache(&server, "/nfs/dir/file", 200);
    assert_eq!(storage.calls(Call::Open, "dir/file"), 1, "the file is not cached at all");
    storage.put("dir/file", "new");
    after_a_second(&server, "/nfs/dir/file", |reply| reply.body == b"new");

    storage.remove("dir/file");
    after_a_second(&server, "/nfs/dir/file", |reply| reply.status == 404);

    cache(&server, "/nfs/dir/file", 404);
    storage.put("dir/file", "back");
    after_a_second(&server, "/nfs/dir/file", |reply| reply.body == b"back");

    cache(&server, "/nfs/dir/", 200);
    storage.put("dir/added", "");
    after_a_second(&server, "/nfs/dir/", |reply| reply.text().contains("added"));

    storage.put("dir/index.html", "index");
    after_a_second(&server, "/nfs/dir/", |reply| reply.body == b"index");
}

#[test]
fn write_through_a_hard_link_outside_the_root_shows() {
    let server = Setup::new().file("file", "old").start();
    cache(&server, "/file", 200);
    let elsewhere = server.home.dir("elsewhere");
    std::fs::hard_link(server.root.join("file"), elsewhere.join("link")).unwrap();
    for version in ["new", "NEW"] {
        elsewhere.write("link", version);
        after_a_second(&server, "/file", |reply| reply.body == version.as_bytes());
    }
}

#[test]
fn second_write_through_a_mapping_that_stays_open_shows() {
    let setup = Setup::new().file("small", script(1, KIB)).file("medium", script(1, 300 * KIB));
    let server = setup.start();
    let mut mappings = ["small", "medium"].map(|name| Mapping::of(server.root.join(name)));
    // Only the first write to a page changes the file's times.
    mappings.iter_mut().for_each(|mapping| mapping.write(0, b"first"));
    for version in [b"again", b"third"] {
        cache(&server, "/small", 200);
        cache(&server, "/medium", 200);
        mappings.iter_mut().for_each(|mapping| mapping.write(0, version));
        for target in ["/small", "/medium"] {
            after_a_second(&server, target, |reply| reply.body.starts_with(version));
        }
    }
}

#[test]
#[ignore = "needs FUSE"]
fn second_write_in_one_tick_of_a_coarse_clock_shows() {
    for (size, coding) in [(KIB, "identity"), (300 * KIB, "br"), (MIB + 1, "br")] {
        let setup = Setup::new();
        let storage = mount(&setup, "fat");
        storage.coarsen_clock();
        let server = setup.start();
        let request = Request::get("/fat/a.js").header("Accept-Encoding", coding);
        // A large file that is sent from disk is cut if it has been rewritten since its last check.
        let fetch = || match server.client(Protocol::Http1).try_send(&request) {
            Err(error) if size > MIB && is_cut(&error) => Vec::new(),
            reply => reply.unwrap().has_status(200).decoded(),
        };
        let modified = || setup.root.join("fat/a.js").metadata().unwrap().modified().unwrap();
        let (old, new) = (script(1, size), script(2, size));
        wait_until("two writes to fall in one tick", || {
            storage.put("a.js", old.clone());
            let first = modified();
            let is_cached = (0..3).all(|_| fetch() == old);
            server.wait_until_idle();
            storage.put("a.js", new.clone());
            is_cached && modified() == first
        });
        wait_until(&format!("the second write of {size} bytes"), || fetch() == new);
    }
}

#[test]
#[ignore = "needs root and overlayfs"]
fn file_added_to_a_layer_of_an_overlay_shows_after_many_misses() {
    let setup = Setup::new();
    setup.home.write("lower/d/low.txt", "").write("upper/d/high.txt", "").dir("work");
    let layers = "lowerdir=lower,upperdir=upper,workdir=work";
    let _overlay = Mounted::new(&setup, "overlay", layers, "root");
    let server = setup.start();
    for number in 0..200 {
        server.get(&format!("/d/absent-{number}")).has_status(404);
    }
    for layer in ["lower", "upper"] {
        setup.home.write(format!("{layer}/d/{layer}.txt"), layer);
        assert_eq!(setup.root.read(format!("d/{layer}.txt")), layer.as_bytes());
        after_a_second(&server, &format!("/d/{layer}.txt"), |reply| reply.status == 200);
    }
}

/// An entry is served while its check waits for storage, and compressing must not pass for that.
#[test]
fn file_that_is_slow_to_compress_is_not_served_stale() {
    let old = letters(1, 4 * MIB);
    let request = Request::get("/a.js").header("Accept-Encoding", "gzip");
    let first_reply_is_new = |_| {
        let setup = Setup::new().file("a.js", &old);
        let elsewhere = setup.home.dir("elsewhere");
        std::fs::hard_link(setup.root.join("a.js"), elsewhere.join("link")).unwrap();
        let server = setup.start();
        let mut client = server.client(Protocol::Http1);
        wait_until("a compressed reply", || {
            client.send(&request).header("content-encoding").is_some()
        });
        elsewhere.edit("link").write_all(b"NEW").unwrap();
        std::thread::sleep(Duration::from_millis(1100));
        client.send(&request).has_status(200).decoded() == [b"NEW", &old[3..]].concat()
    };
    // A busy machine can make any one check slow, but compressing would make them all slow.
    assert!((0..3).any(first_reply_is_new), "the old content came each time");
}

#[test]
#[ignore = "needs FUSE"]
fn mount_over_a_cached_directory_shows() {
    let setup = Setup::new().file("dir/file", "beneath");
    let storage;
    let server = setup.start();
    cache(&server, "/dir/file", 200);
    storage = mount(&setup, "dir");
    storage.put("file", "mounted");
    after_a_second(&server, "/dir/file", |reply| reply.body == b"mounted");
    drop(storage);
    after_a_second(&server, "/dir/file", |reply| reply.body == b"beneath");
}

#[test]
#[ignore = "needs strace"]
fn changes_show_when_no_watches_are_left() {
    for (call, errno) in [("inotify_add_watch", "ENOSPC"), ("inotify_init1", "EMFILE")] {
        let server = failing_call(Setup::new().file("file", "old"), call, errno).start();
        cache(&server, "/file", 200);
        server.root.write("file", "new");
        after_a_second(&server, "/file", |reply| reply.body == b"new");
    }
}
