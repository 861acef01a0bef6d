//! Failing storage gives a 5xx or a cut connection: never a 404, wrong bytes or a poisoned cache.

use std::io::Read;
use std::time::Duration;

use crate::faulty_fs::{Call, Errno, Fault};
use crate::kit::{lines_with, mount};
use crate::support::{Client, KIB, MIB, Protocol, Request, Setup, is_cut, noise, wait_until};

const SERVER_ERRORS: &[u16] = &[500, 502, 503];

/// One for each way in which a body travels: from the heap, from a memory file, from the disk.
const SIZES: [usize; 3] = [2 * KIB, 300 * KIB, 12 * MIB];

/// Tells whether the whole file arrived. Whatever did arrive of it must be right.
#[track_caller]
fn arrives_whole(client: &mut Client, target: &str, content: &[u8]) -> bool {
    let mut body = vec![];
    let outcome = client.open(&Request::get(target)).and_then(|mut download| {
        if download.head.status != 200 {
            download.head.has_status_in(SERVER_ERRORS);
            return Ok(false);
        }
        download.read_to_end(&mut body)?;
        assert_eq!(body.len(), content.len(), "a short body passed for the whole file");
        Ok(true)
    });
    assert!(content.starts_with(&body), "wrong bytes from {target}");
    outcome.unwrap_or_else(|error| {
        assert!(is_cut(&error), "{target}: {error}");
        false
    })
}

#[test]
#[ignore = "needs FUSE"]
fn error_in_any_call_gives_5xx_and_is_not_remembered() {
    let setup = Setup::new().args(["--spa", "--clean-urls"]).file("index.html", "the shell");
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    for errno in [Errno::EIO, Errno::ESTALE, Errno::ENOTCONN] {
        for call in [Call::Lookup, Call::Stat, Call::Open, Call::Read] {
            let name = format!("{call:?}{}", errno.code());
            let request = Request::get(&format!("/nfs/{name}")).header("Accept", "text/html");
            storage.put(&name, "content");
            storage.inject_under(&name, &[call], Fault::Fail(errno));
            for _ in 0..3 {
                server.client(Protocol::Http1).send(&request).has_status_in(SERVER_ERRORS);
            }
            storage.heal();
            server.client(Protocol::Http1).send(&request).serves("content");
        }
    }
}

#[test]
#[ignore = "needs FUSE"]
fn errors_are_logged_but_not_one_by_one() {
    let setup = Setup::new();
    let storage = mount(&setup, "nfs");
    let mut server = setup.start();
    storage.inject(&[Call::Read], Fault::Fail(Errno::EIO));
    for n in 0..200 {
        server.get(&format!("/nfs/cold/{n}")).has_status_in(SERVER_ERRORS);
    }
    assert!(server.wait_for_line("Input/output error").contains("cold/0"), "it names no file");
    server.stop().succeeded();
    assert!(lines_with(&server, "Input/output error") <= 10);
}

#[test]
#[ignore = "needs FUSE"]
fn unreadable_index_is_not_mistaken_for_a_missing_one() {
    let setup = Setup::new().args(["--listing"]);
    let storage = mount(&setup, "nfs");
    storage.put("dir/index.html", "index");
    let server = setup.start();
    storage.inject_under("dir/index.html", &[Call::Lookup], Fault::Fail(Errno::EIO));
    server.get("/nfs/dir/").has_status_in(SERVER_ERRORS);
    storage.heal();
    server.get("/nfs/dir/").serves("index");
}

#[test]
#[ignore = "needs FUSE"]
fn cached_file_whose_check_fails_never_becomes_a_404() {
    let setup = Setup::new();
    let storage = mount(&setup, "nfs");
    storage.put("hot", "hot");
    let server = setup.start();
    server.get("/nfs/hot").serves("hot");
    storage.inject(&Call::ALL, Fault::Fail(Errno::ESTALE));
    for _ in 0..20 {
        arrives_whole(&mut server.client(Protocol::Http1), "/nfs/hot", b"hot");
        std::thread::sleep(Duration::from_millis(100));
    }
    storage.heal();
    server.get("/nfs/hot").serves("hot");
}

/// Asks for files of every size over every protocol, under the fault and after it.
fn read_with(fault: impl Fn(usize) -> Fault, can_arrive: bool) {
    let setup = Setup::new().tls().args(["--cache-size", "8MiB"]);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    for size in SIZES {
        let content = noise(1, size);
        for protocol in Protocol::ALL {
            let name = format!("{protocol:?}-{size}");
            let target = format!("/nfs/{name}");
            storage.put(&name, content.clone());
            storage.inject(&[Call::Read], fault(size));
            let arrived = arrives_whole(&mut server.client(protocol), &target, &content);
            assert!(can_arrive || !arrived, "{name} arrived though it cannot be read");
            storage.heal();
            server.client(protocol).get(&target).serves(&content);
        }
    }
}

#[test]
#[ignore = "needs FUSE"]
fn error_halfway_through_a_file_is_never_a_whole_response() {
    read_with(|size| Fault::FailFrom(size as u64 / 2, Errno::EIO), false);
}

#[test]
#[ignore = "needs FUSE"]
fn file_that_ends_before_its_size_is_never_padded_or_cached() {
    read_with(|size| Fault::EndAt(size - 1), false);
}

#[test]
#[ignore = "needs FUSE"]
fn short_reads_give_no_wrong_bytes() {
    read_with(|size| Fault::ShortReads(size / 300 + 1), true);
}

#[test]
#[ignore = "needs FUSE"]
fn half_read_file_is_not_compressed_as_if_whole() {
    let setup = Setup::new().args(["--compress", "on"]);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    for size in [20 * KIB, 3 * MIB] {
        let text = "compress".repeat(size / 8);
        let request = Request::get(&format!("/nfs/{size}.txt")).header("Accept-Encoding", "gzip");
        storage.put(&format!("{size}.txt"), text.clone());
        storage.inject(&[Call::Read], Fault::EndAt(size / 2));
        match server.client(Protocol::Http1).try_send(&request) {
            Ok(reply) => drop(reply.has_status_in(SERVER_ERRORS)),
            Err(error) => assert!(is_cut(&error), "{error}"),
        }
        storage.heal();
        wait_until("a compressed reply", || {
            let reply = server.client(Protocol::Http1).send(&request);
            assert!(reply.has_status(200).decoded() == text.as_bytes());
            reply.header("content-encoding").is_some()
        });
    }
}

#[test]
#[ignore = "needs FUSE"]
fn listing_is_never_shortened_by_an_error() {
    let setup = Setup::new().args(["--listing"]);
    let storage = mount(&setup, "nfs");
    let server = setup.start();
    for (directory, faulty, calls, fault) in [
        ("at-once", "at-once", &[Call::Readdir][..], Fault::Fail(Errno::ESTALE)),
        ("midway", "midway", &[Call::Readdir], Fault::FailFrom(2, Errno::EIO)),
        ("entry", "entry/c", &[Call::Lookup, Call::Stat], Fault::Fail(Errno::EIO)),
    ] {
        for name in ["a", "b", "c", "d"] {
            storage.put(&format!("{directory}/{name}"), name);
        }
        storage.inject_under(faulty, calls, fault);
        server.get(&format!("/nfs/{directory}/")).has_status_in(SERVER_ERRORS);
        storage.heal();
        let page = server.get(&format!("/nfs/{directory}/")).has_status(200).text();
        assert!(page.contains("\"c\"") && page.contains("\"d\""), "{page}");
    }
}
