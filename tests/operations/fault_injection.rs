//! The test file system does what the other tests rely on.

use std::fs::{self, File};
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use crate::faulty_fs::{Call, Errno, Fault, FaultyFs, endless_file};
use crate::support::{Dir, MIB, wait_until};

#[test]
#[ignore = "needs FUSE"]
fn every_call_arrives_and_fails_as_told() {
    let dir = Dir::temporary();
    let storage = FaultyFs::mount(dir.path());
    storage.put("d/a", "0123456789");
    storage.put("d/b", "");
    storage.endless("any", 3 * MIB);
    assert!(dir.read("any/thing") == endless_file("thing", 3 * MIB));
    assert_eq!([dir.read("d/a"), dir.read("d/a")], [b"0123456789"; 2]);
    assert_eq!(storage.calls(Call::Open, "d"), 2);

    for call in [Call::Lookup, Call::Open, Call::Read] {
        storage.inject(&[call], Fault::Fail(Errno::ESTALE));
        assert_eq!(fs::read(dir.join("d/a")).unwrap_err().raw_os_error(), Some(libc::ESTALE));
        storage.heal();
    }
    storage.inject(&[Call::Read], Fault::ShortReads(3));
    assert_eq!(File::open(dir.join("d/a")).unwrap().read(&mut [0; 10]).unwrap(), 3);
    storage.inject(&[Call::Read], Fault::EndAt(4));
    assert_eq!(dir.read("d/a"), b"0123");
    storage.inject(&[Call::Readdir], Fault::FailFrom(1, Errno::EIO));
    let listed = fs::read_dir(dir.join("d")).unwrap().map(|entry| entry.is_ok());
    assert_eq!(listed.collect::<Vec<_>>(), [true, false]);
}

#[test]
#[ignore = "needs FUSE"]
fn calls_are_delayed_side_by_side() {
    let dir = Dir::temporary();
    let storage = FaultyFs::mount(dir.path());
    storage.endless("", 1);
    storage.inject(&[Call::Lookup], Fault::Delay(Duration::from_secs(2)));
    let (start, dir) = (Instant::now(), &dir);
    thread::scope(|scope| {
        for n in 0..100 {
            scope.spawn(move || dir.read(n.to_string()));
        }
    });
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert_eq!(storage.most_delayed(), 100);
}

#[test]
#[ignore = "needs FUSE"]
fn dropping_releases_hung_calls_and_unmounts() {
    let dir = Dir::temporary();
    let storage = FaultyFs::mount(dir.path());
    storage.put("a", "held");
    storage.inject(&[Call::Read], Fault::Wedge);
    let path = dir.join("a");
    let reader = thread::spawn(|| fs::read(path).unwrap());
    wait_until("the read to hang", || storage.hung() == 1);
    drop(storage);
    assert_eq!(reader.join().unwrap(), b"held");
    assert!(!dir.join("a").exists());
}
