//! The cache cannot be seen: a request sent after a change has returned gets the new state.

use std::io::{Seek, SeekFrom, Write};

use crate::support::{KIB, MIB, Mapping, Protocol, Request, Setup, noise, script, wait_until};
use crate::ways::{TEN, Way, defaults, every_http1_way, every_way};

fn every_way_with_one_and_four_loops(prepare: impl Fn(Setup) -> Setup, case: impl Fn(&mut Way)) {
    for loops in ["1", "4"] {
        every_way(|setup| prepare(setup).args(["--loops", loops]), &case);
    }
}

#[test]
fn a_changed_file_shows_at_once() {
    let versions = [100, 100 * KIB, MIB + 1].map(|size| [1, 2, 3].map(|seed| noise(seed, size)));
    every_way_with_one_and_four_loops(defaults, |way| {
        let root = way.root.clone();
        for [created, rewritten, renamed] in &versions {
            way.get("/a.bin").has_status(404);
            let mut tags = vec![];
            let mut expect = |content: &[u8]| {
                let reply = way.send_once(&Request::get("/a.bin"));
                let tag = reply.serves(content).required("etag").to_owned();
                assert!(!tags.contains(&tag), "{tag} names two versions");
                way.send_once(&Request::head("/a.bin")).has_header("etag", &tag);
                tags.push(tag);
            };
            root.write("a.bin", created);
            expect(created);
            root.write("a.bin", [rewritten.as_slice(), b"+"].concat());
            expect(&[rewritten.as_slice(), b"+"].concat());
            root.replace("a.bin", renamed);
            expect(renamed);
            root.remove("a.bin");
        }
        way.get("/a.bin").has_status(404);
    });
}

#[test]
fn a_write_shows_while_the_writer_still_has_the_file_open() {
    every_way_with_one_and_four_loops(defaults, |way| {
        let mut file = way.root.edit("ten.txt");
        way.get("/ten.txt").serves(TEN);
        file.write_all(b"ab").unwrap();
        way.get("/ten.txt").serves("ab23456789");
        file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(b"!")).unwrap();
        way.get("/ten.txt").serves("ab23456789!");
        file.set_len(1).unwrap();
        way.get("/ten.txt").serves("a");
    });
}

#[test]
fn a_second_write_through_one_mapping_shows_once_the_writer_closes() {
    every_way(defaults, |way| {
        for size in [2 * KIB, 100 * KIB] {
            let mut content = script(1, size);
            let mut mapping = Mapping::of(way.root.replace("a.js", &content).join("a.js"));
            // Only the first write to a page changes the file's times.
            mapping.write(0, b"first");
            let before = way.get("/a.js");
            way.get_with("/a.js", &[("Accept-Encoding", "gzip")]).has_status(200);
            mapping.write(0, b"again");
            drop(mapping);
            content[..5].copy_from_slice(b"again");
            way.get_with("/a.js", &[("If-None-Match", before.required("etag"))]).serves(&content);
            way.get_with("/a.js", &[("Accept-Encoding", "gzip")]).decodes_to(&content);
        }
    });
}

#[test]
fn the_compressed_copy_of_a_large_file_goes_once_a_mapping_of_it_is_closed() {
    let mut content = script(1, MIB + 1);
    let server = Setup::new().file("a.js", &content).start();
    let mut client = server.client(Protocol::Http1);
    let request = Request::get("/a.js").header("Accept-Encoding", "br");
    let mut mapping = Mapping::of(server.root.join("a.js"));
    mapping.write(MIB / 2, b"first");
    wait_until("a compressed reply", || client.send(&request).header("content-encoding").is_some());
    mapping.write(MIB / 2, b"again");
    drop(mapping);
    content[MIB / 2..][..5].copy_from_slice(b"again");
    client.send(&request).decodes_to(&content);
}

#[test]
fn a_change_of_permissions_shows_at_once() {
    every_way_with_one_and_four_loops(
        |setup| setup.file("dir/sub/a.txt", TEN).unprivileged(),
        |way| {
            for name in ["dir/sub/a.txt", "dir/sub", "dir", "."] {
                way.get("/dir/sub/a.txt").serves(TEN);
                let path = way.root.join(name).components().as_path().to_owned();
                way.root.chmod(&path, 0);
                way.get("/dir/sub/a.txt").has_status(403);
                way.root.chmod(&path, 0o755);
            }
            way.get("/dir/sub/a.txt").serves(TEN);
        },
    );
}

#[test]
fn a_change_of_the_directories_on_the_way_shows_at_once() {
    every_way_with_one_and_four_loops(defaults, |way| {
        let target = "/a/b/c.txt";
        way.get(target).has_status(404);
        way.root.write("a/b/c.txt", "made");
        way.get(target).serves("made");
        way.root.write("next/b/c.txt", "swapped").rename("a", "old").rename("next", "a");
        way.get(target).serves("swapped");
        way.root.write("a/b/c.txt", "rewritten after the swap");
        way.get(target).serves("rewritten after the swap");
        way.root.remove("a").write("a/b/c.txt", "remade");
        way.get(target).serves("remade");
        way.root.remove("a/b/c.txt").write("a/b/c.txt/index.html", "a directory");
        way.get(target).has_status(301);
        way.root.rename("a", "gone");
        way.get(target).has_status(404);
    });
}

#[test]
fn a_swapped_link_shows_the_new_tree_at_once_wherever_it_is() {
    every_way_with_one_and_four_loops(
        |setup| {
            let top = &setup.root;
            top.link("above", "one").link("one/site", "blue").link("one/blue/below", "v1");
            top.write("one/blue/v1/a.txt", "first");
            setup.args(["--root", "root/above/site"])
        },
        |way| {
            let (top, target) = (way.root.clone(), "/below/a.txt");
            way.get(target).serves("first");
            top.write("one/blue/v2/a.txt", "below").link("one/blue/below", "v2");
            way.get(target).serves("below");
            top.write("one/green/below/a.txt", "root").link("one/site", "green");
            way.get(target).serves("root");
            top.write("two/site/below/a.txt", "above").link("above", "two");
            way.get(target).serves("above");
            top.write("two/site/below/a.txt", "rewritten after the swap");
            way.get(target).serves("rewritten after the swap");
        },
    );
}

#[test]
fn a_file_of_every_release_is_found_while_releases_are_swapped_and_removed() {
    for (cache_size, link, root) in [
        ("0", "current", "current"),
        ("16MiB", "current", "current"),
        ("16MiB", "current", "current/site"),
        ("0", "root/current", "root"),
        ("16MiB", "root/current", "root"),
    ] {
        let setup = Setup::new().args(["--cache-size", cache_size, "--root", root, "--clean-urls"]);
        let deploy = |release: usize| {
            let directory = setup.home.dir(format!("{link}-{release}"));
            for name in ["site/a.txt", "site/dir/index.html", "site/page.html"] {
                directory.write(name, release.to_string());
            }
            setup.home.link(link, directory.path());
        };
        deploy(0);
        let server = setup.start();
        let site = &format!("{link}/site")[root.len()..];
        std::thread::scope(|scope| {
            let deployer = scope.spawn(|| {
                for release in 1..=500 {
                    deploy(release);
                    setup.home.remove(format!("{link}-{}", release - 1));
                }
            });
            let mut readers = ["a.txt", "dir/", "page"].map(|name| (name, server.connect()));
            loop {
                for (name, reader) in &mut readers {
                    reader.send(Request::get(&format!("{site}/{name}")).to_http1());
                }
                for (_, reader) in &mut readers {
                    reader.reply().has_status(200).text().parse::<usize>().unwrap();
                }
                if deployer.is_finished() {
                    break;
                }
            }
        });
    }
}

#[test]
fn a_change_behind_a_link_shows_at_once() {
    every_way_with_one_and_four_loops(defaults, |way| {
        way.root.link("a.txt", "hop/middle").link("hop/middle", "../far/one");
        way.get("/a.txt").has_status(404);
        way.root.write("far/one", "created");
        way.get("/a.txt").serves("created");
        way.root.write("far/one", "rewritten");
        way.get("/a.txt").serves("rewritten");
        way.root.link("hop/middle", "../ten.txt");
        way.get("/a.txt").serves(TEN);
        way.root.link("hop/middle", way.server.home.write("secret", "outside").join("secret"));
        way.get("/a.txt").has_status(404);
    });
}

#[test]
fn a_better_candidate_takes_over_at_once() {
    every_way_with_one_and_four_loops(
        |setup| setup.file("404.html", "missing").args(["--clean-urls"]),
        |way| {
            way.get("/page").has_status(404).has_body("missing");
            way.root.write("404.html", "gone");
            way.get("/page").has_status(404).has_body("gone");
            way.root.write("page.html", "clean");
            way.get("/page").serves("clean");
            way.root.write("page", "exact");
            way.get("/page").serves("exact");
        },
    );
}

#[test]
fn a_write_through_another_hard_link_shows_soon() {
    let server = Setup::new().file("a.txt", "old").start();
    std::fs::hard_link(server.root.join("a.txt"), server.home.dir("elsewhere").join("a")).unwrap();
    server.get("/a.txt").serves("old");
    server.home.write("elsewhere/a", "new");
    wait_until("the new content", || server.get("/a.txt").body == b"new");
}

#[test]
fn a_thousand_rounds_of_write_then_get_never_return_old_bytes() {
    for loops in ["1", "4"] {
        let server = Setup::new().tls().args(["--loops", loops]).start();
        let protocols = Protocol::ALL.repeat(3);
        let mut clients: Vec<_> = protocols.into_iter().map(|each| server.client(each)).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..1000 {
            let content = format!("{round:04}");
            match round % 3 {
                0 => server.root.replace("a.txt", &content),
                _ => server.root.write("a.txt", &content),
            };
            for _ in 0..3 {
                random.choice(&mut clients).unwrap().get("/a.txt").serves(&content);
            }
        }
    }
}

#[test]
fn reads_that_race_a_change_do_not_answer_later_requests() {
    for loops in ["1", "4"] {
        let server = Setup::new().file("a.txt", "0").args(["--loops", loops]).start();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let mut client = server.client(Protocol::Http1);
                for round in 1..=1000 {
                    server.root.replace("a.txt", round.to_string());
                    client.get("/a.txt").serves(round.to_string());
                }
            });
            let mut readers = [server.connect(), server.connect(), server.connect()];
            while !writer.is_finished() {
                for reader in &mut readers {
                    reader.send(Request::get("/a.txt").to_http1());
                }
                for reader in &mut readers {
                    reader.reply().has_status(200).text().parse::<u32>().unwrap();
                }
            }
        });
    }
}

#[test]
fn a_change_shows_even_when_its_event_is_lost_in_a_flood() {
    let queue = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let server = Setup::new().file("a.txt", "old").file("x", "").file("y", "").start();
    let mut client = server.client(Protocol::Http1);
    client.get("/a.txt").serves("old");
    server.signal("STOP");
    // The kernel merges equal events in a row, so two files take turns.
    let mut others = [server.root.edit("x"), server.root.edit("y")];
    for turn in 0..=queue.trim().parse::<usize>().unwrap() {
        others[turn % 2].write_all(b"x").unwrap();
    }
    server.root.write("a.txt", "new");
    server.signal("CONT");
    client.get("/a.txt").serves("new");
}

#[test]
fn a_request_pipelined_after_a_change_gets_the_new_state() {
    let large = noise(1, 8 * MIB);
    every_http1_way(
        |setup| setup.file("large.bin", &large),
        |way| {
            let mut connection = way.connect();
            let ten = Request::get("/ten.txt").to_http1();
            connection.send(ten.clone() + &Request::get("/large.bin").to_http1() + &ten);
            connection.reply().serves(TEN);
            way.root.replace("ten.txt", "new");
            connection.send(ten).reply().serves(&large);
            connection.reply().has_status(200);
            connection.reply().serves("new");
        },
    );
}

#[test]
fn a_new_name_shows_at_once_in_a_directory_that_has_had_many_misses() {
    every_way_with_one_and_four_loops(
        |setup| setup.file("d/old.txt", "old").file("d/Other", "other"),
        |way| {
            let root = way.root.clone();
            let miss_often = |way: &mut Way, round| {
                for number in 0..80 {
                    way.send_once(&Request::get(&format!("/d/{round}-{number}"))).has_status(404);
                }
            };
            miss_often(way, 1);
            way.get("/d/old.txt").serves("old");
            way.get("/d/Other").serves("other");
            root.write("d/1-79", "written").replace("d/moved", "moved").link("d/link", "old.txt");
            root.write("d/sub/index.html", "below");
            way.get("/d/1-79").serves("written");
            way.get("/d/moved").serves("moved");
            way.get("/d/link").serves("old");
            way.get("/d/sub").has_status(301);
            miss_often(way, 2);
            root.write("next/2-0", "swapped").rename("d", "gone").rename("next", "d");
            way.get("/d/2-0").serves("swapped");
        },
    );
}
