//! The admin listener's pages. They are answered on the loop and touch no disk, so they also prove that it turns.

use std::sync::atomic::Ordering;

use super::shared::Shared;
use crate::clock::Moment;
use crate::http::fields::Lines;
use crate::http::request::Request;
use crate::http::{StatusCode, target};
use crate::observe::metrics::{self, Readings};
use crate::observe::{STATUS_PAGE, sink};
use crate::site::response::Response;

pub fn respond(request: &Request<'_>, shared: &Shared, now: Moment) -> Response {
    let mut lines = Lines::default();
    lines.add("Cache-Control", "no-store");
    let text = |status, lines, text: &str| {
        Response::with_content(status, lines, "text/plain; charset=utf-8", text.to_owned())
    };
    let is_draining = shared.is_stopping.load(Ordering::Relaxed);
    let response = match target::split_query(request.target).0 {
        // HAProxy checks with OPTIONS unless it is told otherwise.
        _ if !matches!(request.method, "GET" | "HEAD" | "OPTIONS") => {
            lines.add("Allow", "GET, HEAD, OPTIONS");
            Response::plain(StatusCode::METHOD_NOT_ALLOWED, lines)
        }
        "/readyz" if is_draining => text(StatusCode::SERVICE_UNAVAILABLE, lines, "draining\n"),
        "/readyz" if shared.workers.scheduler.usage(now).root_is_stuck => {
            text(StatusCode::SERVICE_UNAVAILABLE, lines, "the root's storage is stuck\n")
        }
        "/readyz" if let Some(fault) = shared.workers.roots.fault() => {
            text(StatusCode::SERVICE_UNAVAILABLE, lines, &format!("{fault}\n"))
        }
        "/healthz" | "/readyz" => text(StatusCode::OK, lines, "ok\n"),
        "/metrics" => {
            let readings = Readings {
                loops: &shared.counters,
                cache: &shared.cache,
                dictionary_bytes: shared.workers.dictionaries().bytes(),
                pool: shared.workers.pool.stats(),
                cores: shared.workers.cores,
                usage: shared.workers.scheduler.usage(now),
                connections: shared.connection_count(),
                dropped_log_lines: sink::dropped_lines(),
                certificates: shared.certificates.managed.statuses(),
                is_draining,
                uptime: now - shared.started,
                root_fault: shared.workers.roots.fault(),
            };
            Response::with_content(StatusCode::OK, lines, metrics::CONTENT_TYPE, readings.render())
        }
        "/" => {
            Response::with_content(StatusCode::OK, lines, "text/html; charset=utf-8", STATUS_PAGE)
        }
        _ => Response::plain(StatusCode::NOT_FOUND, lines),
    };
    response.fitted_to(request.method == "HEAD")
}
