//! Files that change while they are being downloaded.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use crate::support::{
    Client, Dir, KIB, MIB, Mapping, Protocol, Request, Server, Setup, is_cut, noise, run,
};
use crate::ways::{TEN, Way, defaults, every_way};

/// More than socket buffers hold, so most of it is unsent when the file changes.
const SIZE: usize = 12 * MIB;
static OLD: LazyLock<Vec<u8>> = LazyLock::new(|| noise(1, SIZE));
static NEW: LazyLock<Vec<u8>> = LazyLock::new(|| noise(2, SIZE + MIB));

/// What arrived of a body, and how it ended.
type Outcome = (Vec<u8>, io::Result<usize>);

/// Begins to download `content`, and changes the file.
fn download(way: &mut Way, content: &[u8], change: impl Fn(&Dir)) -> Outcome {
    put(way, content);
    let mut client = way.server.client(way.protocol);
    interrupt(&mut client, &Request::get("/a.bin"), content.len(), KIB, || change(&way.root))
}

/// Makes `a.bin`, in this way's cache state.
fn put(way: &mut Way, content: &[u8]) {
    way.root.replace("a.bin", content);
    // A large file is not kept in memory, so a short range caches all that can be cached of it.
    let warming = if content.len() > MIB { "bytes=0-0" } else { "bytes=0-" };
    way.send_once(&Request::get("/a.bin").header("Range", warming)).has_status(206);
    way.chill();
}

/// Reads `first` bytes of a body of `length`, calls `change`, and reads on.
fn interrupt(
    client: &mut Client,
    request: &Request,
    length: usize,
    first: usize,
    change: impl FnOnce(),
) -> Outcome {
    let mut download = client.open(request).unwrap();
    download.head.has_status_in(&[200, 206]).has_header("content-length", &length.to_string());
    let mut received = vec![0; first];
    download.read_exact(&mut received).unwrap();
    change();
    let ending = download.read_to_end(&mut received);
    drop(download);
    if ending.is_ok() {
        // Surplus bytes would be taken for the next reply.
        client.get("/ten.txt").serves(TEN);
    }
    (received, ending)
}

#[track_caller]
fn assert_whole((received, ending): Outcome, content: &[u8]) {
    ending.unwrap();
    assert!(received == content, "a complete download is not the announced version");
}

#[track_caller]
fn assert_whole_or_cut(outcome: Outcome, content: &[u8]) {
    match outcome {
        (received, Err(error)) => {
            assert!(is_cut(&error) && received.len() < content.len(), "{error}")
        }
        complete => assert_whole(complete, content),
    }
}

/// Something that is done to `a.bin` in a directory, with a name for failure messages.
type Change = (&'static str, fn(&Dir));

fn shell(dir: &Dir, line: &str) {
    run(Command::new("sh").args(["-ec", line]).current_dir(dir.path())).succeeded();
}

fn length(dir: &Dir) -> usize {
    dir.join("a.bin").metadata().unwrap().len() as usize
}

/// Changes three bytes near the end, which are off any round offset that a sample would take.
fn patch(dir: &Dir, name: &str) {
    let file = dir.edit(name);
    file.write_all_at(b"new", file.metadata().unwrap().len() - 54_321).unwrap();
}

/// The file with a patch and a longer tail.
fn longer_version(dir: &Dir) -> Vec<u8> {
    let mut content = dir.read("a.bin");
    content[length(dir) - 54_321..][..3].copy_from_slice(b"new");
    content.extend(b"more");
    content
}

const HARMLESS: [Change; 5] = [
    ("touch", |dir| shell(dir, "touch a.bin")),
    ("chmod and chown to the same values", |dir| {
        let now = dir.join("a.bin").metadata().unwrap();
        dir.chmod("a.bin", now.mode());
        std::os::unix::fs::chown(dir.join("a.bin"), Some(now.uid()), Some(now.gid())).unwrap();
    }),
    ("cp -al and the removal of the copy", |dir| shell(dir, "cp -al a.bin next; rm next")),
    ("a rename and back", |dir| _ = dir.rename("a.bin", "moved").rename("moved", "a.bin")),
    ("opening it for writing", |dir| drop(dir.edit("a.bin"))),
];

const SETFATTR: Change = ("setfattr", |dir| shell(dir, "setfattr -n user.seen -v yes a.bin"));

/// Rewrites that `stat` shows as appends.
const LENGTHENING: [Change; 3] = [
    ("cp", |dir| _ = dir.write("a.bin", longer_version(dir))),
    ("rsync --inplace", |dir| dir.edit("a.bin").write_all(&longer_version(dir)).unwrap()),
    ("a patch and an append", |dir| {
        patch(dir, "a.bin");
        dir.append("a.bin", "more");
    }),
];

/// Rewrites that pass for harmless changes, or of which the file's directory hears nothing.
const DISGUISED: [Change; 6] = [
    ("a patch and touch", |dir| {
        patch(dir, "a.bin");
        shell(dir, "touch a.bin");
    }),
    ("a patch, the old time and chmod", |dir| {
        let time = dir.join("a.bin").metadata().unwrap().modified().unwrap();
        patch(dir, "a.bin");
        dir.set_modified("a.bin", time).chmod("a.bin", 0o600);
    }),
    ("a patch through another link, and touch", |dir| {
        patch(dir.hard_link("elsewhere/link", "a.bin"), "elsewhere/link");
        shell(dir, "rm -r elsewhere; touch a.bin");
    }),
    ("a patch after a rename", |dir| patch(dir.rename("a.bin", "moved"), "moved")),
    ("chmod and mmap", |dir| {
        dir.chmod("a.bin", 0o600);
        Mapping::of(dir.join("a.bin")).write(length(dir) - 54_321, b"new");
    }),
    ("mmap and chmod", |dir| {
        Mapping::of(dir.join("a.bin")).write(length(dir) - 54_321, b"new");
        dir.chmod("a.bin", 0o600);
    }),
];

/// What the kernel applies to pages that `sendfile` has queued: new bytes, and zeros.
const LATE: [Change; 2] = [
    ("a late patch", |dir| patch(dir, "a.bin")),
    ("a late truncation", |dir| dir.edit("a.bin").set_len(length(dir) as u64 - 1000).unwrap()),
];

/// Makes the change when the server has sent all that it can of the last 64 KiB.
fn change_at_the_end(
    server: &Server,
    protocol: Protocol,
    request: &Request,
    length: usize,
    change: impl FnOnce(),
) -> Outcome {
    interrupt(&mut server.client(protocol), request, length, length - 64 * KIB, || {
        server.wait_until_idle();
        change();
    })
}

/// Downloads a file in every way during each change, and has `judge` look at the outcome.
fn during_each(changes: &[Change], judge: fn(Outcome, &[u8])) {
    every_way(defaults, |way| {
        for (name, change) in changes {
            println!("{name}");
            judge(download(way, &OLD, change), &OLD);
        }
    });
}

#[test]
fn a_file_that_is_appended_to_arrives_as_announced() {
    every_way(defaults, |way| {
        let outcome = download(way, &OLD, |root| {
            let mut file = root.edit("a.bin");
            file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(b"more")).unwrap();
        });
        assert_whole(outcome, &OLD);
    });
}

#[test]
fn a_log_that_never_stops_growing_is_always_served() {
    for size in [KIB, MIB + 1] {
        let server = Setup::new().file("a.log", &OLD[..size]).start();
        let mut log = File::options().append(true).open(server.root.join("a.log")).unwrap();
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| {
                let start = Request::get("/a.log").header("Range", "bytes=0-9");
                let mut client = server.client(Protocol::Http1);
                for _ in 0..2000 {
                    client.send(&start).has_status(206).has_body(&OLD[..10]);
                }
            });
            while !reader.is_finished() {
                log.write_all(b"x").unwrap();
                std::thread::sleep(Duration::from_micros(50));
            }
        });
    }
}

#[test]
fn a_file_that_is_renamed_over_arrives_in_its_old_version() {
    every_way(defaults, |way| {
        assert_whole(download(way, &OLD, |root| _ = root.replace("a.bin", "new")), &OLD);
        way.get("/a.bin").serves("new");
    });
}

#[test]
fn a_file_that_is_deleted_arrives_whole() {
    every_way(defaults, |way| {
        assert_whole(download(way, &OLD, |root| _ = root.remove("a.bin")), &OLD);
        way.get("/a.bin").has_status(404);
    });
}

#[test]
fn a_change_that_leaves_the_bytes_alone_does_not_end_a_download() {
    let changes: [fn(&Dir); _] = [
        |root| _ = root.rename("a.bin", "moved.bin"),
        |root| _ = root.chmod("a.bin", 0o444),
        |root| std::fs::hard_link(root.join("a.bin"), root.join("backup.bin")).unwrap(),
    ];
    every_way(defaults, |way| {
        for change in changes {
            assert_whole(download(way, &OLD, change), &OLD);
        }
    });
}

#[test]
fn a_change_of_times_or_one_that_changes_nothing_does_not_end_a_download() {
    during_each(&HARMLESS, assert_whole);
}

#[test]
#[ignore = "needs setfattr"]
fn a_new_extended_attribute_does_not_end_a_download() {
    during_each(&[SETFATTR], assert_whole);
}

#[test]
fn a_longer_file_that_starts_the_same_is_not_taken_for_an_append() {
    during_each(&LENGTHENING, assert_whole_or_cut);
}

#[test]
fn a_harmless_change_does_not_hide_a_rewrite() {
    during_each(&DISGUISED, assert_whole_or_cut);
}

#[test]
fn a_rewrite_does_not_reach_the_last_bytes_in_the_socket() {
    let content = &OLD[..MIB + 100 * KIB];
    every_way(defaults, |way| {
        for (name, change) in LATE {
            for start in [0, MIB] {
                println!("{name}, from byte {start}");
                put(way, content);
                let request = match start {
                    0 => Request::get("/a.bin"),
                    _ => Request::get("/a.bin").header("Range", &format!("bytes={start}-")),
                };
                let (rest, change) = (&content[start..], || change(&way.root));
                assert_whole_or_cut(
                    change_at_the_end(&way.server, way.protocol, &request, rest.len(), change),
                    rest,
                );
            }
        }
    });
}

/// The server sends a file that has been still for 40 s in another way, and no call can set a ctime.
#[test]
#[ignore = "needs setfattr, a minute and 1.5 GB of disk"]
fn a_file_that_has_long_been_still_arrives_as_announced_or_is_cut() {
    type Judge = fn(Outcome, &[u8]);
    const APPEND: Change = ("an append", |dir| _ = dir.append("a.bin", "more"));
    const REPLACE: Change = ("a replacement", |dir| _ = dir.replace("a.bin", "new"));
    let harmless = HARMLESS.into_iter().chain([SETFATTR, REPLACE]);
    let harmful = LENGTHENING.into_iter().chain(DISGUISED).chain([APPEND]);
    let early = harmless
        .map(|change| (change, assert_whole as Judge))
        .chain(harmful.map(|change| (change, assert_whole_or_cut as Judge)));
    let early: Vec<_> = early.collect();

    // Only a file that is far larger than the socket's buffers goes by `sendfile`.
    let large = noise(3, 64 * MIB + 7);
    let ways = [(Protocol::Http1, "128MiB", &large[..]), (Protocol::Http2Tls, "0", &OLD[..])];
    let servers = ways.map(|(_, cache_size, content)| {
        let setup = Setup::new().file("ten.txt", TEN).file("a.log", &*OLD).file("queued", content);
        for number in 0..early.len() + LATE.len() {
            setup.root.write(format!("{number}/a.bin"), content);
        }
        setup.tls().args(["--cache-size", cache_size]).start()
    });
    std::thread::sleep(Duration::from_secs(41));

    for (server, (protocol, _, content)) in servers.iter().zip(ways) {
        let fetch = |target: &str, length, change: &dyn Fn()| {
            interrupt(&mut server.client(protocol), &Request::get(target), length, KIB, change)
        };
        for (number, ((name, change), judge)) in early.iter().enumerate() {
            println!("{name} over {protocol:?}");
            let change = || change(&server.root.dir(number.to_string()));
            judge(fetch(&format!("/{number}/a.bin"), content.len(), &change), content);
        }
        for (number, (name, change)) in (early.len()..).zip(LATE) {
            println!("{name} over {protocol:?}");
            let request = Request::get(&format!("/{number}/a.bin"));
            let change = || change(&server.root.dir(number.to_string()));
            assert_whole_or_cut(
                change_at_the_end(server, protocol, &request, content.len(), change),
                content,
            );
        }
        println!("a patch of bytes that are queued but not read, over {protocol:?}");
        let patch_the_queue = || {
            server.wait_until_idle();
            server.root.edit("queued").write_all_at(b"new", 30_000).unwrap();
        };
        assert_whole_or_cut(fetch("/queued", content.len(), &patch_the_queue), content);
        println!("an append to a log over {protocol:?}");
        assert_whole(fetch("/a.log", SIZE, &|| _ = server.root.append("a.log", "more")), &OLD);
    }
}

#[test]
fn a_truncated_file_is_not_padded_and_nothing_spins() {
    every_way(defaults, |way| {
        for length in [0, SIZE - MIB] {
            let outcome =
                download(way, &OLD, |root| root.edit("a.bin").set_len(length as u64).unwrap());
            assert!(OLD.starts_with(&outcome.0), "bytes arrived that the file never held");
            assert_whole_or_cut(outcome, &OLD);
        }
        way.server.wait_until_idle();
    });
}

#[test]
fn a_file_rewritten_in_place_never_completes_as_a_mixture() {
    every_way(defaults, |way| {
        let last_bytes =
            |root: &Dir| root.edit("a.bin").write_all_at(b"new", SIZE as u64 - 3).unwrap();
        assert_whole_or_cut(download(way, &OLD, last_bytes), &OLD);
        let keeping_the_time = |root: &Dir| {
            let time = root.join("a.bin").metadata().unwrap().modified().unwrap();
            last_bytes(root);
            root.set_modified("a.bin", time);
        };
        assert_whole_or_cut(download(way, &OLD, keeping_the_time), &OLD);
        let longer = |root: &Dir| root.edit("a.bin").write_all(&NEW).unwrap();
        assert_whole_or_cut(download(way, &OLD, longer), &OLD);
    });
}

#[test]
fn a_file_with_a_content_hash_arrives_as_the_bytes_that_were_hashed() {
    every_way(defaults, |way| {
        for size in [100 * KIB, MIB] {
            let rewrite = |root: &Dir| root.edit("a.bin").write_all(&NEW[..size]).unwrap();
            assert_whole(download(way, &OLD[..size], rewrite), &OLD[..size]);
        }
    });
}
