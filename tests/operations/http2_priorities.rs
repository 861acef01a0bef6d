//! Responses are sent in the order that the client asks for (RFC 9218).

use crate::faulty_fs::{Call, Fault, endless_file};
use crate::http2::completes;
use crate::kit::frames::{Frames, LARGEST_WINDOW, priority_update};
use crate::kit::{COLD_SIZE, LARGE, mount, patient};
use crate::support::{KIB, MIB, Server, Setup, noise, wait_until};

const SIZE: usize = 512 * KIB;

/// Its file is cached, so that no stream waits for the disk, and the client's windows are shut.
fn connect() -> (Server, Frames) {
    let server = Setup::new().file("a", noise(1, SIZE)).start();
    for _ in 0..2 {
        server.get("/a").serves(noise(1, SIZE));
    }
    let client = Frames::connect(server.address(), 0);
    (server, client)
}

/// An empty priority stands for no field.
fn ask<const N: usize>(client: &mut Frames, priorities: [&str; N]) -> [u32; N] {
    priorities.map(|priority| match priority {
        "" => client.get("/a"),
        _ => client.request("GET", "/a", &[("priority", priority)]),
    })
}

/// Opens all windows at once, and returns whose turn it was each time that the sending stream changed.
fn turns(client: &mut Frames, streams: &[u32]) -> Vec<u32> {
    assert!(
        client.read_until(|client| streams.iter().all(|&it| client.stream(it).status.is_some()))
    );
    client.set_initial_window(LARGEST_WINDOW);
    streams.iter().for_each(|&stream| completes(client, stream, noise(1, SIZE)));
    client.data_order.dedup();
    std::mem::take(&mut client.data_order)
}

/// Asserts that each stream has had several turns before the first of them ends.
#[track_caller]
fn assert_take_turns(turns: &[u32], streams: &[u32]) {
    let end = |stream| turns.iter().rposition(|it| it == stream).unwrap();
    let shared = &turns[..=streams.iter().map(end).min().unwrap()];
    for stream in streams {
        assert!(shared.iter().filter(|&it| it == stream).count() >= 4, "{turns:?}");
    }
}

#[test]
fn server_says_that_it_ignores_the_priorities_of_rfc_7540() {
    const NO_RFC7540_PRIORITIES: u16 = 9;
    let (_server, client) = connect();
    assert_eq!(client.settings[&NO_RFC7540_PRIORITIES], 1);
}

#[test]
fn lowest_urgency_goes_first() {
    let (_server, mut client) = connect();
    let streams @ [u7, u4, none, u0, u2] = ask(&mut client, ["u=7", "u=4, i", "", "u=0, i", "u=2"]);
    assert_eq!(turns(&mut client, &streams), [u0, u2, none, u4, u7]);
}

#[test]
fn streams_that_are_not_incremental_go_one_by_one_in_order() {
    let (_server, mut client) = connect();
    let streams = ask(&mut client, ["u=3", "i=?0", "u=3", "u=9"]);
    assert_eq!(turns(&mut client, &streams), streams);
}

#[test]
fn incremental_and_unsignalled_streams_take_turns() {
    for priority in ["u=5, i", ""] {
        let (_server, mut client) = connect();
        let streams = ask(&mut client, [priority; 3]);
        assert_take_turns(&turns(&mut client, &streams), &streams);
    }
}

#[test]
fn priority_update_overrides_the_field_even_when_it_comes_first() {
    let (_server, mut client) = connect();
    client.send(&priority_update(7, "u=1")).unwrap();
    let streams @ [lowered, kept, raised, early] = ask(&mut client, ["u=0", "u=3", "u=6", "u=7"]);
    client
        .send(&[priority_update(lowered, "u=5"), priority_update(raised, "u=2")].concat())
        .unwrap();
    assert_eq!(turns(&mut client, &streams), [early, raised, kept, lowered]);
}

#[test]
fn urgent_stream_with_a_closed_window_holds_up_no_other() {
    let (_server, mut client) = connect();
    let [urgent, other] = ask(&mut client, ["u=0", "u=7"]);
    for stream in [other, urgent] {
        client.open_window(stream, SIZE as u32);
        completes(&mut client, stream, noise(1, SIZE));
    }
}

#[test]
fn urgent_request_interrupts_a_download() {
    let (server, mut client) = connect();
    server.root.write("large", noise(2, LARGE));
    client.set_initial_window(LARGEST_WINDOW);
    let large = client.request("GET", "/large", &[("priority", "u=4")]);
    assert!(client.read_until(|client| client.stream(large).body.len() > MIB));
    let [urgent] = ask(&mut client, ["u=1"]);
    completes(&mut client, urgent, noise(1, SIZE));
    completes(&mut client, large, noise(2, LARGE));
    client.data_order.dedup();
    assert_eq!(client.data_order, [large, urgent, large]);
}

#[test]
#[ignore = "needs FUSE"]
fn urgent_stream_that_waits_for_storage_holds_up_no_other() {
    let setup = patient(8).file("local", noise(1, 3 * MIB));
    let storage = mount(&setup, "nfs");
    storage.endless("large", LARGE);
    let server = setup.start();
    let mut client = Frames::connect(server.address(), 0);
    // One waits in the middle of its body, and one for its head.
    let begun = client.request("GET", "/nfs/large/file", &[("priority", "u=0")]);
    assert!(client.read_until(|client| client.stream(begun).status.is_some()));
    storage.inject(&[Call::Read], Fault::Hang);
    client.set_initial_window(LARGEST_WINDOW);
    wait_until("the body to hang", || storage.hung() >= 1);
    let cold = client.request("GET", "/nfs/cold/a", &[("priority", "u=0")]);

    let local = client.request("GET", "/local", &[("priority", "u=7")]);
    completes(&mut client, local, noise(1, 3 * MIB));
    storage.heal();
    completes(&mut client, begun, endless_file("file", LARGE));
    completes(&mut client, cold, endless_file("a", COLD_SIZE));
}
