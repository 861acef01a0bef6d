//! HTTPS to the authority. Each call blocks, so the ACME library's futures need no runtime.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use crate::config::Authority;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Transport {
    agent: ureq::Agent,
    /// That of the last response, which the library does not pass on.
    retry_after: Arc<Mutex<Option<Duration>>>,
}

impl Transport {
    pub fn new(authority: &Authority) -> Self {
        let roots = authority.roots.as_ref().map_or(RootCerts::WebPki, |pem| {
            let certificate =
                |item| if let PemItem::Certificate(it) = item { Some(it) } else { None };
            parse_pem(pem.as_bytes()).flatten().filter_map(certificate).into()
        });
        let tls = TlsConfig::builder().root_certs(roots).build();
        let config = ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(TIMEOUT));
        let agent = config.https_only(true).http_status_as_error(false).build().into();
        Self { agent, retry_after: Arc::default() }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        *self.retry_after.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn exchange(&self, mut request: Request<Bytes>) -> Result<Response<Full<Bytes>>, ureq::Error> {
        let name = HeaderValue::from_static(concat!(
            env!("CARGO_PKG_NAME"),
            "/",
            env!("CARGO_PKG_VERSION")
        ));
        request.headers_mut().insert(USER_AGENT, name);
        let (head, mut body) = match request.body().is_empty() {
            true => self.agent.run(request.map(drop)),
            false => self.agent.run(request.map(Vec::from)),
        }?
        .into_parts();
        let wait = head.headers.get(RETRY_AFTER).and_then(|value| {
            let text = value.to_str().ok()?;
            let until =
                || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
            text.parse().ok().map(Duration::from_secs).or_else(until)
        });
        *self.retry_after.lock().unwrap_or_else(PoisonError::into_inner) = wait;
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let this = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let response = this.exchange(Request::from_parts(head, body.to_bytes()));
            response.map(BytesResponse::from).map_err(|error| Error::Other(error.into()))
        })
    }
}
