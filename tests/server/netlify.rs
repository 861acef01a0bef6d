//! Netlify's own parsers and matcher as an oracle for `_redirects` and `_headers`.

use std::process::Command;

use serde_json::Value;

use crate::support::{Setup, run};

const REDIRECTS: &str = "\
# a comment
/home /
/blog/my-post.php   /blog/my-post   # and another
/slash/ /unslashed 302
/news/:year/:month/:slug /blog/:year/:month/:slug-x 308
/news/* /blog/:splat 307
/pre* /post/:splat
/mid/*/end /m/:splat 303
/store id=:id tag=:tag /p/:tag/:id
/store id=:id /p/:id 302
/fixed v=5 /five
/ext/* https://example.com/docs/:splat?from=us#top 302!
/caf%C3%A9 /cafe
/first /one
/first /two 302!
/lonely
/bad target.html 301
/:lang/about /about?lang=:lang
http://localhost/abs/* /moved/:splat 301!
https://localhost/tls /never 301!
http://other.test/other /never 301!
/closed /target.txt 404
/gone/* /target.txt 410
/hd/* /target.txt 200
";

const HEADERS: &str = "\
/hd/*
  X-A: all
# a comment
/hd/:one/deep
  X-B: 1
  X-B: 2
/hd/*.JS
  X-A: script
/hd/exact/
  X-C: a: b
";

const URLS: &str = "/home /home/ /HOME /home/x /blog/my-post.php /slash /slash/ /news/2004/02/story /news/2004/02/story/ \
    /news/2004/02 /news /news/ /news/a/b/c/d/ /newsy /pre /prefix/a /mid/a/end /mid/a /store /store?id=7 \
    /store?tag=t&id=7 /store?id=7&x=1 /fixed?v=5 /fixed?v=6 /ext/a/b /caf%C3%A9 /first /lonely /fr/about \
    /fr/ca/about /abs/a /tls /other /closed /gone/a /hd /hd/a /hd/a/deep /hd/a/deep/ /hd/a/b/deep /hd/a/b.js /hd/exact /hd/EXACT/";

#[test]
#[ignore = "needs node, with @netlify/redirect-parser, @netlify/headers-parser and netlify-redirector in NODE_PATH"]
fn netlifys_parsers_agree_with_ours() {
    let setup = Setup::new()
        .file("_redirects", REDIRECTS)
        .file("_headers", HEADERS)
        .file("target.txt", "target");
    let server = setup.clone().args(["--rules-files"]).start();
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/netlify.cjs"));
    let oracle = run(node.args(URLS.split(' ')).current_dir(server.root.path()));
    let oracle: Value = serde_json::from_str(&oracle.succeeded().stdout).unwrap();

    let mut differences = Vec::new();
    for (url, theirs) in URLS.split(' ').zip(oracle["answers"].as_array().unwrap()) {
        let reply = server.get(url);
        let to = reply.header("location").or((reply.text() == "target").then_some("/target.txt"));
        let names = ["X-A", "X-B", "X-C"];
        let ours = (u64::from(reply.status), to, names.map(|it| reply.header(&it.to_lowercase())));
        let headers = names.map(|name| theirs["headers"][name].as_str());
        let theirs = (theirs["status"].as_u64().unwrap_or(404), theirs["to"].as_str(), headers);
        differences
            .extend((ours != theirs).then(|| format!("{url}: {ours:?}, and Netlify {theirs:?}")));
    }
    assert!(differences.is_empty(), "{differences:#?}");

    let checked = setup.run(&["check", "--rules-files"]).stderr;
    let reported = Vec::from_iter(checked.lines().map(|line| line.split(':').nth(2).unwrap()));
    assert_eq!(oracle["refusedLines"], serde_json::json!(reported));
    assert_eq!(reported.len(), 2);
}
