//! What sites, mounts, header rules and redirects match.

use super::from_file;

#[test]
fn an_exact_host_beats_the_longest_wildcard() {
    let config = from_file(
        "[[site]]\nhosts = ['*.Example.com', '::1']\nroot = 'a'\n\
         [[site]]\nhosts = '*.b.example.com'\nroot = 'a'\n\
         [[site]]\nhosts = 'a.b.example.com'\nroot = 'a'",
    );
    for (host, site) in [
        ("x.example.com", Some(0)),
        ("x.y.EXAMPLE.com.", Some(0)),
        ("b.example.com", Some(0)),
        ("[::1]", Some(0)),
        ("::1", Some(0)),
        ("x.b.example.com", Some(1)),
        ("A.b.example.com", Some(2)),
        ("example.com", None),
        (".example.com", None),
        ("notexample.com", None),
        ("", None),
        (&"a".repeat(300), None),
    ] {
        assert_eq!(config.site_for(host.as_bytes()), site, "{host}");
    }
}

#[test]
fn unknown_hosts_get_the_marked_site_or_else_a_top_level_root() {
    let site = "[[site]]\nhosts = 'b.test'\nroot = 'b'\n";
    for (file, root) in [
        (format!("root = 'a'\n{site}"), Some("a")),
        (format!("root = 'a'\n{site}default = true"), Some("b")),
        (site.to_owned(), None),
    ] {
        let config = from_file(&file);
        let name = |site: usize| config.sites[site].mounts[0].root.file_name()?.to_str();
        assert_eq!(config.site_for(b"other").and_then(name), root, "{file}");
        assert_eq!(config.site_for(b"b.test").and_then(name), Some("b"), "{file}");
    }
}

#[test]
fn a_site_inherits_settings_and_headers_but_no_other_rules() {
    let config = from_file(
        "root = 'a'\nspa = true\nlisting = true\ntls-cert = 'c'\ntls-key = 'k'\n\
         headers = [{ match = '*', set = { A = 'top' } }]\n\
         media-types = { '.GPX' = 'Text/XML' }\nerror-pages = { 404 = 'gone.html' }\n\
         mount = [{ prefix = '/m', root = 'b' }]\nredirect = [{ from = '/x', to = '/y' }]\n\
         auth = [{ htpasswd = 'users.htpasswd' }]\n\
         [[site]]\nhosts = 'b.test'\nroot = 'b'\nlisting = false\n\
         headers = [{ match = '*', set = { A = 'own' } }]",
    );
    let site = &config.sites[1];
    assert!(
        site.mounts[0].shell.is_some() && !site.mounts[0].listing && site.certificate.is_some()
    );
    assert_eq!(
        Vec::from_iter(site.headers_of(site.header_rules(b"/x"))),
        [("A", "top"), ("A", "own")]
    );
    assert_eq!(site.media_types["gpx"], "text/xml");
    assert_eq!((site.mounts.len(), site.realms.len(), super::redirect(site, b"/x")), (1, 0, None));
    assert_eq!(site.error_pages, []);
    assert_eq!(config.sites[0].error_pages, [(404, "/gone.html".to_owned())]);
}

#[test]
fn prefixes_are_normalised_and_the_longest_comes_first() {
    let config = from_file(
        "base-path = 'app/'\nlisting = true\n\
         mount = [{ prefix = 'm/', root = 'a' }, { prefix = '/m//n', root = 'b', listing = false }]\n\
         [[auth]]\nhtpasswd = 'users.htpasswd'\n\
         [[auth]]\nprefix = '/my%20files/'\nhtpasswd = 'users.htpasswd'",
    );
    let site = &config.sites[0];
    let mounts = site.mounts.iter().map(|mount| (mount.prefix.as_str(), mount.listing));
    assert_eq!(Vec::from_iter(mounts), [("/m/n", false), ("/m", true), ("", true)]);
    assert_eq!(Vec::from_iter(site.realms.iter().map(|realm| &realm.prefix)), ["/my files", ""]);
    assert_eq!(site.base_path, "/app");
}

#[test]
fn globs_respect_segments() {
    let cases: &[(&str, &[u8], bool)] = &[
        ("*.js", b"/a.js", true),
        ("*.js", b"/a/b/\x80.js", true),
        ("*.js", b"/a.js/b", false),
        ("*.{js,css}", b"/a.css", true),
        ("sw.js", b"/a/sw.js", true),
        ("/assets/*", b"/assets/a", true),
        ("/assets/*", b"/assets/a/b", false),
        ("assets/**", b"/assets/a/b", true),
        ("/assets/**", b"/x/assets/a", false),
        ("**/img/*", b"/img/a", true),
        ("/**", b"/", true),
        ("**", b"/a/b", true),
    ];
    for (glob, path, matches) in cases {
        let config = from_file(&format!("immutable = '{glob}'"));
        let rules = config.sites[0].header_rules(path);
        assert_eq!(!rules.is_empty(), *matches, "{glob} on {}", path.escape_ascii());
    }
}

#[test]
fn header_rules_follow_immutable_in_the_order_written() {
    let config = from_file(
        "immutable = '*.js'\n[[headers]]\nmatch = '/**'\nset = { Z = 1, A = '' }\n\
         [[headers]]\nmatch = '/a.js'\nset = { Z = '2' }",
    );
    let forever = ("Cache-Control", "public, max-age=31536000, immutable");
    let expected = [forever, ("Z", "1"), ("A", ""), ("Z", "2")];
    let site = &config.sites[0];
    assert_eq!(Vec::from_iter(site.headers_of(site.header_rules(b"/a.js"))), expected);
}

#[test]
fn the_first_matching_redirect_wins_and_captures_stay_inert() {
    let config = from_file(
        "redirect = [
            { from = '/blog/keep', to = '/ä b', status = 302 },
            { from = '/blog/*', to = '/news/$1' },
            { from = '/v/*/doc/*.htm', to = 'https://x.test/$2?v=$1', status = 308 },
            { from = '/old*', to = '/$1' },
            { from = '/a%20b', to = '/c' },
        ]",
    );
    for (path, expected) in [
        (&b"/blog/keep"[..], Some((302, "/%C3%A4%20b"))),
        (b"/blog/keep/2", Some((301, "/news/keep/2"))),
        (b"/blog/", Some((301, "/news/"))),
        (b"/blog", None),
        (b"/blog/a?#%\r\n\x80", Some((301, "/news/a%3F%23%25%0D%0A%80"))),
        (b"/v/1&2/doc/a/doc/b.htm", Some((308, "https://x.test/a/doc/b?v=1%262"))),
        (b"/v/1/doc.htm", None),
        (b"/old/other.test", Some((301, "/other.test"))),
        (b"/old\\other.test", Some((301, "/%5Cother.test"))),
        (b"/a b", Some((301, "/c"))),
    ] {
        let expected = expected.map(|(status, location)| (status, location.to_owned()));
        assert_eq!(super::redirect(&config.sites[0], path), expected, "{}", path.escape_ascii());
    }
}
