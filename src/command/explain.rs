//! `pooled-static explain`: runs one request through the real core and the real workers, and says what happened.

use std::sync::{Arc, mpsc};

use mio::{Events, Interest, Poll, Token};

use crate::cache::entry::{Answer, Found, Resolution};
use crate::cache::key::{Key, KeyRef};
use crate::cache::realms::Realms;
use crate::cache::representation::Effort;
use crate::cache::site::Site;
use crate::clock::Date;
use crate::config::{Config, Context, Effect, LogLevel};
use crate::disk::{Job, Lookup, Output, Purpose, Task, Workers};
use crate::error::Error;
use crate::http::StatusCode;
use crate::http::encoding::Accepted;
use crate::http::request::{Field, Request, Version};
use crate::http::target::{self, CleanPath};
use crate::memory::DEFAULT_CACHE;
use crate::observe::events::{self, Escaped};
use crate::pool::{Completions, Outcome};
use crate::proto::http1::{self, Persistence};
use crate::server;
use crate::site::{self, AnswerSource, Channel, Query, Visitor, auth};

pub fn explain(config: &Config, url: &str, headers: &[(String, String)]) -> Result<String, Error> {
    events::set_level(LogLevel::Error);
    let headers: Vec<_> = headers
        .iter()
        .map(|(name, value)| httparse::Header { name, value: value.as_bytes() })
        .collect();
    let without_fragment = url.split('#').next().unwrap_or(url);
    let (authority, rest) =
        target::split_absolute(without_fragment).unwrap_or(("", without_fragment));
    let rest = target::rooted(rest);
    let mut request = Request::new("GET", &rest, Version::Http11, &headers);
    request.host = target::host_of(request.get(Field::Host).unwrap_or(authority.as_bytes()))
        .filter(|_| !rest.contains(char::is_control))
        .ok_or_else(|| {
            Error::new(format!("{url:?} is not a URL"))
                .hint("try /docs/ or https://example.com/docs/")
        })?;
    let channel =
        if url.to_ascii_lowercase().starts_with("https:") { Channel::Tls } else { Channel::Plain };
    let visitor = Visitor { address: None, channel }.behind(&request, config);

    let sites = server::prepare_sites(config);
    let site = config.site_for(request.host).map(|index| &sites[index]);
    let (mut tries, mut ruling_site) = (Report::new(), site.cloned());
    let failed = |error| Error::new(format!("cannot start the workers: {error}"));
    let workers = Workers::start(config, 0).map_err(failed)?;
    let (mut learned, now) = (Learned(Vec::new()), Date::now());
    let response = loop {
        match site::decide((config, site), &request, visitor, &now, &mut learned) {
            Ok(response) => break response,
            Err(query) => {
                let (trace, tried) = mpsc::channel();
                let (key, site) = (query.key.clone(), Arc::clone(&query.site));
                let lookup = Lookup {
                    cache_size: config.cache_size.unwrap_or(DEFAULT_CACHE),
                    trace: Some(trace),
                    // It shows what the answer settles to.
                    ..Lookup::new(query, Purpose::Background(Effort::Quick))
                };
                let answer = ask(&workers, lookup).map_err(failed)?;
                tries.extend(tried.try_iter().map(|line| ("tried", line)));
                match &answer {
                    Ok(Resolution::Entry(entry, _)) if let Found::Site(site) = &entry.found => {
                        ruling_site = Some(Arc::clone(site));
                    }
                    Ok(Resolution::Entry(entry, _)) => {
                        describe_realms(&site, entry.realms, &mut tries)
                    }
                    _ => {}
                }
                learned.0.push((key, answer));
            }
        }
    };
    let is_https = visitor.channel == Channel::Tls;
    let mut report =
        ruling_site.map(|site| describe_rules(&site, &request, is_https)).unwrap_or_default();
    tries.retain(|line| !report.contains(line));
    report.extend(tries);
    report.extend((!response.reason.is_empty()).then(|| ("because", response.reason.to_owned())));

    let mut head = Vec::new();
    http1::write_head(&mut head, &response, Persistence::KeepAlive, &now);
    let report: String =
        report.iter().map(|(label, line)| format!("{label:<8} {line}\n")).collect();
    Ok(format!("{report}\n{}\n", String::from_utf8_lossy(&head).replace('\r', "").trim_end()))
}

type Report = Vec<(&'static str, String)>;

fn describe_rules(site: &Site, request: &Request<'_>, is_https: bool) -> Report {
    let config = &site.config;
    let name = if config.hosts.is_empty() {
        "the default site".to_owned()
    } else {
        config.hosts.join(", ")
    };
    let mut report = vec![("site", name)];
    let (path, query) = target::split_query(request.target);
    let (path, query) = (CleanPath::parse(path), query.trim_start_matches('?'));
    let Some(path) = path.as_ref().and_then(|path| path.below(&config.base_path)) else {
        return report;
    };
    let path = path.as_bytes();
    let (mount, _) = site.mount_for(path);
    report.push(("path", Escaped(path).to_string()));
    report.push(("root", format!("{}, mounted at {}/", Escaped::path(&mount.root), mount.prefix)));
    if let Some((rule, to)) =
        config.redirects.find(path, Context { is_https, host: request.host, query })
    {
        let what = match rule.effect {
            Effect::Redirect(status) => format!("redirect with {} to {to}", status.as_str()),
            Effect::Rewrite => format!("rewrite to {to}"),
            Effect::Refuse(status) => format!("answer {} with {to}", status.as_str()),
        };
        report.push(("rule", what + if rule.is_forced { "" } else { ", unless there is a file" }));
    }
    describe_realms(site, auth::guarding(config, path), &mut report);
    report.extend(
        config
            .headers_of(config.header_rules(path))
            .map(|(name, value)| ("rule", format!("header {name}: {value}"))),
    );
    report
}

fn describe_realms(site: &Site, realms: Realms, report: &mut Report) {
    for realm in realms.indexes().map(|index| &site.config.realms[usize::from(index)]) {
        let login = realm
            .login
            .as_ref()
            .map(|it| format!("auth for {}/, in the realm \"{}\"", realm.prefix, it.name));
        let access = realm
            .address_rules
            .first()
            .map(|_| format!("access for {}/, by address", realm.prefix));
        for line in access.into_iter().chain(login).map(|line| ("rule", line)) {
            if !report.contains(&line) {
                report.push(line);
            }
        }
    }
}

/// Takes one trip through the flow.
fn ask(workers: &Arc<Workers>, lookup: Lookup) -> std::io::Result<Answer> {
    let (mut poll, mut completions, mut finished) = (Poll::new()?, Completions::new()?, Vec::new());
    poll.registry().register(&mut completions, Token(0), Interest::READABLE)?;
    workers.post([Task::new(Job::Lookup(lookup), Some(completions.promise(0).0))]);
    while finished.is_empty() {
        poll.poll(&mut Events::with_capacity(1), None)?;
        completions.drain(&mut finished);
    }
    Ok(match finished.remove(0).outcome {
        Outcome::Done(Output::Answer(answer)) => answer,
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    })
}

struct Learned(Vec<(Key, Answer)>);

impl AnswerSource for Learned {
    fn get(&mut self, _: &Arc<Site>, key: KeyRef<'_>, _: Accepted) -> Option<Answer> {
        self.0.iter().find(|(known, _)| known.borrowed() == key).map(|(_, answer)| answer.clone())
    }

    fn prefetch(&mut self, _: Query) {}
}
