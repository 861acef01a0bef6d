//! `pooled-static check`.

use crate::command_line::assert_refused;
use crate::support::Setup;

#[test]
fn a_good_configuration_is_ok_even_while_a_server_has_its_port() {
    let setup = Setup::new().config("listing = true\ncache-size = '64MiB'\nidle-timeout = '10s'");
    let server = setup.start();
    let address = server.address().to_string();
    setup.run(&["check", "--listen", &address]).succeeded().says("ok");
}

#[test]
fn a_mistake_is_reported_with_its_file_its_line_and_the_likely_intent() {
    for (mistake, line, intent) in [
        ("wrokers = 4", 3, "workers"),
        ("cache_size = '1MiB'", 3, "cache-size"),
        ("cache-size = 'huge'", 3, "cache-size"),
        ("symlinks = 'insdie'", 3, "inside"),
        ("spa = 'perhaps'", 3, "spa"),
        ("[[site]]\nhosts = ['a.test']\nroot = 'root'\nlisitng = true", 6, "listing"),
        ("[[redirect]]\nfrom = '/a'\nto = '/b'\nstatus = 204", 6, "301"),
        ("[[mount]]\nroot = 'root'\nprefx = '/a'", 5, "prefix"),
        ("index = 'unclosed", 3, ""),
    ] {
        let setup = Setup::new().config(&format!("# A comment\n\n{mistake}\n"));
        for args in [&["check"][..], &[]] {
            let finished = setup.run(args);
            assert_refused(finished.says(intent), "config.toml");
            let places = [format!("config.toml:{line}"), format!("line {line}")];
            assert!(places.iter().any(|place| finished.stderr.contains(place)), "{finished:?}");
        }
    }
}

#[test]
fn what_would_stop_the_server_from_starting_fails_the_check() {
    for (config, subject) in [
        ("[[site]]\nhosts = ['a.test']\nroot = 'absent'", "absent"),
        ("[[mount]]\nprefix = '/a'\nroot = 'absent'", "absent"),
        ("[[auth]]\nprefix = '/a'\nhtpasswd = 'absent'", "absent"),
        ("[[auth]]\nprefix = '/a'\nhtpasswd = 'md5'", "bcrypt"),
        ("tls-cert = 'md5'\ntls-key = 'md5'", "md5"),
    ] {
        let setup = Setup::new().config(config);
        setup.home.write("md5", "user:$apr1$saltsalt$0123456789012345678901");
        assert_refused(&setup.run(&["check"]), subject);
    }
}
