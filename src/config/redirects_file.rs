//! Netlify's `_redirects`: on each line a path, query parameters, a target, a status and conditions.

use super::pattern::{Pattern, Syntax};
use super::redirect::{Effect, Redirect, parameters, pieces};
use super::table::{Origin, Parsed};
use crate::error::Error;
use crate::http::{StatusCode, target};

#[derive(Default)]
pub(super) struct RedirectsFile {
    pub rules: Vec<Redirect>,
    /// The prefixes that are kept for a role, which nobody here has.
    pub closed: Vec<String>,
    /// One for each line that is not followed as it is written.
    pub problems: Vec<Error>,
}

/// The words of one line.
struct Line<'a> {
    server: Option<(bool, String)>,
    from: String,
    query: &'a [&'a str],
    to: Option<&'a str>,
    status: &'a str,
    is_forced: bool,
    conditions: &'a [&'a str],
}

impl RedirectsFile {
    pub fn parse<'a>(lines: impl Iterator<Item = (Origin, &'a str)>) -> Self {
        let mut file = Self::default();
        for (origin, text) in lines {
            let words =
                Vec::from_iter(text.split_whitespace().take_while(|it| !it.starts_with('#')));
            let line = Line::new(&words);
            let is_role = |word: &&str| {
                word.split('=').next().is_some_and(|it| it.eq_ignore_ascii_case("role"))
            };
            // Of a line that is misspelt, even what looks like a parameter may be meant as a condition.
            let outcome =
                if line.conditions.iter().chain(line.to.map_or(line.query, |_| &[])).any(is_role) {
                    let prefix = Pattern::lenient_prefix(&line.from);
                    let problem = format!("there are no roles here, so {prefix}/ gets 403");
                    file.closed.push(prefix);
                    Err(problem)
                } else {
                    file.add(&line, &origin)
                };
            file.problems.extend(outcome.err().map(|problem| origin.error(problem)));
        }
        file
    }

    /// Adds what can be kept of the line. The error says why that is not all, and what happens in its place.
    fn add(&mut self, line: &Line<'_>, origin: &Origin) -> Parsed<()> {
        let skipped = |cause: String| format!("skipped: {cause}");
        let (from, mut names) = Pattern::parse(&line.from, Syntax::Netlify).map_err(skipped)?;
        let effect = Effect::of_status(line.status).map_err(skipped)?;
        let mut query = Vec::new();
        for (name, value) in line.query.iter().filter_map(|pair| pair.split_once('=')) {
            names.extend(value.strip_prefix(':'));
            let decoded = parameters(&format!("{name}={value}")).next().unwrap_or_default();
            query.push((decoded.0, (!value.starts_with(':')).then_some(decoded.1)));
        }
        let named = |rest: &str| {
            let Some(rest) = rest.strip_prefix(':') else { return Ok(None) };
            let known = names.iter().enumerate().filter(|(_, name)| rest.starts_with(**name));
            Ok(known.max_by_key(|(_, name)| name.len()).map(|(index, it)| (index, it.len() + 1)))
        };
        let to = match line.to {
            _ if let Some(word) = line.query.iter().find(|word| !word.contains('=')) => {
                Err(format!("'{word}' is neither name=value nor a target, which starts with /"))
            }
            Some(to) => pieces(to, effect, named),
            None if effect == Effect::Rewrite && line.from.ends_with("/*") => {
                pieces(&line.from.replace('*', ":splat"), effect, named)
            }
            None => Err("there is no target, which starts with / or https://".into()),
        };

        let is_proxy = effect == Effect::Rewrite && line.to.is_some_and(is_url);
        let guards = line.is_forced && matches!(effect, Effect::Refuse(_));
        let (effect, to, problem) = match (line.conditions.first(), to) {
            // Or a later rule would answer calls to an API with a page.
            (_, _) if is_proxy && line.conditions.iter().all(|it| it.starts_with("Sign")) => {
                let problem = "this server is no proxy, so these paths get 502".to_owned();
                (Effect::Refuse(StatusCode::BAD_GATEWAY), Vec::new(), Some(problem))
            }
            (None, Ok(to)) => (effect, to, None),
            (Some(condition), to) if guards => {
                let problem = format!("{condition} cannot be tested, so this holds for everybody");
                (effect, to.unwrap_or_default(), Some(problem))
            }
            (Some(condition), _) => return Err(skipped(format!("{condition} cannot be tested"))),
            (None, Err(cause)) if guards => {
                (effect, Vec::new(), Some(format!("the usual error page is shown: {cause}")))
            }
            (None, Err(cause)) => return Err(skipped(cause)),
        };
        let (server, is_forced, origin) = (line.server.clone(), line.is_forced, origin.clone());
        self.rules.push(Redirect { from, server, query, to, effect, is_forced, origin });
        problem.map_or(Ok(()), Err)
    }
}

impl<'a> Line<'a> {
    fn new(words: &'a [&'a str]) -> Self {
        let (&first, rest) = words.split_first().unwrap_or((&"", &[]));
        let (server, from) = match target::split_absolute(first) {
            Some((authority, path)) => {
                let host = target::host_of(authority.as_bytes()).unwrap_or(authority.as_bytes());
                let is_https = first[..5].eq_ignore_ascii_case("https");
                let server = (is_https, String::from_utf8_lossy(host).into_owned());
                (Some(server), if path.is_empty() { "/" } else { path })
            }
            None => (None, first),
        };
        let is_target = |word: &str| word.starts_with('/') || is_url(word);
        let is_status =
            |word: &str| word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains('=');
        let end = rest.iter().position(|it| is_target(it) || is_status(it));
        let (query, mut rest) = rest.split_at(end.unwrap_or(rest.len()));
        let mut take_if = |is_wanted: &dyn Fn(&str) -> bool| {
            rest.first().is_some_and(|it| is_wanted(it)).then(|| rest.split_off_first()).flatten()
        };
        let to = take_if(&is_target).copied();
        let status = take_if(&|word| !word.contains('=')).copied().unwrap_or("301");
        let is_forced = status.ends_with('!') || take_if(&|word| word == "!").is_some();
        // Words that are no parameters are the rest of a path that has spaces.
        let is_in_path = |word: &&&str| !word.contains('=') && (to.is_some() || word.contains('*'));
        let (spaced, query) = query.split_at(query.iter().take_while(is_in_path).count());
        let (from, status) = ([&[from], spaced].concat().join(" "), status.trim_end_matches('!'));
        Self { server, from, query, to, status, is_forced, conditions: rest }
    }
}

fn is_url(word: &str) -> bool {
    target::split_absolute(word).is_some()
}
