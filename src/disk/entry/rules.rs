//! Reads a root's `_redirects` and `_headers`, as fresh as any file, and makes a site of them.

use std::io::{self, Read};
use std::sync::{Arc, PoisonError};

use super::search::Search;
use crate::cache::entry::Absence;
use crate::cache::site::{Compiled, Site};
use crate::config::{MAX_RULES_FILE, RULES_FILES};
use crate::disk::error::{Stop, out_of_memory};
use crate::memory::Reservation;
use crate::observe::events::{self, Escaped};
use crate::site::head::plain_lines;

/// About how much memory a byte of rules comes to take.
const GROWTH: u64 = 16;
/// `check` reports the rest.
const MAX_LOGGED: usize = 50;

/// Fails if a file is there and cannot be used, since what it guards must not be served without it.
pub fn compile(search: &mut Search<'_>) -> Result<Arc<Site>, Stop> {
    search.resolver.sees_hidden = true;
    let root = match search.resolver.directory(b"/") {
        Err(Stop::Absent(_)) => None,
        root => Some(root?),
    };
    let mut files = [None, None];
    for (file, name) in files.iter_mut().zip(RULES_FILES) {
        let unusable = |cause: &str| Stop::from(io::Error::other(format!("its {name}: {cause}")));
        let Some(root) = &root else { break };
        *file = match search.load(root, format!("/{name}").as_bytes(), None) {
            Ok(Some(it)) if it.content.len() > MAX_RULES_FILE => {
                return Err(unusable("it is too large"));
            }
            Err(Stop::Absent(Absence::NoSuchFile)) => None,
            Err(Stop::Absent(absence)) => return Err(unusable(absence.reason())),
            loaded => loaded?,
        };
    }

    let (base, versions) =
        (search.resolver.site, files.each_ref().map(|it| Some(it.as_ref()?.version.etag)));
    let lock = || base.compiled.lock().unwrap_or_else(PoisonError::into_inner);
    let unusable = || io::Error::other("its rules files cannot be used; run check").into();
    if let Some(compiled) = lock().as_ref().filter(|it| it.versions == versions) {
        return compiled.site.clone().ok_or_else(unusable);
    }
    let size = GROWTH * files.iter().flatten().map(|it| it.content.len()).sum::<u64>();
    let _room = Reservation::work(size).ok_or_else(out_of_memory)?;
    let mut contents = [Vec::new(), Vec::new()];
    for (content, file) in contents.iter_mut().zip(&files) {
        file.as_ref().map(|it| search.reader(it).read_to_end(content)).transpose()?;
    }
    // Under the lock, so that workers who have read the same files come to the same site.
    let mut compiled = lock();
    compiled.take_if(|it| it.versions != versions);
    let compiled = compiled.get_or_insert_with(|| Compiled {
        versions,
        site: derive(base, &contents),
        _reservation: Reservation::body(size),
    });
    compiled.site.clone().ok_or_else(unusable)
}

fn derive(base: &Site, [redirects, headers]: &[Vec<u8>; 2]) -> Option<Arc<Site>> {
    let outcome = base.config.with_rules_files([redirects, headers]);
    let (config, problems) =
        outcome.inspect_err(|error| events::error(format_args!("{error}"))).ok()?;
    for problem in problems.iter().take(MAX_LOGGED) {
        events::warn(format_args!("{}", Escaped(problem.what().as_bytes())));
    }
    let lines = plain_lines(Some(&config));
    Some(Site::new(Arc::new(config), base.real_roots.clone(), lines))
}
