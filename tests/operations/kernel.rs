//! What the manual pages say that the kernel may do to us, and what we ask of it.

use std::process::Command;

use crate::kit::{Usage, old_content, old_file};
use crate::support::{KIB, Process, Protocol, Request, Setup, noise, wait_until};

#[test]
#[ignore = "needs strace"]
fn large_file_is_served_where_sendfile_is_refused() {
    for errno in ["EINVAL", "ENOSYS"] {
        let flags =
            format!("strace -f -o trace -e trace=sendfile -e inject=sendfile:error={errno}");
        let setup = Setup::new().args(["--root", old_file()]).prefix(flags.split(' '));
        let server = setup.start();
        server.get("/old.bin").serves(old_content());
        server.get("/old.bin").serves(old_content());
        assert!(String::from_utf8(setup.home.read("trace")).unwrap().contains(errno));
    }
}

#[test]
#[ignore = "needs prlimit"]
fn limit_on_the_size_of_files_does_not_kill_the_server() {
    let content = noise(1, 100 * KIB);
    let setup = Setup::new().file("hot.bin", &content).prefix(["prlimit", "--fsize=4096"]);
    let mut server = setup.args(["--access-log", "access.log"]).start();
    let mut client = server.client(Protocol::Http1);
    wait_until("the log to reach the limit", || {
        client.send(&Request::get("/hot.bin")).serves(&content);
        server.stderr().contains("File too large")
    });
    server.stop().succeeded();
}

#[test]
#[ignore = "needs python3"]
fn file_under_a_lease_is_served_once_the_holder_lets_go() {
    let holder = "import fcntl, signal, sys, time
file = open(sys.argv[1], 'r+')
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('leased', file=sys.stderr)
signal.sigwait([signal.SIGIO])
time.sleep(0.02)";
    let setup = Setup::new().file("shared", "shared");
    let server = setup.start();
    let mut holder =
        Process::spawn(Command::new("python3").args(["-c", holder]).arg(setup.root.join("shared")));
    holder.wait_for_lines("leased", 1);
    server.get("/shared").serves("shared");
    holder.finish().succeeded();
}

#[test]
fn stray_input_after_a_closing_request_does_not_destroy_the_response() {
    let server = Setup::new().file("a", "answer").args(["--cache-size", "0"]).start();
    for spins in 0..400 {
        let mut connection = server.connect();
        connection.socket().set_nodelay(true).unwrap();
        connection.send("GET /a HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
        (0..spins * 20).for_each(|_| std::hint::spin_loop());
        // It fails if the server has closed already.
        std::io::Write::write_all(&mut connection.socket(), b"\r\n").ok();
        connection.reply().serves("answer");
    }
}

/// gVisor's mount table is like a regular file, which `epoll` refuses.
#[test]
#[ignore = "needs root"]
fn mount_table_that_cannot_be_polled_is_no_obstacle() {
    let cover =
        r#"cat /proc/$$/mountinfo >table; mount --bind table /proc/$$/mountinfo; exec "$@""#;
    let setup =
        Setup::new().file("a", "a").prefix(["unshare", "--mount", "sh", "-ec", cover, "sh"]);
    let mut server = setup.start();
    server.get("/a").serves("a");
    Usage::of(&server).does_not_spin();
    server.stop().succeeded();
}
