//! Real generators' output, served with one short command each, and crawled.

use std::process::Command;

use crate::support::{Dir, Setup, run};

#[track_caller]
fn build(project: &Dir, line: &str) {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    run(command.args(words).current_dir(project.path()).env("ASTRO_TELEMETRY_DISABLED", "1"))
        .succeeded();
}

/// Follows every link from `start`, and expects these pages among what it gets.
#[track_caller]
fn crawl(setup: Setup, command: &str, start: &str, pages: &[&str]) {
    let server =
        setup.without("--root").args(command.split(' ')).args(["--access-log", "-"]).start();
    let mut wget = Command::new("wget");
    wget.args(
        "--no-config --no-proxy -r -l inf -p -nv -e robots=off -nd --delete-after".split(' '),
    );
    run(wget.arg(server.url(start)).current_dir(server.home.dir("mirror").path())).succeeded();
    for page in pages {
        let line = format!("GET {page} HTTP/1.1\" 200");
        crate::support::wait_until(&line, || server.stdout().contains(&line));
    }
}

#[test]
#[ignore = "needs vite and wget"]
fn a_vite_app() {
    let setup = Setup::new();
    let page = "<link rel=stylesheet href=/a.css><script type=module src=/main.js></script><a href=/users/42>a</a> <a href=/old>b</a>";
    setup
        .home
        .write("index.html", page)
        .write("main.js", "import('./lazy.js')")
        .write("lazy.js", "alert(1)");
    setup
        .home
        .write("a.css", "body { background: url(/logo.svg) }")
        .write("public/logo.svg", "<svg/>");
    setup
        .home
        .write("public/_redirects", "/old /new\n/users/* /index.html 200\n/new /index.html 200");
    build(&setup.home, "vite build");
    crawl(setup, "dist --rules-files", "/", &["/users/42", "/new", "/logo.svg"]);
}

#[test]
#[ignore = "needs mkdocs and wget"]
fn an_mkdocs_manual() {
    let setup = Setup::new();
    setup
        .home
        .write("mkdocs.yml", "site_name: Manual\ntheme: { name: mkdocs, highlightjs: false }");
    setup
        .home
        .write("docs/index.md", "[Guide](<guide/first steps.md>)")
        .write("docs/guide/first steps.md", "# Café");
    build(&setup.home, "mkdocs build");
    crawl(setup, "site", "/", &["/guide/first%20steps/", "/css/base.css"]);
}

#[test]
#[ignore = "needs hugo and wget"]
fn a_hugo_blog_below_a_base_path() {
    let setup = Setup::new();
    let list = "{{ range .Site.Pages }}<a href='{{ .RelPermalink }}'>{{ .Title }}</a>{{ end }}";
    setup.home.write("config.toml", "baseURL = '/blog/'").write("layouts/_default/list.html", list);
    setup.home.write("layouts/_default/single.html", "{{ .Content }}");
    setup.home.write(
        "content/posts/über.md",
        "---\ntitle: Über\ntags: [a b]\n---\n[Feed](/blog/index.xml) [Up](/blog/posts)",
    );
    build(&setup.home, "hugo");
    crawl(
        setup,
        "public --base-path /blog",
        "/blog/",
        &["/blog/posts/%C3%BCber/", "/blog/tags/a-b/", "/blog/index.xml"],
    );
}

#[test]
#[ignore = "needs astro in NODE_PATH, and wget"]
fn an_astro_site_with_a_file_for_each_page() {
    let setup = Setup::new();
    setup.home.link("node_modules", std::env::var("NODE_PATH").unwrap());
    setup.home.write("astro.config.mjs", "export default { cacheDir: 'cache', build: { format: 'file' }, vite: { cacheDir: 'cache' } }");
    setup
        .home
        .write("src/pages/index.astro", "<a href='/blog'>a</a> <a href='/about/'>b</a>")
        .write("src/pages/about.md", "About");
    setup
        .home
        .write("src/pages/blog.astro", "<a href='/blog/first'>a</a>")
        .write("src/pages/blog/first.md", "First");
    build(&setup.home, "astro build");
    crawl(setup, "dist --clean-urls", "/", &["/blog", "/blog/first", "/about"]);
}
